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
from strom_sqla.plan import building, nodes
from strom_sqla.plan import expressions as ex
from strom_sqla.plan.analysis.conditions import has_one_form, reads, sides
from strom_sqla.plan.trees import all_nodes, expressions_of, free_columns, map_expressions, map_inputs, transform
from strom_sqla.plan.types import BOOL, INT8, Kind

Conditions = tuple[ex.Expression, ...]


def decorrelate(plan: nodes.Node) -> nodes.Node:
    return transform(plan, _decorrelate)


def _decorrelate(node: nodes.Node) -> nodes.Node:
    if not isinstance(node, nodes.Join) or not (outer := _read_from(node.right, set(node.left.outputs))):
        return node
    if _is_one_row(node.right):
        return building.projected(_inline(node), node.outputs)
    if lifted := _lift(node.right, set(outer)):
        right, conditions = lifted
        return building.projected(replace(node, right=right, conditions=conditions + node.conditions), node.outputs)
    return building.projected(_through_domain(node, outer), node.outputs)


def _read_from(node: nodes.Node, outer: Set[ex.Column]) -> tuple[ex.Column, ...]:
    return tuple(column for column in free_columns(node) if column in outer)


def _is_one_row(node: nodes.Node) -> bool:
    """Whether it only computes on, and perhaps discards, one row that is always there."""
    match node:
        case nodes.Project() | nodes.Filter() | nodes.Sort():
            return _is_one_row(node.input)
        case nodes.Limit():
            return node.count != 0 and not node.offset and _is_one_row(node.input)
        case nodes.Aggregate():
            return not node.keys
        case _:
            return isinstance(node, nodes.Series) and node.count == 1


def _inline(node: nodes.Join) -> nodes.Node:
    """Computes the right side's one row beside each left row."""
    right = (copier := building.Copier()).plan(node.right)
    rows, kept = _beside(node.left, right)
    kept += tuple(map(copier.expression, node.conditions))
    matched = building.all_of(kept)
    if node.mark is not None:
        return building.extended(rows, {node.mark: ex.Coalesce((matched, ex.FALSE), BOOL)})
    if node.kind is nodes.JoinKind.ANTI:
        return nodes.Filter(rows, (building.is_not_true(matched),))
    if node.kind.needs_match:
        rows, matched = building.filtered(rows, kept), ex.TRUE
    pairs = zip(node.right.outputs, right.outputs, strict=True)
    return building.extended(rows, {output: building.only_if(matched, value) for output, value in pairs})


def _beside(left: nodes.Node, node: nodes.Node) -> tuple[nodes.Node, Conditions]:
    """`left` with the columns of the one row of `node`, and the conditions under which that row is kept."""
    if isinstance(node, nodes.Series):
        return building.extended(left, {node.column: ex.Constant(0, node.column.type)}), ()
    if isinstance(node, nodes.Aggregate):
        calls, counts = building.with_counts_from_zero(node.calls)
        grouped = replace(node, calls=calls)
        outer = _read_from(grouped, set(left.outputs))
        if not outer:
            return nodes.Join(nodes.JoinKind.INNER, left, node, ()), ()
        if lifted := _lift_through_groups(grouped, set(outer)):
            return building.extended(nodes.Join(nodes.JoinKind.LEFT, left, *lifted), counts), ()
        return _through_domain(nodes.Join(nodes.JoinKind.INNER, left, node, ()), outer), ()
    rows, kept = _beside(left, nodes.inputs(node)[0])
    if isinstance(node, nodes.Project):
        pairs = zip(node.outputs, node.expressions, strict=True)
        rows = building.extended(
            rows, {output: building.only_if(building.all_of(kept), value) for output, value in pairs if output != value}
        )
    return rows, (kept + node.conditions if isinstance(node, nodes.Filter) else kept)


