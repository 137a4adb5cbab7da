"""A table's version with what identifies it, and the entry that follows from a change."""

import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from strom_sqla.backends.changes import Change
from strom_sqla.plan.catalog import Table
from strom_sqla.store.homes import Home
from strom_sqla.store.version import StoredColumn, TableVersion

# Splicing loosens bounds and loses proofs, so a table is loaded again once this share of its rows has come or gone.
MOST_DRIFT = 0.5

clock = itertools.count(1)


@dataclass(eq=False)
class Entry:
    """Only the load that makes an entry adds columns to it, and it does so before others can see it."""

    table: Table
    version: TableVersion
    label: Hashable = None  # None if it was fetched in a later snapshot than the one that was checked
    mark: object = None  # from the backend
    drift: int = 0  # rows added or dropped since it was loaded
    unfit: dict[int, str] = field(default_factory=dict)  # why these columns cannot be held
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

    def without(self, positions: Collection[int]) -> "Entry":
        """The same rows. If the columns come again, they may have other profiles."""
        old = self.version
        columns = {position: column for position, column in old.columns.items() if position not in positions}
        version = TableVersion(next(clock), old.profile.rows, columns, old.is_spliced)
        return Entry(self.table, version, self.label, self.mark, self.drift, dict(self.unfit))

    def changed(self, change: Change, home: Home) -> "Entry | None":
        """Keeps the columns that can follow the change. None if the table is better loaded again."""
        edits, size = change.edits, change.edits.size
        if size > self.most_changes:
            return None
        rows, drift = self.version.profile.rows + int(edits.added.sum() - edits.dropped.sum()), self.drift + size
        columns: Mapping[int, StoredColumn]
        if size:
            columns = home.spliced(self.table, self.version, change)
        else:
            columns = {at: column for at, column in self.version.columns.items() if at in change.columns}
            if len(columns) == len(self.version.columns):
                return self.heir()
        return Entry(self.table, TableVersion(next(clock), rows, columns, is_spliced=drift > 0), drift=drift)
