"""Chooses a column's encoding by its type, and adds what all encodings share."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.plan.statistics import Part
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.store.chunks import Array, Chunks, Encoded
from strom_sqla.store.numbers import encode_floats, encode_integers, encode_intervals
from strom_sqla.store.odd_rows import encode_with_odd_rows
from strom_sqla.store.strings import encode_strings


def encode(source: SourceColumn, sql_type: SqlType, is_settled: bool = False) -> Encoded | Unfit:
    """`is_settled` says that it is a table's whole column, and that the table has not been seen to change."""
    chunks = Chunks(source.values)
    encoded: Encoded | Unfit
    match sql_type.kind:
        case Kind.TEXT | Kind.BYTES:
            encoded = encode_strings(chunks, source.collate, is_settled)
        case Kind.FLOAT:
            encoded = encode_floats(chunks, sql_type.bits // 8)
        case Kind.INTERVAL:
            encoded = encode_intervals(chunks)
        case _:
            encoded = encode_integers(chunks, sql_type) or encode_with_odd_rows(chunks, sql_type)
    if isinstance(encoded, Unfit):
        return encoded
    if chunks.nulls:
        encoded.parts[Part.VALIDITY] = _validity_bitmap(chunks)
    scales = source.scales
    scales_vary = scales is not None and pc.min(scales).as_py() not in (None, source.scale)
    if scales is not None and scales_vary:
        encoded.parts[Part.SCALES] = scales.fill_null(0).cast(pa.uint8()).to_numpy()
    return Encoded(replace(encoded.profile, scale=source.scale, scales_vary=scales_vary), encoded.parts)


def _validity_bitmap(chunks: Chunks) -> Array:
    valid = chunks.map(lambda chunk, _: chunk.is_valid().to_numpy(zero_copy_only=False))
    return np.packbits(np.concatenate(valid), bitorder="little")
