"""Reads the rows that a statement on DuckDB sees."""

import time
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

from strom_sqla.backends.changes import Fetched, Held
from strom_sqla.backends.columns import SourceColumn
from strom_sqla.backends.duckdb import results, routines
from strom_sqla.backends.duckdb.catalog import DuckDBNames, StoredTable
from strom_sqla.backends.duckdb.connection.table_tokens import TableTokens
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.backends.duckdb.files import FileSource, Signature, signature_of
from strom_sqla.backends.duckdb.freshness import SessionState
from strom_sqla.backends.duckdb.guard import Guard
from strom_sqla.backends.duckdb.listing import SIDE_EFFECT, Listing
from strom_sqla.backends.duckdb.load import fetch, inventory
from strom_sqla.backends.duckdb.load.rechecks import recheck_query
from strom_sqla.backends.duckdb.load.refresh import ChangeFinder
from strom_sqla.backends.duckdb.names import GuardedNames
from strom_sqla.backends.results import OTHER_TYPES, Description, Query
from strom_sqla.backends.snapshot import INPUT_CHANGED, Columns, Exported, Input, LoadMemory, Snapshot
from strom_sqla.errors import Declined
from strom_sqla.lru import LruCache
from strom_sqla.plan.catalog import ColumnKey, Computed, Table, with_formulas
from strom_sqla.reasons import Cause
from strom_sqla.sql import lookup_tables
from strom_sqla.sql.row_conditions import RowCondition
from strom_sqla.sql.text.literals import Literal

LARGE_TABLE_ROWS = 5_000_000
_first_tokens: LruCache[list[Hashable]] = LruCache(1024)  # under which each large table was first loaded


def list_files(guard: Guard, sources: Iterable[FileSource]) -> dict[FileSource, Signature]:
    if not (sources := list(sources)):
        return {}
    with guard(), guard.watched.side() as side:
        return {source: source.signature(side) for source in sources}


