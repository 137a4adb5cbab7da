"""The encodings of fixed width: integers are narrowed to their range, and the rest are copied.

Integers pass between codecs as int64 or uint64 values, or as a low and a high word for each row.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from strom_sqla.backends.columns import WIDE, SourceColumn, raw_values, validity
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, ColumnStatistics, Encoding, Part
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.store.arrays import Array, bitmap_of, width_for
from strom_sqla.store.encoding.codec import Codec, Encoded, OnDevice, Parts, Splice
from strom_sqla.store.runs import Items, gather, splice
from strom_sqla.store.statistics.survey import Surveyor, folded


class _NumberCodec(Codec):
    def splice(self, change: Splice) -> OnDevice | None:
        profile, added = change.old.profile, None
        if change.added:
            added = encode_numbers(change.added, change.type)
            has_values = added.profile.statistics.nulls < added.rows
            if added.layout.has_odd_rows or added.layout.scales_vary:
                return None
            if added.layout.encoding is not profile.layout.encoding:
                return None
            if has_values and added.layout.scale != profile.layout.scale:
                return None
            if has_values:
                profile = profile._replace(statistics=self._joined(change, added))
        return self._spliced(change, profile, added)

    def _joined(self, change: Splice, added: Encoded) -> ColumnStatistics:
        """Returns the facts that hold of the old rows and the added ones together."""
        before, after = change.old.profile.statistics, added.profile.statistics
        least, greatest = min(before.minimum, after.minimum), max(before.maximum, after.maximum)
        return before._replace(minimum=least, maximum=greatest, unique=False, ascending=False)

    def _spliced(self, change: Splice, profile: ColumnProfile, added: Encoded | None) -> OnDevice:
        if added and (longer := change.appended(Part.VALUES, added.parts[Part.VALUES])):
            return OnDevice(profile, {Part.VALUES: longer})
        width, runs = min(profile.layout.width, 8), change.runs
        words, old = profile.layout.width // width, Items(change.old.buffers[Part.VALUES], width)
        runs = runs._replace(sources=runs.sources * words, lengths=runs.lengths * words)
        values = added and added.parts[Part.VALUES].reshape(-1).view(f"<u{width}")
        return OnDevice(profile, {Part.VALUES: splice(change.device, runs, old, values, width)})


class IntegerCodec(_NumberCodec):
    def stored(self, encoded: Encoded) -> Array:
        """Returns the values less the origin."""
        return encoded.items(f"<u{encoded.layout.width}")

    def unpack(self, encoded: Encoded) -> Array:
        return _restored(self.stored(encoded), encoded.layout.origin)

    def rebased(self, encoded: Encoded, layout: ColumnLayout) -> Array:
        """As `unpack`, but right only in the bits that the layout keeps, which spares widening each value."""
        kept = np.dtype(f"<u{layout.width}")
        shift = kept.type(encoded.layout.origin % 256**layout.width)
        values: Array = np.add(self.stored(encoded), shift, dtype=kept, casting="unsafe")
        return values

    def pack(self, layout: ColumnLayout, values: Array, present: Array | None) -> Parts:
        # Both steps wrap around, and the difference is known to fit.
        stored = (values if values.ndim == 1 else values[:, 0]).astype(f"<u{layout.width}")
        stored -= stored.dtype.type(layout.origin % 256**layout.width)
        if present is not None:
            stored *= present
        return {Part.VALUES: stored}

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        known, surveyor = encoded.profile.statistics, Surveyor(self.stored(encoded), encoded.present())
        span = known.maximum - known.minimum
        return known._replace(**surveyor.survey(span)._asdict(), spread=surveyor.estimate_spread(span))

    def fitted(self, profile: ColumnProfile, values: list[Any], sql_type: SqlType) -> tuple[Array, int] | None:
        (layout, known), origin = profile, profile.layout.origin
        if not isinstance(values[0], int) or min(values) < known.minimum:
            return None
        if (most := max(values)) > known.maximum and (
            most - origin >> 8 * layout.width or most > min(sql_type.limits()[1], 2**63 - 1)
        ):
            return None
        return np.array([value - origin for value in values], f"<u{layout.width}"), max(most, known.maximum)

    def _joined(self, change: Splice, added: Encoded) -> ColumnStatistics:
        if not ((before := change.old.profile.statistics).ascending or before.unique):
            return super()._joined(change, added)
        after = self.survey(added)
        in_order = before.ascending and after.ascending and after.minimum >= before.maximum
        unique = before.unique and after.unique and self._are_new(change, self.unpack(added))
        return super()._joined(change, added)._replace(unique=unique, ascending=in_order)

    def _are_new(self, change: Splice, values: Array) -> bool:
        """Whether each added integer lies outside a unique column's range, or was in one of its dropped rows."""
        layout, before = change.old.profile
        inside = values[(values >= before.minimum) & (values <= before.maximum)]
        if not len(inside) or len(inside) > change.dropped.items:
            return not len(inside)
        items = Items(change.old.buffers[Part.VALUES], layout.width)
        dropped = gather(change.device, change.dropped, items)
        return bool(np.isin(inside, _restored(dropped, layout.origin)).all())

    def _spliced(self, change: Splice, profile: ColumnProfile, added: Encoded | None) -> OnDevice:
        before, known = profile
        layout = before._replace(width=width_for(known.maximum - known.minimum), origin=known.minimum)
        if added and layout == before and change.runs.extends:
            items = self.pack(layout, self.unpack(added), added.flags(Part.VALIDITY))[Part.VALUES]
            if longer := change.appended(Part.VALUES, items):
                return OnDevice(profile, {Part.VALUES: longer})
        origins = before.origin, added.layout.origin if added else 0
        shifts = np.array([(origin - layout.origin) % 2**64 for origin in origins], np.uint64).view(np.int64)
        old, addends = Items(change.old.buffers[Part.VALUES], before.width), shifts[change.runs.is_added.view("u1")]
        spliced = change.copied(old, added and self.stored(added), layout.width, addends)
        return OnDevice(ColumnProfile(layout, known), {Part.VALUES: spliced})


