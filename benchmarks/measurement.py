"""Times one query on a plain and an accelerated engine, and compares the answers."""

import re
import time
from dataclasses import dataclass
from statistics import median

import duckdb
import numpy as np
import pyarrow as pa
import sqlalchemy

import strom_sqla
from strom_sqla.router.verification import Answer, difference

_LITERAL = re.compile(r"'[^']*'|(?<![\w.])[\d.]+")


@dataclass(frozen=True)
class Run:
    """One text on both engines. Times are seconds, from `execute` to the last row."""

    plain: float
    accelerated: float
    rows: int
    difference: str | None
    route: str
    device: str | None
    reasons: list[str]
    timings: dict[str, float]


@dataclass(frozen=True)
class Measurement:
    number: int
    runs: list[Run]  # the first includes loading columns and building kernels
    error: str | None = None
    warmed: bool = False  # after the first run, which mode `auto` always leaves to the database

    @property
    def first(self) -> tuple[float, float]:
        return self.runs[0].plain, self.runs[0].accelerated

    @property
    def later(self) -> tuple[float, float] | None:
        if len(self.runs) < 2:
            return None
        return median(run.plain for run in self.runs[1:]), median(run.accelerated for run in self.runs[1:])

    @property
    def routed(self) -> list[Run]:
        """The runs that could have gone either way."""
        return self.runs[self.warmed :]

    @property
    def route(self) -> str:
        return "/".join(sorted({run.route for run in self.routed}))

    @property
    def agrees(self) -> bool:
        return self.error is None and all(run.difference is None for run in self.runs)


def measure(
    number: int, texts: list[str], plain: sqlalchemy.Engine, accelerated: sqlalchemy.Engine, warms: bool = False
) -> Measurement:
    """Each engine runs all the texts in a row, so that neither is timed with caches that the other has just emptied.

    A later text that differs from all before it in more than literals is a new query, and first runs once untimed.
    `warms` does, after the first run, what the background of mode `auto` would get to in time. The engines then take
    turns instead, in either order: where both use the database, the machine's drift would outweigh their difference.
    """
    shapes = [_LITERAL.sub("", text) for text in texts]
    new_queries = [texts[shapes.index(shape)] for shape in dict.fromkeys(shapes)][1:]

    def run(connection: sqlalchemy.Connection, text: str) -> tuple[float, Answer]:
        if text in new_queries:
            timed(connection, text)
        return timed(connection, text)

    with plain.connect() as oracle, accelerated.connect() as subject:
        both, places = (oracle, subject), range(len(texts))
        if warms:
            turns = [(connection, at) for at in places for connection in both[:: -1 if at % 2 else 1]]
        else:
            turns = [(connection, at) for connection in both for at in places]
        expected, actual = [], []
        try:
            for connection, at in turns:
                if connection is oracle:
                    expected.append(run(oracle, texts[at]))
                    continue
                if warms and at == 1:
                    strom_sqla.warm(accelerated, statements=texts)
                actual.append((*run(subject, texts[at]), strom_sqla.last_report(subject)))
        except sqlalchemy.exc.DBAPIError as error:
            return Measurement(number, [], str(error.orig))
        runs = [
            Run(
                plain=plain_seconds,
                accelerated=seconds,
                rows=len(answer.rows),
                difference=difference(text, right, answer, lambda sql: timed(oracle, sql)[1].rows),
                route=report.route,
                device=report.device,
                reasons=report.reasons,
                timings=report.timings,
            )
            for text, (plain_seconds, right), (seconds, answer, report) in zip(texts, expected, actual, strict=True)
        ]
    return Measurement(number, runs, warmed=warms and len(runs) > 1)


def measure_arrow(
    number: int, texts: list[str], plain: sqlalchemy.Engine, accelerated: sqlalchemy.Engine
) -> Measurement:
    """As `measure`, for results that are too large for rows. Only the last run's answers are compared."""
    with plain.connect() as oracle, accelerated.connect() as subject:
        reads = {
            oracle: lambda text: oracle.connection.sql(text).to_arrow_table(),
            subject: lambda text: strom_sqla.read_arrow(text, subject),
        }
        tables, seconds, reports = {}, {oracle: [], subject: []}, []
        for connection, read in reads.items():
            for text in texts:
                tables.pop(connection, None)
                start = time.perf_counter()
                tables[connection] = read(text)
                seconds[connection].append(time.perf_counter() - start)
                connection.rollback()
                reports += [strom_sqla.last_report(subject)] if connection is subject else []
    rows, found = tables[oracle].num_rows, _table_difference(*tables.values())
    runs = zip(*seconds.values(), reports, strict=True)
    return Measurement(number, [Run(a, b, rows, found, r.route, r.device, r.reasons, r.timings) for a, b, r in runs])


def _table_difference(expected: pa.Table, actual: pa.Table) -> str | None:
    if (expected.column_names, expected.num_rows) != (actual.column_names, actual.num_rows):
        return "The names or the numbers of rows differ."
    actual = actual.cast(expected.schema)
    if _digest(expected) == _digest(actual):  # which spares sorting the largest results
        return None
    floats = [field.name for field in expected.schema if pa.types.is_floating(field.type)]
    order = [(name, "ascending") for name in sorted(expected.column_names, key=floats.__contains__)]
    expected, actual = expected.sort_by(order), actual.sort_by(order)
    for name, ours, theirs in zip(expected.column_names, actual.columns, expected.columns, strict=True):
        if not (np.allclose(ours, theirs, 1e-9, 1e-18, equal_nan=True) if name in floats else ours.equals(theirs)):
            return f"Column {name} differs."
    return None


def _digest(table: pa.Table) -> list[tuple[int]]:
    """Of the rows, in any order."""
    with duckdb.connect() as connection:
        return connection.from_arrow(table).aggregate("sum(hash(*COLUMNS(*)))").fetchall()


def warm_connection(url: str) -> sqlalchemy.Connection:
    """Fills the database's buffers. Without a connection that stays, DuckDB would close the file with each engine."""
    connection = sqlalchemy.create_engine(url).connect()
    for table in sqlalchemy.inspect(connection).get_table_names():
        connection.exec_driver_sql(f"SELECT max(COLUMNS(*)) FROM {table}" if "duckdb" in url else "SELECT").all()
    connection.rollback()
    return connection


def timed(connection: sqlalchemy.Connection, text: str, ends_transaction: bool = True) -> tuple[float, Answer]:
    start = time.perf_counter()
    result = connection.exec_driver_sql(text, execution_options={"no_parameters": True})
    rows = result.fetchall()
    seconds = time.perf_counter() - start
    if ends_transaction:
        connection.rollback()
    return seconds, Answer(list(result.keys()), [tuple(row) for row in rows])
