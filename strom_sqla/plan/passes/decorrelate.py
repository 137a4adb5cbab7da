"""Rewrites each join whose right side reads its left, so that the right side is computed once for all left rows.

    Join single                       ->    Project n := coalesce(part, 0)
      t                                       Join left on t.k = s.k
      Aggregate n := count()                    t
        Filter s.k = t.k                        Aggregate part := count() by s.k
          s                                       s

Where the conditions cannot be lifted into the join like this, the right side is computed for each distinct combination
of the left values that it reads, which is called the domain.
"""

from collections.abc import Set
from dataclasses import replace

from strom_sqla.errors import Declined
from strom_sqla.plan.building import (
    Copier,
    all_of,
    column_for,
    copy,
    extended,
    filtered,
    is_not_true,
    new_column,
    not_distinct,
    only_if,
    projected,
    share,
    with_counts_from_zero,
)
from strom_sqla.plan.conditions import has_one_form, reads, sides
from strom_sqla.plan.expressions import (
    FALSE,
    TRUE,
    Arithmetic,
    Coalesce,
    Column,
    Comparator,
    Comparison,
    Constant,
    Expression,
    InList,
    IsNull,
    Operator,
    columns_of,
    map_operands,
    operands,
    substitute,
)
from strom_sqla.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Landmark,
    Limit,
    Node,
    Project,
    Series,
    Sort,
    UnionAll,
    Window,
    WindowCall,
    inputs,
)
from strom_sqla.plan.trees import all_nodes, expressions_of, free_columns, map_expressions, map_inputs, transform
from strom_sqla.plan.types import BOOL, INT8, Kind

Conditions = tuple[Expression, ...]


def decorrelate(plan: Node) -> Node:
    return transform(plan, _decorrelate)


def _decorrelate(node: Node) -> Node:
    if not isinstance(node, Join) or not (outer := _read_from(node.right, set(node.left.outputs))):
        return node
    if _is_one_row(node.right):
        return projected(_inline(node), node.outputs)
    if lifted := _lift(node.right, set(outer)):
        right, conditions = lifted
        return projected(replace(node, right=right, conditions=conditions + node.conditions), node.outputs)
    return projected(_through_domain(node, outer), node.outputs)


def _read_from(node: Node, outer: Set[Column]) -> tuple[Column, ...]:
    return tuple(column for column in free_columns(node) if column in outer)


def _is_one_row(node: Node) -> bool:
    """Whether it only computes on, and perhaps discards, one row that is always there."""
    match node:
        case Project() | Filter() | Sort():
            return _is_one_row(node.input)
        case Limit():
            return node.count != 0 and not node.offset and _is_one_row(node.input)
        case Aggregate():
            return not node.keys
        case _:
            return isinstance(node, Series) and node.count == 1


def _inline(node: Join) -> Node:
    """Computes the right side's one row beside each left row."""
    right = (copier := Copier()).plan(node.right)
    rows, kept = _beside(node.left, right)
    kept += tuple(map(copier.expression, node.conditions))
    matched = all_of(kept)
    if node.mark is not None:
        return extended(rows, {node.mark: Coalesce((matched, FALSE), BOOL)})
    if node.kind is JoinKind.ANTI:
        return Filter(rows, (is_not_true(matched),))
    if node.kind in (JoinKind.INNER, JoinKind.SEMI):
        rows, matched = filtered(rows, kept), TRUE
    pairs = zip(node.right.outputs, right.outputs, strict=True)
    return extended(rows, {output: only_if(matched, value) for output, value in pairs})


def _beside(left: Node, node: Node) -> tuple[Node, Conditions]:
    """`left` with the columns of the one row of `node`, and the conditions under which that row is kept."""
    if isinstance(node, Series):
        return extended(left, {node.column: Constant(0, node.column.type)}), ()
    if isinstance(node, Aggregate):
        calls, counts = with_counts_from_zero(node.calls)
        grouped = replace(node, calls=calls)
        outer = _read_from(grouped, set(left.outputs))
        if not outer:
            return Join(JoinKind.INNER, left, node, ()), ()
        if lifted := _lift_through_groups(grouped, set(outer)):
            return extended(Join(JoinKind.LEFT, left, *lifted), counts), ()
        return _through_domain(Join(JoinKind.INNER, left, node, ()), outer), ()
    rows, kept = _beside(left, inputs(node)[0])
    if isinstance(node, Project):
        pairs = zip(node.outputs, node.expressions, strict=True)
        rows = extended(rows, {output: only_if(all_of(kept), value) for output, value in pairs if output != value})
    return rows, (kept + node.conditions if isinstance(node, Filter) else kept)


