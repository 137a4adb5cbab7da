"""What a name in a statement can stand for."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from strom_sqla.plan.types import INT8, SqlType


@dataclass(frozen=True, slots=True)
class TableColumn:
    name: str
    type: SqlType


class Formula(NamedTuple):
    """An expression over one row of a table, which its SQL calls `source`."""

    sql: str
    reads: tuple[int, ...]  # positions in `Table.columns`
    name: str = ""  # for people, so it shows no literal


@dataclass(frozen=True, slots=True)
class Computed(TableColumn):
    """A column that the table does not store, and that the database works out for each row during a load."""

    formula: Formula
    settings: str = ""  # a digest of those that its values may depend on
    definitions: str = ""  # a digest of the user's functions that it reaches, if any


ROW_ID = Computed("(row identity)", INT8, Formula("", ()))  # the number by which the database finds a row
UNDELETED = Computed("(undeleted)", INT8, Formula("", ()))  # NULL in the rows that a version holds but has lost
ColumnKey: TypeAlias = int | Computed  # an int is a position in `Table.columns`


def in_table_order(keys: Iterable[ColumnKey]) -> list[ColumnKey]:
    return sorted(keys, key=lambda key: (key, "") if isinstance(key, int) else (-1, key.formula.sql))


def with_formulas(keys: Iterable[ColumnKey]) -> list[Computed]:
    return [key for key in keys if isinstance(key, Computed) and key.formula.sql]


@dataclass(frozen=True, slots=True)
class Table:
    """Something whose rows the database can send. Two are equal when they are the same table, defined alike."""

    identity: Hashable  # the backend's own key
    name: str  # for people
    columns: tuple[TableColumn, ...]
    is_input: bool = False  # Its identity is a query, which the database runs anew for each statement.

    def __hash__(self) -> int:
        return hash(self.name)

    def column(self, key: ColumnKey) -> TableColumn:
        return self.columns[key] if isinstance(key, int) else key


@dataclass(frozen=True, slots=True)
class View:
    name: str
    sql: str  # a SELECT whose names mean, in the caller's session, what they mean in the view
    column_names: tuple[str, ...]  # none, where they are those of the query
