"""Walks a plan from its scans up, and ends a stage wherever the next operator cannot work piece by piece.

    Sort                          1. Filter (customers)                          -> table 1
      Aggregate by segment        2. Aggregate (Join (a piece of orders, table 1)) -> table 2
        Join                      3. Sort (Aggregate (table 2))                  -> the result
          orders
          Filter (customers)

Each stage is planned once the sizes of the tables before it are known.
"""

from collections.abc import Generator, Sequence, Set
from dataclasses import replace
from typing import TypeAlias, TypeVar

from strom_sqla.plan import nodes, statistics
from strom_sqla.plan.analysis.conditions import join_keys, reads, underlying_column
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.buckets import bucket_of, can_hash, rank_of
from strom_sqla.plan.building import column_for, extended, in_two_steps, projected
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.expressions import Column, Expression
from strom_sqla.plan.nodes import Aggregate, Join, JoinKind, Limit, Node, Scan, Sort, Window
from strom_sqla.plan.stages.deferring import defer_texts
from strom_sqla.plan.stages.flows import Division, Flow, Key
from strom_sqla.plan.stages.sizes import Sizes
from strom_sqla.plan.stages.stage import Buckets, Limits, Stage
from strom_sqla.plan.statistics import Encoding, TableProfile
from strom_sqla.plan.trees import expressions_of

Outcome = TypeVar("Outcome")
Stages: TypeAlias = Generator[Stage, TableProfile, Outcome]

# Shares of the room.
_RECOMPUTED = 1 / 8  # a build side that each piece computes again
_ALL_BUILD_SIDES = 0.6
_PARTIAL_GROUPS = 1 / 4

_LEAST_SHRINKING = 2  # for which a larger build side is stored, since that takes it through host memory
_ALL_ROWS = statistics.MOST_ROWS + 1  # No later stage reads so many whole, so a limit to them cuts no result short.


def stages(plan: Node, facts: Facts, limits: Limits) -> Stages[None]:
    """Is sent the profile of each stage's table. The last stage has no table."""
    cutter, plan = _Cutter(facts, limits), defer_texts(plan, facts)
    flow = yield from cutter.flow(plan, set(plan.outputs))
    yield cutter.stage([replace(flow, plan=projected(flow.plan, plan.outputs))], None)


