"""What runs plans: one or more devices of this process, or whatever else offers the same."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple, Protocol

from strom_sqla.codegen.program import OperatorCounts
from strom_sqla.derived import Derived
from strom_sqla.device import Device, Health, OutOfMemory, ProgramInfo, Queue, bytes_per_second
from strom_sqla.execution.binding import Binding
from strom_sqla.execution.context import Execution, FetchAnswers
from strom_sqla.execution.prepared import PreparedPlan, addressable
from strom_sqla.execution.results.result import Result
from strom_sqla.execution.stages import tasks
from strom_sqla.execution.stages.staged import StagedPlan
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.stages import Limits
from strom_sqla.plan.statistics import Domain, Statistics
from strom_sqla.reasons import Cause, Reason
from strom_sqla.store import DeviceStorage, Storage, TableVersion
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn

# Shares of a device's memory.
WHOLE_ROOM = 1.0  # for the columns of a plan that is tried whole
STAGE_ROOM = 0.7  # for the estimates of a stage
_RUNS_BEFORE_ANOTHER_TRY = 32  # in stages, after a whole run has found memory short
_LARGE_TABLE = 8  # A table with fewer than one in so many of the largest one's rows is copied to each device.
_ID = attrgetter("id")


class Runnable(Protocol):
    """A plan that is ready for any versions of its tables that lie within its statistics."""

    @property
    def sources(self) -> Sequence[str]: ...

    @property
    def operators(self) -> Sequence[OperatorCounts]:
        """Those that a result counts, if it runs in one piece."""

    @property
    def is_brief(self) -> bool:
        """Whether the next run is likely to be a short one on a single device."""

    def ready(self) -> bool:
        """Whether the kernels that are known to be needed are built."""

    def run(self, tables: Mapping[Table, TableVersion], execution: Execution) -> Result: ...


class Processor(Protocol):
    """Equal ones share their plans."""

    @property
    def name(self) -> str: ...

    @property
    def storage(self) -> Storage: ...

    @property
    def room(self) -> int:
        """The bytes that a run may use. A plan is made for one such number."""

    @property
    def least_seconds(self) -> float:
        """What it adds to every statement."""

    @property
    def build_seconds(self) -> float:
        """About how long a statement that it has never seen would now wait for its kernels."""

    @property
    def shares_cores(self) -> bool:
        """Whether its kernels run on the cores of this process."""

    @property
    def is_retired(self) -> bool:
        """Whether it has to be opened anew."""

    @property
    def is_due_for_a_check(self) -> bool:
        """Whether opening it again may find it changed."""

    @property
    def caveats(self) -> Sequence[Reason]:
        """What a report should say of it."""

    def bytes_per_second(self) -> float: ...

    def programs(self) -> list[ProgramInfo]: ...

    def prepare(self, plan: Node, facts: Facts, optimize_kernels: bool, fetch_answers: FetchAnswers) -> Runnable: ...


@dataclass(frozen=True)
class Devices:
    """The first holds the columns. The others keep copies of their shares."""

    devices: tuple[Device, ...]
    resting: tuple[Health, ...] = ()  # of the devices that are left out for now
    least_seconds = 0.0
    is_due_for_a_check = False

    @cached_property
    def name(self) -> str:
        return ", ".join(device.name for device in self.devices)

    @cached_property
    def storage(self) -> DeviceStorage:
        return DeviceStorage(self.devices[0])

    @property
    def room(self) -> int:
        return int(min(map(attrgetter("memory.limit"), self.devices)))

    @property
    def build_seconds(self) -> float:
        return self.devices[0].programs.build_seconds

    @property
    def shares_cores(self) -> bool:
        return self.devices[0].is_cpu

    @property
    def is_retired(self) -> bool:
        return any(map(attrgetter("is_retired"), self.devices)) or not all(map(attrgetter("reason"), self.resting))

    @cached_property
    def caveats(self) -> Sequence[Reason]:
        return [Cause.DEVICE_FAULT("One of the devices kept failing, and rests.")] if self.resting else ()

    def bytes_per_second(self) -> float:
        return sum(map(bytes_per_second, self.devices))

    def programs(self) -> list[ProgramInfo]:
        return [program for device in self.devices for program in device.programs.info()]

    def prepare(self, plan: Node, facts: Facts, optimize_kernels: bool, fetch_answers: FetchAnswers) -> Runnable:
        return DevicePlan(plan, facts, self, optimize_kernels, fetch_answers)


class KeptAnswers:
    """The lookup tables of one plan, for all the programs that are generated from it."""

    def __init__(self) -> None:
        self._tables: dict[Hashable, TableVersion] = {}

    def __call__(self, fetch_answers: FetchAnswers, call: Call, domain: Domain) -> TableVersion:
        key = call.function, call.arguments[0].type, domain
        if key not in self._tables:
            self._tables[key] = fetch_answers(call, domain)
        return self._tables[key]


class _Bound(NamedTuple):
    """A plan with whole columns that are on the device."""

    versions: tuple[int, ...]  # their ids
    columns: list[StoredColumn]
    binding: Binding


class DevicePlan:
    """Runs whole on one device where it can, and otherwise in stages."""

    def __init__(
        self, plan: Node, facts: Facts, devices: Devices, optimize_kernels: bool, fetch_answers: FetchAnswers
    ) -> None:
        self._plan, self._facts, self._answers = plan, facts, KeptAnswers()
        self._device, room, statistics = devices.devices[0], devices.room, facts.statistics
        self._whole = PreparedPlan(
            plan, addressable(facts), self._device, room, optimize_kernels, partial(self._answers, fetch_answers)
        )
        largest = min(device.traits.max_allocation for device in devices.devices)
        self._limits = Limits(min(int(room * STAGE_ROOM), largest), room, _spread(statistics, len(devices.devices)))
        self._runner = tasks.TaskRunner(devices.devices, facts, self._limits.room, optimize_kernels)
        self._staged: dict[Hashable, StagedPlan] = {}
        self._keys = [(table, at) for table, positions in self._whole.columns.items() for at in positions]
        sizes = [statistics[table].nbytes([at]) for table, at in self._keys]
        is_undivided = not self._limits.divided and all(profile.is_addressable for profile in statistics.values())
        self._may_fit = is_undivided and sum(sizes) < room * WHOLE_ROOM and max(sizes, default=0) < largest
        self._runs_in_stages = 0  # before it is tried whole again
        self._last: Derived[_Bound] = Derived()  # until one of its columns moves, or its version is dropped
        self.ready()

    @property
    def sources(self) -> Sequence[str]:
        return tuple(self._runner.sources) or self._whole.sources

    @property
    def operators(self) -> Sequence[OperatorCounts]:
        return self._whole.operators

    @property
    def is_brief(self) -> bool:
        return self._whole.is_brief and not self._runs_in_stages

    def ready(self) -> bool:
        return not self._may_fit or self._whole.ready()

    def run(self, tables: Mapping[Table, TableVersion], execution: Execution) -> Result:
        absent = frozenset() if self._bound_to(tables) else self._absent(tables)
        if self._may_fit and not self._runs_in_stages and not absent:
            self._whole.build(execution)
            try:
                work = partial(self._run_whole, tables, execution)
                return self._device.run(work, execution.pause, execution.is_timed)
            except OutOfMemory:
                self._runs_in_stages = _RUNS_BEFORE_ANOTHER_TRY
        placement.touch(tables[table].columns[at] for table, at in self._keys)
        self._runs_in_stages = max(self._runs_in_stages - 1, 0)
        if absent not in self._staged:
            facts = Facts(unordered(self._facts.statistics, absent), self._facts.values)
            limits = self._limits._replace(divided={*self._limits.divided, *(table for table, _ in absent)})
            self._staged[absent] = StagedPlan(self._plan, facts, limits)
        execution = execution._replace(fetch_answers=partial(self._answers, execution.fetch_answers))
        return self._staged[absent].run(self._runner, tables, execution)

    def _bound_to(self, tables: Mapping[Table, TableVersion]) -> _Bound | None:
        bound = self._last.value
        return bound if bound and bound.versions == tuple(map(_ID, tables.values())) else None

    def _absent(self, tables: Mapping[Table, TableVersion]) -> frozenset[tuple[Table, ColumnKey]]:
        return frozenset((table, at) for table, at in self._keys if not tables[table].columns[at].is_held)

    def _run_whole(self, tables: Mapping[Table, TableVersion], execution: Execution, queue: Queue) -> Result:
        bound = self._bound_to(tables)
        with placement.Lease(bound.columns if bound else ()) as lease:
            binding = bound.binding if bound else self._bind(lease, queue, tables)
            placement.touch(lease.columns)
            return self._whole.run(queue, binding, execution, may_unpack=True)

    def _bind(self, lease: placement.Lease, queue: Queue, tables: Mapping[Table, TableVersion]) -> Binding:
        extents, segments = self._whole.whole(lease, queue, tables)
        binding, lease.columns = self._whole.bind(extents), list(dict.fromkeys(lease.columns))
        if binding.has_zone_maps:
            bound = _Bound(tuple(map(_ID, tables.values())), lease.columns, binding)
            self._last = Derived(bound, [*tables.values(), *segments])
        return binding


def unordered(statistics: Statistics, columns: frozenset[tuple[Table, ColumnKey]]) -> Statistics:
    """So that no stage cuts its pieces at the keys of these columns, which are not at hand."""
    return {
        table: replace(
            profile,
            columns={
                at: c.with_statistics(ascending=False) if (table, at) in columns else c
                for at, c in profile.columns.items()
            },
        )
        for table, profile in statistics.items()
    }


def _spread(statistics: Statistics, devices: int) -> set[Table]:
    least = max(tasks.LEAST_SHARED_ROWS, max((each.rows for each in statistics.values()), default=0) // _LARGE_TABLE)
    return {table for table, profile in statistics.items() if devices > 1 and profile.rows >= least}
