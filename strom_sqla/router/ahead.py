"""Runs a statement's kernels while the database is still checking its snapshot.

They read the columns that the check will probably name. Their result is used only if it does.
"""

from collections.abc import Callable
from time import perf_counter

from strom_sqla.execution import Execution, KernelFault, NeedsDatabase, Result, Unranked
from strom_sqla.router.link import Unprepared
from strom_sqla.router.planned import Compiled, Versions
from strom_sqla.router.report import Report


class Mistaken(Exception):
    """The check found otherwise, or the run needs the database."""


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
