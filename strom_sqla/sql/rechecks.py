"""Marks the conditions that the database can decide for single rows, and writes them as SQL for that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import IDENTITY, Table
from strom_sqla.plan.expressions import Arithmetic, Call, Cast, Column, Expression, Negate, Rechecked, columns_of, walk
from strom_sqla.plan.nodes import Scan
from strom_sqla.sql import syntax
from strom_sqla.sql.literals import Form, Literal
from strom_sqla.sql.operators import all_of
from strom_sqla.sql.printing import Printer, identifier, quoted

if TYPE_CHECKING:
    from strom_sqla.sql.scalars import ScalarBinder

OddColumns = Collection[tuple[Table, int]]  # each with its position

_MARK = "\0"  # around a literal's index in printed SQL; no name holds it


class _Origin(NamedTuple):
    table: Table
    position: int
    identity: Column


@dataclass(frozen=True)
class RowCondition:
    """A condition on the rows of one table, which its SQL calls `source`."""

    table: Table
    _pieces: Sequence[str]  # text, and between each two the index of a literal
    _view_literals: Sequence[Literal] | None

    def sql(
        self, literals: Sequence[Literal], marker: Callable[[int], str], escape: Callable[[str], str] = str
    ) -> tuple[str, list[Any]]:
        """The text, and the values of its parameters. `marker` writes the place of each, counted from 1."""
        literals = literals if self._view_literals is None else self._view_literals
        texts, parameters = [escape(self._pieces[0])], []
        for index, following in zip(self._pieces[1::2], self._pieces[2::2], strict=True):
            literal = literals[int(index)]
            if literal.form in (Form.WRITTEN, Form.EXPONENT):
                texts.append(escape(_as_written(literal)))
            else:
                parameters.append(literal.value)
                texts.append(f"({marker(len(parameters))})")
            texts.append(escape(following))
        return "".join(texts), parameters


def _as_written(literal: Literal) -> str:
    match literal.value:
        case None:
            return "NULL"
        case str(text):
            return quoted(text)
        case Decimal() as number if literal.form is Form.EXPONENT:
            return f"({number:e})"
        case Decimal() as number:
            return f"({number:f}{'' if literal.type.scale else '.'})"
        case number:
            return f"({number})"


class Rechecks:
    """What one binding of a statement knows of its scans, and the conditions that it has marked."""

    def __init__(self, odd: OddColumns) -> None:
        self.conditions: list[RowCondition] = []  # by Rechecked.number
        self._odd = odd
        self._origins: dict[Expression, _Origin] = {}

    def identified(self, scan: Scan, identity: Column) -> Scan:
        for column, position in zip(scan.outputs, scan.positions, strict=True):
            self._origins[column] = _Origin(scan.table, position, identity)
        return Scan(scan.table, (*scan.outputs, identity), (*scan.positions, IDENTITY))

    def mark(self, binder: ScalarBinder, node: syntax.Scalar) -> Expression:
        if isinstance(node, syntax.Operation) and node.name == "and":
            return all_of([self.mark(binder, term) for term in node.arguments])
        condition = binder.filter(node)
        own = {field.value for field in binder.fields}
        read: list[_Origin] = []

        def name(written: syntax.Name) -> str:
            column = binder.resolve(written).value
            if column not in own or column not in self._origins:
                raise Declined("The name is not that of a table's column.")
            read.append(origin := self._origins[column])
            return f"source.{identifier(origin.table.columns[origin.position].name)}"

        try:
            text = Printer(name, lambda slot: f"{_MARK}{slot.index}{_MARK}", binder.environment.pinned).text(node)
        except Declined:
            return condition
        if len({origin.identity for origin in read}) != 1:
            return condition
        if not _computes(condition) and not any((origin.table, origin.position) in self._odd for origin in read):
            return condition
        view_literals = binder.environment.literals if binder.environment.in_view else None
        self.conditions.append(RowCondition(read[0].table, text.split(_MARK), view_literals))
        return Rechecked(condition, read[0].identity, len(self.conditions) - 1)


def bind_filter(binder: ScalarBinder, node: syntax.Scalar) -> Expression:
    """Binds a WHERE or ON clause."""
    rechecks = binder.environment.binder.rechecks
    return binder.filter(node) if rechecks is None else rechecks.mark(binder, node)


def _computes(condition: Expression) -> bool:
    return any(isinstance(part, Arithmetic | Negate | Cast | Call) and columns_of(part) for part in walk(condition))