def _lift(node: nodes.Node, outer: Set[ex.Column]) -> tuple[nodes.Node, Conditions] | None:
    """A plan that reads nothing of `outer`, and the conditions that pick the rows of `node` from it."""
    if not _read_from(node, outer):
        return node, ()
    if isinstance(node, nodes.Filter):
        if not (below := _lift(node.input, outer)):
            return None
        own, lifted = _separate(node.conditions, outer)
        return building.filtered(below[0], own), below[1] + lifted
    if isinstance(node, nodes.Join):
        return _lift_through_join(node, outer)
    if isinstance(node, nodes.Sort):
        return _lift(node.input, outer)
    if isinstance(node, nodes.Limit):
        return _lift(_as_window(node), outer)
    if isinstance(node, nodes.Aggregate):
        return _lift_through_groups(node, outer) if node.keys else None
    if not isinstance(node, nodes.Project | nodes.Window) or reads(*expressions_of(node)) & outer:
        return None
    if not (below := _lift(node.input, outer)):
        return None
    rows, conditions = below
    if isinstance(node, nodes.Project):
        passed = tuple(
            column for column in ex.columns_of(*conditions) if column in rows.outputs and column not in node.outputs
        )
        return nodes.Project(rows, node.outputs + passed, node.expressions + passed), conditions
    keys = _inner_keys(conditions, rows)
    return None if keys is None else (nodes.Window(rows, node.partition + keys, node.order, node.calls), conditions)


def _separate(conditions: Conditions, outer: Set[ex.Column]) -> tuple[Conditions, Conditions]:
    own = tuple(condition for condition in conditions if reads(condition).isdisjoint(outer))
    return own, tuple(condition for condition in conditions if condition not in own)


def _lift_through_join(node: nodes.Join, outer: Set[ex.Column]) -> tuple[nodes.Node, Conditions] | None:
    own, lifted = _separate(node.conditions, outer)
    left, right = _lift(node.left, outer), _lift(node.right, outer)
    if not left or not right or (node.kind is not nodes.JoinKind.INNER and (lifted or right[1])):
        return None
    return nodes.Join(node.kind, left[0], right[0], own, node.mark), left[1] + right[1] + lifted


def _lift_through_groups(node: nodes.Aggregate, outer: Set[ex.Column]) -> tuple[nodes.Node, Conditions] | None:
    if reads(*expressions_of(node)) & outer or not (below := _lift(node.input, outer)):
        return None
    rows, conditions = below
    if (keys := _inner_keys(conditions, rows)) is None:
        return None
    outputs = {key: building.column_for(key) for key in keys}
    lifted = tuple(ex.map_operands(condition, lambda side: outputs.get(side, side)) for condition in conditions)
    return nodes.Aggregate(rows, node.key_outputs + tuple(outputs.values()), node.keys + keys, node.calls), lifted


def _inner_keys(conditions: Conditions, rows: nodes.Node) -> tuple[ex.Expression, ...] | None:
    """The inner sides of the conditions, if each keeps or drops whole groups of rows that agree on them."""
    inner = set(rows.outputs)
    keys = []
    for condition in conditions:
        if reads(condition) & inner:
            if not (split := sides(condition, inner)) or not split.is_key:
                return None
            keys.append(split.right)
    return tuple(dict.fromkeys(keys))


def _as_window(node: nodes.Limit) -> nodes.Node:
    rows, order = (node.input.input, node.input.keys) if isinstance(node.input, nodes.Sort) else (node.input, ())
    row, start = building.new_column(INT8, "row"), building.new_column(INT8, "start")
    marks = nodes.WindowCall(row, nodes.Landmark.ROW), nodes.WindowCall(start, nodes.Landmark.PARTITION_START)
    numbered = nodes.Window(rows, (), order, marks)
    place = ex.Arithmetic(ex.Operator.SUBTRACT, row, start, INT8)
    conditions = (
        [ex.Comparison(ex.Comparator.GREATER_EQUAL, place, ex.Constant(node.offset, INT8))] if node.offset else []
    )
    if node.count is not None:
        end = min(node.offset + node.count, INT8.limits()[1])
        conditions.append(ex.Comparison(ex.Comparator.LESS, place, ex.Constant(end, INT8)))
    return building.projected(building.filtered(numbered, conditions), node.outputs)


