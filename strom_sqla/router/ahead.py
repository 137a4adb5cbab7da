"""Runs a statement's kernels while the database is still checking its snapshot.

They read the columns that the check will probably name. Their result is used only if it does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from time import perf_counter

from strom_sqla.execution import Execution, KernelFault, NeedsDatabase, Result, Unranked
from strom_sqla.router.link import Unprepared
from strom_sqla.router.planned import Compiled, Versions
from strom_sqla.router.report import Report

_MOST_AT_ONCE = 2
_PATIENCE_SECONDS = 0.25  # after which a statement goes ahead without its turn, since another's check may be held up


class Mistaken(Exception):
    """The check found otherwise, or the run needs the database."""


class _Turns:
    """A brief statement is mostly Python, and many threads that compete for the interpreter get less done than two."""

    def __init__(self, count: int) -> None:
        self._free: SimpleQueue[bool] = SimpleQueue()
        for _ in range(count):
            self._free.put(True)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        has_turn = False
        try:
            with suppress(Empty):
                has_turn = self._free.get(timeout=_PATIENCE_SECONDS)
            yield
        finally:
            if has_turn:
                self._free.put(True)


turn = _Turns(_MOST_AT_ONCE)


def run_ahead(
    compiled: Compiled, tables: Versions, execution: Execution, confirm: Callable[[], bool], report: Report
) -> Result:
    holds: bool | None = None

    def check() -> None:
        nonlocal holds
        if holds is None:
            started = perf_counter()
            holds = confirm()
            report.timings["check"] = perf_counter() - started

    try:
        result = compiled.run(tables, execution._replace(meanwhile=check))
    except (KernelFault, NeedsDatabase, Unprepared, Unranked):
        raise Mistaken from None
    check()
    if not holds:
        raise Mistaken
    return result