class _Cutter:
    def __init__(self, facts: Facts, limits: Limits) -> None:
        self._statistics = dict(facts.statistics)
        self._facts = Facts(self._statistics, facts.values)
        self._sizes = Sizes(self._facts)
        self._limits = limits
        self._room = limits.room
        self._shared: dict[int, Table] = {}
        self._tables = 0

    def stage(self, flows: Sequence[Flow], output: Table | None, buckets: Buckets | None = None) -> Stage:
        written = (f.within_pieces(f.plan, self._sizes.written(f.plan, f.plan.outputs)) for f in flows)
        return Stage(tuple(flow.task(self._statistics, self._room) for flow in written), output, buckets)

    def flow(self, node: Node, wanted: Set[Column], keep: int | None = None) -> Stages[Flow]:
        """With at least the `wanted` among the node's columns. Only the first `keep` rows of an order are read."""
        match node:
            case Scan():
                return self._scanned(node)
            case nodes.Filter():
                below = yield from self.flow(node.input, wanted | reads(*node.conditions))
                return replace(below, plan=replace(node, input=below.plan))
            case nodes.Project():
                used = {c: value for c, value in zip(node.outputs, node.expressions, strict=True) if c in wanted}
                below = yield from self.flow(node.input, reads(*used.values()), keep)
                return replace(below.renamed(used, used.values()), plan=projected(below.plan, used, used))
            case Join():
                return (yield from self._join(node, wanted | reads(*node.conditions)))
            case Aggregate():
                return (yield from self._aggregate(node, (yield from self.flow(node.input, _read_by(node)))))
            case Window():
                return (yield from self._window(node, (yield from self.flow(node.input, set(node.input.outputs)))))
            case Sort():
                read = wanted | _read_by(node)
                return (yield from self._sort(node, (yield from self.flow(node.input, read)), read, keep))
            case Limit():
                end = _ALL_ROWS if node.count is None else min(node.offset + node.count, _ALL_ROWS)
                below = yield from self.flow(node.input, wanted, end)
                if below.scans and not below.fits(self._room):
                    below = yield from self._partial(replace(below, plan=Limit(below.plan, end)), wanted)
                return below.whole(replace(node, input=below.plan))
            case nodes.UnionAll():
                return (yield from self._union(node))
            case nodes.Shared():
                if node.key not in self._shared:
                    below = yield from self.flow(node.input, set(node.input.outputs))
                    self._shared[node.key] = yield from self._store([below], node.input.outputs)
                return self._scanned(Scan(self._shared[node.key], node.outputs, tuple(range(len(node.outputs)))))
        return Flow(node)

    def _scanned(self, scan: Scan) -> Flow:
        columns = self._statistics[scan.table].columns
        keys: dict[Key, Division] = {
            (column,): Division(False, (at,))
            for column, at in zip(scan.outputs, scan.positions, strict=True)
            if columns[at].statistics.ascending
            and columns[at].layout.encoding is Encoding.INTEGER
            and not columns[at].layout.scale
        }
        must_divide = scan.table in self._limits.divided or not self._statistics[scan.table].is_addressable
        return Flow(scan, (scan,), keys, variable=self._sizes.scanned(scan), must_divide=must_divide)

    def _join(self, node: Join, read: Set[Column]) -> Stages[Flow]:
        right = yield from self.flow(node.right, read)
        left = yield from self.flow(node.left, read)
        room, cost = self._room, right.nbytes + self._sizes.join_table(right.plan)
        if not left.scans and (right.must_divide or left.nbytes + cost > room):
            left = yield from self._stored(left, read)
        if left.scans and not (right.repeats and not right.must_divide and cost <= room * _RECOMPUTED):
            if aligned := self._aligned(node, left, right):
                return aligned
            probing = self._sizes.copied(left.plan, read & set(left.plan.outputs))
            most = min(room * _ALL_BUILD_SIDES, max(self._limits.most_copied, probing / self._limits.copies))
            keys = [key for key in join_keys(node) if can_hash(key.left)]
            copied = self._sizes.copied(right.plan, read & set(right.plan.outputs))
            hardly_shrinks = right.repeats and cost <= min(most, copied * _LEAST_SHRINKING)
            stays = not right.must_divide and (isinstance(right.plan, Scan) or hardly_shrinks)
            if not stays and not (keys and copied > most):
                right, stays = (yield from self._stored(right, read)), True
            cost = right.nbytes + self._sizes.join_table(right.plan)
            if keys and (cost > most or right.must_divide or not stays):
                left = yield from self._hashed(left, read, [key.left for key in keys])
                right = yield from self._hashed(right, read, [key.right for key in keys])
                return self._together(node, left, right)
        if left.scans and left.fixed and left.fixed + cost > room * _ALL_BUILD_SIDES:
            left = yield from self._stored(left, read)
        plan = replace(node, left=left.plan, right=right.plan)
        return replace(left, plan=plan, fixed=left.fixed + cost, repeats=left.repeats and right.repeats)

    def _aligned(self, node: Join, left: Flow, right: Flow) -> Flow | None:
        """The join of two flows that can be divided alike."""
        pairs = {(underlying_column(key.left), underlying_column(key.right)) for key in join_keys(node)}
        for ours, division in left.keys.items():
            for theirs, other in right.keys.items():
                is_alike = (division.is_hashed, len(ours)) == (other.is_hashed, len(theirs))
                if is_alike and pairs.issuperset(zip(ours, theirs, strict=True)):
                    return self._together(node, left.relying_on(division), right.relying_on(other))
        return None

    def _together(self, node: Join, left: Flow, right: Flow) -> Flow:
        assert left.division and right.division
        division = Division(left.division.is_hashed, left.division.positions + right.division.positions)
        return Flow(
            replace(node, left=left.plan, right=right.plan),
            left.scans + right.scans,
            dict.fromkeys([*left.keys, *(right.keys if node.kind is JoinKind.INNER else ())], division),
            division,
            left.fixed + right.fixed,
            left.variable + right.variable + self._sizes.join_table(right.plan),
            left.must_divide or right.must_divide,
            left.repeats and right.repeats,
        )

    def _aggregate(self, node: Aggregate, below: Flow, is_merging: bool = False) -> Stages[Flow]:
        node = replace(node, input=below.plan)
        state = self._sizes.groups(node, self._facts.rows(node))
        if below.fits(self._room - state) and not (is_merging and below.division):
            return below.whole(node, state)
        if not below.scans:
            below = yield from self._stored(below, _read_by(node))
            return (yield from self._aggregate(node, below, is_merging))
        grouped = below.grouped_by(node.keys)
        keys = list(filter(can_hash, node.keys))
        steps = in_two_steps(node.calls)
        is_small = state <= min(self._room * _PARTIAL_GROUPS, self._limits.most_copied) or not keys
        shrinks = below.must_divide and 2 * self._facts.rows(node) < self._facts.rows(below.plan)
        if grouped is None and steps and not is_merging and (is_small or shrinks):
            parts, merges, counts = steps
            outputs = tuple(map(column_for, node.keys))
            partial = below.within_pieces(Aggregate(below.plan, outputs, node.keys, parts), 0 if is_small else state)
            partial, kept = replace(partial, fixed=below.fixed + state * is_small, keys={}), set(partial.plan.outputs)
            if is_small:
                below = yield from self._partial(partial, kept)
            else:
                below = yield from self._hashed(partial, kept, list(filter(can_hash, outputs)), is_partial=True)
            merged = yield from self._aggregate(Aggregate(below.plan, node.key_outputs, outputs, merges), below, True)
            return replace(merged, plan=projected(merged.plan, node.outputs, counts))
        if grouped is None and (unnested := _without_distinct(node)):
            return (yield from self._unnested(*unnested, below, node.outputs))
        if grouped is None and not keys:
            below = yield from self._stored(below, _read_by(node))
            return below.whole(replace(node, input=below.plan), state)
        grouped = grouped or (yield from self._hashed(below, _read_by(node), keys))
        node = replace(node, input=grouped.plan)
        if grouped.division and grouped.division.is_hashed:  # A piece's statistics do not show that it has few keys.
            state = self._sizes.groups(node, self._facts.rows(grouped.plan))
        return grouped.renamed(node.key_outputs, node.keys).within_pieces(node, state)

    def _unnested(
        self,
        inner: Aggregate,
        outer: Aggregate,
        counts: dict[Column, Expression],
        below: Flow,
        outputs: Sequence[Column],
    ) -> Stages[Flow]:
        flow = yield from self._aggregate(outer, (yield from self._aggregate(inner, below)))
        return replace(flow, plan=projected(flow.plan, outputs, counts))

    def _window(self, node: Window, below: Flow) -> Stages[Flow]:
        state = self._sizes.ordered(replace(node, input=below.plan))
        keys, columns = list(filter(can_hash, node.partition)), set(node.input.outputs)
        if below.fits(self._room - state):
            return below.whole(replace(node, input=below.plan), state)
        if not keys:
            below = yield from self._stored(below, columns)
            return below.whole(replace(node, input=below.plan), state)
        below = below.grouped_by(keys) or (yield from self._hashed(below, columns, keys))
        return below.within_pieces(replace(node, input=below.plan), state)

    def _sort(self, node: Sort, below: Flow, read: Set[Column], keep: int | None) -> Stages[Flow]:
        state = self._sizes.ordered(node := replace(node, input=below.plan))
        if below.fits(self._room - state):
            return below.whole(node, state)
        if not below.scans:
            return (yield from self._sort(node, (yield from self._stored(below, read)), read, keep))
        if keep is not None:  # It ends whole, since a table keeps no order for the limit to go by.
            below = yield from self._partial(below.within_pieces(Limit(node, keep), state), read)
            return below.whole(node := replace(node, input=below.plan), self._sizes.ordered(node))
        rank = rank_of(node.keys[0]) if node.keys else None
        is_small = state <= self._room / 2 and self._facts.rows(below.plan) <= statistics.MOST_ROWS
        if rank is None or (below.must_divide and is_small):
            below = yield from self._stored(below, read)
            return below.whole(replace(node, input=below.plan), state)
        below = yield from self._bucketed(below, read, rank, Buckets.RANGED)
        return below.within_pieces(replace(node, input=below.plan), state)

    def _union(self, node: nodes.UnionAll) -> Stages[Flow]:
        flows = []
        for branch in node.inputs:
            flow = yield from self.flow(branch, set(branch.outputs))
            flows.append(replace(flow, plan=projected(flow.plan, branch.outputs)))
        state = sum(flow.nbytes for flow in flows) + self._sizes.written(node, node.outputs)
        if state <= self._room and not any(flow.must_divide for flow in flows):
            return Flow(replace(node, inputs=tuple(flow.plan for flow in flows)), fixed=state, repeats=False)
        typed = [replace(flow, plan=replace(node, inputs=(flow.plan,))) for flow in flows]
        table = yield from self._store(typed, node.outputs, is_partial=True)
        return self._scanned(Scan(table, node.outputs, tuple(range(len(node.outputs)))))

    def _stored(self, flow: Flow, wanted: Set[Column], is_partial: bool = False) -> Stages[Flow]:
        if isinstance(flow.plan, Scan) and not flow.must_divide:
            return flow
        columns = _among(flow, wanted)
        table = yield from self._store([flow], columns, is_partial=is_partial)
        return self._scanned(Scan(table, columns, tuple(range(len(columns)))))

    def _partial(self, flow: Flow, wanted: Set[Column]) -> Stages[Flow]:
        """For a plan whose pieces together give more rows than it would give whole."""
        return (yield from self._stored(flow, wanted, is_partial=True))

    def _hashed(
        self, flow: Flow, wanted: Set[Column], values: Sequence[Expression], is_partial: bool = False
    ) -> Stages[Flow]:
        key = tuple(filter(None, map(underlying_column, values)))
        is_plain = len(key) == len(values)
        if is_plain and (division := flow.keys.get(key)) and division.is_hashed:
            return flow.relying_on(division)
        flow = yield from self._bucketed(flow, wanted, bucket_of(values), Buckets.HASHED, is_partial)
        assert flow.division
        return replace(flow, keys={key: flow.division} if is_plain else {})

    def _bucketed(
        self, flow: Flow, wanted: Set[Column], value: Expression, buckets: Buckets, is_partial: bool = False
    ) -> Stages[Flow]:
        columns, last = _among(flow, wanted), column_for(value)
        flow = replace(flow, plan=extended(flow.plan, {last: value}))
        table = yield from self._store([flow], (*columns, last), buckets, is_partial)
        stored = self._scanned(Scan(table, columns, tuple(range(len(columns)))))
        # Rows that several devices have made are for several to read, even where they would fit one.
        return replace(stored, must_divide=flow.must_divide).relying_on(Division(True, (len(columns),)))

    def _store(
        self, flows: Sequence[Flow], columns: Sequence[Column], buckets: Buckets | None = None, is_partial: bool = False
    ) -> Stages[Table]:
        self._tables += 1
        table = Table(("stage", self._tables), f"stage {self._tables}", ())
        flows = [replace(flow, plan=projected(flow.plan, columns)) for flow in flows]
        profile = yield self.stage(flows, table, buckets)
        known, plan = dict(profile.columns), flows[0].plan
        for position, column in enumerate(columns):
            found = known[position]
            distinct = sum(self._facts.groups(flow.plan, [column]) for flow in flows)
            is_unique = not (is_partial or found.layout.nullable or (buckets and column is columns[-1]))
            is_unique = is_unique and self._facts.is_unique(plan, [column])
            distinct = profile.rows if is_unique else min(int(distinct), profile.rows)
            known[position] = found.with_statistics(distinct=distinct, unique=is_unique)
        self._statistics[table] = replace(profile, columns=known)
        return table


def _read_by(node: Node) -> set[Column]:
    return reads(*expressions_of(node))


def _among(flow: Flow, wanted: Set[Column]) -> tuple[Column, ...]:
    return tuple(column for column in dict.fromkeys(flow.plan.outputs) if column in wanted)


def _without_distinct(node: Aggregate) -> tuple[Aggregate, Aggregate, dict[Column, Expression]] | None:
    """Where all DISTINCT calls have one argument: a grouping by that too, one over it, and the values of the counts."""
    arguments = {call.arguments for call in node.calls if call.distinct}
    steps = in_two_steps(tuple(call for call in node.calls if not call.distinct))
    if len(arguments) != 1 or steps is None:
        return None
    keys = (*node.keys, *arguments.pop())
    outputs, (parts, merges, counts) = tuple(map(column_for, keys)), steps
    inner = Aggregate(node.input, outputs, keys, parts)
    once = tuple(replace(call, arguments=outputs[-1:], distinct=False) for call in node.calls if call.distinct)
    return inner, Aggregate(inner, node.key_outputs, outputs[:-1], (*merges, *once)), counts
