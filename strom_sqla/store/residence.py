"""Which version of which table is on which device, for the whole process."""

import itertools
import threading
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from strom_sqla.backends.columns import Fetched, Unfit
from strom_sqla.backends.session import Columns, Session, Snapshot, TransientDatabase
from strom_sqla.device import Buffer, Device, OutOfMemory
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table
from strom_sqla.store.encoding import encode
from strom_sqla.store.version import StoredColumn, TableVersion

PADDING = 128  # readable bytes past the end of each buffer
MOST_ROWS = 2**31 - 1
# A load waits this long for another thread's load from the same database, which may bring the same columns. It then
# goes ahead anyway, since the other thread may be waiting for a lock that this one's transaction holds.
PATIENCE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class ResidentColumn:
    table: str
    column: str
    rows: int
    nbytes: int
    encoding: str
    device: str


@dataclass(slots=True, eq=False)
class _Entry:
    table: Table
    label: Hashable
    version: TableVersion
    unfit: dict[int, str] = field(default_factory=dict)  # why these columns cannot be held
    last_use: int = 0


_entries: dict[tuple[Hashable, Device, Hashable], _Entry] = {}  # by database, device and table identity
_lock = threading.Lock()  # for changes to `_entries` and `_loaders`; a single lookup needs none
_loaders: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()
_clock = itertools.count(1)


def resident(
    session: Session, snapshot: Snapshot, device: Device, columns: Columns
) -> dict[Table, TableVersion] | None:
    """The versions that this snapshot sees, if they already have all these columns."""
    versions = {}
    database = session.database
    for table, positions in columns.items():
        entry = _find(database, snapshot, device, table)
        if entry is None or _missing(entry, positions):
            return None
        versions[table] = entry.version
    return versions


def load(session: Session, snapshot: Snapshot, device: Device, columns: Columns) -> dict[Table, TableVersion]:
    """The versions that this snapshot sees, after fetching whatever columns they lack."""
    versions = resident(session, snapshot, device, columns)
    if versions is not None:
        return versions
    with _lock:
        loader = _loaders.setdefault(session.database, threading.Semaphore())
    has_turn = loader.acquire(timeout=PATIENCE_SECONDS)
    try:
        return _load(session, snapshot, device, columns)
    finally:
        if has_turn:
            loader.release()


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


def _find(database: Hashable, snapshot: Snapshot, device: Device, table: Table) -> _Entry | None:
    entry = _entries.get((database, device, table.identity))
    if entry is None or entry.label != snapshot.labels.get(table) or entry.table != table:
        return None
    entry.last_use = next(_clock)
    return entry


def _missing(entry: _Entry, positions: Iterable[int]) -> list[int]:
    missing = [position for position in positions if position not in entry.version.columns]
    if reasons := [entry.unfit[position] for position in missing if position in entry.unfit]:
        raise Declined(*reasons)
    return missing


def _load(session: Session, snapshot: Snapshot, device: Device, columns: Columns) -> dict[Table, TableVersion]:
    database = session.database
    _drop_outdated(database, snapshot, device)
    entries = {table: entry for table in columns if (entry := _find(database, snapshot, device, table))}
    wanted = {table: positions for table, positions in columns.items() if table not in entries}
    wanted |= {table: missing for table, entry in entries.items() if (missing := _missing(entry, columns[table]))}
    if wanted:
        fetched = session.fetch(snapshot, wanted)
        if not fetched.in_snapshot and entries:
            entries = {}
            fetched = session.fetch(snapshot, columns)
        for table, rows in fetched.rows.items():
            if rows > MOST_ROWS:
                raise Declined(f"Table {table.name} has more than {MOST_ROWS:,} rows.")
            if table not in entries:
                label = snapshot.labels.get(table) if fetched.in_snapshot else None
                entries[table] = _Entry(table, label, TableVersion(next(_clock), rows, {}), last_use=next(_clock))
                if label is not None:
                    with _lock:
                        _entries[database, device, table.identity] = entries[table]
        _add_columns(fetched, entries, device)
    for table, entry in entries.items():
        _missing(entry, columns[table])
    return {table: entry.version for table, entry in entries.items()}


def _drop_outdated(database: Hashable, snapshot: Snapshot, device: Device) -> None:
    """Makes room before a load: drops the versions that it replaces, and the tables of databases that have ended."""
    with _lock:
        for key in [key for key in _entries if isinstance(key[0], TransientDatabase) and not key[0].is_open()]:
            del _entries[key]
        for table, label in snapshot.labels.items():
            entry = _entries.get((database, device, table.identity))
            if entry is not None and entry.label != label:
                del _entries[database, device, table.identity]


def _add_columns(fetched: Fetched, entries: Mapping[Table, _Entry], device: Device) -> None:
    for table, position, source in fetched.columns:
        entry, column = entries[table], table.column(position)
        if (
            not isinstance(source, Unfit)
            and not len(source.values) == fetched.rows[table] == entry.version.profile.rows
        ):
            raise Declined(f"Table {table.name} changed while it was being read.")
        encoded = source if isinstance(source, Unfit) else encode(source, column.type)
        del source  # before the next one is fetched
        if isinstance(encoded, Unfit):
            entry.unfit[position] = f"Column {column.name} of {table.name} holds {encoded.reason}."
            continue
        buffers = {part: _upload(device, content, entries) for part, content in encoded.parts.items()}
        with _lock:
            if position not in entry.version.columns:
                entry.version = entry.version.with_column(position, StoredColumn(encoded.profile, buffers))


def _upload(device: Device, content: object, in_use: Mapping[Table, _Entry]) -> Buffer:
    while True:
        try:
            return device.upload(content, PADDING)
        except OutOfMemory:
            if not evict(device, keep=[entry.version for entry in in_use.values()]):
                raise
