"""Makes new columns, copies of plans, and the small nodes that many passes need."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from strom_sqla.errors import Declined
from strom_sqla.plan import expressions as ex
from strom_sqla.plan import nodes
from strom_sqla.plan.trees import Subquery, all_nodes, defined_by, free_columns, map_expressions, map_inputs
from strom_sqla.plan.types import INT4, SqlType

PERCENTILES = (nodes.Reduction.PERCENTILE_BELOW, nodes.Reduction.PERCENTILE_ABOVE, nodes.Reduction.PERCENTILE_DISCRETE)

_LARGEST_REPEATED = 600  # nodes; copies multiply with each level of nesting

# Negative, so they never meet the binder's. `renumbered` removes them from a finished plan.
_new_ids = itertools.count(-1, -1)


def new_column(type: SqlType, name: str = "") -> ex.Column:
    return ex.Column(next(_new_ids), type, name)


def column_for(expression: ex.Expression) -> ex.Column:
    return new_column(expression.type, expression.name if isinstance(expression, ex.Column) else "")


class Copier:
    """Copies plans and expressions, giving each column that they define a new id."""

    def __init__(self, ids: Iterator[int] = _new_ids) -> None:
        self._ids = ids
        self.columns: dict[ex.Column, ex.Column] = {}

    def expression(self, expression: ex.Expression) -> ex.Expression:
        if isinstance(expression, ex.Column):
            return self.columns.get(expression, expression)
        if isinstance(expression, Subquery):
            expression = replace(expression, plan=self.plan(expression.plan))
        return ex.map_operands(expression, self.expression)

    def plan(self, node: nodes.Node) -> nodes.Node:
        node = self._shared(node) if isinstance(node, nodes.Shared) else map_inputs(node, self.plan)
        for column in defined_by(node):
            self.columns[column] = ex.Column(next(self._ids), column.type, column.name)
        return self._with_new_outputs(map_expressions(node, self.expression))

    def _shared(self, node: nodes.Shared) -> nodes.Shared:
        return node

    def _with_new_outputs(self, node: nodes.Node) -> nodes.Node:
        new = self.columns
        match node:
            case nodes.Scan() | nodes.Project() | nodes.UnionAll() | nodes.Shared():
                return replace(node, outputs=tuple(new.get(column, column) for column in node.outputs))
            case nodes.Series():
                return nodes.Series(node.count, new[node.column])
            case nodes.Join(mark=ex.Column() as mark):
                return replace(node, mark=new[mark])
            case nodes.Aggregate():
                return self._aggregate(node)
            case nodes.GroupingSets():
                return nodes.GroupingSets(self._aggregate(node.aggregate), node.sets, new[node.set_number])
            case nodes.Window():
                return replace(node, calls=tuple(replace(call, output=new[call.output]) for call in node.calls))
            case _:
                return node

    def _aggregate(self, node: nodes.Aggregate) -> nodes.Aggregate:
        calls = tuple(replace(call, output=self.columns[call.output]) for call in node.calls)
        return nodes.Aggregate(node.input, tuple(self.columns[column] for column in node.key_outputs), node.keys, calls)


class _Renumberer(Copier):
    def __init__(self) -> None:
        super().__init__(itertools.count())
        self._inputs: dict[int, tuple[int, nodes.Node]] = {}

    def _shared(self, node: nodes.Shared) -> nodes.Shared:
        if node.key not in self._inputs:
            input = self.plan(node.input)
            self._inputs[node.key] = len(self._inputs), input
        return nodes.Shared(*self._inputs[node.key], node.outputs)


def copy(plan: nodes.Node) -> nodes.Node:
    return Copier().plan(plan)


def renumbered(plan: nodes.Node) -> nodes.Node:
    """Counts columns and Shared keys from 0, so that equal plans give equal kernel source."""
    return _Renumberer().plan(plan)


def share(plan: nodes.Node) -> nodes.Node:
    """Gives a plan with the same outputs, whose copies are computed once unless it reads an enclosing query."""
    if isinstance(plan, nodes.Shared):
        return plan
    if free_columns(plan):
        if sum(1 for _ in all_nodes(plan)) > _LARGEST_REPEATED:
            raise Declined("Correlated subqueries are nested too deeply.")
        return plan
    return nodes.Shared(next(_new_ids), copy(plan), plan.outputs)


def filtered(node: nodes.Node, conditions: Iterable[ex.Expression]) -> nodes.Node:
    conditions = tuple(conditions)
    if not conditions:
        return node
    if isinstance(node, nodes.Filter):
        return nodes.Filter(node.input, tuple(dict.fromkeys(node.conditions + conditions)))
    return nodes.Filter(node, tuple(dict.fromkeys(conditions)))


def projected(
    node: nodes.Node, outputs: Iterable[ex.Column], values: Mapping[ex.Column, ex.Expression] | None = None
) -> nodes.Node:
    """Gives `outputs`: those in `values` computed, and the others passed through."""
    outputs = tuple(outputs)
    expressions = tuple(values.get(column, column) for column in outputs) if values else outputs
    return node if outputs == expressions == node.outputs else nodes.Project(node, outputs, expressions)


def extended(node: nodes.Node, values: Mapping[ex.Column, ex.Expression]) -> nodes.Node:
    return projected(node, (*node.outputs, *values), values)


def padded(node: nodes.Node, outputs: tuple[ex.Column, ...]) -> nodes.Node:
    """A join's rows without a match: new columns for its `outputs`, with NULL in those that `node` lacks."""
    values = tuple(column if column in node.outputs else null(column.type) for column in outputs)
    return nodes.Project(node, tuple(map(column_for, outputs)), values)


