"""Which version of which table is where, for the whole process."""

import threading
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic, perf_counter
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from strom_sqla.backends.changes import Way
from strom_sqla.backends.session import Perishable
from strom_sqla.backends.snapshot import Columns, Snapshot
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table, in_table_order, with_formulas
from strom_sqla.reasons import Cause
from strom_sqla.store import compaction
from strom_sqla.store.batches import Source
from strom_sqla.store.entries import Entry, Residence
from strom_sqla.store.memory import placement
from strom_sqla.store.refresh import MOST_PATIENCE, Refresh
from strom_sqla.store.storage import Storage
from strom_sqla.store.superseded import Superseded, mark_wanted
from strom_sqla.store.version import TableVersion

# A load waits this long for another thread's load from the same database, which may bring the same columns. It then
# goes ahead anyway, since the other thread may be waiting for a lock that this one's transaction holds.
PATIENCE_SECONDS = 30
QUICK_PATIENCE_SECONDS = 0.02  # for `follow`, which then gives up
MOST_COMPUTED = 32  # columns of one table. Each adds to the cost of following its changes.
MOST_SCOPED, _LEAST_SCOPED = 2048, 8  # entries of tables under row security
_SCOPES_SHARE = 4  # They take at most one part in so many of the host's limit, beside their columns.
_ENTRY_BYTES, _CURSOR_BYTES = 16 << 10, 8  # the latter for each row

Versions = dict[Table, TableVersion]


@dataclass(frozen=True, slots=True)
class ResidentColumn:
    table: str
    column: str
    rows: int
    nbytes: int
    encoding: str
    device: str  # or "host memory"


class _Key(NamedTuple):
    database: Hashable
    storage: Storage
    identity: Hashable
    scope: Hashable

    @classmethod
    def of(cls, snapshot: Snapshot, storage: Storage, table: Table) -> "_Key":
        return cls(snapshot.database, storage, table.identity, snapshot.scope(table))


class Budget(Protocol):
    """What a statement may spend on scans for changes."""

    seconds: float

    def spare_seconds(self, snapshot: Snapshot, tables: Collection[Table]) -> float:
        """Returns what would be left after scanning these tables. It is negative if they cost too much."""

    def scanned(self, snapshot: Snapshot, tables: Collection[Table], seconds: float) -> None: ...

    def outrun(self, table: Table) -> None:
        """The table has changed too much to follow."""


