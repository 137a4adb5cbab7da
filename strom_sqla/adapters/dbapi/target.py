"""Wrapped connections and their cursors, as the public functions use them."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

from strom_sqla.adapters.connections.blocking import ConnectionAdapter, PsycopgAdapter
from strom_sqla.adapters.dbapi.wrapping import Cursor, Wrapper
from strom_sqla.adapters.results.columns import Column, columns_of, exact_type
from strom_sqla.router.reporting.report import Entry
from strom_sqla.router.request import Request
from strom_sqla.router.router import Router

_TABLE_NAMES = """
    SELECT table_name FROM information_schema.tables
    WHERE table_type = 'BASE TABLE' AND table_catalog = current_database() AND table_schema = current_schema()
"""


class WrappedTarget(NamedTuple):
    wrapper: Wrapper

    @property
    def router(self) -> Router:
        return self.wrapper._routing.router

    @property
    def reports(self) -> deque[Entry]:
        return self.wrapper._routing.reports

    @property
    def backend(self) -> str:
        return "postgresql" if isinstance(self.wrapper._adapter, PsycopgAdapter) else "duckdb"

    @property
    def can_connect(self) -> bool:
        return True

    @contextmanager
    def connect(self, commits: bool = False) -> Iterator["OnCursor"]:
        """DuckDB's connection is its own cursor, and another would have another transaction."""
        wrapper = self.wrapper
        with nullcontext(wrapper) if isinstance(wrapper, Cursor) else closing(wrapper.cursor()) as cursor:
            yield OnCursor(cursor)


class OnCursor:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    @property
    def adapter(self) -> ConnectionAdapter:
        return self._cursor._adapter

    def request(self, statement: Any, parameters: Any) -> Request:
        return self._cursor._request(*self._as_sql(statement, parameters))._replace(cursor=None)

    def columns(self, statement: Any, parameters: Any) -> list[Column]:
        cursor = self._cursor
        cursor._arrow_type = exact_type
        try:
            cursor.execute(*self._as_sql(statement, parameters))
        finally:
            cursor._arrow_type = None
        if cursor.description is None:
            raise ValueError("The statement returns no rows.")
        cursor._has_unread_rows = False
        return columns_of(cursor._source, [column[0] for column in cursor.description], cursor.fetchall)

    def table_names(self) -> list[str]:
        self._cursor._native.execute(_TABLE_NAMES)
        return [name for (name,) in self._cursor._native.fetchall()]

    def run(self, sql: str) -> None:
        self._cursor.execute(sql)

    def _as_sql(self, statement: Any, parameters: Any) -> tuple[str, Any]:
        if not isinstance(statement, str):
            raise TypeError(f"Without an engine, a statement must be SQL text, and not a {type(statement).__name__}.")
        return statement, parameters
