"""The binder's catalog for one statement on DuckDB. Every question runs under the statement's guard."""

import re
from contextlib import suppress

from strom_sqla.backends.duckdb import results
from strom_sqla.backends.duckdb.catalog import DuckDBNames
from strom_sqla.backends.duckdb.dialect.types import sql_of, sql_type_of
from strom_sqla.backends.duckdb.guard import Guard
from strom_sqla.backends.duckdb.load.fetch import tried
from strom_sqla.backends.routines import Stability, digest
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Computed, Formula, Table, TableColumn
from strom_sqla.plan.types import TIMESTAMP_NS, Kind, SqlType
from strom_sqla.sql.printing import identifier

# Other table functions may write, or read what is not in the transaction.
_SERIES = re.compile(r'SELECT \* FROM "(range|generate_series|unnest|repeat|json_each|json_tree)"')


class GuardedNames:
    def __init__(self, guard: Guard, names: DuckDBNames) -> None:
        self._guard, self._known = guard, names.described
        self.relation = guard.around(names.relation)
        self.file = guard.around(names.file)
        self.is_builtin = guard.around(names.is_builtin)
        self.named_type = guard.around(names.named_type)
        self.ask = names.ask
        self._reach = guard.around(names.reach)

    def computed(self, table: Table, formula: Formula) -> Computed | None:
        reach, state = self._reach(formula.sql), self._guard.state()
        if reach.stability is not Stability.FIXED:
            return None
        # WHERE takes no aggregate or set, and TRY nothing volatile.
        columns = self._describe(
            f"SELECT {formula.sql} FROM {_no_row(table, formula)} WHERE {tried(formula.sql)} IS NULL"
        )
        if columns is None or len(columns) != 1:
            return None
        found = columns[0].type
        found = SqlType(Kind.TEXT, name=found.name, equals_as_text=True) if found == TIMESTAMP_NS else found
        definitions = reach.definitions and digest([reach.definitions, state.default_database, state.search_path])
        return Computed(formula.name, found, formula, digest(sorted(map(repr, state.settings.items()))), definitions)

    def is_strict(self, table: Table, formula: Formula) -> bool:
        with self._guard():
            [(value,)] = self._guard.watched.ask(
                f"SELECT {tried(f'({formula.sql}) IS NULL')} FROM {_no_row(table, formula)}"
            )
        return bool(value == {"value": True})

    def stable_type(self, sql: str) -> SqlType | None:
        if self._reach(sql).stability is Stability.VOLATILE:
            return None
        columns = self._describe(f"SELECT {sql} WHERE {tried(sql)} IS NULL")
        return columns[0].type if columns and len(columns) == 1 else None

    def input_columns(self, sql: str) -> tuple[TableColumn, ...] | None:
        reach = self._reach(sql)
        is_known = _SERIES.match(sql) or reach.definitions or sql.startswith("WITH")
        return self._describe(sql) if is_known and reach.stability > Stability.VOLATILE else None

    def is_scalar(self, sql: str) -> bool:
        reach = self._reach(sql)
        return reach.is_scalar and reach.stability > Stability.VOLATILE

    def _describe(self, sql: str) -> tuple[TableColumn, ...] | None:
        if sql not in self._known:
            self._known[sql] = None
            with suppress(Declined):
                described = results.describe(self._guard, sql, None).cursor_description
                self._known[sql] = tuple(TableColumn(name, sql_type_of(code)) for name, code, *_ in described)
        return self._known[sql]


def _no_row(table: Table, formula: Formula) -> str:
    """A row of NULLs with the types of the table's columns. Unlike the table, it takes no look at a file."""
    columns = (table.columns[position] for position in formula.reads)
    nulls = ", ".join(f"unnest([CAST(NULL AS {sql_of(each.type)})]) AS {identifier(each.name)}" for each in columns)
    return f"(SELECT {nulls}) AS source"
