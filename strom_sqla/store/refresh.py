"""Brings tables up to a snapshot: decides what each needs, fetches that, and makes their next entries."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from typing import NamedTuple

from strom_sqla.backends.changes import Change, Fetched, Held, Way
from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.snapshot import Columns, ComputationFailed, Snapshot
from strom_sqla.plan.catalog import ColumnKey, Computed, Table, with_formulas
from strom_sqla.store import deltas
from strom_sqla.store.entries import Entry
from strom_sqla.store.loading import changed_while_read, encode_columns
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.memory.placement import Lease
from strom_sqla.store.storage import Storage
from strom_sqla.store.version import TableVersion

MOST_QUICK_CHANGES = 20_000
_MOST_CHANGES = 2**31 - 1
MOST_PATIENCE = 1.0  # seconds to wait for a change log
MOST_SETBACKS = 3  # fetches of one load that bring it no nearer to its end


class Action(Enum):
    KEEP = auto()  # its rows are the snapshot's
    APPLY = auto()  # the changes since its sync cursor
    RELOAD = auto()


class RefreshPlan(NamedTuple):
    action: Action
    missing: Sequence[ColumnKey]  # to be read whole

    @property
    def is_done(self) -> bool:
        return self.action is Action.KEEP and not self.missing


def plan_refresh(entry: Entry | None, is_current: bool, wanted: Sequence[ColumnKey]) -> RefreshPlan:
    if entry is None or not (is_current or entry.sync_cursor is not None):
        return RefreshPlan(Action.RELOAD, wanted)
    known = entry.version.columns.keys() | (entry.unfit if is_current else ())
    return RefreshPlan(Action.KEEP if is_current else Action.APPLY, [key for key in wanted if key not in known])


class Refresh:
    """One statement's work on `entries`. `publish` is told of each entry that is made, and of None before a reload."""

    def __init__(
        self,
        snapshot: Snapshot,
        storage: Storage,
        columns: Columns,
        entries: dict[Table, Entry],
        publish: Callable[[Table, Entry | None], None],
    ) -> None:
        self._snapshot, self._storage, self._columns, self._publish = snapshot, storage, columns, publish
        self.entries = entries
        self._current = {table for table, entry in entries.items() if entry.is_current(snapshot.tokens)}
        self._fetched_here: set[Table] = set()  # those that the storage could not read itself
        self._most_columns = sum(map(len, columns.values()))  # in one fetch
        self._asked: list[tuple[Table, ColumnKey]] = []  # of the last fetch
        self._too_large: set[tuple[Table, ColumnKey]] = set()  # for host memory, even by themselves

    def load(self) -> None:
        """One fetch is enough unless memory is short, a change cannot be applied, or the database moves on."""
        setbacks = 0
        while lacking := self._lacking():
            if setbacks >= MOST_SETBACKS:  # This fetch builds on nothing that is held, so it cannot fall short.
                self.entries, self._fetched_here = {}, set(self._columns)
                self._most_columns = sum(map(len, self._columns.values()))
            try:
                if not self._fetch(_MOST_CHANGES, True, MOST_PATIENCE, may_load=True) and self._lacking():
                    self._current.clear()  # The next fetch may be in yet another snapshot.
            except ComputationFailed:
                if not self._drop_computed(lambda table, key: key not in self._columns[table]):
                    raise
            except placement.Overflow:
                if setbacks >= MOST_SETBACKS or self._too_large.issuperset(self._asked):
                    raise
                self._too_large.update(self._asked if len(self._asked) == 1 else ())
                self._most_columns = max(len(self._asked) // 2, 1)
            else:
                setbacks += self._lacking() >= lacking

    def _drop_computed(self, is_dropped: Callable[[Table, Computed], bool]) -> bool:
        """Of the tables that may have changed. Returns whether there were any."""
        dropped = {
            table: [key for key in with_formulas(entry.version.columns) if is_dropped(table, key)]
            for table, entry in self.entries.items()
            if table not in self._current
        }
        for table in filter(dropped.get, dropped):
            self.entries[table] = self.entries[table].without(dropped[table])
            self._publish(table, self.entries[table])
        return any(dropped.values())

    def _lacking(self) -> int:
        """Returns how many columns are missing, and tables not of the snapshot."""
        return sum(len(plan.missing) + (plan.action is not Action.KEEP) for plan in self._plans().values())

    def apply_changes(self, may_scan: bool, patience: float) -> bool:
        """Loads no table. Returns whether all tables are now of one snapshot."""
        if self._are_logged():
            self._current.clear()  # The others may come from a later snapshot, and asking about these costs little.
        with suppress(ComputationFailed):
            self._fetch(MOST_QUICK_CHANGES, may_scan, patience, may_load=False)
        return not self._lacking()

    def _are_logged(self) -> bool:
        """Returns whether logs tell the changes of all tables, so that one more fetch of those costs little."""
        snapshot = self._snapshot
        ways = (snapshot.way_to_follow(table, entry.sync_cursor) for table, entry in self.entries.items())
        return all(map(snapshot.has_log, self._columns)) and all(way is Way.LOG for way in ways)

    def _plans(self) -> dict[Table, RefreshPlan]:
        return {t: plan_refresh(self.entries.get(t), t in self._current, keys) for t, keys in self._columns.items()}

    def _fetch(self, most_changes: int, may_scan: bool, patience: float, may_load: bool) -> bool:
        """Returns whether the database was still at the snapshot."""
        snapshot, storage, entries = self._snapshot, self._storage, self.entries
        plans = {table: plan for table, plan in self._plans().items() if not plan.is_done}
        if not plans or (not may_load and any(plan.action is Action.RELOAD for plan in plans.values())):
            return True
        # The new rows would get their values from this session, whose settings or functions may be others.
        self._drop_computed(lambda table, key: key not in self._columns[table] and not snapshot.can_compute(table, key))
        loaded = {table: plan for table, plan in plans.items() if plan.missing or plan.action is Action.RELOAD}
        if loaded and may_load and self._are_logged():  # Beside a load, the others might have to be scanned.
            plans = loaded
        held, wanted, room = {}, {}, self._most_columns
        for table, (action, missing) in plans.items():
            if action is Action.RELOAD:
                entries.pop(table, None)
                self._publish(table, None)
            else:
                entry, is_kept = entries[table], action is Action.KEEP
                most = min(entry.most_changes, most_changes)
                held[table] = Held(entry.sync_cursor, entry.keys, is_kept, most, may_scan, patience)
            if missing or action is Action.RELOAD:
                wanted[table] = missing[:room]
                room -= len(wanted[table])
        shared = [t for t, keys in wanted.items() if keys and t in snapshot.tokens and t not in self._fetched_here]
        by_storage = [
            t for t in shared if (t, wanted[t][0]) in self._too_large or storage.reads_itself(snapshot, t, wanted[t])
        ]
        self._asked = [(table, key) for table, keys in wanted.items() for key in keys]
        fetched = snapshot.fetch(wanted | dict.fromkeys(by_storage, ()), held, placement.host)
        made = {table: new for table, plan in plans.items() if (new := self._next(table, plan, fetched))}
        # After a fetch in a later snapshot, only what it gave is known to belong together.
        self._current = self._current | set(made) if fetched.in_snapshot else set(made)
        try:
            if wanted:
                self._add_columns(made, wanted, by_storage, fetched)
        finally:
            for table, entry in made.items():
                self._publish(table, entry)
        return fetched.in_snapshot

    def _add_columns(
        self, made: dict[Table, Entry], wanted: Columns, by_storage: list[Table], fetched: Fetched
    ) -> None:
        storage, entries = self._storage, self.entries
        in_use = (c for t, e in entries.items() for key, c in e.version.columns.items() if key in self._columns[t])
        with Lease(in_use) as lease:
            versions = {table: entry.version for table, entry in made.items()}
            encoded_columns = encode_columns(fetched.columns, versions, storage.thresholds)
            with closing(fetched.columns), closing(encoded_columns):
                for table, key, encoded in encoded_columns:
                    kept = encoded if isinstance(encoded, Unfit) else storage.keep(table, made[table].version, encoded)
                    _add(made[table], key, kept, lease)
                    del encoded
            for table in made.keys() & by_storage:
                found = storage.read(self._snapshot, made[table], wanted[table]) if fetched.in_snapshot else None
                for key, column in (found or {}).items():
                    _add(made[table], key, column, lease)
                if found is None:
                    self._fetched_here.add(table)

    def _next(self, table: Table, plan: RefreshPlan, fetched: Fetched) -> Entry | None:
        """Replaces the table's entry with one for the fetched rows. Removes it if they cannot be had from it."""
        if plan.action is Action.KEEP and not fetched.in_snapshot:
            return None
        if (old := self.entries.pop(table, None)) is None:
            new = Entry(table, TableVersion(fetched.rows[table], {}))
        elif plan.action is Action.KEEP:
            new = old.fork()
            new.unfit.update(old.unfit)
        elif table in fetched.changes and fetched.changes[table].edits.size <= old.most_changes:
            new = self._changed(old, fetched.changes[table])
        else:
            return None
        if plan.missing:
            new.version = deltas.compacted(table, new.version)
        if new.version.rows != fetched.rows[table]:
            raise changed_while_read(table)
        new.version_token = self._snapshot.tokens.get(table) if fetched.in_snapshot else None
        new.sync_cursor = fetched.sync_cursors.get(table, new.sync_cursor)
        self.entries[table] = new
        return new

    def _changed(self, old: Entry, change: Change) -> Entry:
        """Keeps the columns that can follow the change."""
        if change.edits.size:
            return old.changed(self._storage.changed(old.table, old.version, change), change.edits.size)
        if dropped := [key for key in old.keys if key not in change.columns]:
            return old.changed(old.without(dropped).version, 0)
        return old.fork()


def _add(entry: Entry, key: ColumnKey, column: StoredColumn | Unfit, lease: Lease) -> None:
    if isinstance(column, Unfit):
        entry.unfit[key] = column.reason_for(entry.table, key)
    else:
        entry.version = entry.version.with_column(key, column)
        lease.columns.append(column)
