"""Simplifies expressions by the rules of three-valued logic."""

import operator
from collections.abc import Callable, Iterable

from strom_sqla.plan.building import all_of, any_of, null
from strom_sqla.plan.conditions import can_fail, is_strict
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
    InList,
    IsNull,
    Not,
    Or,
    Parameter,
    conjuncts,
    map_operands,
    operands,
)

_OPPOSITES = (
    (Comparator.EQUAL, Comparator.NOT_EQUAL),
    (Comparator.LESS, Comparator.GREATER_EQUAL),
    (Comparator.GREATER, Comparator.LESS_EQUAL),
)
_NEGATED = {**dict(_OPPOSITES), **{second: first for first, second in _OPPOSITES}}
_COMPARE: dict[Comparator, Callable[[int, int], bool]] = {
    Comparator.EQUAL: operator.eq,
    Comparator.NOT_DISTINCT: operator.eq,
    Comparator.NOT_EQUAL: operator.ne,
    Comparator.LESS: operator.lt,
    Comparator.LESS_EQUAL: operator.le,
    Comparator.GREATER: operator.gt,
    Comparator.GREATER_EQUAL: operator.ge,
}


def simplified_conditions(conditions: Iterable[Expression]) -> tuple[Expression, ...]:
    """Conjuncts that are all true for the same rows. Just FALSE, where that is plainly none."""
    parts = tuple(dict.fromkeys(part for condition in conditions for part in conjuncts(simplified(condition))))
    return (FALSE,) if any(isinstance(part, Constant) for part in parts) else parts


def simplified(expression: Expression) -> Expression:
    if isinstance(expression, Column | Constant | Parameter):
        return expression
    expression = map_operands(expression, simplified)
    if is_strict(expression) and any(map(_is_null, operands(expression))):
        return null(expression.type)
    match expression:
        case And():
            return _conjunction(expression.terms)
        case Or():
            return _disjunction(expression.terms)
        case Not():
            return _negation(expression.operand)
        case IsNull(Constant() | Parameter() as operand):
            return TRUE if _is_null(operand) else FALSE
        case Comparison(comparator, Constant(int(left), type), Constant(int(right), other)) if type == other:
            return TRUE if _COMPARE[comparator](left, right) else FALSE
        case InList(operand, (item,)):
            return Comparison(Comparator.EQUAL, operand, item)
        case Cast(operand, type) if operand.type == type:
            return operand
        case Coalesce():
            return _first_value(expression)
        case Case():
            return _live_branches(expression)
    return expression


def _is_null(expression: Expression) -> bool:
    return isinstance(expression, Constant) and expression.value is None


def _conjunction(terms: Iterable[Expression]) -> Expression:
    parts = dict.fromkeys(part for term in terms for part in conjuncts(term))
    return FALSE if FALSE in parts else all_of(parts)


def _disjunction(terms: Iterable[Expression]) -> Expression:
    """Also pulls out what all terms share: (a AND b) OR (a AND c) is a AND (b OR c)."""
    parts = dict.fromkeys(part for term in terms for part in (term.terms if isinstance(term, Or) else (term,)))
    parts.pop(FALSE, None)
    if TRUE in parts:
        return TRUE
    if len(parts) < 2:
        return any_of(parts)
    factors = [{_in_one_direction(factor): factor for factor in conjuncts(part)} for part in parts]
    common = [key for key in factors[0] if all(key in each for each in factors) and not can_fail(key)]
    if not common:
        return any_of(parts)
    rest = _disjunction(all_of(factor for key, factor in each.items() if key not in common) for each in factors)
    return _conjunction((*common, rest))


def _in_one_direction(condition: Expression) -> Expression:
    match condition:
        case Comparison(Comparator.EQUAL, Column() as left, Column() as right) if left.id > right.id:
            return Comparison(Comparator.EQUAL, right, left)
    return condition


def _negation(operand: Expression) -> Expression:
    match operand:
        case Constant():
            return operand if operand.value is None else FALSE if operand.value else TRUE
        case Not():
            return operand.operand
        case And():
            return _disjunction(map(_negation, operand.terms))
        case Or():
            return _conjunction(map(_negation, operand.terms))
        case Comparison(comparator, left, right) if comparator in _NEGATED:
            return Comparison(_NEGATED[comparator], left, right)
    return Not(operand)


def _first_value(expression: Coalesce) -> Expression:
    terms = tuple(term for term in expression.terms if not _is_null(term))
    if not terms:
        return null(expression.type)
    if terms[0].type == expression.type and (len(terms) == 1 or isinstance(terms[0], Constant | Parameter)):
        return terms[0]
    return Coalesce(terms, expression.type)


def _live_branches(expression: Case) -> Expression:
    branches = tuple(
        (when, then) for when, then in expression.branches if when == TRUE or not isinstance(when, Constant)
    )
    if branches and branches[0][0] != TRUE:
        return Case(branches, expression.otherwise, expression.type)
    taken = branches[0][1] if branches else expression.otherwise
    return taken if taken.type == expression.type else expression
