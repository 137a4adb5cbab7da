"""Which version of which table is where, for the whole process."""

import threading
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakValueDictionary

from strom_sqla.backends.changes import Fetched, Held
from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.session import Columns, Session, Snapshot, TransientDatabase
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.envelopes import MOST_ROWS
from strom_sqla.store.batches import Source
from strom_sqla.store.encoding import encode
from strom_sqla.store.entries import Entry
from strom_sqla.store.homes import Home
from strom_sqla.store.placement import Lease
from strom_sqla.store.version import StoredColumn, TableVersion

# A load waits this long for another thread's load from the same database, which may bring the same columns. It then
# goes ahead anyway, since the other thread may be waiting for a lock that this one's transaction holds.
PATIENCE_SECONDS = 30
QUICK_PATIENCE_SECONDS = 0.02  # for `followed`, which then gives up
MOST_QUICK_CHANGES = 20_000
MOST_FETCHES = 4  # in one load. The last builds on nothing that is held, so it cannot fall short.


@dataclass(frozen=True, slots=True)
class ResidentColumn:
    table: str
    column: str
    rows: int
    nbytes: int
    encoding: str
    device: str  # or "host memory"


_entries: dict[tuple[Hashable, Home, Hashable], Entry] = {}  # by database, device and table identity
_lock = threading.Lock()  # for changes to `_entries` and `_loaders`; a single lookup needs none
_loaders: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()


def resident(session: Session, snapshot: Snapshot, home: Home, columns: Columns) -> dict[Table, TableVersion] | None:
    """The versions that this snapshot sees, if they already have all these columns."""
    versions = {}
    database = session.database
    for table, positions in columns.items():
        entry = _find(database, home, table)
        if entry is None or not _is_current(entry, snapshot) or _missing(entry, positions):
            return None
        if not all(entry.version.columns[position].is_held for position in positions):
            return None
        versions[table] = entry.version
    return versions


def load(session: Session, snapshot: Snapshot, home: Home, columns: Columns) -> dict[Table, TableVersion]:
    """The versions that this snapshot sees, after fetching what has changed and whatever columns they lack."""
    versions = resident(session, snapshot, home, columns)
    if versions is not None:
        return versions
    if snapshot.is_tracked:
        home.prepare_to_splice()  # so that `followed` need not wait for it
    with _turn(session.database, PATIENCE_SECONDS), _shared(session, home, columns, waits=True):
        return _load(session, snapshot, home, columns)


def followed(session: Session, snapshot: Snapshot, home: Home, columns: Columns) -> dict[Table, TableVersion] | None:
    """As `resident`, but it also applies short change logs. It never scans a table or loads a column."""
    versions = resident(session, snapshot, home, columns)
    if versions is not None or not snapshot.is_tracked:
        return versions

    def are_complete() -> bool:
        return all(
            (entry := entries.get(table)) and not _missing(entry, positions) and not _dropped(entry, positions)
            for table, positions in columns.items()
        )

    with _turn(session.database, QUICK_PATIENCE_SECONDS) as has_turn:
        entries = _known(session.database, home, columns)
        if not has_turn or not are_complete():
            return None
        with _shared(session, home, columns, waits=False):
            entries = _known(session.database, home, columns)
            if are_complete():
                current = {table for table, entry in entries.items() if _is_current(entry, snapshot)}
                if not _fetch(session, snapshot, home, columns, entries, current, set(), is_quick=True) and current:
                    return None
    return {table: entries[table].version for table in columns} if are_complete() else None


def cache_info(database: Hashable) -> list[ResidentColumn]:
    with _lock:
        found = [(home, entry) for (owner, home, _), entry in _entries.items() if owner == database]
    return [
        ResidentColumn(
            entry.table.name, entry.table.column(at).name, rows, nbytes, column.profile.encoding.value, place
        )
        for home, entry in found
        for at, column in sorted(entry.version.columns.items())
        for place, rows, nbytes in home.places(column)
    ]


def clear(database: Hashable) -> None:
    """Drops a database's tables. Statements that are running keep theirs until they end."""
    with _lock:
        dropped = [(key[1], _entries.pop(key).table) for key in list(_entries) if key[0] == database]
    for home in {home for home, _ in dropped}:
        home.forget([table for other, table in dropped if other == home])


