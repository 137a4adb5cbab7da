"""Encodes a column from its source: each chunk by itself, and then all of them in one layout."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla import host
from strom_sqla.backends.columns import Collate, SourceColumn, Unfit, validity
from strom_sqla.plan.statistics import LONGEST_TEXT, ColumnProfile, ColumnStatistics
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.store import arrays
from strom_sqla.store.arrays import flags_of, in_threads, width_for
from strom_sqla.store.encoding import bit_packing, shared_texts, strings
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.columns import CODECS, concatenated, merged_profile, packed
from strom_sqla.store.encoding.numbers import encode_numbers
from strom_sqla.store.encoding.thresholds import PLAIN, Thresholds

CHUNK_BYTES = 16 << 20
ROWS_PER_COSTLY_VALUE = 32
MANY_ROWS = 10_000  # from here on, a column in which nine rows of ten differ gains nothing from a dictionary
_TRIED_ROWS = 2000
_FEW_VALUES = 256
_STRINGS = (Kind.TEXT, Kind.BYTES)


Chunk: TypeAlias = Encoded | pa.Array | None  # numbers; texts, with a dictionary where that is smaller; too long a text


def encode(source: SourceColumn, sql_type: SqlType) -> Encoded | Unfit:
    chunks = in_threads(len(source.values), partial(encode_chunk, sql_type=sql_type), cut(source))
    return assemble(chunks, sql_type, source.collate, is_settled=False)


def cut(source: SourceColumn) -> Iterator[SourceColumn]:
    """Yields at least one chunk."""
    rows, nbytes = len(source.values), source.values.nbytes
    step = max(min(arrays.CHUNK_ROWS, CHUNK_BYTES * rows // max(nbytes, 1)), 1)
    for start in range(0, max(rows, 1), step):
        values, scales = (each and each.slice(start, step) for each in (source.values, source.scales))
        yield replace(source, values=values, scales=scales)


def encode_chunk(source: SourceColumn, sql_type: SqlType) -> Chunk:
    if sql_type.kind not in _STRINGS:
        return encode_numbers(source, sql_type)
    texts = source.values if len(source.values) else pa.chunked_array([], strings.BYTES)
    if strings.is_too_long(texts):
        return None
    if pc.count_distinct(texts.slice(0, _TRIED_ROWS)).as_py() > 0.99 * _TRIED_ROWS:
        return texts.cast(strings.BYTES).combine_chunks()
    coded = texts.dictionary_encode().combine_chunks()
    indices = coded.indices.cast(f"uint{8 * width_for(len(coded.dictionary))}", safe=False)
    return pa.DictionaryArray.from_arrays(indices, coded.dictionary.cast(strings.BYTES), safe=False)


def size_of(chunk: Chunk) -> int:
    """Returns about how many bytes it will take in its column."""
    if isinstance(chunk, Encoded):
        return sum(part.nbytes for part in chunk.parts.values())
    if chunk is not None and pa.types.is_dictionary(chunk.type) and len(chunk.dictionary) > _FEW_VALUES:
        return _text_bytes(chunk) + 4 * len(chunk)  # It may yet lose its dictionary.
    return 0 if chunk is None else int(chunk.nbytes)


def assemble(
    chunks: Sequence[Any], sql_type: SqlType, collate: Collate | None, is_settled: bool, least: Thresholds = PLAIN
) -> Encoded | Unfit:
    """`is_settled` says that the chunks are a table's whole column, and that the table has not been seen to change."""
    whole = _joined_texts(chunks, collate, is_settled, least) if sql_type.kind in _STRINGS else _joined_numbers(chunks)
    if isinstance(whole, Unfit):
        return whole
    known = CODECS[whole.layout.encoding].survey(whole)
    is_unique = known.unique and sql_type.kind is not Kind.INTERVAL  # Intervals that differ may be equal.
    whole = whole._replace(profile=ColumnProfile(whole.layout, known._replace(unique=is_unique)))
    return bit_packing.tightened(whole) if whole.rows * whole.layout.width >= least.packed else whole


