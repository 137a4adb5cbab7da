"""Sends our own statements over the caller's connection, so that their failure leaves its transaction as it was."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from strom_sqla.backends.postgresql.drivers.protocol import Driver, Status
from strom_sqla.backends.session import TransactionLost
from strom_sqla.errors import Declined
from strom_sqla.lru import LruCache
from strom_sqla.reasons import Cause

MOST_PREPARED = 200
_SAVE = "SAVEPOINT strom"
_RELEASE = "RELEASE SAVEPOINT strom"
_UNDO = f"ROLLBACK TO SAVEPOINT strom; {_RELEASE}"
_NO_SUCH_STATEMENT = "26000"
_DUPLICATE_STATEMENT = "42P05"
_INTERVENTION = "57"  # the class of cancellations and shutdowns
_REASONS = {
    "42501": "The database refused a statement for lack of a privilege.",
    "42P01": "A table in the statement does not exist.",
}


class Refused(Declined):
    cause = Cause.DATABASE_ERROR

    def __init__(self, sqlstate: str | None) -> None:
        super().__init__(_REASONS.get(sqlstate or "", f"The database refused a statement with SQLSTATE {sqlstate}."))
        self.sqlstate = sqlstate


class Deallocated(Refused):
    """Drivers deallocate all statements at times."""


class Steps:
    """The first of these queries opens a sandbox, and the last undoes it."""

    def __init__(self, driver: Driver, is_alone: bool) -> None:
        self._driver, self.is_alone, self.is_open = driver, is_alone, False
        self.undo = "ROLLBACK" if is_alone else _UNDO

    def opening(self, commands: str) -> str:
        was_open, self.is_open = self.is_open, True
        return commands if was_open else f"{'BEGIN' if self.is_alone else _SAVE};{commands}"

    def query(self, sql: str, before: str = "", is_last: bool = False) -> list[Any]:
        rows = self._driver.query(sql, self.opening(before), self.undo if is_last else "")
        self.is_open = not is_last
        return rows


class Channel:
    def __init__(self, driver: Driver, must_give_way: bool = False) -> None:
        self.must_give_way = must_give_way  # to whoever waits for its locks, so each of its statements has to be short
        self.driver = driver
        self._prepared = LruCache(MOST_PREPARED, self._deallocate)  # names by text

    @cached_property
    def is_pooled(self) -> bool:
        [(process,)] = self.query("SELECT pg_catalog.pg_backend_pid()::pg_catalog.text")
        return int(process) != self.driver.process

    def query(self, sql: str, before: str = "") -> list[Any]:
        """Keeps the locks that the statement takes."""
        driver = self.driver
        # A transaction that begins with this statement holds nothing of the caller's, so it needs no savepoint.
        is_nested = self._status() is Status.IN_TRANSACTION
        try:
            return driver.query(sql, f"{_SAVE};{before}", _RELEASE) if is_nested else driver.query(sql, before)
        except driver.error as error:
            if self._is_cancellation(error):
                raise TransactionLost(error) from None
            with suppress(driver.error):
                driver.execute(_UNDO) if is_nested else driver.rollback()
            raise self._refused(error) from error

    def query_prepared(self, sql: str) -> list[Any]:
        try:
            return self.query(self.prepared(sql))
        except Deallocated:
            return self.query(self.prepared(sql))

    def prepared(self, sql: str) -> str:
        """Returns a statement that runs this one, or raises Deallocated when it is sent.

        Behind a pooler a prepared statement would stay on a server's connection that goes to other clients.
        """
        if not self.driver.may_prepare or self.is_pooled:
            return sql
        if not (name := self._prepared.get(sql)):
            name = "strom_" + hashlib.blake2s(sql.encode(), digest_size=16).hexdigest()
            try:
                self.query("SELECT", before=f"PREPARE {name} AS {sql}")
            except Refused as refused:
                if refused.sqlstate != _DUPLICATE_STATEMENT:
                    raise
            self._prepared.put(sql, name)
        return f"EXECUTE {name}"

    @contextmanager
    def sandbox(self, settings: str = "", keeps_success: bool = False) -> Iterator[Driver]:
        """Undoes all that happens inside: settings, cursors, locks and errors. Or only what ends in an exception."""
        with self.steps() as steps:
            self.driver.execute(steps.opening(settings))
            yield self.driver
            if keeps_success:
                self.driver.execute("COMMIT" if steps.is_alone else _RELEASE)
                steps.is_open = False

    @contextmanager
    def steps(self) -> Iterator["Steps"]:
        """A sandbox that takes no round trips of its own."""
        driver = self.driver
        steps = Steps(driver, self._status() is Status.IDLE and driver.autocommit)
        try:
            yield steps
        except driver.error as error:
            if self._is_cancellation(error):
                steps.is_open &= steps.is_alone
                raise TransactionLost(error) from None
            raise self._refused(error) from error
        finally:
            if steps.is_open:
                with suppress(driver.error):
                    driver.execute(steps.undo)

    def _refused(self, error: Exception) -> Refused:
        if (sqlstate := self.driver.sqlstate(error)) != _NO_SUCH_STATEMENT:
            return Refused(sqlstate)
        self._prepared = LruCache(MOST_PREPARED, self._deallocate)
        return Deallocated(sqlstate)

    def _deallocate(self, name: str) -> None:
        with suppress(Refused):
            self.query("SELECT", before=f"DEALLOCATE {name}")

    def _status(self) -> Status:
        status = self.driver.status
        if status is Status.UNUSABLE:
            raise Declined(Cause.CONNECTION_BUSY("The transaction is aborted, or the connection is busy or closed."))
        return status

    def _is_cancellation(self, error: Exception) -> bool:
        """A cancellation or a timeout was meant for the caller's statement, and a lost connection ends it too."""
        sqlstate = self.driver.sqlstate(error)
        return sqlstate.startswith(_INTERVENTION) if sqlstate else self.driver.status is Status.UNUSABLE
