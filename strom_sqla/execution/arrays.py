"""Turns the words of a result into Arrow arrays, with no Python object for a row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from strom_sqla.codegen.forms import Form
from strom_sqla.codegen.program import TEXT_LENGTH_BITS
from strom_sqla.execution.decoding import Integers
from strom_sqla.execution.result import Result
from strom_sqla.plan.types import Kind

_MOST_DIGITS = 38


def to_arrays(result: Result, types: Sequence[pa.DataType | None]) -> list[pa.Array | None]:
    """Gives None for a column without a type, and for one that only Python's values can hold."""
    columns: list[list[pa.Array | None]] = [[] for _ in types]
    for piece in result.pieces:
        for arrays, (form, parts), wanted in zip(columns, piece.decoder.by_value(piece.rows), types, strict=True):
            arrays.append(None if wanted is None else _column(form, parts, piece.text, wanted))
    return [
        None if any(each is None for each in arrays) else pa.concat_arrays(arrays) if arrays[1:] else arrays[0]
        for arrays in columns
    ]


def _column(form: Form, parts: Integers, text: bytes, wanted: pa.DataType) -> pa.Array | None:
    nulls, parts = (parts[0] != 0, parts[1:]) if form.nullable else (None, parts)
    if nulls is None or not nulls.any():
        return _present(form, parts, text, wanted)
    present = _present(form, parts.compress(~nulls, 1), text, wanted)
    return None if present is None else present.take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))


def _present(form: Form, parts: Integers, text: bytes, wanted: pa.DataType) -> pa.Array | None:
    first = parts[0]
    match form.type.kind:
        case Kind.TEXT if form.type.padded:
            return None
        case Kind.TEXT if form.coding is not None:
            codes, values = pa.array(first).dictionary_encode(), form.coding.dictionary.values
            array = pa.array([values[code] for code in codes.dictionary.to_pylist()], wanted).take(codes.indices)
        case Kind.TEXT:
            array = referenced_texts(first, text).view(pa.large_string())
        case Kind.BOOL:
            array = pa.array(first != 0)
        case Kind.FLOAT:
            array = pa.array(first.astype(np.uint32).view(np.float32) if form.type.bits == 32 else first.view(float))
        case Kind.DATE:
            array = pa.array(first.astype(np.int32), pa.date32())
        case Kind.TIMESTAMP:
            array = pa.array(first, pa.timestamp("us"))
        case Kind.INTEGER if form.is_narrow and pa.types.is_integer(wanted):
            array = pa.array(first)
        case Kind.INTEGER | Kind.NUMERIC if not form.varying:
            words = np.stack((first, first >> 63) if form.is_narrow else (parts[1], first), axis=1)
            decimal = pa.decimal128(_MOST_DIGITS, form.scale if form.type.kind is Kind.NUMERIC else 0)
            array = pa.Array.from_buffers(decimal, len(first), [None, pa.py_buffer(words)])
        case _:
            return None
    try:
        return array.cast(wanted)
    except pa.ArrowInvalid:
        return None


def referenced_texts(references: Integers, text: bytes) -> pa.Array:
    """The texts do not overlap, so with the gaps between them they make an array to take from."""
    ordered, places = np.unique(references, return_inverse=True)
    offsets = np.repeat(ordered >> TEXT_LENGTH_BITS, 2)
    offsets[1::2] += ordered & 2**TEXT_LENGTH_BITS - 1
    buffers = [None, pa.py_buffer(np.append(offsets, len(text))), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets), buffers).take(2 * places)
