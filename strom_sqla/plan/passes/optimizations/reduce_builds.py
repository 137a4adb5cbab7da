"""Filters a large build side, or the input of a grouping or a union, down to the keys that the join's other side has.

    Join on l.part = p                  ->    Join on l.part = p
      Join (l, Filter (part))                   Join (l, Filter (part))
      Aggregate by p                            Aggregate by p
        lineitem                                  Join semi (lineitem, Filter (part))

Costs are in units of one row scanned or probed.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from strom_sqla.plan.analysis.conditions import join_keys, underlying_column
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.building import Copier, share
from strom_sqla.plan.expressions import Column, Comparator, Comparison
from strom_sqla.plan.nodes import Aggregate, Filter, Join, JoinKind, Node, Project, Scan, Shared, UnionAll, inputs
from strom_sqla.plan.trees import map_inputs, transform

_PIPELINE_COST = 1_000_000
_UNIQUE_BUILD_COST = 2
_SET_BUILD_COST = 4
_LIST_BUILD_COST = 10
_GROUPING_COST = 6
_STORING_COST = 8
_LEAST_GAIN = 1.5
_FAR_MORE_SELECTIVE = 4


class _Source(NamedTuple):
    """Rows whose `column` has at least the values of a join key."""

    rows: Node
    column: Column
    cost: float


class _Option(NamedTuple):
    gain: float
    source: _Source
    column: Column  # of the side to reduce


def reduce_builds(plan: Node, facts: Facts) -> Node:
    reducer = _Reducer(facts)
    return transform(plan, lambda node: reducer.reduce(node) if isinstance(node, Join) else node)


class _Reducer:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def reduce(self, join: Join) -> Node:
        pairs = _key_columns(join)
        if not pairs:
            return join
        stored = _STORING_COST * self._facts.rows(join.left) + _PIPELINE_COST
        sources = [(source, right) for left, right in pairs for source in self._sources(join.left, left)]
        sources += [(_Source(join.left, left, stored), right) for left, right in pairs]
        if option := self._best(join.right, sources, self._build_cost(join)):
            source = option.source
            if source.rows is join.left and source.cost == stored:
                join = replace(join, left=share(join.left))
                source = source._replace(rows=join.left)
            return replace(join, right=self._reduced(join.right, option.column, source))
        if join.kind.needs_match:
            sources = [(source, left) for left, right in pairs for source in self._sources(join.right, right)]
            if option := self._best(join.left, sources, 0):
                return replace(join, left=self._reduced(join.left, option.column, option.source))
        return join

    def _build_cost(self, join: Join) -> float:
        keys = len(join_keys(join))
        if keys == 1 and self._facts.matches_once(join):
            each = _UNIQUE_BUILD_COST
        elif keys == len(join.conditions) == 1 and join.kind.only_tests:
            each = _SET_BUILD_COST
        else:
            each = _LIST_BUILD_COST
        return each * self._facts.rows(join.right)

    def _sources(self, node: Node, column: Column) -> Iterator[_Source]:
        if (cost := self._repeat_cost(node)) is not None:
            yield _Source(node, column, cost)
        if isinstance(node, Join) and node.kind.needs_match:
            for left, right in _key_columns(node):
                if column in (left, right):
                    yield from self._sources(*((node.right, right) if column == left else (node.left, left)))
        if below := _origin(node, column):
            yield from self._sources(*below)

    def _repeat_cost(self, node: Node) -> float | None:
        """Of computing the rows again. None unless that is sure to give the same rows."""
        if isinstance(node, Scan | Shared):
            return self._facts.rows(node) + _PIPELINE_COST
        if not isinstance(node, Filter | Project | Join):
            return None
        costs = [self._repeat_cost(input) for input in inputs(node)]
        return None if None in costs else sum(filter(None, costs))

    def _best(self, target: Node, sources: list[tuple[_Source, Column]], build_cost: float) -> _Option | None:
        rows, options = self._facts.rows, []
        for source, column in sources:
            path = self._path_to_filter(target, column, source)
            work = build_cost + _GROUPING_COST * sum(rows(n.input) for n, _ in path[:-1] if isinstance(n, Aggregate))
            bottom, key = path[-1]
            if _branches(bottom, key):
                work += _STORING_COST * rows(bottom)
            # Below a Filter it tests more rows, but saves the Filter's work on them.
            tested = path[-2][0] if len(path) > 1 and isinstance(path[-2][0], Filter) else bottom
            cost = _places(target, column) * (source.cost + _SET_BUILD_COST * rows(source.rows)) + rows(tested)
            if work > _LEAST_GAIN * cost:
                saved = work * (1 - self._share(bottom, key, source))
                if saved > _LEAST_GAIN * cost:
                    options.append(_Option(saved - cost, source, column))
        return max(options, key=lambda option: option.gain, default=None)

    def _path_to_filter(self, node: Node, column: Column, source: _Source) -> list[tuple[Node, Column]]:
        """Ends where the semi join goes: below a scan's own conditions only if it is far more selective."""
        path = list(_path(node, column))
        if len(path) > 1 and isinstance(parent := path[-2][0], Filter):
            kept = self._facts.rows(parent) / self._facts.rows(parent.input)
            if kept < _FAR_MORE_SELECTIVE * self._share(*path[-1], source):
                path.pop()
        return path

    def _share(self, node: Node, column: Column, source: _Source) -> float:
        semi = Join(JoinKind.SEMI, node, source.rows, (Comparison(Comparator.EQUAL, column, source.column),))
        return self._facts.rows(semi) / self._facts.rows(node)

    def _reduced(self, node: Node, column: Column, source: _Source) -> Node:
        *path, (bottom, key) = self._path_to_filter(node, column, source)
        old = bottom
        if branches := _branches(bottom, key):
            new: Node = UnionAll(tuple(self._reduced(*branch, source) for branch in branches), bottom.outputs)
        else:
            rows = (copier := Copier()).plan(source.rows)
            condition = Comparison(Comparator.EQUAL, key, copier.expression(source.column))
            new = Join(JoinKind.SEMI, bottom, rows, (condition,))
        for parent, _ in reversed(path):
            old, new = parent, _with_input(parent, old, new)
        return new


