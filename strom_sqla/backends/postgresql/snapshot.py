"""Reads the rows that a statement on PostgreSQL sees."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

from strom_sqla.backends.changes import Fetched, Held, Way
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql.catalog import PostgresNames
from strom_sqla.backends.postgresql.connection.channel import Channel, Refused
from strom_sqla.backends.postgresql.connection.waiting import Waiting
from strom_sqla.backends.postgresql.drivers.protocol import Status
from strom_sqla.backends.postgresql.freshness import Bookmark, SessionState, require_definitions_in_snapshot
from strom_sqla.backends.postgresql.load import fetch, inputs, ranges, rechecks, table_scans
from strom_sqla.backends.postgresql.load.sync_cursors import SyncCursor
from strom_sqla.backends.postgresql.transactions import Transactions
from strom_sqla.backends.results import OTHER_TYPES, Description, Query
from strom_sqla.backends.snapshot import Columns, ComputationFailed, Exported, Input, LoadMemory, Snapshot
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Computed, Table, with_formulas
from strom_sqla.reasons import Cause, Reason
from strom_sqla.sql.row_conditions import RowCondition
from strom_sqla.sql.text.literals import Literal

_TRANSACTION_AGE = "SELECT pg_catalog.date_part('epoch', pg_catalog.clock_timestamp() - pg_catalog.now())::text"


@dataclass(eq=False)
class PostgresSnapshot(Snapshot):
    channel: Channel
    waiting: Waiting
    cursor: Any
    state: SessionState
    names: PostgresNames
    sources: Mapping[Table, table_scans.Source]
    bookmark: Bookmark | None

    @property
    def lineages(self) -> Mapping[Table, Hashable]:
        return {table: source.lineage for table, source in self.sources.items() if source.can_follow}

    @property
    def outlasts_statement(self) -> bool:
        return not self.state.is_read_committed

    @property
    def caveats(self) -> tuple[Reason, ...]:
        return tuple({each.stream.failure for each in self.sources.values() if each.stream and each.stream.failure})

    def scope(self, table: Table) -> Hashable:
        scope = self.sources[table].scope
        return scope and (scope, frozenset(self.state.plan_settings.items()))

    def has_log(self, table: Table) -> bool:
        return self.sources[table].has_log

    def way_to_follow(self, table: Table, sync_cursor: object) -> Way | None:
        return self.sources[table].way_to_follow(sync_cursor, self.state)

    def is_answered_by(self, sync_cursors: Mapping[Table, object]) -> bool:
        """Only a transaction keeps the locks under which the check's findings hold for a later snapshot."""
        if self.outlasts_statement or self.channel.driver.status is not Status.IN_TRANSACTION:
            return False
        seen = {
            cursor.moment.transactions if isinstance(cursor, SyncCursor) and self.way_to_follow(table, cursor) else None
            for table, cursor in sync_cursors.items()
        }
        later = seen.pop() if len(seen) == 1 else None
        return later is not None and later.follow(Transactions.of(self.state.snapshot))

    def age(self) -> float | None:
        return None if self.state.is_read_committed else float(self.channel.query_prepared(_TRANSACTION_AGE)[0][0])

    def is_current(self) -> bool:
        return bool(self.channel.query(f"SELECT {self.state.snapshot_sql}")[0][0] == self.state.snapshot)

    def fetch(self, columns: Columns, held: Mapping[Table, Held], memory: LoadMemory) -> Fetched:
        self.waiting.expect_delay()
        keys = with_formulas(
            chain(*columns.values(), *(each.positions for each in held.values() if not each.is_current))
        )
        with self._computing(keys):
            return fetch.fetch(self.channel, self.sources, columns, held, self.state, self.bookmark, memory, self.pause)

    def can_compute(self, table: Table, key: Computed) -> bool:
        return self.names.computed(table, key.formula) == key

    def read_input(self, table: Table, sql: str, positions: Sequence[ColumnKey]) -> Input:
        self.waiting.expect_delay()
        return inputs.read(self.channel, table, sql, positions)

    def read_rows(
        self, table: Table, sync_cursor: object, positions: Sequence[ColumnKey], rows: range
    ) -> Mapping[ColumnKey, SourceColumn | Unfit]:
        spans = ranges.spans_of(table, sync_cursor, rows)
        with self._computing(with_formulas(positions)):
            return ranges.read(self.channel, self.state, table, self.sources[table], positions, spans)

    def shared_name(self, table: Table) -> str | None:
        return None if self.sources[table].policies else f"{self.database} {table.identity}"

    def can_export(self, table: Table, may_send_secrets: bool) -> bool:
        return may_send_secrets and self.sources[table].is_shareable and not self.state.has_written

    def export(self, table: Table, sync_cursor: object) -> AbstractContextManager[Exported | None]:
        return ranges.export(self.channel, self.state, table, self.sources[table], sync_cursor)

    def collate(self, collation: str, values: Sequence[bytes]) -> list[bytes]:
        return table_scans.collate(self.channel, collation, values)

    def recheck(self, condition: RowCondition, literals: Sequence[Literal], rows: Sequence[int]) -> dict[int, bool]:
        return rechecks.recheck(self.channel, self.sources[condition.table].relation, condition, literals, rows)

    def finish(self, query: Query, description: Description, may_read: bool) -> list[tuple[Any, ...]]:
        with self.channel.sandbox(keeps_success=True) as driver:
            columns, rows = driver.fetch(query.sql, query.parameters, self.cursor)
            if not description.has_types_of(columns):
                raise Declined(OTHER_TYPES)
            if may_read and not self.is_current():
                raise Declined(Cause.CHANGED_MEANWHILE("The data changed before a user's function could read it."))
        return rows

    @contextmanager
    def _computing(self, keys: Sequence[Computed]) -> Iterator[None]:
        """The server runs a function as it is now, whatever the snapshot."""
        try:
            yield
        except Refused:
            if keys:
                raise ComputationFailed from None
            raise
        if defined := [key for key in keys if key.definitions]:
            if not self.state.is_read_committed:
                require_definitions_in_snapshot(self.channel, ())
            if not all(map(self.names.has_definitions_of, defined)):
                raise Declined(Cause.CHANGED_MEANWHILE("A function was replaced while its values were being read."))
