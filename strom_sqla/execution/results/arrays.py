"""Turns the words of a result into Arrow arrays, with no Python object for a row."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

from strom_sqla import host
from strom_sqla.codegen.forms import Form
from strom_sqla.execution.results.decoding import Integers, referenced_texts
from strom_sqla.execution.results.result import Packed, Result
from strom_sqla.plan.types import Kind
from strom_sqla.store.encoding.strings import array_of

_MOST_DIGITS = 38
_CHUNK_ROWS = 2**16  # few enough that their fields stay in the processor's cache

Chunk = TypeVar("Chunk")


def to_arrays(result: Result, types: Sequence[pa.DataType | None]) -> list[pa.ChunkedArray | None]:
    """Gives None for a column without a type, and for one that only Python's values can hold."""
    if result.arrays:
        return list(result.arrays)

    def convert(at: int, form: Form, parts: Integers, text: bytes) -> pa.Array | None:
        return None if types[at] is None else _column(form, parts, text, types[at])

    columns = in_chunks(result.pieces, convert)
    return [None if any(each is None for each in arrays) else pa.chunked_array(arrays) for arrays in columns]


def in_chunks(
    pieces: Sequence[Packed], convert: Callable[[int, Form, Integers, bytes], Chunk]
) -> list[tuple[Chunk, ...]]:
    """Returns each column's chunks. `convert` gets a column's position and form, some rows' fields, and the text."""

    def of_rows(piece: Packed, start: int) -> list[Chunk]:
        values = piece.decoder.by_value(piece.rows[start : start + _CHUNK_ROWS])
        return [convert(at, *value, piece.text) for at, value in enumerate(values)]

    chunks = [(piece, start) for piece in pieces for start in range(0, len(piece.rows) or 1, _CHUNK_ROWS)]
    if len(chunks) == 1:
        return [(each,) for each in of_rows(*chunks[0])]
    with ThreadPoolExecutor(host.cores(), "strom-decode") as pool:  # numpy and Arrow release the interpreter's lock
        return list(zip(*pool.map(of_rows, *zip(*chunks, strict=True)), strict=True))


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
            dictionary = form.coding.dictionary
            array = array_of(dictionary).view(pa.large_string()).take(first)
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
