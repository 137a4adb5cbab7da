"""Which version of which table is on which device, for the whole process."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakValueDictionary

from strom_sqla.backends.changes import Fetched, Held
from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.session import Columns, Session, Snapshot, TransientDatabase
from strom_sqla.device import Buffer, Device, OutOfMemory
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.envelopes import MOST_ROWS
from strom_sqla.store.encoding import encode
from strom_sqla.store.entries import Entry, clock
from strom_sqla.store.runs import splice_kernel
from strom_sqla.store.version import PADDING, StoredColumn, TableVersion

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
    device: str


_entries: dict[tuple[Hashable, Device, Hashable], Entry] = {}  # by database, device and table identity
_lock = threading.Lock()  # for changes to `_entries` and `_loaders`; a single lookup needs none
_loaders: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()


def resident(
    session: Session, snapshot: Snapshot, device: Device, columns: Columns
) -> dict[Table, TableVersion] | None:
    """The versions that this snapshot sees, if they already have all these columns."""
    versions = {}
    database = session.database
    for table, positions in columns.items():
        entry = _find(database, device, table)
        if entry is None or not _is_current(entry, snapshot) or _missing(entry, positions):
            return None
        versions[table] = entry.version
    return versions


def load(session: Session, snapshot: Snapshot, device: Device, columns: Columns) -> dict[Table, TableVersion]:
    """The versions that this snapshot sees, after fetching what has changed and whatever columns they lack."""
    versions = resident(session, snapshot, device, columns)
    if versions is not None:
        return versions
    if snapshot.is_tracked:
        splice_kernel(device)  # so that `followed` need not wait for it
    with _turn(session.database, PATIENCE_SECONDS):
        return _load(session, snapshot, device, columns)


def followed(
    session: Session, snapshot: Snapshot, device: Device, columns: Columns
) -> dict[Table, TableVersion] | None:
    """As `resident`, but it also applies short change logs. It never scans a table or loads a column."""
    versions = resident(session, snapshot, device, columns)
    if versions is not None or not snapshot.is_tracked:
        return versions

    def are_complete() -> bool:
        return all(table in entries and not _missing(entries[table], columns[table]) for table in columns)

    with _turn(session.database, QUICK_PATIENCE_SECONDS) as has_turn:
        entries = {table: entry for table in columns if (entry := _find(session.database, device, table))}
        if not has_turn or not are_complete():
            return None
        _fetch(session, snapshot, device, columns, entries, current=set(), is_quick=True)
    return {table: entries[table].version for table in columns} if are_complete() else None


def cache_info(database: Hashable) -> list[ResidentColumn]:
    with _lock:
        found = [(device, entry) for (owner, device, _), entry in _entries.items() if owner == database]
    return [
        ResidentColumn(
            table=entry.table.name,
            column=entry.table.column(position).name,
            rows=entry.version.profile.rows,
            nbytes=column.nbytes,
            encoding=column.profile.encoding.value,
            device=device.name,
        )
        for device, entry in found
        for position, column in sorted(entry.version.columns.items())
    ]


def clear(database: Hashable) -> None:
    """Drops a database's tables. Statements that are running keep theirs until they end."""
    with _lock:
        for key in [key for key in _entries if key[0] == database]:
            del _entries[key]


def evict(device: Device, keep: Iterable[TableVersion] | Mapping[Table, TableVersion] = ()) -> bool:
    """Drops the device's least recently used table other than those to keep. False if there is none."""
    kept = {version.stamp for version in (keep.values() if isinstance(keep, Mapping) else keep)}
    with _lock:
        keys = [key for key, entry in _entries.items() if key[1] is device and entry.version.stamp not in kept]
        if keys:
            del _entries[min(keys, key=lambda key: _entries[key].last_use)]
    return bool(keys)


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


def _find(database: Hashable, device: Device, table: Table) -> Entry | None:
    entry = _entries.get((database, device, table.identity))
    if entry is None or entry.table != table:
        return None
    entry.last_use = next(clock)
    return entry


def _is_current(entry: Entry, snapshot: Snapshot) -> bool:
    return entry.label is not None and entry.label == snapshot.labels.get(entry.table)


