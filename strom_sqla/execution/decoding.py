"""Turns the words of a result into Python values, a column at a time."""

from __future__ import annotations

import decimal
import uuid
from datetime import UTC
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strom_sqla.codegen.forms import CType, Form
from strom_sqla.codegen.layout import Layout, bias
from strom_sqla.codegen.program import TEXT_LENGTH_BITS
from strom_sqla.plan.types import Interval, Kind

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
Words = NDArray[np.uint64]


def decode(layout: Layout, rows: Words, text: bytes) -> list[list[object]]:
    columns = []
    for form, fields in zip(layout.forms, layout.fields, strict=True):
        parts = [rows[:, field.word] >> np.uint64(field.shift) & np.uint64(field.mask) for (field,) in fields]
        nulls = parts.pop(0) if form.nullable else None
        if nulls is None or not nulls.any():
            columns.append(_values(form, parts, text))
        else:
            present = iter(_values(form, [part[nulls == 0] for part in parts], text))
            columns.append([None if null else next(present) for null in nulls.tolist()])
    return columns


def _values(form: Form, parts: list[Words], text: bytes) -> list[Any]:
    first = parts[0]
    match form.ctype:
        case CType.FLOAT:
            return list(first.astype(np.uint32).view(np.float32).tolist())
        case CType.DOUBLE:
            return list(first.view(np.float64).tolist())
        case CType.INTERVAL:
            months, days = (part.astype(np.uint32).view(np.int32).tolist() for part in parts[:2])
            return list(map(Interval, months, days, parts[2].view(np.int64).tolist()))
        case CType.TEXT:
            places = (divmod(reference, 2**TEXT_LENGTH_BITS) for reference in first.tolist())
            return _texts(form, [text[start : start + length] for start, length in places])
        case CType.NUMERIC:
            numbers = [(high << 64 | low) - 2**127 for high, low in zip(first.tolist(), parts[1].tolist(), strict=True)]
            if form.varying:
                return [_EXACT.scaleb(n, -scale) for n, scale in zip(numbers, parts[2].tolist(), strict=True)]
            return _numbers(form, numbers)
    return _integers(form, (first - np.uint64(bias(form))).view(np.int64))


def _integers(form: Form, integers: NDArray[np.int64]) -> list[Any]:
    if form.coding is not None:
        codes = integers.tolist()
        used = list(set(codes))
        texts = dict(zip(used, _texts(form, [form.coding.dictionary.values[code] for code in used]), strict=True))
        return [texts[code] for code in codes]
    match form.type.kind:
        case Kind.BOOL:
            return list(integers.astype(bool).tolist())
        case Kind.DATE:
            return list(integers.view("datetime64[D]").tolist())
        case Kind.TIMESTAMP:
            return list(integers.view("datetime64[us]").tolist())
        case Kind.TIMESTAMPTZ:
            return [moment.replace(tzinfo=UTC) for moment in integers.view("datetime64[us]").tolist()]
        case Kind.TIME:
            return [moment.time() for moment in integers.view("datetime64[us]").tolist()]
        case Kind.ENUM:
            return [form.type.labels[position] for position in integers.tolist()]
    return _numbers(form, integers.tolist())


def _numbers(form: Form, numbers: list[int]) -> list[Any]:
    if form.type.kind is Kind.NUMERIC:
        exponent = decimal.Decimal(-form.scale)
        return [_EXACT.scaleb(number, exponent) for number in numbers]
    if form.type.kind is Kind.UUID:
        return [uuid.UUID(int=number + 2**127) for number in numbers]
    return numbers


def _texts(form: Form, values: list[bytes]) -> list[Any]:
    if form.type.kind is Kind.BYTES:
        return values
    if form.type.padded and form.type.length:
        return [value.decode().ljust(form.type.length) for value in values]
    return [value.decode() for value in values]
