"""Roots, powers, logarithms and trigonometry."""

import math

from strom_sqla.plan.expressions import Arithmetic, Expression, Operator
from strom_sqla.plan.types import BOOL, FLOAT8, NUMERIC, Kind
from strom_sqla.sql.functions.records import Site, calculate, device, double, function, takes

_DEVICE_NAMES = {"ln": "log", "log": "log10"}
_TOTAL = {"cbrt", "atan", "tanh"}  # have a finite value everywhere, or the same infinite one in every database


def _floats_only(site: Site) -> None:
    """Where numerics have functions of their own, they win unless a float is among the arguments."""
    kinds = {argument.type.kind for argument in site.arguments}
    if not site.traits.bounded_decimals and Kind.NUMERIC in kinds and Kind.FLOAT not in kinds:
        site.decline("is supported for floats only")


def _in_domain(site: Site, result: Expression, argument: Expression) -> Expression:
    if not site.traits.domain_errors:
        return result
    return device("math", "math_finite", FLOAT8, result, argument, can_fail=True)


def _not_underflowed(site: Site, result: Expression, argument: Expression) -> Expression:
    if not site.rules.checked_floats:
        return result
    return device("math", "math_not_underflowed", FLOAT8, result, argument, can_fail=True)


def _apply(site: Site, value: Expression) -> Expression:
    result = device("math", f"math_{_DEVICE_NAMES.get(site.name, site.name)}", FLOAT8, value)
    return result if site.name in _TOTAL else _in_domain(site, result, value)


def _sqrt(site: Site, value: Expression) -> Expression:
    if site.traits.bounded_decimals:
        return _apply(site, site.typing.coerce(value, FLOAT8))
    return device("numeric_functions", "numeric_sqrt", NUMERIC, value, can_fail=True)


def _logarithm(site: Site, value: Expression) -> Expression:
    _floats_only(site)
    return _apply(site, value)


def _logarithm_to_base(site: Site, base: Expression, value: Expression) -> Expression:
    if not site.traits.bounded_decimals:
        site.decline()
    above, below = (_in_domain(site, device("math", "math_log10", FLOAT8, x), x) for x in (value, base))
    return calculate(above, "/", device("math", "math_divisor", FLOAT8, below, can_fail=True))


def _exp(site: Site, value: Expression) -> Expression:
    _floats_only(site)
    return _not_underflowed(site, _apply(site, value), value)


def _power(site: Site, base: Expression, exponent: Expression) -> Expression:
    _floats_only(site)
    result = device("math", "math_pow", FLOAT8, base, exponent)
    return _not_underflowed(site, _in_domain(site, result, base), base)


def _convert_angle(site: Site, value: Expression) -> Expression:
    operator, factor = Operator.MULTIPLY, math.pi / 180
    if site.name == "degrees":
        operator, factor = (operator, 180 / math.pi) if site.traits.bounded_decimals else (Operator.DIVIDE, factor)
    return Arithmetic(operator, value, double(factor), FLOAT8, site.rules.checked_floats)


_NOT_NUMERIC = " Not for PostgreSQL's numeric."

RECORDS = (
    function("sqrt", "The square root.", takes(FLOAT8, to=_apply), takes(NUMERIC, to=_sqrt)),
    function("cbrt", "The cube root.", takes(FLOAT8, to=_apply)),
    function("exp", "The power of e." + _NOT_NUMERIC, takes(FLOAT8, to=_exp)),
    function("power", "Also written `^`." + _NOT_NUMERIC, takes(FLOAT8, FLOAT8, to=_power)),
    function("ln log10 log2", "Logarithms." + _NOT_NUMERIC, takes(FLOAT8, to=_logarithm)),
    function(
        "log",
        "The logarithm to base 10, or in DuckDB to the base given first." + _NOT_NUMERIC,
        takes(FLOAT8, to=_logarithm),
        takes(FLOAT8, FLOAT8, to=_logarithm_to_base),
    ),
    function("sin cos tan cot asin acos atan sinh cosh tanh", "Trigonometry, in radians.", takes(FLOAT8, to=_apply)),
    function(
        "atan2",
        "The angle of the point (y, x).",
        takes(FLOAT8, FLOAT8, to=lambda site, y, x: device("math", "math_atan2", FLOAT8, y, x)),
    ),
    function("degrees radians", "Converts an angle.", takes(FLOAT8, to=_convert_angle)),
    function("pi", "The constant.", takes(to=lambda site: double(math.pi))),
    function(
        "isnan isinf isfinite",
        "Classifies a float.",
        takes(FLOAT8, to=lambda site, value: device("math", f"math_{site.name}", BOOL, value)),
    ),
)
