"""Turns literals into a plan's Parameters, and records what binding assumed about their values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from strom_sqla.errors import Declined
from strom_sqla.plan.expressions import Case, Coalesce, Constant, Expression, Parameter, map_operands, walk
from strom_sqla.plan.types import BOOL, TIMESTAMPTZ, Datum, Interval, Kind, SqlType
from strom_sqla.sql.printing import Fragment
from strom_sqla.sql.text.literals import Literal, integer_bounds

T = TypeVar("T")
Literals = Sequence[Literal]
Locate = Callable[[Literals], Literal]

_INVALID = object()
_NOW: Any = object()  # stands for the time until a statement runs
_ASKED: Any = object()  # and this for what the database will say
_ANY_VALUE: dict[Kind, Datum] = {Kind.TEXT: b"", Kind.BYTES: b"", Kind.FLOAT: 0.0, Kind.INTERVAL: Interval(0, 0, 0)}
_VALUE_ERRORS = (ValueError, ArithmeticError)


class _Step(NamedTuple):
    compute: Callable[..., Datum]
    inputs: tuple[int, ...] | Locate  # earlier steps, or the literal whose value `compute` takes
    type: SqlType


class Session(Protocol):
    """What the values of Parameters may need of the caller's session."""

    def now(self) -> int:
        """Returns when the transaction began, in microseconds since 1970."""

    def evaluate(self, expressions: Sequence[tuple[str, SqlType]]) -> tuple[int, Sequence[str | None]]:
        """Returns `now`, and the texts of these expressions' values. Declines if one fails or has another type."""


class _Asked(NamedTuple):
    fragment: Fragment
    type: SqlType
    read: Callable[[bytes], Datum]
    parameter: int  # the index of that for its value. The next says whether that is NULL.


def _invalid(target: SqlType) -> Declined:
    return Declined(f"A literal is not a valid {target}, or is written in a form that is not supported.")


@dataclass
class Recipe:
    """How a statement's literals become the values of a plan's Parameters, and which literals the plan serves."""

    steps: list[_Step]
    guards: list[tuple[Callable[[Literals], object], object]]
    ranges: list[tuple[Locate, int, int]]  # the commonest guards, which so cost no call
    asked: list[_Asked]
    abandoned: set[int]  # steps for an expression that the database evaluates after all
    # A text that comes again has the very same literals.
    _last_fitting: Literals | None = None
    _last_converted: tuple[Literals | None, tuple[Datum, ...]] = None, ()

    def values(self, literals: Literals, session: Session) -> tuple[Datum, ...]:
        last, known = self._last_converted
        if literals is last:
            return known
        values: list[Datum] = []
        try:
            for compute, inputs, _ in self.steps:
                if len(values) in self.abandoned:
                    values.append(None)
                elif isinstance(inputs, tuple):
                    values.append(compute(*map(values.__getitem__, inputs)))
                else:
                    values.append(compute(inputs(literals).value))
        except _VALUE_ERRORS:
            raise _invalid(self.steps[len(values)].type) from None
        if not self.asked and _NOW not in values:
            self._last_converted = literals, (known := tuple(values))
            return known
        now = self._fill_in(values, literals, session) if self.asked else None
        if _NOW in values:
            values[values.index(_NOW)] = session.now() if now is None else now
        return tuple(values)

    def _fill_in(self, values: list[Datum], literals: Literals, session: Session) -> int:
        now, texts = session.evaluate([(asked.fragment.sql(literals), asked.type) for asked in self.asked])
        for (_, _, read, index), text in zip(self.asked, texts, strict=True):
            target = self.steps[index].type
            try:
                values[index] = _ANY_VALUE.get(target.kind, 0) if text is None else read(text.encode())
            except _VALUE_ERRORS:
                raise Declined(f"The database gives an expression a {target} that the device cannot hold.") from None
            values[index + 1] = int(text is None)
        return now

    def value(self, index: int, literals: Literals) -> Any:
        compute, inputs, _ = self.steps[index]
        arguments = [self.value(i, literals) for i in inputs] if isinstance(inputs, tuple) else [inputs(literals).value]
        return _attempt(compute, *arguments)

    def fits(self, literals: Literals) -> bool:
        if literals is self._last_fitting:
            return True
        for locate, low, high in self.ranges:
            if not low <= locate(literals).value <= high:
                return False
        if self.guards and not all(observe(literals) == expected for observe, expected in self.guards):
            return False
        self._last_fitting = literals
        return True


