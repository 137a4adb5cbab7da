"""Encodes a column in which some values lie outside what its type can hold on the device."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from strom_sqla.backends.columns import WIDE, WIDE_WORDS, array_of, raw_values, validity
from strom_sqla.plan.statistics import Part
from strom_sqla.plan.types import SqlType
from strom_sqla.store.chunks import Array, Chunks, Encoded
from strom_sqla.store.numbers import encode_integers


def encode_with_odd_rows(chunks: Chunks, sql_type: SqlType) -> Encoded:
    """An odd row stores the value of an ordinary one, so the statistics are those of the ordinary rows."""
    column = pa.concat_arrays(chunks.arrays)
    values = raw_values(column, WIDE_WORDS if column.type == WIDE else column.type.to_pandas_dtype()).copy()
    valid = validity(column)
    present = np.ones(len(values), np.bool_) if valid is None else valid
    least, greatest = sql_type.limits()
    fits = _exceeds(values, least - 1) & ~_exceeds(values, greatest)
    odd, ordinary = present & ~fits, present & fits
    values[odd] = values[ordinary.argmax()] if ordinary.any() else np.zeros((), values.dtype)
    encoded = encode_integers(Chunks(pa.chunked_array([array_of(values, valid)])), sql_type)
    assert encoded is not None
    profile = replace(encoded.profile, unique=False, ascending=False, odd=int(np.count_nonzero(odd)))
    return Encoded(profile, {**encoded.parts, Part.ODD: np.packbits(odd, bitorder="little")})


def _exceeds(values: Array, bound: int) -> NDArray[np.bool_]:
    if values.dtype != WIDE_WORDS:
        return values > bound
    high, low = divmod(bound, 2**64)
    above: NDArray[np.bool_] = (values["high"] > high) | ((values["high"] == high) & (values["low"] > np.uint64(low)))
    return above
