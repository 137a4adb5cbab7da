"""A statement that the device can run: its plan, its result's description, and its kernels for each table version."""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from strom_sqla import store
from strom_sqla.backends.session import Columns, Description, Session, Snapshot
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.program import MOST_RANKED
from strom_sqla.errors import Declined, Passing, Unsupported
from strom_sqla.execution import Execution, KernelFault, Processor, Ranks, Result, Runnable, Unbuilt, Unranked, Verdicts
from strom_sqla.plan import passes
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.envelopes import envelope, premises
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.facts import Facts
from strom_sqla.plan.nodes import Node, scanned_columns
from strom_sqla.plan.statistics import Domain
from strom_sqla.plan.types import Datum, SqlType
from strom_sqla.recent import Recent
from strom_sqla.router.link import Request, Unprepared
from strom_sqla.sql import BoundStatement, lookups

Versions = Mapping[Table, store.TableVersion]

_KEPT_DESCRIPTIONS = 64
_KEPT_VERSIONS = 4
_KEPT_FAULTS = 64
_RANKING_ROUNDS = 8
_UNBUILT = "Its kernels are not built for these columns yet, and mode auto does not wait for them."
_MAY_SHOW_A_LITERAL = re.compile(r"'|(?<!\w)\d")


class _Generated(NamedTuple):
    """For one processor, and all versions of the tables whose envelopes have the same premises."""

    plan: Node
    prepared: Runnable
    ranks: dict[str, Ranks]  # by collation


@dataclass(slots=True)
class Compiled:
    """The kernels, with what their runs have shown of one version of each table."""

    plan: Node
    prepared: Runnable
    ranks: dict[str, Ranks]
    faults: Recent[Fault] = field(default_factory=lambda: Recent(_KEPT_FAULTS))  # by the literals' values
    # Likewise, what the database said of single rows, or why it cannot be asked.
    verdicts: Recent[Verdicts | str] = field(default_factory=lambda: Recent(_KEPT_FAULTS))

    refusal: str | None = None  # what a run has shown to be unsupported

    def run(self, tables: Versions, execution: Execution) -> Result:
        if kind := self.faults.get(execution.values):
            raise KernelFault(kind)
        try:
            return self.prepared.run(tables, execution._replace(ranks=self.ranks))
        except KernelFault as fault:
            self.faults.put(execution.values, fault.kind)
            raise
        except Unbuilt:
            raise Unprepared(_UNBUILT) from None

    def run_ranked(self, session: Session, tables: Versions, execution: Execution) -> Result:
        """As `run`, but has the database rank the collated texts that a run meets, and then runs again."""
        ranks = self.ranks
        for _ in range(_RANKING_ROUNDS):
            try:
                return self.run(tables, execution)
            except Unranked as unranked:
                collation, texts = unranked.collation, unranked.texts
            texts = texts.union(ranks[collation].texts if collation in ranks else ())
            if len(texts) > MOST_RANKED:
                break
            ranks[collation] = Ranks(lookups.collate(sorted(texts), collation, session.catalog().ask))
        ranks.pop(collation, None)  # Later versions may have fewer.
        self.refusal = f"It orders too many computed texts by the collation {collation}."
        raise Declined(self.refusal)


class Descriptions:
    """What the database said of the results of one shape's statements."""

    def __init__(self) -> None:
        self._of_all: Description | None = None
        self._by_text: Recent[Description] = Recent(_KEPT_DESCRIPTIONS)  # where names show literals

    def known(self, request: Request) -> Description | None:
        return self._of_all or self._by_text.get(request.sql)

    def get(
        self, session: Session, request: Request, check: Callable[[Description], None] | None = None
    ) -> Description:
        description = self.known(request)
        if description is None:
            description = session.describe(request.sql, request.parameters)
            if check:
                check(description)
            if any(_MAY_SHOW_A_LITERAL.search(name) and f'"{name}"' not in request.sql for name in description.names):
                self._by_text.put(request.sql, description)
            else:
                self._of_all = description
        return description


