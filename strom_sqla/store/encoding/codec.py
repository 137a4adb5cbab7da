"""What every encoding offers. Only the codecs, and the kernels that read columns, know how the bytes lie."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from strom_sqla.backends.columns import SourceColumn
from strom_sqla.device import Buffer, Device
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.plan.statistics import PACKED_ROWS, ColumnLayout, ColumnProfile, ColumnStatistics, Part
from strom_sqla.plan.types import SqlType
from strom_sqla.store.arrays import Array, bitmap_of, flags_of, joined
from strom_sqla.store.runs import Appends, Items, Runs, splice

BITMAPS = (Part.VALIDITY, Part.ODD)
Parts = dict[Part, Array]


class Encoded(NamedTuple):
    """Rows of one column in host memory. A part may be longer than its rows need."""

    profile: ColumnProfile
    parts: Mapping[Part, Array]
    rows: int

    @property
    def layout(self) -> ColumnLayout:
        return self.profile.layout

    def items(self, dtype: Any, part: Part = Part.VALUES) -> Array:
        assert part is not Part.VALUES or not self.layout.packing
        return np.frombuffer(as_bytes(self.parts[part]), dtype, self.rows)

    def flags(self, part: Part) -> Array | None:
        return flags_of(self.parts[part], 0, self.rows) if part in self.parts else None

    def present(self) -> Array | None:
        """Returns a bitmap of the rows that are neither NULL nor odd, or None if that is all of them."""
        valid, odd = (self.parts.get(part) for part in BITMAPS)
        return valid if odd is None else ~odd if valid is None else valid & ~odd


class OnDevice(NamedTuple):
    profile: ColumnProfile
    buffers: Mapping[Part, Buffer]


class Splice(NamedTuple):
    """One column's part in a change to its table."""

    device: Device
    runs: Runs
    dropped: Runs  # of the old rows, whether they go or only count as deleted
    old: OnDevice
    added: SourceColumn | None
    type: SqlType
    valid: Buffer | None  # of the new rows
    appends: Appends

    def appended(self, part: Part, items: Array) -> Buffer | None:
        """Returns the old part with these at its end, if that is all the change does and there is room."""
        return self.appends.add(self.old.buffers[part], items.tobytes()) if self.runs.extends else None

    def copied(
        self, old: Items, added: Array | None, width: int, addends: Array | int = 0, translation: Array | None = None
    ) -> Buffer:
        """As `runs.splice`, with an item for each row."""
        self.appends.flush()  # `valid` may be among them.
        return splice(self.device, self.runs, old, added, width, addends, translation, self.valid)


class Codec(ABC):
    """The base handles the parts that have so many bits for each row, and passes the others on as they are."""

    @abstractmethod
    def unpack(self, encoded: Encoded) -> Any:
        """Returns the values in a form that `pack` takes, in each codec that can hold them."""

    @abstractmethod
    def pack(self, layout: ColumnLayout, values: Any, present: Array | None) -> Parts:
        """Returns the parts that hold the values. `present` flags the rows that have one."""

    @abstractmethod
    def survey(self, encoded: Encoded) -> ColumnStatistics:
        """Returns its statistics, with all that only a look at the whole column shows."""

    def splice(self, change: Splice) -> OnDevice | None:
        """Builds the column's next version on the device. None if it needs another encoding, and so a load."""
        return None

    def fitted(self, profile: ColumnProfile, values: list[Any], sql_type: SqlType) -> tuple[Array, int] | None:
        """Returns the VALUES of a few rows without NULLs, and the new maximum, if the layout holds them."""
        return None

    def bits_per_row(self, layout: ColumnLayout, part: Part) -> int:
        if layout.packing and part in (Part.VALUES, Part.BASES):
            return layout.packing.bits if part is Part.VALUES else 1
        return 1 if part in BITMAPS else {Part.VALUES: 8 * layout.width, Part.SCALES: 8}.get(part, 0)

    def slice(self, encoded: Encoded, start: int, stop: int, padding: int) -> Parts:
        """Copies only a bitmap that starts within a byte. Takes up to `padding` bytes past the end of each part."""
        parts = {}
        if encoded.layout.packing:
            assert start % PACKED_ROWS == 0
            stop += -stop % PACKED_ROWS
        for part, array in encoded.parts.items():
            parts[part] = array = as_bytes(array)
            if part in BITMAPS and start % 8:
                parts[part] = np.append(bitmap_of(flags_of(array, start, stop)), np.zeros(padding, np.uint8))
            elif bits := self.bits_per_row(encoded.layout, part):
                parts[part] = array[start * bits // 8 : -(-stop * bits // 8) + padding]
        return parts

    def take(self, encoded: Encoded, order: Array) -> Parts:
        parts = dict(encoded.parts)
        for part, array in parts.items():
            if part in BITMAPS:
                parts[part] = bitmap_of(flags_of(array, 0, encoded.rows)[order])
            elif width := self.bits_per_row(encoded.layout, part) // 8:
                parts[part] = encoded.items(f"u{width}" if width <= 8 else f"V{width}", part).take(order)
        return parts

    def continued(self, piece: Encoded, written: Mapping[Part, int]) -> Parts:
        """Returns the bytes that follow so many of each part, which hold a multiple of 8 rows in the same layout."""
        parts = self.slice(piece, 0, piece.rows, padding=0)
        return {part: each for part, each in parts.items() if not written or self.bits_per_row(piece.layout, part)}

    def concatenate(self, pieces: Sequence[Encoded]) -> Parts:
        """Of pieces with one layout."""
        parts = dict(pieces[0].parts)
        for part in parts:
            if part in BITMAPS:
                parts[part] = bitmap_of(np.concatenate([flags_of(each.parts[part], 0, each.rows) for each in pieces]))
            elif width := self.bits_per_row(pieces[0].layout, part) // 8:
                parts[part] = joined([as_bytes(each.parts[part])[: each.rows * width] for each in pieces])
        return parts
