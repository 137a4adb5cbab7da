"""One execution of a prepared statement: its snapshot, its tables' versions, its literals and its kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from strom_sqla import sql, store
from strom_sqla.backends.results import Description
from strom_sqla.backends.session import StatementContext
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined, Unsupported
from strom_sqla.execution import Execution, Processor, Verdicts
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.statistics import Domain
from strom_sqla.plan.types import Datum
from strom_sqla.reasons import Cause, Reason
from strom_sqla.router.cache.prepared import Executable, PreparedStatement, Versions
from strom_sqla.router.policy.scans import ScanBudget
from strom_sqla.router.request import Patience, Request, Unprepared
from strom_sqla.router.run.splitting import Finishing
from strom_sqla.sql import lookup_tables
from strom_sqla.sql.printing import Fragment
from strom_sqla.store.batches import Source


class Mispresumed(Exception):
    """Kernels that started before the check cannot give the answer. The statement begins again, with the check."""


def literal_values(
    context: StatementContext, prepared: PreparedStatement, statement: sql.Statement
) -> tuple[Datum, ...]:
    try:
        return prepared.bound.values(statement, context)
    except Declined as declined:
        if declined.reasons[0].cause is not Cause.UNSUPPORTED:
            raise
        raise Declined(*(Reason(reason, Cause.LITERAL) for reason in declined.reasons)) from None


def load(
    snapshot: Snapshot,
    device: Processor,
    prepared: PreparedStatement,
    patience: Patience,
    budget: ScanBudget | None = None,
) -> Versions:
    if patience is Patience.LOAD:
        return store.tables.load(snapshot, device.storage, prepared.columns)
    if (found := store.tables.follow(snapshot, device.storage, prepared.columns, budget)) is None:
        fragile = {} if budget and budget.can_follow(snapshot, prepared.columns) else snapshot.fragile_tokens
        reason = "Its columns are not loaded, and mode auto does not wait for them."
        raise Unprepared(reason, *snapshot.caveats, tables=prepared.columns, tokens=fragile)
    return found


def with_inputs(
    snapshot: Snapshot, device: Processor, prepared: PreparedStatement, statement: sql.Statement, tables: Versions
) -> Versions:
    """Comes after the literals' values and the load, and confirms that all three saw the same rows."""
    inputs = {}
    for table, keys in prepared.inputs.items():
        assert isinstance(table.identity, Fragment)
        inputs[table] = store.load_input(snapshot, device.storage, table, table.identity.sql(statement.literals), keys)
    if prepared.bound.reads_beside and not snapshot.is_current():
        raise Declined(Cause.CHANGED_MEANWHILE("The data changed while the database ran its part of the statement."))
    return {**tables, **inputs} if inputs else tables


@dataclass(slots=True)
class Invocation:
    context: StatementContext
    request: Request
    statement: sql.Statement
    prepared: PreparedStatement
    snapshot: Snapshot
    device: Processor
    tables: Versions
    values: tuple[Datum, ...]
    executable: Executable
    description: Description
    is_warm: bool = False  # An earlier execution has settled its tables and its executable.
    is_presumed: bool = False  # Its snapshot is a guess, good for nothing but to be confirmed.
    check_seconds: float | None = None  # once it is
    finishing: Finishing | None = None  # where all the rest is only the device's part of the statement

    def execution(self, verdicts: Verdicts, arrow_types: Sequence[Any] | None, is_timed: bool) -> Execution:
        return Execution(
            self.values,
            verdicts,
            self.executable.ranks,
            self.request.patience >= Patience.BUILD,
            is_timed,
            self.context.pause,
            self._fetch_answers,
            self._source_of,
            arrow_types,
            self.confirm if self.is_presumed else None,
        )

    def confirm(self) -> None:
        """Makes the check that a presumed snapshot still lacks."""
        if self.check_seconds is None:
            started = perf_counter()
            if not self.snapshot.confirm():
                raise Mispresumed
            self.check_seconds = perf_counter() - started

    def require_database(self) -> None:
        if self.is_presumed:
            raise Mispresumed

    def _fetch_answers(self, call: Call, domain: Domain) -> store.TableVersion:
        self.require_database()
        return _fetch_answers(self.context, call, domain)

    def _source_of(self, table: Table, version: store.TableVersion) -> Source:
        self.require_database()
        return store.tables.source_of(self.snapshot, self.device.storage, table, version)


def invoke(
    context: StatementContext,
    request: Request,
    statement: sql.Statement,
    prepared: PreparedStatement,
    snapshot: Snapshot,
    device: Processor,
    tables: Versions,
    values: tuple[Datum, ...],
    description: Description,
) -> Invocation:
    """Generates the kernels, unless these tables' statistics already have them, and starts their builds."""
    varies = snapshot.is_tracked or any(map(snapshot.scope, prepared.columns))
    try:
        executable = prepared.executable(device, tables, values, request, partial(_fetch_answers, context), varies)
    except Unsupported:
        prepared.seek_alternative(statement)
        raise
    return Invocation(context, request, statement, prepared, snapshot, device, tables, values, executable, description)


def _fetch_answers(context: StatementContext, call: Call, domain: Domain) -> store.TableVersion:
    return store.store_answers(call.type, *lookup_tables.evaluate(call, domain, context.catalog().ask))
