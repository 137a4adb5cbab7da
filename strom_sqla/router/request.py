"""What passes between an adapter and the router."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeVar

from strom_sqla.backends.results import Parameters, Query
from strom_sqla.backends.session import BackgroundConnection, Session
from strom_sqla.errors import Declined
from strom_sqla.options import Mode, Options
from strom_sqla.plan.catalog import Table
from strom_sqla.reasons import Cause
from strom_sqla.router.verification import Answer
from strom_sqla.sql import ParameterStyle, Statement, fingerprint

_SWITCHED_OFF = Statement("", False, reasons=(Cause.SWITCHED_OFF("The option strom_accelerate is off."),))

Outcome = TypeVar("Outcome")
ArrowType = Callable[[Any], Any]  # From a column's description to its type in Arrow, or to None for Python's values.


class Adapter(Protocol):
    """A driver's connection, as the router uses it."""

    style: ParameterStyle
    error: type[Exception]  # the base of the driver's errors
    works_while_fetching: bool  # `execute` may return before the database has done its work
    encloses_queries: bool  # See router/enclosing.py.
    may_replay: bool  # its users often take results in forms that only the driver can make

    @property
    def encloses_pivots(self) -> bool: ...

    @property
    def database(self) -> Hashable:
        """As `Session.database`, but without touching the connection. None if it can have no session."""

    def session(self) -> Session:
        """Makes the connection ready for the session's own statements. Raises Declined if it can have no session."""

    def background_connection(self, has_result: bool) -> BackgroundConnection | None:
        """As the session's."""

    def aside(self, work: Callable[[], Outcome]) -> Outcome:
        """Does what may take long, in a way that leaves the caller's event loop free, if it has one."""

    def answer(self, sql: str, parameters: Parameters) -> Answer:
        """Runs a query in the database, to its last row."""

    def replay(self, cursor: Any, query: Callable[[], Query]) -> None:
        """Has the driver's cursor execute a statement of ours."""


class Patience(IntEnum):
    """The slowest step that a request waits for. Where it would need a slower one, it raises Unprepared."""

    NONE = 0
    PLAN = 1
    BUILD = 2
    LOAD = 3


class Request(NamedTuple):
    adapter: Adapter
    sql: str
    parameters: Parameters
    fingerprint: Statement
    options: Options  # the engine's, with those of this execution
    patience: Patience
    cursor: Any = None  # the driver's, which would run it
    obstacle: str | None = None  # why this execution needs the driver's own cursor
    arrow_type: ArrowType | None = None  # where columns are welcome in the place of rows
    is_streamed: bool = False  # through a server-side cursor, if the database runs it
    is_enclosed: bool = False  # in a statement that the database runs over its rows
    reuses_stale: bool = True  # False, to renew the columns that `max_staleness` keeps

    @classmethod
    def of(cls, adapter: Adapter, sql: str, parameters: Parameters, options: Options, *rest: Any) -> "Request":
        read = fingerprint(sql, parameters, adapter.style) if options.accelerate else _SWITCHED_OFF
        return cls(
            adapter,
            sql,
            parameters,
            read,
            options,
            Patience.NONE if options.mode is Mode.AUTO else Patience.LOAD,
            *rest,
        )

    @property
    def literals(self) -> tuple[Hashable, ...]:
        """What tells it from other statements with its fingerprint."""
        if not self.parameters:
            return self.fingerprint.spellings
        given = self.parameters.values() if isinstance(self.parameters, Mapping) else self.parameters
        return *self.fingerprint.spellings, *map(repr, given)

    def with_options(self, **changed: Any) -> "Request":
        return self._replace(options=replace(self.options, **changed))


class Unprepared(Declined):
    """A request that does not wait lacks its plan, its kernels, or columns of these tables with these tokens."""

    cause = Cause.NOT_READY

    def __init__(
        self, *reasons: str, tables: Collection[Table] = (), tokens: Mapping[Table, Hashable] | None = None
    ) -> None:
        super().__init__(*reasons)
        self.tables, self.tokens = tables, tokens or {}


class Replanned(Unprepared):
    """The statement's plan has failed on its values. The next one leaves more to the database."""

    def __init__(self) -> None:
        super().__init__("Its kernels cannot serve these values, and it is planned anew.")


class Rows(NamedTuple):
    """The device's answer, in the driver's terms."""

    description: Any
    rows: Iterable[tuple[Any, ...]]  # Those of a large result are made as they are taken.
    length: int  # of `rows`
    rowcount: int
    replay: Callable[[ArrowType], Query]  # gives a query for the same result that reads no table
    columns: Sequence[Any] | None = None  # in the place of `rows`: Arrow arrays, or Python's values
    added_seconds: float = 0.0  # about how long making the rest of the rows will take, less any time for verifying
