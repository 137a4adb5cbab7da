"""A second connection to the caller's DuckDB instance, with the caller's settings, for work in the background.

It is a cursor of the caller's connection, so it reaches a database in memory, and it ends when that connection does.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, cast

import duckdb

from strom_sqla.backends.duckdb.connection.instance import CounterReading
from strom_sqla.backends.duckdb.connection.watch import Outcome, WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.freshness import SessionState
from strom_sqla.backends.duckdb.guard import refusal
from strom_sqla.backends.session import Session
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause

_INTERRUPT_SECONDS = 0.005
_CLOSED = Cause.NO_BACKGROUND("The connection for loading in the background was closed.")


class _Cursor:
    """Another thread can close it between calls. DuckDB does not allow that during one."""

    def __init__(self, raw: duckdb.DuckDBPyConnection) -> None:
        self._raw = raw
        self._lock = threading.RLock()
        self._is_closed = False

    def __getattr__(self, name: str) -> Any:
        attribute = self.call(lambda: getattr(self._raw, name))
        if not callable(attribute):
            return attribute
        return lambda *arguments, **options: self.call(lambda: attribute(*arguments, **options))

    def call(self, action: Callable[[], Outcome]) -> Outcome:
        with self._lock:
            if self._is_closed:
                raise duckdb.ConnectionException(_CLOSED)
            return action()

    def close(self) -> None:
        self._is_closed = True
        while not self._lock.acquire(timeout=_INTERRUPT_SECONDS):
            with suppress(duckdb.Error):
                self._raw.interrupt()
        try:
            self._raw.close()
        finally:
            self._lock.release()


class _Follower(WatchedConnection):
    """Only reads. So where its leader is alone in a database, the leader's count of writes is its token too."""

    def __init__(self, leader: WatchedConnection, cursor: _Cursor) -> None:
        self._follow(leader, cast(duckdb.DuckDBPyConnection, cursor))
        self._leader, self._cursor = leader, cursor
        self._settled_writes: int | None = None

    @property
    def is_alone(self) -> bool:
        return self._leader.is_alone

    def side(self) -> AbstractContextManager[WatchedConnection]:
        """Its own transaction holds nothing of the caller's."""
        return nullcontext(self)

    def token_alone(self) -> Hashable:
        return self._settled_writes if self._settled_writes == self._leader.writes else None

    def use(self, expects_no_commit: bool = False) -> None:
        if self.transaction and not self.transaction.used:
            self._settled_writes = self._leader.settled_writes()
        super().use(expects_no_commit)

    def probe(self, query: Any) -> tuple[CounterReading, list[Any]]:
        """A reading is exact only while no other statement runs, and the token of shared memory needs that."""
        with nullcontext() if self.path or self.is_alone else self.instance.lull():
            return self._cursor.call(partial(super().probe, query))

    def read_batch(self, reader: Any) -> Any:
        return self._cursor.call(partial(super().read_batch, reader))

    def count(self, statement: Callable[[], Outcome], is_boundary: bool = False) -> Outcome:
        return self._cursor.call(partial(super().count, statement, is_boundary))


class DuckDBBackgroundConnection:
    def __init__(
        self,
        leader: WatchedConnection,
        state: SessionState | None,
        open_session: Callable[[WatchedConnection], Session],
    ) -> None:
        self._leader = leader
        self._state = state
        self._open_session = open_session
        self._follower: _Follower | None = None
        self._is_interrupted = False
        self._ended = threading.Event()

    @property
    def is_interrupted(self) -> bool:
        return self._is_interrupted or self._leader.is_closed

    @property
    def has_lost_caller(self) -> bool:
        return self._leader.is_given_up

    def linger(self, seconds: float) -> None:
        self._leader.holds[self._ended] = seconds

    @contextmanager
    def connect(self) -> Iterator[Session]:
        leader = self._leader
        try:
            with leader.closing_lock:
                if self.is_interrupted:
                    raise Declined(_CLOSED)
                follower = self._follower = _Follower(leader, _Cursor(leader.raw.cursor()))
                leader.followers.add(follower)
            if self._state:
                settings.adopt(follower.ask, self._state.session_settings)
            yield self._open_session(follower)
        except duckdb.Error as error:
            raise refusal(error) from error
        finally:
            self._close()

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._close()
        self._leader.release(self._ended)

    def _close(self) -> None:
        with self._leader.closing_lock:
            if self._follower:
                self._is_interrupted |= self._follower.is_closed  # It was in somebody's way.
                self._leader.followers.discard(self._follower)
                self._follower.close()
                self._follower = None
