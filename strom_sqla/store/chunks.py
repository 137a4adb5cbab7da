"""Works on a column's chunks in threads. numpy and Arrow release the interpreter's lock, so all cores take part."""

import itertools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from strom_sqla.plan.statistics import ColumnProfile, Part

CHUNK_ROWS = 2**18  # few enough that a chunk's intermediate arrays stay in the processor's cache
_MOST_SHARE_BYTES = 2**30  # so that Arrow's 32-bit offsets reach all of a share's text
Outcome = TypeVar("Outcome")
Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Encoded:
    profile: ColumnProfile
    parts: dict[Part, Array]


class Chunks:
    """A column cut into pieces, none of them empty."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.rows: int = len(column)
        self.nulls: int = column.null_count
        self.arrays = [
            chunk.slice(start, CHUNK_ROWS) for chunk in column.chunks for start in range(0, len(chunk), CHUNK_ROWS)
        ]
        edges = itertools.accumulate(map(len, self.arrays), initial=0)
        self.places = [slice(start, end) for start, end in itertools.pairwise(edges)]

    def map(self, work: Callable[[pa.Array, slice], Outcome]) -> list[Outcome]:
        """Calls `work` with each piece and its place among the rows."""
        return self.in_threads(work, self.arrays, self.places)

    def in_threads(self, work: Callable[..., Outcome], *arguments: Iterable[Any]) -> list[Outcome]:
        if self.rows <= CHUNK_ROWS:
            return list(map(work, *arguments))
        with ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="strom-encode") as pool:
            return list(pool.map(work, *arguments))

    def shares(self) -> list[pa.ChunkedArray]:
        """The pieces in order, in about one run for each core."""
        most_pieces = -(-len(self.arrays) // (os.cpu_count() or 1))
        fitting = _MOST_SHARE_BYTES // max([1, *(piece.nbytes for piece in self.arrays)])
        size = max(min(most_pieces, fitting), 1)
        return [pa.chunked_array(self.arrays[start : start + size]) for start in range(0, len(self.arrays), size)]


def width_for(greatest: int) -> int:
    """The fewest bytes, of 1, 2, 4 and 8, that hold an unsigned number."""
    return next(width for width in (1, 2, 4, 8) if greatest < 256**width)