def _lift(node: Node, outer: Set[Column]) -> tuple[Node, Conditions] | None:
    """A plan that reads nothing of `outer`, and the conditions that pick the rows of `node` from it."""
    if not _read_from(node, outer):
        return node, ()
    if isinstance(node, Filter):
        if not (below := _lift(node.input, outer)):
            return None
        own, lifted = _separate(node.conditions, outer)
        return filtered(below[0], own), below[1] + lifted
    if isinstance(node, Join):
        return _lift_through_join(node, outer)
    if isinstance(node, Sort):
        return _lift(node.input, outer)
    if isinstance(node, Limit):
        return _lift(_as_window(node), outer)
    if isinstance(node, Aggregate):
        return _lift_through_groups(node, outer) if node.keys else None
    if not isinstance(node, Project | Window) or reads(*expressions_of(node)) & outer:
        return None
    if not (below := _lift(node.input, outer)):
        return None
    rows, conditions = below
    if isinstance(node, Project):
        passed = tuple(
            column for column in columns_of(*conditions) if column in rows.outputs and column not in node.outputs
        )
        return Project(rows, node.outputs + passed, node.expressions + passed), conditions
    keys = _inner_keys(conditions, rows)
    return None if keys is None else (Window(rows, node.partition + keys, node.order, node.calls), conditions)


def _separate(conditions: Conditions, outer: Set[Column]) -> tuple[Conditions, Conditions]:
    own = tuple(condition for condition in conditions if reads(condition).isdisjoint(outer))
    return own, tuple(condition for condition in conditions if condition not in own)


def _lift_through_join(node: Join, outer: Set[Column]) -> tuple[Node, Conditions] | None:
    own, lifted = _separate(node.conditions, outer)
    left, right = _lift(node.left, outer), _lift(node.right, outer)
    if not left or not right or (node.kind is not JoinKind.INNER and (lifted or right[1])):
        return None
    return Join(node.kind, left[0], right[0], own, node.mark), left[1] + right[1] + lifted


def _lift_through_groups(node: Aggregate, outer: Set[Column]) -> tuple[Node, Conditions] | None:
    if reads(*expressions_of(node)) & outer or not (below := _lift(node.input, outer)):
        return None
    rows, conditions = below
    if (keys := _inner_keys(conditions, rows)) is None:
        return None
    outputs = {key: column_for(key) for key in keys}
    lifted = tuple(map_operands(condition, lambda side: outputs.get(side, side)) for condition in conditions)
    return Aggregate(rows, node.key_outputs + tuple(outputs.values()), node.keys + keys, node.calls), lifted


def _inner_keys(conditions: Conditions, rows: Node) -> tuple[Expression, ...] | None:
    """The inner sides of the conditions, if each keeps or drops whole groups of rows that agree on them."""
    inner = set(rows.outputs)
    keys = []
    for condition in conditions:
        if reads(condition) & inner:
            if not (split := sides(condition, inner)) or not split.is_key:
                return None
            keys.append(split.right)
    return tuple(dict.fromkeys(keys))


def _as_window(node: Limit) -> Node:
    rows, order = (node.input.input, node.input.keys) if isinstance(node.input, Sort) else (node.input, ())
    row, start = new_column(INT8, "row"), new_column(INT8, "start")
    numbered = Window(rows, (), order, (WindowCall(row, Landmark.ROW), WindowCall(start, Landmark.PARTITION_START)))
    place = Arithmetic(Operator.SUBTRACT, row, start, INT8)
    conditions = [Comparison(Comparator.GREATER_EQUAL, place, Constant(node.offset, INT8))] if node.offset else []
    if node.count is not None:
        end = min(node.offset + node.count, INT8.limits()[1])
        conditions.append(Comparison(Comparator.LESS, place, Constant(end, INT8)))
    return projected(filtered(numbered, conditions), node.outputs)


