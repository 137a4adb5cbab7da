"""Text with too many values for one dictionary, whose neighbouring rows repeat each other.

Each chunk of rows keeps the dictionary that it was read with, and these lie end to end as the column's *entries*. So a
load neither hashes nor sorts the whole column, and a range of rows needs only a range of entries.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.columns import validity
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, ColumnStatistics, Encoding, Packing, Part
from strom_sqla.store.arrays import Array, bitmap_of, in_threads
from strom_sqla.store.encoding import bit_packing, strings
from strom_sqla.store.encoding.codec import Codec, Encoded, Parts
from strom_sqla.store.encoding.strings import TEXTS

_MOST_KEPT = 0.6  # of the plain bytes
_MOST_ENTRIES = 2**31 - 1
_CODE_BYTES = 2.5  # about
_LEAST_PACKING = Packing(bits=5, base_width=4)  # holds a frame of rows that each have an entry of their own


class SharedCodec(Codec):
    def unpack(self, encoded: Encoded) -> pa.Array:
        codes = bit_packing.stored_at(encoded, np.arange(encoded.rows))
        return TEXTS.unpack(_entries(encoded, int(codes.max(initial=0)) + 1)).take(codes)

    def pack(self, layout: ColumnLayout, values: pa.Array, present: Array | None) -> Parts:
        """Gives each row an entry."""
        assert layout.packing
        codes = np.arange(len(values), dtype=np.uint32)
        return TEXTS.pack(layout, values, present) | bit_packing.pack(codes, layout.packing)

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        counted = min(encoded.rows, strings.SAMPLED_ROWS)
        found = pc.count_distinct(self.unpack(encoded._replace(rows=counted))).as_py()
        return encoded.profile.statistics._replace(distinct=strings.scaled_up(found, counted, encoded.rows))

    def slice(self, encoded: Encoded, start: int, stop: int, padding: int) -> Parts:
        parts, packing = super().slice(encoded, start, stop, padding), encoded.layout.packing
        assert packing
        bases = np.frombuffer(parts[Part.BASES], np.uint32).copy()
        own = bases[: -(-(stop - start) // packing.frame_rows)].astype(np.int64)
        first = end = 0
        if len(own):
            late = int((own + 2**packing.bits > own.max()).argmax())  # No earlier frame has the last entry.
            codes = bit_packing.stored_at(encoded, np.arange(start + late * packing.frame_rows, stop))
            first, end = int(own.min()), int(codes.max()) + 1
        bases[: len(own)] -= first
        return parts | TEXTS.slice(_entries(encoded, end), first, end, padding) | {Part.BASES: as_bytes(bases)}


SHARED = SharedCodec()


def shared(chunks: Sequence[pa.Array], plain_bytes: int) -> Encoded | None:
    """Of chunks with or without dictionaries, whose rows have so many bytes of text. None if it would save little."""
    rows, nulls = sum(map(len, chunks)), sum(each.null_count for each in chunks)
    entries = [_own_entries(each) for each in chunks]
    *firsts, count = accumulate(map(len, entries), initial=0)
    nbytes = sum(pc.sum(pc.binary_length(each)).as_py() or 0 for each in entries)
    share = (nbytes + 4 * count + _CODE_BYTES * rows) / max(plain_bytes + 4 * rows, 1)
    if not rows or share > _MOST_KEPT or count > _MOST_ENTRIES or nbytes > strings.MOST_BYTES:
        return None
    codes = np.empty(rows, np.uint32)
    plain = ColumnProfile(TEXTS.layout(nbytes, nullable=False), ColumnStatistics())

    def encode(chunk: pa.Array, own: pa.Array, first: int, start: int) -> Encoded:
        is_coded = pa.types.is_dictionary(chunk.type)
        places = chunk.indices.cast(pa.uint32()).fill_null(len(own) - 1) if is_coded else np.arange(len(own))
        np.add(places, np.uint32(first), out=codes[start : start + len(chunk)], casting="unsafe")
        return Encoded(plain, TEXTS.pack(plain.layout, own, None), len(own))

    starts = accumulate(map(len, chunks), initial=0)
    parts = TEXTS.concatenate(in_threads(rows, encode, chunks, entries, firsts, starts))
    packing = _LEAST_PACKING._replace(bits=max(bit_packing.frame_bits(codes, _LEAST_PACKING), _LEAST_PACKING.bits))
    parts |= bit_packing.pack(codes, packing)
    if nulls:
        flags = [np.ones(len(each), bool) if (valid := validity(each)) is None else valid for each in chunks]
        parts[Part.VALIDITY] = bitmap_of(np.concatenate(flags))
    layout = ColumnLayout(Encoding.SHARED, plain.layout.width, nulls > 0, packing=packing, entries=count)
    known = ColumnStatistics(nulls, length=plain_bytes // rows, shrinkage=share)
    return Encoded(ColumnProfile(layout, known), parts, rows)


def _own_entries(chunk: pa.Array) -> pa.Array:
    """A NULL gets an empty one, which comes last."""
    if not pa.types.is_dictionary(chunk.type):
        return chunk
    return (
        pa.concat_arrays([chunk.dictionary, pa.array([b""], strings.BYTES)]) if chunk.null_count else chunk.dictionary
    )


def _entries(encoded: Encoded, count: int) -> Encoded:
    """Returns the first ones as a plain column."""
    profile = ColumnProfile(ColumnLayout(Encoding.TEXT, encoded.layout.width), ColumnStatistics())
    return Encoded(profile, {part: encoded.parts[part] for part in (Part.OFFSETS, Part.BYTES)}, count)
