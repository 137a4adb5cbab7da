"""Many threads on one engine: TPC-H queries a second, and memory over a long run of mixed statements."""

import argparse
import gc
import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import psutil
import sqlalchemy

import strom_sqla
from benchmarks import databases, tpch
from benchmarks.measurement import timed
from strom_sqla.device import DeviceChoice, open_device
from strom_sqla.router.verification import Answer, difference

_WARMING_ROUNDS = 2
_TURNS = 5
_SAMPLES = 10
_SHAPES = 20  # rare ones, of each kind. The statement cache takes some 70 kB for each, up to its limit.
_READS = [
    "SELECT k, count(*), sum(v) FROM soak WHERE v > {n} GROUP BY k",
    "SELECT a.id, b.note FROM soak a JOIN soak b ON b.id = a.v WHERE a.id < {n} % 50 ORDER BY 1 LIMIT 5",
    "SELECT count(*) FROM soak WHERE note LIKE '%{n}'",
    "SELECT max(v) + {n} FROM soak WHERE random() < 2",
    "SELECT {n}",
]
_WRITES = ["INSERT INTO soak VALUES ({n}, 1, {n}, 'new')", "DELETE FROM soak WHERE note = 'new'"]


def _throughput(
    plain: sqlalchemy.Engine, engine: sqlalchemy.Engine, texts: list[str], threads: int, rounds: int
) -> bool:
    def in_database(text: str) -> Answer:
        with plain.connect() as connection:
            return timed(connection, text)[1]

    def ask(text: str) -> tuple[Answer, str]:
        with engine.connect() as connection:
            result = connection.exec_driver_sql(text, execution_options={"no_parameters": True})
            return Answer(list(result.keys()), result.fetchall()), strom_sqla.last_report(connection).route

    def warm() -> None:
        """Each connection resolves each statement's names once."""
        with ExitStack() as stack:
            connections = [stack.enter_context(engine.connect()) for _ in range(threads)]
            for connection, text in itertools.product(connections, texts * _WARMING_ROUNDS):
                timed(connection, text)

    def wrong(text: str, answer: Answer, route: str) -> bool:
        answer = answer._replace(rows=list(map(tuple, answer.rows)))
        right = expected[text]
        found = answer != right and difference(text, right, answer, lambda sql: in_database(sql).rows)
        return route != "device" or bool(found)

    def rate(pool: ThreadPoolExecutor) -> tuple[float, int]:
        """Also counts the failures."""
        gc.disable()  # It would keep walking the answers that wait to be checked.
        started = perf_counter()
        answers = list(pool.map(ask, work))
        seconds = perf_counter() - started
        gc.enable()
        return len(work) / seconds, sum(wrong(text, *answer) for text, answer in zip(work, answers, strict=True))

    expected, work = {text: in_database(text) for text in texts}, texts * rounds
    warm()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(threads) as many:
        # They take turns, since the machine's speed drifts. The first turn opens queues, and makes the process grow.
        turns = [(rate(one), rate(many)) for _ in range(1 + _TURNS)]
    alone, together = (median(each for each, _ in its[1:]) for its in zip(*turns, strict=True))
    failures = sum(count for turn in turns for _, count in turn)
    print(f"Queries a second: {alone:,.1f} on 1 thread, {together:,.1f} on {threads}: {together / alone:.2f}×.")
    print(f"Wrong, or not on the device: {failures} of {2 * len(turns) * len(work):,}.")
    return not failures


def _soak(url: str, statements: int) -> None:
    """Each tenth has an engine of its own. One statement in 200 is a write, and one in 100 has a rare shape."""
    chance, aliases, memory = random.Random(1), itertools.cycle(range(_SHAPES)), open_device(DeviceChoice()).memory
    print(f"{'statements':>10}{'on the device':>15}{'process, MB':>13}{'device, MB':>12}")
    for sample in range(1, _SAMPLES + 1):
        engine = sqlalchemy.create_engine(url, strom_mode="always")
        with engine.connect() as connection:
            for number in range(statements // _SAMPLES):
                text = chance.choice(_WRITES if number % 200 == 199 else _READS).format(
                    n=chance.randrange(1000, 10_000)
                )
                text = (
                    text.replace("FROM soak WHERE", f"FROM soak s{next(aliases)} WHERE") if number % 100 == 7 else text
                )
                connection.exec_driver_sql(text, execution_options={"no_parameters": True}).close()
                connection.commit()
        on_device, resident = strom_sqla.counters(engine)["device_statements"], psutil.Process().memory_info().rss
        engine.dispose()
        print(f"{sample * (statements // _SAMPLES):10,}{on_device:15,}{resident / 1e6:13.1f}{memory.held / 1e6:12.2f}")


def _load_soak(engine: sqlalchemy.Engine) -> None:
    with engine.begin() as connection:
        rows = "SELECT i AS id, mod(i, 7) AS k, mod(i * 31, 9973) AS v, 'note ' || i AS note FROM range(20000) AS r(i)"
        connection.exec_driver_sql(f"CREATE TABLE soak AS {rows}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.concurrency", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1.0, help="of TPC-H (default: 1)")
    add("--queries", type=int, nargs="*", default=tpch.NUMBERS, help="none skips this part (default: all)")
    add("--threads", type=int, default=16)
    add("--rounds", type=int, default=8, help="of all the queries, in each turn (default: 8)")
    add("--statements", type=int, default=100_000, help="in the long run; 0 skips it (default: 100000)")
    add("--data", type=Path, metavar="FOLDER", help="keep the DuckDB file there, and use it again")
    options, is_right = parser.parse_args(arguments), True
    if options.statements:
        with databases.duckdb_file(_load_soak, "soak", None) as url:
            _soak(url, options.statements)
    if options.queries:
        load = partial(tpch.load, scale=options.scale)
        with databases.duckdb_file(load, f"tpch-{options.scale:g}", options.data) as url:
            plain, engine = (
                sqlalchemy.create_engine(url, pool_size=options.threads, **each)
                for each in ({}, {"strom_mode": "always"})
            )
            texts = [tpch.query(number, 1, options.scale) for number in options.queries]
            is_right = _throughput(plain, engine, texts, options.threads, options.rounds)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
