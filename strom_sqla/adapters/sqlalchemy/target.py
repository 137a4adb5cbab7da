"""SQLAlchemy's engines, connections and sessions, as the public functions use them."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy
from sqlalchemy import Connection, Engine

from strom_sqla.adapters.connections.blocking import ConnectionAdapter
from strom_sqla.adapters.results.columns import Column, columns_of, exact_type
from strom_sqla.adapters.sqlalchemy.dialect import ARROW_TYPE, CAPTURE, AcceleratedDialect, Captured
from strom_sqla.router.reporting.report import Entry
from strom_sqla.router.request import Request
from strom_sqla.router.router import Router

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


def engine_target(held: Any) -> EngineTarget | None:
    orm = sys.modules.get("sqlalchemy.orm")
    if hasattr(held, "registry") and hasattr(held, "session_factory"):  # a scoped session
        held = held()
    for name in "sync_session", "sync_connection", "sync_engine":
        held = getattr(held, name, held)
    if orm and isinstance(held, orm.Session):
        return EngineTarget(held.get_bind(), held)
    return EngineTarget(held) if isinstance(held, Engine | Connection) else None


def _accelerated(bind: Engine | Connection) -> AcceleratedDialect:
    if not isinstance(bind.dialect, AcceleratedDialect):
        raise ValueError("The engine is not accelerated. Create it with strom_accelerate=True.")
    return bind.dialect


class EngineTarget(NamedTuple):
    bind: Engine | Connection
    session: Session | None = None

    @property
    def router(self) -> Router:
        return _accelerated(self.bind).router

    @property
    def reports(self) -> deque[Entry]:
        """A session has a connection only during a transaction."""
        bind, transaction = self.bind, self.session and self.session.get_transaction()
        if transaction and bind in transaction._connections:
            bind = transaction._connections[bind][0]
        return _accelerated(bind).reports_of(bind) if isinstance(bind, Connection) else self.router.reports

    @property
    def backend(self) -> str:
        return self.bind.dialect.name

    @property
    def can_connect(self) -> bool:
        return not self.bind.dialect.is_async

    @contextmanager
    def connect(self, commits: bool = False) -> Iterator[_Connected]:
        if self.session:
            if self.session.autoflush:
                self.session.flush()
            yield _Connected(self.session.connection())
        elif isinstance(self.bind, Connection):
            yield _Connected(self.bind)
        else:
            with self.bind.begin() if commits else self.bind.connect() as connection:
                yield _Connected(connection)


class _Connected(NamedTuple):
    connection: Connection

    @property
    def adapter(self) -> ConnectionAdapter:
        return _accelerated(self.connection).adapter(self.connection)

    def request(self, statement: Any, parameters: Any) -> Request:
        """Lets SQLAlchemy compile the statement and convert its parameters, and stops it short of the driver."""
        connection, options = self.connection, {CAPTURE: True}
        try:
            if not isinstance(statement, str):
                connection.execute(statement, parameters, execution_options=options)
            elif isinstance(parameters, Mapping):
                connection.execute(sqlalchemy.text(statement), parameters, execution_options=options)
            else:
                listed = parameters and tuple(parameters)
                connection.exec_driver_sql(statement, listed, options | {"no_parameters": True})
        except Captured as captured:
            return captured.request
        raise ValueError("A `do_execute` listener ran the statement before it reached strom_sqla.")

    def columns(self, statement: Any, parameters: Any) -> list[Column]:
        execute: Any = self.connection.exec_driver_sql if isinstance(statement, str) else self.connection.execute
        with execute(statement, parameters, execution_options={ARROW_TYPE: exact_type}) as result:
            names, cursor = list(result.keys()), result.cursor
            if not result.returns_rows:
                result.all()  # raises
            columns = columns_of(cursor, names, partial(result.cursor_strategy.fetchall, result, cursor))
            # SQLAlchemy's types may convert each value.
            return [
                column._replace(values=list(map(process, column.python_values()))) if process else column
                for column, process in zip(columns, result._metadata._processors, strict=True)
            ]

    def table_names(self) -> list[str]:
        return sqlalchemy.inspect(self.connection).get_table_names()

    def run(self, sql: str) -> None:
        self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
