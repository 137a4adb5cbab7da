"""Times whole runs as a user would live them: default options, an empty program cache, and every statement counted.

| run | what it does |
|---|---|
| in-turn | The workload's queries in turn, with changing literals, for so many seconds |
| in-turn-new-engines | The same, with an engine made and disposed of for each statement |
| once | Each query once, after `warm()` has loaded the tables |
| new | The same in mode `always`, which shows what a new statement costs |
| first | Each query once in mode `always`, with nothing loaded |

Each run has a process of its own. A statement takes a connection from the pool. A ratio is the plain engine's time for
the same texts over the accelerated engine's. With --writes, answers are compared afterwards, each in one snapshot.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple, TypeVar

import sqlalchemy

import strom_sqla
from benchmarks import databases, tpcds, tpch
from benchmarks.measurement import timed, warm_connection
from strom_sqla.router.verification import Answer, difference

_WORKLOADS = {"tpch": tpch, "tpcds": tpcds}
_SEEDS = 3  # of literals, which a run in turn goes through again and again
_WINDOW_SECONDS = 10
_NEWEST_ROW = "SELECT max(l_orderkey) FROM lineitem"
_STREAMS = "SELECT 1 FROM pg_replication_slots WHERE slot_type = 'logical' AND active"

Texts = dict[int, list[str]]  # by query, one for each seed
Found = TypeVar("Found")


class Statement(NamedTuple):
    number: int
    text: str
    ended: float  # seconds since the run began
    seconds: float
    route: str
    timings: dict[str, float]


class Outcome(NamedTuple):
    statements: list[Statement]
    answers: dict[str, Answer]  # the last for each text
    summary: str
    agreements: list[bool] | None  # where the data changes meanwhile


def _ask(engine: sqlalchemy.Engine, text: str) -> tuple[float, Answer]:
    started = perf_counter()
    with engine.connect() as connection:
        answer = timed(connection, text, ends_transaction=False)[1]
        seconds = perf_counter() - started
    return seconds, answer


def _ask_anew(create: Callable[[], sqlalchemy.Engine], text: str) -> tuple[float, Answer, sqlalchemy.Engine]:
    """The time includes making the engine, and disposing of it."""
    started = perf_counter()
    answer = _ask(engine := create(), text)[1]
    engine.dispose()
    return perf_counter() - started, answer, engine


def _agrees_in_one_snapshot(engine: sqlalchemy.Engine, text: str) -> bool:
    with engine.connect().execution_options(isolation_level="REPEATABLE READ", strom_mode="always") as connection:
        actual = timed(connection, text, ends_transaction=False)[1]
        ask = partial(timed, connection.execution_options(strom_accelerate=False), ends_transaction=False)
        return not difference(text, ask(text)[1], actual, lambda sql: ask(sql)[1].rows)


def _plain_once(url: str, texts: list[str]) -> dict[str, float]:
    with warm_connection(url):
        engine = sqlalchemy.create_engine(url)
        return {text: _ask(engine, text)[0] for text in texts}


def _accelerated(
    run: str, url: str, texts: Texts, seconds: float, new_engines: bool, is_live: bool, is_streamed: bool
) -> Outcome:
    options = {"strom_mode": "always"} if run in ("new", "first") else {}
    create = partial(sqlalchemy.create_engine, url, strom_accelerate=True, **options)
    anchor = warm_connection(url)
    newest = timed(anchor, _NEWEST_ROW)[1] if is_live else None
    engine, statements, answers = create(), [], {}
    if run in ("once", "new"):
        strom_sqla.warm(engine)
    rounds = itertools.cycle(range(_SEEDS)) if run == "in-turn" else [0]
    started = perf_counter()
    for number, text in ((number, own[seed]) for seed in rounds for number, own in texts.items()):
        if new_engines:
            taken, answers[text], engine = _ask_anew(create, text)
        else:
            taken, answers[text] = _ask(engine, text)
        report = strom_sqla.last_report(engine)
        assert report
        statements.append(Statement(number, text, perf_counter() - started, taken, report.route, report.timings))
        if run == "in-turn" and statements[-1].ended >= seconds:
            break
    if is_live and newest == timed(anchor, _NEWEST_ROW)[1]:
        raise SystemExit("No write reached the server that was queried, so the run does not count.")
    if is_streamed and strom_sqla.cache_info(engine) and not timed(anchor, _STREAMS)[1].rows:
        raise SystemExit("No stream follows the write-ahead log, so the run does not count.")
    summary = str(strom_sqla.counters(engine))
    agreements = [_agrees_in_one_snapshot(engine, own[0]) for own in texts.values()] if is_live else None
    engine.dispose()
    anchor.close()
    return Outcome(statements, answers, summary, agreements)


def _in_a_new_process(work: Callable[[], Found]) -> Found:
    with tempfile.TemporaryDirectory() as programs:
        os.environ.update(STROM_CACHE_DIR=programs, CUDA_CACHE_DISABLE="1")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(work).result()


def _plain(url: str, texts: list[str], repeats: int) -> tuple[dict[str, float], dict[str, Answer]]:
    """After one pass that fills the buffers, each text's median."""
    engine = sqlalchemy.create_engine(url)
    passes = [{text: _ask(engine, text) for text in texts} for _ in range(1 + repeats)]
    engine.dispose()
    return {text: median(each[text][0] for each in passes[-max(repeats, 1) :]) for text in texts}, {
        text: answer for text, (_, answer) in passes[0].items()
    }


