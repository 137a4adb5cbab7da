"""From what size on a column takes each of the smaller forms. None of them changes an answer."""

import math
import os
from typing import NamedTuple

from strom_sqla.device import Device
from strom_sqla.errors import Declined

_LEAST_BYTES = 4 << 20  # A smaller column is read from a cache, and saves too little.
_LEAST_TEXT_BYTES = 64 << 20
_LEAST_MEMORY_TO_SHARE = 512 << 20  # Any piece of a shared column may need all the texts of two chunks.
# The shares of the device's memory. A CPU scans packed bits more slowly than plain ones, and compressed text is slower
# for all but LIKE, so those wait until the room matters. A CPU would expand text more slowly than the database does.
_PACKED_ON_GPU = 1 / 2048
_PACKED_ON_CPU = 1 / 8
_COMPRESSED_ON_GPU = 1 / 32


class Thresholds(NamedTuple):
    """In bytes of the plain column."""

    packed: float = math.inf
    shared: float = math.inf
    compressed: float = math.inf


PLAIN = Thresholds()
_FORCED = {"always": Thresholds(0, 0, 0), "never": PLAIN}


def thresholds_for(device: Device) -> Thresholds:
    """For a table that has not been seen to change."""
    if forced := os.environ.get("STROM_PACKING", "").strip().lower():
        if forced not in _FORCED:
            raise Declined(f"STROM_PACKING takes 'always' or 'never', not {forced!r}.")
        return _FORCED[forced]
    memory = device.memory.limit
    packed, compressed = (_PACKED_ON_CPU, math.inf) if device.is_cpu else (_PACKED_ON_GPU, _COMPRESSED_ON_GPU)
    return Thresholds(
        packed=max(memory * packed, _LEAST_BYTES),
        shared=_LEAST_TEXT_BYTES if memory >= _LEAST_MEMORY_TO_SHARE else math.inf,
        compressed=max(memory * compressed, _LEAST_TEXT_BYTES),
    )
