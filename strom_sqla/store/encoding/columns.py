"""Operations on encoded columns, whatever their codec."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from strom_sqla.backends.columns import Collate
from strom_sqla.device import Buffer
from strom_sqla.errors import Declined
from strom_sqla.plan.statistics import PADDING, ColumnLayout, ColumnProfile, Dictionary, Encoding, Part
from strom_sqla.store.arrays import Array, bitmap_of, in_threads, width_for
from strom_sqla.store.encoding import bit_packing, compressed_texts, numbers, shared_texts, strings
from strom_sqla.store.encoding.codec import Codec, Encoded
from strom_sqla.store.statistics.merging import merged_statistics

CODECS: Mapping[Encoding, Codec] = {
    Encoding.INTEGER: numbers.INTEGERS,
    Encoding.WIDE: numbers.WIDE_INTEGERS,
    Encoding.FLOAT: numbers.FLOATS,
    Encoding.VARYING: numbers.VARYING,
    Encoding.CODED: strings.CODES,
    Encoding.TEXT: strings.TEXTS,
    Encoding.SHARED: shared_texts.SHARED,
    Encoding.COMPRESSED: compressed_texts.COMPRESSED,
}
_UNEVEN = "The pieces of a column hold numbers that have no common form on the device."


def packed(profile: ColumnProfile, values: Array, valid: Array | None, odd: Array | None = None) -> Encoded:
    """Encodes values, in the form that the layout's codec takes, with flags for the valid and the odd rows."""
    layout, rows = profile.layout, len(values)
    present = valid if odd is None else ~odd if valid is None else valid & ~odd
    parts = CODECS[layout.encoding].pack(layout, values, present)
    if layout.nullable:
        parts[Part.VALIDITY] = bitmap_of(np.ones(rows, bool) if valid is None else valid)
    if layout.has_odd_rows:
        parts[Part.ODD] = bitmap_of(np.zeros(rows, bool) if odd is None else odd)
    return numbers.with_odd_rows_filled(Encoded(profile, parts, rows))


def conformed(encoded: Encoded, wanted: ColumnProfile) -> Encoded:
    """Returns the same rows under a profile that holds them."""
    own, layout = encoded.layout, wanted.layout
    if layout.packing and layout.encoding is not Encoding.SHARED:
        plain = conformed(encoded, wanted._replace(layout=layout._replace(packing=None)))
        return bit_packing.packed_as(plain, layout.packing)
    if own == layout and not own.has_odd_rows:
        return encoded._replace(profile=wanted)
    are_narrow = own.encoding is layout.encoding is Encoding.INTEGER
    values: Any = numbers.INTEGERS.rebased(encoded, layout) if are_narrow else CODECS[own.encoding].unpack(encoded)
    if layout.encoding is Encoding.VARYING and own.encoding is not Encoding.VARYING:
        values = None if own.has_odd_rows else numbers.VARYING.with_scales(encoded, values)
    if values is None or (own.scale != layout.scale and layout.encoding is not Encoding.VARYING):
        raise Declined(_UNEVEN)
    made = packed(wanted, values, encoded.flags(Part.VALIDITY), encoded.flags(Part.ODD))
    if layout.scales_vary:
        scales = encoded.parts[Part.SCALES] if own.scales_vary else np.full(encoded.rows, own.scale, np.uint8)
        return made._replace(parts={**made.parts, Part.SCALES: scales})
    return made


def concatenated(pieces: Sequence[Encoded], profile: ColumnProfile | None = None) -> Encoded:
    rows = sum(piece.rows for piece in pieces)
    profile = profile or merged_profile([piece.profile for piece in pieces], rows)
    alike = in_threads(rows, conformed, pieces, [profile] * len(pieces))
    return Encoded(profile, CODECS[profile.layout.encoding].concatenate(alike), rows) if pieces[1:] else alike[0]


def sliced(encoded: Encoded, start: int, stop: int, padding: int = PADDING) -> Encoded:
    """Each part keeps `padding` bytes past its end, if it had them."""
    return Encoded(encoded.profile, CODECS[encoded.layout.encoding].slice(encoded, start, stop, padding), stop - start)


def reordered(encoded: Encoded, order: Array) -> Encoded:
    return Encoded(encoded.profile, CODECS[encoded.layout.encoding].take(encoded, order), len(order))


def without_first(layout: ColumnLayout, buffers: Mapping[Part, Buffer], rows: int) -> dict[Part, Buffer]:
    """Returns views of a device's buffers that leave out an aligned number of rows."""
    bits = CODECS[layout.encoding].bits_per_row
    return {part: buffer.rest(rows * bits(layout, part) // 8) for part, buffer in buffers.items()}


def merged_profile(profiles: Sequence[ColumnProfile], rows: int, collate: Collate | None = None) -> ColumnProfile:
    """Returns one that holds all these pieces, in order. Without `collate`, unequal dictionaries are given up."""
    layouts = [each.layout for each in profiles]
    encodings, nullable = {each.encoding for each in layouts}, any(each.nullable for each in layouts)
    known = merged_statistics([each.statistics for each in profiles], rows, encodings == {Encoding.INTEGER})
    if encodings & {Encoding.TEXT, Encoding.CODED}:
        found = [each.dictionary for each in layouts]
        if dictionary := _merged_dictionary(found, collate):
            distinct = known.distinct if collate is None else len(dictionary.values)
            known = known._replace(distinct=distinct, maximum=max(len(dictionary.values) - 1, 0))
            return ColumnProfile(strings.CODES.layout(dictionary, nullable), known)
        lengths = [sum(map(len, each.values)) // len(each.values) for each in set(found) if each and each.values]
        known = known._replace(minimum=0, maximum=0, ascending=False, length=max([known.length, *lengths]))
        return ColumnProfile(strings.TEXTS.layout(rows * (known.length + 1), nullable), known)
    scale = max(each.scale for each in layouts)
    if Encoding.VARYING in encodings or any(each.scale != scale for each in layouts):
        known = known._replace(minimum=0, maximum=0, unique=False, ascending=False)
        return ColumnProfile(ColumnLayout(Encoding.VARYING, 24, nullable, scale=scale), known)
    layout = layouts[0]._replace(
        nullable=nullable,
        scales_vary=any(each.scales_vary for each in layouts),
        has_odd_rows=any(each.has_odd_rows for each in layouts),
    )
    if Encoding.WIDE in encodings:
        layout = layout._replace(encoding=Encoding.WIDE, width=16, origin=0)
    elif Encoding.INTEGER in encodings:
        layout = layout._replace(width=width_for(known.maximum - known.minimum), origin=known.minimum)
    return ColumnProfile(layout, known)


def _merged_dictionary(found: Sequence[Dictionary | None], collate: Collate | None) -> Dictionary | None:
    if len(set(found)) == 1:
        return found[0]
    if collate is None or found[0] is None or None in found:
        return None
    values = {value for each in found if each for value in each.values}
    return strings.extended(found[0], list(values), None if collate is sorted else collate)  # which allows fewer