def _joined_numbers(pieces: Sequence[Encoded]) -> Encoded:
    # The bounds of a piece that has only NULLs and odd rows are made up, and must not widen the column's.
    filled = [each for each in pieces if (bits := each.present()) is None or flags_of(bits, 0, each.rows).any()]
    bounds = (filled or pieces)[0].profile.statistics
    is_filled = set(map(id, filled))
    profiles = [
        each.profile
        if id(each) in is_filled
        else each.profile.with_statistics(minimum=bounds.minimum, maximum=bounds.maximum)
        for each in pieces
    ]
    return concatenated(pieces, merged_profile(profiles, sum(each.rows for each in pieces)))


def _joined_texts(
    chunks: Sequence[pa.Array | None], collate: Collate | None, is_settled: bool, least: Thresholds
) -> Encoded | Unfit:
    texts = [each for each in chunks if each is not None]
    if len(texts) < len(chunks):
        return Unfit(f"a value of more than {LONGEST_TEXT:,} bytes")
    rows, nulls = sum(map(len, texts)), sum(each.null_count for each in texts)
    # Each use of a dictionary begins with hashing all of it, so a thread takes many chunks at once.
    size = -(-len(texts) // host.cores())
    shares = [texts[start : start + size] for start in range(0, len(texts), size)]
    limit = strings.LARGEST_COSTLY_DICTIONARY if collate else _most_values(rows, is_settled)
    if (values := _distinct(shares, rows, limit)) is not None:
        layout = strings.CODES.layout(strings.dictionary_of(values, collate), nulls > 0)
        profile = ColumnProfile(layout, ColumnStatistics(nulls))
        return concatenated([*chain(*in_threads(rows, partial(_translated, profile), shares))], profile)
    nbytes = sum(in_threads(rows, _text_bytes, texts))
    if nbytes >= least.shared and (shared := shared_texts.shared(texts, nbytes)):
        return shared
    if nbytes > strings.MOST_BYTES:
        return Unfit(f"more than {strings.MOST_BYTES:,} bytes in all")
    profile = ColumnProfile(strings.TEXTS.layout(nbytes, nulls > 0), ColumnStatistics(nulls))
    return concatenated(in_threads(rows, lambda each: packed(profile, each, validity(each)), texts), profile)


def _most_values(rows: int, is_settled: bool) -> int:
    if is_settled and rows > strings.LARGEST_DICTIONARY * ROWS_PER_COSTLY_VALUE:
        return min(rows // ROWS_PER_COSTLY_VALUE, strings.LARGEST_COSTLY_DICTIONARY)
    return strings.LARGEST_DICTIONARY if rows < MANY_ROWS else min(strings.LARGEST_DICTIONARY, rows * 9 // 10)


def _values(texts: Iterable[pa.Array]) -> pa.ChunkedArray:
    """Returns each value of the texts at least once."""
    return pa.chunked_array([each.dictionary if pa.types.is_dictionary(each.type) else each for each in texts])


def _distinct(shares: Sequence[Sequence[pa.Array]], rows: int, limit: int) -> pa.Array | None:
    """None if there are too many values for a dictionary, which the first rows mostly show."""
    found = _values(chain(*shares))
    if len(found) > 2 * limit and pc.count_distinct(found.slice(0, 2 * limit)).as_py() > limit:
        return None
    values = pc.unique(pa.chunked_array(in_threads(rows, pc.unique, map(_values, shares)))).drop_null()
    return values if len(values) <= limit and values.nbytes <= strings.MOST_NARROW_BYTES else None


def _translated(profile: ColumnProfile, share: Sequence[pa.Array]) -> list[Encoded]:
    assert profile.layout.dictionary
    places = pc.index_in(_values(share), value_set=strings.array_of(profile.layout.dictionary)).fill_null(0).to_numpy()
    pieces = []
    for each in share:
        own, places = np.split(places, [len(_values([each]))])
        codes = (
            strings.translated(own, each.indices, profile.layout.width) if pa.types.is_dictionary(each.type) else own
        )
        pieces.append(packed(profile, codes, validity(each)))
    return pieces


def _text_bytes(texts: pa.Array) -> int:
    is_coded = pa.types.is_dictionary(texts.type)
    lengths = pc.binary_length(texts.dictionary).take(texts.indices) if is_coded else pc.binary_length(texts)
    return pc.sum(lengths).as_py() or 0
