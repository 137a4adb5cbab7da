"""The DB-API cursors that stand in for a driver's own."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

from strom_sqla.adapters.connections.blocking import ConnectionAdapter
from strom_sqla.adapters.results.arrow_types import arrow_type
from strom_sqla.backends.results import Query
from strom_sqla.router.request import ArrowType, Request, Rows

# DuckDB's ways to all the rest of a result.
WHOLE_RESULT = frozenset(
    {"fetchall", "fetchdf", "fetchnumpy", "fetch_df", "df", "pl", "torch", "tf"}
    | {"arrow", "fetch_arrow_table", "fetch_record_batch", "to_arrow_table", "to_arrow_reader"}
)
# The drivers' extensions that need a result of the driver's own.
_NEED_A_RESULT = WHOLE_RESULT | {"fetch_df_chunk", "scroll", "pgresult", "results", "set_result"}


class ResultCursor:
    """Serves the device's rows. For what only the driver can do with a result, it has the database echo those rows.

    The statement itself is never run again, since it might by then see other data.
    """

    _is_dml_count = False  # duckdb-sqlalchemy asks

    def __init__(self, rows: Rows, request: Request, adapter: ConnectionAdapter) -> None:
        self.description = rows.description
        self.rowcount = rows.rowcount
        self.columns = rows.columns
        self._replay: Callable[[ArrowType], Query] | None = rows.replay
        self._request, self._adapter, self._native = request, adapter, request.cursor
        self._unread: Iterator[tuple[Any, ...]] | None = iter(rows.rows)  # None once the driver has the result
        self._position = 0

    def fetchone(self) -> Any:
        return self._native.fetchone() if self._unread is None else next(iter(self._take(self._unread, 1)), None)

    def fetchmany(self, size: int | None = None) -> Any:
        size = getattr(self._native, "arraysize", 1) if size is None else size
        return self._native.fetchmany(size) if self._unread is None else self._take(self._unread, size)

    def fetchall(self) -> Any:
        return self._native.fetchall() if self._unread is None else self._take(self._unread, None)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.fetchone, None)

    def close(self) -> None:
        self._unread, self._replay = iter(()), None
        self._native.close()

    async def _async_soft_close(self) -> None:
        if close := getattr(self._native, "_async_soft_close", None):
            await close()

    def __getattr__(self, name: str) -> Any:
        native = self._native
        if self._unread is not None and hasattr(native, name):
            match name:
                case "statusmessage":
                    return f"SELECT {self.rowcount}"
                case "rownumber":
                    return self._position
                case "query" if hasattr(native, "mogrify"):
                    return native.mogrify(self._request.sql, self._request.parameters)
                case "nextset" if hasattr(native, "pgresult"):
                    return lambda: None
                case _ if name in _NEED_A_RESULT and self._replay:
                    self._hand_over(self._replay)
        return getattr(native, name)

    def _take(self, rows: Iterator[tuple[Any, ...]], count: int | None) -> list[tuple[Any, ...]]:
        taken = list(islice(rows, count))
        self._position += len(taken)
        return taken

    def _hand_over(self, replay: Callable[[ArrowType], Query]) -> None:
        self._adapter.replay(self._native, partial(replay, arrow_type))
        self._unread = self._replay = None
        if self._position:
            self._native.fetchmany(self._position)


class TimedCursor:
    """The driver's own cursor, which tells how long each fetch of many rows takes."""

    def __init__(self, native: Any, listener: Callable[[float], None]) -> None:
        self._native = native
        self._listener = listener

    def fetchall(self) -> Any:
        return self._timed(self._native.fetchall)

    def fetchmany(self, *size: int) -> Any:
        return self._timed(self._native.fetchmany, *size)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._native, name)
        return partial(self._timed, attribute) if name in WHOLE_RESULT else attribute

    def _timed(self, fetch: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        started = perf_counter()
        rows = fetch(*arguments, **keywords)
        self._listener(perf_counter() - started)
        return rows
