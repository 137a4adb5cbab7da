"""TPC-H from one client process and from several, which share the columns of one `strom cluster`."""

import argparse
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from time import perf_counter

import sqlalchemy

import strom_sqla
from benchmarks import databases, tpch
from benchmarks.measurement import timed
from strom_sqla.router.verification import Answer, difference


@contextmanager
def _cluster() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from strom_sqla.cli import main; main()", "cluster", "--file"]
        with subprocess.Popen([*command, file := f"{folder}/cluster.json"], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout and any(b"strom_cluster=" in line for line in process.stdout)
                yield file
            finally:
                process.terminate()


@cache
def _engine(url: str, cluster: str) -> sqlalchemy.Engine:
    """DuckDB lets several processes open a file if none writes to it."""
    return sqlalchemy.create_engine(url, connect_args={"read_only": True}, strom_mode="always", strom_cluster=cluster)


def _ask_database(url: str, texts: list[str]) -> list[Answer]:
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        return [timed(connection, text)[1] for text in texts]


def _check(url: str, cluster: str, texts: list[str], expected: list[Answer]) -> tuple[bool, float]:
    """Returns whether all answers are the database's, and the seconds spent on getting the columns."""
    engine, loading, is_right = _engine(url, cluster), 0.0, True
    with engine.connect() as subject, engine.execution_options(strom_accelerate=False).connect() as oracle:
        for text, right in zip(texts, expected, strict=True):
            answer, report = timed(subject, text)[1], strom_sqla.last_report(subject)
            found = difference(text, right, answer, lambda sql: timed(oracle, sql)[1].rows)
            loading, is_right = (
                loading + report.timings.get("load", 0),
                is_right and report.route == "device" and not found,
            )
    return is_right, loading


def _rate(url: str, cluster: str, texts: list[str], seconds: float) -> float:
    """Counts only statements on the device."""
    engine, count, started = _engine(url, cluster), 0, perf_counter()
    for text in itertools.takewhile(lambda _: perf_counter() - started < seconds, itertools.cycle(texts)):
        with engine.connect() as connection:
            connection.exec_driver_sql(text, execution_options={"no_parameters": True}).fetchall()
            count += strom_sqla.last_report(connection).route == "device"
    return count / (perf_counter() - started)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.clients", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1.0, help="of TPC-H (default: 1)")
    add("--queries", type=int, nargs="+", default=tpch.NUMBERS, help="(default: all)")
    add("--clients", type=int, default=8, help="(default: 8)")
    add("--seconds", type=float, default=4.0, help="of each measurement (default: 4)")
    add("--data", type=Path, metavar="FOLDER", help="keep the DuckDB file there, and use it again")
    options = parser.parse_args(arguments)
    texts = [tpch.query(number, 1, options.scale) for number in options.queries]
    load = partial(tpch.load, scale=options.scale)
    with ExitStack() as stack:
        url = stack.enter_context(databases.duckdb_file(load, f"tpch-{options.scale:g}", options.data))
        expected = _ask_database(url, texts)
        given, spawning = (url, stack.enter_context(_cluster()), texts), multiprocessing.get_context("spawn")
        first, *others = (stack.enter_context(ProcessPoolExecutor(1, spawning)) for _ in range(options.clients))
        checks = [first.submit(_check, *given, expected).result()]
        checks += [each.result() for each in [client.submit(_check, *given, expected) for client in others]]
        alone = first.submit(_rate, *given, options.seconds).result()
        together = sum(each.result() for each in [c.submit(_rate, *given, options.seconds) for c in (first, *others)])
    print("Seconds that each client spent on getting the columns:", *(f"{seconds:.2f}" for _, seconds in checks))
    print(f"Statements a second: {alone:,.0f} from one client, {together:,.0f} from all: {together / alone:.2f}×.")
    return 0 if all(is_right for is_right, _ in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
