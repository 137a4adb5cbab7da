"""Makes new columns, copies of plans, and the small nodes that many passes need."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from strom_sqla.errors import Declined
from strom_sqla.plan.expressions import (
    FALSE,
    TRUE,
    And,
    Case,
    Cast,
    Coalesce,
    Column,
    Comparator,
    Comparison,
    Constant,
    Expression,
    Not,
    Or,
    map_operands,
    walk,
)
from strom_sqla.plan.nodes import (
    Aggregate,
    AggregateCall,
    Filter,
    GroupingSets,
    Join,
    Node,
    Project,
    Reduction,
    Scan,
    Series,
    Shared,
    UnionAll,
    Window,
)
from strom_sqla.plan.trees import Subquery, all_nodes, defined_by, free_columns, map_expressions, map_inputs
from strom_sqla.plan.types import INT4, SqlType

PERCENTILES = (Reduction.PERCENTILE_BELOW, Reduction.PERCENTILE_ABOVE, Reduction.PERCENTILE_DISCRETE)

_LARGEST_REPEATED = 600  # nodes; copies multiply with each level of nesting

# Negative, so they never meet the binder's. `renumbered` removes them from a finished plan.
_new_ids = itertools.count(-1, -1)


def new_column(type: SqlType, name: str = "") -> Column:
    return Column(next(_new_ids), type, name)


def column_for(expression: Expression) -> Column:
    return new_column(expression.type, expression.name if isinstance(expression, Column) else "")


class Copier:
    """Copies plans and expressions, giving each column that they define a new id."""

    def __init__(self, ids: Iterator[int] = _new_ids) -> None:
        self._ids = ids
        self.columns: dict[Column, Column] = {}

    def expression(self, expression: Expression) -> Expression:
        if isinstance(expression, Column):
            return self.columns.get(expression, expression)
        if isinstance(expression, Subquery):
            expression = replace(expression, plan=self.plan(expression.plan))
        return map_operands(expression, self.expression)

    def plan(self, node: Node) -> Node:
        node = self._shared(node) if isinstance(node, Shared) else map_inputs(node, self.plan)
        for column in defined_by(node):
            self.columns[column] = Column(next(self._ids), column.type, column.name)
        return self._with_new_outputs(map_expressions(node, self.expression))

    def _shared(self, node: Shared) -> Shared:
        return node

    def _with_new_outputs(self, node: Node) -> Node:
        new = self.columns
        match node:
            case Scan() | Project() | UnionAll() | Shared():
                return replace(node, outputs=tuple(new.get(column, column) for column in node.outputs))
            case Series():
                return Series(node.count, new[node.column])
            case Join(mark=Column() as mark):
                return replace(node, mark=new[mark])
            case Aggregate():
                return self._aggregate(node)
            case GroupingSets():
                return GroupingSets(self._aggregate(node.aggregate), node.sets, new[node.set_number])
            case Window():
                return replace(node, calls=tuple(replace(call, output=new[call.output]) for call in node.calls))
            case _:
                return node

    def _aggregate(self, node: Aggregate) -> Aggregate:
        calls = tuple(replace(call, output=self.columns[call.output]) for call in node.calls)
        return Aggregate(node.input, tuple(self.columns[column] for column in node.key_outputs), node.keys, calls)


class _Renumberer(Copier):
    def __init__(self) -> None:
        super().__init__(itertools.count())
        self._inputs: dict[int, tuple[int, Node]] = {}

    def _shared(self, node: Shared) -> Shared:
        if node.key not in self._inputs:
            input = self.plan(node.input)
            self._inputs[node.key] = len(self._inputs), input
        return Shared(*self._inputs[node.key], node.outputs)


def copy(plan: Node) -> Node:
    return Copier().plan(plan)


def renumbered(plan: Node) -> Node:
    """Counts columns and Shared keys from 0, so that equal plans give equal kernel source."""
    return _Renumberer().plan(plan)


def share(plan: Node) -> Node:
    """Gives a plan with the same outputs, whose copies are computed once unless it reads an enclosing query."""
    if isinstance(plan, Shared):
        return plan
    if free_columns(plan):
        if sum(1 for _ in all_nodes(plan)) > _LARGEST_REPEATED:
            raise Declined("Correlated subqueries are nested too deeply.")
        return plan
    return Shared(next(_new_ids), copy(plan), plan.outputs)


def filtered(node: Node, conditions: Iterable[Expression]) -> Node:
    conditions = tuple(conditions)
    if not conditions:
        return node
    if isinstance(node, Filter):
        return Filter(node.input, tuple(dict.fromkeys(node.conditions + conditions)))
    return Filter(node, tuple(dict.fromkeys(conditions)))


def projected(node: Node, outputs: Iterable[Column], values: Mapping[Column, Expression] | None = None) -> Node:
    """Gives `outputs`: those in `values` computed, and the others passed through."""
    outputs = tuple(outputs)
    expressions = tuple(values.get(column, column) for column in outputs) if values else outputs
    return node if outputs == expressions == node.outputs else Project(node, outputs, expressions)


def extended(node: Node, values: Mapping[Column, Expression]) -> Node:
    return projected(node, (*node.outputs, *values), values)


def over_columns(node: Aggregate) -> Aggregate:
    """Moves the keys and the arguments that read columns into a Project, which gives nothing else."""
    values = [*node.keys, *(argument for call in node.calls for argument in call.arguments if _varies(argument))]
    columns = {value: column_for(value) for value in values}
    input = Project(node.input, tuple(columns.values()), tuple(columns))
    calls = tuple(
        replace(call, arguments=tuple(columns[value] if _varies(value) else value for value in call.arguments))
        for call in node.calls
    )
    return Aggregate(input, node.key_outputs, tuple(columns[key] for key in node.keys), calls)


def _varies(expression: Expression) -> bool:
    return any(isinstance(part, Column | Subquery) for part in walk(expression))


def definitions(outputs: Iterable[Column], values: Iterable[Expression]) -> dict[Column, Expression]:
    """What may stand in for each output."""
    return {column: as_type(value, column.type) for column, value in zip(outputs, values, strict=True)}


def as_type(expression: Expression, type: SqlType) -> Expression:
    return expression if expression.type == type else Cast(expression, type)


def one_row() -> Node:
    return Series(1, new_column(INT4))


def null(type: SqlType) -> Constant:
    return Constant(None, type)


def all_of(terms: Iterable[Expression]) -> Expression:
    terms = tuple(terms)
    return And(terms) if len(terms) > 1 else terms[0] if terms else TRUE


def any_of(terms: Iterable[Expression]) -> Expression:
    terms = tuple(terms)
    return Or(terms) if len(terms) > 1 else terms[0] if terms else FALSE


def is_not_true(condition: Expression) -> Expression:
    return Not(Coalesce((condition, FALSE), condition.type))


def only_if(condition: Expression, value: Expression) -> Expression:
    return value if condition == TRUE else Case(((condition, value),), null(value.type), value.type)


def or_zero(count: Column) -> Expression:
    return Coalesce((count, Constant(0, count.type)), count.type)


def not_distinct(lefts: Iterable[Expression], rights: Iterable[Expression]) -> tuple[Expression, ...]:
    return tuple(Comparison(Comparator.NOT_DISTINCT, left, right) for left, right in zip(lefts, rights, strict=True))


def with_counts_from_zero(calls: Iterable[AggregateCall]) -> tuple[tuple[AggregateCall, ...], dict[Column, Expression]]:
    """For calls whose group may be missing: calls with the counts renamed, and the values of the counts."""
    renamed = []
    counts = {}
    for call in calls:
        if call.reduction is Reduction.COUNT:
            renamed.append(replace(call, output=column_for(call.output)))
            counts[call.output] = or_zero(renamed[-1].output)
        else:
            renamed.append(call)
    return tuple(renamed), counts


def in_two_steps(
    calls: tuple[AggregateCall, ...],
) -> tuple[tuple[AggregateCall, ...], tuple[AggregateCall, ...], dict[Column, Expression]] | None:
    """Calls over parts of the groups, calls that merge the parts, and the values of the counts. None if impossible."""
    if any(call.distinct or call.reduction in (Reduction.CO_MOMENT, *PERCENTILES) for call in calls):
        return None
    parts = tuple(replace(call, output=column_for(call.output)) for call in calls)
    renamed, counts = with_counts_from_zero(calls)
    merges = tuple(
        AggregateCall(
            call.output, Reduction.SUM if call.reduction is Reduction.COUNT else call.reduction, (part.output,)
        )
        for call, part in zip(renamed, parts, strict=True)
    )
    return parts, merges, counts
