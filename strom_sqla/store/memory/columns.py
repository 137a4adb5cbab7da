"""A column and the places that hold it. What it holds never changes, but where it is held does."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from strom_sqla.device import Buffer, Device
from strom_sqla.plan.statistics import ColumnProfile, Part
from strom_sqla.store.arrays import Array

ALIGNED_ROWS = 4096  # At each multiple, every part of a column is aligned as most devices need it.


@dataclass(frozen=True, eq=False)
class Segment:
    """Some or all of a column's rows, on one device."""

    start: int  # a multiple of ALIGNED_ROWS
    stop: int
    buffers: Mapping[Part, Buffer]

    @property
    def nbytes(self) -> int:
        return sum(buffer.size for buffer in self.buffers.values())


class HostParts(dict[Part, Array]):
    """Bytes, each part with its padding."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.values())


class StoredColumn:
    """Only `placement.py` moves it. One that is held nowhere is read from the database, batch by batch."""

    def __init__(self, profile: ColumnProfile, rows: int, can_be_read_again: bool = True) -> None:
        self.profile = profile
        self.rows = rows
        self.can_be_read_again = can_be_read_again
        self.segments: Mapping[Device, Segment] = {}  # replaced whole, so that readers need no lock
        self.arrays: HostParts | None = None
        self.is_held = False  # whole, in any of those places
        self.worth = -math.inf

    def place(self, segments: Mapping[Device, Segment], arrays: HostParts | None) -> None:
        self.segments, self.arrays = segments, arrays
        self.is_held = arrays is not None or any(map(self.is_whole, segments.values()))

    def is_whole(self, segment: Segment) -> bool:
        return segment.start == 0 and segment.stop == self.rows
