"""What is known of a table's version: how its columns are stored, and exact facts about their values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from strom_sqla.plan.catalog import ColumnKey, Table


class Encoding(Enum):
    INTEGER = "integer"  # VALUES: the value less `origin`, unsigned, in `width` bytes. The values fit 64 signed bits.
    WIDE = "wide"  # VALUES: 16 bytes, low word first. An interval has microseconds there, then days, then months.
    FLOAT = "float"  # VALUES: `width` bytes
    CODED = "coded"  # VALUES: a position in the dictionary, in `width` bytes. OFFSETS and BYTES hold the dictionary.
    TEXT = "text"  # OFFSETS, of `width` bytes each, and BYTES
    SHARED = "shared"  # VALUES, always packed: the number of an entry in OFFSETS and BYTES. Entries may repeat.
    COMPRESSED = "compressed"  # as TEXT, but BYTES are codes of SYMBOLS
    VARYING = "varying"  # VALUES: 24 bytes, a numeric's digits as in WIDE and then their own scale


class Part(Enum):
    """The device buffers of a column. Each is readable for PADDING bytes past its end, for wide loads."""

    VALUES = "values"  # 0 where the row is NULL
    BASES = "bases"  # only where VALUES are packed in frames: one for each
    VALIDITY = "validity"  # only where NULLs occur: bit i % 8 of byte i // 8 is set if row i has a value
    OFFSETS = "offsets"  # one more than there are strings. A dictionary's have four bytes.
    BYTES = "bytes"
    SYMBOLS = "symbols"  # for each code a word: its bytes, and in the top byte how many they are
    SCALES = "scales"  # only with `scales_vary`: each row's display scale, in one byte
    ODD = "odd"  # only with `has_odd_rows`: a bit like VALIDITY's, set if the device cannot hold the row's value
    # Made on the device when a kernel asks, and may be missing even then. For each zone, two words bound the VALUES
    # of its rows and of the next zone's, NULLs aside: the complement of the least, and the greatest.
    ZONE_MAP = "zone_map"

    __hash__ = object.__hash__  # Enum's own is written in Python.


PADDING = 128
LONGEST_TEXT = 2**21 - 1  # bytes in one value
ZONE_ROWS = 8192
PACKED_ROWS = 64  # fill whole frames and words. A packed column repeats its last row to have a multiple of them.
MOST_ROWS = 2**31 - 1  # of one table in one run, since kernels have 32-bit positions. A larger one is read in pieces.


@dataclass(frozen=True, eq=False)
class Dictionary:
    """A text column's distinct values, in the order of its collation."""

    values: tuple[bytes, ...]

    @cached_property
    def codes(self) -> dict[bytes, int]:
        return {value: code for code, value in enumerate(self.values)}


Domain: TypeAlias = Dictionary | range  # all the values that an expression can have


class Packing(NamedTuple):
    """VALUES that lie end to end, lowest bit first. A row stores its bits plus its frame's base, times `step`."""

    bits: int
    step: int = 1
    base_width: int = 0  # bytes, or 0 without frames

    @property
    def frame_rows(self) -> int:
        """So many that the bases take a bit for each row, and are aligned wherever a bitmap is."""
        return 8 * self.base_width

    @property
    def bits_per_row(self) -> int:
        return self.bits + bool(self.base_width)


class ColumnLayout(NamedTuple):
    """How a column's bytes are to be read. Columns with equal layouts are read by the same code."""

    encoding: Encoding
    width: int  # 0 for an INTEGER that is its origin in every row, and has no VALUES
    nullable: bool = False
    origin: int = 0  # INTEGER: what a stored 0 stands for, which is the statistics' minimum
    scale: int = 0  # at which a numeric's digits are stored
    scales_vary: bool = False
    dictionary: Dictionary | None = None
    has_odd_rows: bool = False  # They are not NULL, store the minimum, and are left out of the statistics.
    packing: Packing | None = None  # with which an INTEGER's or a code's `width` is only that of its plain form
    entries: int = 0  # SHARED: how many the whole column has


class ColumnStatistics(NamedTuple):
    """`nulls`, `minimum` and `maximum` are bounds. `unique` and `ascending` are set only where proved, without NULLs.

    `distinct`, `length`, `spread` and `shrinkage` are estimates.
    """

    nulls: int = 0
    distinct: int = 0
    minimum: int = 0  # INTEGER, WIDE and CODED
    maximum: int = 0
    unique: bool = False
    ascending: bool = False  # no row is less than the one before it
    length: int = 0  # TEXT: the bytes of an average value
    spread: float = 1.0  # INTEGER: the share of its range that the values of a zone span
    shrinkage: float = 1.0  # SHARED and COMPRESSED: its size over that of plain TEXT


class ColumnProfile(NamedTuple):
    layout: ColumnLayout
    statistics: ColumnStatistics

    def with_statistics(self, **changed: Any) -> "ColumnProfile":
        return ColumnProfile(self.layout, self.statistics._replace(**changed))

    @property
    def plain_bytes(self) -> int:
        """About what a row would take without packing, sharing or compression."""
        return self.layout.width + self.statistics.length

    @property
    def stored_bytes(self) -> float:
        """About what a row takes."""
        if self.layout.packing and self.layout.encoding is not Encoding.SHARED:
            return self.layout.packing.bits_per_row / 8
        return self.plain_bytes * self.statistics.shrinkage


@dataclass(frozen=True, slots=True)
class TableProfile:
    rows: int
    columns: Mapping[ColumnKey, ColumnProfile]  # the loaded ones
    may_have_fewer: bool = False  # `rows` is only a bound, as in plan/widening.py
    is_piece: bool = False  # each run says how many of the first rows to leave out

    @property
    def is_addressable(self) -> bool:
        """Whether one run can read it whole."""
        return self.rows <= MOST_ROWS

    def nbytes(self, keys: Iterable[ColumnKey]) -> int:
        """About what these columns take."""
        return int(self.rows * sum(self.columns[key].stored_bytes for key in keys))

    def piece(self, rows: int) -> "TableProfile":
        """Returns the profile of any range of at most so many of its rows."""
        share, columns = min(rows / max(self.rows, 1), 1), {}
        for key, column in self.columns.items():
            known = column.statistics
            distinct = min(int(known.distinct * share) + 1 if known.ascending else known.distinct, rows)
            nulls = known.nulls and max(int(known.nulls * share), 1)
            columns[key] = column.with_statistics(distinct=distinct, nulls=nulls)
        return TableProfile(rows, columns, may_have_fewer=True)


Statistics: TypeAlias = Mapping[Table, TableProfile]
