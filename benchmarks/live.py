"""Times TPC-H's Q1 and Q6 on a tracked PostgreSQL table while another process writes to it."""

import argparse
import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from time import perf_counter

import sqlalchemy

import strom_sqla
from benchmarks import databases, tpch
from benchmarks.measurement import timed
from benchmarks.tpch.data import load_postgresql
from benchmarks.writer import Writer
from strom_sqla.router.verification import difference

_QUERIES = (1, 6)
_INDEXES = {"lineitem": ["l_orderkey, l_linenumber", "l_shipdate"]}  # for the writer, and for PostgreSQL's Q6
_WARMING_SEEDS = 8  # enough to meet each class of literal
_RUNS_IN_A_ROW = 20
_PHASES = ("plan", "load", "generate", "run")


@dataclass
class _Times:
    """Of one query. An accelerated run that follows PostgreSQL's finds all the writes made during that."""

    plain: list[float] = field(default_factory=list)
    after_pause: list[tuple[float, strom_sqla.Report]] = field(default_factory=list)
    in_a_row: list[tuple[float, strom_sqla.Report]] = field(default_factory=list)


def _texts(number: int, first_seed: int) -> Iterator[str]:
    return (tpch.query(number, seed) for seed in itertools.count(first_seed))


def _warm(plain: sqlalchemy.Engine, accelerated: sqlalchemy.Engine) -> None:
    """Loads the columns, and builds the kernels both for the table as loaded and for one that has changed."""
    strom_sqla.track(plain, "lineitem")
    texts = [text for number in _QUERIES for text in itertools.islice(_texts(number, 0), _WARMING_SEEDS)]
    strom_sqla.warm(accelerated, statements=texts[0])
    with plain.begin() as connection:
        connection.exec_driver_sql("UPDATE lineitem SET l_tax = l_tax WHERE l_orderkey = 1")
    strom_sqla.warm(accelerated, statements=texts)


def _run(connection: sqlalchemy.Connection, text: str) -> tuple[float, strom_sqla.Report]:
    seconds, _ = timed(connection, text)
    report = strom_sqla.last_report(connection)
    assert report
    return seconds, report


def _measure(plain: sqlalchemy.Engine, accelerated: sqlalchemy.Engine, seconds: float) -> dict[int, _Times]:
    times = {number: _Times() for number in _QUERIES}
    texts = {number: _texts(number, _WARMING_SEEDS) for number in _QUERIES}
    end = perf_counter() + seconds
    with plain.connect() as oracle, accelerated.connect() as subject:
        while True:
            for number, own in times.items():
                own.plain.append(timed(oracle, next(texts[number]))[0])
                own.after_pause.append(_run(subject, next(texts[number])))
                own.in_a_row += [_run(subject, next(texts[number])) for _ in range(_RUNS_IN_A_ROW)]
            if perf_counter() >= end:
                return times


def _check(accelerated: sqlalchemy.Engine, text: str) -> str | None:
    """Why the device did not give PostgreSQL's answer in the same snapshot, if it did not."""
    with accelerated.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        _, actual = timed(connection, text, ends_transaction=False)
        report = strom_sqla.last_report(connection)
        if report is None or report.route != "device":
            return f"It did not run on the device: {report}"
        ask = partial(timed, connection.execution_options(strom_accelerate=False), ends_transaction=False)
        return difference(text, ask(text)[1], actual, lambda sql: ask(sql)[1].rows)


def _print(number: int, times: _Times) -> None:
    plain = median(times.plain)
    print(f"Q{number}: PostgreSQL {plain * 1000:.1f} ms, the median of {len(times.plain)} runs")
    for name, runs in [("in a row", times.in_a_row), ("after PostgreSQL's run", times.after_pause)]:
        ordered, reports = sorted(seconds for seconds, _ in runs), [report for _, report in runs]
        middle, routes = median(ordered), Counter(report.route for report in reports)
        phases = (f"{phase} {median(r.timings.get(phase, 0.0) for r in reports) * 1000:.2f}" for phase in _PHASES)
        print(
            f"  {name}: {middle * 1000:.2f} ms, {plain / middle:.1f}x; "
            f"95% within {ordered[math.ceil(0.95 * len(ordered)) - 1] * 1000:.2f} ms; "
            f"routes: {', '.join(f'{count} {route}' for route, count in routes.items())}; ms in {', '.join(phases)}"
        )
        for reason in {reason for report in reports for reason in report.reasons}:
            print(f"    {reason}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor (default: 1)")
    parser.add_argument("--seconds", type=float, default=10, help="to measure for (default: 10)")
    parser.add_argument("--rate", type=float, default=500, help="writes a second (default: 500)")
    parser.add_argument("--checks", type=int, default=2, help="answers to compare for each query (default: 2)")
    parser.add_argument("--mode", choices=["auto", "always"], default="auto")
    parser.add_argument("--wait", action="store_true", help="after the set-up, wait for a line on standard input")
    options = parser.parse_args(arguments)
    if not all(0 < number < math.inf for number in (options.scale, options.seconds, options.rate, options.checks)):
        parser.error("--scale, --seconds, --rate and --checks take a positive number")
    started = perf_counter()
    with databases.postgresql_server(partial(load_postgresql, scale=options.scale, indexes=_INDEXES)) as url:
        plain = sqlalchemy.create_engine(url)
        accelerated = sqlalchemy.create_engine(url, strom_accelerate=True, strom_mode=options.mode)
        _warm(plain, accelerated)
        for column in strom_sqla.cache_info(accelerated)[:1]:
            print(f"Ready after {perf_counter() - started:.0f} s: {column.rows:,} rows on {column.device}.", flush=True)
        if options.wait:
            sys.stdin.readline()
        with Writer(url, options.rate) as writer:
            for number, times in _measure(plain, accelerated, options.seconds).items():
                _print(number, times)
            sys.stdout.flush()
            texts = [text for number in _QUERIES for text in itertools.islice(_texts(number, 0), options.checks)]
            faults = [fault for text in texts if (fault := _check(accelerated, text))]
        print(f"Writes: {writer.rows:,} rows in {writer.seconds:.1f} s, {writer.rows / writer.seconds:.0f} a second.")
        print(f"Answers agree in the same snapshot: {len(texts) - len(faults)} of {len(texts)}.", *faults, sep="\n")
        strom_sqla.clear_cache(accelerated)
        accelerated.dispose()
        plain.dispose()
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
