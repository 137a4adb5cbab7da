"""What a run brings back: packed rows, which are decoded only in the form that is asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from operator import add, attrgetter
from typing import Any

from strom_sqla.execution.results.decoding import Decoder, Words


@dataclass(slots=True)  # A frozen one takes several times as long to make, and to pickle.
class OperatorRows:
    name: str
    rows_in: int
    rows_out: int
    beneath: int = 0  # how many of the operators before it feed it, directly or not


@dataclass(frozen=True, slots=True)
class DevicePart:
    """What one device did of a statement that ran in pieces."""

    device: str
    pieces: int
    rows: int  # that they read
    seconds: float
    exchanged_bytes: int = 0  # that a worker took from other workers
    client_bytes: int = 0  # that passed between a worker and the client, either way

    def __add__(self, other: "DevicePart") -> "DevicePart":
        return DevicePart(self.device, *map(add, astuple(self)[1:], astuple(other)[1:]))


@dataclass(frozen=True, slots=True)
class KernelTime:
    name: str
    seconds: float
    floor: float  # the seconds in which the device could read its buffers once
    source: str = field(repr=False)  # if it is a generated one


@dataclass(frozen=True, eq=False)
class Packed:
    """The rows of one run."""

    decoder: Decoder
    rows: Words
    text: bytes

    def values(self, position: int) -> list[Any]:
        one = slice(position, position + 1)
        return Decoder(self.decoder.forms[one], self.decoder.parts[one]).columns(self.rows, self.text)[0]


@dataclass(frozen=True, slots=True)
class Result:
    pieces: tuple[Packed, ...]  # in order; at least one, unless there are `arrays`
    operators: tuple[OperatorRows, ...]
    parts: tuple[DevicePart, ...] = ()
    kernels: tuple[KernelTime, ...] = ()
    arrays: Sequence[Any] | None = None  # Arrow's, where the device has made them

    @property
    def row_count(self) -> int:
        return len(self.arrays[0]) if self.arrays else sum(map(len, map(attrgetter("rows"), self.pieces)))

    def columns(self) -> list[list[Any]]:
        first, *others = self.pieces
        columns = first.decoder.columns(first.rows, first.text)
        for piece in others:
            for column, more in zip(columns, piece.decoder.columns(piece.rows, piece.text), strict=True):
                column += more
        return columns

    def batches(self, size: int) -> Iterator[list[list[Any]]]:
        """The columns of at most so many rows at a time."""
        for piece in self.pieces:
            for start in range(0, len(piece.rows), size):
                yield piece.decoder.columns(piece.rows[start : start + size], piece.text)

    def values(self, position: int) -> list[Any]:
        return [value for piece in self.pieces for value in piece.values(position)]
