"""Mode `auto`'s tests of whether a statement should go further on its way to the device."""

from collections.abc import Mapping
from time import perf_counter

from strom_sqla import host, store
from strom_sqla.backends.session import StatementContext
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined
from strom_sqla.execution import Processor
from strom_sqla.plan import passes
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import with_formulas
from strom_sqla.plan.types import Datum
from strom_sqla.reasons import Cause, Reason
from strom_sqla.router.cache.prepared import PreparedStatement
from strom_sqla.router.executor import Gate
from strom_sqla.router.policy import costs, history
from strom_sqla.router.policy.history import History
from strom_sqla.router.policy.scans import ScanBudget
from strom_sqla.router.policy.tables import TableEvidence
from strom_sqla.router.policy.workload import Workload
from strom_sqla.router.request import Request
from strom_sqla.store import batches

SMALL_TABLE_ROWS = 100_000  # Below this, mode `auto` leaves a statement to the database.
INDEXED_SECONDS = history.QUICK_SECONDS  # Likewise, by the estimate of the database's planner.

_SMALL = Cause.NOT_FASTER(f"Its tables have fewer than {SMALL_TABLE_ROWS:,} rows each, so mode auto leaves it there.")
_INDEXED = Cause.NOT_FASTER("The database expects to read few rows for it, so mode auto leaves it there.")
_TOO_LARGE = Cause.NOT_FASTER("Its columns fit neither the device nor host memory, so mode auto does not load them.")


class NotYet(Exception):
    """Carries the arguments of `History.put_off`."""

    def __init__(self, seconds: float, reason: Reason, prices: Mapping[TableEvidence, float], *caveats: Reason) -> None:
        self.seconds, self.reasons, self.prices = seconds, (reason, *caveats), prices


class NeedsDevice(Exception):
    """Opening one takes seconds, in which no connection should be held."""


class BulkGate(Gate):
    """Declines a statement that, by the database's statistics, reads few rows."""

    def before_loading(
        self, request: Request, prepared: PreparedStatement, snapshot: Snapshot, values: tuple[Datum, ...]
    ) -> None:
        estimator = snapshot.estimator
        large = [table for table in prepared.columns if estimator.rows(table) >= SMALL_TABLE_ROWS]
        if not large:
            raise Declined(_SMALL)
        if costs.is_lookup(prepared.plan, {table: estimator.index_keys(table) for table in large}):
            raise Declined(_INDEXED)
        expected = estimator.planner_seconds(request.sql, request.parameters)
        if expected is not None and expected < INDEXED_SECONDS:
            raise Declined(_INDEXED)


class LoadGate(BulkGate):
    """For the background. Passes a statement whose load and builds would pay. `device` is None until it is open."""

    def __init__(self, workload: Workload, seen: History, device: Processor | None) -> None:
        super().__init__()
        self._workload, self._seen, self._device, self._started = workload, seen, device, perf_counter()
        self.shares: dict[TableEvidence, float] = {}  # of the load

    def before_loading(
        self, request: Request, prepared: PreparedStatement, snapshot: Snapshot, values: tuple[Datum, ...]
    ) -> None:
        workload, seen, device, columns = self._workload, self._seen, self._device, prepared.columns
        workload.planned(seen, columns)
        super().before_loading(request, prepared, snapshot, values)
        rows = {table: snapshot.estimator.rows(table) for table in columns}
        follows = ScanBudget(workload, seen.lead(seen.database_seconds(request.literals))).can_follow(snapshot, columns)
        missing = store.tables.missing(snapshot, device.storage, columns, follows) if device else columns
        nbytes = sum(rows[table] * batches.row_bytes(table, keys) for table, keys in missing.items())
        has_room = device is None or nbytes <= device.storage.free
        is_idle = host.is_idle() and has_room and not workload.has_brief_connections
        is_idle &= not any(map(snapshot.scope, missing))  # Such a load serves only one tenant.
        speed = snapshot.estimator.speeds.loaded_value
        seconds = {
            workload.evidence(t, follows): costs.count_values({t: keys}, rows) * speed for t, keys in missing.items()
        }
        prices = {table: table.price(each, is_idle) for table, each in seconds.items()}
        tokens = snapshot.lineages if follows else snapshot.fragile_tokens
        if workload.record_versions(tokens, request.options.max_staleness, follows) and missing:
            raise NotYet(
                (perf_counter() - self._started) * history.RETRY_FACTOR, history.CHANGING, prices, *snapshot.caveats
            )
        if any(table.spent < price for table, price in prices.items()):
            raise NotYet(0.0, history.FIRST, prices)
        if not workload.may_compute(seen, [key for keys in missing.values() for key in with_formulas(keys)]):
            raise NotYet(0.0, history.FIRST, {})
        if not missing and seen.slow_runs < 2:  # Kernels serve only a statement that comes again.
            workload.expect_resident_columns()
            raise NotYet(0.0, history.FIRST, {})
        if device is None:
            raise NeedsDevice
        if (
            sum(rows[table] * batches.row_bytes(table, keys) for table, keys in columns.items())
            > device.storage.capacity
        ):
            raise Declined(_TOO_LARGE)
        hope, database = (
            costs.device_seconds(device, costs.count_values(columns, rows)),
            seen.database_seconds(request.literals),
        )
        if database is not None and hope >= database * history.MARGIN:
            raise Declined(history.slower(hope, database))
        self.shares = {table: each / (sum(seconds.values()) or 1) for table, each in seconds.items()}


class BuildGate(Gate):
    """For a statement never seen. Passes it if the database would surely take longer than planning and building."""

    def __init__(self, workload: Workload, device: Processor) -> None:
        super().__init__()
        self._workload, self._device = workload, device
        self.estimate: float | None = None

    def before_planning(self, context: StatementContext, request: Request) -> None:
        self.estimate = context.estimator.planner_seconds(request.sql, request.parameters)
        self._require_slow()

    def before_loading(
        self, request: Request, prepared: PreparedStatement, snapshot: Snapshot, values: tuple[Datum, ...]
    ) -> None:
        if self.estimate is None:
            tables = store.tables.resident(snapshot, self._device.storage, prepared.columns)
            if tables is None or prepared.inputs:
                raise Declined(history.FIRST)
            statistics = {table: version.profile for table, version in tables.items()}
            facts = Facts(statistics, values, prepared.bound.intervals_compare_by_length)
            self.estimate = costs.database_seconds(
                passes.optimize(prepared.plan, facts), facts, snapshot.estimator.speeds
            )
            self._require_slow()

    def _require_slow(self) -> None:
        if self.estimate is not None:
            if (lead := self._workload.least_seconds(self.estimate) - self._device.build_seconds) < 0:
                raise Declined(history.FIRST)
            self.budget = ScanBudget(self._workload, lead)
