"""What the public functions need of whatever the user holds: an engine, a connection of any kind, or a session."""

from __future__ import annotations

from collections import deque
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from strom_sqla.adapters.connections.blocking import ConnectionAdapter
    from strom_sqla.adapters.results.columns import Column
    from strom_sqla.router.reporting.report import Entry
    from strom_sqla.router.request import Request
    from strom_sqla.router.router import Router


class Connected(Protocol):
    @property
    def adapter(self) -> ConnectionAdapter: ...

    def request(self, statement: Any, parameters: Any) -> Request:
        """Returns the statement as the router would receive it, without running it."""

    def columns(self, statement: Any, parameters: Any) -> list[Column]:
        """Runs a query."""

    def table_names(self) -> list[str]:
        """Of the default schema."""

    def run(self, sql: str) -> None: ...


class Target(Protocol):
    @property
    def router(self) -> Router:
        """Raises ValueError if it is not accelerated."""

    @property
    def reports(self) -> deque[Entry]: ...

    @property
    def backend(self) -> str:
        """ "duckdb", "postgresql", or another dialect's name."""

    @property
    def can_connect(self) -> bool:
        """Whether `connect` works here, as under asyncio it does not."""

    def connect(self, commits: bool = False) -> AbstractContextManager[Connected]:
        """Only a connection that it opens itself `commits`."""


def target_of(held: Any) -> Target:
    from strom_sqla.adapters.dbapi.target import WrappedTarget
    from strom_sqla.adapters.dbapi.wrapping import Wrapper
    from strom_sqla.adapters.sqlalchemy.target import engine_target

    if isinstance(held, Wrapper):
        return WrappedTarget(held)
    if (found := engine_target(held) or getattr(held, "strom_target", None)) is not None:
        return found
    if hasattr(held, "vendor"):
        raise ValueError('The database is not accelerated. Set its ENGINE to "strom_sqla.django".')
    raise TypeError(f"Expected an engine, a session or an accelerated connection, not {type(held).__name__}.")
