"""Mode `auto` for one database, shared by all engines of the process: applies the policy, and feeds it with times."""

import threading
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from time import monotonic, perf_counter, sleep
from typing import NamedTuple

from strom_sqla import store
from strom_sqla.errors import Declined
from strom_sqla.lru import LruCache
from strom_sqla.options import Options
from strom_sqla.reasons import Reason
from strom_sqla.router.background.pacing import Pacer
from strom_sqla.router.background.preparation import Preparation
from strom_sqla.router.background.thread import Background
from strom_sqla.router.executor import Executor, Gate
from strom_sqla.router.fallback import as_declined
from strom_sqla.router.gates import BuildGate
from strom_sqla.router.policy import costs, history
from strom_sqla.router.policy.history import History, Step
from strom_sqla.router.policy.scans import ScanBudget
from strom_sqla.router.policy.timings import Observation
from strom_sqla.router.policy.workload import PLANNING_SECONDS, Workload
from strom_sqla.router.reporting.report import Report
from strom_sqla.router.request import Patience, Request, Rows, Unprepared

_KEPT_DATABASES = 64
_MOST_JOBS = 128
_LINGER_SECONDS = 0.5
_WORTH_PLANNING = 3 * PLANNING_SECONDS  # A new shape of a known fingerprint mostly needs no new kernels.

TryDevice = Callable[[Request, Gate | None], Rows | Declined]


class Routed(NamedTuple):
    """A statement that the device has answered."""

    rows: Rows
    saved_seconds: float


class Passed(NamedTuple):
    """A statement that the database is to answer."""

    history: History
    reasons: tuple[Reason, ...]
    literals: Sequence[Hashable]
    estimate: float | None = None


class _KnownGate(Gate):
    """For a statement whose times are known. What it may spend on plans and scans follows from the database's."""

    def __init__(self, workload: Workload, seen: History, expected: float) -> None:
        self.budget, self._workload, self._seen, self._expected = None, workload, seen, expected

    def admit(self, request: Request) -> Request:
        self.budget = ScanBudget(self._workload, self._seen.lead(self._expected))
        return request._replace(patience=Patience.PLAN if self._expected > _WORTH_PLANNING else Patience.NONE)


