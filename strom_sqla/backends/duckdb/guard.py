"""Runs our own statements in the caller's transaction, so that their failure leaves it as it was where that can be."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, ParamSpec, TypeVar

import duckdb

from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.freshness import Observer, SessionState
from strom_sqla.backends.session import TransactionLost
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause

Given = ParamSpec("Given")
Outcome = TypeVar("Outcome")


def refusal(error: duckdb.Error) -> Declined:
    return Declined(Cause.DATABASE_ERROR(f"The database refused a statement with {type(error).__name__}."))


class Guard:
    """For one of the caller's statements. It begins a transaction if the caller has none, and `end` ends that."""

    def __init__(self, watched: WatchedConnection, observer: Observer) -> None:
        self.watched, self.observer = watched, observer
        self.was_unused = False  # Nothing has seen the transaction's snapshot, so it may be begun again.
        self._state: SessionState | None = None
        self._glimpsed: SessionState | None = None  # outside any transaction
        self._owns_transaction = watched.is_interrupted = False

    def state(self) -> SessionState:
        """Takes the transaction's snapshot if it has none, and returns what the session sees."""
        if self._state is None:
            watched = self.watched
            try:
                if not self.observer.is_in_transaction():
                    watched.begin()
                    self._owns_transaction = True
                assert watched.transaction
                was_used = watched.transaction.used
                self._state = self.observer.look(watched.transaction)
            except duckdb.Error as error:
                raise refusal(error) from error
            self.was_unused = not was_used and not watched.transaction.written
        return self._state

    def glance(self) -> SessionState:
        """As `state`, for a statement that will read no rows, and so needs no transaction where the caller has none."""
        if self.watched.transaction or not self.observer.can_glance:
            return self.state()
        try:
            self._glimpsed = self.observer.glance()
        except duckdb.Error as error:
            raise refusal(error) from error
        return self._glimpsed

    @property
    def time_zone(self) -> str:
        return (self._state or self._glimpsed or self.state()).settings.get("TimeZone", "UTC")

    def end(self) -> None:
        if self._owns_transaction:
            with suppress(duckdb.Error):
                self.watched.rollback()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Turns the database's refusal of one of our statements into a reason to decline."""
        try:
            yield
        except duckdb.Error as error:
            self._recover(error)

    def around(self, function: Callable[Given, Outcome]) -> Callable[Given, Outcome]:
        """The same for each call, at a fraction of the cost."""

        def guarded(*arguments: Given.args, **keywords: Given.kwargs) -> Outcome:
            try:
                return function(*arguments, **keywords)
            except duckdb.Error as error:
                self._recover(error)

        guarded.__name__ = function.__name__
        return guarded

    @contextmanager
    def side(self) -> Iterator[WatchedConnection]:
        """Opens a second connection with the caller's settings, on which an error aborts nothing of the caller's."""
        with self.watched.side() as side:
            settings.adopt(side.ask, self.state().session_settings)
            yield side

    def _recover(self, error: duckdb.Error) -> NoReturn:
        if isinstance(error, duckdb.InterruptException):
            raise TransactionLost(error) from None
        if not isinstance(error, duckdb.TransactionException | duckdb.ConnectionException):
            try:
                self.watched.ask("SELECT 1")
            except duckdb.Error:
                if not self.was_unused:
                    raise TransactionLost(error) from None
                self.watched.rollback()
                self.watched.begin()
                self._state = None
        raise refusal(error) from error
