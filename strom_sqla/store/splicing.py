"""Builds a column's next version on the device, from its present buffers and the added rows alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.changes import Edits
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.device import Buffer, Device
from strom_sqla.plan.statistics import ColumnProfile, Encoding, Part
from strom_sqla.plan.types import SqlType
from strom_sqla.store import strings
from strom_sqla.store.chunks import Array, Chunks, Encoded, width_for
from strom_sqla.store.encoding import encode
from strom_sqla.store.runs import BITS, Items, Runs, gather, splice
from strom_sqla.store.version import PADDING

_NO_TEXTS = SourceColumn(pa.chunked_array([], pa.large_binary()))


class OnDevice(NamedTuple):
    profile: ColumnProfile
    buffers: Mapping[Part, Buffer]


class Splicer:
    """Applies one table's edits to each of its columns."""

    def __init__(self, device: Device, edits: Edits, rows: int) -> None:
        self._device = device
        self._edits = edits
        self._runs = Runs.after(edits, rows)
        self._old_rows = rows
        self._only_appends = bool((edits.at + edits.dropped == rows)[edits.added > 0].all())
        self.rows = self._runs.items

    def column(self, old: OnDevice, added: SourceColumn | Unfit | None, sql_type: SqlType) -> OnDevice | None:
        """None if the column needs another encoding, and so has to be loaded whole."""
        if isinstance(added, Unfit) or old.profile.odd or old.profile.scales_vary:
            return None
        assert (len(added.values) if added else 0) == self._edits.added.sum()
        nulls = old.profile.nulls + (added.values.null_count if added else 0)
        valid = None
        if nulls:
            flags = added.values.is_valid().to_numpy() if added else None
            valid = splice(self._device, self._runs, Items(old.buffers.get(Part.VALIDITY), BITS), flags, BITS)
        match old.profile.encoding:
            case Encoding.TEXT:
                new = self._texts(old, added or _NO_TEXTS)
            case Encoding.CODED:
                new = self._codes(old, added or _NO_TEXTS, valid)
            case _:
                new = self._numbers(old, encode(added, sql_type) if added else None, valid)
        if new is None:
            return None
        profile = replace(new.profile, nulls=min(nulls, self.rows), distinct=self._distinct(new.profile))
        if added:
            profile = replace(profile, unique=profile.unique and not nulls, ascending=profile.ascending and not nulls)
        return OnDevice(profile, {**new.buffers, Part.VALIDITY: valid} if valid else new.buffers)

    def _distinct(self, profile: ColumnProfile) -> int:
        if profile.dictionary:
            return min(len(profile.dictionary.values), self.rows)
        grows_with_rows = 2 * profile.distinct > self._old_rows
        return min(profile.distinct * self.rows // self._old_rows if grows_with_rows else profile.distinct, self.rows)

    def _numbers(self, old: OnDevice, added: Encoded | Unfit | None, valid: Buffer | None) -> OnDevice | None:
        before = profile = old.profile
        values, runs, added_minimum = None, self._runs, before.minimum
        if added is not None:
            if isinstance(added, Unfit) or added.profile.odd or added.profile.scales_vary:
                return None
            has_values = added.profile.nulls < self._edits.added.sum()
            if added.profile.encoding is not before.encoding or (has_values and added.profile.scale != before.scale):
                return None
            values, added_minimum = added.parts[Part.VALUES], added.profile.minimum
            if has_values:
                profile = self._joined(old, added)
        items = Items(old.buffers[Part.VALUES], min(before.width, 8))
        if before.encoding is Encoding.INTEGER:
            profile = replace(profile, width=width_for(profile.maximum - profile.minimum))
            shifts = np.array([(low - profile.minimum) % 2**64 for low in (before.minimum, added_minimum)], np.uint64)
            addends = shifts.view(np.int64)[runs.is_added.astype(np.intp)]
            spliced = splice(self._device, runs, items, values, profile.width, addends, valid=valid)
        else:
            words = before.width // items.width
            runs = Runs(runs.sources * words, runs.lengths * words, runs.is_added)
            values = None if values is None else values.view(f"<u{items.width}")
            spliced = splice(self._device, runs, items, values, items.width)
        return OnDevice(profile, {Part.VALUES: spliced})

    def _joined(self, old: OnDevice, added: Encoded) -> ColumnProfile:
        """The facts that hold of the old rows and the added ones together."""
        before, after = old.profile, added.profile
        are_integers = before.encoding is Encoding.INTEGER
        in_order = before.ascending and after.ascending and self._only_appends and after.minimum >= before.maximum
        return replace(
            before,
            minimum=min(before.minimum, after.minimum),
            maximum=max(before.maximum, after.maximum),
            unique=are_integers and before.unique and after.unique and self._are_new(old, added),
            ascending=are_integers and in_order,
        )

    def _are_new(self, old: OnDevice, added: Encoded) -> bool:
        """Whether each added integer lies outside a unique column's range, or was in one of its dropped rows."""
        before, edits = old.profile, self._edits
        values = _restored(added.parts[Part.VALUES], added.profile.minimum)
        inside = values[(values >= before.minimum) & (values <= before.maximum)]
        if not len(inside) or len(inside) > edits.dropped.sum():
            return not len(inside)
        items = Items(old.buffers[Part.VALUES], before.width)
        dropped = gather(self._device, Runs.of_old(edits.at, edits.dropped), items)
        return bool(np.isin(inside, _restored(dropped, before.minimum)).all())

    def _codes(self, old: OnDevice, added: SourceColumn, valid: Buffer | None) -> OnDevice | None:
        before = old.profile.dictionary
        assert before
        texts = added.values.cast(pa.large_binary())
        found = pc.unique(texts).drop_null()
        dictionary = strings.extended(before, found.to_pylist(), added.collate)
        if dictionary is None:
            return None
        buffers, translation = {part: old.buffers[part] for part in (Part.OFFSETS, Part.BYTES)}, None
        if dictionary is not before:
            parts = strings.dictionary_parts(dictionary)
            buffers = {part: self._device.upload(content, PADDING) for part, content in parts.items()}
            translation = np.array([dictionary.codes[value] for value in before.values], np.uint32)
        greatest = max(len(dictionary.values) - 1, 0)
        width, codes = width_for(greatest), None
        profile = replace(old.profile, width=width, maximum=greatest, dictionary=dictionary)
        if len(texts):
            by_place = np.array([*(dictionary.codes[value] for value in found.to_pylist()), 0], f"<u{width}")
            codes = by_place[pc.index_in(texts, value_set=found).fill_null(len(found)).to_numpy()]
            all_are_new = len(dictionary.values) - len(before.values) == len(texts)
            profile = replace(profile, unique=profile.unique and all_are_new, ascending=False)
        items = Items(old.buffers[Part.VALUES], old.profile.width)
        buffers[Part.VALUES] = splice(self._device, self._runs, items, codes, width, 0, translation, valid)
        return OnDevice(profile, buffers)

    def _texts(self, old: OnDevice, added: SourceColumn) -> OnDevice | None:
        encoded = strings.encode_without_dictionary(Chunks(added.values))
        if isinstance(encoded, Unfit):
            return None
        device, runs = self._device, self._runs
        old_offsets, added_offsets = Items(old.buffers[Part.OFFSETS], old.profile.width), encoded.parts[Part.OFFSETS]
        edges = np.stack([runs.sources, runs.sources + runs.lengths])  # first as rows, then as bytes
        kept = edges[:, ~runs.is_added].ravel()
        edges[:, ~runs.is_added] = gather(device, Runs.of_old(kept, np.ones_like(kept)), old_offsets).reshape(2, -1)
        edges[:, runs.is_added] = added_offsets[edges[:, runs.is_added]]
        of_bytes = Runs(edges[0], edges[1] - edges[0], runs.is_added)
        if of_bytes.items > strings.MOST_BYTES:
            return None
        starts, width = np.append(0, np.cumsum(of_bytes.lengths)), strings.offset_width(of_bytes.items)
        # The last offset is made from the first of the added ones, which is 0.
        of_offsets = Runs(np.append(runs.sources, 0), np.append(runs.lengths, 1), np.append(runs.is_added, True))
        buffers = {
            Part.OFFSETS: splice(
                device, of_offsets, old_offsets, added_offsets, width, starts - np.append(edges[0], 0)
            ),
            Part.BYTES: splice(device, of_bytes, Items(old.buffers[Part.BYTES], 1), encoded.parts[Part.BYTES], 1),
        }
        return OnDevice(replace(old.profile, width=width, unique=old.profile.unique and not len(added.values)), buffers)


def _restored(stored: Array, minimum: int) -> Array:
    values: Array = (stored.astype(np.uint64) + np.uint64(minimum % 2**64)).view(np.int64)
    return values
