"""Turns the result of a stage into a table in host memory, for later stages to read.

Its profiles come from the forms that the generator proved, and not from the rows, so the later stages' programs stay
the same from one execution to the next.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from strom_sqla.codegen.forms import CType, Form
from strom_sqla.codegen.values.comparisons import codes_ascend
from strom_sqla.execution.results.arrays import in_chunks
from strom_sqla.execution.results.decoding import Integers, referenced_texts
from strom_sqla.execution.results.result import Packed
from strom_sqla.plan.stages import BUCKETS, Buckets
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, ColumnStatistics, Encoding
from strom_sqla.store import TableVersion
from strom_sqla.store.arrays import Array, width_for
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.columns import concatenated, conformed, packed, reordered
from strom_sqla.store.encoding.numbers import INTEGERS
from strom_sqla.store.encoding.strings import CODES
from strom_sqla.store.memory import placement

_SAMPLES_PER_BUCKET = 16


def as_columns(pieces: Sequence[Packed]) -> tuple[int, list[Encoded]]:
    """Returns the number of rows, and their columns."""
    pieces = [piece for piece in pieces if len(piece.rows)] or pieces[:1]
    rows = sum(len(piece.rows) for piece in pieces)
    return rows, list(map(concatenated, in_chunks(pieces, lambda _, *chunk: _encoded(*chunk))))


def as_table(pieces: Sequence[Packed], buckets: Buckets | None) -> TableVersion:
    rows, columns = as_columns(pieces)
    if buckets:
        numbers = _bucket_numbers(columns.pop(), buckets)
        order = np.argsort(numbers, kind="stable")
        known = ColumnStatistics(maximum=BUCKETS - 1, ascending=True)
        profile = ColumnProfile(ColumnLayout(Encoding.INTEGER, 2), known)
        columns = [*(reordered(column, order) for column in columns), packed(profile, numbers[order], None)]
    return TableVersion(rows, {at: placement.keep(c, None, can_be_read_again=False) for at, c in enumerate(columns)})


def _bucket_numbers(column: Encoded, buckets: Buckets) -> Array:
    if buckets is not Buckets.RANGED:
        return INTEGERS.unpack(column).astype(np.uint16)
    values = INTEGERS.stored(column)
    sample = np.sort(values[:: len(values) // (BUCKETS * _SAMPLES_PER_BUCKET) + 1])
    return np.searchsorted(sample[:: len(sample) // (BUCKETS - 1) + 1], values).astype(np.uint16)


def _encoded(form: Form, fields: Integers, text: bytes) -> Encoded:
    valid, fields = (fields[0] == 0, fields[1:]) if form.nullable else (None, fields)
    values, known = fields[0], ColumnStatistics(int(form.nullable))
    bounded = known._replace(minimum=form.low, maximum=form.high)
    match form.ctype:
        case CType.TEXT:
            layout, values = ColumnLayout(Encoding.TEXT, 4), referenced_texts(values, text)
            known = known._replace(length=(pc.sum(pc.binary_length(values)).as_py() or 0) // max(len(values), 1))
        case CType.FLOAT | CType.DOUBLE:
            layout = ColumnLayout(Encoding.FLOAT, form.type.bits // 8)
        case CType.INTERVAL:
            layout, values = ColumnLayout(Encoding.WIDE, 16), np.stack([fields[2], values << 32 | fields[1]], axis=1)
        case CType.NUMERIC if form.varying:
            layout = ColumnLayout(Encoding.VARYING, 24, scale=form.scale)
            values = np.stack([fields[1], values, fields[2]], axis=1)
        case CType.NUMERIC:
            layout, known = ColumnLayout(Encoding.WIDE, 16, scale=form.scale), bounded
            values = np.stack([fields[1], values], axis=1)
        case _ if form.coding:
            layout, known = CODES.layout(form.coding.dictionary, form.nullable), bounded
        case _:
            width = width_for(form.high - form.low)
            layout, known = ColumnLayout(Encoding.INTEGER, width, origin=form.low, scale=form.scale), bounded
    encoded = packed(ColumnProfile(layout._replace(nullable=form.nullable), known), values, valid)
    if form.coding and not codes_ascend(form):
        texts = ColumnLayout(Encoding.TEXT, 4, form.nullable)
        return conformed(encoded, ColumnProfile(texts, ColumnStatistics(known.nulls)))
    return encoded
