"""For each driver, the way from a connection to a backend's session."""

import time
from collections.abc import Callable, Hashable
from contextlib import closing
from functools import cached_property
from typing import Any

from strom_sqla.backends.results import Parameters, Query
from strom_sqla.backends.session import BackgroundConnection, Session
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause
from strom_sqla.router.request import Outcome
from strom_sqla.router.verification import Answer
from strom_sqla.sql import ParameterStyle


class ConnectionAdapter:
    """A connection of a driver that no backend serves, and the base of those that one does."""

    style = ParameterStyle.NATIVE
    works_while_fetching = False
    may_replay = encloses_queries = False
    sleep = staticmethod(time.sleep)

    def __init__(self, connection: Any, error: type[Exception]) -> None:
        self.error = error
        self._connection = connection
        self._session: Session | None = None

    @property
    def encloses_pivots(self) -> bool:
        return False

    @staticmethod
    def adopt(connection: Any, arguments: dict[str, Any]) -> None:
        """Called with a connection that the dialect has just opened, and that nobody else holds."""

    @cached_property
    def database(self) -> Hashable:
        try:
            return self.session().database
        except Declined:
            return None

    def session(self) -> Session:
        if self._session is None:
            self._session = self._open_session()
        return self._session

    def background_connection(self, has_result: bool) -> BackgroundConnection | None:
        return (self._session if has_result and self._session else self.session()).background_connection(has_result)

    def aside(self, work: Callable[[], Outcome]) -> Outcome:
        return work()

    def answer(self, sql: str, parameters: Parameters) -> Answer:
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(sql, parameters)
            return Answer([column[0] for column in cursor.description], cursor.fetchall())

    def replay(self, cursor: Any, query: Callable[[], Query]) -> None:
        """Leaves a query's result in the driver's cursor."""
        raise NotImplementedError

    def _open_session(self) -> Session:
        raise Declined(Cause.DRIVER("The driver is not supported. Use duckdb-sqlalchemy, psycopg(2) or asyncpg."))


class PsycopgAdapter(ConnectionAdapter):
    style = ParameterStyle.PERCENT_BOUND

    @staticmethod
    def adopt(connection: Any, arguments: dict[str, Any]) -> None:
        from strom_sqla.backends.postgresql import open_session

        open_session(connection)  # The first one imports the backend, which no statement should wait for.

    def replay(self, cursor: Any, query: Callable[[], Query]) -> None:
        was_idle = self._connection.info.transaction_status == 0
        cursor.execute(*query()[:2])
        if was_idle:
            self._connection.rollback()

    def _open_session(self) -> Session:
        from strom_sqla.backends.postgresql import open_session

        return open_session(self._connection)


class Psycopg2Adapter(PsycopgAdapter):
    style = ParameterStyle.PERCENT_PASTED


class _AnyDuckDBAdapter(ConnectionAdapter):
    works_while_fetching = encloses_queries = True

    @property
    def encloses_pivots(self) -> bool:
        """DuckDB 1.5 can name a column after its aggregate, and mixes up cells whose values print alike."""
        from strom_sqla.backends.duckdb import VERSION

        return VERSION >= (2, 0)


class DuckDBAdapter(_AnyDuckDBAdapter):
    """duckdb-sqlalchemy wraps DuckDB's connection. The backend's watcher goes between the two."""

    _INNER = "_ConnectionWrapper__c"

    @staticmethod
    def adopt(connection: Any, arguments: dict[str, Any]) -> None:
        from strom_sqla.backends.duckdb import WatchedConnection

        inner = vars(connection)[DuckDBAdapter._INNER]
        watched = WatchedConnection(inner, name=str(arguments.get("database") or ":memory:"), exclusive=True)
        setattr(connection, DuckDBAdapter._INNER, watched)

    def session(self) -> Session:
        session = super().session()
        self._connection._buffer_pending_result()  # The session's statements would discard an unread result.
        return session

    def replay(self, cursor: Any, query: Callable[[], Query]) -> None:
        self.session()
        getattr(self._connection, self._INNER).replay(cursor.execute, query())

    def _open_session(self) -> Session:
        from strom_sqla.backends.duckdb import WatchedConnection, open_session

        inner = getattr(self._connection, self._INNER, None)
        if inner is None:
            raise Declined(Cause.DRIVER("The engine's `creator` returns no duckdb_sqlalchemy.ConnectionWrapper."))
        if not isinstance(inner, WatchedConnection):
            inner = WatchedConnection(inner, exclusive=False)
            setattr(self._connection, self._INNER, inner)
        return open_session(inner)


class BareDuckDBAdapter(_AnyDuckDBAdapter):
    """A connection of DuckDB's own, which its maker may still use unseen."""

    may_replay = True

    def __init__(self, connection: Any) -> None:
        from strom_sqla.backends.duckdb import Error, WatchedConnection

        self.watched = WatchedConnection(connection, exclusive=False)
        self.watched.execute("")  # leaves no result of the watcher's behind
        super().__init__(self.watched, Error)

    def answer(self, sql: str, parameters: Parameters) -> Answer:
        result = self.watched.execute(sql, parameters)  # A cursor would have a transaction of its own.
        return Answer([column[0] for column in result.description], result.fetchall())

    def replay(self, cursor: Any, query: Callable[[], Query]) -> None:
        self.watched.replay(cursor.execute, query())

    def _open_session(self) -> Session:
        from strom_sqla.backends.duckdb import open_session

        return open_session(self.watched)
