"""Splits an accelerated query's time into the freshness check, the kernels, and what is left for the host."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median, median_high
from time import perf_counter
from typing import NamedTuple

import sqlalchemy

import strom_sqla
from strom_sqla.execution import KernelTime

_TITLES = ("whole", "check", "kernels", "floor", "host", "host, again", "calls")
_CAPTION = "Where the time goes, median ms, and Python's calls outside SQLAlchemy"
HEADING = f"\n{_CAPTION}\n{'query':6}{''.join(f'{title:>12}' for title in _TITLES)}"
_REPEATS = 9
_UNCOUNTED = ("sqlalchemy", "duckdb_sqlalchemy", "benchmarks")  # packages
_MARKED = "{}\n-- {}"  # A workload has only so many literals, but a comment makes a text that has never been seen.


@dataclass(frozen=True)
class Profile:
    """Seconds, for a text with new literals. `repeated` is the host's share when the same text comes again."""

    number: int
    whole: float
    check: float  # beginning the transaction, and labelling its snapshot, which may overlap the kernels
    kernels: tuple[KernelTime, ...]
    host: float
    repeated: float
    calls: int  # of Python's functions, from `begin` to the last row

    @property
    def figures(self) -> tuple[float, ...]:
        seconds, floor = sum(each.seconds for each in self.kernels), sum(each.floor for each in self.kernels)
        return self.whole, self.check, seconds, floor, self.host, self.repeated


class _Split(NamedTuple):
    whole: float
    check: float
    host: float


def measure(number: int, texts: list[str], engine: sqlalchemy.Engine) -> Profile:
    """The query has run before. Its kernels are timed apart, by the device, for each text."""
    with engine.connect() as connection:
        kernels = {t: strom_sqla.explain(connection, _MARKED.format(t, 0), analyze=True).report.kernels for t in texts}
        connection.rollback()
        busy = {text: sum(each.seconds for each in its) for text, its in kernels.items()}

        def ask(sent: str) -> None:
            connection.exec_driver_sql(sent, execution_options={"no_parameters": True}).fetchall()

        def split(text: str, mark: int) -> _Split:
            sent, start = _MARKED.format(text, mark), perf_counter()
            with connection.begin():
                begun = perf_counter()
                ask(sent)
                whole = perf_counter() - start
            timings, begin = strom_sqla.last_report(connection).timings, begun - start
            check = timings.get("check", timings["plan"])
            waiting = max(check, busy[text]) if "check" in timings else check + busy[text]
            return _Split(whole, begin + check, whole - begin - waiting)

        new = [split(text, mark) for mark in range(1, _REPEATS + 1) for text in texts]
        again = [split(texts[0], 0).host for _ in range(2 * _REPEATS)]
        calls = []
        for text in texts:
            calls.append(_count_calls(partial(ask, _MARKED.format(text, "counted"))))
            connection.rollback()
    whole, check, host = map(median, zip(*new, strict=True))
    typical = kernels[sorted(texts, key=busy.get)[len(texts) // 2]]
    return Profile(number, whole, check, typical, host, median(again), median_high(calls))


def _count_calls(work: Callable[[], None]) -> int:
    modules: list[str] = []
    sys.setprofile(lambda frame, event, _: event == "call" and modules.append(frame.f_globals.get("__name__", "")))
    try:
        work()
    finally:
        sys.setprofile(None)
    return sum(module.partition(".")[0] not in _UNCOUNTED for module in modules)


def line(profile: Profile) -> str:
    return f"Q{profile.number:<5}{_columns(profile.figures)}{profile.calls:12}"


def summary(profiles: list[Profile]) -> str:
    columns = list(zip(*(profile.figures for profile in profiles), strict=True))
    return f"{'median':6}{_columns(tuple(map(median, columns)))}{median_high(each.calls for each in profiles):12}"


def _columns(figures: tuple[float, ...]) -> str:
    return "".join(f"{seconds * 1e3:12.3f}" for seconds in figures)