class WideCodec(_NumberCodec):
    def unpack(self, encoded: Encoded) -> Array:
        return encoded.items("V16").view(np.int64).reshape(-1, 2)

    def pack(self, layout: ColumnLayout, values: Array, present: Array | None) -> Parts:
        words = _as_words(values)
        return {Part.VALUES: words if present is None else words * present[:, None]}

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        distinct, unique, _ = Surveyor(folded(self.unpack(encoded)), encoded.present()).survey(2**64 - 1)
        return encoded.profile.statistics._replace(distinct=distinct, unique=unique)


class FloatCodec(_NumberCodec):
    """Values pass as their bits."""

    def unpack(self, encoded: Encoded) -> Array:
        return encoded.items(f"<u{encoded.layout.width}")

    def pack(self, layout: ColumnLayout, values: Array, present: Array | None) -> Parts:
        bits = values.astype(f"<u{layout.width}")
        return {Part.VALUES: bits if present is None else bits * present}

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        distinct = Surveyor(self.unpack(encoded), encoded.present()).estimate_distinct()
        return encoded.profile.statistics._replace(distinct=distinct)


class VaryingCodec(Codec):
    """Values pass as two words of digits and then their scale."""

    def unpack(self, encoded: Encoded) -> Array:
        return encoded.items("V24").view(np.int64).reshape(-1, 3)

    def pack(self, layout: ColumnLayout, values: Array, present: Array | None) -> Parts:
        return {Part.VALUES: values if present is None else values * present[:, None]}

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        distinct = Surveyor(folded(self.unpack(encoded)), encoded.present()).estimate_distinct()
        return encoded.profile.statistics._replace(distinct=distinct)

    def with_scales(self, encoded: Encoded, digits: Array) -> Array | None:
        """Returns the values of a column in another encoding, or None if they cannot be given their own scales."""
        own, words = encoded.layout, _as_words(digits)
        scales = np.full(encoded.rows, own.scale, np.int64)
        if own.scales_vary:
            if own.encoding is Encoding.WIDE or own.scale > 18:
                return None
            scales = encoded.items(np.uint8, Part.SCALES).astype(np.int64)
            words[:, 0] //= 10 ** (own.scale - scales)
        return np.column_stack([words, scales])


INTEGERS, WIDE_INTEGERS, FLOATS, VARYING = IntegerCodec(), WideCodec(), FloatCodec(), VaryingCodec()


