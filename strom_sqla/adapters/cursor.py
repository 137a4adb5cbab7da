"""The DB-API cursors that stand in for a driver's own."""

from collections.abc import Callable, Iterator
from itertools import islice
from time import perf_counter
from typing import Any

from strom_sqla.router.link import Rows


class ResultCursor:
    arraysize = 1

    def __init__(self, rows: Rows, native: Any, in_database: Callable[[], None]) -> None:
        self.description = rows.description
        self.rowcount = rows.rowcount
        self.columns = rows.columns
        self._rows = iter(rows.rows)
        self._native = native
        self._in_database: Callable[[], None] | None = in_database

    @property
    def connection(self) -> Any:
        return self._native.connection

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[tuple[Any, ...]]:
        return list(islice(self._rows, self.arraysize if size is None else size))

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self._rows)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self._rows

    def close(self) -> None:
        self._rows = iter(())
        self._in_database = None
        self._native.close()

    async def _async_soft_close(self) -> None:
        if close := getattr(self._native, "_async_soft_close", None):
            await close()

    def __getattr__(self, name: str) -> Any:
        """A driver's own extension, such as DuckDB's `df`, needs the driver's own result."""
        if name.startswith("_"):
            raise AttributeError(name)
        if self._in_database is not None and hasattr(self._native, name):
            in_database, self._in_database = self._in_database, None
            in_database()
        return getattr(self._native, name)


class TimedCursor:
    """The driver's own cursor, which tells how long each fetch of many rows takes."""

    def __init__(self, native: Any, listener: Callable[[float], None]) -> None:
        self._native = native
        self._listener = listener

    def fetchall(self) -> Any:
        return self._timed(self._native.fetchall)

    def fetchmany(self, *size: int) -> Any:
        return self._timed(self._native.fetchmany, *size)

    def to_arrow_table(self, *size: int) -> Any:
        return self._timed(self._native.to_arrow_table, *size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def _timed(self, fetch: Callable[..., Any], *arguments: int) -> Any:
        started = perf_counter()
        rows = fetch(*arguments)
        self._listener(perf_counter() - started)
        return rows
