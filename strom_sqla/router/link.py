"""What passes between an adapter and the router."""

from typing import Any, NamedTuple, Protocol

from strom_sqla.backends.session import Parameters, Session
from strom_sqla.options import Mode
from strom_sqla.router.verification import Answer
from strom_sqla.sql import ParameterStyle


class Link(Protocol):
    style: ParameterStyle
    error: type[Exception]  # the base of the driver's errors

    def session(self) -> Session:
        """Makes the connection ready for the session's own statements. Raises Declined if it can have no session."""

    def answer(self, sql: str, parameters: Parameters) -> Answer:
        """Runs a query in the database, to its last row."""


class Request(NamedTuple):
    link: Link
    sql: str
    parameters: Parameters  # as the driver's `execute` would get them
    mode: Mode
    verify: bool
    obstacle: str | None  # why this execution needs the driver's own cursor
    accelerate: bool


class Rows(NamedTuple):
    """The device's answer, in the driver's terms."""

    description: Any
    rows: list[tuple[Any, ...]]
    rowcount: int