def _through_domain(node: nodes.Join, outer: tuple[ex.Column, ...]) -> nodes.Node:
    ambiguous = {column for column in outer if not has_one_form(column.type) and column.type.kind is not Kind.FLOAT}
    if any(_shows(value, ambiguous) for each in all_nodes(node.right) for value in expressions_of(each)):
        raise Declined("A correlated subquery computes with an outer interval, or numeric without a fixed scale.")
    left, copier = building.share(node.left), building.Copier()
    rows = copier.plan(left)
    domain = nodes.Aggregate(rows, tuple(map(building.column_for, outer)), tuple(map(copier.expression, outer)), ())
    right, values = _Domain(building.share(domain), outer).under(node.right)
    return replace(node, left=left, right=right, conditions=building.not_distinct(outer, values) + node.conditions)


def _shows(expression: ex.Expression, columns: Set[ex.Column]) -> bool:
    """Whether its value may differ between equal values of the columns, such as 1.0 and 1.00."""
    if isinstance(expression, ex.Comparison | ex.InList | ex.IsNull):
        return any(
            _shows(operand, columns) for operand in ex.operands(expression) if not isinstance(operand, ex.Column)
        )
    return expression in columns or any(_shows(operand, columns) for operand in ex.operands(expression))


class _Domain:
    def __init__(self, plan: nodes.Node, outer: tuple[ex.Column, ...]) -> None:
        self._plan = plan
        self._outer = outer

    def under(self, node: nodes.Node) -> tuple[nodes.Node, tuple[ex.Column, ...]]:
        """The rows of `node` for every row of the domain, and the columns that say for which."""
        if not self._is_read_by(node):
            domain = building.copy(self._plan)
            return nodes.Join(nodes.JoinKind.INNER, node, domain, ()), domain.outputs
        match node:
            case nodes.Join():
                return self._join(node)
            case nodes.Limit():
                return self.under(_as_window(node))
            case nodes.Sort():
                return self.under(node.input)
            case nodes.UnionAll():
                branches = [self.under(branch) for branch in node.inputs]
                aligned = (
                    building.projected(rows, old.outputs + values)
                    for old, (rows, values) in zip(node.inputs, branches, strict=True)
                )
                values = tuple(map(building.column_for, self._outer))
                return nodes.UnionAll(tuple(aligned), node.outputs + values), values
        rows, values = self.under(nodes.inputs(node)[0])
        match node := self._reading(node, values):
            case nodes.Project():
                return nodes.Project(rows, node.outputs + values, node.expressions + values), values
            case nodes.Window():
                return nodes.Window(rows, node.partition + values, node.order, node.calls), values
            case nodes.Aggregate():
                return self._aggregate(node, rows, values)
        return map_inputs(node, lambda _: rows), values

    def _is_read_by(self, node: nodes.Node) -> bool:
        return bool(_read_from(node, set(self._outer)))

    def _reading(self, node: nodes.Node, values: tuple[ex.Column, ...]) -> nodes.Node:
        replacements = dict(zip(self._outer, values, strict=True))
        return map_expressions(node, lambda expression: ex.substitute(expression, replacements))

    def _join(self, node: nodes.Join) -> tuple[nodes.Node, tuple[ex.Column, ...]]:
        left, right, same = node.left, node.right, building.not_distinct((), ())
        if node.kind is nodes.JoinKind.INNER and not self._is_read_by(left):
            right, values = self.under(right)
        else:
            left, values = self.under(left)
            if self._is_read_by(right):
                right, others = self.under(right)
                same = building.not_distinct(values, others)
        return self._reading(nodes.Join(node.kind, left, right, same + node.conditions, node.mark), values), values

    def _aggregate(
        self, node: nodes.Aggregate, rows: nodes.Node, values: tuple[ex.Column, ...]
    ) -> tuple[nodes.Node, tuple[ex.Column, ...]]:
        keys = tuple(map(building.column_for, values))
        if node.keys:
            return nodes.Aggregate(rows, node.key_outputs + keys, node.keys + values, node.calls), keys
        calls, counts = building.with_counts_from_zero(node.calls)
        domain = building.copy(self._plan)
        grouped = nodes.Aggregate(rows, keys, values, calls)
        joined = nodes.Join(nodes.JoinKind.LEFT, domain, grouped, building.not_distinct(domain.outputs, keys))
        return building.extended(joined, counts), domain.outputs
