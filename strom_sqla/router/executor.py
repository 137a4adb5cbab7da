"""The one way to the device. The router, `warm`, `explain` and the background all take it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter

from strom_sqla import sql, store
from strom_sqla.backends import followers
from strom_sqla.backends.session import Session, StatementContext
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined, Unsupported
from strom_sqla.execution import Processor
from strom_sqla.options import Mode, Options
from strom_sqla.plan.types import Datum
from strom_sqla.reasons import Cause
from strom_sqla.router.cache.prepared import PreparedStatement, Versions
from strom_sqla.router.cache.statements import Shape, shape_of
from strom_sqla.router.devices import ChosenDevice
from strom_sqla.router.enclosing import require_enclosable
from strom_sqla.router.policy.scans import ScanBudget
from strom_sqla.router.reporting.report import Report
from strom_sqla.router.request import Patience, Replanned, Request, Rows
from strom_sqla.router.run import retries, staleness
from strom_sqla.router.run.delivery import RESTORED, deliver, restore
from strom_sqla.router.run.invocation import Invocation, Mispresumed, invoke, literal_values, load, with_inputs
from strom_sqla.router.run.splitting import Splitter
from strom_sqla.router.run.verifying import verify
from strom_sqla.sql.splitting import MOST_ROWS


class Gate:
    """Stops a statement on its way to the device, by raising."""

    def __init__(self, budget: ScanBudget | None = None) -> None:
        self.budget = budget

    def admit(self, request: Request) -> Request:
        """Gives it the patience that it deserves. A statement that runs ahead of its check passes no gate."""
        return request

    def before_planning(self, context: StatementContext, request: Request) -> None:
        pass

    def before_loading(
        self, request: Request, prepared: PreparedStatement, snapshot: Snapshot, values: tuple[Datum, ...]
    ) -> None:
        pass


class Executor:
    """Its methods raise Declined for a statement that the device cannot take."""

    def __init__(self, options: Options) -> None:
        self.device = ChosenDevice(options)
        self.stale = staleness.StaleColumns()
        self.databases: set[Hashable] = set()  # those that it has loaded columns from

    def execute(self, request: Request, report: Report, gate: Gate | None = None) -> Rows:
        statement, shape = self.admit(request)
        with request.adapter.session().statement(request.cursor) as context:
            if request.parameters:
                context.require_standard_parameters(request.parameters)
            if presumed := self._presume(context, request, statement, shape, report):
                try:
                    return self.rows(presumed, report)
                except Mispresumed:
                    del presumed  # whose columns may have to make room for their next version
            request = gate.admit(request) if gate else request
            prepare = partial(self._prepare, context, request, statement, shape, report, gate)
            try:
                rows = self.rows(invocation := prepare(), report)
            except Replanned:
                rows = self.rows(invocation := prepare(), report)
            if request.options.verify:
                rows, started = rows._replace(rows=list(rows.rows)), perf_counter()
                verify(request, invocation, rows)
                report.timings["verify"] = perf_counter() - started
                return rows._replace(added_seconds=-report.timings["verify"])
            return rows

    @contextmanager
    def invoke(
        self, request: Request, report: Report, gate: Gate | None = None, session: Session | None = None
    ) -> Iterator[Invocation]:
        """As `execute`, but stops once the columns are loaded and the builds begun. `session` replaces the caller's."""
        statement, shape = self.admit(request)
        with (session or request.adapter.session()).statement() as context:
            try:
                invocation = self._prepare(context, request, statement, shape, report, gate)
            except Replanned:
                invocation = self._prepare(context, request, statement, shape, report, gate)
            yield invocation

    def admit(self, request: Request) -> tuple[sql.Statement, Shape]:
        """Declines whatever can be declined without asking the database."""
        statement = sql.with_parameters(request.fingerprint, request.parameters, request.adapter.style)
        if not statement.is_select:
            raise Declined(*statement.reasons)
        shape = shape_of(statement, request)
        if not shape.reads_user_tables:
            raise Declined(Cause.NOT_A_QUERY("The statement reads none of the user's tables."))
        if statement.reasons or request.obstacle:
            raise Declined(*statement.reasons, *filter(None, [request.obstacle]))
        self.device.require_candidate()
        return statement, shape

    def rows(self, invocation: Invocation, report: Report) -> Rows:
        snapshot, device, tables = invocation.snapshot, invocation.device, invocation.tables
        if finishing := invocation.finishing:
            rows = finishing.run(invocation.context, snapshot, tables, partial(retries.run, invocation), report)
        else:
            rows = _delivered(invocation, report)
        report.device = device.name
        if not invocation.is_warm:
            invocation.prepared.keep_warm(snapshot, device, invocation.request, tables, invocation.executable)
        return rows

    def _presume(
        self, context: StatementContext, request: Request, statement: sql.Statement, shape: Shape, report: Report
    ) -> Invocation | None:
        """If a statement is warm and brief, and nothing seems to have changed, its check can wait until it runs."""
        started, device = perf_counter(), self.device.at_hand()
        if device is None or request.options.verify or request.is_enclosed:
            return None
        if (presumed := shape.presume(context, statement)) is None:
            return None
        prepared, snapshot = presumed
        warm = prepared.warm(snapshot, device, request)
        description = prepared.descriptions.known(statement)
        if warm is None or description is None or not warm.executable.runnable.is_brief:
            return None
        self.databases.add(context.database)
        values = literal_values(context, prepared, statement)
        report.timings["plan"], report.computed = perf_counter() - started, prepared.computed
        known = context, request, statement, prepared, snapshot, device, warm.residence.versions, values
        return Invocation(*known, warm.executable, description, is_warm=True, is_presumed=True)

    def _prepare(
        self,
        context: StatementContext,
        request: Request,
        statement: sql.Statement,
        shape: Shape,
        report: Report,
        gate: Gate | None,
    ) -> Invocation:
        """Prepares the whole statement, or failing that the largest part of it."""

        def prepare(statement: sql.Statement, request: Request, shape: Shape | None = None) -> Invocation:
            followers.use(self, context.database)
            if gate:
                gate.before_planning(context, request)
            started, checked_at = perf_counter(), staleness.clock()
            prepared, snapshot = (shape or shape_of(statement, request)).prepare(context, statement, request)
            description = prepared.descriptions.get(context, statement, request)
            if request.is_enclosed:
                require_enclosable(prepared.plan, description)
            report.timings["plan"] = perf_counter() - started
            values = literal_values(context, prepared, statement)
            if request.options.mode is Mode.AUTO and snapshot.reasons:
                raise Declined(*snapshot.reasons)
            if gate:
                gate.before_loading(request, prepared, snapshot, values)
            device, started = self.device.open(request.patience is Patience.LOAD), perf_counter()
            self.databases.add(context.database)
            report.computed = prepared.computed
            if warm := prepared.warm(snapshot, device, request):
                report.timings.update(load=perf_counter() - started, generate=0.0)
                known = context, request, statement, prepared, snapshot, device, warm.residence.versions, values
                return Invocation(*known, warm.executable, description, is_warm=True)
            tables, report.age = self._tables(request, prepared, snapshot, device, checked_at, gate)
            tables = with_inputs(snapshot, device, prepared, statement, tables)
            loaded_at = perf_counter()
            invocation = invoke(context, request, statement, prepared, snapshot, device, tables, values, description)
            report.timings.update(load=loaded_at - started, generate=perf_counter() - loaded_at)
            return invocation

        try:
            return prepare(statement, request, shape)
        except Unsupported as unsupported:
            part, finishing = Splitter(context, statement, request, unsupported.reasons, prepare).split()
            part.finishing = finishing
            return part

    def _tables(
        self,
        request: Request,
        prepared: PreparedStatement,
        snapshot: Snapshot,
        device: Processor,
        checked_at: float,
        gate: Gate | None,
    ) -> tuple[Versions, float]:
        """Returns the versions to read, and their age."""
        limit = request.options.max_staleness
        if limit and (snapshot.reasons or prepared.bound.reads_beside or any(map(snapshot.scope, prepared.columns))):
            limit = 0.0
        if limit and request.reuses_stale and not request.options.verify:
            is_current = store.tables.resident(snapshot, device.storage, prepared.columns) is not None
            if not is_current and (stale := self.stale.find(snapshot, device, prepared.columns, limit)):
                return stale
        tables = load(snapshot, device, prepared, request.patience, gate.budget if gate else None)
        if limit:
            self.stale.keep(snapshot, device, tables, checked_at, limit)
        return tables, 0.0


def _delivered(invocation: Invocation, report: Report) -> Rows:
    started, request, description = perf_counter(), invocation.request, invocation.description
    is_restored = invocation.prepared.descriptions.has_opaque_types
    arrow_type = None if request.options.verify or is_restored else request.arrow_type
    arrow_types = list(map(arrow_type, description.cursor_description)) if arrow_type else None
    result = retries.run(invocation, arrow_types)
    if request.is_enclosed and result.row_count > MOST_ROWS:
        raise Declined(Cause.NOT_FASTER(f"Its query gives over {MOST_ROWS:,} rows, too many to hand over."))
    ran_at = perf_counter()
    codec = invocation.context.results
    rows = (
        restore(codec, invocation.snapshot, description, result)
        if is_restored
        else deliver(codec, description, result, arrow_types)
    )
    if invocation.check_seconds is not None:
        report.timings["check"] = invocation.check_seconds
    report.timings.update(run=ran_at - started, rows=perf_counter() - ran_at)
    report.route, report.reasons = "device", [*invocation.device.caveats, *invocation.snapshot.caveats]
    if is_restored:
        report.route, report.reasons = "split", [RESTORED, *report.reasons]
    report.operators, report.parts, report.kernels = result.operators, result.parts, result.kernels
    return rows