def _attempt(compute: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return _INVALID if any(argument is _INVALID for argument in arguments) else compute(*arguments)
    except (Declined, *_VALUE_ERRORS):
        return _INVALID


def _exactly(value: object) -> object:
    """Tells -0.0 from 0.0, and lets NaN equal itself."""
    return value.hex() if isinstance(value, float) else value


class Parameters:
    def __init__(self, literals: Literals) -> None:
        self.recipe = Recipe([], [], [], [], set())
        self._literals = literals
        self._clock: Parameter | None = None
        self._first_equal: list[int] = []  # by index: the first Parameter that now has the same type and value
        self._by_value: dict[tuple[SqlType, object], int] = {}

    def read(self, locate: Locate, convert: Callable[[Any], Datum], target: SqlType) -> Parameter:
        return self._add(_Step(convert, locate, target))

    def clock(self) -> Expression:
        """When the transaction began. It is not given as a literal, since a plan must never rely on its value."""
        self._clock = self._clock or self._add(_Step(lambda: _NOW, (), TIMESTAMPTZ))
        return Coalesce((self._clock,), TIMESTAMPTZ)

    def ask(self, fragment: Fragment, sql_type: SqlType, held: SqlType, read: Callable[[bytes], Datum]) -> Expression:
        """An expression that the database evaluates for each execution. `read` makes a value of type `held`."""

        def is_same(known: Fragment, literals: Literals) -> bool:
            return bool(_attempt(known.sql, literals) == _attempt(fragment.sql, literals))

        alike = (asked for asked in self.recipe.asked if asked.fragment.pieces == fragment.pieces)
        index = next((asked.parameter for asked in alike if self.observe(partial(is_same, asked.fragment))), None)
        if index is None:
            index = self._add(_Step(lambda: _ASKED, (), held)).index
            self._add(_Step(lambda: _ASKED, (), BOOL))
            self.recipe.asked.append(_Asked(fragment, sql_type, read, index))
        return Case(((Parameter(index + 1, BOOL), Constant(None, held)),), Parameter(index, held), held)

    def derive(self, target: SqlType, compute: Callable[..., Datum], *values: Expression) -> Expression:
        if not all(isinstance(value, Parameter | Constant) for value in values):
            raise Declined("An argument that must be a literal is not one.")
        if any(isinstance(value, Constant) and value.value is None for value in values):
            return Constant(None, target)
        inputs = tuple(value.index for value in values if isinstance(value, Parameter))
        if len(inputs) == len(values) > 0:
            return self._add(_Step(compute, inputs, target))

        def with_constants(*given: Datum) -> Datum:
            rest = iter(given)
            return compute(*(value.value if isinstance(value, Constant) else next(rest) for value in values))

        if inputs:
            return self._add(_Step(with_constants, inputs, target))
        try:
            return Constant(with_constants(), target)
        except _VALUE_ERRORS:
            raise _invalid(target) from None

    def abandon(self, steps: range) -> None:
        """Keeps those that stand for what the database says, since other expressions may share them."""
        own = (index for index in steps if self.recipe.value(index, self._literals) not in (_NOW, _ASKED))
        self.recipe.abandoned.update(own)

    def _add(self, step: _Step) -> Parameter:
        index = len(self.recipe.steps)
        self.recipe.steps.append(step)
        value = self.recipe.value(index, self._literals)
        equal = (
            index
            if value is _INVALID or value is _ASKED
            else self._by_value.setdefault((step.type, _exactly(value)), index)
        )
        self._first_equal.append(equal)
        return Parameter(index, step.type)

    def observe(self, observe: Callable[[Literals], T]) -> T:
        """The plan then serves only literals for which `observe` gives the same."""
        expected = observe(self._literals)
        self.recipe.guards.append((observe, expected))
        return expected

    def rely(self, value: Expression, fact: Callable[[Any], T]) -> T:
        recipe = self.recipe
        if isinstance(value, Constant):
            result = _attempt(fact, value.value)
        elif isinstance(value, Parameter):
            index = value.index
            result = self.observe(lambda literals: _attempt(fact, recipe.value(index, literals)))
        else:
            raise Declined("An argument that must be a literal is not one.")
        if result is _INVALID:
            raise _invalid(value.type)
        return result  # type: ignore[no-any-return]

    def rely_on_bounds(self, parameter: Parameter) -> None:
        """They follow from the class of the one literal that it is made of."""
        inputs = self.recipe.steps[parameter.index].inputs
        while isinstance(inputs, tuple):
            (source,) = inputs
            inputs = self.recipe.steps[source].inputs
        self.recipe.ranges.append((inputs, *integer_bounds(inputs(self._literals).value)))

    def rely_on_range(self, value: Expression, low: int, high: int) -> bool:
        """Returns whether an integer lies within it."""
        inputs = self.recipe.steps[value.index].inputs if isinstance(value, Parameter) else ()
        if isinstance(inputs, tuple) or not low <= inputs(self._literals).value <= high:
            return self.rely(value, lambda number: bool(low <= number <= high))
        self.recipe.ranges.append((inputs, low, high))
        return True

    def fingerprint(self, value: Expression) -> Expression:
        """Equal for expressions that differ only in which of two equal literals they hold."""
        if isinstance(value, Parameter):
            return replace(value, index=self._first_equal[value.index], bounds=None)
        return map_operands(value, self.fingerprint)

    def rely_on_equality(self, left: Expression, right: Expression) -> None:
        """Relies on each pair of literals staying equal, or unequal, in two expressions of one form."""
        for one, other in zip(walk(left), walk(right), strict=False):
            if isinstance(one, Parameter) and isinstance(other, Parameter) and one.index != other.index:
                self.observe(_equality(self.recipe, one.index, other.index))


def _equality(recipe: Recipe, one: int, other: int) -> Callable[[Literals], bool]:
    return lambda literals: _exactly(recipe.value(one, literals)) == _exactly(recipe.value(other, literals))


class Matcher(Generic[T]):
    """A mapping from lists of expressions, in which equal literals match."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._entries: dict[object, tuple[Sequence[Expression], T]] = {}

    def add(self, result: T, *values: Expression, tag: object = None) -> None:
        self._entries.setdefault((tag, *map(self._parameters.fingerprint, values)), (values, result))

    def find(self, *values: Expression, tag: object = None) -> T | None:
        entry = self._entries.get((tag, *map(self._parameters.fingerprint, values)))
        if entry is None:
            return None
        for known, value in zip(entry[0], values, strict=True):
            self._parameters.rely_on_equality(known, value)
        return entry[1]
