"""The public functions, on engines, sessions and connections. Each imports what it needs when it is called."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from sqlalchemy import Executable, TableClause
from sqlalchemy.engine.default import DefaultDialect

from strom_sqla.adapters.targets import Target, target_of
from strom_sqla.errors import Declined
from strom_sqla.options import read_options
from strom_sqla.router.reporting.presentation import printable
from strom_sqla.router.reporting.report import Report

if TYPE_CHECKING:
    from strom_sqla.device import DeviceInfo, ProgramInfo
    from strom_sqla.router.explanation import Explanation
    from strom_sqla.router.reporting.journal import Counters
    from strom_sqla.store import ResidentColumn

Held: TypeAlias = (
    Any  # SQLAlchemy's engine, connection or session, a wrapped connection or cursor, or Django's connection
)

_BEGINS_A_QUERY = re.compile(r"\s*(--|/\*|\(|(select|with|from|values)[\s(*])", re.I)  # and is no table's name
_DTYPE_BACKENDS = (None, "numpy_nullable", "pyarrow")


def last_report(engine: Held) -> Report | None:
    """The report of the newest statement of an engine or a connection, if it has had one."""
    log = target_of(engine).reports
    return Report.of(log[-1]) if log else None


def reports(engine: Held) -> list[Report]:
    """The reports of the last 1,000 statements of an engine or a connection, oldest first."""
    return list(map(Report.of, list(target_of(engine).reports)))


def counters(engine: Held) -> Counters:
    """How many of the engine's statements have taken each route, and their seconds. Print it for a summary."""
    return target_of(engine).router.reports.counters()


def explain(
    connection: Held, statement: str | Executable, parameters: Any = None, analyze: bool = False
) -> Explanation:
    """The statement's route and its reasons, its plan and its kernels. `analyze` runs them, for rows and times."""
    from strom_sqla.router import explanation

    router = (target := target_of(connection)).router
    with target.connect() as connected:
        request = connected.request(statement, parameters)
        return request.adapter.aside(partial(explanation.explain, router, request, analyze))


def read_sql(
    sql: str | Executable,
    con: Any,
    index_col: Any = None,
    coerce_float: bool = True,
    params: Any = None,
    parse_dates: Any = None,
    columns: list[str] | None = None,
    chunksize: int | None = None,
    dtype_backend: str | None = None,
    dtype: Any = None,
) -> Any:
    """As `pandas.read_sql`, but builds the frame by columns."""
    import pandas

    from strom_sqla.adapters.results.frames import as_frame

    try:
        is_accelerated = bool(target_of(con).router)
    except (TypeError, ValueError):
        is_accelerated = False
    is_query = (
        _BEGINS_A_QUERY.match(sql)
        if isinstance(sql, str)
        else getattr(sql, "is_dml", not hasattr(sql, "query")) is False
    )
    if not is_accelerated or not is_query or chunksize is not None or dtype_backend not in _DTYPE_BACKENDS:
        backend = {} if dtype_backend is None else {"dtype_backend": dtype_backend}
        return pandas.read_sql(
            sql, con, index_col, coerce_float, params, parse_dates, columns, chunksize, dtype=dtype, **backend
        )
    with target_of(con).connect() as connection:
        found = connection.columns(sql, params)
    return as_frame(found, index_col, coerce_float, parse_dates, dtype_backend or "numpy", dtype)


def read_arrow(sql: str | Executable, con: Held, params: Any = None) -> Any:
    """A query's result as a `pyarrow.Table`, whose types do not depend on the route."""
    from strom_sqla.adapters.results.columns import as_table

    _ = (target := target_of(con)).router  # which raises unless it is accelerated
    with target.connect() as connection:
        return as_table(connection.columns(sql, params))


