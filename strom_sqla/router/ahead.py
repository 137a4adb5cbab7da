"""Runs a statement's kernels while the database is still checking its snapshot.

They read the columns that the check will probably name. Their result is used only if it does.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from strom_sqla.backends.session import Session
from strom_sqla.execution import Execution, KernelFault, NeedsDatabase, Result, Unranked
from strom_sqla.plan.types import Datum
from strom_sqla.router.link import Request, Unprepared
from strom_sqla.router.planned import Compiled, Versions
from strom_sqla.router.report import Report
from strom_sqla.router.statements import Presumed


def run_ahead(
    session: Session,
    presumed: Presumed,
    compiled: Compiled,
    tables: Versions,
    values: tuple[Datum, ...],
    arrow_types: Sequence[Any] | None,
    request: Request,
    report: Report,
) -> Result | None:
    """None if the check finds otherwise, or the run needs the database."""
    holds: bool | None = None

    def check() -> None:
        nonlocal holds
        if holds is None:
            started = perf_counter()
            holds = session.check(presumed.assumptions, request.sql, request.parameters) is presumed.snapshot
            report.timings["check"] = perf_counter() - started

    execution = Execution(values, waits=False, pause=session.pause, arrow_types=arrow_types, meanwhile=check)
    try:
        result = compiled.run(tables, execution)
    except (KernelFault, NeedsDatabase, Unprepared, Unranked):
        return None
    check()
    return result if holds else None
