"""PEP 249 connections and cursors around a driver's own. Whatever they do not define is the driver's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, Self

from strom_sqla.adapters.cursor import TimedCursor
from strom_sqla.adapters.drivers import DriverLink, link_class
from strom_sqla.options import Mode, read_option, read_options
from strom_sqla.recent import Recent
from strom_sqla.router.dispatch import Dispatcher
from strom_sqla.router.link import Request, Rows
from strom_sqla.router.report import Report, ReportLog
from strom_sqla.router.routing import Router

_PLAIN_CURSORS = {"psycopg.Cursor", "psycopg2.extensions.cursor"}
# The drivers' extensions that need a result of the driver's own.
_OF_THE_RESULT = frozenset(
    {"fetchdf", "fetchnumpy", "fetch_df", "fetch_df_chunk", "df", "pl", "torch", "tf"}
    | {"arrow", "fetch_arrow_table", "fetch_record_batch", "to_arrow_table", "to_arrow_reader"}
    | {"scroll", "nextset", "rownumber", "statusmessage", "pgresult", "query", "results", "set_result"}
)
_KEPT_TEXTS = 1000
MANY_SETS = "It has many sets of parameters."


def wrapped(connection: Any, options: Mapping[str, object]) -> Any:
    for name, value in options.items():
        read_option(name, value)
    routing = Routing(Dispatcher(Router(read_options(options, {}))))
    kinds = {_kind(base) for base in type(connection).__mro__}
    if kinds & {"psycopg.Connection", "psycopg2.extensions.connection"}:
        driver = "psycopg" if "psycopg.Connection" in kinds else "psycopg2"
        return PostgresConnection(connection, link_class(driver, False)(connection, connection.Error), routing)
    if "_duckdb.DuckDBPyConnection" in kinds:
        from strom_sqla.adapters.wrapped_duckdb import DuckDBConnection

        return DuckDBConnection(connection, routing)
    raise TypeError(f"wrap takes a blocking DuckDB, psycopg or psycopg2 connection, not {type(connection).__name__}.")


def _kind(of: type) -> str:
    return f"{of.__module__}.{of.__qualname__}"


class Routing:
    """What a wrapped connection shares with its cursors."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.reports = ReportLog()
        self.wanted_natively: Recent[bool] = Recent(_KEPT_TEXTS)  # by text

    def execute(
        self, link: DriverLink, sql: str, parameters: Any, obstacle: str | None, run: Callable[[], None]
    ) -> Any:
        options, report = self.dispatcher.router.options, Report(sql)
        if self.wanted_natively.get(sql):
            obstacle = obstacle or "The result is wanted through one of the driver's own methods."
        mode, accelerate, staleness = options.mode, options.accelerate, options.max_staleness
        request = Request(
            link, sql, parameters, mode, options.verify, obstacle, accelerate, mode is not Mode.AUTO, staleness
        )
        try:
            return self.dispatcher.execute(request, report, run)
        finally:
            self.dispatcher.router.reports.append(report)
            self.reports.append(report)


