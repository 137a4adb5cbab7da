"""Keeps a table's columns on a cluster's workers, where all client processes find them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from distributed import Lock

from strom_sqla.backends.changes import Change
from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.cluster import columns, splicing
from strom_sqla.cluster.columns import Edges, RemoteColumn, edges_for, release, remote, shares
from strom_sqla.cluster.messages import new_token
from strom_sqla.cluster.worker import Worker
from strom_sqla.cluster.worker_pool import ClusterFault, Request, WorkerPool
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Table, with_formulas
from strom_sqla.plan.statistics import ColumnProfile, TableProfile
from strom_sqla.store.batches import profile_of
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.columns import sliced
from strom_sqla.store.encoding.thresholds import PLAIN, Thresholds
from strom_sqla.store.entries import Entry
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.storage import Place
from strom_sqla.store.version import TableVersion

# How long a load waits for another client's, which may bring the same columns. It then goes ahead anyway.
PATIENCE_SECONDS = 600
QUICK_PATIENCE_SECONDS = 0.05


class Manifest(NamedTuple):
    """An entry, as other processes can take it."""

    number: str
    entry: Entry  # without its columns
    columns: dict[ColumnKey, tuple[str, ColumnProfile, Edges]]


class ClusterStorage:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._members = tuple(member.address for member in pool.members)  # A manifest holds only for these.
        self._columns: weakref.WeakValueDictionary[str, RemoteColumn] = weakref.WeakValueDictionary()
        self._seen: weakref.WeakKeyDictionary[Entry, str] = weakref.WeakKeyDictionary()  # each one's manifest
        self._names: dict[Table, str] = {}

    @property
    def is_retired(self) -> bool:
        return self._pool.is_retired

    @cached_property
    def capacity(self) -> int:
        return sum(member.greeting.capacity for member in self._pool.members)

    @property
    def free(self) -> int:
        """Other clients load too, so none of the room counts as idle."""
        return 0

    @property
    def thresholds(self) -> Thresholds:
        """Workers cut and join their columns at any row, which takes plain ones."""
        return PLAIN

    def prepare_to_splice(self) -> None:
        self._pool.to_all(Worker.prepare_to_splice)

    @contextmanager
    def turn(
        self, snapshot: Snapshot, tables: Iterable[Table], known: dict[Table, Entry], waits: bool
    ) -> Iterator[None]:
        names = {table: name for table in tables if (name := snapshot.shared_name(table))}
        self._names |= names
        with self._locked(sorted(names.values()), PATIENCE_SECONDS if waits else QUICK_PATIENCE_SECONDS):
            if names:
                self._adopt(names, known)
            yield
            for table, entry in known.items():
                if table in names and entry not in self._seen:
                    self._publish(names[table], entry)

    def keep(self, table: Table, version: TableVersion, encoded: Encoded) -> StoredColumn:
        rows = encoded.rows
        column = self._column(new_token(), encoded.profile, rows, edges_for(self._pool, version))
        for member, own in shares(self._pool, column.edges, rows):  # one at a time, to spare the client's memory
            share = sliced(encoded, own.start, own.stop, padding=0)
            self._pool.call([Request(member, Worker.keep, (column.token, share))], in_full=True)
        return column

    def reads_itself(self, snapshot: Snapshot, table: Table, positions: Sequence[ColumnKey]) -> bool:
        is_large = snapshot.estimator.rows(table) >= columns.LEAST_SHARED_ROWS
        needs_session = bool(with_formulas(positions))
        return (
            is_large and not needs_session and snapshot.can_export(table, may_send_secrets=self._pool.is_confidential)
        )

    def read(
        self, snapshot: Snapshot, entry: Entry, positions: Sequence[ColumnKey]
    ) -> Mapping[ColumnKey, StoredColumn | Unfit] | None:
        pool, table, rows = self._pool, entry.table, entry.version.profile.rows
        edges, tokens = edges_for(pool, entry.version), {position: new_token() for position in positions}
        own = shares(pool, edges, rows)
        made: dict[ColumnKey, StoredColumn | Unfit] = {}
        try:
            with snapshot.export(table, entry.sync_cursor) as exported:
                if exported is None:
                    return None
                reads = [Request(member, Worker.read, (tokens, table, exported(positions, its))) for member, its in own]
                found = pool.call(reads, in_full=True, pause=snapshot.pause)[: None if edges else 1]
            merged = {at: profile_of(snapshot, table, at, [each[at] for each in found], rows) for at in positions}
            profiles = {tokens[at]: each for at, each in merged.items() if isinstance(each, ColumnProfile)}
            pool.call([Request(member, Worker.settle, (profiles, len(its))) for member, its in own], in_full=True)
            for at, each in merged.items():
                made[at] = each if isinstance(each, Unfit) else self._column(tokens.pop(at), each, rows, edges)
            return made
        except ClusterFault:
            raise
        except Declined:  # A worker cannot reach the source, or the shares have no common form.
            return None
        finally:
            for token in tokens.values():
                release(pool.members, token)

    def changed(self, table: Table, version: TableVersion, change: Change) -> TableVersion:
        made = splicing.spliced(self._pool, table, version, change)
        self._columns.update({column.token: column for column in made.values()})
        return TableVersion(version.rows + change.edits.growth, made, is_spliced=True)

    def places(self, column: StoredColumn) -> Iterator[Place]:
        for member, rows in shares(self._pool, remote(column).edges, column.rows) if column.is_held else ():
            if not self.is_retired:
                yield Place(member.name, len(rows), TableProfile(len(rows), {0: column.profile}).nbytes([0]))

    def forget(self, tables: Iterable[Table]) -> None:
        if not self.is_retired:
            with suppress(ClusterFault):
                self._pool.to_all(Worker.withdraw, [self._names[table] for table in tables if table in self._names])

    def _column(self, token: str, profile: ColumnProfile, rows: int, edges: Edges) -> RemoteColumn:
        return self._columns.get(token) or self._columns.setdefault(
            token, RemoteColumn(self._pool, token, profile, rows, edges)
        )

    @contextmanager
    def _locked(self, names: Sequence[str], patience: float) -> Iterator[None]:
        client, held = self._pool.client, []
        try:
            for name in names:
                lock: Any = Lock(f"strom_sqla {name}", scheduler_rpc=client.scheduler, loop=client.loop)
                try:
                    held += [lock] if lock.acquire(timeout=patience) else []
                except (OSError, RuntimeError):
                    self._pool.is_retired = True
                    raise ClusterFault("The cluster's scheduler does not answer.") from None
            yield
        finally:
            for lock in held:
                with suppress(OSError, RuntimeError):
                    lock.release()

    def _adopt(self, names: Mapping[Table, str], known: dict[Table, Entry]) -> None:
        asking = Request(self._pool.members[0], Worker.published, (list(names.values()),))
        [manifests] = self._pool.call([asking], names_arrays=True)
        for table, (members, manifest) in ((t, found) for t, found in zip(names, manifests, strict=True) if found):
            is_known = table in known and self._seen.get(known[table]) == manifest.number
            if members == self._members and manifest.entry.table == table and not is_known:
                rows, is_spliced = manifest.entry.version.profile.rows, manifest.entry.version.is_spliced
                made = {at: self._column(token, p, rows, e) for at, (token, p, e) in manifest.columns.items()}
                gone = {
                    token for each in self._pool.to_all(Worker.hold, [c.token for c in made.values()]) for token in each
                }
                kept = {at: column for at, column in made.items() if column.token not in gone}
                version = TableVersion(rows, kept, is_spliced)
                known[table] = replace(manifest.entry, version=version)
                self._seen[known[table]] = manifest.number

    def _publish(self, name: str, entry: Entry) -> None:
        version, self._seen[entry] = entry.version, new_token()
        held = {at: (remote(c).token, c.profile, remote(c).edges) for at, c in version.columns.items() if c.is_held}
        blank = replace(entry, version=TableVersion(version.profile.rows, {}, version.is_spliced))
        manifest, tokens = Manifest(self._seen[entry], blank, held), [token for token, _, _ in held.values()]
        requests = [
            Request(member, Worker.publish, (name, None if number else (self._members, manifest), tokens))
            for number, member in enumerate(self._pool.members)
        ]
        self._pool.call(requests, names_arrays=True)
