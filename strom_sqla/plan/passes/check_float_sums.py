"""Declines a plan that tests two float sums of the same values for equality, unless they are one computation.

The device adds floats in no fixed order, so the two could differ in their last bits where the database's do not.

    Filter total = best                                   ->    Declined
      Join (Aggregate total := sum(x) by k (t), Aggregate best := sum(x) (Filter k = 1 (t)))
"""

from collections.abc import Hashable
from typing import NamedTuple

from strom_sqla.errors import Declined
from strom_sqla.plan.expressions import Column, Comparator, Comparison, Expression, columns_of, walk
from strom_sqla.plan.nodes import Aggregate, FrameReduction, Node, Project, Reduction, Scan, Shared, UnionAll, Window
from strom_sqla.plan.trees import all_nodes, expressions_of, window_operands
from strom_sqla.plan.types import Kind

_EQUALITIES = set(Comparator) - {Comparator.LESS, Comparator.GREATER}


class _Origin(NamedTuple):
    stored: frozenset[Hashable] = frozenset()  # the tables' columns that a value is computed from
    sums: frozenset[Column] = frozenset()  # the float sums on the way


def check_float_sums(plan: Node) -> Node:
    origins: dict[Column, _Origin] = {}

    def origin(*values: Expression) -> _Origin:
        parts = [origins.get(column, _Origin()) for column in columns_of(*values)]
        return _Origin(frozenset().union(*(p.stored for p in parts)), frozenset().union(*(p.sums for p in parts)))

    def reduced(output: Column, reduction: Reduction, arguments: tuple[Expression, ...]) -> _Origin:
        below = origin(*arguments)
        if reduction is Reduction.SUM and output.type.kind is Kind.FLOAT:
            return _Origin(below.stored, frozenset([output]))
        return _Origin() if reduction is Reduction.COUNT else below

    for node in all_nodes(plan):
        match node:
            case Scan():
                for column, position in zip(node.outputs, node.positions, strict=True):
                    origins[column] = _Origin(frozenset([(node.table.identity, position)]))
            case Project():
                origins.update(zip(node.outputs, map(origin, node.expressions), strict=True))
            case Shared():
                origins.update(zip(node.outputs, map(origin, node.input.outputs), strict=True))
            case UnionAll():
                origins.update(zip(node.outputs, map(origin, *(branch.outputs for branch in node.inputs)), strict=True))
            case Aggregate():
                origins.update(zip(node.key_outputs, map(origin, node.keys), strict=True))
                origins.update(
                    (call.output, reduced(call.output, call.reduction, call.arguments)) for call in node.calls
                )
            case Window():
                for call in node.calls:
                    if isinstance(frame := call.function, FrameReduction):
                        origins[call.output] = reduced(call.output, frame.reduction, frame.arguments)
                    else:
                        origins[call.output] = origin(*window_operands(call))
        for part in (part for expression in expressions_of(node) for part in walk(expression)):
            if isinstance(part, Comparison) and part.comparator in _EQUALITIES and part.left.type.kind is Kind.FLOAT:
                left, right = origin(part.left), origin(part.right)
                if left.sums and right.sums and left.stored == right.stored and left.sums != right.sums:
                    raise Declined("Two float sums of the same column are compared, and their last bits could differ.")
    return plan
