"""Where loaded columns go, and what applies changes to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from strom_sqla.backends.changes import Change
from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.device import Device, OutOfMemory
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.store import batches, deltas
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.compressed_texts import compressed
from strom_sqla.store.encoding.thresholds import Thresholds, thresholds_for
from strom_sqla.store.entries import Entry
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.runs import Runs, fixed_kernel
from strom_sqla.store.splicing import Splicer
from strom_sqla.store.version import TableVersion

HOST = "host memory"


class Place(NamedTuple):
    name: str
    rows: int
    nbytes: int


class Storage(Protocol):
    """Equal storages share their tables."""

    @property
    def is_retired(self) -> bool: ...

    @property
    def capacity(self) -> int:
        """About how many bytes of columns it can hold."""

    @property
    def free(self) -> int:
        """About how many more it can take without displacing any."""

    @property
    def thresholds(self) -> Thresholds: ...

    def prepare_to_splice(self) -> None: ...

    def turn(
        self, snapshot: Snapshot, tables: Iterable[Table], known: dict[Table, Entry], waits: bool
    ) -> AbstractContextManager[None]:
        """Around a fetch. On entry it may bring `known` up to date from other processes, and on exit tell them."""

    def keep(self, table: Table, version: TableVersion, encoded: Encoded) -> StoredColumn:
        """For a column that is about to join the version."""

    def reads_itself(self, snapshot: Snapshot, table: Table, positions: Sequence[ColumnKey]) -> bool:
        """Whether these columns are to come from `read`, and not whole from the snapshot's fetch."""

    def read(
        self, snapshot: Snapshot, entry: Entry, positions: Sequence[ColumnKey]
    ) -> Mapping[ColumnKey, StoredColumn | Unfit] | None:
        """None if they must come from the snapshot's fetch after all."""

    def changed(self, table: Table, version: TableVersion, change: Change) -> TableVersion:
        """Returns the next version, with those columns that can follow the change."""

    def places(self, column: StoredColumn) -> Iterable[Place]: ...

    def forget(self, tables: Iterable[Table]) -> None:
        """Frees what it holds for tables that the store has dropped."""


@dataclass(frozen=True, slots=True)
class DeviceStorage:
    device: Device

    @property
    def is_retired(self) -> bool:
        return self.device.is_retired

    @property
    def capacity(self) -> int:
        return placement.host.limit.bytes + self.device.memory.limit // 2

    @property
    def free(self) -> int:
        return self.device.memory.limit * 3 // 4 - self.device.memory.used

    @property
    def thresholds(self) -> Thresholds:
        return thresholds_for(self.device)

    def prepare_to_splice(self) -> None:
        for name in "splice", "append":
            fixed_kernel(self.device, name)

    @contextmanager
    def turn(
        self, snapshot: Snapshot, tables: Iterable[Table], known: dict[Table, Entry], waits: bool
    ) -> Iterator[None]:
        with self.device.guard():
            yield

    def keep(self, table: Table, version: TableVersion, encoded: Encoded) -> StoredColumn:
        if not version.is_spliced:
            with suppress(OutOfMemory):
                encoded = compressed(encoded, self.device, self.thresholds.compressed)
        return placement.keep(encoded, self.device)

    def reads_itself(self, snapshot: Snapshot, table: Table, positions: Sequence[ColumnKey]) -> bool:
        return snapshot.estimator.rows(table) * batches.row_bytes(table, positions) > self.capacity

    def read(
        self, snapshot: Snapshot, entry: Entry, positions: Sequence[ColumnKey]
    ) -> Mapping[ColumnKey, StoredColumn | Unfit]:
        return batches.survey(
            batches.Source(snapshot, entry.table, entry.sync_cursor), entry.version.profile.rows, positions, self.device
        )

    def changed(self, table: Table, version: TableVersion, change: Change) -> TableVersion:
        return (
            deltas.applied(self.device, table, version, change)
            if deltas.suits(version)
            else self.copied(table, version, change)
        )

    def copied(self, table: Table, version: TableVersion, change: Change) -> TableVersion:
        """As `changed`, but it leaves no delta."""
        edits = change.edits
        splicer = Splicer(self.device, version, Runs.after(edits, version.rows), Runs.of_old(edits.at, edits.dropped))
        return TableVersion(splicer.rows, splicer.columns(table, change.columns), is_spliced=True)

    def forget(self, tables: Iterable[Table]) -> None:
        self.device.memory.trim()

    def places(self, column: StoredColumn) -> Iterator[Place]:
        segments, arrays = column.segments, column.arrays
        yield from (Place(device.name, each.stop - each.start, each.nbytes) for device, each in segments.items())
        if arrays is not None:
            yield Place(HOST, column.rows, arrays.nbytes)
