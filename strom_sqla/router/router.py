"""Takes each statement of one engine, sends it to the device or to the database, and reports which and why."""

import math
import re
from collections.abc import Callable, Hashable
from functools import partial
from time import monotonic, perf_counter

from strom_sqla import store
from strom_sqla.backends import followers
from strom_sqla.backends.session import TransactionLost
from strom_sqla.device import OutOfMemory
from strom_sqla.errors import Declined
from strom_sqla.options import Mode, Options
from strom_sqla.reasons import Cause, Reason
from strom_sqla.router.automatic import Automatic, Passed, Routed, automatic_for
from strom_sqla.router.enclosing import Enclosing
from strom_sqla.router.executor import Executor, Gate
from strom_sqla.router.fallback import as_declined, refuse
from strom_sqla.router.policy import history
from strom_sqla.router.reporting.journal import Journal
from strom_sqla.router.reporting.report import Bypass, Report
from strom_sqla.router.request import Adapter, Request, Rows
from strom_sqla.sql.text import lexer

_KEPT_TEXTS = 2048
_LONGEST_KEPT_TEXT = 4000
_FETCH_SECONDS = 1.0
_REFRESH_SHARE = 0.5  # of strom_max_staleness, at which a refresh starts
_WAITS_FOR_READERS = re.compile(r"(^|;)\s*(alter|drop|truncate|lock|vacuum|cluster|refresh|reindex)\b", re.I)

FetchListener = Callable[[float], None]  # is told how long each fetch of a statement's rows took


class Router:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.executor = Executor(options)
        self.reports = Journal()
        self.automatics: dict[Hashable, Automatic] = {}  # by database
        # The reasons of texts that mode `auto` need not look at again, until a run of one `is_no_longer_quick`.
        self.bypassing: dict[str, tuple[Reason, ...]] = {}

    def execute(
        self, request: Request, report: Report, in_database: Callable[[], object]
    ) -> Rows | FetchListener | None:
        """Returns the device's rows, or calls `in_database`. Fills in the report either way."""
        if request.fingerprint.may_enclose and (enclosing := Enclosing.of(request)):
            outcome = self.execute(enclosing.query, report, in_database)
            if isinstance(outcome, Rows):
                started = perf_counter()
                enclosing.finish(outcome, report)
                report.timings["total"] += perf_counter() - started
            return None
        started = perf_counter()
        try:
            if request.options.mode is not Mode.AUTO:
                if isinstance(rows := self._try_device(report, request), Rows):
                    return rows
            elif reasons := self._never_on_device(request):
                report.reasons = list(reasons)
            else:
                return self._choose(request, report, in_database)
            _time(in_database, report)
            return None
        except TransactionLost as lost:
            report.fall_back([Cause.DATABASE_ERROR("The database raised an error.")])
            raise lost.error from None
        finally:
            report.timings["total"] = perf_counter() - started

    def automatic(self, adapter: Adapter) -> Automatic:
        database = adapter.database
        return self.automatics.get(database) or self.automatics.setdefault(
            database, automatic_for(database, self.options)
        )

    def bypass_as(self, template: str, text: str) -> None:
        """If this text may bypass the router, so may all that a driver makes from its template."""
        if template != text and (reasons := self.bypassing.pop(text, None)):
            self._let_bypass(template, reasons)

    @staticmethod
    def is_no_longer_quick(bypass: Bypass) -> bool:
        _, reasons, seconds = bypass
        return seconds >= history.QUICK_SECONDS and reasons[0] is history.QUICK

    def reconsider(self, request: Request, bypass: Bypass) -> None:
        text, _, seconds = bypass
        self.bypassing.pop(text, None)
        automatic = self.automatic(request.adapter)
        passed = Passed(automatic.workload.history(request.fingerprint.pieces), (), request.literals)
        try:
            automatic.ran_in_database(self.executor, request, passed, seconds)
        except TransactionLost as lost:
            raise lost.error from None

    def give_way(self) -> bool:
        """Ends the background's connections to this engine's databases. Returns whether there may have been any."""
        busy = [each for each in list(self.automatics.values()) if each.background.jobs]
        for automatic in busy:
            automatic.disconnect()
        return bool(busy)

    def dispose(self) -> None:
        for automatic in list(self.automatics.values()):
            automatic.dispose(self.executor)
        followers.release(self.executor)
        self.executor.stale.clear()
        store.tables.drop_ended()
        if self.options.memory_limit is not None or self.options.host_memory_limit is not None:
            self.executor.device.release()

    def _try_device(self, report: Report, request: Request, gate: Gate | None = None) -> Rows | Declined:
        try:
            rows = request.adapter.aside(partial(self.executor.execute, request, report, gate))
        except Exception as error:
            declined = as_declined(error).with_traceback(None)
        else:
            if report.age > request.options.max_staleness * _REFRESH_SHARE:
                self.automatic(request.adapter).prepare(self.executor, request.with_options(mode=Mode.ALWAYS))
            return rows
        report.fall_back(declined.reasons)
        if isinstance(declined, OutOfMemory):
            self.executor.stale.clear()
        if request.options.mode is Mode.STRICT:
            request.adapter.aside(partial(refuse, request, declined.reasons))
        return declined

    def _never_on_device(self, request: Request) -> tuple[Reason, ...]:
        """Returns the reasons that mode `auto` finds without a history."""
        fingerprint = request.fingerprint
        reasons = tuple(map(Cause.UNSUPPORTED, fingerprint.reasons or filter(None, [request.obstacle])))
        if not fingerprint.is_select:
            if _WAITS_FOR_READERS.search(lexer.masked(request.sql[:_LONGEST_KEPT_TEXT])):
                self.give_way()
            elif request.options.accelerate:
                self._let_bypass(request.sql, reasons)
        elif not reasons and self.executor.device.is_in_doubt:
            try:
                request.adapter.aside(partial(self.executor.admit, request))
            except Declined as declined:
                return declined.reasons
        return reasons

    def _choose(
        self, request: Request, report: Report, in_database: Callable[[], object]
    ) -> Rows | FetchListener | None:
        automatic = self.automatic(request.adapter)
        automatic.pacer.busy_until = math.inf
        try:
            outcome = automatic.route(self.executor, request, report, partial(self._try_device, report))
            if isinstance(outcome, Routed):
                self.reports.saved_seconds += outcome.saved_seconds
                return outcome.rows
            report.reasons = list(outcome.reasons)
            seconds = _time(in_database, report)
        finally:
            automatic.pacer.busy_until = monotonic()
        if request.adapter.works_while_fetching:
            automatic.pacer.busy_until += _FETCH_SECONDS  # unless a fetch ends sooner
        listener = automatic.ran_in_database(self.executor, request, outcome, seconds)
        if (
            outcome.reasons[0] is history.QUICK
            and seconds < history.QUICK_SECONDS
            and not outcome.history.device_seconds
        ):
            self._let_bypass(request.sql, outcome.reasons)
        return listener if request.adapter.works_while_fetching or request.is_streamed else None

    def _let_bypass(self, text: str, reasons: tuple[Reason, ...]) -> None:
        if len(self.bypassing) >= _KEPT_TEXTS:
            self.bypassing.clear()
        if len(text) <= _LONGEST_KEPT_TEXT:
            self.bypassing[text] = reasons


def _time(in_database: Callable[[], object], report: Report) -> float:
    started = perf_counter()
    in_database()
    seconds = report.timings["database"] = perf_counter() - started
    return seconds
