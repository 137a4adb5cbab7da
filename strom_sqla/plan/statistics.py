"""What is known of a table's version: how its columns are stored, and exact facts about their values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TypeAlias

from strom_sqla.plan.catalog import Table


class Encoding(Enum):
    INTEGER = "integer"  # VALUES: the value less `minimum`, unsigned, in `width` bytes. The values fit 64 signed bits.
    WIDE = "wide"  # VALUES: 16 bytes, low word first. An interval has microseconds there, then days, then months.
    FLOAT = "float"  # VALUES: `width` bytes
    CODED = "coded"  # VALUES: a position in the dictionary, in `width` bytes. OFFSETS and BYTES hold the dictionary.
    TEXT = "text"  # OFFSETS, of `width` bytes each, and BYTES
    VARYING = "varying"  # VALUES: 24 bytes, a numeric's digits as in WIDE and then their own scale


class Part(Enum):
    """The device buffers of a column. Each is readable for 128 bytes past its end, for wide loads."""

    VALUES = "values"  # 0 where the row is NULL
    VALIDITY = "validity"  # only where NULLs occur: bit i % 8 of byte i // 8 is set if row i has a value
    OFFSETS = "offsets"  # one more than there are strings. A dictionary's have four bytes.
    BYTES = "bytes"
    SCALES = "scales"  # only with `scales_vary`: each row's display scale, in one byte
    ODD = "odd"  # only with `odd`: a bit like VALIDITY's, set if the row's value is one that the device cannot hold
    # Made on the device when a kernel asks, and may be missing even then. For each stripe, two words bound the VALUES
    # of its rows and of the next stripe's, NULLs aside: the complement of the least, and the greatest.
    STRIPES = "stripes"


LONGEST_TEXT = 2**21 - 1  # bytes in one value
STRIPE_ROWS = 8192


@dataclass(frozen=True, eq=False)
class Dictionary:
    """A text column's distinct values, in the order of its collation."""

    values: tuple[bytes, ...]

    @cached_property
    def codes(self) -> dict[bytes, int]:
        return {value: code for code, value in enumerate(self.values)}


Domain: TypeAlias = Dictionary | range  # all the values that an expression can have


@dataclass(frozen=True, slots=True)
class ColumnProfile:
    """`unique` and `ascending` are set only where proved and without NULLs.

    `nulls`, `minimum`, `maximum` and `dictionary` are bounds: they may cover values that no row has. `distinct`,
    `length` and `spread` are estimates.
    """

    encoding: Encoding
    width: int
    nulls: int
    distinct: int
    minimum: int = 0  # INTEGER, WIDE and CODED
    maximum: int = 0
    unique: bool = False
    ascending: bool = False  # no row is less than the one before it
    scale: int = 0  # at which a numeric's digits are stored
    scales_vary: bool = False
    dictionary: Dictionary | None = None
    odd: int = 0  # rows whose value the device cannot hold. They are not NULL, and the other facts leave them out.
    length: int = 0  # TEXT: the bytes of an average value
    spread: float = 1.0  # INTEGER: the share of its range that the values of a stripe span


@dataclass(frozen=True, slots=True)
class TableProfile:
    rows: int  # under 2**31
    columns: Mapping[int, ColumnProfile]  # the loaded ones, by position
    may_have_fewer: bool = False  # `rows` is only a bound, as in plan/envelopes.py
    is_piece: bool = False  # each run says how many of the first rows to leave out

    def nbytes(self, positions: Iterable[int]) -> int:
        """About what these columns take."""
        columns = [self.columns[position] for position in positions]
        return self.rows * sum(each.width + each.length * (each.encoding is Encoding.TEXT) for each in columns)


Statistics: TypeAlias = Mapping[Table, TableProfile]
