"""Literals and bound parameters, each with the class that stands for it in a statement's shape."""

import datetime
import re
import uuid
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from strom_sqla.plan import types
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.sql.text.inferred import quoted
from strom_sqla.sql.text.scalars import plain_value, sized_type

MAX_DIGITS = 38


class ParameterStyle(Enum):
    """How a driver marks parameters, and which types it gives them."""

    NATIVE = "?, $1 or $name, typed by value"
    PERCENT_BOUND = "%s or %(name)s, sent apart from the text, with the narrowest integer type"
    PERCENT_PASTED = "%s or %(name)s, which the driver pastes into the text as literals"
    INFERRED = "$1, which the server types by its place, as it does a quoted literal"

    __hash__ = object.__hash__  # Enum's own is written in Python.

    def __init__(self, description: str) -> None:
        self.has_percents = description.startswith("%s")


class Form(Enum):
    WRITTEN = "w"  # stands in the text that the database reads
    EXPONENT = "e"  # a written number like 1e3
    BOUND = "b"
    LIST = "l"  # an array; its value is a tuple of Literals
    ROW = "r"  # a parenthesized list; likewise
    UNREADABLE = "!"  # its value is the reason


class Literal(NamedTuple):
    code: str  # the class: two literals with one code differ only in `value`
    form: Form
    type: SqlType  # UNKNOWN for a string and for NULL
    value: Any


def _literal(form: Form, sql_type: SqlType, value: object, detail: object = "") -> Literal:
    return Literal(f"\0{form.value}{sql_type}{detail}\0", form, sql_type, value)


def unreadable(reason: str) -> Literal:
    return _literal(Form.UNREADABLE, types.UNKNOWN, reason, reason)


def integer_bounds(value: int) -> tuple[int, int]:
    """The range of the integer's class."""
    bits = next(bits for bits in (7, 15, 31, 63, 127) if -(1 << bits) <= value < 1 << bits)
    return (0, (1 << bits) - 1) if value >= 0 else (-(1 << bits), -1)


def integer(value: int, form: Form, least_bits: int = 32) -> Literal:
    if abs(value) >= 10**MAX_DIGITS:
        return unreadable(f"A number has more than {MAX_DIGITS} digits.")
    low, high = integer_bounds(value)
    bits = max(high, ~low).bit_length() + 1
    if bits > 64 and form is Form.BOUND:
        return unreadable("An integer parameter needs more than 64 bits.")
    return _literal(form, SqlType(Kind.INTEGER, max(bits, least_bits)), value, f"{'-' * (value < 0)}:{bits}")


def without_magnitudes(shape: str) -> str:
    """Gives all integers of one type and sign one class."""
    return shape.replace(":8\0", ":32\0").replace(":16\0", ":32\0")


def _decimal(value: Decimal, form: Form, precision: int, scale: int) -> Literal:
    if precision > MAX_DIGITS:
        return unreadable(f"A number has more than {MAX_DIGITS} digits.")
    return _literal(form, types.decimal(precision, scale), value)


_NUMBER = re.compile(r"-?([0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?")


@lru_cache(maxsize=4096)
def number(text: str) -> Literal:
    match = _NUMBER.fullmatch(text) if len(text) < 100 else None
    if match is None:
        return unreadable("A number is too long, or written in a form that is not supported.")
    whole, fraction, exponent = match.groups("")
    if exponent:
        value = Decimal(text)
        scale = max(max(len(fraction) - 1, 0) - int(exponent[1:]), 0)
        return _literal(Form.EXPONENT, types.decimal(max(value.adjusted() + 1, 1) + scale, scale), value)
    if fraction:
        return _decimal(Decimal(text), Form.WRITTEN, len(whole) + len(fraction) - 1, len(fraction) - 1)
    return integer(int(text), Form.WRITTEN)


string = partial(Literal, _literal(Form.WRITTEN, types.UNKNOWN, "").code, Form.WRITTEN, types.UNKNOWN)

_PLAIN_TYPES: dict[type, SqlType] = {
    bool: types.BOOL,
    bytes: types.BYTES,
    datetime.date: types.DATE,
    datetime.timedelta: types.INTERVAL,
    uuid.UUID: types.UUID,
}


