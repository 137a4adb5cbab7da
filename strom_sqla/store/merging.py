"""Gives pieces of a column that were encoded apart one profile, so that the same kernels read them all."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.columns import Collate
from strom_sqla.device.transfers import as_bytes
from strom_sqla.errors import Declined
from strom_sqla.plan.statistics import ColumnProfile, Dictionary, Encoding, Part
from strom_sqla.store import strings
from strom_sqla.store.chunks import Array, Encoded, width_for
from strom_sqla.store.slices import BITMAPS, flags

_UNEVEN = "The pieces of a column hold numbers that have no common form on the device."
_LOW_WORD = 2**64 - 1


def merged_profile(profiles: Sequence[ColumnProfile], rows: int, collate: Collate | None = None) -> ColumnProfile:
    """Of the pieces in order. Without `collate`, unequal dictionaries are given up."""
    first = profiles[0]
    if any(each.odd for each in profiles) and len(profiles) > 1:
        raise Declined(_UNEVEN)
    are_disjoint = first.encoding is Encoding.INTEGER and all(a.maximum < b.minimum for a, b in pairwise(profiles))
    are_ordered = first.encoding is Encoding.INTEGER and all(a.maximum <= b.minimum for a, b in pairwise(profiles))
    counts = [each.distinct for each in profiles]
    merged = replace(
        first,
        nulls=sum(each.nulls for each in profiles),
        distinct=sum(counts) if are_ordered or 2 * sum(counts) > rows else max(counts),
        minimum=min(each.minimum for each in profiles),
        maximum=max(each.maximum for each in profiles),
        unique=all(each.unique for each in profiles) and (are_disjoint or len(profiles) == 1),
        ascending=all(each.ascending for each in profiles) and (are_ordered or len(profiles) == 1),
        scales_vary=any(each.scales_vary for each in profiles),
        length=max(each.length for each in profiles),
    )
    encodings = {each.encoding for each in profiles}
    if first.encoding in (Encoding.TEXT, Encoding.CODED):
        return _text_profile(merged, rows, [each.dictionary for each in profiles], collate)
    if Encoding.VARYING in encodings or len({each.scale for each in profiles}) > 1:
        scale = max(each.scale for each in profiles)
        return ColumnProfile(Encoding.VARYING, 24, merged.nulls, merged.distinct, scale=scale)
    if Encoding.WIDE in encodings:
        return replace(merged, encoding=Encoding.WIDE, width=16, ascending=False)
    return (
        replace(merged, width=width_for(merged.maximum - merged.minimum)) if Encoding.INTEGER in encodings else merged
    )


def _text_profile(
    merged: ColumnProfile, rows: int, found: Sequence[Dictionary | None], collate: Collate | None
) -> ColumnProfile:
    dictionary = found[0]
    if len(set(found)) > 1:
        values = {value for each in found if each for value in each.values}
        order = None if collate is sorted else collate  # which allows a smaller dictionary
        is_possible = collate is not None and None not in found
        dictionary = strings.extended(dictionary, list(values), order) if dictionary and is_possible else None
    if dictionary is None:
        lengths = [sum(map(len, each.values)) // len(each.values) for each in set(found) if each and each.values]
        length = max([merged.length, *lengths])
        width = strings.offset_width(rows * (length + 1))
        return ColumnProfile(Encoding.TEXT, width, merged.nulls, merged.distinct, unique=merged.unique, length=length)
    greatest = max(len(dictionary.values) - 1, 0)
    distinct = merged.distinct if collate is None else len(dictionary.values)
    return replace(merged, width=width_for(greatest), maximum=greatest, distinct=distinct, dictionary=dictionary)


def is_stored_alike(own: ColumnProfile, wanted: ColumnProfile) -> bool:
    def form(profile: ColumnProfile) -> tuple[object, ...]:
        origin = profile.minimum if profile.encoding is Encoding.INTEGER else None
        scales = None if profile.encoding is Encoding.VARYING else (profile.scale, profile.scales_vary)
        return profile.encoding, profile.width, origin, scales, profile.nulls > 0, profile.dictionary, profile.odd > 0

    return form(own) == form(wanted)


def conformed(encoded: Encoded, rows: int, wanted: ColumnProfile) -> Encoded:
    """The same rows under a profile that holds them."""
    own, parts = encoded.profile, dict(encoded.parts)
    if is_stored_alike(own, wanted):
        return Encoded(wanted, parts)
    if wanted.encoding is Encoding.VARYING and own.encoding is not Encoding.VARYING:
        parts[Part.VALUES] = _with_scales(encoded, rows)
        parts.pop(Part.SCALES, None)
    elif wanted.dictionary is not None:
        parts |= {Part.VALUES: _codes(encoded, rows, wanted), **strings.dictionary_parts(wanted.dictionary)}
    elif own.dictionary is not None:
        texts = pa.array(own.dictionary.values or [b""], pa.large_binary())
        parts |= strings.parts_of(texts.take(_values(encoded, rows)), wanted.width)
        del parts[Part.VALUES]
    elif own.encoding is Encoding.TEXT and own.width != wanted.width:
        parts |= strings.parts_of(strings.strings_of(parts, rows, own.width), wanted.width)
    elif own.scale != wanted.scale and wanted.encoding is not Encoding.VARYING:
        raise Declined(_UNEVEN)
    elif own.encoding is Encoding.INTEGER and wanted.encoding is Encoding.WIDE:
        parts[Part.VALUES] = _wide_words(encoded, rows)
    elif own.encoding is Encoding.INTEGER:
        shift = np.uint64((own.minimum - wanted.minimum) & _LOW_WORD)
        parts[Part.VALUES] = (_values(encoded, rows) + shift).astype(f"<u{wanted.width}")
    if own.nulls and wanted.encoding in (Encoding.INTEGER, Encoding.CODED):
        parts[Part.VALUES] = parts[Part.VALUES][:rows] * flags(parts[Part.VALIDITY], 0, rows)
    if wanted.nulls and not own.nulls:
        parts[Part.VALIDITY] = np.full(-(-rows // 8), 255, np.uint8)
    if wanted.odd and not own.odd:
        parts[Part.ODD] = np.zeros(-(-rows // 8), np.uint8)
    if wanted.scales_vary and not own.scales_vary:
        parts[Part.SCALES] = np.full(rows, own.scale, np.uint8)
    return Encoded(wanted, parts)


def concatenated(pieces: Sequence[Encoded], rows: Sequence[int]) -> Encoded:
    if len(pieces) == 1:
        return pieces[0]
    profile = merged_profile([piece.profile for piece in pieces], sum(rows))
    each = [(conformed(piece, count, profile).parts, count) for piece, count in zip(pieces, rows, strict=True)]
    parts = dict(each[0][0])
    for part in parts:
        if part in BITMAPS:
            parts[part] = np.packbits(np.concatenate([flags(of[part], 0, n) for of, n in each]), bitorder="little")
        elif part in (Part.VALUES, Part.SCALES):
            parts[part] = np.concatenate([as_bytes(of[part]) for of, _ in each])
    if profile.encoding is Encoding.TEXT:
        texts = pa.concat_arrays([strings.strings_of(of, count, profile.width) for of, count in each])
        parts |= strings.parts_of(texts, profile.width)
    return Encoded(profile, parts)


def _values(encoded: Encoded, rows: int) -> Array:
    width = encoded.profile.width
    return as_bytes(encoded.parts[Part.VALUES])[: rows * width].view(f"<u{width}")


def _codes(encoded: Encoded, rows: int, wanted: ColumnProfile) -> Array:
    own, known, width = encoded.profile.dictionary, wanted.dictionary, encoded.profile.width
    assert known is not None
    texts = pa.array(own.values or [b""], pa.large_binary()) if own else strings.strings_of(encoded.parts, rows, width)
    places = pc.index_in(texts, value_set=pa.array(known.values, pa.large_binary()))
    codes: Array = places.fill_null(0).to_numpy().astype(f"<u{wanted.width}")  # Only a NULL's text is not there.
    return codes[_values(encoded, rows)] if own else codes


def _wide_words(encoded: Encoded, rows: int) -> Array:
    """A low and a high word for each row."""
    if encoded.profile.encoding is Encoding.WIDE:
        return as_bytes(encoded.parts[Part.VALUES])[: 16 * rows].view(np.int64).reshape(rows, 2)
    lows = (_values(encoded, rows) + np.uint64(encoded.profile.minimum & _LOW_WORD)).astype(np.uint64).view(np.int64)
    return np.stack([lows, lows >> 63], axis=1)


def _with_scales(encoded: Encoded, rows: int) -> Array:
    own, words = encoded.profile, _wide_words(encoded, rows)
    scales = np.full(rows, own.scale, np.int64)
    if own.scales_vary:
        if own.encoding is Encoding.WIDE or own.scale > 18:
            raise Declined(_UNEVEN)
        scales = as_bytes(encoded.parts[Part.SCALES])[:rows].astype(np.int64)
        words[:, 0] //= 10 ** (own.scale - scales)
    return np.column_stack([words, scales])
