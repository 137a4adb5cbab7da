"""Turns a result's columns into rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from strom_sqla.errors import Declined

Converter: TypeAlias = Callable[[Any], Any]

OUT_OF_RANGE = "A time or an interval in the result is beyond Python's range."


def convert_column(column: list[Any], convert: Converter | None) -> list[Any]:
    try:
        return [None if value is None else convert(value) for value in column] if convert else column
    except OverflowError:
        raise Declined(OUT_OF_RANGE) from None


def convert_rows(columns: Sequence[list[Any]], converters: Sequence[Converter | None]) -> list[tuple[Any, ...]]:
    return list(zip(*(map(convert_column, columns, converters) if any(converters) else columns), strict=True))