def parameter(value: Any, style: ParameterStyle) -> Literal:
    """Goes by the exact Python type, since a driver may have an adapter of its own for a subclass."""
    pasted = style is ParameterStyle.PERCENT_PASTED
    form = Form.WRITTEN if pasted else Form.BOUND
    python_type = type(value)
    if python_type.__module__ != "builtins" and (found_as := _as_plain(value, style)):
        # Its shape is its own, so that the database shows once that the driver takes it.
        return found_as._replace(code=f"{found_as.code}{python_type.__qualname__}\0")
    if style is ParameterStyle.INFERRED and value is not None and python_type is not list:
        found = quoted(value)
        return _literal(Form.WRITTEN, types.UNKNOWN, found.text, found.types) if found else _unsupported(python_type)
    if python_type is str:
        return _literal(form, types.UNKNOWN, value)
    if python_type is int:
        return integer(value, form, 16 if style is ParameterStyle.PERCENT_BOUND else 32)
    if value is None:
        return _literal(form, types.UNKNOWN, None, " null")
    if python_type is float:
        return number(repr(value)) if pasted and value - value == 0 else _literal(Form.BOUND, types.FLOAT8, value)
    if python_type is Decimal and value.is_finite():
        return number(str(value)) if pasted else _bound_decimal(value, style)
    if python_type.__name__ == "Timestamp" and python_type.__module__.startswith("pandas") and not value.nanosecond:
        return parameter(value.to_pydatetime(), style)
    if python_type is datetime.datetime:
        return _literal(Form.BOUND, types.TIMESTAMP if value.tzinfo is None else types.TIMESTAMPTZ, value)
    if python_type is datetime.time and value.tzinfo is None:
        return _literal(Form.BOUND, types.TIME, value)
    if python_type in _PLAIN_TYPES:
        return _literal(Form.BOUND, _PLAIN_TYPES[python_type], value)
    if python_type is list or (python_type is tuple and pasted):
        items = tuple(parameter(item, style) for item in value)
        form = Form.LIST if python_type is list else Form.ROW
        return _literal(form, types.UNKNOWN, items, "".join(item.code for item in items))
    return _unsupported(python_type)


def _as_plain(value: Any, style: ParameterStyle) -> Literal | None:
    if (plain := plain_value(value)) is not None:
        return parameter(plain, style)
    sized = sized_type(value)
    if style is ParameterStyle.PERCENT_BOUND and type(value).__bases__ == (Enum,):
        return parameter(value.name, style)
    if style is ParameterStyle.PERCENT_BOUND and sized:
        if sized.kind is Kind.INTEGER:
            literal = integer(int(value), Form.BOUND, sized.bits)
            return literal if literal.type == sized else None
        return _literal(
            Form.BOUND,
            sized,
            bool(value) if sized == types.BOOL else float(np.dtype(f"f{sized.bits // 8}").type(value)),
        )
    if isinstance(value, np.float64) and style is not ParameterStyle.PERCENT_PASTED:
        return parameter(float(value), style)
    if isinstance(value, np.signedinteger) and style is ParameterStyle.INFERRED:
        return parameter(int(value), style)
    if (
        isinstance(value, np.datetime64)
        and style is ParameterStyle.NATIVE
        and np.datetime_data(value.dtype)[0] in ("D", "s", "ms", "us")
    ):
        return parameter(value.item(), style) if isinstance(value.item(), datetime.date) else None
    return None


def _unsupported(python_type: type) -> Literal:
    return unreadable(f"A parameter of the Python type {python_type.__name__} has a value that is not supported.")


def _bound_decimal(value: Decimal, style: ParameterStyle) -> Literal:
    _, digits, exponent = value.as_tuple()
    scale = -int(exponent)
    if scale >= 0:
        return _decimal(value, Form.BOUND, len(digits) if scale <= len(digits) else scale + 1, scale)
    if style is ParameterStyle.NATIVE:
        return unreadable("A Decimal parameter has a positive exponent.")
    return _decimal(value, Form.BOUND, len(digits) - scale, 0)
