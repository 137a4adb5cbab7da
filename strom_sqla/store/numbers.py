"""Encodes columns of fixed width: narrows integers to their range, and copies the rest."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from strom_sqla.backends.columns import WIDE, WIDE_INTERVAL, WIDE_WORDS, raw_values, validity
from strom_sqla.plan.statistics import ColumnProfile, Encoding, Part
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.store.chunks import Array, Chunks, Encoded, width_for
from strom_sqla.store.distinct import estimate_distinct, fold_words, survey_integers
from strom_sqla.store.stripes import estimate_spread


def encode_integers(chunks: Chunks, sql_type: SqlType) -> Encoded | None:
    """For every type whose values are integers on the device. None if a value is outside the type's limits."""
    ranges = [found for found in chunks.map(_range) if found]
    minimum = min((low for low, _ in ranges), default=0)
    maximum = max((high for _, high in ranges), default=0)
    least, greatest = sql_type.limits()
    if minimum < least or maximum > greatest:
        return None
    if sql_type.kind is Kind.UUID or minimum < -(2**63) or maximum >= 2**63:
        return _encode_wide(chunks, minimum, maximum)

    width = width_for(maximum - minimum)
    values = np.empty(chunks.rows, f"<u{width}")

    def narrow(chunk: pa.Array, place: slice) -> None:
        source = raw_values(chunk, WIDE_WORDS)["low"] if chunk.type == WIDE else _integers(chunk)
        # Both steps wrap around, and the difference is known to fit.
        np.copyto(values[place], source, casting="unsafe")
        values[place] -= values.dtype.type(minimum % 256**width)
        _zero_nulls(values[place], chunk)

    chunks.map(narrow)
    distinct, unique, ascending = survey_integers(chunks, values, maximum - minimum)
    profile = ColumnProfile(Encoding.INTEGER, width, chunks.nulls, distinct, minimum, maximum, unique, ascending)
    spread = estimate_spread(values, maximum - minimum, chunks.nulls > 0)
    return Encoded(replace(profile, spread=spread), {Part.VALUES: values})


def encode_floats(chunks: Chunks, width: int) -> Encoded:
    values = _copy(chunks, np.dtype(f"<f{width}"))
    distinct = estimate_distinct(chunks, values.view(f"<u{width}"))
    return Encoded(ColumnProfile(Encoding.FLOAT, width, chunks.nulls, distinct), {Part.VALUES: values})


def encode_intervals(chunks: Chunks) -> Encoded:
    values = _copy(chunks, WIDE_INTERVAL)
    distinct = estimate_distinct(chunks, fold_words(values.view(WIDE_WORDS)))
    return Encoded(ColumnProfile(Encoding.WIDE, 16, chunks.nulls, distinct), {Part.VALUES: values.view(np.uint8)})


def _encode_wide(chunks: Chunks, minimum: int, maximum: int) -> Encoded:
    words = np.zeros(chunks.rows, WIDE_WORDS)

    def widen(chunk: pa.Array, place: slice) -> None:
        if chunk.type == WIDE:
            words[place] = raw_values(chunk, WIDE_WORDS)
        else:  # of the narrower types, only an unsigned one gets here
            words["low"][place] = _integers(chunk)
        _zero_nulls(words[place], chunk)

    chunks.map(widen)
    # Rows whose hashes all differ differ themselves.
    distinct, unique, _ = survey_integers(chunks, fold_words(words), 2**64 - 1)
    profile = ColumnProfile(Encoding.WIDE, 16, chunks.nulls, distinct, minimum, maximum, unique)
    return Encoded(profile, {Part.VALUES: words.view(np.uint8)})


def _integers(chunk: pa.Array) -> Array:
    sign = "i" if pa.types.is_signed_integer(chunk.type) else "u"
    return raw_values(chunk, f"<{sign}{chunk.type.byte_width}")


def _range(chunk: pa.Array, _: slice) -> tuple[int, int] | None:
    values = raw_values(chunk, WIDE_WORDS) if chunk.type == WIDE else _integers(chunk)
    if (valid := validity(chunk)) is not None:
        values = values[valid]
    if not len(values):
        return None
    if chunk.type != WIDE:
        return int(values.min()), int(values.max())
    low, high = values["low"], values["high"]
    least, greatest = int(high.min()), int(high.max())
    return (least << 64) + int(low[high == least].min()), (greatest << 64) + int(low[high == greatest].max())


def _copy(chunks: Chunks, dtype: np.dtype[Any]) -> Array:
    values = np.empty(chunks.rows, dtype)

    def copy(chunk: pa.Array, place: slice) -> None:
        values[place] = raw_values(chunk, dtype)
        _zero_nulls(values[place], chunk)

    chunks.map(copy)
    return values


def _zero_nulls(values: Array, chunk: pa.Array) -> None:
    if (valid := validity(chunk)) is not None:
        values[~valid] = 0
