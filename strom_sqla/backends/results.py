"""Turns a result's columns into rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from strom_sqla.errors import Declined

Converter: TypeAlias = Callable[[Any], Any]


def convert_rows(columns: Sequence[list[Any]], converters: Sequence[Converter | None]) -> list[tuple[Any, ...]]:
    try:
        converted = [
            [None if value is None else convert(value) for value in column] if convert else column
            for column, convert in zip(columns, converters, strict=True)
        ]
    except OverflowError:
        raise Declined("A time or an interval in the result is beyond Python's range.") from None
    return list(zip(*converted, strict=True))
