"""Times `duckdb-gpudb`, another way to run DuckDB's queries on a GPU, on a run's first texts, repeated.

It stands in for DuckDB's own connection, with no SQLAlchemy and no transaction, so we also time a wrapped one.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

import duckdb

import strom_sqla
from benchmarks.measurement import Measurement
from strom_sqla import dbapi
from strom_sqla.router.verification import Answer, difference

_TITLES = f"{'first':>10}{'repeated':>10}{'engine':>10}{'ratio':>9}{'wrapped':>10}{'ratio':>9}"
HEADING = f"\nduckdb-gpudb's ms, and ours\n{'query':6}{_TITLES}"
_REPEATS_BEFORE_TIMING = 3  # It times both of its routes before it settles on one.


@dataclass(frozen=True)
class PeerTimes:
    number: int
    first: float
    repeated: float  # a median, as are ours
    engine: float
    wrapped: float
    on_device: bool
    agrees: bool

    @property
    def figures(self) -> tuple[float, ...]:
        return self.first, self.repeated, self.engine, self.wrapped


def measure(path: str, texts: Mapping[int, list[str]], ours: list[Measurement]) -> Iterator[PeerTimes]:
    """No engine may have the file open. Our columns leave the device before the peer starts."""
    import gpudb

    ours = [each for each in ours if each.later]
    with dbapi.wrap(duckdb.connect(path), strom_mode="strict") as wrapped:
        bare = {each.number: _repeat(wrapped, texts[each.number])[1] for each in ours}
        strom_sqla.clear_cache(wrapped)

    connection = gpudb.connect(path, residency="eager")
    try:
        for measurement in ours:
            number, connection.transparent = measurement.number, True
            first, repeated, answer = _repeat(connection, texts[number])
            on_device, connection.transparent = bool(connection.last_rewrite()["rewritten"]), False
            text = texts[number][0]
            found = difference(text, _timed(connection, text)[1], answer, lambda sql: _timed(connection, sql)[1].rows)
            yield PeerTimes(number, first, repeated, measurement.later[1], bare[number], on_device, not found)
    finally:
        connection.close()


def _timed(connection: Any, text: str) -> tuple[float, Answer]:
    start = time.perf_counter()
    rows = connection.execute(text).fetchall()
    return time.perf_counter() - start, Answer([column[0] for column in connection.description], rows)


def _repeat(connection: Any, texts: list[str]) -> tuple[float, float, Answer]:
    """Gives the first run's time, the later ones' median, and the last answer."""
    first, *runs = [_timed(connection, texts[0]) for _ in range(_REPEATS_BEFORE_TIMING + len(texts))]
    return first[0], median(seconds for seconds, _ in runs[_REPEATS_BEFORE_TIMING:]), runs[-1][1]


def line(times: PeerTimes) -> str:
    """A ratio is its time over ours."""
    notes = f"{'GPU' if times.on_device else 'DuckDB':8}{'agree' if times.agrees else 'DIFFER'}"
    return f"Q{times.number:<5}{_columns(*times.figures)}  {notes}"


def summary(every: list[PeerTimes]) -> str:
    columns = zip(*(each.figures for each in every), strict=True)
    on_device = sum(each.on_device for each in every)
    return f"{'mean':6}{_columns(*map(geometric_mean, columns))}  {on_device} of {len(every)} on the GPU"


def _columns(first: float, repeated: float, *ours: float) -> str:
    against = "".join(f"{each * 1e3:10.2f}{repeated / each:8.2f}×" for each in ours)
    return f"{first * 1e3:10.2f}{repeated * 1e3:10.2f}{against}"
