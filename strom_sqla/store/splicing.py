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
from strom_sqla.store.runs import BITS, Appends, Items, Runs, splice
from strom_sqla.store.unpacking import unpacked
from strom_sqla.store.version import TableVersion

_FEW_ROWS = 128  # Python encodes so many in the time that NumPy and Arrow take to begin.


class Splicer:
    """Gives each column of a version the rows of `runs`. The rows `dropped` no longer count, even where they stay."""

    def __init__(
        self, device: Device, version: TableVersion, runs: Runs, dropped: Runs, worker: Device | None = None
    ) -> None:
        """`worker` is the same device with another queue."""
        self._device, self._version, self._runs, self._dropped = device, version, runs, dropped
        self._worker = worker or device
        self._appends = Appends(self._worker)
        self.rows = runs.items

    def columns(
        self, table: Table, added: Mapping[ColumnKey, SourceColumn | Unfit | None]
    ) -> dict[ColumnKey, StoredColumn]:
        """Returns those of `added` that can follow."""
        made: dict[ColumnKey, StoredColumn] = {}
        unsent, appends, old_columns = {}, self._appends, self._version.columns
        for key, column in old_columns.items():
            if key not in added or not column.is_held or not _can_follow(column.profile.layout):
                continue
            if self._runs.extends and self.rows == column.rows:
                made[key] = column
            elif new := self._column(key, added[key], table.column(key).type):
                if appends:  # Were it placed now, it could be moved to the host without its new rows.
                    unsent[key] = new
                else:
                    made[key] = self._placed(column, new)
        try:
            with suppress(OutOfMemory):
                appends.flush()
                made |= {key: self._placed(old_columns[key], new) for key, new in unsent.items()}
        finally:
            appends.finish()
        return {key: made[key] for key in old_columns if key in made}

    def _placed(self, old: StoredColumn, new: OnDevice) -> StoredColumn:
        column = placement.on_device(new.profile, self.rows, self._device, new.buffers)
        column.worth = old.worth
        return column

    def _column(self, key: ColumnKey, added: SourceColumn | Unfit | None, sql_type: SqlType) -> OnDevice | None:
        """Returns None if the column needs another encoding or more room, and so has to be loaded whole."""
        if isinstance(added, Unfit):
            return None
        try:
            with placement.Lease() as lease:  # for both versions at once
                buffers = lease.whole(self._version.columns[key], self._device).buffers
                old = OnDevice(self._version.profile.columns[key], buffers)
                return (added and self._with_a_few(old, added, sql_type)) or self._spliced(old, added, sql_type)
        except OutOfMemory:
            return None

    def _with_a_few(self, old: OnDevice, added: SourceColumn, sql_type: SqlType) -> OnDevice | None:
        """The usual change: some rows come at the end, and alter neither the layout nor a proof."""
        (layout, known), values = old.profile, added.values
        if not self._runs.extends or not 0 < len(values) <= _FEW_ROWS or values.null_count or layout.nullable:
            return None
        if known.unique or known.ascending or added.scales is not None or added.scale != layout.scale:
            return None
        fitted = CODECS[layout.encoding].fitted(old.profile, values.to_pylist(), sql_type)
        if not fitted or not (longer := self._appends.add(old.buffers[Part.VALUES], fitted[0].tobytes())):
            return None
        profile, distinct = old.profile, self._distinct(old.profile)
        if (fitted[1], distinct) != (known.maximum, known.distinct):
            profile = profile.with_statistics(maximum=fitted[1], distinct=distinct)
        return OnDevice(profile, {**old.buffers, Part.VALUES: longer})

    def _spliced(self, old: OnDevice, added: SourceColumn | None, sql_type: SqlType) -> OnDevice | None:
        device, runs, old_rows = self._worker, self._runs, self._version.profile.rows
        assert (len(added.values) if added else 0) == runs.lengths[runs.is_added].sum()
        old = unpacked(device, old, old_rows)
        layout, known = old.profile
        nulls, valid = known.nulls + (added.values.null_count if added else 0), None
        if nulls:
            before, flags = old.buffers.get(Part.VALIDITY), added.values.is_valid().to_numpy() if added else None
            valid = self._appends.add_flags(before, old_rows, flags) if runs.extends and flags is not None else None
            valid = valid or splice(device, runs, Items(before, BITS), flags, BITS)
        if known.ascending and not runs.keeps_order:
            old = old._replace(profile=old.profile.with_statistics(ascending=False))
        change = Splice(device, runs, self._dropped, old, added, sql_type, valid, self._appends)
        if (new := CODECS[layout.encoding].splice(change)) is None:
            return None
        layout, known = new.profile
        known = known._replace(nulls=min(nulls, self.rows), distinct=self._distinct(new.profile))
        if added and nulls:
            known = known._replace(unique=False, ascending=False)
        buffers = {**new.buffers, Part.VALIDITY: valid} if valid else new.buffers
        return OnDevice(ColumnProfile(layout._replace(nullable=nulls > 0), known), buffers)

    def _distinct(self, profile: ColumnProfile) -> int:
        if dictionary := profile.layout.dictionary:
            return min(len(dictionary.values), self.rows)
        distinct, old_rows = profile.statistics.distinct, self._version.profile.rows
        return min(distinct * self.rows // old_rows if 2 * distinct > old_rows else distinct, self.rows)


def _can_follow(layout: ColumnLayout) -> bool:
    return not (layout.has_odd_rows or layout.scales_vary or layout.encoding is Encoding.VARYING)