@dataclass(eq=False)
class DuckDBSnapshot(Snapshot):
    guard: Guard
    names: DuckDBNames
    signatures: Mapping[FileSource, Signature]
    state: SessionState

    @cached_property
    def _blocks(self) -> dict[Table, fetch.RowidBlocks | None]:
        return {}

    def age(self) -> float | None:
        assert self.guard.watched.transaction
        return time.monotonic() - self.guard.watched.transaction.used_at

    def confirm(self) -> bool:
        return self.guard.glance() == self.state and self.is_current()

    def is_current(self) -> bool:
        if not self.signatures:
            return True
        with self.guard(), self.guard.watched.side() as side:
            patterns = [pattern for source in self.signatures for pattern in source.patterns]
            return signature_of(side, patterns) == tuple(chain(*self.signatures.values()))

    def fetch(self, columns: Columns, held: Mapping[Table, Held], memory: LoadMemory) -> Fetched:
        guard = self.guard
        with guard():
            keeps_order = self._keeps_order()
            # Someone who holds the connection itself may have ended the transaction that it seems to be in.
            if not guard.watched.exclusive and not guard.watched.probe_transaction():
                guard.watched.forget_transaction()
                raise Declined(Cause.CHANGED_MEANWHILE("The transaction was ended through DuckDB's own connection."))
            is_read_only = str(guard.observer.setting("access_mode")).lower() == "read_only"
            cursors = {table: each.sync_cursor for table, each in held.items() if each.is_current}
            rows, changes = {}, {}
            for table in {**held, **columns}:
                refreshed = held[table].positions if table in held and table not in cursors else ()
                with self._reader(table, refreshed) as reader:
                    signature = self.signatures[table.identity] if isinstance(table.identity, FileSource) else ()
                    finder = ChangeFinder(reader, keeps_order, inventory.context_of(signature, guard.state().settings))
                    if table in held and table not in cursors and (found := finder.compare(table, held[table])):
                        changes[table], cursors[table], rows[table] = *found, found[1].rows
                    if table in columns and (table in cursors or table not in held):
                        may_change = (signature or not is_read_only) and table in self.tokens
                        is_followed = may_change and not self._is_large_and_untouched(table)
                        cursor = finder.sync_cursor(table, cursors.get(table), columns[table]) if is_followed else None
                        cursors[table], rows[table] = cursor, cursor.rows if cursor else fetch.count_rows(reader, table)
        self._confirm()

        def read() -> Generator[tuple[Table, ColumnKey, SourceColumn], None, None]:
            for table in filter(cursors.__contains__, columns):
                with guard(), self._reader(table, columns[table]) as reader:
                    counts = dict.fromkeys(columns[table], 0)
                    whole = fetch.Whole(rows[table], memory.room_in_transit)
                    for key, piece in fetch.stream_columns(reader, table, columns[table], keeps_order, whole=whole):
                        counts[key] += len(piece.values)
                        if counts[key] >= rows[table]:  # after which the store keeps the column
                            self._confirm()
                        yield table, key, piece

        return Fetched(rows, read(), changes, cursors)

    def read_rows(
        self, table: Table, sync_cursor: object, positions: Sequence[ColumnKey], rows: range
    ) -> Mapping[ColumnKey, SourceColumn]:
        with self.guard(), self._reader(table, positions) as reader:
            if table not in self._blocks:
                self._blocks[table] = fetch.rowid_blocks(reader, table)
            columns = fetch.read_rows(reader, table, positions, self._keeps_order(), rows, self._blocks[table])
        self._confirm()
        return columns

    def can_compute(self, table: Table, key: Computed) -> bool:
        return self._may_compute(table) and GuardedNames(self.guard, self.names).computed(table, key.formula) == key

    def read_input(self, table: Table, sql: str, positions: Sequence[ColumnKey]) -> Input:
        guard = self.guard
        if results.describe(guard, sql, None).types != tuple(column.type for column in table.columns):
            raise Declined(INPUT_CHANGED)
        # An error would abort a transaction that cannot be begun again, and the whole statement may never meet it.
        if not guard.was_unused and not sql.startswith('SELECT * FROM "temp".'):
            with guard(), guard.side() as side:
                fetch.read_input(side, table, sql, positions)
        with guard():
            return fetch.read_input(guard.watched, table, sql, positions)

    def shared_name(self, table: Table) -> str | None:
        source = table.identity
        is_in_a_file = isinstance(source, StoredTable) and isinstance(source.owner, str)
        return repr(source) if is_in_a_file or isinstance(source, FileSource) else None

    def can_export(self, table: Table, may_send_secrets: bool) -> bool:
        return inventory.can_list(table)

    @contextmanager
    def export(self, table: Table, sync_cursor: object) -> Iterator[Exported]:
        assert isinstance(table.identity, FileSource)
        read = partial(fetch.read_elsewhere, table, self.signatures[table.identity], self.guard.state().settings)
        yield lambda positions, rows: partial(read, positions, rows)

    def collate(self, collation: str, values: Sequence[bytes]) -> list[bytes]:
        return lookup_tables.collate(values, collation, self.names.ask)

    def recheck(self, condition: RowCondition, literals: Sequence[Literal], rows: Sequence[int]) -> dict[int, bool]:
        source, watched = condition.table.identity, self.guard.watched
        if isinstance(source, StoredTable):
            own = self.guard.state().tokens.get(source.database, watched.writes)
            if self.tokens.get(condition.table, own) != own:  # Any write's checkpoint can renumber a table's rows.
                watched.instance.table_tokens = TableTokens()
                return {}
        with self.guard():
            query, parameters = recheck_query(condition, literals, rows, self._keeps_order())
        results.describe(self.guard, query, parameters)  # where an error leaves the transaction alive
        with self.guard(), self._reader(condition.table) as reader:
            verdicts = dict(reader.ask(query, parameters or None))
        if None in verdicts.values():
            raise Declined("A condition raises an error on one of them.")
        return verdicts

    def finish(self, query: Query, description: Description, may_read: bool) -> list[tuple[Any, ...]]:
        guard = self.guard
        if SIDE_EFFECT.search(query.sql):
            raise Declined("The rest of the statement has a side effect, which DuckDB could not undo.")
        # An error would abort a transaction that cannot be begun again, and the whole statement may never meet it.
        if not guard.was_unused:
            if may_read and self.names.has_side_effects:
                raise Declined("A user's function may have a side effect, so the rest cannot be tried out first.")
            with guard(), guard.side() as side:
                results.run(side, query)
        with guard():
            rows = results.run(guard.watched, query)
        if not description.has_types_of(guard.watched.raw.description or ()):
            raise Declined(OTHER_TYPES)
        return rows

    def _is_large_and_untouched(self, table: Table) -> bool:
        """Digests take two fifths of a load, so a large table gets them only once its database has been written to."""
        if not isinstance(table.identity, StoredTable) or self.estimator.rows(table) < LARGE_TABLE_ROWS:
            return False
        token = self.tokens[table]
        return token == (_first_tokens.get(table.identity) or _first_tokens.put(table.identity, [token]))[0]

    def _keeps_order(self) -> bool:
        return bool(self.guard.observer.setting("preserve_insertion_order"))

    @contextmanager
    def _reader(self, table: Table, keys: Sequence[ColumnKey] = ()) -> Iterator[WatchedConnection]:
        """Files lie outside transactions, and a malformed row that the caller would never reach must not abort its."""
        computed = with_formulas(keys)
        if not isinstance(table.identity, FileSource):
            if computed and not self._may_compute(table):
                raise Declined(Cause.DATABASE_VERSION("DuckDB 1.5 can compute a column only in a new transaction."))
            yield self.guard.watched
            return
        with self.guard.side() as side:
            if defined := [key.formula.sql for key in computed if key.definitions]:
                side.begin()
                listing = Listing()
                if any(routines.reach(side, listing, sql) != self.names.reach(sql) for sql in defined):
                    raise Declined("A macro over a file is temporary, or has changed since the transaction began.")
            yield side

    def _may_compute(self, table: Table) -> bool:
        """Some errors escape the TRY of DuckDB 1.5, and abort the transaction."""
        return VERSION >= (2, 0) or self.guard.was_unused or isinstance(table.identity, FileSource)

    def _confirm(self) -> None:
        if not self.is_current():
            raise Declined(Cause.CHANGED_MEANWHILE("A file changed while it was being read."))
