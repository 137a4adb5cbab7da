"""A plan made ready for one device and for any versions of its tables that lie within the statistics given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from strom_sqla.codegen.buffers import ColumnBuffer
from strom_sqla.codegen.generator import generate
from strom_sqla.codegen.program import OperatorCounts
from strom_sqla.codegen.target import Schedule, Target
from strom_sqla.device import Build, Device, OutOfMemory, Queue, bytes_per_second
from strom_sqla.errors import Declined
from strom_sqla.execution.binding import Binding, Extent
from strom_sqla.execution.context import Execution, FetchAnswers, Unbuilt
from strom_sqla.execution.launches import Launches
from strom_sqla.execution.results import unpacking
from strom_sqla.execution.results.decoding import Decoder
from strom_sqla.execution.results.result import KernelTime, OperatorRows, Packed, Result
from strom_sqla.execution.run import ZEROING, Launched, Run
from strom_sqla.plan import statistics
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.nodes import Node, scanned_columns
from strom_sqla.plan.statistics import Domain, Part, TableProfile
from strom_sqla.store import TableVersion, zone_maps
from strom_sqla.store.memory.columns import Segment
from strom_sqla.store.memory.placement import HostShortage, Lease

_SHORT_SECONDS = 0.05  # A run that is sure to be about this short is not worth watching for a cancellation.
_BUILD_POLL_SECONDS = 0.02
_ANY_DEVICE = Target(Schedule.CPU, 1, 2**15, 1, 2**34, 2**32)


def check_support(plan: Node, facts: Facts, fetch_answers: FetchAnswers) -> None:
    """Raises Declined where the generator would, for any device."""
    generate(
        plan,
        addressable(facts),
        _ANY_DEVICE,
        lambda call, domain: (_lookup_table(call, domain), fetch_answers(call, domain).profile),
    )


def addressable(facts: Facts) -> Facts:
    """Returns them with a piece in the place of each table that no run can read whole."""
    if all(profile.is_addressable for profile in facts.statistics.values()):
        return facts
    pieces = {t: p if p.is_addressable else p.piece(statistics.MOST_ROWS) for t, p in facts.statistics.items()}
    return Facts(pieces, facts.values, facts.intervals_compare_by_length)


def _lookup_table(call: Call, domain: Domain) -> Table:
    return Table((call.function, call.arguments[0].type, domain), call.function.name, ())


def _await(build: Build, execution: Execution) -> None:
    while not build.done(_BUILD_POLL_SECONDS):
        execution.pause(0)


class PreparedPlan:
    """Generates the kernels. Each run teaches it how large its buffers should be."""

    def __init__(
        self, plan: Node, facts: Facts, device: Device, room: int, optimize_kernels: bool, fetch_answers: FetchAnswers
    ) -> None:
        self._device = device
        self._lookup_tables: dict[Table, TableVersion] = {}
        self.columns = scanned_columns(plan)
        if not all(facts.statistics[table].is_addressable for table in self.columns):
            raise Declined(f"One of its steps needs more than {statistics.MOST_ROWS:,} rows at once.")
        target = replace(device.traits, memory=room)
        self._program = program = generate(plan, facts, target, partial(self._answers, fetch_answers))
        self._decoder = Decoder(program.output.layout.forms, program.output.layout.fields)
        names = {name for launch in program.launches for name in launch.buffers if isinstance(name, ColumnBuffer)}
        self._zone_mapped = [name for name in names if name.part is Part.ZONE_MAP]
        self._names = [operator.name for operator in program.operators]
        self._beneath = [operator.beneath for operator in program.operators]
        self._optimize_kernels = optimize_kernels
        self._builds: list[Build] = []  # each launch's, and then any for the bounds of zones
        self._launches: Launches | None = None
        self.is_brief = False  # by its last run

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(launch.source for launch in self._program.launches if launch.source)

    @property
    def operators(self) -> tuple[OperatorCounts, ...]:
        return self._program.operators

    def ready(self) -> bool:
        """Starts the builds."""
        return bool(self._launches) or all(build.done() for build in self._current_builds())

    def build(self, execution: Execution) -> None:
        """Comes before `run`."""
        if not self._launches:
            builds = self._current_builds()
            if not execution.waits and not self.ready():
                raise Unbuilt
            for build in builds:
                _await(build, execution)
            kernels = [build.kernel() for build in builds][: len(self._program.launches)]
            launches = Launches(self._program, kernels, self._device)
            self._launches = self._launches or launches  # Another thread's may already have learnt its sizes.
        if execution.is_timed:
            bytes_per_second(self._device)

    def whole(
        self, lease: Lease, queue: Queue, tables: Mapping[Table, TableVersion]
    ) -> tuple[dict[Table, Extent], list[Segment]]:
        """Brings to the device what it reads of these tables, and its lookup tables. Also gives where those lie."""
        device, extents, segments = self._device, {}, list[Segment]()
        wanted = [(t, version, positions) for t, positions in self.columns.items() if (version := tables.get(t))]
        wanted += [(table, version, tuple(version.columns)) for table, version in self._lookup_tables.items()]
        lease.columns += [version.columns[at] for _, version, positions in wanted for at in positions]
        for table, version, positions in wanted:
            held = {at: lease.whole(version.columns[at], device) for at in positions}
            extents[table] = Extent(version.profile.rows, {at: segment.buffers for at, segment in held.items()})
            segments += held.values()
        for name in self._zone_mapped:
            extent, version, kernel = extents[name.table], tables[name.table], self._builds[-1].kernel()
            parts = extent.columns[name.position]
            if found := zone_maps.bounds(device, queue, kernel, version, name.position, parts):
                columns = {**extent.columns, name.position: {**parts, Part.ZONE_MAP: found}}
                extents[name.table] = extent._replace(columns=columns)
        return extents, segments

    def bind(self, tables: Mapping[Table, Extent]) -> Binding:
        assert self._launches, "build comes first"
        return Binding(self._launches, tables)

    def run(self, queue: Queue, binding: Binding, execution: Execution, may_unpack: bool = False) -> Result:
        """With `may_unpack`, a large result that is wanted as arrays may come as arrays."""
        started = perf_counter()
        run = Run(binding, self._device, queue, self.is_brief)
        try:
            run.execute(execution)
            arrays = self._unpacked(run, binding.tables, execution) if may_unpack and execution.arrow_types else None
            pieces = () if arrays else (Packed(self._decoder, *run.read()),)
        except BaseException:
            run.abandon()
            raise
        binding.launches.learn(run.status)
        self.is_brief = perf_counter() - started < _SHORT_SECONDS
        counts = run.counts
        operators = map(OperatorRows, self._names, counts[1::2], counts[2::2], self._beneath)
        return Result(pieces, tuple(operators), (), tuple(map(self._time_of, run.launched)), arrays)

    def _unpacked(self, run: Run, tables: Mapping[Table, Extent], execution: Execution) -> Sequence[Any] | None:
        output, types = self._program.output, execution.arrow_types or ()
        if (count := run.counts[0]) < unpacking.LEAST_ROWS or not unpacking.can_unpack(output.layout, types):
            return None
        build = self._device.programs.request("", ("columns",), self._optimize_kernels, self._program.group_size)
        if not execution.waits and not build.done():
            return None
        _await(build, execution)
        work = unpacking.Unpacking(self._device, build.kernel(), output.layout, types, tables, *run.keep_only_result())
        try:
            return work.arrays(count, execution)
        except (OutOfMemory, HostShortage):  # Packed rows take less.
            return None

    def _answers(self, fetch_answers: FetchAnswers, call: Call, domain: Domain) -> tuple[Table, TableProfile]:
        table = _lookup_table(call, domain)
        if table not in self._lookup_tables:
            self._lookup_tables[table] = fetch_answers(call, domain)
        return table, self._lookup_tables[table].profile

    def _time_of(self, launched: Launched) -> KernelTime:
        launch = None if launched.number == ZEROING else self._program.launches[launched.number]
        name, source = ("zeroing", "") if launch is None else (launch.libraries[-1], launch.source)
        return KernelTime(name, launched.seconds, launched.nbytes / bytes_per_second(self._device), source)

    def _current_builds(self) -> list[Build]:
        if not self._builds or any(build.has_lapsed for build in self._builds):
            request, optimize, size = self._device.programs.request, self._optimize_kernels, self._program.group_size
            self._builds = [request(each.source, each.libraries, optimize, size) for each in self._program.launches]
            self._builds += [request("", ("zone_maps",), optimize, size)] if self._zone_mapped else []
        return self._builds
