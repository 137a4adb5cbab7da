"""Builds columns' next versions on the device, from their present buffers and the added rows alone."""

from collections.abc import Mapping
from contextlib import suppress

from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.device import Device, OutOfMemory
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, Encoding, Part
from strom_sqla.plan.types import SqlType
from strom_sqla.store.encoding.codec import OnDevice, Splice
from strom_sqla.store.encoding.columns import CODECS
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.runs import BITS, Items, Runs, splice
from strom_sqla.store.unpacking import unpacked
from strom_sqla.store.version import TableVersion


class Splicer:
    """Gives each column of a version the rows of `runs`. The rows `dropped` no longer count, even where they stay."""

    def __init__(self, device: Device, version: TableVersion, runs: Runs, dropped: Runs) -> None:
        self._device, self._version, self._runs, self._dropped = device, version, runs, dropped
        self._keeps_order = runs.keeps_order
        self.rows = runs.items

    def columns(
        self, table: Table, added: Mapping[ColumnKey, SourceColumn | Unfit | None], worker: Device | None = None
    ) -> dict[ColumnKey, StoredColumn]:
        """Returns those of `added` that can follow. `worker` is the same device with another queue."""
        made = {}
        for key, column in self._version.columns.items():
            if key in added and column.is_held:
                if self._runs.extends and self.rows == column.rows and _can_follow(column.profile.layout):
                    made[key] = column
                    continue
                with suppress(OutOfMemory), placement.Lease() as lease:  # for both versions at once
                    old = OnDevice(self._version.profile.columns[key], lease.whole(column, self._device).buffers)
                    if new := self._column(worker or self._device, old, added[key], table.column(key).type):
                        made[key] = placement.on_device(new.profile, self.rows, self._device, new.buffers)
                        made[key].worth = column.worth
        return made

    def _column(
        self, device: Device, old: OnDevice, added: SourceColumn | Unfit | None, sql_type: SqlType
    ) -> OnDevice | None:
        """Returns None if the column needs another encoding, and so has to be loaded whole."""
        if isinstance(added, Unfit) or not _can_follow(old.profile.layout):
            return None
        assert (len(added.values) if added else 0) == self._runs.lengths[self._runs.is_added].sum()
        old = unpacked(device, old, self._version.profile.rows)
        layout, known = old.profile
        nulls, valid = known.nulls + (added.values.null_count if added else 0), None
        if nulls:
            flags = added.values.is_valid().to_numpy() if added else None
            valid = splice(device, self._runs, Items(old.buffers.get(Part.VALIDITY), BITS), flags, BITS)
        old = old._replace(profile=old.profile.with_statistics(ascending=known.ascending and self._keeps_order))
        change = Splice(device, self._runs, self._dropped, old, added, sql_type, valid)
        if (new := CODECS[layout.encoding].splice(change)) is None:
            return None
        layout, known = new.profile
        known = known._replace(nulls=min(nulls, self.rows), distinct=min(self._distinct(new.profile), self.rows))
        if added and nulls:
            known = known._replace(unique=False, ascending=False)
        buffers = {**new.buffers, Part.VALIDITY: valid} if valid else new.buffers
        return OnDevice(ColumnProfile(layout._replace(nullable=nulls > 0), known), buffers)

    def _distinct(self, profile: ColumnProfile) -> int:
        if dictionary := profile.layout.dictionary:
            return len(dictionary.values)
        distinct, old_rows = profile.statistics.distinct, self._version.profile.rows
        return distinct * self.rows // old_rows if 2 * distinct > old_rows else distinct


def _can_follow(layout: ColumnLayout) -> bool:
    return not (layout.has_odd_rows or layout.scales_vary or layout.encoding is Encoding.VARYING)
