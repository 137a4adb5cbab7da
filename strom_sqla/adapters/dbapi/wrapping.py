"""PEP 249 connections and cursors around a driver's own. Whatever they do not define is the driver's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from strom_sqla.adapters.connections.blocking import ConnectionAdapter
from strom_sqla.adapters.results.cursor import ResultCursor, TimedCursor
from strom_sqla.reasons import Cause
from strom_sqla.router.reporting.report import Entry, Report, ReportLog
from strom_sqla.router.request import ArrowType, Outcome, Request, Rows
from strom_sqla.router.router import FetchListener, Router

MANY_SETS = Cause.MANY_PARAMETERS("It has many sets of parameters.")


class Routing:
    """What a wrapped connection shares with its cursors."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self.reports = ReportLog()

    def execute(self, request: Request, run: Callable[[], object]) -> Rows | FetchListener | None:
        """`run` has the database execute the statement."""
        report = Report(request.sql)
        try:
            return self.router.execute(request, report, run)
        finally:
            self.record(report)

    def record(self, entry: Entry) -> None:
        self.router.reports.append(entry)
        self.reports.append(entry)


class Wrapper:
    """Passes for the driver's object. All attributes but its own few are read from and written to that."""

    _OWN = frozenset({"_native", "_adapter", "_routing", "_source", "_connection", "_arrow_type", "_has_unread_rows"})

    def __init__(self, native: Any, adapter: ConnectionAdapter, routing: Routing) -> None:
        self._native, self._adapter, self._routing = native, adapter, routing
        self._source = native  # what holds the last statement's result

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self._native)

    def __getattr__(self, name: str) -> Any:
        if name in Wrapper._OWN:
            raise AttributeError(name)
        return getattr(self._source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value) if name in Wrapper._OWN else setattr(self._native, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._native)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


class Cursor(Wrapper):
    _arrow_type: ArrowType | None = None  # as `Request.arrow_type`, for its next statements

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetchone, None)

    def close(self) -> None:
        self._source = self._native
        self._native.close()

    def _request(self, sql: str, parameters: Any, obstacle: str | None = None) -> Request:
        options = self._routing.router.options
        return Request.of(self._adapter, sql, parameters, options, self._native, obstacle, self._arrow_type)

    def _route(self, request: Request, run: Callable[[], Outcome]) -> Outcome | None:
        """Returns what `run` did, if the database had the statement."""
        outcomes: list[Outcome] = []
        self._source = self._native
        outcome = self._routing.execute(request, lambda: outcomes.append(run()))
        if isinstance(outcome, Rows):
            self._source = ResultCursor(outcome, request, self._adapter)
        elif outcome:
            self._source = TimedCursor(self._native, outcome)
        return outcomes[0] if outcomes else None