def over_columns(node: nodes.Aggregate) -> nodes.Aggregate:
    """Moves the keys and the arguments that read columns into a Project, which gives nothing else."""
    values = [*node.keys, *(argument for call in node.calls for argument in call.arguments if _varies(argument))]
    columns = {value: column_for(value) for value in values}
    input = nodes.Project(node.input, tuple(columns.values()), tuple(columns))
    calls = tuple(
        replace(call, arguments=tuple(columns[value] if _varies(value) else value for value in call.arguments))
        for call in node.calls
    )
    return nodes.Aggregate(input, node.key_outputs, tuple(columns[key] for key in node.keys), calls)


def _varies(expression: ex.Expression) -> bool:
    return any(isinstance(part, ex.Column | Subquery) for part in ex.walk(expression))


def definitions(outputs: Iterable[ex.Column], values: Iterable[ex.Expression]) -> dict[ex.Column, ex.Expression]:
    """What may stand in for each output."""
    return {column: as_type(value, column.type) for column, value in zip(outputs, values, strict=True)}


def as_type(expression: ex.Expression, type: SqlType) -> ex.Expression:
    return expression if expression.type == type else ex.Cast(expression, type)


def one_row() -> nodes.Node:
    return nodes.Series(1, new_column(INT4))


def null(type: SqlType) -> ex.Constant:
    return ex.Constant(None, type)


def all_of(terms: Iterable[ex.Expression]) -> ex.Expression:
    terms = tuple(terms)
    return ex.And(terms) if len(terms) > 1 else terms[0] if terms else ex.TRUE


def any_of(terms: Iterable[ex.Expression]) -> ex.Expression:
    terms = tuple(terms)
    return ex.Or(terms) if len(terms) > 1 else terms[0] if terms else ex.FALSE


def is_not_true(condition: ex.Expression) -> ex.Expression:
    return ex.Not(ex.Coalesce((condition, ex.FALSE), condition.type))


def only_if(condition: ex.Expression, value: ex.Expression) -> ex.Expression:
    return value if condition == ex.TRUE else ex.Case(((condition, value),), null(value.type), value.type)


def or_zero(count: ex.Column) -> ex.Expression:
    return ex.Coalesce((count, ex.Constant(0, count.type)), count.type)


def not_distinct(lefts: Iterable[ex.Expression], rights: Iterable[ex.Expression]) -> tuple[ex.Expression, ...]:
    return tuple(
        ex.Comparison(ex.Comparator.NOT_DISTINCT, left, right) for left, right in zip(lefts, rights, strict=True)
    )


def with_counts_from_zero(
    calls: Iterable[nodes.AggregateCall],
) -> tuple[tuple[nodes.AggregateCall, ...], dict[ex.Column, ex.Expression]]:
    """For calls whose group may be missing: calls with the counts renamed, and the values of the counts."""
    renamed = []
    counts = {}
    for call in calls:
        if call.reduction is nodes.Reduction.COUNT:
            renamed.append(replace(call, output=column_for(call.output)))
            counts[call.output] = or_zero(renamed[-1].output)
        else:
            renamed.append(call)
    return tuple(renamed), counts


def in_two_steps(
    calls: tuple[nodes.AggregateCall, ...],
) -> tuple[tuple[nodes.AggregateCall, ...], tuple[nodes.AggregateCall, ...], dict[ex.Column, ex.Expression]] | None:
    """Calls over parts of the groups, calls that merge the parts, and the values of the counts. None if impossible."""
    if any(call.distinct or call.reduction in (nodes.Reduction.CO_MOMENT, *PERCENTILES) for call in calls):
        return None
    parts = tuple(replace(call, output=column_for(call.output)) for call in calls)
    renamed, counts = with_counts_from_zero(calls)
    merges = tuple(
        nodes.AggregateCall(
            call.output,
            nodes.Reduction.SUM if call.reduction is nodes.Reduction.COUNT else call.reduction,
            (part.output,),
        )
        for call, part in zip(renamed, parts, strict=True)
    )
    return parts, merges, counts


def fault_if(condition: ex.Expression, value: ex.Expression) -> ex.Expression:
    """`value`, but where the condition is true the statement goes to the database."""
    check = ex.Call(ex.DeviceFunction("give_up_if", "checks", can_fail=True), (condition,), condition.type)
    return ex.Case(((check, null(value.type)),), value, value.type)
