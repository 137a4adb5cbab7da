"""What mode `auto` adds to the statements that it leaves to the database: lookups, transactions and first runs."""

import argparse
import itertools
import math
import random
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from sqlalchemy import Engine, create_engine, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import strom_sqla
from benchmarks import databases

_names = itertools.count()
_TRANSFER = [
    text("UPDATE accounts SET balance = balance + :delta WHERE id = :id"),
    text("SELECT balance FROM accounts WHERE id = :id"),
    text("UPDATE branches SET balance = balance + :delta WHERE id = :branch"),
    text("INSERT INTO history VALUES (:id, :delta)"),
]


class _Base(DeclarativeBase):
    pass


class _Account(_Base):
    __tablename__ = "accounts"

    id: Mapped[int] = mapped_column(primary_key=True)
    branch: Mapped[int]
    balance: Mapped[int]


def _load(engine: Engine, rows: int) -> None:
    with engine.begin() as connection:
        for statement in (
            "CREATE TABLE accounts (id INTEGER PRIMARY KEY, branch INTEGER, balance INTEGER)",
            "CREATE TABLE branches (id INTEGER PRIMARY KEY, balance INTEGER)",
            "CREATE TABLE history (id INTEGER, delta INTEGER)",
            f"INSERT INTO accounts SELECT i, mod(i, 10), 0 FROM generate_series(1, {rows}) AS s(i)",
            "INSERT INTO branches SELECT i, 0 FROM generate_series(0, 9) AS s(i)",
            "ANALYZE",
        ):
            connection.execute(text(statement))


def _lookup(engine: Engine, key: int) -> None:
    with Session(engine) as session:
        session.get_one(_Account, key)


def _transfer(engine: Engine, key: int) -> None:
    with engine.begin() as connection:
        for statement in _TRANSFER:
            connection.execute(statement, {"id": key, "branch": key % 10, "delta": 1})


def _first_run(engine: Engine, _: int, name: str = "") -> None:
    name = name or f"n{next(_names)}"
    with engine.connect() as connection:
        connection.execute(text(f"SELECT branch, sum(balance) AS {name} FROM accounts GROUP BY branch")).all()


def _distinct(engine: Engine, key: int) -> None:
    with engine.connect() as connection:
        connection.exec_driver_sql(f"SELECT sum(balance) AS n{next(_names)} FROM branches WHERE id <> {key}").all()


def _lookups_during_a_load(url: str, engine: Engine, keys: list[int]) -> list[float]:
    """Returns the medians without and with a load. The load slows a plain engine too, so one engine takes both."""
    loader = create_engine(url, strom_accelerate=True)
    times: list[list[float]] = [[], []]
    for key in keys:
        jobs = [
            job for each in loader.dialect.router.automatics.values() for job in list(each.background.jobs.values())
        ]
        is_loading = any(not job.has_loaded for job in jobs)
        if not jobs and len(times[0]) > len(times[1]):
            strom_sqla.clear_cache(loader)
            for _ in range(2):
                _first_run(loader, 0, "total")
        started = time.perf_counter()
        _lookup(engine, key)
        times[is_loading] += [time.perf_counter() - started] * (is_loading or not jobs)
    loader.dispose()
    return [median(each or [math.nan]) for each in times]


def _medians(work: Callable[[Engine, int], None], engines: list[Engine], keys: list[int]) -> list[float]:
    """The engines take turns, in either order, so that both meet the same noise."""
    times: dict[Engine, list[float]] = {engine: [] for engine in engines}
    for turn, key in enumerate(keys):
        for engine in engines[:: 1 if turn % 2 else -1]:
            started = time.perf_counter()
            work(engine, key)
            times[engine].append(time.perf_counter() - started)
    return [median(times[engine]) for engine in engines]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--database", choices=["duckdb", "postgresql"], default="duckdb")
    parser.add_argument("--rows", type=int, default=1_000_000, help="accounts (default: 1000000)")
    parser.add_argument("--runs", type=int, default=5000, help="lookups; the others run less often (default: 5000)")
    options = parser.parse_args(arguments)
    if options.rows < 1 or options.runs < 1:
        parser.error("--rows and --runs take a positive number")
    load, keys = partial(_load, rows=options.rows), random.Random(1).choices(range(1, options.rows + 1), k=options.runs)
    is_duckdb = options.database == "duckdb"
    with databases.duckdb_file(load, "accounts", None) if is_duckdb else databases.postgresql_server(load) as url:
        engines = [create_engine(url), create_engine(url, strom_accelerate=True)]
        print(f"{'median, ms':16}{'plain':>10}{'auto':>10}{'added':>10}")
        for name, work, stride in [
            ("ORM lookup", _lookup, 1),
            ("transaction", _transfer, 5),
            ("new statement", _distinct, 1),
            ("first slow run", _first_run, 100),
        ]:
            plain, auto = _medians(work, engines, keys[::stride])
            print(f"{name:16}{plain * 1000:10.3f}{auto * 1000:10.3f}{auto / plain - 1:10.1%}", flush=True)
        without, during = _lookups_during_a_load(url, engines[1], keys)
        print(f"{'lookup, loading':16}{without * 1000:10.3f}{during * 1000:10.3f}{during / without - 1:10.1%}")
        for engine in engines:
            engine.dispose()


if __name__ == "__main__":
    main()