def _with_input(parent: Node, old: Node, new: Node) -> Node:
    return map_inputs(parent, lambda input: new if input is old else input)


def _key_columns(join: Join) -> list[tuple[Column, Column]]:
    equal = (key for key in join_keys(join) if key.comparator is Comparator.EQUAL)
    pairs = ((underlying_column(key.left), underlying_column(key.right)) for key in equal)
    return [(left, right) for left, right in pairs if left and right and left.type.kind is right.type.kind]


def _origin(node: Node, column: Column) -> tuple[Node, Column] | None:
    """The input's column that `column` repeats, if removing rows there removes only rows with those values here."""
    match node:
        case Filter():
            return node.input, column
        case Join() if column in node.left.outputs:
            return node.left, column
        case Join(kind=JoinKind.INNER):
            return node.right, column
        case Project():
            value = node.expressions[node.outputs.index(column)]
        case Aggregate() if column in node.key_outputs:
            value = node.keys[node.key_outputs.index(column)]
        case _:
            return None
    return (node.input, value) if isinstance(value, Column) else None


def _branches(node: Node, column: Column) -> list[tuple[Node, Column]]:
    """Those of a union, each with the column that it gives for this one."""
    if not isinstance(node, UnionAll):
        return []
    branches = [(branch, branch.outputs[node.outputs.index(column)]) for branch in node.inputs]
    return branches if all(own.type == column.type for _, own in branches) else []


def _places(node: Node, column: Column) -> int:
    """How many semi joins it takes to reduce it, each with a build side of its own."""
    *_, bottom = _path(node, column)
    return sum(_places(*branch) for branch in _branches(*bottom)) or 1


def _path(node: Node, column: Column) -> Iterator[tuple[Node, Column]]:
    """Follows a column down to where it is first read."""
    yield node, column
    if below := _origin(node, column):
        yield from _path(*below)
