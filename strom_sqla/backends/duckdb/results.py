"""Describes results, and gives the device's rows as DuckDB's values or as a query over lists or an Arrow table."""

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa

from strom_sqla.backends.duckdb import files
from strom_sqla.backends.duckdb.connection.watch import Scope, WatchedConnection
from strom_sqla.backends.duckdb.dialect.quoting import identifier
from strom_sqla.backends.duckdb.dialect.settings import VERSION, select_list
from strom_sqla.backends.duckdb.dialect.types import converter_for, result_type_of
from strom_sqla.backends.duckdb.guard import Guard
from strom_sqla.backends.results import ColumnType, Converter, Description, Parameters, Query, RowsQuery
from strom_sqla.backends.value_texts import quoted_items, texts_of
from strom_sqla.plan.types import Interval

MOST_LISTED_ROWS = 1000  # Up to about here, a scan of an Arrow table takes longer than a cast of a list.
_ARROW_SETTINGS = select_list(["python_enable_replacements", "enable_external_access", "preserve_insertion_order"])
_VARIABLE = "strom_arrow_table"  # DuckDB finds it among its caller's. Registering it would write to the catalog.


def describe(guard: Guard, sql: str, parameters: Parameters) -> Description:
    guard.state()
    watched, query = guard.watched, f"DESCRIBE {sql}"
    with guard():
        # In each version, this is the way on which a binder's error leaves the transaction alive.
        if VERSION >= (2, 0):
            if not guard.was_unused:  # a parser's error would not
                files.parse(watched, sql)
            rows = watched.count(lambda: watched.raw.sql(query, params=parameters or None).fetchall())
        else:
            rows = watched.ask(query, parameters or None)
        columns = [(row[0], watched.raw.sqltype(row[1]), None, None, None, None, None) for row in rows]
    return Description(tuple(each[0] for each in columns), tuple(result_type_of(each[1]) for each in columns), columns)


class DuckDBResults(NamedTuple):
    guard: Guard

    def converters(self, description: Description) -> list[Converter | None]:
        return list(map(converter_for, description.types, repeat(self.guard.time_zone)))

    def rowcount(self, rows: int) -> int:
        return -1

    def column_types(self, sql: str, parameters: Parameters, description: Description) -> list[ColumnType]:
        return [ColumnType(str(column[1])) for column in description.cursor_description]

    def rows_query(self, names: Sequence[str], types: Sequence[ColumnType], columns: Sequence[Any]) -> RowsQuery:
        with self.guard():
            return _rows_query(self.guard.watched, names, types, columns)

    def replay_query(self, description: Description, columns: Sequence[Any]) -> Query:
        types = self.column_types("", None, description)
        parts, variables = _rows_query(self.guard.watched, description.names, types, columns)
        sql = "".join(part if isinstance(part, str) else "?" for part in parts)
        return Query(sql, [part[0] for part in parts if not isinstance(part, str)], variables)


def _rows_query(
    watched: WatchedConnection, names: Sequence[str], types: Sequence[ColumnType], columns: Sequence[Any]
) -> RowsQuery:
    """Each column is a list of values or an Arrow array."""
    if len(columns[0]) > MOST_LISTED_ROWS and all(watched.ask(f"SELECT {_ARROW_SETTINGS}")[0]):
        arrays = [pa.array(_texts(each), pa.large_string()) if isinstance(each, list) else each for each in columns]
        selected = (f"CAST(c{at} AS {types[at].name}) AS {identifier(name)}" for at, name in enumerate(names))
        table = pa.table(arrays, [f"c{at}" for at in range(len(arrays))])
        return RowsQuery([f"(SELECT {', '.join(selected)} FROM {_VARIABLE})"], {_VARIABLE: table})
    parts: list[str | tuple[str]] = ["(SELECT "]
    for name, column_type, column in zip(names, types, columns, strict=True):
        listed = f"[{quoted_items(_texts(column if isinstance(column, list) else column.to_pylist()))}]"
        parts += ["CAST(unnest(CAST(", (listed,), f" AS VARCHAR[])) AS {column_type.name}) AS {identifier(name)}", ","]
    return RowsQuery([*parts[:-1], ")"])


def run(watched: WatchedConnection, query: Query) -> list[Any]:
    execute = partial(watched.raw.execute, query.sql, query.parameters)
    return watched.count(lambda: Scope({}, query.variables).call(execute).fetchall())


def _texts(column: Sequence[Any]) -> list[str | None]:
    return texts_of(column, _blob, _interval)


def _blob(value: bytes) -> str:
    return "".join(map("\\x{:02x}".format, value))


def _interval(value: Interval) -> str:
    return f"{value.months} months {value.days} days {value.microseconds} microseconds"
