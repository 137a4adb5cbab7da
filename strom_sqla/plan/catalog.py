"""What a name in a statement can stand for."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from strom_sqla.plan.types import SqlType


@dataclass(frozen=True, slots=True)
class TableColumn:
    name: str
    type: SqlType


@dataclass(frozen=True, slots=True)
class Table:
    """Something whose rows the database can send. Two are equal when they are the same table, defined alike."""

    identity: Hashable  # the backend's own key
    name: str  # for people
    columns: tuple[TableColumn, ...] = field(hash=False)  # tables are looked up for every launch


@dataclass(frozen=True, slots=True)
class View:
    name: str
    sql: str  # a SELECT whose names mean, in the caller's session, what they mean in the view
    column_names: tuple[str, ...]
