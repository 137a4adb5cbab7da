"""The record that describes a function, and what its lowering works with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from strom_sqla.plan.expressions import (
    Arithmetic,
    Call,
    Case,
    Comparator,
    Comparison,
    Constant,
    DeviceFunction,
    Expression,
    Operator,
)
from strom_sqla.plan.types import BOOL, FLOAT8, INT8, TEXT, Kind, SqlType
from strom_sqla.sql.call_site import CallSite
from strom_sqla.sql.functions.traits import Traits

ANY = SqlType(Kind.UNKNOWN, name="any")


@dataclass(frozen=True, slots=True)
class Site(CallSite):
    traits: Traits

    def pinned(self, value: Expression, what: str) -> Any:
        """The value of an argument that decides the plan."""
        datum = self.typing.pin(value) if self.typing.is_literal(value) else None
        if datum is None:
            self.decline(f"needs a literal {what}")
        return datum

    def text_type(self, *sources: Expression) -> SqlType:
        """The type of text that is made from these values. A collation of their own wins over the default."""
        default = self.rules.default_collation
        own = {s.type.collation for s in sources if s.type.kind is Kind.TEXT and not isinstance(s, Constant)} - {
            default
        }
        if len(own) > 1:
            self.decline("mixes collations")
        return replace(TEXT, collation=own.pop() if own else default)

    @property
    def count_type(self) -> SqlType:
        return SqlType(Kind.INTEGER, self.traits.count_bits)


@dataclass(frozen=True, slots=True)
class Signature:
    """`lower` gets the site and the arguments. One that a parameter's type holds comes as it is; others are coerced."""

    parameters: tuple[SqlType, ...]
    lower: Callable[..., Expression]
    optional: int = 0  # how many of the last parameters may be left out
    repeats: bool = False  # the last parameter

    def parameters_for(self, count: int) -> tuple[SqlType, ...] | None:
        extra = count - len(self.parameters)
        if extra < -self.optional or (extra > 0 and not self.repeats):
            return None
        return self.parameters[:count] + self.parameters[-1:] * extra


@dataclass(frozen=True, slots=True)
class Function:
    names: tuple[str, ...]  # in lower case, or operators' symbols
    summary: str  # for the documentation
    signatures: tuple[Signature, ...]  # the first that fits is taken


def function(names: str, summary: str, *signatures: Signature) -> Function:
    return Function(tuple(names.split()), summary, signatures)


def takes(*parameters: SqlType, to: Callable[..., Expression], optional: int = 0, repeats: bool = False) -> Signature:
    return Signature(parameters, to, optional, repeats)


def holds(parameter: SqlType, argument: SqlType) -> bool:
    if parameter is ANY or parameter.kind is not argument.kind:
        return parameter is ANY
    if parameter.kind is Kind.INTEGER:
        return parameter.limits()[0] <= argument.limits()[0] and argument.limits()[1] <= parameter.limits()[1]
    return parameter.bits == argument.bits


def device(
    library: str,
    name: str,
    result: SqlType,
    *arguments: Expression,
    bounds: tuple[int, int] | None = None,
    can_fail: bool = False,
    allocates: bool = False,
    rising: Callable[[int], int] | None = None,
) -> Expression:
    function = DeviceFunction(name, library, bounds, can_fail or allocates, allocates=allocates, rising=rising)
    return Call(function, arguments, result)


def integer(value: int) -> Constant:
    return Constant(value, INT8)


def double(value: float) -> Constant:
    return Constant(float(value), FLOAT8)


def flag(value: bool) -> Constant:
    return Constant(int(value), BOOL)


def calculate(left: Expression, symbol: str, right: Expression | int) -> Expression:
    """Arithmetic on two doubles, or in 64-bit integers."""
    is_float = left.type.kind is Kind.FLOAT
    if isinstance(right, int):
        right = double(right) if is_float else integer(right)
    return Arithmetic(Operator(symbol), left, right, FLOAT8 if is_float else INT8)


def compare(left: Expression, symbol: str, right: Expression | int) -> Expression:
    return Comparison(Comparator(symbol), left, integer(right) if isinstance(right, int) else right)


def choose(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Case(((condition, then),), otherwise, otherwise.type)