class Planned:
    def __init__(self, bound: BoundStatement) -> None:
        self.bound = bound
        self.plan = passes.rewrite(bound.plan)
        self.columns = scanned_columns(self.plan)
        self.with_rechecks: Recent[Planned] = Recent(_KEPT_VERSIONS)  # by the columns that have odd rows
        self.descriptions = Descriptions()
        self._compiled: Recent[Compiled | tuple[str, ...]] = Recent(_KEPT_VERSIONS)
        self._generated: Recent[_Generated | tuple[str, ...]] = Recent(_KEPT_VERSIONS)
        self._was_compiled = False

    def describe(self, session: Session, request: Request) -> Description:
        """The database's names and types for the result. Declines if its types are not the plan's."""
        return self.descriptions.get(session, request, partial(_compare_types, self.plan))

    def brief(self, device: Processor, tables: Versions, optimize_kernels: bool) -> Compiled | None:
        """The kernels, if they have run on these versions and were quick."""
        compiled = self._compiled.get(self._key((device, device.room, optimize_kernels), tables))
        if isinstance(compiled, Compiled) and not compiled.refusal and compiled.prepared.is_brief:
            return compiled
        return None

    def _key(self, settings: object, tables: Versions) -> Hashable:
        return settings, *[tables[table].stamp for table in self.columns]

    def compile(
        self,
        session: Session,
        device: Processor,
        tables: Versions,
        values: tuple[Datum, ...],
        optimize_kernels: bool,
        waits: bool,
        is_tracked: bool,
    ) -> Compiled:
        """Starts the builds. Without `waits`, gives only kernels that are built.

        Tracked tables change too often to wait for, and new bounds mostly generate kernels that are already built.
        """
        settings = device, device.room, optimize_kernels
        key = self._key(settings, tables)
        compiled = self._compiled.get(key)
        if compiled is None:
            statistics = {
                table: envelope(table, tables[table].profile, positions, tables[table].is_spliced)
                for table, positions in self.columns.items()
            }
            grounds = (settings, *map(premises, statistics.values()))
            made = self._generated.get(grounds)
            if made is None and (waits or (is_tracked and self._was_compiled)):
                facts = Facts(statistics, values, self.bound.intervals_compare_by_length)
                made = self._generated.put(grounds, self._generate(session, device, facts, optimize_kernels))
            if made is not None:
                compiled = self._compiled.put(key, Compiled(*made) if isinstance(made, _Generated) else made)
        if isinstance(compiled, tuple):
            raise Unsupported(*compiled)
        if compiled is not None and compiled.refusal:
            raise Unsupported(compiled.refusal)
        if compiled is None or not (waits or compiled.prepared.ready()):
            raise Unprepared(_UNBUILT)
        return compiled

    def _generate(
        self, session: Session, device: Processor, facts: Facts, optimize_kernels: bool
    ) -> _Generated | tuple[str, ...]:
        self._was_compiled = True
        try:
            plan = passes.optimize(self.plan, facts)
            return _Generated(plan, device.prepare(plan, facts, optimize_kernels, partial(_fetch_answers, session)), {})
        except Passing:
            raise
        except Declined as declined:
            return declined.reasons


def versions(
    session: Session, snapshot: Snapshot, device: Processor, columns: Columns, waits: bool
) -> dict[Table, store.TableVersion]:
    if waits:
        return store.load(session, snapshot, device.home, columns)
    found = store.followed(session, snapshot, device.home, columns)
    if found is None:
        raise Unprepared("Its columns are not loaded, and mode auto does not wait for them.", snapshot.fragile_labels)
    return found


def execution_in(
    session: Session, snapshot: Snapshot, device: Processor, values: tuple[Datum, ...], waits: bool, is_timed: bool
) -> Execution:
    answers, source_of = partial(_fetch_answers, session), partial(store.source_of, session, snapshot, device.home)
    return Execution(values, {}, {}, waits, is_timed, session.pause, answers, source_of)


def _fetch_answers(session: Session, call: Call, domain: Domain) -> store.TableVersion:
    return store.store_answers(call.type, *lookups.evaluate(call, domain, session.catalog().ask))


def _compare_types(plan: Node, description: Description) -> None:
    types = [column.type for column in plan.outputs]
    if len(types) != len(description.types):
        raise Declined(f"The database gives the result {len(description.types)} columns, and the plan {len(types)}.")
    reasons = [
        f"The database gives result column {number} the type {theirs}, and the plan {ours}."
        for number, (ours, theirs) in enumerate(zip(types, description.types, strict=True), 1)
        if not _agree(ours, theirs)
    ]
    if reasons:
        raise Declined(*reasons)


def _agree(ours: SqlType, theirs: SqlType) -> bool:
    """Where one side leaves a numeric unconstrained, its scale belongs to each value and not to the type."""
    constrained = ours.precision is not None and theirs.precision is not None
    if constrained and (ours.precision, ours.scale) != (theirs.precision, theirs.scale):
        return False
    return (ours.kind, ours.bits, ours.unsigned) == (theirs.kind, theirs.bits, theirs.unsigned)