def warm(
    engine: Held,
    tables: Iterable[str | TableClause | type] | str | None = None,
    statements: Iterable[str | Executable] | str | Executable | None = None,
) -> None:
    """Loads whole tables, and the columns and kernels of statements. With neither, loads the default schema's tables.

    Warns of each one that the device cannot take.
    """
    from rich.console import Console
    from rich.progress import track as with_progress

    from strom_sqla.backends.session import TransactionLost
    from strom_sqla.router.warming import warm_statement, warm_table

    router = (target := target_of(engine)).router
    with target.connect() as connection:
        is_all = tables is None and statements is None
        names = [(name,) for name in connection.table_names()] if is_all else list(map(_table_name, _listed(tables)))
        requests, adapter = [connection.request(each, None) for each in _listed(statements)], connection.adapter
        steps = [(".".join(name), partial(warm_table, router, adapter, name)) for name in names]
        steps += [(request.sql, partial(warm_statement, router, request)) for request in requests]
        console = Console(stderr=True)
        is_watched = console.is_terminal or console.is_jupyter
        for subject, step in with_progress(steps, "Warming", console=console, disable=not is_watched):
            try:
                adapter.aside(step)
            except TransactionLost as lost:
                raise lost.error from None
            except Declined as declined:
                warnings.warn(printable(f"Cannot warm {subject}: {' '.join(declined.reasons)}"), stacklevel=2)


def track(
    engine: Held,
    tables: Iterable[str | TableClause | type] | str,
    execute: bool = True,
    method: str = "triggers",
) -> list[str]:
    """Has PostgreSQL report these tables' changes, by "triggers" or by its write-ahead log, "wal". Returns the SQL."""
    from strom_sqla.backends.postgresql.tracking import methods

    names = [_table_name(table) for table in _listed(tables)]
    return _alter(target_of(engine), methods.track_statements(names, method.strip().lower()), execute)


def untrack(
    engine: Held, tables: Iterable[str | TableClause | type] | str | None = None, execute: bool = True
) -> list[str]:
    """Ends the tracking of these tables, or of all. With the last, all that it installed goes. Returns the SQL."""
    from strom_sqla.backends.postgresql.tracking import methods

    names = None if tables is None else [_table_name(table) for table in _listed(tables)]
    return _alter(target_of(engine), methods.untrack_statements(names), execute)


def cache_info(engine: Held) -> list[ResidentColumn]:
    """The columns of the engine's database that are on a device."""
    from strom_sqla import store

    return [column for database in _databases(target_of(engine)) for column in store.tables.info(database)]


def clear_cache(engine: Held) -> None:
    """Frees the columns of the engine's database."""
    from strom_sqla import store

    target_of(engine).router.executor.stale.clear()
    for database in _databases(target_of(engine)):
        store.tables.clear(database)


def program_info(engine: Held) -> list[ProgramInfo]:
    """The programs that are compiled, or being compiled, for the engine's device."""
    try:
        return target_of(engine).router.executor.device.open().programs()
    except Declined:
        return []


def device_info() -> list[DeviceInfo]:
    """Every OpenCL device, the best first, each with the reason if it was turned down."""
    from strom_sqla import device
    from strom_sqla.device import DeviceChoice

    return device.device_info(DeviceChoice.of(read_options({}, {})))


def _alter(target: Target, statements: list[str], execute: bool) -> list[str]:
    """Commits on an engine. On a connection, that is left to the caller."""
    if target.backend != "postgresql":
        raise ValueError(f"Only PostgreSQL's tables can be tracked, and this database is {target.backend}.")
    if execute:
        with target.connect(commits=True) as connection:
            for statement in statements:
                connection.run(statement)
    return statements


def _databases(target: Target) -> list[Hashable]:
    if target.router.executor.databases or not target.can_connect:
        return list(target.router.executor.databases)
    with target.connect() as connection:
        return list(filter(None, [connection.adapter.database]))


def _listed(given: Any) -> list[Any]:
    """Iterating over a Django queryset would run it."""
    if given is None:
        return []
    return (
        list(given)
        if isinstance(given, Iterable) and not (isinstance(given, str) or hasattr(given, "query"))
        else [given]
    )


def _table_name(table: Any) -> tuple[str, ...]:
    """Takes a name, a SQLAlchemy table, or a class of SQLAlchemy's ORM or Django's."""
    split = DefaultDialect().identifier_preparer.unformat_identifiers
    if isinstance(table, str):
        return tuple(split(table.strip()))
    if hasattr(table, "_meta"):
        return tuple(split(name) if (name := table._meta.db_table).startswith('"') else [name])
    clause: Any = getattr(table, "__table__", table)
    return (*(split(clause.schema) if clause.schema else ()), clause.name)