def source_of(session: Session, snapshot: Snapshot, home: Home, table: Table, version: TableVersion) -> Source:
    """For reading a version's columns again."""
    entry = _find(session.database, home, table)
    if entry is None or entry.version.stamp != version.stamp or not _is_current(entry, snapshot):
        raise Declined(f"Host memory is short for table {table.name}, and its rows cannot be read a second time.")
    return Source(session, snapshot, table, entry.mark)


@contextmanager
def _turn(database: Hashable, patience: float) -> Iterator[bool]:
    """Says whether it got the database's turn to fetch within so many seconds."""
    with _lock:
        loader = _loaders.setdefault(database, threading.Semaphore())
    has_turn = loader.acquire(timeout=patience)
    try:
        yield has_turn
    finally:
        if has_turn:
            loader.release()


@contextmanager
def _shared(session: Session, home: Home, tables: Collection[Table], waits: bool) -> Iterator[None]:
    """Takes what other processes have loaded into the same home, and gives them what this one does."""
    database = session.database
    known = _known(database, home, tables)
    with home.turn(session, tables, known, waits):
        with _lock:
            _entries.update({(database, home, table.identity): entry for table, entry in known.items()})
        known.clear()  # so that a version that is replaced is freed
        yield
        known.update(_known(database, home, tables))


def _known(database: Hashable, home: Home, tables: Iterable[Table]) -> dict[Table, Entry]:
    return {table: entry for table in tables if (entry := _find(database, home, table))}


def _find(database: Hashable, home: Home, table: Table) -> Entry | None:
    entry = _entries.get((database, home, table.identity))
    if entry is None or entry.table != table:
        return None
    return entry


def _is_current(entry: Entry, snapshot: Snapshot) -> bool:
    return entry.label is not None and entry.label == snapshot.labels.get(entry.table)


def _missing(entry: Entry, positions: Iterable[int]) -> list[int]:
    missing = [position for position in positions if position not in entry.version.columns]
    if reasons := [entry.unfit[position] for position in missing if position in entry.unfit]:
        raise Declined(*reasons)
    return missing


def _dropped(entry: Entry, positions: Iterable[int]) -> list[int]:
    """Those that are nowhere now, of the columns that it has."""
    columns = entry.version.columns
    return [position for position in positions if position in columns and not columns[position].is_held]


def _load(session: Session, snapshot: Snapshot, home: Home, columns: Columns) -> dict[Table, TableVersion]:
    """One fetch is enough unless a change cannot be followed, or the database moves on from the snapshot."""
    database = session.database
    shared = [table for table in columns if table in snapshot.labels]
    entries = _known(database, home, shared)
    profiles = [(entry.version.profile, columns[table]) for table, entry in entries.items()]
    if sum(profile.nbytes(profile.columns.keys() & wanted) for profile, wanted in profiles) <= home.capacity:
        entries = {t: e.without(gone) if (gone := _dropped(e, columns[t])) else e for t, e in entries.items()}
    current = {table for table, entry in entries.items() if _is_current(entry, snapshot)}
    by_session: set[Table] = set()  # those that the home could not read itself
    for fetches_left in reversed(range(MOST_FETCHES)):
        if not fetches_left:
            entries, current, by_session = {}, set(), set(columns)
        entries = {table: entry for table, entry in entries.items() if table in current or entry.mark is not None}
        _make_room(database, home, [table for table in shared if table not in entries])
        in_snapshot = _fetch(session, snapshot, home, columns, entries, current, by_session)
        lacks_any = any(table not in entries or _lacking(entries[table], columns[table]) for table in columns)
        if not lacks_any and (in_snapshot or not current):
            break
        current = set(entries) if in_snapshot else set()
    for table, entry in entries.items():
        _missing(entry, columns[table])
    return {table: entry.version for table, entry in entries.items()}


def _lacking(entry: Entry, positions: Iterable[int]) -> list[int]:
    return [position for position in positions if position not in entry.version.columns and position not in entry.unfit]