def encode_numbers(source: SourceColumn, sql_type: SqlType) -> Encoded:
    """Encodes a few rows by themselves. Of the statistics it finds only the bounds."""
    chunk = source.values.chunk(0) if source.values.num_chunks == 1 else source.values.combine_chunks()
    values, valid, rows = _raw(chunk), validity(chunk), len(chunk)
    parts = {} if valid is None else {Part.VALIDITY: bitmap_of(valid)}
    present, least, greatest = valid, 0, 0
    codec: Codec
    if sql_type.kind is Kind.FLOAT:
        codec, layout = FLOATS, ColumnLayout(Encoding.FLOAT, sql_type.bits // 8)
    elif sql_type.kind is Kind.INTERVAL:
        codec, layout = WIDE_INTEGERS, ColumnLayout(Encoding.WIDE, 16)
    else:
        (least, greatest), (low, high) = _bounds(values, valid), sql_type.limits()
        if least < low or greatest > high:
            fits = _exceeds(values, low - 1) & ~_exceeds(values, high)
            present = fits if valid is None else fits & valid
            parts[Part.ODD] = bitmap_of(~fits if valid is None else ~fits & valid)
            least, greatest = _bounds(values, present)
        if sql_type.kind is Kind.UUID or least < -(2**63) or greatest >= 2**63:
            codec, layout = WIDE_INTEGERS, ColumnLayout(Encoding.WIDE, 16)
        else:
            codec, layout = INTEGERS, ColumnLayout(Encoding.INTEGER, width_for(greatest - least), origin=least)
    if source.scales is not None:
        scales = source.scales.fill_null(source.scale).cast(pa.uint8()).to_numpy()
        parts |= {Part.SCALES: scales} if (scales != source.scale).any() else {}
    layout = layout._replace(
        nullable=valid is not None, scale=source.scale, scales_vary=Part.SCALES in parts, has_odd_rows=Part.ODD in parts
    )
    profile = ColumnProfile(layout, ColumnStatistics(chunk.null_count, 0, least, greatest))
    return with_odd_rows_filled(Encoded(profile, parts | codec.pack(layout, values, present), rows))


def with_odd_rows_filled(encoded: Encoded) -> Encoded:
    """Kernels rely on the bounds before they learn that a row is odd, and the 0 of a wide value may lie outside."""
    if encoded.layout.encoding is Encoding.WIDE and (odd := encoded.flags(Part.ODD)) is not None:
        least = encoded.profile.statistics.minimum.to_bytes(16, "little", signed=True)
        WIDE_INTEGERS.unpack(encoded)[odd] = np.frombuffer(least, np.int64)
    return encoded


def _raw(chunk: pa.Array) -> Array:
    if pa.types.is_null(chunk.type):
        return np.zeros(len(chunk), np.int64)
    if chunk.type == WIDE:
        return raw_values(chunk, "V16").view(np.int64).reshape(-1, 2)
    return raw_values(chunk, f"<{'i' if pa.types.is_signed_integer(chunk.type) else 'u'}{chunk.type.byte_width}")


def _bounds(values: Array, present: Array | None) -> tuple[int, int]:
    if not len(values := values if present is None else values[present]):
        return 0, 0
    if values.ndim == 1:
        return int(values.min()), int(values.max())
    low, high = values[:, 0].view(np.uint64), values[:, 1]
    least, greatest = int(high.min()), int(high.max())
    return (least << 64) + int(low[high == least].min()), (greatest << 64) + int(low[high == greatest].max())


def _exceeds(values: Array, bound: int) -> Array:
    if values.ndim == 1:
        return values > bound
    high, low = divmod(bound, 2**64)
    above: Array = (values[:, 1] > high) | ((values[:, 1] == high) & (values[:, 0].view(np.uint64) > np.uint64(low)))
    return above


def _as_words(values: Array) -> Array:
    if values.ndim == 2:
        return values.copy()
    low = values.astype(np.int64)
    return np.stack([low, low >> 63 if values.dtype.kind == "i" else np.zeros_like(low)], axis=1)


def _restored(stored: Array, origin: int) -> Array:
    values: Array = (stored + np.uint64(origin % 2**64)).view(np.int64)
    return values
