"""The accelerated subclass of a native dialect: every statement passes the router on its way to the driver."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, partial
from time import perf_counter
from typing import Any, cast

from sqlalchemy import event
from sqlalchemy.engine import URL, Connection, Engine
from sqlalchemy.engine.default import DefaultDialect

from strom_sqla import options as engine_options
from strom_sqla.adapters.connections.blocking import ConnectionAdapter
from strom_sqla.adapters.connections.choice import adapter_class
from strom_sqla.adapters.dbapi.wrapping import MANY_SETS
from strom_sqla.adapters.results.cursor import ResultCursor, TimedCursor
from strom_sqla.adapters.sqlalchemy.events import Listeners
from strom_sqla.adapters.sqlalchemy.many_rows import MANY_ROWS, expect_many_rows
from strom_sqla.adapters.sqlalchemy.raw import raw_connection
from strom_sqla.options import Mode, Options, check_execution_options, is_option, read_options, with_execution_options
from strom_sqla.reasons import Cause
from strom_sqla.router.reporting.report import KEPT_REPORTS, Entry, Report
from strom_sqla.router.request import Request, Rows
from strom_sqla.router.router import Router

CAPTURE = "_strom_capture"  # an execution option: raise Captured instead of executing
ARROW_TYPE = "_strom_arrow_type"  # another: `Request.arrow_type`
_ROUTING_OPTIONS = frozenset({*engine_options.EXECUTION_OPTIONS, CAPTURE, ARROW_TYPE})
_ADAPTER = "strom_sqla.adapter"
_SECONDS_TO_FREE_A_CONNECTION = (0.05, 0.25, 1.0, None)
_REPORTS = "_strom_reports"


class Captured(Exception):
    """A statement as the router would have received it."""

    def __init__(self, request: Request) -> None:
        self.request = request


@cache
def accelerated(native: type[DefaultDialect]) -> Callable[..., "AcceleratedDialect"]:
    return type(f"Accelerated{native.__name__}", (AcceleratedDialect, native), {"supports_statement_cache": True})


def _dispose(engine: Engine) -> None:
    cast(AcceleratedDialect, engine.dialect).router.dispose()


class AcceleratedDialect(DefaultDialect):
    def __init__(self, keywords: Mapping[str, object], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._configure(read_options(keywords, {}))
        self.listeners = Listeners()
        self._keywords = keywords
        self._adapter_class = adapter_class(self.driver, self.is_async)
        self._initializing: Connection | None = None

    def _configure(self, options: Options) -> None:
        self.router = Router(options)
        self._may_bypass = options.mode is Mode.AUTO and options.accelerate

    def create_connect_args(self, url: URL) -> Any:
        self._configure(read_options(self._keywords, url.query))
        return super().create_connect_args(url.difference_update_query(filter(is_option, url.query)))

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        super().engine_created(engine)
        if not cls.is_async:
            engine.raw_connection = partial(raw_connection, engine)  # type: ignore[method-assign]
        had_events = engine._has_events
        event.listen(engine, "engine_disposed", _dispose)  # once, though this method is called twice
        engine._has_events = had_events  # The flag slows every statement, and this event does not need it.

    def connect(self, *cargs: Any, **cparams: Any) -> Any:
        """The background may hold the last connection that the server allows, so a refusal is tried again without."""
        has_given_way = False
        for pause in _SECONDS_TO_FREE_A_CONNECTION:
            try:
                connection = super().connect(*cargs, **cparams)
                break
            except Exception:
                has_given_way |= self.name == "postgresql" and self.router.give_way()
                if pause is None or not has_given_way:
                    raise
                self._adapter_class.sleep(pause)
        self._adapter_class.adopt(connection, cparams)
        return connection

    def initialize(self, connection: Connection) -> None:
        self._initializing = connection
        try:
            super().initialize(connection)
        finally:
            self._initializing = None

    def set_engine_execution_options(self, engine: Engine, opts: Mapping[str, Any]) -> None:
        check_execution_options(opts)
        super().set_engine_execution_options(engine, opts)

    def set_connection_execution_options(self, connection: Connection, opts: Mapping[str, Any]) -> None:
        check_execution_options(opts)
        super().set_connection_execution_options(connection, opts)

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        """A text that mode `auto` has found quick, or that is no query, costs only its report."""
        reasons = self.router.bypassing.get(statement) if self._may_bypass and context else None
        if reasons is None or context._is_server_side or not _ROUTING_OPTIONS.isdisjoint(context.execution_options):
            in_database = partial(super().do_execute, cursor, statement, parameters, context)
            self._route(cursor, statement, parameters, context, in_database)
            return
        started = perf_counter()
        try:
            super().do_execute(cursor, statement, parameters, context)
        finally:
            self.record(context.root_connection, bypass := (statement, reasons, perf_counter() - started))
        if self.router.is_no_longer_quick(bypass):
            adapter = self.adapter(context.root_connection)
            self.router.reconsider(Request.of(adapter, statement, parameters, self.router.options), bypass)

    def do_execute_no_params(self, cursor: Any, statement: str, context: Any = None) -> None:
        self._route(cursor, statement, None, context, partial(super().do_execute_no_params, cursor, statement, context))

    def do_executemany(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        in_database = partial(super().do_executemany, cursor, statement, parameters, context)
        self._route(cursor, statement, parameters[0], context, in_database, MANY_SETS)

    def adapter(self, connection: Connection) -> ConnectionAdapter:
        return self.adapter_of(connection.connection)

    def adapter_of(self, pooled: Any) -> ConnectionAdapter:
        adapter: ConnectionAdapter | None = pooled.info.get(_ADAPTER)
        if adapter is None:
            adapter = pooled.info[_ADAPTER] = self._adapter_class(pooled.dbapi_connection, self.loaded_dbapi.Error)
        return adapter

    def reports_of(self, connection: Connection) -> deque[Entry]:
        return getattr(connection, _REPORTS, None) or deque()

    def record(self, connection: Connection, entry: Entry) -> None:
        """Takes a finished report."""
        self.router.reports.append(entry)
        if log := getattr(connection, _REPORTS, None):
            log.append(entry)
        else:
            setattr(connection, _REPORTS, deque((entry,), KEPT_REPORTS))
        if listeners := self.listeners.dispatch.strom_report:
            listeners(connection, Report.of(entry))

    def _route(
        self,
        cursor: Any,
        statement: str,
        parameters: Any,
        context: Any,
        in_database: Callable[[], None],
        obstacle: str | None = None,
    ) -> None:
        if context is None or context.root_connection is self._initializing:
            in_database()
            return
        connection, given = context.root_connection, context.execution_options
        options, adapter = self.router.options, self.adapter(connection)
        if given:
            options = with_execution_options(options, given)
            if given.get("duckdb_arrow"):
                obstacle = Cause.CURSOR("The result is wanted as DuckDB's Arrow table.")
        rest = cursor, obstacle, given.get(ARROW_TYPE), context._is_server_side
        request = Request.of(adapter, statement, parameters, options, *rest)
        if CAPTURE in given:
            raise Captured(request._replace(cursor=None))
        report = Report(statement)
        try:
            outcome = self.router.execute(request, report, in_database)
        finally:
            self.record(connection, report)
        if isinstance(outcome, Rows):
            context.cursor = ResultCursor(outcome, request, adapter)
            if outcome.length >= MANY_ROWS:
                expect_many_rows(context)
        elif outcome:
            context.cursor = TimedCursor(cursor, outcome)
