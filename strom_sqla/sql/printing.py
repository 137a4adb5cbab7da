"""Writes scalar syntax back as SQL that both databases read as it was meant."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from strom_sqla.errors import Declined
from strom_sqla.plan.types import Datum, Kind, SqlType
from strom_sqla.sql import syntax
from strom_sqla.sql.clock import CLOCK_FUNCTIONS
from strom_sqla.sql.syntax import Scalar

_KEYWORD_FUNCTIONS = frozenset({"coalesce", "greatest", "least", "nullif"})
_TYPE_NAMES = {
    (Kind.BOOL, 0): "BOOLEAN",
    (Kind.INTEGER, 8): "TINYINT",
    (Kind.INTEGER, 16): "SMALLINT",
    (Kind.INTEGER, 32): "INTEGER",
    (Kind.INTEGER, 64): "BIGINT",
    (Kind.DATE, 0): "DATE",
    (Kind.TEXT, 0): "TEXT",
}


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def typed(value: str, sql_type: SqlType) -> str:
    """Gives a value the type, and the collation, of a column."""
    name = _TYPE_NAMES.get((sql_type.kind, sql_type.bits))
    if name is None or sql_type.unsigned or (sql_type.padded and not sql_type.length):
        raise Declined(f"A value of type {sql_type} cannot be sent to the database.")
    cast = f"CAST({value} AS {f'CHAR({sql_type.length})' if sql_type.padded else name})"
    return f"({cast} COLLATE {sql_type.collation})" if sql_type.collation else cast


def literal_text(value: Datum, sql_type: SqlType) -> str:
    match value:
        case None:
            return "NULL"
        case bytes() if sql_type.kind is Kind.UNKNOWN:
            return quoted(value.decode())
        case bytes():
            return typed(quoted(value.decode()), sql_type)
        case int() if sql_type.kind is Kind.NUMERIC and sql_type.scale:
            return f"({Decimal(f'{value}e-{sql_type.scale}'):f})"
        case int() if sql_type.kind is Kind.INTEGER:
            return f"({value})" if sql_type.bits == 32 else typed(f"({value})", sql_type)
    raise Declined(f"A literal of type {sql_type} cannot be sent to the database.")


@dataclass(frozen=True)
class Printer:
    """Every operation stands in parentheses of its own. Raises Declined for syntax that is not a row's own affair."""

    name: Callable[[syntax.Name], str]
    slot: Callable[[syntax.Slot], str]
    modifier: Callable[[syntax.Slot], object]

    def text(self, node: Scalar) -> str:
        match node:
            case syntax.Slot():
                return self.slot(node)
            case syntax.Name():
                return self.name(node)
            case syntax.Keyword(value):
                return "NULL" if value is None else str(value).upper()
            case syntax.Operation(name, arguments):
                return f"({_operation(name.upper(), [self.text(argument) for argument in arguments])})"
            case syntax.Function(name) if name in CLOCK_FUNCTIONS:
                pass  # what the database says of such SQL is remembered beyond the transaction
            case syntax.Function("extract", (syntax.Name((unit,)), source)):
                return f"EXTRACT({quoted(unit)} FROM {self.text(source)})"
            case syntax.Function("btrim", arguments):  # the parser's name for TRIM, which DuckDB does not know
                return f"TRIM({self._list(arguments)})"
            case syntax.Function(name, arguments) if node == syntax.Function(name, arguments):
                return f"{name if name in _KEYWORD_FUNCTIONS else identifier(name)}({self._list(arguments)})"
            case syntax.Cast(operand, syntax.TypeName((name,), modifiers, False)) if name.replace(" ", "").isalnum():
                sizes = f"({', '.join(str(self.modifier(slot)) for slot in modifiers)})" if modifiers else ""
                return f"CAST({self.text(operand)} AS {name}{sizes})"
            case syntax.IntervalOf(amount, unit):
                count = self.slot(amount) if isinstance(amount, syntax.Slot) else f"({self.text(amount)})"
                return f"(INTERVAL {count} {unit})"
            case syntax.In(operand, syntax.Row(items)):
                return f"({self.text(operand)} IN ({self._list(items)}))"
            case syntax.Collate(operand, collation):
                return f"({self.text(operand)} COLLATE {identifier(collation)})"
            case syntax.Case(subject, branches, otherwise):
                whens = " ".join(f"WHEN {self.text(when)} THEN {self.text(then)}" for when, then in branches)
                return f"CASE {self.text(subject) if subject else ''} {whens} ELSE {self.text(otherwise)} END"
        raise Declined("This expression cannot be sent to the database by itself.")

    def _list(self, nodes: tuple[Scalar, ...]) -> str:
        return ", ".join(map(self.text, nodes))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _operation(name: str, operands: list[str]) -> str:
    match operands:
        case [only]:
            return f"{only} {name}" if name.startswith("IS ") else f"{name} {only}"
        case [value, low, high] if name.startswith("BETWEEN"):
            return f"{value} {name} {low} AND {high}"
        case [value, pattern, escape] if name not in ("AND", "OR"):
            return f"{value} {name} {pattern} ESCAPE {escape}"
    return f" {name} ".join(operands)
