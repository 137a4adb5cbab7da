"""Encodes text and bytes: as codes into a dictionary where values are few, else as offsets and bytes."""

import itertools
from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.columns import Collate, Unfit, raw_values
from strom_sqla.errors import Declined
from strom_sqla.plan.statistics import LONGEST_TEXT, ColumnProfile, Dictionary, Encoding, Part
from strom_sqla.store.chunks import Array, Chunks, Encoded, width_for
from strom_sqla.store.distinct import survey_integers

LARGEST_DICTIONARY = 2**16
# A far larger one is slow to extend. It is worth that for text that the device could not otherwise order, by a
# collation, and for a table that does not change and has many rows for each value.
LARGEST_COSTLY_DICTIONARY = 2**20
ROWS_PER_COSTLY_VALUE = 32
MANY_ROWS = 10_000  # from here on, a column in which nine rows of ten differ gains nothing from a dictionary
COUNTED_ROWS = 2**21  # up to here, the distinct values of a column without a dictionary are counted exactly
MOST_NARROW_BYTES = 2**32 - 1  # that offsets of four bytes reach
MOST_BYTES = 2**34 - 1  # that a kernel can refer to

_CONVERTED_AT_ONCE = 2**13  # values, for which Python's lock is held
_BYTES = pa.large_binary()
_parts: WeakKeyDictionary[Dictionary, dict[Part, Array]] = WeakKeyDictionary()


def encode_strings(chunks: Chunks, collate: Collate | None, is_settled: bool) -> Encoded | Unfit:
    if unfit := _too_long(chunks):
        return unfit
    limit = LARGEST_COSTLY_DICTIONARY if collate else _most_values(chunks.rows, is_settled)
    coded = _code_shares(chunks, limit)
    if coded is not None:
        found = pa.chunked_array([share.chunk(0).dictionary.cast(_BYTES) for share in coded], _BYTES)
        values = pc.unique(found)
        if len(values) <= limit and values.nbytes <= MOST_NARROW_BYTES:
            return _encode_codes(chunks, coded, found, _ordered(values, collate))
    return _encode_whole(chunks)


def _ordered(values: pa.Array, collate: Collate | None) -> pa.Array:
    """Arrow sorts without Python's lock, which the callers' threads need meanwhile."""
    return pa.array(collate(values.to_pylist()), _BYTES) if collate else values.sort()