def _through_domain(node: Join, outer: tuple[Column, ...]) -> Node:
    ambiguous = {column for column in outer if not has_one_form(column.type) and column.type.kind is not Kind.FLOAT}
    if any(_shows(value, ambiguous) for each in all_nodes(node.right) for value in expressions_of(each)):
        raise Declined("A correlated subquery computes with an outer interval, or numeric without a fixed scale.")
    left, copier = share(node.left), Copier()
    rows = copier.plan(left)
    domain = Aggregate(rows, tuple(map(column_for, outer)), tuple(map(copier.expression, outer)), ())
    right, values = _Domain(share(domain), outer).under(node.right)
    return replace(node, left=left, right=right, conditions=not_distinct(outer, values) + node.conditions)


def _shows(expression: Expression, columns: Set[Column]) -> bool:
    """Whether its value may differ between equal values of the columns, such as 1.0 and 1.00."""
    if isinstance(expression, Comparison | InList | IsNull):
        return any(_shows(operand, columns) for operand in operands(expression) if not isinstance(operand, Column))
    return expression in columns or any(_shows(operand, columns) for operand in operands(expression))


class _Domain:
    def __init__(self, plan: Node, outer: tuple[Column, ...]) -> None:
        self._plan = plan
        self._outer = outer

    def under(self, node: Node) -> tuple[Node, tuple[Column, ...]]:
        """The rows of `node` for every row of the domain, and the columns that say for which."""
        if not self._is_read_by(node):
            domain = copy(self._plan)
            return Join(JoinKind.INNER, node, domain, ()), domain.outputs
        match node:
            case Join():
                return self._join(node)
            case Limit():
                return self.under(_as_window(node))
            case Sort():
                return self.under(node.input)
            case UnionAll():
                branches = [self.under(branch) for branch in node.inputs]
                aligned = (
                    projected(rows, old.outputs + values)
                    for old, (rows, values) in zip(node.inputs, branches, strict=True)
                )
                values = tuple(map(column_for, self._outer))
                return UnionAll(tuple(aligned), node.outputs + values), values
        rows, values = self.under(inputs(node)[0])
        match node := self._reading(node, values):
            case Project():
                return Project(rows, node.outputs + values, node.expressions + values), values
            case Window():
                return Window(rows, node.partition + values, node.order, node.calls), values
            case Aggregate():
                return self._aggregate(node, rows, values)
        return map_inputs(node, lambda _: rows), values

    def _is_read_by(self, node: Node) -> bool:
        return bool(_read_from(node, set(self._outer)))

    def _reading(self, node: Node, values: tuple[Column, ...]) -> Node:
        replacements = dict(zip(self._outer, values, strict=True))
        return map_expressions(node, lambda expression: substitute(expression, replacements))

    def _join(self, node: Join) -> tuple[Node, tuple[Column, ...]]:
        left, right, same = node.left, node.right, not_distinct((), ())
        if node.kind is JoinKind.INNER and not self._is_read_by(left):
            right, values = self.under(right)
        else:
            left, values = self.under(left)
            if self._is_read_by(right):
                right, others = self.under(right)
                same = not_distinct(values, others)
        return self._reading(Join(node.kind, left, right, same + node.conditions, node.mark), values), values

    def _aggregate(self, node: Aggregate, rows: Node, values: tuple[Column, ...]) -> tuple[Node, tuple[Column, ...]]:
        keys = tuple(map(column_for, values))
        if node.keys:
            return Aggregate(rows, node.key_outputs + keys, node.keys + values, node.calls), keys
        calls, counts = with_counts_from_zero(node.calls)
        domain = copy(self._plan)
        joined = Join(JoinKind.LEFT, domain, Aggregate(rows, keys, values, calls), not_distinct(domain.outputs, keys))
        return extended(joined, counts), domain.outputs
