"""Runs a plan stage by stage. The stages are planned once for each series of sizes that their tables have had."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Protocol

from strom_sqla.device import OutOfMemory
from strom_sqla.execution.context import Execution
from strom_sqla.execution.results.result import DevicePart, OperatorRows, Result
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.stages import Limits, Stage, Task, stages
from strom_sqla.plan.statistics import ColumnProfile, TableProfile
from strom_sqla.plan.widening import rounded_rows, rounded_up
from strom_sqla.store import TableVersion

_KEPT_STAGES = 256
_MOST_HALVINGS = 3  # of the room, where the estimates prove too low
LEAST_ROWS = 256  # that are worth a run


def row_bound(rows: int) -> int:
    """A quarter too high at most, and the same for most executions."""
    return rounded_rows(max(rows, LEAST_ROWS), 3)


class Runner(Protocol):
    def run(self, task: Task, tables: Mapping[Table, TableVersion], execution: Execution) -> Result: ...

    def store(
        self, stage: Stage, tables: Mapping[Table, TableVersion], execution: Execution
    ) -> tuple[list[Result], TableVersion]:
        """Returns each task's result without its rows, and the table that those make."""


class StagedPlan:
    def __init__(self, plan: Node, facts: Facts, limits: Limits) -> None:
        self._plan, self._facts, self._limits = plan, facts, limits
        self._halvings = 0
        self._stages: dict[Hashable, Stage] = {}

    def run(self, runner: Runner, tables: Mapping[Table, TableVersion], execution: Execution) -> Result:
        for halvings in range(self._halvings, _MOST_HALVINGS + 1):
            try:
                result = self._run(runner, dict(tables), execution, halvings)
            except OutOfMemory as error:
                reasons = error.reasons
            else:
                self._halvings = halvings
                return result
        raise OutOfMemory(*reasons)

    def _run(self, runner: Runner, tables: dict[Table, TableVersion], execution: Execution, halvings: int) -> Result:
        profiles: list[TableProfile] = []
        done: list[Result] = []
        while (stage := self._stage(profiles, halvings)).output is not None:
            results, tables[stage.output] = runner.store(stage, tables, execution)
            done.append(_closed(results, len(done) + 1, tables[stage.output].rows))
            profiles.append(_rounded(tables[stage.output].profile))
        results = [runner.run(task, tables, execution) for task in stage.tasks]
        done.append(_closed(results, len(done) + 1, sum(result.row_count for result in results)))
        return together(done)

    def _stage(self, profiles: Sequence[TableProfile], halvings: int) -> Stage:
        key = (halvings, *[(profile.rows, *profile.columns.values()) for profile in profiles])
        if (stage := self._stages.get(key)) is None:
            planner = stages(self._plan, self._facts, self._limits._replace(room=self._limits.room >> halvings))
            stage = next(planner)
            for profile in profiles:
                stage = planner.send(profile)
            if len(self._stages) >= _KEPT_STAGES:
                self._stages.clear()
            self._stages[key] = stage
        return stage


def together(results: Sequence[Result], operators: Iterable[OperatorRows] | None = None) -> Result:
    """The rows of all, in order. Unless `operators` replace them, so are their operators."""
    if operators is None and len(results) == 1:
        return results[0]
    if operators is None:
        operators = [operator for result in results for operator in result.operators]
    by_device: defaultdict[str, list[DevicePart]] = defaultdict(list)
    for part in (part for result in results for part in result.parts):
        by_device[part.device].append(part)
    parts = [reduce(add, each) for each in by_device.values()]
    pieces = tuple(piece for result in results for piece in result.pieces)
    return Result(pieces, tuple(operators), tuple(parts), tuple(k for result in results for k in result.kernels))


def summed(results: Sequence[Result], repeated: Iterable[bool] = ()) -> list[OperatorRows]:
    """The counts of one program's runs. Those of an operator that each run repeats are taken once."""
    once, totals = list(repeated), []
    for at, runs in enumerate(zip(*(result.operators for result in results), strict=True)):
        runs = runs[:1] if once and once[at] else runs
        totals.append(replace(runs[0], rows_in=sum(r.rows_in for r in runs), rows_out=sum(r.rows_out for r in runs)))
    return totals


def _closed(results: Sequence[Result], number: int, rows: int) -> Result:
    whole = together(results)
    closing = OperatorRows(f"stage {number}", rows, rows, len(whole.operators))
    return replace(whole, operators=(*whole.operators, closing))


def _rounded(profile: TableProfile) -> TableProfile:
    columns = {
        key: ColumnProfile(
            layout, known._replace(nulls=min(known.nulls, 1), distinct=0, length=rounded_up(known.length, 2))
        )
        for key, (layout, known) in profile.columns.items()
    }
    return TableProfile(row_bound(profile.rows), columns, may_have_fewer=True)
