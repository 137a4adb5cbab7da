"""A plan made ready for one device and for any versions of its tables that lie within the statistics given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from strom_sqla.codegen.pipelines import generate
from strom_sqla.codegen.program import Capacity, OperatorCounts, Unit, power_of_two
from strom_sqla.execution.decoding import Decoder
from strom_sqla.execution.parameters import ParameterLayout, Verdicts
from strom_sqla.execution.rankings import Ranks
from strom_sqla.execution.result import OperatorRows, Result
from strom_sqla.execution.run import Run
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.facts import Facts
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.statistics import Domain, TableProfile
from strom_sqla.plan.types import Datum

if TYPE_CHECKING:
    from strom_sqla.device import Build, Device, Kernel
    from strom_sqla.store import TableVersion

# How much more room the next run gets than any so far has used.
_HEADROOM = {Unit.ROWS: 1.25, Unit.SLOTS: 2.0, Unit.BYTES: 1.25}
_LEAST_SIZE = 256


class PreparedPlan:
    """Generates the kernels and asks for their builds. Each run teaches it how large its buffers should be."""

    def __init__(
        self,
        plan: Node,
        facts: Facts,
        device: Device,
        optimize_kernels: bool,
        fetch_answers: Callable[[Call, Domain], TableVersion],
    ) -> None:
        self._device = device
        self._lookup_tables: dict[Table, TableVersion] = {}

        def answers(call: Call, domain: Domain) -> tuple[Table, TableProfile]:
            table = Table((call.function, call.arguments[0].type, domain), call.function.name, ())
            if table not in self._lookup_tables:
                self._lookup_tables[table] = fetch_answers(call, domain)
            return table, self._lookup_tables[table].profile

        self._program = program = generate(plan, facts, device.traits, answers)
        self._layout = ParameterLayout(program.words)
        self._decoder = Decoder(program.output.layout.forms, program.output.layout.fields)
        self._optimize_kernels = optimize_kernels
        self._builds = self._request_builds()
        self.ranks = {ranking.collation: Ranks() for ranking in program.rankings}  # for the caller to replace
        self._kernels: list[Kernel] = []
        self._sizes = {capacity: capacity.initial for capacity in program.capacities}
        self._peaks: dict[Capacity, int] = dict.fromkeys(program.capacities, 0)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(launch.source for launch in self._program.launches if launch.source)

    @property
    def operators(self) -> tuple[OperatorCounts, ...]:
        return self._program.operators

    def ready(self) -> bool:
        return bool(self._kernels) or all(build.done() for build in self._current_builds())

    def run(self, tables: Mapping[Table, TableVersion], values: Sequence[Datum], verdicts: Verdicts) -> Result:
        program = self._program
        self._kernels = self._kernels or [build.kernel() for build in self._current_builds()]
        tables = {**tables, **self._lookup_tables} if self._lookup_tables else tables
        with self._device.lock:
            run = Run(program, self._kernels, self._layout, self._device, tables, dict(self._sizes))
            rows, text = run.execute(values, verdicts, self.ranks)
            self._learn(run.status)
        count = run.count
        operators = (OperatorRows(o.name, count(o.rows_in), count(o.rows_out), o.beneath) for o in program.operators)
        return Result(program.output.layout, self._decoder, rows, memoryview(text), tuple(operators))

    def _request_builds(self) -> list[Build]:
        request, group_size = self._device.programs.request, self._program.group_size
        return [
            request(each.source, each.libraries, self._optimize_kernels, group_size) for each in self._program.launches
        ]

    def _current_builds(self) -> list[Build]:
        if any(build.has_lapsed for build in self._builds):
            self._builds = self._request_builds()
        return self._builds

    def _learn(self, status: Sequence[int]) -> None:
        for capacity, peak in self._peaks.items():
            if (used := status[capacity.counter]) > peak:
                self._peaks[capacity] = used
                wanted = max(power_of_two(used * _HEADROOM[capacity.unit]), min(capacity.initial, _LEAST_SIZE))
                self._sizes[capacity] = min(wanted, capacity.limit)
