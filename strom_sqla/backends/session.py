"""What the rest of the package asks of a database: one Session for each driver connection.

A session learns of transactions and of other statements from the connection itself, so nobody has to tell it.
Each step gives the object that the next one needs:

    with session.statement() as context:
        catalog = context.catalog()
        bound = bind(statement, catalog, catalog.rules)
        snapshot = context.check(catalog.assumptions(), sql, parameters)
        fetched = snapshot.fetch(columns, {})

Any method may raise `Declined`, and does so when the database refuses one of its statements. The caller's transaction
is then as it was before, so the caller's statement can go to the database and meet its own error.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from strom_sqla.backends.assumptions import Assumptions, RecordingCatalog
from strom_sqla.backends.estimates import Estimator, Speeds
from strom_sqla.backends.results import Description, Parameters, ResultCodec
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.plan.types import SqlType


class TransactionLost(Exception):
    """A statement sent for the caller met the caller's own error, and that aborted a transaction already in use.

    Sending the caller's statement now would only say that the transaction is aborted, so raise `error` instead.
    """

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Perishable(ABC):
    """The identity of a database or a table that can end while its columns are cached."""

    __slots__ = ()

    @abstractmethod
    def has_ended(self) -> bool: ...


class BackgroundConnection(Protocol):
    """The way to a connection of our own that resolves names as a caller's session did, for another thread to use."""

    def connect(self) -> AbstractContextManager["Session"]: ...

    def interrupt(self) -> None:
        """From any thread: stops the connection's statement, and refuses all later ones."""

    @property
    def is_interrupted(self) -> bool:
        """Also once it has given way to somebody else."""

    @property
    def has_lost_caller(self) -> bool:
        """Whether the caller's connection is closed, where this one depends on it."""

    def linger(self, seconds: float) -> None:
        """Outlives the caller's connection until `interrupt`. Where that would lock a file, closing waits instead."""


class StatementContext(Protocol):
    """A session for the length of one of the caller's statements."""

    @property
    def database(self) -> Hashable: ...

    @property
    def estimator(self) -> Estimator: ...

    @property
    def results(self) -> ResultCodec: ...

    def scope(self) -> Hashable:
        """Returns the role, the search path and the settings, under each of which a statement may have another plan."""

    def require_standard_parameters(self, parameters: Parameters) -> None:
        """Declines if the driver would send one of them through an adapter of the user's own."""

    def catalog(self) -> RecordingCatalog: ...

    def describe(self, sql: str, parameters: Parameters) -> Description:
        """Proves a SELECT valid without running it, and returns its result's columns."""

    def check(self, assumptions: Assumptions, sql: str, parameters: Parameters) -> Snapshot | None:
        """Checks privileges and returns what the statement sees. None if a name or a setting has a new meaning."""

    def presume(self, assumptions: Assumptions) -> Snapshot | None:
        """Guesses what `check` will return, without asking. The guess must be confirmed."""

    def now(self) -> int:
        """Returns when the transaction began, in microseconds since 1970."""

    def evaluate(self, expressions: Sequence[tuple[str, SqlType]]) -> tuple[int, Sequence[str | None]]:
        """Returns `now`, and the texts of these expressions' values. Declines if one fails or has another type."""

    def pause(self, seconds: float) -> None:
        """Sleeps while the device works. Raises TransactionLost if the statement is cancelled, or out of time."""


class Session(Protocol):
    @property
    def speeds(self) -> Speeds: ...

    @property
    def database(self) -> Hashable:
        """The database's identity in this process."""

    def statement(self, cursor: Any = None) -> AbstractContextManager[StatementContext]:
        """Leave the context before passing the statement to the database.

        `cursor` is the driver's, on which the statement would run. It may convert values in ways of its own.
        """

    def background_connection(self, has_result: bool) -> BackgroundConnection | None:
        """Returns None if making one would harm the result that the caller has yet to read."""
