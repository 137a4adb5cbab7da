"""Literals' types, and conversions between types: explicit, implicit, and to a common one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

from strom_sqla.errors import Declined
from strom_sqla.plan import types
from strom_sqla.plan.expressions import Cast, Comparator, Comparison, Constant, Expression, Parameter
from strom_sqla.plan.types import Datum, Kind, SqlType
from strom_sqla.sql.printing import Fragment
from strom_sqla.sql.rules import Rules
from strom_sqla.sql.text import literals, values
from strom_sqla.sql.text.literals import Form, Literal
from strom_sqla.sql.text.zone_offsets import SESSION_ZONE, read_offsets
from strom_sqla.sql.typing.parameters import Literals, Parameters

T = TypeVar("T")

NULL = Constant(None, types.UNKNOWN)
_MOMENTS = (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)  # each converts implicitly to the later ones
_EXACT_FLOAT_DIGITS = 15


def is_null(value: Expression) -> bool:
    return isinstance(value, Constant) and value.value is None


def is_untyped(value: Expression) -> bool:
    return value.type.kind is Kind.UNKNOWN


def as_decimal(exact: SqlType) -> SqlType:
    """The narrowest numeric that holds every value of an exact type."""
    return exact if exact.kind is Kind.NUMERIC else types.decimal(min(len(str(exact.limits()[1])), 38), 0)


def holds(wide: SqlType, narrow: SqlType) -> bool:
    """Whether every value of one exact type is within the range of another."""
    if wide.kind is Kind.NUMERIC and wide.precision is None:
        return True
    wide_unit, narrow_unit = (int(10 ** (exact.scale or 0)) for exact in (wide, narrow))
    (low, high), (least, greatest) = wide.limits(), narrow.limits()
    return low * narrow_unit <= least * wide_unit and greatest * wide_unit <= high * narrow_unit


class Conversions:
    def __init__(self, rules: Rules, parameters: Parameters) -> None:
        self.rules = rules
        self.parameters = parameters
        self.text = replace(types.TEXT, collation=rules.default_collation)
        # Numbers as they were written, which a cast to their own type would not be. By id, since the two are equal.
        self._written: dict[int, Expression] = {}

    def library_cast(self, value: Expression, target: SqlType) -> Expression:
        raise NotImplementedError

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        raise NotImplementedError

    def is_literal(self, value: Expression) -> bool:
        return isinstance(value, Parameter | Constant)

    def pin(self, value: Expression) -> Datum:
        return self.rely(value, lambda datum: datum)  # type: ignore[no-any-return]

    def rely(self, value: Expression, fact: Callable[[Any], T]) -> T:
        return self.parameters.rely(value, fact)

    def derive(self, target: SqlType, compute: Callable[..., Datum], *values: Expression) -> Expression:
        return self.parameters.derive(target, compute, *values)

    def literal(self, literal: Literal, locate: Callable[[Literals], Literal] | None) -> Expression:
        """`locate` finds the literal among a statement's. One from a view has no such place, and is a Constant."""
        if literal.form is Form.UNREADABLE:
            raise Declined(literal.value)
        if literal.form in (Form.LIST, Form.ROW):
            raise Declined("A list parameter is supported only after IN, ANY or ALL.")
        if literal.value is None:
            return NULL
        target = self._written_type(literal)
        value: Expression
        if locate is None:
            value = Constant(values.from_python(literal.value, target), target)
        else:
            value = self.parameters.read(locate, partial(values.from_python, sql_type=target), target)
            if target.kind is Kind.INTEGER:
                value = replace(value, bounds=literals.integer_bounds(literal.value))
        if literal.form is Form.WRITTEN:
            self._written[id(value)] = value
        return value

    def asked(self, fragment: Fragment, sql_type: SqlType) -> Expression:
        """The value that the database gives an expression without columns, for each execution."""
        held = types.TEXT if sql_type == types.NUMERIC else sql_type  # A Parameter needs a scale.

        def read(data: bytes) -> Datum:
            if held.kind is Kind.TIMESTAMPTZ:  # The text has its offset.
                return values.instant_from_text(data, None)
            return values.from_text(data, held)

        value = self.parameters.ask(fragment, sql_type, held, read)
        return value if held is sql_type else self.cast(value, sql_type)

    def _written_type(self, literal: Literal) -> SqlType:
        if literal.form is Form.EXPONENT and self.rules.numbers.exponent_gives_float:
            return types.FLOAT8
        if (literal.type.precision or 0) > literals.MAX_DIGITS:
            raise Declined(f"A number has more than {literals.MAX_DIGITS} digits.")
        return self.rules.numbers.huge_literal_type if literal.type == types.INT16 else literal.type

    def negated_literal(self, value: Expression) -> Expression:
        """The parser folds a sign into a written number, whose type then goes by the signed value."""
        written = id(value) in self._written
        target = value.type
        if written and value.type in (types.INT4, types.INT8, self.rules.numbers.huge_literal_type):
            target = self._written_type(self.rely(value, _negated_class))
            if (value.type, target) == (types.INT8, types.INT4):
                target = self.rules.numbers.least_int4_literal_type
        if target.kind is Kind.FLOAT:
            return self.derive(target, lambda number: -number, value)
        result = self.derive(target, lambda number: values.checked(-number, target), value)
        if isinstance(value, Parameter) and isinstance(result, Parameter) and value.bounds:
            result = _bounded(result, -value.bounds[1], -value.bounds[0])
        if written:
            self._written[id(result)] = result
        return result

    def adapts_to(self, value: Expression, target: SqlType) -> bool:
        if not self._adapts(value) or target.kind is not Kind.INTEGER:
            return False
        return holds(target, value.type) or self.parameters.rely_on_range(value, *target.limits())

    def _adapts(self, value: Expression) -> bool:
        return self.rules.numbers.literals_adapt and value.type.kind is Kind.INTEGER and id(value) in self._written

    def operand_types(self, left: Expression, right: Expression) -> tuple[SqlType, SqlType]:
        if self._adapts(left) != self._adapts(right):
            if self.adapts_to(left, right.type):
                return right.type, right.type
            if self.adapts_to(right, left.type):
                return left.type, left.type
        return left.type, right.type

    def settle(self, value: Expression) -> Expression:
        """Gives a value that meets no other its type."""
        if not is_untyped(value):
            return value
        return self.cast(value, self.rules.null_type if is_null(value) else self.text)

    def can_coerce(self, value: Expression, target: SqlType) -> bool:
        source = value.type
        match source.kind, target.kind:
            case Kind.UNKNOWN, _:
                return True
            case Kind.INTEGER, Kind.INTEGER:
                return holds(target, source) or self.adapts_to(value, target)
            case (Kind.INTEGER | Kind.NUMERIC, Kind.NUMERIC | Kind.FLOAT):
                return True
            case Kind.FLOAT, Kind.FLOAT:
                return source.bits <= target.bits
            case Kind.ENUM, Kind.TEXT:
                return self.rules.enums_are_text
            case Kind.ENUM, Kind.ENUM:
                return source == target
        if source.kind in _MOMENTS and target.kind in _MOMENTS:
            return _MOMENTS.index(source.kind) <= _MOMENTS.index(target.kind)
        return source.kind is target.kind

    def coerce(self, value: Expression, target: SqlType) -> Expression:
        if not self.can_coerce(value, target):
            raise Declined(f"A value of type {value.type} where {target} is needed is not supported.")
        if value.type == target or (value.type.kind is Kind.TEXT and target.length is None and not value.type.padded):
            return value
        if _is_string(value) and target.scale is not None and self.rely(value, values.scale_of) > target.scale:
            raise Declined(f"A quoted number with more decimals than {target} is not supported.")
        return self.cast(value, target)

    def cast(self, value: Expression, target: SqlType) -> Expression:
        source = value.type
        if (source.kind, target.kind) in self.rules.own_casts:
            raise Declined(f"The cast from {source} to {target} may be a user's own.")
        if target.kind is Kind.TEXT:
            collation = source.collation if source.kind is Kind.TEXT else target.collation or self.text.collation
            target = replace(target, collation=collation)
        if is_null(value):
            return Constant(None, target)
        if source == target or (source.kind is Kind.NUMERIC and target == types.NUMERIC):
            return replace(value) if id(value) in self._written else value
        match source.kind, target.kind:
            case Kind.UNKNOWN, _:
                return self._from_text(value, target)
            case (Kind.INTEGER | Kind.NUMERIC, Kind.INTEGER | Kind.NUMERIC):
                return self._between_exact(value, target)
            case (Kind.INTEGER | Kind.NUMERIC, Kind.FLOAT):
                return self._to_float(value, target)
            case (Kind.FLOAT, Kind.INTEGER | Kind.FLOAT) | (Kind.BOOL, Kind.INTEGER) | (Kind.TIMESTAMP, Kind.DATE):
                return Cast(value, target)
            case (Kind.INTEGER | Kind.NUMERIC, Kind.BOOL):
                return Comparison(Comparator.NOT_EQUAL, value, Constant(0, types.INT4))
            case Kind.DATE, Kind.TIMESTAMP if self.is_literal(value):
                return self.derive(target, lambda days: values.checked(days * types.DAY_MICROSECONDS, target), value)
            case Kind.DATE | Kind.TIMESTAMP, Kind.TIMESTAMP:
                return Cast(value, target)
            case Kind.TEXT, Kind.TEXT if target.length is None and not target.padded:
                return self.relabel(value, target)
        return self.library_cast(value, target)

    def relabel(self, value: Expression, target: SqlType) -> Expression:
        """The same bytes or integer under another type."""
        if value.type == target:
            return value
        return self.derive(target, lambda datum: datum, value) if self.is_literal(value) else Cast(value, target)

    def _from_text(self, value: Expression, target: SqlType) -> Expression:
        if target.length is not None:
            return self.library_cast(self.cast(value, self.text), target)
        if target.padded and self.rely(value, lambda data: data.endswith(b" ")):
            raise Declined("A bpchar literal that ends in a blank is not supported.")
        if target == types.NUMERIC:
            digits, scale = self.rely(value, lambda data: (len(data), values.scale_of(data)))
            if scale > literals.MAX_DIGITS:
                raise Declined(f"A number has more than {literals.MAX_DIGITS} digits.")
            target = types.decimal(min(max(digits, 1), literals.MAX_DIGITS), scale)
        if target.kind is Kind.TIMESTAMPTZ:
            zone = read_offsets(self.rules.time_zone, SESSION_ZONE, self.ask)
            return self.derive(target, lambda data: values.instant_from_text(data, zone), value)
        return self.derive(target, partial(values.from_text, target=target), value)

    def _between_exact(self, value: Expression, target: SqlType) -> Expression:
        if not self.is_literal(value):
            return Cast(value, target)
        bounds = value.bounds if isinstance(value, Parameter) else None
        target = as_decimal(value.type) if target == types.NUMERIC else target
        shift = (target.scale or 0) - (value.type.scale or 0)
        factor = 10 ** abs(shift)

        def convert(digits: int) -> int:
            scaled = digits * factor if shift >= 0 else values.round_half_away(Fraction(digits, factor))
            return values.checked(scaled, target)

        result = self.derive(target, convert, value)
        if bounds and shift >= 0 and isinstance(result, Parameter):
            return _bounded(result, bounds[0] * factor, bounds[1] * factor)
        return result

    def _to_float(self, value: Expression, target: SqlType) -> Expression:
        source = value.type
        small = target.bits == 64 and (source.precision or 38) <= _EXACT_FLOAT_DIGITS
        if not (self.rules.numbers.rounds_to_nearest_float or small or 0 < source.bits <= 64):
            return self.library_cast(value, target)
        if self.is_literal(value):
            exponent = -(source.scale or 0)
            return self.derive(target, lambda n: values.nearest_float(Decimal(f"{n}e{exponent}"), target), value)
        return Cast(value, target)

    def unify(self, values: Sequence[Expression]) -> tuple[list[Expression], SqlType]:
        target = self.common_type(values, self.rules.numbers.common_type)
        if target.padded and any(value.type != target and not is_null(value) for value in values):
            raise Declined("A choice between char(n) and text of another type is not supported.")
        if target.kind is Kind.ENUM and self.rules.enums_are_text and any(map(_is_string, values)):
            target = self.text
        converted = [self.coerce(value, target) for value in values]
        if target.kind is Kind.TEXT:
            converted = [
                value if value.type.collation == target.collation else self.relabel(value, target)
                for value in converted
            ]
        return converted, target

    def common_type(self, values: Sequence[Expression], numbers: Callable[[SqlType, SqlType], SqlType]) -> SqlType:
        typed = [value for value in values if not is_untyped(value)]
        if not typed:
            return self.text if any(map(_is_string, values)) else self.rules.null_type
        common = typed[0].type
        for position, value in enumerate(typed[1:]):
            first_pair = position == 0 and typed[0] is values[0] and value is values[1]
            if first_pair:
                common, other = self.operand_types(typed[0], value)
            else:
                other = common if self.adapts_to(value, common) else value.type
            if common != other:
                common = numbers(common, other) if common.is_number and other.is_number else self._wider(common, other)
        has_strings = any(map(_is_string, values))
        if common.kind is Kind.TEXT:
            length = None if has_strings and not common.padded else common.length
            return replace(common, length=length, collation=self._common_collation(typed))
        return numbers(common, common) if has_strings and common.is_number else common

    def _wider(self, left: SqlType, right: SqlType) -> SqlType:
        kinds = {left.kind, right.kind}
        if kinds == {Kind.TEXT}:
            return replace(left, length=None)
        if kinds <= set(_MOMENTS):
            return max(left, right, key=lambda moment: (_MOMENTS.index(moment.kind), moment.name))
        if kinds == {Kind.TEXT, Kind.ENUM} and self.rules.enums_are_text:
            return self.text
        raise Declined(f"Values of the types {left} and {right} side by side are not supported.")

    def _common_collation(self, values: Sequence[Expression]) -> str | None:
        """Any collation prevails over the default. But where that sorts by bytes, a column's "C" looks like it."""
        default = self.rules.default_collation
        texts = [value for value in values if value.type.kind is Kind.TEXT]
        collations = {v.type.collation for v in texts if not (self.is_literal(v) and v.type.collation == default)}
        if default is not None:
            collations.discard(default)
        if len(collations) > 1:
            raise Declined("Text of different collations side by side is not supported.")
        return collations.pop() if collations else default


def _is_string(value: Expression) -> bool:
    return is_untyped(value) and not is_null(value)


def _negated_class(number: int) -> Literal:
    signed = literals.integer(-number, Form.WRITTEN)
    return signed._replace(code="", value=None)


def _bounded(parameter: Parameter, low: int, high: int) -> Parameter:
    least, greatest = parameter.type.limits()
    low, high = max(low, least), min(high, greatest)
    return replace(parameter, bounds=(low, high)) if low <= high else parameter
