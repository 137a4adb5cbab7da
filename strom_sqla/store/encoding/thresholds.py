"""From what size on a column takes each of the smaller forms. None of them changes an answer."""

import math
import os
from typing import NamedTuple

from strom_sqla.device import Device
from strom_sqla.errors import Declined

_LEAST_BYTES = 4 << 20  # A smaller column is read from a cache, and saves too little.
_LEAST_TEXT_BYTES = 64 << 20
_BYTES_PER_VALUE = 4
_LEAST_MEMORY_TO_SHARE = 512 << 20  # Any piece of a shared column may need all the texts of two chunks.
# The shares of the device's memory. A CPU scans packed bits more slowly than plain ones, and compressed text is slower
# for all but LIKE, so those wait until the room matters. A CPU would expand text more slowly than the database does.
_PACKED_TABLE_ON_GPU = 1 / 12  # Packing takes a load's time, and makes few kernels faster.
_PACKED_ON_CPU = 1 / 8
_COMPRESSED_ON_GPU = 1 / 32


class Thresholds(NamedTuple):
    """In bytes of the plain column, but for the last."""

    packed: float = math.inf
    shared: float = math.inf
    compressed: float = math.inf
    packed_table: float = 0  # about, if all its columns were loaded

    def for_table(self, rows: int, columns: int) -> "Thresholds":
        return self if rows * columns * _BYTES_PER_VALUE >= self.packed_table else self._replace(packed=math.inf)


PLAIN = Thresholds()
_FORCED = {"always": Thresholds(0, 0, 0), "never": PLAIN}


def thresholds_for(device: Device) -> Thresholds:
    """For a table that has not been seen to change."""
    if forced := os.environ.get("STROM_PACKING", "").strip().lower():
        if forced not in _FORCED:
            raise Declined(f"STROM_PACKING takes 'always' or 'never', not {forced!r}.")
        return _FORCED[forced]
    memory = device.memory.limit
    shared = _LEAST_TEXT_BYTES if memory >= _LEAST_MEMORY_TO_SHARE else math.inf
    if device.is_cpu:
        return Thresholds(max(memory * _PACKED_ON_CPU, _LEAST_BYTES), shared)
    compressed = max(memory * _COMPRESSED_ON_GPU, _LEAST_TEXT_BYTES)
    return Thresholds(_LEAST_BYTES, shared, compressed, memory * _PACKED_TABLE_ON_GPU)
