"""A wrapped DuckDB connection. Its cursors also have what PEP 249 asks for and DuckDB's own lack."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Self

from strom_sqla.adapters.drivers import BareDuckDBLink
from strom_sqla.adapters.wrapping import MANY_SETS, Cursor, Routing
from strom_sqla.backends.duckdb.dbapi import ERRORS, NoResult, TransactionError, gives_only_a_count


class DuckDBConnection(Cursor):
    """As in DuckDB's own driver, a connection is its own cursor, and `cursor` makes another connection."""

    def __init__(self, native: Any, routing: Routing) -> None:
        link = BareDuckDBLink(native)
        super().__init__(link.watched, link, routing)
        self._is_closed = False

    def __getattr__(self, name: str) -> Any:
        return ERRORS.get(name) or super().__getattr__(name)

    def cursor(self) -> DuckDBCursor:
        return DuckDBCursor(self._native.cursor(), self)

    def duplicate(self) -> DuckDBCursor:
        return self.cursor()

    def execute(self, query: Any, parameters: Any = None) -> Self:
        run = partial(self._native.execute, query, parameters)
        run() if self._is_closed else self._route(query, parameters, None, run)
        return self

    def executemany(self, query: Any, parameters: Any = None) -> Self:
        self._route(query, None, MANY_SETS, partial(self._native.executemany, query, parameters))
        return self

    def rollback(self) -> Self:
        with suppress(TransactionError):  # There was nothing to undo.
            self._native.rollback()
        return self

    def close(self) -> None:
        self._is_closed = True
        if not isinstance(self, DuckDBCursor):
            self._routing.dispatcher.dispose()
        super().close()


class DuckDBCursor(DuckDBConnection):
    """DuckDB answers a write with a row that holds a count. Here that is `rowcount`, and there are no rows."""

    arraysize = 1
    _count: int | None

    def __init__(self, native: Any, connection: DuckDBConnection) -> None:
        super().__init__(native, connection._routing)
        self._connection = connection

    @property
    def connection(self) -> DuckDBConnection:
        return self._connection

    def __getattr__(self, name: str) -> Any:
        if self._count is not None and name in ("description", "rowcount"):
            return self._count if name == "rowcount" else None
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value) if name == "arraysize" else super().__setattr__(name, value)

    def execute(self, query: Any, parameters: Any = None) -> Self:
        super().execute(query, parameters)
        if self._rows is None and gives_only_a_count(self._native, query):
            self._count = next((count for (count,) in self._native.fetchall()), -1)
        return self

    def executemany(self, query: Any, parameters: Any = None) -> Self:
        super().executemany(query, parameters)
        if gives_only_a_count(self._native, query):
            self._count = self._native.rowcount
        return self

    def fetchone(self) -> Any:
        self._require_rows()
        return super().fetchone()

    def fetchmany(self, size: int | None = None) -> Any:
        self._require_rows()
        return super().fetchmany(self.arraysize if size is None else size)

    def fetchall(self) -> Any:
        self._require_rows()
        return super().fetchall()

    def __iter__(self) -> Any:
        return iter(self.fetchone, None)

    def setinputsizes(self, sizes: object) -> None:
        pass

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        pass

    def _forget(self) -> None:
        super()._forget()
        self._count = None

    def _require_rows(self) -> None:
        if self._count is not None:
            raise NoResult("The last statement gave no rows.")
