"""A table's version with what identifies it, and the entry that follows from a change."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from strom_sqla.backends.changes import Change
from strom_sqla.device import Device, OutOfMemory
from strom_sqla.plan.catalog import Table
from strom_sqla.store.splicing import Splicer
from strom_sqla.store.version import TableVersion

# Splicing loosens bounds and loses proofs, so a table is loaded again once this share of its rows has come or gone.
MOST_DRIFT = 0.5

clock = itertools.count(1)


@dataclass(slots=True, eq=False)
class Entry:
    """Only the load that makes an entry adds columns to it, and it does so before others can see it."""

    table: Table
    version: TableVersion
    label: Hashable = None  # None if it was fetched in a later snapshot than the one that was checked
    mark: object = None  # from the backend
    drift: int = 0  # rows added or dropped since it was loaded
    unfit: dict[int, str] = field(default_factory=dict)  # why these columns cannot be held
    last_use: int = field(default_factory=lambda: next(clock))
    _heirs: Iterator[int] = field(default_factory=itertools.count)

    @classmethod
    def empty(cls, table: Table, rows: int) -> "Entry":
        return cls(table, TableVersion(next(clock), rows, {}))

    @property
    def most_changes(self) -> int:
        return max(int(MOST_DRIFT * self.version.profile.rows) - self.drift, 0)

    def heir(self) -> "Entry":
        """An entry for the same rows. Only one keeps the stamp, as two could gain columns that differ."""
        version = self.version
        if next(self._heirs):
            version = TableVersion(next(clock), version.profile.rows, version.columns, version.is_spliced)
        return Entry(self.table, version, mark=self.mark, drift=self.drift)

    def changed(self, change: Change, device: Device) -> "Entry | None":
        """Keeps the columns that can follow the change. None if the table is better loaded again."""
        rows, size = self.version.profile.rows, change.edits.size
        columns = {position: column for position, column in self.version.columns.items() if position in change.columns}
        if not size and len(columns) == len(self.version.columns):
            return self.heir()
        if size:
            if size > self.most_changes:
                return None
            splicer = Splicer(device, change.edits, rows)
            try:
                spliced = {
                    position: splicer.column(column, change.columns[position], self.table.column(position).type)
                    for position, column in columns.items()
                }
            except OutOfMemory:  # for both versions at once
                return None
            rows, columns = splicer.rows, {position: column for position, column in spliced.items() if column}
        drift = self.drift + size
        return Entry(self.table, TableVersion(next(clock), rows, columns, is_spliced=drift > 0), drift=drift)
