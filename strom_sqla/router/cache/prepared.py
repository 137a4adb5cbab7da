"""A statement that the device can run: its plan, and its kernels for the statistics of its tables."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from strom_sqla import store
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.derived import Derived
from strom_sqla.errors import Declined, TransientError, Unsupported
from strom_sqla.execution import FetchAnswers, Processor, Ranks, Runnable, Verdicts
from strom_sqla.lru import LruCache
from strom_sqla.plan import passes
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import Table, with_formulas
from strom_sqla.plan.nodes import Node, scanned_columns
from strom_sqla.plan.types import Datum
from strom_sqla.plan.widening import plan_guard, widened
from strom_sqla.reasons import Reason
from strom_sqla.router.cache.descriptions import Descriptions
from strom_sqla.router.request import Patience, Replanned, Request, Unprepared
from strom_sqla.sql import BoundStatement, Statement
from strom_sqla.store import TableVersion
from strom_sqla.store.entries import Residence

Versions = Mapping[Table, TableVersion]
# The parameter values that estimates go by, by their types and the plan guard. Shapes that differ only in the
# sizes of their numbers share them, and so get the same plan and the same kernels.
SampleValues = LruCache[tuple[Datum, ...]]
_Target = tuple[Processor, int, bool]  # with its room, and whether kernels are optimized

UNBUILT = "Its kernels are not built for these columns yet, and mode auto does not wait for them."
_KEPT_EXECUTABLES = 4
_KEPT_FINDINGS = 64


@dataclass(eq=False, slots=True)
class Executable:
    """For one processor, and all versions of the tables that have the same plan guard."""

    plan: Node
    runnable: Runnable
    ranks: Mapping[str, Ranks] = field(default_factory=dict)  # by collation; replaced whole, since runs read it
    # What runs have shown of some versions and literals: the database's verdicts on single rows, or how they ended.
    findings: LruCache[Verdicts | Declined] = field(default_factory=lambda: LruCache(_KEPT_FINDINGS))


class Warm(NamedTuple):
    """All that one execution has settled for those that follow it, whatever their literals."""

    target: _Target
    residence: Residence
    executable: Executable


def _target(device: Processor, request: Request) -> _Target:
    return device, device.room, request.options.kernel_optimize


class PreparedStatement:
    def __init__(
        self, bound: BoundStatement, samples: SampleValues, replan: Callable[[Statement], None] | None = None
    ) -> None:
        """`replan` has a statement bound with `prefers_database` the next time."""
        self.bound, self.samples, self._replan = bound, samples, replan
        self.plan = passes.rewrite(bound.plan)
        self._scanned = scanned_columns(self.plan)
        self.columns = {table: keys for table, keys in self._scanned.items() if not table.is_input}
        self.inputs = {table: keys for table, keys in self._scanned.items() if table.is_input}
        self.computed = tuple(dict.fromkeys(key.name for keys in self.columns.values() for key in with_formulas(keys)))
        self.descriptions = Descriptions(self.plan, bound.shown_slots)
        self.with_rechecks: LruCache[PreparedStatement] = LruCache(_KEPT_EXECUTABLES)  # by the columns with odd rows
        # Each holds an executable, or the reasons why there can be none.
        self._by_versions: LruCache[Executable | tuple[Reason, ...]] = LruCache(_KEPT_EXECUTABLES)
        self._by_guard: LruCache[Executable | tuple[Reason, ...]] = LruCache(_KEPT_EXECUTABLES)
        self._warm: Derived[Warm] = Derived()
        # It needs nothing of the database but the check, so its kernels may start before that.
        self.may_run_ahead = not (self.inputs or bound.asks_database or self.descriptions.has_opaque_types)

    def warm(self, snapshot: Snapshot, device: Processor, request: Request) -> Warm | None:
        warm = self._warm.value
        if warm is None or request.options.max_staleness or warm.target != _target(device, request):
            return None
        return warm if warm.residence.serves(snapshot) else None

    def keep_warm(
        self, snapshot: Snapshot, device: Processor, request: Request, tables: Versions, executable: Executable
    ) -> None:
        """After a run. It stays warm for as long as the table cache keeps these versions."""
        if self.bound.reads_beside or request.options.max_staleness:
            return
        found = store.tables.residence(snapshot, device.storage, self.columns)
        if found and found[0].versions == tables:
            self._warm = Derived(Warm(_target(device, request), found[0], executable), found[1])

    def seek_alternative(self, statement: Statement) -> None:
        """Raises Replanned, if another plan may serve where this one has failed."""
        if self._replan and self.bound.has_alternative:
            self._replan(statement)
            raise Replanned

    def refuse(self, device: Processor, tables: Versions, request: Request, reason: Reason) -> None:
        self._by_versions.put(self._key(device, tables, request), (reason,))
        self._warm = Derived()

    def executable(
        self,
        device: Processor,
        tables: Versions,
        values: tuple[Datum, ...],
        request: Request,
        fetch_answers: FetchAnswers,
        varies: bool,
    ) -> Executable:
        """Generates the kernels and starts their builds. A request that does not wait gets only those that are built.

        A table `varies` with each write or tenant: too often to wait for. New bounds mostly give the same kernels.
        """
        key = self._key(device, tables, request)
        if (found := self._by_versions.get(key)) is None:
            read = self._scanned.items()
            statistics = {t: widened(t, tables[t].profile, keys, tables[t].is_spliced) for t, keys in read}
            guard = (key[0], *map(plan_guard, statistics.values()))
            if (found := self._by_guard.get(guard)) is None:
                if not (request.patience >= Patience.PLAN or ((varies or self.inputs) and self._by_guard)):
                    raise Unprepared(UNBUILT)
                kinds = (self.bound.parameter_kinds, *guard[1:])
                sample = self.samples.get(kinds) or self.samples.put(kinds, values)
                facts = Facts(statistics, sample, self.bound.intervals_compare_by_length)
                found = self._by_guard.put(guard, self._generate(device, facts, request, fetch_answers))
            self._by_versions.put(key, found)
        if not isinstance(found, Executable):
            raise Unsupported(*found)
        if not (request.patience >= Patience.BUILD or found.runnable.ready()):
            raise Unprepared(UNBUILT)
        return found

    def _key(self, device: Processor, tables: Versions, request: Request) -> tuple[Hashable, ...]:
        return _target(device, request), *[tables[table].id for table in self._scanned]

    def _generate(
        self, device: Processor, facts: Facts, request: Request, fetch_answers: FetchAnswers
    ) -> Executable | tuple[Reason, ...]:
        try:
            plan = passes.optimize(self.plan, facts)
            return Executable(plan, device.prepare(plan, facts, request.options.kernel_optimize, fetch_answers))
        except TransientError:
            raise
        except Declined as declined:
            return declined.reasons