def _missing(entry: Entry, positions: Iterable[int]) -> list[int]:
    missing = [position for position in positions if position not in entry.version.columns]
    if reasons := [entry.unfit[position] for position in missing if position in entry.unfit]:
        raise Declined(*reasons)
    return missing


def _load(session: Session, snapshot: Snapshot, device: Device, columns: Columns) -> dict[Table, TableVersion]:
    """One fetch is enough unless a change cannot be followed, or the database moves on from the snapshot."""
    database = session.database
    shared = [table for table in columns if table in snapshot.labels]
    entries = {table: entry for table in shared if (entry := _find(database, device, table))}
    current = {table for table, entry in entries.items() if _is_current(entry, snapshot)}
    for fetches_left in reversed(range(MOST_FETCHES)):
        if not fetches_left:
            entries, current = {}, set()
        entries = {table: entry for table, entry in entries.items() if table in current or entry.mark is not None}
        _make_room(database, device, [table for table in shared if table not in entries])
        in_snapshot = _fetch(session, snapshot, device, columns, entries, current)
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
    device: Device,
    columns: Columns,
    entries: dict[Table, Entry],
    current: set[Table],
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
    fetched = session.fetch(snapshot, wanted, held)
    made = {}
    for table in {**wanted, **held}:
        if fetched.rows.get(table, 0) > MOST_ROWS:
            raise Declined(f"Table {table.name} has more than {MOST_ROWS:,} rows.")
        if table in current and not fetched.in_snapshot:
            continue
        if new := _successor(table, entries.pop(table, None), table in current, fetched, device):
            if new.version.profile.rows != fetched.rows[table]:
                raise Declined(f"Table {table.name} changed while it was being read.")
            new.label = snapshot.labels.get(table) if fetched.in_snapshot else None
            new.mark = fetched.marks.get(table, new.mark)
            made[table] = entries[table] = new
    try:
        _add_columns(fetched, made, entries, device)
    finally:
        with _lock:
            for table, entry in made.items():
                if entry.label is not None or entry.mark is not None:
                    _entries[session.database, device, table.identity] = entry
    return fetched.in_snapshot


def _successor(table: Table, old: Entry | None, is_current: bool, fetched: Fetched, device: Device) -> Entry | None:
    if old is None:
        return Entry.empty(table, fetched.rows[table])
    if not is_current:
        return old.changed(fetched.changes[table], device) if table in fetched.changes else None
    heir = old.heir()
    heir.unfit.update(old.unfit)
    return heir


def _make_room(database: Hashable, device: Device, replaced: Iterable[Table]) -> None:
    """Drops the versions that a fetch is about to replace, and the tables of databases that have ended."""
    with _lock:
        for key in [key for key in _entries if isinstance(key[0], TransientDatabase) and not key[0].is_open()]:
            del _entries[key]
        for table in replaced:
            _entries.pop((database, device, table.identity), None)


def _add_columns(fetched: Fetched, made: Mapping[Table, Entry], in_use: Mapping[Table, Entry], device: Device) -> None:
    for table, position, source in fetched.columns:
        if table not in made:
            continue
        entry, column = made[table], table.column(position)
        if not isinstance(source, Unfit) and len(source.values) != entry.version.profile.rows:
            raise Declined(f"Table {table.name} changed while it was being read.")
        encoded = source if isinstance(source, Unfit) else encode(source, column.type)
        del source  # before the next one is fetched
        if isinstance(encoded, Unfit):
            entry.unfit[position] = f"Column {column.name} of {table.name} holds {encoded.reason}."
            continue
        buffers = {part: _upload(device, content, in_use) for part, content in encoded.parts.items()}
        entry.version = entry.version.with_column(position, StoredColumn(encoded.profile, buffers))


def _upload(device: Device, content: object, in_use: Mapping[Table, Entry]) -> Buffer:
    while True:
        try:
            return device.upload(content, PADDING)
        except OutOfMemory:
            if not evict(device, keep=[entry.version for entry in in_use.values()]):
                raise
