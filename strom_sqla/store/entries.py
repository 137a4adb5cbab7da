"""A table's version with what identifies it, and the entries that follow from it."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from time import monotonic
from typing import NamedTuple

from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import UNDELETED, ColumnKey, Table
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.version import TableVersion

# Splicing loosens bounds and loses proofs, so a table is loaded again once this share of its rows has come or gone.
MOST_DRIFT = 0.5


@dataclass(eq=False)
class Entry:
    """Only the load that makes an entry adds columns to it, and it does so before others can see it."""

    table: Table
    version: TableVersion
    version_token: Hashable = None  # None if it was fetched in a later snapshot than the one that was checked
    sync_cursor: object = None  # from the backend, to find later changes by
    drift: int = 0  # rows added or dropped since it was loaded
    unfit: dict[ColumnKey, str] = field(default_factory=dict)  # why these columns cannot be held
    is_outrun: bool = False  # by more changes than a statement applies itself
    kept_until: float = 0.0  # for a transaction's later statements, even if it is superseded
    used_at: float = field(default_factory=monotonic)
    _first_fork: list[bool] = field(default_factory=lambda: [True], init=False)  # which one thread takes

    @property
    def most_changes(self) -> int:
        return max(int(MOST_DRIFT * self.version.profile.rows) - self.drift, 0)

    @property
    def keys(self) -> list[ColumnKey]:
        """Of the columns that came from the database."""
        return [key for key in self.version.columns if key is not UNDELETED]

    def is_current(self, tokens: Mapping[Table, Hashable]) -> bool:
        return self.version_token is not None and self.version_token == tokens.get(self.table)

    def holds(self, keys: Iterable[ColumnKey]) -> bool:
        """Whether each of these columns is on a device or in host memory. Declines one that cannot be."""
        columns = self.version.columns
        if self.unfit and (reasons := [self.unfit[key] for key in keys if key in self.unfit]):
            raise Declined(*reasons)
        return all(key in columns and columns[key].is_held for key in keys)

    def fork(self) -> "Entry":
        """Returns an entry for the same rows, to which columns can be added.

        Only the first fork keeps the version's id: forks may encode new columns differently, and kernels go by id.
        """
        version = self.version
        try:
            self._first_fork.pop()
        except IndexError:
            version = version.with_columns(version.columns)
        return Entry(self.table, version, sync_cursor=self.sync_cursor, drift=self.drift)

    def without(self, keys: Collection[ColumnKey]) -> "Entry":
        """Returns an entry for the same rows. If the columns come again, they may have other profiles."""
        version = self.version.with_columns({k: column for k, column in self.version.columns.items() if k not in keys})
        return Entry(self.table, version, self.version_token, self.sync_cursor, self.drift, dict(self.unfit))

    def changed(self, version: TableVersion, changed_rows: int) -> "Entry":
        return Entry(self.table, version, drift=self.drift + changed_rows)


class Residence(NamedTuple):
    """The versions that a statement has found, for its later executions to use without looking them up."""

    tokens: Mapping[Table, Hashable]
    versions: Mapping[Table, TableVersion]
    columns: list[StoredColumn]  # that it reads

    def serves(self, snapshot: Snapshot) -> bool:
        """For one of the same database. The cache must itself see each use by a scope or a lasting snapshot."""
        if snapshot.tokens != self.tokens or snapshot.outlasts_statement or any(map(snapshot.scope, self.versions)):
            return False
        return all(map(attrgetter("is_held"), self.columns))
