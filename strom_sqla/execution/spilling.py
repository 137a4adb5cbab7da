"""Turns the result of a stage into a table in host memory, for later stages to read.

Its profiles come from the forms that the generator proved, and not from the rows, so the later stages' programs stay
the same from one execution to the next.
"""

from collections.abc import Sequence

import numpy as np

from strom_sqla.codegen.comparisons import codes_ascend
from strom_sqla.codegen.forms import CType, Form
from strom_sqla.errors import Declined
from strom_sqla.execution.arrays import referenced_texts
from strom_sqla.execution.decoding import Integers
from strom_sqla.execution.result import Packed
from strom_sqla.plan.envelopes import MOST_ROWS
from strom_sqla.plan.stages import BUCKETS, Buckets
from strom_sqla.plan.statistics import ColumnProfile, Encoding, Part
from strom_sqla.store import TableVersion, placement, strings
from strom_sqla.store.chunks import Array, Encoded, width_for
from strom_sqla.store.merging import concatenated, conformed
from strom_sqla.store.slices import reordered

_SAMPLES_PER_BUCKET = 16


def as_table(pieces: Sequence[Packed], buckets: Buckets | None) -> TableVersion:
    pieces = [piece for piece in pieces if len(piece.rows)] or pieces[:1]
    counts = [len(piece.rows) for piece in pieces]
    if (rows := sum(counts)) > MOST_ROWS:
        raise Declined("An intermediate result has more rows than the device can address.")
    each = [[_encoded(*value, piece.text) for value in piece.decoder.by_value(piece.rows)] for piece in pieces]
    columns = [concatenated(column, counts) for column in zip(*each, strict=True)]
    del each
    if buckets:
        numbers = _bucket_numbers(columns.pop(), buckets)
        order = np.argsort(numbers, kind="stable")
        profile = ColumnProfile(Encoding.INTEGER, 2, 0, 0, 0, BUCKETS - 1, ascending=True)
        columns = [*(reordered(column, order) for column in columns), Encoded(profile, {Part.VALUES: numbers[order]})]
    stored = [placement.keep(column, rows, None, can_be_read_again=False) for column in columns]
    return TableVersion(0, rows, dict(enumerate(stored)))


def _bucket_numbers(column: Encoded, buckets: Buckets) -> Array:
    values = column.parts[Part.VALUES].view(np.uint8).view(f"<u{column.profile.width}")
    if buckets is Buckets.RANGED:
        sample = np.sort(values[:: len(values) // (BUCKETS * _SAMPLES_PER_BUCKET) + 1])
        return np.searchsorted(sample[:: len(sample) // (BUCKETS - 1) + 1], values).astype(np.uint16)
    numbers: Array = (values.astype(np.int64) + column.profile.minimum).astype(np.uint16)
    return numbers


def _encoded(form: Form, fields: Integers, text: bytes) -> Encoded:
    rows, nulls = fields.shape[1], int(form.nullable)
    valid, fields = (fields[0] == 0, fields[1:]) if nulls else (None, fields)
    parts: dict[Part, Array] = {} if valid is None else {Part.VALIDITY: np.packbits(valid, bitorder="little")}
    first = fields[0]
    match form.ctype:
        case CType.TEXT:
            parts |= strings.parts_of(referenced_texts(first, text))
            length = len(parts[Part.BYTES]) // max(rows, 1)
            return Encoded(ColumnProfile(Encoding.TEXT, 4, nulls, 0, length=length), parts)
        case CType.FLOAT | CType.DOUBLE:
            width = form.type.bits // 8
            profile, values = ColumnProfile(Encoding.FLOAT, width, nulls, 0), first.astype(f"<u{width}")
        case CType.INTERVAL:
            profile = ColumnProfile(Encoding.WIDE, 16, nulls, 0)
            values = np.stack([fields[2], first << 32 | fields[1]], axis=1)
        case CType.NUMERIC if form.varying:
            profile = ColumnProfile(Encoding.VARYING, 24, nulls, 0, scale=form.scale)
            values = np.stack([fields[1], first, fields[2]], axis=1)
        case CType.NUMERIC:
            profile = ColumnProfile(Encoding.WIDE, 16, nulls, 0, form.low, form.high, scale=form.scale)
            values = np.stack([fields[1], first], axis=1)
        case _:
            width, dictionary = width_for(form.high - form.low), form.coding.dictionary if form.coding else None
            encoding = Encoding.CODED if dictionary else Encoding.INTEGER
            profile = ColumnProfile(
                encoding, width, nulls, 0, form.low, form.high, scale=form.scale, dictionary=dictionary
            )
            values = (first - np.int64(form.low)).astype(f"<u{width}")
            parts |= strings.dictionary_parts(dictionary) if dictionary else {}
    if valid is not None:
        values[~valid] = 0
    encoded = Encoded(profile, {**parts, Part.VALUES: values})
    if form.coding and not codes_ascend(form):
        return conformed(encoded, rows, ColumnProfile(Encoding.TEXT, 4, nulls, 0))
    return encoded