def _most_values(rows: int, is_settled: bool) -> int:
    if is_settled and rows > LARGEST_DICTIONARY * ROWS_PER_COSTLY_VALUE:
        return min(rows // ROWS_PER_COSTLY_VALUE, LARGEST_COSTLY_DICTIONARY)
    return LARGEST_DICTIONARY if rows < MANY_ROWS else min(LARGEST_DICTIONARY, rows * 9 // 10)


def encode_without_dictionary(chunks: Chunks) -> Encoded | Unfit:
    return _too_long(chunks) or _encode_whole(chunks)


def extended(dictionary: Dictionary, values: list[bytes], collate: Collate | None) -> Dictionary | None:
    """The dictionary itself if it has these distinct values, or else one with them too. None if that is too large."""
    new = [value for value in values if value not in dictionary.codes]
    if not new:
        return dictionary
    merged = [*dictionary.values, *new]
    is_too_large = len(merged) > (LARGEST_COSTLY_DICTIONARY if collate else LARGEST_DICTIONARY)
    if is_too_large or max(map(len, new)) > LONGEST_TEXT or sum(map(len, merged)) > MOST_NARROW_BYTES:
        return None
    return Dictionary(tuple((collate or sorted)(merged)))


def dictionary_parts(dictionary: Dictionary) -> dict[Part, Array]:
    if dictionary not in _parts:
        _parts[dictionary] = parts_of(pa.array(dictionary.values, pa.large_binary()))
    return dict(_parts[dictionary])


def offset_width(nbytes: int) -> int:
    return 4 if nbytes <= MOST_NARROW_BYTES else 8


def parts_of(strings: pa.Array, width: int = 4) -> dict[Part, Array]:
    """Of an array without NULLs."""
    offsets, content = _layout(strings.cast(pa.large_binary()))
    if len(content) > (most := min(256**width - 1, MOST_BYTES)):
        raise Declined(f"A column of an intermediate result has more than {most:,} bytes of text.")
    return {Part.OFFSETS: offsets.astype(f"<u{width}"), Part.BYTES: content}


def strings_of(parts: Mapping[Part, Array], count: int, width: int = 4, arrow_type: pa.DataType = _BYTES) -> pa.Array:
    offsets = parts[Part.OFFSETS].view(np.uint8)[: width * (count + 1)].view(f"<u{width}").astype(np.int64)
    return pa.Array.from_buffers(arrow_type, count, [None, *map(pa.py_buffer, (offsets, parts[Part.BYTES]))])


def _too_long(chunks: Chunks) -> Unfit | None:
    is_too_long = max(chunks.map(_longest), default=0) > LONGEST_TEXT
    return Unfit(f"a value of more than {LONGEST_TEXT:,} bytes") if is_too_long else None


def _longest(chunk: pa.Array, _: slice) -> int:
    """Exact only where it exceeds the limit."""
    return 0 if chunk.nbytes <= LONGEST_TEXT else pc.max(pc.binary_length(chunk)).as_py() or 0


def _code_shares(chunks: Chunks, limit: int) -> list[pa.ChunkedArray] | None:
    """Codes each share by one dictionary of its own. Gives up early on a column with too many values."""
    head = pa.chunked_array(chunks.arrays or [pa.array([], pa.binary())]).slice(0, 2 * limit)
    if chunks.rows > len(head) and pc.count_distinct(head).as_py() > limit:
        return None
    coded: list[pa.ChunkedArray] = chunks.in_threads(pc.dictionary_encode, chunks.shares())
    return None if any(len(share.chunk(0).dictionary) > limit for share in coded) else coded


def _encode_codes(chunks: Chunks, coded: list[pa.ChunkedArray], found: pa.ChunkedArray, ordered: pa.Array) -> Encoded:
    """`found` holds the dictionaries of `coded`, a chunk each."""
    slices = (ordered.slice(start, _CONVERTED_AT_ONCE) for start in range(0, len(ordered), _CONVERTED_AT_ONCE))
    dictionary = Dictionary(tuple(value for each in slices for value in each.to_pylist()))
    _parts[dictionary] = parts_of(ordered)
    greatest = max(len(ordered) - 1, 0)
    codes = np.zeros(chunks.rows, f"<u{width_for(greatest)}")

    def translate(share: pa.ChunkedArray, values: pa.Array, start: int) -> None:
        translation = np.append(pc.index_in(values, value_set=ordered).to_numpy(), 0).astype(codes.dtype)
        for chunk in share.chunks:
            indices = chunk.indices.fill_null(len(values)) if chunk.null_count else chunk.indices
            place = codes[start : (start := start + len(chunk))]
            np.take(translation, raw_values(indices, np.int32), out=place, mode="clip")

    chunks.in_threads(translate, coded, found.chunks, itertools.accumulate(map(len, coded), initial=0))
    _, unique, ascending = survey_integers(chunks, codes, greatest)
    profile = ColumnProfile(
        Encoding.CODED,
        codes.itemsize,
        chunks.nulls,
        distinct=len(ordered),
        maximum=greatest,
        unique=unique,
        ascending=ascending,
        dictionary=dictionary,
    )
    return Encoded(profile, {Part.VALUES: codes, **dictionary_parts(dictionary)})


def _encode_whole(chunks: Chunks) -> Encoded | Unfit:
    layouts = chunks.map(lambda chunk, _: _layout(chunk.fill_null(b"") if chunk.null_count else chunk))
    starts = list(itertools.accumulate((len(content) for _, content in layouts), initial=0))
    if starts[-1] > MOST_BYTES:
        return Unfit(f"more than {MOST_BYTES:,} bytes in all")
    width = offset_width(starts[-1])
    offsets, content = np.zeros(chunks.rows + 1, f"<u{width}"), np.empty(starts[-1], np.uint8)
    by_row = {place.start: pair for place, pair in zip(chunks.places, zip(layouts, starts, strict=False), strict=True)}

    def copy(_: pa.Array, place: slice) -> None:
        (own_offsets, own_content), start = by_row[place.start]
        offsets[place.start + 1 : place.stop + 1] = own_offsets[1:].astype(np.int64) + start
        content[start : start + len(own_content)] = own_content

    chunks.map(copy)
    counted = pa.chunked_array(chunks.arrays or [pa.array([], pa.binary())])
    counted = counted.slice(0, COUNTED_ROWS if chunks.rows <= COUNTED_ROWS else 2**18)
    found = pc.count_distinct(counted).as_py()
    # Values that already repeat in the first rows are unlikely to grow in number with the rest.
    distinct = found * chunks.rows // len(counted) if 2 * found > len(counted) else found
    is_unique, length = found == chunks.rows, starts[-1] // max(chunks.rows, 1)
    profile = ColumnProfile(Encoding.TEXT, width, chunks.nulls, max(distinct, 1), unique=is_unique, length=length)
    return Encoded(profile, {Part.OFFSETS: offsets, Part.BYTES: content})


def _layout(strings: pa.Array) -> tuple[Array, Array]:
    """The offsets, from zero, and the bytes of an array without NULLs."""
    dtype = np.dtype(np.int64 if strings.type == pa.large_binary() else np.int32)
    _, offset_buffer, content = strings.buffers()
    offsets = np.frombuffer(offset_buffer, dtype, len(strings) + 1, strings.offset * dtype.itemsize)
    return offsets - offsets[0], np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]]
