"""Readies one statement for the device on a connection of its own: plans, loads if that pays, builds and times it."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from time import perf_counter

from strom_sqla.backends.session import BackgroundConnection, TransactionLost
from strom_sqla.device import CompilerUnavailable
from strom_sqla.errors import Declined
from strom_sqla.execution import Execution, NeedsDatabase, Result, Shortfall
from strom_sqla.options import Mode
from strom_sqla.reasons import Cause
from strom_sqla.router.background.pacing import Pacer
from strom_sqla.router.executor import Executor, Gate
from strom_sqla.router.fallback import log_internal_error
from strom_sqla.router.gates import LoadGate, NeedsDevice, NotYet
from strom_sqla.router.policy import costs
from strom_sqla.router.policy.workload import Workload
from strom_sqla.router.reporting.report import Report
from strom_sqla.router.request import Patience, Replanned, Request
from strom_sqla.router.run import retries
from strom_sqla.router.run.invocation import Invocation

_TRIALS = 3
_CLOSING_PATIENCE = 4  # times what its tables have cost in the database
_HOPELESS = 2  # times the database's time
_SHARED_SLOWDOWN = 2  # of a trial on the cores on which the database is answering a statement
_INTERRUPTED = Cause.NOT_READY("Its preparation in the background was interrupted.")


class Preparation:
    """A job for the background. It never uses the caller's connection."""

    def __init__(
        self, executor: Executor, request: Request, connection: BackgroundConnection, workload: Workload, pacer: Pacer
    ) -> None:
        self.executor = executor
        self.has_loaded = self._is_disposed = False
        self.lingers = workload.has_brief_connections
        self._request = request._replace(
            parameters=copy(request.parameters), patience=Patience.LOAD, reuses_stale=False, cursor=None
        )
        self._connection, self._workload, self._pacer = connection, workload, pacer
        self._history = workload.history(request.fingerprint.pieces)
        self._is_cancelled = False
        if self.lingers:
            spent = max([self._history.spent, *(table.spent for table in self._history.tables or ())])
            connection.linger(_CLOSING_PATIENCE * spent)
        self._worked = 0.0
        self._is_ready: Callable[[], bool] = lambda: True
        self._steps = self._prepare()

    @property
    def urgency(self) -> float | None:
        """Trials come first, since they are short and put kernels to use, and then the loads of the slowest."""
        if self._is_cancelled or (self._connection.is_interrupted and not self.has_loaded):
            return math.inf
        if self.has_loaded:
            return math.inf if self._is_ready() else None
        return None if self._pacer.is_resting and not self.lingers else self._history.spent

    @property
    def is_orphaned(self) -> bool:
        return self._is_disposed or self._connection.has_lost_caller

    def lose_engine(self) -> None:
        self._is_disposed = True
        if not self.lingers:
            self.disconnect()

    def disconnect(self) -> None:
        self._connection.interrupt()

    def cancel(self) -> None:
        self._is_cancelled = True
        self.disconnect()

    def run(self) -> bool:
        started, seen = perf_counter(), self._history
        try:
            with self._pacer.step(may_build=not self.has_loaded):
                self._pause(0)
                self._is_ready = next(self._steps)
            self._worked += perf_counter() - started
            return True
        except StopIteration:
            pass
        except NotYet as not_yet:
            seen.put_off(not_yet.seconds, not_yet.reasons, not_yet.prices)
        except Exception as error:
            seconds = self._worked + perf_counter() - started
            if self._connection.is_interrupted or isinstance(error, TransactionLost):
                seen.put_off(0.0 if self._connection.is_interrupted else seconds, (_INTERRUPTED,), {})
                self._workload.orphans += self.is_orphaned
            elif isinstance(error, CompilerUnavailable):
                seen.put_off(seconds, error.reasons, {})
            else:
                reasons = error.reasons if isinstance(error, Declined) else (log_internal_error(error),)
                seen.refused(seconds, reasons, self._request.literals)
        self._steps.close()
        self.disconnect()
        return False

    def _prepare(self) -> Generator[Callable[[], bool], None, None]:
        """Yields what it waits for. Builds take long, and the connection's locks must not."""
        report = Report(self._request.sql)
        if self._request.options.mode is not Mode.AUTO:  # It only renews columns that are growing stale.
            with self._invoked(report, None):
                return
        try:
            yield from self._load_and_time(report)
        except Replanned:
            self.has_loaded = False
            yield from self._load_and_time(report)

    def _load_and_time(self, report: Report) -> Generator[Callable[[], bool], None, None]:
        device = self.executor.device
        try:
            with self._invoked(report, gate := LoadGate(self._workload, self._history, device.if_open())) as invocation:
                pass
        except NeedsDevice:
            with self._invoked(report, gate := LoadGate(self._workload, self._history, device.open())) as invocation:
                pass
        self.has_loaded = True
        for table, share in gate.shares.items():
            table.loaded(share * report.timings["load"])
        runnable = invocation.executable.runnable
        self._pacer.building.add(runnable)
        try:
            yield runnable.ready
        finally:
            self._pacer.building.discard(runnable)
        execution = Execution(invocation.values, ranks=invocation.executable.ranks, pause=self._pause)
        try:
            seconds = self._time(invocation, partial(runnable.run, invocation.tables, execution))
        except (Shortfall, NeedsDatabase):
            with self._invoked(report, None) as invocation:
                seconds = self._time(invocation, partial(retries.run, invocation))
        self._history.prepared(seconds)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._is_cancelled:
            raise Declined(_INTERRUPTED)

    @contextmanager
    def _invoked(self, report: Report, gate: Gate | None) -> Iterator[Invocation]:
        invoke = partial(self.executor.invoke, self._request, report, gate)
        with self._pacer.working(), self._connection.connect() as session, invoke(session) as invocation:
            yield invocation

    def _time(self, invocation: Invocation, run: Callable[[], Result]) -> float:
        if invocation.finishing:  # The database's part is left out, since it may call the user's functions.
            run = partial(invocation.finishing.small_result, invocation.tables, run)
        slowdown = _SHARED_SLOWDOWN if invocation.device.shares_cores and self._pacer.is_busy else 1
        with self._pacer.working():
            return time_trial(run, (self._history.database_seconds(self._request.literals) or 0) * slowdown, slowdown)


def time_trial(run: Callable[[], Result], database_seconds: float | None, slowdown: float = 1) -> float:
    """Returns what a statement will take on the device. The first run is slow: it learns its buffers' sizes."""
    times: list[float] = []
    while len(times) < _TRIALS:
        started = perf_counter()
        run().columns()
        times.append(perf_counter() - started)
        is_clear = database_seconds and not database_seconds / _HOPELESS < min(times) < database_seconds * _HOPELESS
        if is_clear and (len(times) > 1 or times[0] < (database_seconds or 0)):
            break
    return costs.CHECK_SECONDS + min(times) / slowdown
