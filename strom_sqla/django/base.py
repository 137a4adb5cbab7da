"""Django's PostgreSQL backend, whose cursors pass the router. The driver's connection stays as it is."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from django.db import transaction
from django.db.backends.postgresql import base, operations
from django.db.backends.postgresql.psycopg_any import is_psycopg3

from strom_sqla.adapters.connections.blocking import ConnectionAdapter
from strom_sqla.adapters.connections.choice import adapter_class
from strom_sqla.adapters.dbapi.postgresql import PostgresConnection, PostgresCursor, let_psycopg2_take_wrappers
from strom_sqla.adapters.dbapi.target import OnCursor
from strom_sqla.adapters.dbapi.wrapping import Routing
from strom_sqla.options import Options, is_option, read_options
from strom_sqla.router.reporting.report import Entry
from strom_sqla.router.router import Router

_ADAPTER = "_strom_adapter"
_routers: dict[tuple[str, Options], Router] = {}  # Each thread has a connection of its own for an alias.
_lock = threading.Lock()


class _Cursor(PostgresCursor):
    def _obstacle(self, keywords: Mapping[str, Any]) -> str | None:
        """Django's own classes give tuples, and it reads a named cursor only through its object."""
        is_djangos = type(self._native).__module__ == base.__name__ or self._is_streamed
        return None if is_djangos and not keywords else super()._obstacle(keywords)

    @property
    def _pastes(self) -> bool:
        """psycopg2 too, whose adapters for JSON and the like only it can apply. Django's encoding is always UTF-8."""
        return hasattr(self._native, "mogrify")


class _Operations(operations.DatabaseOperations):  # type: ignore[misc]
    def last_executed_query(self, cursor: Any, sql: str, params: Any) -> Any:
        """The driver's cursor knows only those that it has run."""
        return super().last_executed_query(cursor, sql, params) or self.compose_sql(sql, params)


class DatabaseWrapper(base.DatabaseWrapper):  # type: ignore[misc]
    ops_class = _Operations

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        key = self.alias, read_options(self.settings_dict["OPTIONS"], {})
        with _lock:
            self._routing = Routing(_routers.get(key) or _routers.setdefault(key, Router(key[1])))
        self._wrapped: PostgresConnection | None = None
        if not is_psycopg3:
            let_psycopg2_take_wrappers()

    @property
    def strom_target(self) -> "_Target":
        return _Target(self)

    def get_connection_params(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_connection_params().items() if not is_option(name)}

    def create_cursor(self, name: str | None = None) -> _Cursor:
        if self._wrapped is None or self._wrapped._native is not self.connection:
            self._wrapped = PostgresConnection(self.connection, _adapter_of(self.connection), self._routing)
        return _Cursor(super().create_cursor(name), self._wrapped)

    def _nodb_cursor(self) -> Any:
        """It is for making and dropping databases, which no connection of ours may then hold."""
        for router in list(_routers.values()):
            router.give_way()
            router.dispose()
        return super()._nodb_cursor()


def _adapter_of(connection: Any) -> ConnectionAdapter:
    """A pooled connection keeps its own, with all that its session has found out. Only psycopg 3 has a pool."""
    adapter: ConnectionAdapter | None = getattr(connection, _ADAPTER, None)
    if adapter is None:
        adapter = adapter_class("psycopg" if is_psycopg3 else "psycopg2", False)(connection, base.Database.Error)
        if is_psycopg3:
            setattr(connection, _ADAPTER, adapter)
    return adapter


class _Target(NamedTuple):
    database: DatabaseWrapper
    backend: str = "postgresql"
    can_connect: bool = True

    @property
    def router(self) -> Router:
        return self.database._routing.router

    @property
    def reports(self) -> deque[Entry]:
        return self.database._routing.reports

    @contextmanager
    def connect(self, commits: bool = False) -> Iterator[OnCursor]:
        database = self.database
        with (
            transaction.atomic(database.alias) if commits else nullcontext(),
            database.cursor() as cursor,
            database.wrap_database_errors,
        ):
            yield _OnCursor(cursor.cursor, database)


class _OnCursor(OnCursor):
    def __init__(self, cursor: _Cursor, database: DatabaseWrapper) -> None:
        super().__init__(cursor)
        self._database = database

    def _as_sql(self, statement: Any, parameters: Any) -> tuple[str, Any]:
        if hasattr(statement, "query"):
            statement, parameters = statement.query.chain().get_compiler(connection=self._database).as_sql()
        return super()._as_sql(statement, parameters)