class Wrapper:
    """Its own attributes start with an underscore. All others are read from and written to the driver's object."""

    def __init__(self, native: Any, link: DriverLink, routing: Routing) -> None:
        self._native, self._link, self._routing = native, link, routing

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._native, name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value) if name.startswith("_") else setattr(self._native, name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


class Cursor(Wrapper):
    def __init__(self, native: Any, link: DriverLink, routing: Routing) -> None:
        super().__init__(native, link, routing)
        self._forget()

    def __getattr__(self, name: str) -> Any:
        if self._rows is not None and name in ("description", "rowcount"):
            return getattr(self._rows, name)
        if self._rows is not None and name in _OF_THE_RESULT and hasattr(self._native, name):
            self._hand_over()
        return super().__getattr__(name)

    def fetchone(self) -> Any:
        return self._source.fetchone() if self._rows is None else next(iter(self._take(1)), None)

    def fetchmany(self, size: int | None = None) -> Any:
        size = getattr(self._native, "arraysize", 1) if size is None else size
        return self._source.fetchmany(size) if self._rows is None else self._take(size)

    def fetchall(self) -> Any:
        return self._source.fetchall() if self._rows is None else self._take(None)

    def close(self) -> None:
        self._forget()
        self._native.close()

    def _forget(self) -> None:
        self._rows: Rows | None = None  # the device's
        self._unread: Iterator[Any] = iter(())
        self._position = 0
        self._source = self._native

    def _take(self, count: int | None) -> list[Any]:
        taken = list(islice(self._unread, count))
        self._position += len(taken)
        return taken

    def _route(self, query: Any, parameters: Any, obstacle: str | None, run: Callable[[], None]) -> None:
        self._forget()
        if not isinstance(query, str):
            query = ""  # so the database runs it
        outcome = self._routing.execute(self._link, query, parameters, obstacle, run)
        if isinstance(outcome, Rows):
            self._rows, self._unread, self._sql, self._run = outcome, iter(outcome.rows), query, run
        elif outcome:
            self._source = TimedCursor(self._native, outcome)

    def _hand_over(self) -> None:
        """Has the database run the statement after all, and at once from now on."""
        position = self._position
        self._forget()
        self._routing.wanted_natively.put(self._sql, True)
        self._run()
        if position:
            self._native.fetchmany(position)


class PostgresCursor(Cursor):
    def __init__(self, native: Any, connection: PostgresConnection) -> None:
        super().__init__(native, connection._link, connection._routing)
        self._connection = connection
        self._chains = hasattr(native, "pgresult")  # psycopg 3's `execute` returns the cursor

    @property
    def connection(self) -> PostgresConnection:
        return self._connection

    def execute(self, query: Any, params: Any = None, **keywords: Any) -> Self | None:
        params = keywords.pop("vars", params)  # psycopg2's name
        run = partial(self._native.execute, query, params, **keywords)
        if self._native.closed or self._connection.closed:
            self._forget()
            run()
        else:
            self._route(query, params, self._obstacle(keywords), run)
        return self if self._chains else None

    def executemany(self, query: Any, *arguments: Any, **keywords: Any) -> None:
        run = partial(self._native.executemany, query, *arguments, **keywords)
        self._route(query, None, MANY_SETS, run)

    def __getattr__(self, name: str) -> Any:
        if name in ("callproc", "copy", "stream", "copy_from", "copy_to", "copy_expert"):
            self._forget()
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._native) if self._rows is None else self

    def __next__(self) -> Any:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def _obstacle(self, keywords: Mapping[str, Any]) -> str | None:
        native = self._native
        if getattr(native, "name", None):
            return "The result is wanted through a server-side cursor."
        factories = (getattr(each, "row_factory", None) for each in (native, self._connection._native))
        has_tuples = all(factory is None or getattr(factory, "__name__", "") == "tuple_row" for factory in factories)
        if (
            _kind(type(native)) not in _PLAIN_CURSORS
            or not has_tuples
            or keywords.get("binary")
            or getattr(native, "format", 0)
        ):
            return "The result is wanted through a cursor class, a row factory or a format of your own."
        return None


class PostgresConnection(Wrapper):
    def cursor(self, *arguments: Any, **keywords: Any) -> PostgresCursor:
        return PostgresCursor(self._native.cursor(*arguments, **keywords), self)

    def execute(self, query: Any, params: Any = None, **keywords: Any) -> PostgresCursor:
        cursor = self.cursor()
        cursor.execute(query, params, **keywords)
        return cursor

    def close(self) -> None:
        self._routing.dispatcher.dispose()
        self._native.close()

    def __enter__(self) -> Self:
        self._native.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._native.__exit__(*exception)  # psycopg closes the connection, and psycopg2 only ends the transaction
        if self._native.closed:
            self._routing.dispatcher.dispose()
