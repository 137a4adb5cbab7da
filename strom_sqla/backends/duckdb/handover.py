"""The device's rows as a DuckDB query.

Each column is one text parameter. Registering an Arrow table takes longer than that for all but the largest results,
and writes to the catalog.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import duckdb

from strom_sqla.backends.duckdb.quoting import identifier
from strom_sqla.backends.duckdb.watch import WatchedConnection
from strom_sqla.backends.handover import texts_of
from strom_sqla.backends.session import ColumnType, Parameters, RowsQuery
from strom_sqla.plan.types import Interval


def rows_query(names: Sequence[str], types: Sequence[ColumnType], columns: Sequence[list[Any]]) -> RowsQuery:
    parts: RowsQuery = ["(SELECT "]
    for name, column_type, column in zip(names, types, columns, strict=True):
        texts = texts_of(column, _blob, _interval)
        content = "".join(filter(None, texts))
        separator, null = itertools.islice((c for c in map(chr, itertools.count(1)) if c not in content), 2)
        packed = separator.join(["", *(null if text is None else text for text in texts)])
        parts += [
            'CAST(system.main."nullif"(unnest(system.main.string_split(',
            (packed,),
            ",",
            (separator,),
            ")[2:]),",
            (null,),
            f") AS {column_type.name}) AS {identifier(name)}",
            ",",
        ]
    return [*parts[:-1], ")"]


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