class Automatic:
    def __init__(self) -> None:
        self.workload = Workload()
        self.background = Background()
        self.pacer = Pacer(self.workload)
        self._watching = threading.Lock()

    def route(self, executor: Executor, request: Request, report: Report, try_device: TryDevice) -> Routed | Passed:
        seen, literals = self.workload.history(request.fingerprint.pieces), request.literals
        step, reasons, expected = seen.choose(literals)
        if expected is None:
            return self._route_unseen(executor, request, try_device, Passed(seen, reasons, literals))
        if step is Step.DEVICE:
            started, gate = perf_counter(), _KnownGate(self.workload, seen, expected)
            outcome = try_device(request, gate)
            if isinstance(outcome, Rows):
                seconds = perf_counter() - started + outcome.added_seconds
                rows = sum([each.rows_out for each in report.operators if each.beneath])  # Scans give all their rows.
                scanning = report.timings["load"] if gate.budget and gate.budget.is_used else 0
                seen.ran_on_device(seconds - scanning, expected - seconds, rows)
                return self._routed(outcome, expected - seconds)
            reasons = outcome.reasons
            if isinstance(outcome, Unprepared):
                if outcome.tables:  # Another search path gives the same text other tables.
                    self.workload.planned(seen, outcome.tables)
                has_changed = self.workload.record_versions(outcome.tokens, request.options.max_staleness)
                if any(self.workload.evidence(table).has_changed for table in outcome.tokens):
                    reasons = (history.CHANGING, *reasons[1:])
                step = Step.PREPARE if seen.is_due and not has_changed else Step.DATABASE
            seen.missed(perf_counter() - started, reasons)
        if step is Step.PREPARE or (seen in self.background.jobs and expected >= history.QUICK_SECONDS):
            reasons = self.prepare(executor, request)
        return Passed(seen, reasons, literals)

    def ran_in_database(
        self, executor: Executor, request: Request, passed: Passed, seconds: float
    ) -> Callable[[float], None]:
        """Returns what takes the time of each fetch of its rows."""
        seen, literals = passed.history, passed.literals
        observation = seen.ran_in_database(literals, seconds, is_disturbed=bool(self.background.jobs))
        if passed.estimate:
            self.workload.compare(passed.estimate, seconds)
        self._note(executor, request, seen, observation, seconds)

        def fetched(seconds: float) -> None:
            self.pacer.busy_until = monotonic()
            seen.fetched(observation, literals, seconds)
            if not request.is_streamed:  # whose connection is still in use
                self._note(executor, request, seen, observation, seconds)

        return fetched

    def prepare(self, executor: Executor, request: Request, has_result: bool = False) -> tuple[Reason, ...]:
        """Starts a preparation unless one is under way. Returns the reasons for the database's route until it ends."""
        seen, started, jobs = self.workload.history(request.fingerprint.pieces), perf_counter(), self.background.jobs
        try:
            is_new = seen not in jobs and len(jobs) < _MOST_JOBS
            if is_new and (connection := request.adapter.background_connection(has_result)):
                self.background.submit(seen, Preparation(executor, request, connection, self.workload, self.pacer))
                if self.workload.has_brief_connections and self._watching.acquire(blocking=False):
                    threading.Thread(target=self._watch_orphans, name="strom-orphans", daemon=True).start()
            return (history.PREPARING,)
        except Exception as error:
            reasons = as_declined(error).reasons
        seen.refused(perf_counter() - started, reasons, request.literals)
        return reasons

    def disconnect(self) -> None:
        for job in self._preparations():
            job.disconnect()

    def dispose(self, executor: Executor) -> None:
        for job in self._preparations():
            if job.executor is executor:
                job.lose_engine()

    def _preparations(self) -> list[Preparation]:
        return [job for job in list(self.background.jobs.values()) if isinstance(job, Preparation)]

    def _watch_orphans(self) -> None:
        """Work outlives its engine only for as long as other engines keep coming."""
        while True:
            while lingering := [job for job in self._preparations() if job.lingers]:
                if monotonic() - self.pacer.busy_until > _LINGER_SECONDS:
                    for job in filter(attrgetter("is_orphaned"), lingering):
                        job.disconnect()
                sleep(_LINGER_SECONDS / 10)
            self._watching.release()
            if not any(job.lingers for job in self._preparations()) or not self._watching.acquire(blocking=False):
                return

    def _route_unseen(
        self, executor: Executor, request: Request, try_device: TryDevice, passed: Passed
    ) -> Routed | Passed:
        allowance, adapter = self.workload.estimating, request.adapter
        if allowance.left <= 0 or not (rows := store.tables.rows(adapter.database)):
            return passed
        most = costs.most_database_seconds(rows, adapter.session().speeds)
        if most < _WORTH_PLANNING or (device := executor.device.if_open()) is None or most < 2 * device.build_seconds:
            return passed
        started, gate = perf_counter(), BuildGate(self.workload, device)
        outcome = try_device(request._replace(patience=Patience.BUILD), gate)
        if isinstance(outcome, Rows):
            expected = self.workload.least_seconds(gate.estimate or 0.0)
            passed.history.prepared(costs.CHECK_SECONDS, expected or None)  # This run's time is mostly its build's.
            return self._routed(outcome, expected - (perf_counter() - started))
        allowance.left -= perf_counter() - started
        return passed._replace(reasons=outcome.reasons, estimate=gate.estimate)

    def _routed(self, rows: Rows, saved: float) -> Routed:
        self.workload.saved_seconds += saved
        self.workload.estimating.earn(max(saved, 0.0))
        return Routed(rows, saved)

    def _note(
        self, executor: Executor, request: Request, seen: History, observation: Observation, added: float
    ) -> None:
        is_slow = observation.seconds >= history.QUICK_SECONDS and seen not in self.background.jobs
        if self.workload.ran_in_database(seen, added, is_slow):
            self.prepare(executor, request, has_result=True)


_all: LruCache[Automatic] = LruCache(_KEPT_DATABASES, lambda evicted: evicted.background.cancel())


def automatic_for(database: Hashable, options: Options) -> Automatic:
    """Engines share one if their options lead to the same device."""
    key = database, options.platform, options.devices, options.device_types, options.cluster, options.cache_dir
    return _all.get(key) or _all.put(key, Automatic())
