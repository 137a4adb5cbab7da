"""The rows that one statement sees, and all ways to read them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from strom_sqla.backends.changes import Fetched, Held, Way
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.estimates import Estimator
from strom_sqla.backends.results import Description, Query
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Computed, Table
from strom_sqla.reasons import Cause, Reason
from strom_sqla.sql.row_conditions import RowCondition
from strom_sqla.sql.text.literals import Literal

Columns: TypeAlias = Mapping[Table, Sequence[ColumnKey]]  # none, to learn only the row count
# Can be pickled. Where the source is out of reach, or not the same, it raises Declined.
RemoteRead: TypeAlias = Callable[[], AbstractContextManager[Mapping[ColumnKey, SourceColumn | Unfit]]]
Exported: TypeAlias = Callable[[Sequence[ColumnKey], range], RemoteRead]  # for some columns and rows
Input: TypeAlias = tuple[int, Mapping[ColumnKey, SourceColumn | Unfit]]  # its number of rows, and its columns

MOST_INPUT_ROWS = 1_000_000
INPUT_CHANGED = Cause.CHANGED_MEANWHILE("The columns of a table function or a frame have changed.")


class LoadMemory(Protocol):
    """The host's."""

    @property
    def room_in_transit(self) -> int:
        """How many bytes a load may still take."""

    def reserve(self, owner: object, nbytes: int) -> None:
        """Counts them for as long as `owner` lives. Raises if memory is short."""


class ComputationFailed(Declined):
    """The database could not evaluate one of a fetch's computed columns for some row."""

    cause = Cause.KERNEL_FAULT

    def __init__(self) -> None:
        super().__init__("An expression that the database computes for the device fails on a row of its table.")


@dataclass(eq=False)
class Snapshot(ABC):
    """Columns that were loaded under a table's version token serve every snapshot that has the same token.

    A table without one is uncacheable: its columns are fetched, used once and dropped, and `reasons` says why.
    """

    database: Hashable
    tokens: Mapping[Table, Hashable]
    reasons: tuple[Reason, ...]
    is_tracked: bool  # every table has a token and a change log
    estimator: Estimator
    pause: Callable[[float], None]  # as `StatementContext.pause`

    @property
    def fragile_tokens(self) -> Mapping[Table, Hashable]:
        """Those whose change would cost a scan or a load."""
        return {} if self.is_tracked and all(map(self.has_log, self.tokens)) else self.tokens

    @property
    def caveats(self) -> tuple[Reason, ...]:
        """Why tracked tables have to be scanned."""
        return ()

    @property
    def lineages(self) -> Mapping[Table, Hashable]:
        """Of the tables whose changes a statement can find by itself: the part of the token that writes leave alone."""
        return {}

    @property
    def outlasts_statement(self) -> bool:
        """Whether later statements may come with it after others have brought its tables further."""
        return False

    def scope(self, table: Table) -> Hashable:
        """Returns None if all who may read the table see the same rows. Otherwise a token holds only within this."""
        return None

    def confirm(self) -> bool:
        """For one that was presumed: returns whether the check gives the same. No rows may be read through it."""
        return False

    def has_log(self, table: Table) -> bool:
        return False

    def way_to_follow(self, table: Table, sync_cursor: object) -> Way | None:
        """Returns how a fetch would find a table's changes, for one of `lineages`."""
        return None

    def is_answered_by(self, sync_cursors: Mapping[Table, object]) -> bool:
        """Returns whether these are of one later snapshot, which the statement could as well have taken."""
        return False

    @abstractmethod
    def age(self) -> float | None:
        """Returns at most how many seconds ago the transaction took it. None if each statement takes its own."""

    @abstractmethod
    def is_current(self) -> bool:
        """Returns whether the statements that the connection has run since the check saw the same rows."""

    @abstractmethod
    def fetch(self, columns: Columns, held: Mapping[Table, Held], memory: LoadMemory) -> Fetched:
        """Reads whole columns, and the changes to the tables that are `held`."""

    @abstractmethod
    def read_rows(
        self, table: Table, sync_cursor: object, positions: Sequence[ColumnKey], rows: range
    ) -> Mapping[ColumnKey, SourceColumn | Unfit]:
        """Reads again a range of the rows that a fetch gave along with `sync_cursor`."""

    @abstractmethod
    def can_compute(self, table: Table, key: Computed) -> bool:
        """Returns whether the column's formula means here what it did where the column was loaded."""

    @abstractmethod
    def read_input(self, table: Table, sql: str, positions: Sequence[ColumnKey]) -> Input:
        """Runs an input's query, up to one row past MOST_INPUT_ROWS. It counts only if `is_current` afterwards."""

    @abstractmethod
    def shared_name(self, table: Table) -> str | None:
        """Returns a name that means this table in other processes too, if its tokens mean the same there."""

    @abstractmethod
    def can_export(self, table: Table, may_send_secrets: bool) -> bool: ...

    @abstractmethod
    def export(self, table: Table, sync_cursor: object) -> AbstractContextManager[Exported | None]:
        """Lets other processes do what `read_rows` does. Gives None if they cannot be given this snapshot."""

    @abstractmethod
    def collate(self, collation: str, values: Sequence[bytes]) -> list[bytes]:
        """Returns the values in the collation's order."""

    @abstractmethod
    def recheck(self, condition: RowCondition, literals: Sequence[Literal], rows: Sequence[int]) -> dict[int, bool]:
        """Returns whether the condition is true of each row, by identity. It counts only if `is_current` afterwards."""

    @abstractmethod
    def finish(self, query: Query, description: Description, may_read: bool) -> list[tuple[Any, ...]]:
        """Runs the database's part of a split statement, which `may_read` tables through a user's function.

        Declines if it fails or lacks the description's types, so that the whole statement can meet its own error.
        """
