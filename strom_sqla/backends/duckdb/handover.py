"""The device's rows as a DuckDB query: an `unnest` of one list for each column, or a scan of an Arrow table."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa

from strom_sqla.backends.duckdb.quoting import identifier
from strom_sqla.backends.duckdb.watch import WatchedConnection
from strom_sqla.backends.handover import quoted_items, texts_of
from strom_sqla.backends.session import ColumnType, Parameters, RowsQuery
from strom_sqla.plan.types import Interval

MOST_LISTED_ROWS = 1000  # Up to about here, a scan of an Arrow table takes longer than a cast of a list.
ARROW_SETTINGS = ("python_enable_replacements", "enable_external_access")


def listed_query(names: Sequence[str], types: Sequence[ColumnType], columns: Sequence[list[Any]]) -> RowsQuery:
    parts: RowsQuery = ["(SELECT "]
    for name, column_type, column in zip(names, types, columns, strict=True):
        listed = f"[{quoted_items(texts_of(column, _blob, _interval))}]"
        parts += ["CAST(unnest(CAST(", (listed,), f" AS VARCHAR[])) AS {column_type.name}) AS {identifier(name)}", ","]
    return [*parts[:-1], ")"]


def arrow_table(columns: Sequence[list[Any]]) -> pa.Table:
    arrays = [pa.array(texts_of(column, _blob, _interval), pa.large_string()) for column in columns]
    return pa.table(arrays, [f"c{number}" for number in range(len(arrays))])


def arrow_query(names: Sequence[str], types: Sequence[ColumnType]) -> RowsQuery:
    selected = (f"CAST(c{at} AS {types[at].name}) AS {identifier(name)}" for at, name in enumerate(names))
    return [f"(SELECT {', '.join(selected)} FROM strom_arrow_table)"]


def run(watched: WatchedConnection, sql: str, parameters: Parameters, table: pa.Table | None) -> list[Any]:
    """DuckDB finds the table among its caller's variables. Registering it would write to the catalog."""

    def execute(strom_arrow_table: pa.Table | None = table) -> list[Any]:
        return watched.raw.execute(sql, parameters).fetchall()

    return watched.count(execute)


def own_error(watched: WatchedConnection, error: Exception, sql: str, parameters: Parameters) -> Exception:
    """`error` has aborted the caller's transaction, and its message may quote our statement instead of theirs.

    That transaction can only be rolled back, so another, aborted by their own statement, can stand in for it.
    """
    cause, quotes, _ = str(error).partition("\n\nLINE ")
    if not quotes:
        return error
    watched.rollback()
    watched.begin()
    try:
        watched.execute(sql, parameters).fetchall()
    except duckdb.Error as own:
        if str(own).startswith(cause):
            return own
    with suppress(duckdb.Error):  # What failed was a row that only the lost transaction saw.
        watched.execute("SELECT system.main.error('')").fetchall()
    return type(error)(cause)


def _blob(value: bytes) -> str:
    return "".join(map("\\x{:02x}".format, value))


def _interval(value: Interval) -> str:
    return f"{value.months} months {value.days} days {value.microseconds} microseconds"