class TableCache:
    def __init__(self) -> None:
        self._entries: dict[_Key, Entry] = {}
        self._superseded = Superseded()
        self._following: set[Hashable] = set()  # the databases whose turn is with one who applies changes
        self._turns: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()  # by database
        self._rows: Counter[Hashable] = Counter()  # by database
        self._lock = threading.Lock()  # for changes to those; a single lookup needs none

    def resident(self, snapshot: Snapshot, storage: Storage, columns: Columns) -> Versions | None:
        """Returns the versions that this snapshot sees, if they already hold all these columns."""
        versions = {}
        for table, keys in columns.items():
            entry = self._current(snapshot, storage, table)
            if entry is None or not entry.holds(keys):
                return None
            versions[table] = entry.version
        return versions

    def residence(self, snapshot: Snapshot, storage: Storage, columns: Columns) -> tuple[Residence, list[Entry]] | None:
        """As `resident`. What it gives must be dropped with any of those entries, or it would keep their memory."""
        entries = {table: entry for table in columns if (entry := self._current(snapshot, storage, table))}
        if not _hold_all(entries, columns):
            return None
        versions = {table: entry.version for table, entry in entries.items()}
        read = [versions[table].columns[key] for table, keys in columns.items() for key in keys]
        found = Residence(snapshot.tokens, versions, read)
        return (found, list(entries.values())) if found.serves(snapshot) else None

    def missing(self, snapshot: Snapshot, storage: Storage, columns: Columns, follows: bool) -> Columns:
        """Returns those that a load would have to read, or to bring up to date unless the statement `follows` them."""
        lacking = {}
        for table, keys in columns.items():
            entry = self._find(snapshot, storage, table)
            if entry is None or not (entry.is_current(snapshot.tokens) or (follows and _way(snapshot, entry))):
                lacking[table] = keys
            elif not entry.holds(keys):
                lacking[table] = [key for key in keys if not entry.holds([key])]
        return lacking

    def rows(self, database: Hashable) -> int:
        """Returns how many the database's cached tables have together."""
        return self._rows.get(database, 0)

    def load(self, snapshot: Snapshot, storage: Storage, columns: Columns) -> Versions:
        """Returns the versions that this snapshot sees, after fetching what has changed and the columns they lack."""
        if (versions := self.resident(snapshot, storage, columns)) is not None:
            return versions
        self.drop_ended()
        if snapshot.lineages:
            storage.prepare_to_splice()  # so that `follow` need not wait for it
        with self._turn(snapshot.database, PATIENCE_SECONDS), self._shared(snapshot, storage, columns, waits=True):
            refresh = self._refresh(snapshot, storage, columns)
            _forget_dropped(refresh.entries, columns, storage.capacity)
            _forget_oldest_computed(refresh.entries, columns)
            refresh.load()
        for table, entry in refresh.entries.items():
            entry.holds(columns[table])
        return {table: entry.version for table, entry in refresh.entries.items()}

    def follow(
        self, snapshot: Snapshot, storage: Storage, columns: Columns, budget: Budget | None = None
    ) -> Versions | None:
        """As `resident`, but it also applies changes that a log, or scans within the budget, find. It loads nothing."""
        if (versions := self.resident(snapshot, storage, columns)) is not None:
            return versions
        database, lineages = snapshot.database, snapshot.lineages
        if not all(table in lineages for table in columns):
            return None
        if (scanned := _to_scan(snapshot, self._known(snapshot, storage, columns), columns)) is None:
            return None
        if (spare := budget.spare_seconds(snapshot, scanned) if budget else -len(scanned)) < 0 and scanned:
            return None
        patience = max(spare * (database in self._following), QUICK_PATIENCE_SECONDS)
        with self._turn(database, patience) as has_turn:
            entries = self._known(snapshot, storage, columns)
            if not snapshot.is_answered_by({table: entry.sync_cursor for table, entry in entries.items()}):
                entries = self._catch_up(snapshot, storage, columns, budget, bool(scanned)) if has_turn else {}
        return {table: entry.version for table, entry in entries.items()} if _hold_all(entries, columns) else None

    def _catch_up(
        self, snapshot: Snapshot, storage: Storage, columns: Columns, budget: Budget | None, may_scan: bool
    ) -> dict[Table, Entry]:
        with self._briefly(snapshot.database), self._shared(snapshot, storage, columns, waits=False):
            started, refresh = perf_counter(), self._refresh(snapshot, storage, columns)
            before = dict(refresh.entries)
            if (scanned := _to_scan(snapshot, before, columns)) is None or (scanned and not may_scan):
                return {}
            is_done = refresh.apply_changes(
                bool(scanned), min(budget.seconds / 4, MOST_PATIENCE) if budget else MOST_PATIENCE
            )
        for table in before.keys() - refresh.entries.keys():
            before[table].is_outrun = True
            if budget and may_scan:
                budget.outrun(table)
        if budget and may_scan:
            budget.scanned(snapshot, scanned, perf_counter() - started)
        return refresh.entries if is_done else {}

    def source_of(self, snapshot: Snapshot, storage: Storage, table: Table, version: TableVersion) -> Source:
        """Returns the way to read a version's columns from the database again."""
        entry = self._find(snapshot, storage, table)
        if entry is None or entry.version.id != version.id or not entry.is_current(snapshot.tokens) or version.delta:
            shortage = f"Host memory is short for table {table.name}, and its rows cannot be read a second time."
            raise Declined(Cause.HOST_MEMORY(shortage))
        return Source(snapshot, table, entry.sync_cursor)

    def info(self, database: Hashable) -> list[ResidentColumn]:
        with self._lock:
            found = [(key.storage, entry) for key, entry in self._entries.items() if key.database == database]
        return [
            ResidentColumn(entry.table.name, entry.table.column(key).name, rows, nbytes, encoding.value, place)
            for storage, entry in found
            for key in in_table_order(entry.keys)
            for encoding in [entry.version.profile.columns[key].layout.encoding]
            for place, rows, nbytes in storage.places(entry.version.columns[key])
        ]

    def clear(self, database: Hashable) -> None:
        """Drops a database's tables. Statements that are running keep theirs until they end."""
        with self._lock:
            dropped = [
                (key.storage, self._entries.pop(key).table) for key in list(self._entries) if key.database == database
            ]
            self._take_stock()
        for storage in {storage for storage, _ in dropped}:
            storage.forget([table for other, table in dropped if other == storage])

    def drop_ended(self) -> None:
        """Drops the tables whose database, files or device are gone."""
        with self._lock:
            for key in list(self._entries):
                if key.storage.is_retired or any(isinstance(each, Perishable) and each.has_ended() for each in key):
                    del self._entries[key]
            self._take_stock()

    def _find(self, snapshot: Snapshot, storage: Storage, table: Table) -> Entry | None:
        entry = self._entries.get(_Key.of(snapshot, storage, table))
        return entry if entry is not None and entry.table == table else None

    def _current(self, snapshot: Snapshot, storage: Storage, table: Table) -> Entry | None:
        key = _Key.of(snapshot, storage, table)
        entry = self._entries.get(key)
        if entry is None or not entry.is_current(snapshot.tokens):
            entry = next((each for each in self._superseded.of(key) if each.is_current(snapshot.tokens)), None)
        if entry is None or (entry.table is not table and entry.table != table):
            return None
        if snapshot.outlasts_statement:
            mark_wanted(entry)
        entry.used_at = monotonic()
        return entry

    def _known(self, snapshot: Snapshot, storage: Storage, tables: Iterable[Table]) -> dict[Table, Entry]:
        return {table: entry for table in tables if (entry := self._find(snapshot, storage, table))}

    def _refresh(self, snapshot: Snapshot, storage: Storage, columns: Columns) -> Refresh:
        entries = self._known(snapshot, storage, columns.keys() & snapshot.tokens)
        return Refresh(snapshot, storage, columns, entries, partial(self._publish, snapshot, storage))

    def _publish(self, snapshot: Snapshot, storage: Storage, table: Table, entry: Entry | None) -> None:
        """None drops a version that is about to be replaced."""
        key = _Key.of(snapshot, storage, table)
        with self._lock:
            if entry is None and table in snapshot.tokens:
                self._entries.pop(key, None)
            elif entry and (entry.version_token is not None or entry.sync_cursor is not None):
                if (old := self._entries.get(key)) and old.version_token != entry.version_token:
                    self._superseded.offer(key, old, lambda: storage.free)
                if snapshot.outlasts_statement:
                    mark_wanted(entry)
                self._entries[key] = entry
                compaction.start_if_due(entry, partial(self._exchange, key))
            self._take_stock()

    def _exchange(self, key: _Key, successor: compaction.Successor) -> None:
        with self._turn(key.database, PATIENCE_SECONDS), self._briefly(key.database):
            if (entry := self._entries.get(key)) and (version := successor(entry.version)):
                with self._lock:
                    if self._entries.get(key) is entry:
                        self._entries[key] = replace(entry, version=version)

    def _take_stock(self) -> None:
        for key in _surplus({key: entry for key, entry in self._entries.items() if key.scope}):
            del self._entries[key]
        rows: Counter[Hashable] = Counter()
        for key, entry in self._entries.items():
            rows[key.database] += entry.version.profile.rows
        self._rows = rows
        self._superseded.prune(self._entries.__contains__)

    @contextmanager
    def _turn(self, database: Hashable, patience: float) -> Iterator[bool]:
        """Says whether it got the database's turn to fetch within so many seconds."""
        with self._lock:
            turn = self._turns.setdefault(database, threading.Semaphore())
        has_turn = turn.acquire(timeout=patience)
        try:
            yield has_turn
        finally:
            if has_turn:
                turn.release()

    @contextmanager
    def _briefly(self, database: Hashable) -> Iterator[None]:
        """Within a turn: tells statements that it is worth waiting for, as a load's is not."""
        self._following.add(database)
        try:
            yield
        finally:
            self._following.discard(database)

    @contextmanager
    def _shared(self, snapshot: Snapshot, storage: Storage, tables: Collection[Table], waits: bool) -> Iterator[None]:
        """Takes what other processes have loaded into the same storage, and gives them what this one does."""
        known = self._known(snapshot, storage, tables)
        with storage.turn(snapshot, tables, known, waits):
            while known:  # emptied, so that a version that is replaced is freed
                self._publish(snapshot, storage, *known.popitem())
            yield
            known.update(self._known(snapshot, storage, tables))


