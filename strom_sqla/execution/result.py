"""What a run brings back: packed rows, which are decoded only in the form that is asked for."""

from dataclasses import dataclass
from typing import Any

from strom_sqla.codegen.layout import Layout
from strom_sqla.execution.decoding import Decoder, Words


@dataclass(frozen=True, slots=True)
class OperatorRows:
    name: str
    rows_in: int
    rows_out: int
    beneath: int = 0  # how many of the operators before it feed it, directly or not


@dataclass(frozen=True, slots=True)
class Result:
    layout: Layout
    decoder: Decoder
    rows: Words
    text: memoryview
    operators: tuple[OperatorRows, ...]

    @property
    def row_count(self) -> int:
        return len(self.rows)

    def columns(self) -> list[list[Any]]:
        return self.decoder.columns(self.rows, self.text)

    def values(self, position: int, start: int, stop: int) -> list[Any]:
        """A part of one column."""
        one = slice(position, position + 1)
        return Decoder(self.layout.forms[one], self.layout.fields[one]).columns(self.rows[start:stop], self.text)[0]
