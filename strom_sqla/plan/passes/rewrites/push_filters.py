"""Moves each condition as close to the scans as it can go, and adds those that equalities and ORs imply.

    Filter l.k = r.k, l.k < 9, found    ->    Join semi
      Join mark found                           Join inner on l.k = r.k
        Join inner (l, r)                         Filter l.k < 9 (l)
        s                                         Filter r.k < 9 (r)
                                                s

A condition that can fail passes neither an earlier condition nor a join that removes rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set

from strom_sqla.plan import expressions as ex
from strom_sqla.plan.analysis.conditions import can_fail, has_one_form, reads, required_by
from strom_sqla.plan.analysis.logic import simplified_conditions
from strom_sqla.plan.building import all_of, any_of, definitions, extended, filtered, null
from strom_sqla.plan.nodes import Aggregate, Filter, Join, JoinKind, Node, Project, Shared, Sort, UnionAll, Window
from strom_sqla.plan.trees import SharedInputs, map_inputs
from strom_sqla.plan.types import Kind

Conditions = tuple[ex.Expression, ...]

_MOST_GROWTH = 200  # nodes that a condition may gain from one Project; repeated doubling would have no end


def push_filters(plan: Node) -> Node:
    return _Pusher().push(plan)


class _Pusher:
    def __init__(self) -> None:
        self._shared = SharedInputs(self.push)

    def push(self, node: Node, conditions: Conditions = ()) -> Node:
        match node:
            case Filter():
                return self.push(node.input, node.conditions + conditions)
            case Join():
                return self._join(node, conditions)
            case Shared():
                return filtered(self._shared.rewritten(node), conditions)
            case UnionAll():
                branches = (
                    self.push(branch, _in_terms_of(conditions, definitions(node.outputs, branch.outputs)))
                    for branch in node.inputs
                )
                return UnionAll(tuple(branches), node.outputs)
            case Sort():
                return Sort(self.push(node.input, conditions), node.keys)
            case Project():
                values = definitions(node.outputs, node.expressions)
            case Aggregate() if node.keys:
                values = definitions(node.key_outputs, node.keys)
            case Window():
                values = {key: key for key in node.partition if isinstance(key, ex.Column)}
            case _:
                return filtered(map_inputs(node, self.push), conditions)
        if not isinstance(node, Project):
            values = {column: value for column, value in values.items() if has_one_form(column.type)}
        moved, kept = _divide(conditions, lambda condition: _can_be_written_with(condition, values))
        if not isinstance(node, Project):
            moved += _implied(kept, values.keys())
        return filtered(map_inputs(node, lambda input: self.push(input, _in_terms_of(moved, values))), kept)

    def _join(self, node: Join, conditions: Conditions) -> Node:
        if narrower := _as_semi_or_anti(node, conditions):
            return self.push(narrower, conditions)
        left_columns, right_columns = set(node.left.outputs), set(node.right.outputs)
        own = node.conditions
        if node.kind is JoinKind.INNER:
            own, conditions = own + conditions, ()

        keeps_left_rows = node.kind in (JoinKind.LEFT, JoinKind.SINGLE, JoinKind.MARK)
        to_left, above = _divide(
            conditions, lambda c: reads(c) <= left_columns and (keeps_left_rows or not can_fail(c))
        )
        to_left += _implied(above, left_columns)
        if node.kind.needs_match:
            more, own = _divide(own, lambda c: reads(c) <= left_columns and not can_fail(c))
            to_left += more + _implied(own, left_columns)
        to_right, own = _divide(own, lambda c: reads(c) <= right_columns and not can_fail(c))
        to_right += _implied(own, right_columns)

        if node.kind.needs_match:
            to_left += _carried((*to_right, *_bounds_in(node.right)), _equal_columns(own, right_columns, left_columns))
        left = self.push(node.left, to_left)
        to_right += _carried(_bounds_in(left), _equal_columns(own, left_columns, right_columns))
        return filtered(Join(node.kind, left, self.push(node.right, to_right), own, node.mark), above)


def _divide(conditions: Conditions, can_move: Callable[[ex.Expression], bool]) -> tuple[Conditions, Conditions]:
    moved: list[ex.Expression] = []
    kept: list[ex.Expression] = []
    for condition in dict.fromkeys(conditions):
        (moved if can_move(condition) and not (kept and can_fail(condition)) else kept).append(condition)
    return tuple(moved), tuple(kept)


def _can_be_written_with(condition: ex.Expression, values: Mapping[ex.Column, ex.Expression]) -> bool:
    columns = [part for part in ex.walk(condition) if isinstance(part, ex.Column)]
    if not all(column in values for column in columns):
        return False
    return sum(len(list(ex.walk(values[column]))) - 1 for column in columns) <= _MOST_GROWTH


def _in_terms_of(conditions: Conditions, values: Mapping[ex.Column, ex.Expression]) -> Conditions:
    return simplified_conditions(ex.substitute(condition, values) for condition in conditions)


def _as_semi_or_anti(node: Join, conditions: Conditions) -> Node | None:
    """The same rows as far as the conditions keep them, where those ask only for rows with a match, or without."""
    anti = Join(JoinKind.ANTI, node.left, node.right, node.conditions)
    if node.mark is not None and node.mark in conditions:
        return extended(Join(JoinKind.SEMI, node.left, node.right, node.conditions), {node.mark: ex.TRUE})
    if node.mark is not None and ex.Not(node.mark) in conditions:
        return extended(anti, {node.mark: ex.FALSE})
    if node.kind is JoinKind.LEFT and conditions:
        matched = required_by(node.conditions).intersection(node.right.outputs)
        if any(ex.IsNull(column) in conditions for column in matched):
            return extended(anti, {column: null(column.type) for column in node.right.outputs})
    return None


def _implied(conditions: Conditions, columns: Set[ex.Column]) -> Conditions:
    """What the ORs say about `columns` alone: (a AND x) OR (b AND y) implies a OR b."""
    weaker = (_weakened(condition, columns) for condition in conditions if isinstance(condition, ex.Or))
    return simplified_conditions(weaker)


def _weakened(condition: ex.Expression, columns: Set[ex.Column]) -> ex.Expression:
    if reads(condition) <= columns and not can_fail(condition):
        return condition
    if isinstance(condition, ex.Or):
        return any_of(all_of(_weakened(part, columns) for part in ex.conjuncts(term)) for term in condition.terms)
    return ex.TRUE


def _equal_columns(
    conditions: Conditions, source: Set[ex.Column], target: Set[ex.Column]
) -> list[tuple[ex.Column, ex.Column]]:
    pairs = []
    for condition in conditions:
        match condition:
            case ex.Comparison(ex.Comparator.EQUAL, ex.Column() as first, ex.Column() as second):
                if first.type == second.type or first.type.kind is second.type.kind is Kind.INTEGER:
                    pairs += [(first, second), (second, first)]
    return [(first, second) for first, second in pairs if first in source and second in target]


def _bounded_column(condition: ex.Expression) -> ex.Column | None:
    """The column that a condition compares with values."""
    match condition:
        case ex.InList(ex.Column() as column):
            return column
        case ex.Comparison(_, ex.Column() as column, value) | ex.Comparison(_, value, ex.Column() as column) if (
            not reads(value)
        ):
            return column
    return None


def _bounds_in(node: Node) -> Iterator[ex.Expression]:
    """Conditions that hold in all rows of `node`."""
    match node:
        case Filter():
            yield from node.conditions
            yield from _bounds_in(node.input)
        case Join():
            yield from _bounds_in(node.left)
            if node.kind is JoinKind.INNER:
                yield from _bounds_in(node.right)
        case Project():
            pairs = zip(node.expressions, node.outputs, strict=True)
            renames = [(old, new) for old, new in pairs if isinstance(old, ex.Column) and old.type == new.type]
            yield from _carried(_bounds_in(node.input), renames)


def _carried(conditions: Iterable[ex.Expression], pairs: list[tuple[ex.Column, ex.Column]]) -> Conditions:
    if not pairs:
        return ()
    bounded = ((condition, _bounded_column(condition)) for condition in conditions)
    return tuple(
        ex.substitute(condition, {source: target})
        for condition, column in bounded
        if column is not None
        for source, target in pairs
        if source == column
    )
