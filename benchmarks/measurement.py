"""Times one query on a plain and an accelerated engine, and compares the answers."""

import time
from dataclasses import dataclass
from statistics import median

import sqlalchemy

import strom_sqla
from strom_sqla.router.verification import Answer, difference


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

    @property
    def first(self) -> tuple[float, float]:
        return self.runs[0].plain, self.runs[0].accelerated

    @property
    def later(self) -> tuple[float, float] | None:
        if len(self.runs) < 2:
            return None
        return median(run.plain for run in self.runs[1:]), median(run.accelerated for run in self.runs[1:])

    @property
    def route(self) -> str:
        return "/".join(sorted({run.route for run in self.runs}))

    @property
    def agrees(self) -> bool:
        return self.error is None and all(run.difference is None for run in self.runs)


def measure(
    number: int, texts: list[str], plain: sqlalchemy.Engine, accelerated: sqlalchemy.Engine, warms: bool = False
) -> Measurement:
    """Each engine runs all the texts in a row, so that neither is timed with caches that the other has just emptied.

    `warms` does, after the first run, what the background of mode `auto` would get to in time.
    """
    with plain.connect() as oracle, accelerated.connect() as subject:
        try:
            expected = [timed(oracle, text) for text in texts]
            actual = []
            for text in texts:
                if warms and len(actual) == 1:
                    strom_sqla.warm(accelerated, statements=texts)
                actual.append((*timed(subject, text), strom_sqla.last_report(subject)))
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
    return Measurement(number, runs)


def timed(connection: sqlalchemy.Connection, text: str, ends_transaction: bool = True) -> tuple[float, Answer]:
    start = time.perf_counter()
    result = connection.exec_driver_sql(text, execution_options={"no_parameters": True})
    rows = result.fetchall()
    seconds = time.perf_counter() - start
    if ends_transaction:
        connection.rollback()
    return seconds, Answer(list(result.keys()), [tuple(row) for row in rows])
