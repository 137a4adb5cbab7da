"""Settles which of its integers' magnitudes a plan relies on.

The bounds of an operand keep arithmetic narrow. A number that is only compared gains nothing by them, so it may have
any that an ordinary integer has, and statements with `id = 7` and `id = 70000` share a plan.
"""

from dataclasses import replace
from functools import partial

from strom_sqla.plan import expressions as ex
from strom_sqla.plan.analysis.conditions import reads
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.trees import map_expressions, transform
from strom_sqla.sql.typing.parameters import Parameters

_ORDINARY = 2**31


def settle_magnitudes(plan: Node, parameters: Parameters) -> Node:
    relied_on: dict[ex.Parameter, None] = {}

    def settled(expression: ex.Expression, is_compared: bool = False) -> ex.Expression:
        match expression:
            case ex.Parameter(bounds=(low, high)) if is_compared:
                limit, (least, greatest) = _ORDINARY * 10 ** (expression.type.scale or 0), expression.type.limits()
                return replace(expression, bounds=(max(min(low, -limit), least), min(max(high, limit), greatest)))
            case ex.Parameter(bounds=(_, _)):
                relied_on[expression] = None
        compares = isinstance(expression, ex.Comparison | ex.InList) or (is_compared and _only_shifts(expression))
        return ex.map_operands(expression, partial(settled, is_compared=compares))

    plan = transform(plan, partial(map_expressions, change=settled))
    for parameter in relied_on:
        parameters.rely_on_bounds(parameter)
    return plan


def _only_shifts(expression: ex.Expression) -> bool:
    """Whether it is as narrow as its widest literal, or nearly."""
    adds = isinstance(expression, ex.Arithmetic) and expression.operator in (ex.Operator.ADD, ex.Operator.SUBTRACT)
    return (adds or isinstance(expression, ex.Cast)) and not reads(expression)