def _cost_of_an_engine(url: str) -> float:
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect():
        return median(_ask_anew(partial(sqlalchemy.create_engine, url), "SELECT 1")[0] for _ in range(21))


def _ratio(statements: list[Statement], plain: dict[str, float]) -> float:
    return sum(plain[each.text] for each in statements) / sum(each.seconds for each in statements)


def _print_in_turn(statements: list[Statement], plain: dict[str, float], numbers: int) -> None:
    firsts: dict[int, float] = {}
    for each in statements:
        if each.route != "database":
            firsts.setdefault(each.number, each.ended)
    times = (
        f": the first after {min(firsts.values()):.1f} s, the last after {max(firsts.values()):.1f} s" if firsts else ""
    )
    print(f"  {len(firsts)} of {numbers} reached the device{times}.")
    windows = itertools.groupby(statements[:-1], lambda each: each.ended // _WINDOW_SECONDS)
    print(f"  Each {_WINDOW_SECONDS} s:", *(f"{_ratio(list(within), plain):.2f}×" for _, within in windows))
    end = statements[-1].ended
    for name, share in ("last half", 1 / 2), ("last third", 1 / 3):
        last = [each for each in statements if each.ended > end * (1 - share)]
        on_device = sum(each.route != "database" for each in last) / len(last)
        print(f"  The {name}: {_ratio(last, plain):.2f}×, with {on_device:.1%} of {len(last):,} on the device.")


def _is_slower(seconds: float, plain: float) -> bool:
    return seconds > max(plain + 0.01, plain * 1.1)


def _print_noise(again: dict[str, float], plain: dict[str, float]) -> None:
    ratio, slower = sum(plain.values()) / sum(again.values()), sum(_is_slower(again[t], plain[t]) for t in plain)
    print(f"  The plain engine against itself: {ratio:.2f}×, with {slower} slower.")


def _print_once(statements: list[Statement], plain: dict[str, float]) -> None:
    on_device, total = sum(each.route != "database" for each in statements), sum(each.seconds for each in statements)
    middle = median(each.seconds for each in statements)
    print(f"  {total:.2f} s in all, a median of {middle * 1000:.0f} ms; {on_device} on the device.")
    stages = ("plan", "load", "generate", "run")
    print("  Seconds:", *(f"{stage} {sum(each.timings.get(stage, 0) for each in statements):.2f}" for stage in stages))
    slower = [each for each in statements if _is_slower(each.seconds, plain[each.text])]
    losses = (f"Q{each.number} {plain[each.text] * 1000:.0f} -> {each.seconds * 1000:.0f} ms" for each in slower[:8])
    print(f"  Slower by over 10 ms and 10%: {len(slower)}.", ", ".join(losses))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.whole_runs", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("runs", nargs="+", choices=["in-turn", "in-turn-new-engines", "once", "new", "first"])
    add("--workload", choices=_WORKLOADS, default="tpch")
    add("--database", choices=["duckdb", "postgresql"], default="duckdb")
    add("--scale", type=float, default=1.0, help="the scale factor (default: 1)")
    add("--seconds", type=float, default=45.0, help="of a run in turn (default: 45)")
    add("--repeats", type=int, default=1, help="of the plain engine's passes, after the first (default: 1)")
    add("--data", type=Path, metavar="FOLDER", help="keep DuckDB's data there, and use it again")
    add("--writes", type=float, default=0, help="to single rows of PostgreSQL's lineitem, each second (default: 0)")
    add("--standby", action="store_true", help="query a hot standby of the PostgreSQL server")
    add("--track", choices=["triggers", "wal"], help="track all of PostgreSQL's tables by this method")
    options = parser.parse_args(arguments)
    if options.writes < 0 or (
        (options.writes or options.standby or options.track) and options.database != "postgresql"
    ):
        parser.error("--writes must be positive, and it, --standby and --track need --database postgresql")
    workload, load = _WORKLOADS[options.workload], partial(_WORKLOADS[options.workload].load, scale=options.scale)
    if options.database not in workload.DATABASES or not (options.scale > 0 and options.seconds > 0):
        parser.error(f"{options.workload} needs {' or '.join(workload.DATABASES)}, and a positive scale and time")
    seeds = _SEEDS if any(run.startswith("in-turn") for run in options.runs) else 1
    texts = {n: [workload.query(n, 1 + seed, options.scale) for seed in range(seeds)] for n in workload.NUMBERS}
    name, agrees = f"{options.workload}-{options.scale:g}", True
    with ExitStack() as stack:
        if options.database == "duckdb":
            url = stack.enter_context(databases.duckdb_file(load, name, options.data))
        else:
            primary, url = stack.enter_context(databases.postgresql_servers(load, options.standby, options.track))
            if options.writes:
                from benchmarks.writer import Writer  # needs psycopg

                stack.enter_context(Writer(primary, options.writes))
        plain, expected = _plain(url, [own[seed] for seed in range(seeds) for own in texts.values()], options.repeats)
        print(f"{name} on {options.database}: the plain engine takes {sum(plain.values()) / seeds:.2f} s for all.")
        for run in options.runs:
            work = partial(
                _accelerated,
                run.removesuffix("-new-engines"),
                url,
                texts,
                options.seconds,
                "engines" in run,
                bool(options.writes),
                options.track == "wal",
            )
            statements, answers, summary, agreements = _in_a_new_process(work)
            extra = _cost_of_an_engine(url) if "engines" in run else 0.0
            times = {text: seconds + extra for text, seconds in plain.items()}
            if run == "once":  # The database too takes longer for a process's first run of a query.
                times = _in_a_new_process(plain_once := partial(_plain_once, url, [each.text for each in statements]))
            print(f"{run}: {_ratio(statements, times):.2f}× over the whole run. {summary}")
            if run.startswith("in-turn"):
                _print_in_turn(statements, times, len(texts))
            else:
                _print_once(statements, times)
            if run == "once":
                _print_noise(_in_a_new_process(plain_once), times)
            oracle = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
            ask = partial(lambda engine, sql: _ask(engine, sql)[1].rows, oracle)
            agreements = agreements or [not difference(text, expected[text], own, ask) for text, own in answers.items()]
            print(f"  Answers agree: {sum(agreements)} of {len(agreements)}.", flush=True)
            agrees &= all(agreements)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
