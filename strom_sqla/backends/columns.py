"""The form in which a backend hands whole columns to the store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from strom_sqla.plan.catalog import Table

# Puts distinct values in the order of a collation, which only the database knows.
Collate: TypeAlias = Callable[[Sequence[bytes]], list[bytes]]


@dataclass(frozen=True, slots=True)
class SourceColumn:
    """All rows of one column, in the order of their identity.

    `values` holds each value's `Datum`, as one of these Arrow types:

    - any integer type, to which `offset` is still to be added;
    - `fixed_size_binary(16)`, in the layout of `Encoding.WIDE`;
    - `float32` or `float64`;
    - `large_binary`, or a dictionary of it.
    """

    values: pa.ChunkedArray
    offset: int = 0
    scale: int = 0  # of a numeric's digits
    scales: pa.ChunkedArray | None = None  # each row's display scale, where the type leaves it open
    collate: Collate | None = None  # None for the order of bytes


@dataclass(frozen=True, slots=True)
class Unfit:
    """Stands for a column that holds a value that the device cannot."""

    reason: str


@dataclass(frozen=True, slots=True)
class Fetched:
    rows: Mapping[Table, int]
    # A backend may fetch as the store iterates, so that only some of the columns are in host memory at a time.
    columns: Iterable[tuple[Table, int, SourceColumn | Unfit]]
    # False if the database had moved on from the snapshot asked for. The columns then agree only with each other.
    in_snapshot: bool = True
