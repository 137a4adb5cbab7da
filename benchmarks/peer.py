"""Times `duckdb-gpudb`, another way to run DuckDB's queries on a GPU, on a run's first texts, repeated."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.measurement import Measurement
from strom_sqla.router.verification import Answer, difference

HEADING = f"\nduckdb-gpudb, ms\n{'query':6}{'first':>10}{'repeated':>10}{'ratio':>9}"
_REPEATS_BEFORE_TIMING = 3  # It times both of its routes before it settles on one.


@dataclass(frozen=True)
class PeerTimes:
    number: int
    first: float
    repeated: float  # a median
    ours: float
    on_device: bool
    agrees: bool


def measure(path: str, texts: Mapping[int, list[str]], ours: list[Measurement]) -> Iterator[PeerTimes]:
    import gpudb

    connection = gpudb.connect(path, residency="eager")

    def timed(text: str, is_accelerated: bool = True) -> tuple[float, Answer]:
        connection.transparent = is_accelerated
        start = time.perf_counter()
        rows = connection.execute(text).fetchall()
        return time.perf_counter() - start, Answer([column[0] for column in connection.description], rows)

    try:
        for measurement in (each for each in ours if each.later):
            text, *others = texts[measurement.number]
            first, *runs = [timed(text) for _ in range(1 + _REPEATS_BEFORE_TIMING + len(others))]
            on_device = bool(connection.last_rewrite()["rewritten"])
            repeated = median(seconds for seconds, _ in runs[_REPEATS_BEFORE_TIMING:])
            found = difference(text, timed(text, False)[1], runs[-1][1], lambda sql: timed(sql, False)[1].rows)
            yield PeerTimes(measurement.number, first[0], repeated, measurement.later[1], on_device, not found)
    finally:
        connection.close()


def line(times: PeerTimes) -> str:
    """A ratio is its time over ours."""
    notes = f"{'GPU' if times.on_device else 'DuckDB':8}{'agree' if times.agrees else 'DIFFER'}"
    return f"Q{times.number:<5}{_columns(times.first, times.repeated, times.ours)}  {notes}"


def summary(every: list[PeerTimes]) -> str:
    columns = zip(*((each.first, each.repeated, each.ours) for each in every), strict=True)
    on_device = sum(each.on_device for each in every)
    return f"{'mean':6}{_columns(*map(geometric_mean, columns))}  {on_device} of {len(every)} on the GPU"


def _columns(first: float, repeated: float, ours: float) -> str:
    return f"{first * 1e3:10.2f}{repeated * 1e3:10.2f}{repeated / ours:8.2f}×"
