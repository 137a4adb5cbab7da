"""Walks and rebuilds plans. The input of a Shared is visited once, however many uses it has."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from strom_sqla.plan.expressions import (
    AnySubquery,
    Column,
    Constant,
    Exists,
    Expression,
    InList,
    Parameter,
    ScalarSubquery,
    map_operands,
    operands,
    walk,
)
from strom_sqla.plan.nodes import (
    Aggregate,
    Filter,
    FrameReduction,
    GroupingSets,
    Join,
    Landmark,
    Limit,
    Node,
    Project,
    RangeBound,
    Scan,
    Series,
    Shared,
    Sort,
    SortKey,
    UnionAll,
    ValueAt,
    Window,
    WindowCall,
    inputs,
)

Subquery = ScalarSubquery | Exists | AnySubquery
_Leaf = Column | Constant | Parameter
T = TypeVar("T")


def map_inputs(node: Node, change: Callable[[Node], Node]) -> Node:
    match node:
        case Scan() | Series():
            return node
        case Join():
            return Join(node.kind, change(node.left), change(node.right), node.conditions, node.mark)
        case UnionAll():
            return UnionAll(tuple(map(change, node.inputs)), node.outputs)
        case GroupingSets():
            return replace(node, aggregate=replace(node.aggregate, input=change(node.aggregate.input)))
        case _:
            return replace(node, input=change(node.input))


def map_expressions(node: Node, change: Callable[[Expression], Expression]) -> Node:
    """Copies `node` with each of its own expressions changed."""
    match node:
        case Filter() | Join():
            return replace(node, conditions=tuple(map(change, node.conditions)))
        case Project():
            return Project(node.input, node.outputs, tuple(map(change, node.expressions)))
        case Aggregate():
            return _map_aggregate(node, change)
        case GroupingSets():
            return replace(node, aggregate=_map_aggregate(node.aggregate, change))
        case Sort():
            return Sort(node.input, _map_order(node.keys, change))
        case Window():
            calls = tuple(_map_window_call(call, change) for call in node.calls)
            return Window(node.input, tuple(map(change, node.partition)), _map_order(node.order, change), calls)
        case _:
            return node


def _map_aggregate(node: Aggregate, change: Callable[[Expression], Expression]) -> Aggregate:
    keys = tuple(map(change, node.keys))
    calls = tuple(replace(call, arguments=tuple(map(change, call.arguments))) for call in node.calls)
    return Aggregate(node.input, node.key_outputs, keys, calls)


def _map_order(keys: tuple[SortKey, ...], change: Callable[[Expression], Expression]) -> tuple[SortKey, ...]:
    return tuple(SortKey(change(key.expression), key.descending, key.nulls_first) for key in keys)


def _map_window_call(call: WindowCall, change: Callable[[Expression], Expression]) -> WindowCall:
    match call.function:
        case Landmark():
            return call
        case RangeBound(value, after):
            return WindowCall(call.output, RangeBound(change(value), after))
        case ValueAt(argument, position):
            return WindowCall(call.output, ValueAt(change(argument), change(position)))
        case FrameReduction(reduction, arguments, start, end):
            frame = FrameReduction(reduction, tuple(map(change, arguments)), change(start), change(end))
            return WindowCall(call.output, frame)


def window_operands(call: WindowCall) -> tuple[Expression, ...]:
    match call.function:
        case Landmark():
            return ()
        case RangeBound(value):
            return (value,)
        case ValueAt(argument, position):
            return argument, position
        case FrameReduction(_, arguments, start, end):
            return *arguments, start, end


def expressions_of(node: Node) -> tuple[Expression, ...]:
    match node:
        case Filter() | Join():
            return node.conditions
        case Project():
            return node.expressions
        case Aggregate():
            return *node.keys, *(argument for call in node.calls for argument in call.arguments)
        case GroupingSets():
            return expressions_of(node.aggregate)
        case Sort():
            return tuple(key.expression for key in node.keys)
        case Window():
            order = (key.expression for key in node.order)
            return *node.partition, *order, *(operand for call in node.calls for operand in window_operands(call))
        case _:
            return ()


def subqueries_of(*expressions: Expression) -> list[Subquery]:
    found = []
    for expression in expressions:
        if isinstance(expression, InList):  # Its items may be thousands.
            found += subqueries_of(expression.operand)
        elif not isinstance(expression, _Leaf):
            found += [expression] if isinstance(expression, Subquery) else []
            found += subqueries_of(*operands(expression))
    return found


def all_nodes(plan: Node) -> Iterator[Node]:
    """Yields every node, those of subqueries too, each after all that it reads."""
    seen: set[int] = set()

    def visit(node: Node) -> Iterator[Node]:
        if isinstance(node, Shared):
            if node.key not in seen:
                seen.add(node.key)
                yield from visit(node.input)
        else:
            for child in (*inputs(node), *(subquery.plan for subquery in subqueries_of(*expressions_of(node)))):
                yield from visit(child)
        yield node

    return visit(plan)


class SharedInputs:
    """Rewrites the input of each Shared once, so that all its uses still hold the same plan."""

    def __init__(self, rewrite: Callable[[Node], Node]) -> None:
        self._rewrite = rewrite
        self._inputs: dict[int, Node] = {}

    def rewritten(self, node: Shared) -> Shared:
        if node.key not in self._inputs:
            self._inputs[node.key] = self._rewrite(node.input)
        return Shared(node.key, self._inputs[node.key], node.outputs)


def transform(plan: Node, change: Callable[[Node], Node]) -> Node:
    """Applies `change` to every node from the leaves up, in subqueries too."""

    def enter(expression: Expression) -> Expression:
        expression = map_operands(expression, enter)
        return replace(expression, plan=visit(expression.plan)) if isinstance(expression, Subquery) else expression

    def visit(node: Node) -> Node:
        node = shared.rewritten(node) if isinstance(node, Shared) else map_inputs(node, visit)
        return change(map_expressions(node, enter) if subqueries_of(*expressions_of(node)) else node)

    shared = SharedInputs(visit)
    return visit(plan)


def defined_by(node: Node) -> tuple[Column, ...]:
    """The outputs that do not come from an input."""
    match node:
        case Filter() | Sort() | Limit():
            return ()
        case Project():
            return tuple(
                output for output, value in zip(node.outputs, node.expressions, strict=True) if output != value
            )
        case Join():
            return (node.mark,) if node.mark else ()
        case Window():
            return tuple(call.output for call in node.calls)
        case _:
            return node.outputs


def free_columns(plan: Node) -> tuple[Column, ...]:
    """The columns of enclosing queries that `plan` reads, in order of appearance."""
    read: dict[Column, None] = {}
    defined: set[Column] = set()
    for node in all_nodes(plan):
        parts = (part for expression in expressions_of(node) for part in walk(expression))
        read.update((part, None) for part in parts if isinstance(part, Column))
        defined.update(defined_by(node))
    return tuple(column for column in read if column not in defined)


def once_per_node(compute: Callable[[Node], T]) -> Callable[[Node], T]:
    """Caches by identity, since hashing a plan visits all of it."""
    known: dict[int, tuple[Node, T]] = {}

    def cached(node: Node) -> T:
        if id(node) not in known:
            known[id(node)] = node, compute(node)
        return known[id(node)][1]

    return cached
