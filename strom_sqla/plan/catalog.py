"""What a name in a statement can stand for."""

from collections.abc import Hashable
from dataclasses import dataclass

from strom_sqla.plan.types import INT8, SqlType

IDENTITY = -1  # the position of a column that every table has: the number by which its database finds a row


@dataclass(frozen=True, slots=True)
class TableColumn:
    name: str
    type: SqlType


@dataclass(frozen=True, slots=True)
class Table:
    """Something whose rows the database can send. Two are equal when they are the same table, defined alike."""

    identity: Hashable  # the backend's own key
    name: str  # for people
    columns: tuple[TableColumn, ...]

    def __hash__(self) -> int:
        return hash(self.name)

    def column(self, position: int) -> TableColumn:
        return TableColumn("(row identity)", INT8) if position == IDENTITY else self.columns[position]


@dataclass(frozen=True, slots=True)
class View:
    name: str
    sql: str  # a SELECT whose names mean, in the caller's session, what they mean in the view
    column_names: tuple[str, ...]
