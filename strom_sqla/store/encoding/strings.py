"""The encodings of text and bytes: codes into a dictionary where values are few, and else offsets and bytes.

Values pass between codecs as an Arrow array, which may be dictionary-encoded.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.columns import Collate
from strom_sqla.device import Buffer
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.errors import Declined
from strom_sqla.plan import statistics
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, ColumnStatistics, Dictionary, Encoding, Part
from strom_sqla.plan.types import SqlType
from strom_sqla.store.arrays import Array, in_threads, joined, width_for
from strom_sqla.store.encoding.codec import Codec, Encoded, OnDevice, Parts, Splice
from strom_sqla.store.runs import Items, Runs, gather, size_of, splice
from strom_sqla.store.statistics.survey import Surveyor, folded

LARGEST_DICTIONARY = 2**16
# A far larger one is slow to extend. It is worth that for text that the device could not otherwise order, by a
# collation, and for a table that does not change and has many rows for each value.
LARGEST_COSTLY_DICTIONARY = 2**20
COUNTED_ROWS = 2**21  # up to here, a column without a dictionary is proved unique if it is
MOST_NARROW_BYTES = 2**32 - 1  # that offsets of four bytes reach
MOST_BYTES = 2**34 - 1  # that a kernel can refer to
SAMPLED_ROWS = 2**17
BYTES = pa.large_binary()

_CONVERTED_AT_ONCE = 2**13  # values, for which Python's lock is held
_arrays: WeakKeyDictionary[Dictionary, pa.Array] = WeakKeyDictionary()


class DictionaryCodec(Codec):
    def layout(self, dictionary: Dictionary, nullable: bool) -> ColumnLayout:
        width = width_for(max(len(dictionary.values) - 1, 0))
        return ColumnLayout(Encoding.CODED, width, nullable, dictionary=dictionary)

    def unpack(self, encoded: Encoded) -> pa.Array:
        assert encoded.layout.dictionary
        values = array_of(encoded.layout.dictionary)
        codes = encoded.items(f"<u{encoded.layout.width}")
        return pa.DictionaryArray.from_arrays(codes, values if len(values) else pa.array([b""], BYTES), safe=False)

    def pack(self, layout: ColumnLayout, values: pa.Array | Array, present: Array | None) -> Parts:
        """It also takes the codes themselves."""
        assert layout.dictionary
        known = array_of(layout.dictionary)
        if isinstance(values, pa.Array):
            coded = values.dictionary_encode()
            places = pc.index_in(coded.dictionary.cast(BYTES), value_set=known)  # Only a NULL's text is not there.
            values = translated(places.fill_null(0).to_numpy(), coded.indices, layout.width)
        codes = values.astype(f"<u{layout.width}", copy=False)
        return {Part.VALUES: codes if present is None else codes * present, **_parts_of(known, 4)}

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        assert encoded.layout.dictionary
        distinct = len(encoded.layout.dictionary.values)
        surveyor = Surveyor(encoded.items(f"<u{encoded.layout.width}"), encoded.present())
        greatest = max(distinct - 1, 0)
        _, unique, ascending = surveyor.survey(greatest)
        return ColumnStatistics(encoded.profile.statistics.nulls, distinct, 0, greatest, unique, ascending)

    def slice(self, encoded: Encoded, start: int, stop: int, padding: int) -> Parts:
        assert encoded.layout.dictionary
        sizes = {part: array.nbytes for part, array in _parts_of(array_of(encoded.layout.dictionary), 4).items()}
        parts = super().slice(encoded, start, stop, padding)
        return parts | {part: parts[part][: size + padding] for part, size in sizes.items()}

    def fitted(self, profile: ColumnProfile, values: list[Any], sql_type: SqlType) -> tuple[Array, int] | None:
        assert profile.layout.dictionary
        codes = [*map(profile.layout.dictionary.codes.get, values)]
        return None if None in codes else (np.array(codes, f"<u{profile.layout.width}"), profile.statistics.maximum)

    def splice(self, change: Splice) -> OnDevice | None:
        (old, known), device, added = change.old.profile, change.device, change.added
        assert old.dictionary
        texts = _added_texts(change).dictionary_encode()
        dictionary = extended(old.dictionary, found := texts.dictionary.to_pylist(), added.collate if added else None)
        if dictionary is None:
            return None
        layout, translation, codes = self.layout(dictionary, old.nullable), None, None
        buffers = dict(change.old.buffers)
        if dictionary is not old.dictionary:
            buffers |= {
                part: device.upload(each, statistics.PADDING)
                for part, each in _parts_of(array_of(dictionary), 4).items()
            }
            translation = np.array([dictionary.codes[value] for value in old.dictionary.values], np.uint32)
        if len(texts):
            by_index = np.array([*map(dictionary.codes.get, found), 0], f"<u{layout.width}")
            codes = by_index.take(texts.indices.fill_null(len(found)))
            all_are_new = len(dictionary.values) - len(old.dictionary.values) == len(texts)
            known = known._replace(unique=known.unique and all_are_new, ascending=False)
        longer = change.appended(Part.VALUES, codes) if codes is not None and translation is None else None
        items = Items(buffers[Part.VALUES], old.width)
        buffers[Part.VALUES] = longer or change.copied(items, codes, layout.width, 0, translation)
        return OnDevice(ColumnProfile(layout, known._replace(maximum=max(len(dictionary.values) - 1, 0))), buffers)


class TextCodec(Codec):
    def layout(self, nbytes: int, nullable: bool) -> ColumnLayout:
        return ColumnLayout(Encoding.TEXT, 4 if nbytes <= MOST_NARROW_BYTES else 8, nullable)

    def unpack(self, encoded: Encoded) -> pa.Array:
        buffers = map(pa.py_buffer, (self.offsets(encoded).astype(np.int64), encoded.parts[Part.BYTES]))
        return pa.Array.from_buffers(BYTES, encoded.rows, [None, *buffers])

    def pack(self, layout: ColumnLayout, values: pa.Array, present: Array | None) -> Parts:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary.cast(BYTES).take(values.indices)
        return _parts_of(values.fill_null(b"") if values.null_count else values, layout.width)

    def survey(self, encoded: Encoded) -> ColumnStatistics:
        rows, nulls = encoded.rows, encoded.profile.statistics.nulls
        counted = min(rows, SAMPLED_ROWS)
        found = pc.count_distinct(self.unpack(encoded._replace(rows=counted))).as_py()
        if found == counted < rows <= COUNTED_ROWS:
            found, counted = self._count_distinct(encoded), rows
        length = int(self.offsets(encoded)[-1]) // max(rows, 1)
        return ColumnStatistics(
            nulls, scaled_up(found, counted, rows), unique=found == rows and not nulls, length=length
        )

    def _count_distinct(self, encoded: Encoded) -> int:
        """Sorting a hash of each text's ends and middle is several times faster, and leaves few texts to compare."""
        offsets, content = self.offsets(encoded).astype(np.intp), encoded.parts[Part.BYTES]
        if (last := len(content) - 8) < 0:
            return int(pc.count_distinct(self.unpack(encoded)).as_py())
        words, lengths = np.ndarray(last + 1, "<u8", content, strides=(1,)), np.diff(offsets)
        hashes = np.zeros(encoded.rows, np.uint64)
        for halves in range(3):
            word = words[np.clip(offsets[:-1] + (lengths - 8) * halves // 2, 0, last)]
            hashes = folded(np.stack([word, hashes], axis=1))
        hashes *= lengths >= 8  # The words of a shorter text hold its neighbours' bytes.
        ordered = np.sort(hashes)
        alike = pc.is_in(hashes, pa.array(ordered[1:][ordered[1:] == ordered[:-1]]))
        texts = self.unpack(encoded).filter(alike)
        return encoded.rows - len(texts) + int(pc.count_distinct(texts).as_py())

    def bits_per_row(self, layout: ColumnLayout, part: Part) -> int:
        return 8 * layout.width if part is Part.OFFSETS else super().bits_per_row(layout, part)

    def slice(self, encoded: Encoded, start: int, stop: int, padding: int) -> Parts:
        offsets = self.offsets(encoded)[start : stop + 1]
        rebased = np.zeros(len(offsets) + padding // offsets.itemsize, offsets.dtype)
        np.subtract(offsets, offsets[0], out=rebased[: len(offsets)])
        content = encoded.parts[Part.BYTES][int(offsets[0]) : int(offsets[-1]) + padding]
        return super().slice(encoded, start, stop, padding) | {Part.OFFSETS: as_bytes(rebased), Part.BYTES: content}

    def take(self, encoded: Encoded, order: Array) -> Parts:
        return super().take(encoded, order) | _parts_of(self.unpack(encoded).take(order), encoded.layout.width)

    def continued(self, piece: Encoded, written: Mapping[Part, int]) -> Parts:
        parts = super().continued(piece, {})
        require_room(written.get(Part.BYTES, 0) + len(parts[Part.BYTES]), piece.layout.width)
        return parts | {Part.OFFSETS: as_bytes(self.offsets(piece)[1:] + written[Part.BYTES])} if written else parts

    def concatenate(self, pieces: Sequence[Encoded]) -> Parts:
        contents = [each.parts[Part.BYTES][: int(self.offsets(each)[-1])] for each in pieces]
        *firsts, rows = accumulate((each.rows for each in pieces), initial=0)
        *starts, nbytes = accumulate(map(len, contents), initial=0)
        require_room(nbytes, pieces[0].layout.width)
        offsets = np.zeros(rows + 1, f"<u{pieces[0].layout.width}")

        def copy(piece: Encoded, first: int, start: int) -> None:
            np.add(self.offsets(piece)[1:], start, out=offsets[first + 1 : first + 1 + piece.rows])

        in_threads(rows, copy, pieces, firsts, starts)
        others = [each._replace(parts={p: a for p, a in each.parts.items() if p is Part.VALIDITY}) for each in pieces]
        return super().concatenate(others) | {Part.OFFSETS: offsets, Part.BYTES: joined(contents)}

    def splice(self, change: Splice) -> OnDevice | None:
        (old, known), device, runs = change.old.profile, change.device, change.runs
        texts = _added_texts(change)
        if is_too_long(texts):
            return None
        added = self.pack(self.layout(texts.nbytes, False), texts, None)
        known = known._replace(unique=known.unique and not len(texts))
        if longer := self._appended(change, added):
            return OnDevice(ColumnProfile(old, known), longer)
        old_offsets, added_offsets = Items(change.old.buffers[Part.OFFSETS], old.width), added[Part.OFFSETS]
        edges = np.stack([runs.sources, runs.sources + runs.lengths])  # first as rows, then as bytes
        kept = edges[:, ~runs.is_added].ravel()
        edges[:, ~runs.is_added] = gather(device, Runs.of_old(kept, np.ones_like(kept)), old_offsets).reshape(2, -1)
        edges[:, runs.is_added] = added_offsets[edges[:, runs.is_added]]
        of_bytes = runs._replace(sources=edges[0], lengths=edges[1] - edges[0])
        if of_bytes.items > MOST_BYTES:
            return None
        layout = self.layout(of_bytes.items, old.nullable)
        shifts = np.append(0, np.cumsum(of_bytes.lengths)) - np.append(edges[0], 0)
        # The last offset is made from the first of the added ones, which is 0.
        of_offsets = Runs(np.append(runs.sources, 0), np.append(runs.lengths, 1), np.append(runs.is_added, True))
        buffers = {
            Part.OFFSETS: splice(device, of_offsets, old_offsets, added_offsets, layout.width, shifts),
            Part.BYTES: splice(device, of_bytes, Items(change.old.buffers[Part.BYTES], 1), added[Part.BYTES], 1),
        }
        return OnDevice(ColumnProfile(layout, known), buffers)

    def _appended(self, change: Splice, added: Parts) -> dict[Part, Buffer] | None:
        width, nbytes = change.old.profile.layout.width, size_of(change.old.buffers[Part.BYTES])
        if nbytes is None or nbytes + len(added[Part.BYTES]) > min(256**width - 1, MOST_BYTES):
            return None
        content = change.appended(Part.BYTES, added[Part.BYTES])
        ends = content and change.appended(Part.OFFSETS, added[Part.OFFSETS][1:].astype(f"<u{width}") + nbytes)
        return {Part.OFFSETS: ends, Part.BYTES: content} if content and ends else None

    def offsets(self, encoded: Encoded) -> Array:
        return encoded._replace(rows=encoded.rows + 1).items(f"<u{encoded.layout.width}", Part.OFFSETS)


CODES, TEXTS = DictionaryCodec(), TextCodec()


def dictionary_of(values: pa.Array, collate: Collate | None) -> Dictionary:
    """Of distinct values. Arrow sorts them without Python's lock, which the callers' threads need."""
    ordered = pa.array(collate(values.to_pylist()), BYTES) if collate else values.sort()
    slices = (ordered.slice(start, _CONVERTED_AT_ONCE) for start in range(0, len(ordered), _CONVERTED_AT_ONCE))
    _arrays[dictionary := Dictionary(tuple(value for each in slices for value in each.to_pylist()))] = ordered
    return dictionary


def scaled_up(found: int, counted: int, rows: int) -> int:
    """Of distinct values. Those that already repeat in the first rows are unlikely to grow in number with the rest."""
    return max(found * rows // counted if 2 * found > counted else found, 1)


def translated(codes: Array, indices: pa.Array, width: int) -> Array:
    """Returns the code at each index, and any code for a NULL."""
    table = pa.array(np.pad(codes, (0, 1)).astype(f"<u{width}"))
    found: Array = pc.take(table, indices.fill_null(0) if indices.null_count else indices, boundscheck=False).to_numpy()
    return found


def array_of(dictionary: Dictionary) -> pa.Array:
    if dictionary not in _arrays:
        _arrays[dictionary] = pa.array(dictionary.values, BYTES)
    return _arrays[dictionary]


def extended(dictionary: Dictionary, values: list[bytes], collate: Collate | None) -> Dictionary | None:
    """Returns the dictionary if it has these distinct values, or else one with them too. None if that is too large."""
    new = [value for value in values if value not in dictionary.codes]
    if not new:
        return dictionary
    merged = [*dictionary.values, *new]
    is_too_large = len(merged) > (LARGEST_COSTLY_DICTIONARY if collate else LARGEST_DICTIONARY)
    if is_too_large or max(map(len, new)) > statistics.LONGEST_TEXT or sum(map(len, merged)) > MOST_NARROW_BYTES:
        return None
    return Dictionary(tuple((collate or sorted)(merged)))


def is_too_long(texts: pa.Array) -> bool:
    return bool(
        texts.nbytes > statistics.LONGEST_TEXT
        and (pc.max(pc.binary_length(texts)).as_py() or 0) > statistics.LONGEST_TEXT
    )


def _added_texts(change: Splice) -> pa.Array:
    return change.added.values.cast(BYTES).combine_chunks() if change.added else pa.array([], BYTES)


def _parts_of(strings: pa.Array, width: int) -> Parts:
    """Of an array without NULLs. The bytes are not copied."""
    dtype = np.dtype(np.int64 if strings.type in (BYTES, pa.large_string()) else np.int32)
    _, offset_buffer, content = strings.buffers()
    offsets = np.frombuffer(offset_buffer, dtype, len(strings) + 1, strings.offset * dtype.itemsize)
    require_room(int(offsets[-1] - offsets[0]), width)
    held = np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]]
    return {Part.OFFSETS: (offsets - offsets[0]).astype(f"<u{width}"), Part.BYTES: held}


def require_room(nbytes: int, width: int) -> None:
    if nbytes > (most := min(256**width - 1, MOST_BYTES)):
        raise Declined(f"A column of an intermediate result has more than {most:,} bytes of text.")
