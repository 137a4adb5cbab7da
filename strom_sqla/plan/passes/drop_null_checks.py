"""Removes tests for NULL from values that the statistics prove never to be NULL. That leaves NOT IN one anti join.

Filter a IS NULL OR coalesce(b, 0) > 1    ->    Filter false OR b > 1
  Scan t (a, b), both without NULLs               Scan t (a, b)
"""

from collections.abc import Set

from strom_sqla.plan.conditions import may_raise, required_by
from strom_sqla.plan.expressions import (
    FALSE,
    Call,
    Case,
    Coalesce,
    Column,
    Comparator,
    Comparison,
    Constant,
    Expression,
    IsNull,
    map_operands,
    operands,
)
from strom_sqla.plan.facts import Facts
from strom_sqla.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Node,
    Project,
    Reduction,
    Scan,
    Series,
    Shared,
    UnionAll,
    inputs,
)
from strom_sqla.plan.trees import map_expressions, once_per_node, transform


def drop_null_checks(plan: Node, facts: Facts) -> Node:
    @once_per_node
    def filled(node: Node) -> Set[Column]:
        """The outputs that are never NULL."""
        below = {column for input in inputs(node) for column in filled(input)}
        match node:
            case Scan():
                profiles = facts.statistics[node.table].columns
                return {
                    column for column, at in zip(node.outputs, node.positions, strict=True) if not profiles[at].nulls
                }
            case Series():
                return {node.column}
            case Filter() | Join(kind=JoinKind.INNER | JoinKind.SEMI):
                return below | required_by(node.conditions)
            case Join():
                return filled(node.left) | ({node.mark} if node.mark else set())
            case Project():
                pairs = zip(node.outputs, node.expressions, strict=True)
                return {output for output, value in pairs if _is_filled(value, below)}
            case Aggregate():
                pairs = zip(node.key_outputs, node.keys, strict=True)
                return {output for output, key in pairs if _is_filled(key, below)} | {
                    call.output
                    for call in node.calls
                    if call.reduction is Reduction.COUNT or (node.keys and _is_filled(call.arguments[0], below))
                }
            case Shared() | UnionAll():
                sources = zip(node.outputs, *(input.outputs for input in inputs(node)), strict=True)
                return {output for output, *columns in sources if below.issuperset(columns)}
        return below

    def drop(node: Node) -> Node:
        below = {column for input in inputs(node) for column in filled(input)}
        return map_expressions(node, lambda expression: _without_checks(expression, below))

    return transform(plan, drop)


def _is_filled(expression: Expression, filled: Set[Column]) -> bool:
    match expression:
        case Column():
            return expression in filled
        case Constant():
            return expression.value is not None
        case IsNull() | Comparison(Comparator.NOT_DISTINCT):
            return True
        case Coalesce():
            return any(_is_filled(term, filled) for term in expression.terms)
        case Case():
            results = (*(then for _, then in expression.branches), expression.otherwise)
            return all(_is_filled(result, filled) for result in results)
        case Call() if expression.function.can_give_null:
            return False
    return all(_is_filled(operand, filled) for operand in operands(expression))


def _without_checks(expression: Expression, filled: Set[Column]) -> Expression:
    match expression := map_operands(expression, lambda operand: _without_checks(operand, filled)):
        case IsNull(operand) if _is_filled(operand, filled) and not may_raise(operand):
            return FALSE
        case Comparison(Comparator.NOT_DISTINCT, left, right) if _is_filled(left, filled) and _is_filled(right, filled):
            return Comparison(Comparator.EQUAL, left, right)
        case Coalesce((first, *_), type) if first.type == type and _is_filled(first, filled):
            return first
    return expression