def _surplus(scoped: dict[_Key, Entry]) -> Iterator[_Key]:
    """Those used least recently. The memory limits cover their columns, but not what else an entry holds."""
    room = placement.host.limit.bytes // _SCOPES_SHARE
    for number, key in enumerate(sorted(scoped, key=lambda key: -scoped[key].used_at)):
        room -= _ENTRY_BYTES + _CURSOR_BYTES * scoped[key].version.profile.rows
        if number >= MOST_SCOPED or (number >= _LEAST_SCOPED and room < 0):
            yield key


def _way(snapshot: Snapshot, entry: Entry) -> Way | None:
    return None if entry.is_outrun else snapshot.way_to_follow(entry.table, entry.sync_cursor)


def _to_scan(snapshot: Snapshot, entries: dict[Table, Entry], columns: Columns) -> list[Table] | None:
    """Returns the tables whose changes only a scan can find, or None if a load is needed."""
    ways = {table: _way(snapshot, entry) for table, entry in entries.items() if not entry.is_current(snapshot.tokens)}
    can_follow = all(ways.values()) and _hold_all(entries, columns)
    return [table for table, way in ways.items() if way is Way.SCAN] if can_follow else None


def _hold_all(entries: dict[Table, Entry], columns: Columns) -> bool:
    return all(table in entries and entries[table].holds(keys) for table, keys in columns.items())


def _forget_oldest_computed(entries: dict[Table, Entry], columns: Columns) -> None:
    for table, entry in entries.items():
        others = [key for key in with_formulas(entry.version.columns) if key not in columns[table]]
        if dropped := others[: max(len(others) + len(with_formulas(columns[table])) - MOST_COMPUTED, 0)]:
            entries[table] = entry.without(dropped)


def _forget_dropped(entries: dict[Table, Entry], columns: Columns, capacity: int) -> None:
    """Columns that are held nowhere are loaded again, if there is room for all that the statement reads."""
    held = {table: entry.version.columns.keys() & columns[table] for table, entry in entries.items()}
    has_room = sum(entries[table].version.profile.nbytes(keys) for table, keys in held.items()) <= capacity
    for table, keys in held.items():
        dropped = [key for key in keys if not entries[table].version.columns[key].is_held]
        if dropped and (has_room or entries[table].version.delta):  # whose rows are not in the database's order
            entries[table] = entries[table].without(dropped)


tables = TableCache()