def _fetch(
    session: Session,
    snapshot: Snapshot,
    home: Home,
    columns: Columns,
    entries: dict[Table, Entry],
    current: set[Table],
    by_session: set[Table],
    is_quick: bool = False,
) -> bool:
    """Replaces the entries that it can improve on, and removes those that it cannot. Says if it saw the snapshot."""
    wanted = {table: positions for table, positions in columns.items() if table not in entries}
    for table, entry in entries.items():
        if table in current:
            _missing(entry, columns[table])
        if missing := [position for position in columns[table] if position not in entry.version.columns]:
            wanted[table] = missing
    most_changes = MOST_QUICK_CHANGES if is_quick else MOST_ROWS
    held = {
        table: Held(
            entry.mark,
            tuple(entry.version.columns),
            table in current,
            min(entry.most_changes, most_changes),
            not is_quick,
        )
        for table, entry in entries.items()
        if table in wanted or table not in current
    }
    if not wanted and not held:
        return True
    in_batches = {t: wanted[t] for t in wanted if wanted[t] and t in snapshot.labels and t not in by_session}
    in_batches = {
        t: positions for t, positions in in_batches.items() if home.reads_itself(session, snapshot, t, positions)
    }
    fetched = session.fetch(snapshot, wanted | dict.fromkeys(in_batches, ()), held)
    made = {}
    for table in {**wanted, **held}:
        if fetched.rows.get(table, 0) > MOST_ROWS:
            raise Declined(f"Table {table.name} has more than {MOST_ROWS:,} rows.")
        if table in current and not fetched.in_snapshot:
            continue
        if new := _successor(table, entries.pop(table, None), table in current, fetched, home):
            if new.version.profile.rows != fetched.rows[table]:
                raise Declined(f"Table {table.name} changed while it was being read.")
            new.label = snapshot.labels.get(table) if fetched.in_snapshot else None
            new.mark = fetched.marks.get(table, new.mark)
            made[table] = entries[table] = new
    try:
        in_use = (c for t, entry in entries.items() for at, c in entry.version.columns.items() if at in columns[t])
        with Lease(in_use) as lease:
            _add_columns(fetched, made, home, lease)
            for table in in_batches.keys() & made.keys():
                found = home.read(session, snapshot, made[table], wanted[table]) if fetched.in_snapshot else None
                for position, column in (found or {}).items():
                    _add(made[table], position, column, lease)
                if found is None:
                    by_session.add(table)
    finally:
        with _lock:
            for table, entry in made.items():
                if entry.label is not None or entry.mark is not None:
                    _entries[session.database, home, table.identity] = entry
    return fetched.in_snapshot


def _successor(table: Table, old: Entry | None, is_current: bool, fetched: Fetched, home: Home) -> Entry | None:
    if old is None:
        return Entry.empty(table, fetched.rows[table])
    if not is_current:
        return old.changed(fetched.changes[table], home) if table in fetched.changes else None
    heir = old.heir()
    heir.unfit.update(old.unfit)
    return heir


def _make_room(database: Hashable, home: Home, replaced: Iterable[Table]) -> None:
    """Drops the versions that a fetch is about to replace, and the tables of databases and devices that have ended."""
    with _lock:
        for key in list(_entries):
            if key[1].is_retired or (isinstance(key[0], TransientDatabase) and not key[0].is_open()):
                del _entries[key]
        for table in replaced:
            _entries.pop((database, home, table.identity), None)


def _add_columns(fetched: Fetched, made: Mapping[Table, Entry], home: Home, lease: Lease) -> None:
    for table, position, source in fetched.columns:
        if table not in made:
            continue
        entry = made[table]
        if not isinstance(source, Unfit) and len(source.values) != entry.version.profile.rows:
            raise Declined(f"Table {table.name} changed while it was being read.")
        is_settled = not entry.version.is_spliced
        encoded = source if isinstance(source, Unfit) else encode(source, table.column(position).type, is_settled)
        del source  # before the next one is fetched
        _add(
            entry, position, encoded if isinstance(encoded, Unfit) else home.keep(table, entry.version, encoded), lease
        )


def _add(entry: Entry, position: int, column: StoredColumn | Unfit, lease: Lease) -> None:
    if isinstance(column, Unfit):
        entry.unfit[position] = column.sentence(entry.table, position)
    else:
        entry.version = entry.version.with_column(position, column)
        lease.columns.append(column)
