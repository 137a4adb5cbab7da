"""Shows how a statement would run."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Self

from strom_sqla.backends.session import TransactionLost
from strom_sqla.errors import Declined
from strom_sqla.options import Mode
from strom_sqla.plan.render import render
from strom_sqla.reasons import Reason
from strom_sqla.router.cache.prepared import Executable
from strom_sqla.router.gates import BulkGate
from strom_sqla.router.policy.history import Step
from strom_sqla.router.reporting.presentation import Section, row_counts
from strom_sqla.router.reporting.report import Report
from strom_sqla.router.request import Patience, Request
from strom_sqla.router.router import Router
from strom_sqla.router.run import retries


class Explanation(str):
    """Text that shows as itself at a prompt, and as HTML in a notebook."""

    report: Report
    sections: Sequence[Section]

    @classmethod
    def of(cls, report: Report, sections: Sequence[Section]) -> Self:
        explanation = cls(report.as_text(sections))
        explanation.report, explanation.sections = report, sections
        return explanation

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.report.as_html(self.sections)


def explain(router: Router, request: Request, analyze: bool) -> Explanation:
    """Returns the route with its reasons, the plan and the kernels. Loads the columns, whose statistics shape both."""
    report, started, invocation = Report(request.sql), perf_counter(), None
    objections: tuple[Reason, ...] = ()
    step, gate = Step.DEVICE, None
    if request.options.mode is Mode.AUTO:
        seen, gate = router.automatic(request.adapter).workload.history(request.fingerprint.pieces), BulkGate()
        step, objections, _ = seen.choose(request.literals)
    request = request._replace(patience=Patience.LOAD)
    try:
        with router.executor.invoke(request, report, gate) as invocation:
            if invocation.finishing:
                report.reasons = list(invocation.finishing.variant.reasons)
            if analyze:
                retries.run(invocation)  # The first run waits for builds, and learns its buffers' sizes.
                kernels = retries.run(invocation, is_timed=True).kernels
                router.executor.rows(invocation, report)
                names = {source: f"kernel {n}" for n, source in enumerate(_sources(invocation.executable), 1)}
                report.kernels = tuple(replace(each, name=names.get(each.source, each.name)) for each in kernels)
            report.route, report.device = "split" if invocation.finishing else "device", invocation.device.name
            if step is not Step.DEVICE:
                report.route, report.device, report.reasons = "database", None, list(objections)
    except Declined as declined:
        report.reasons = list(declined.reasons)
    except TransactionLost as lost:
        raise lost.error from None
    total = sum(report.timings.values()) or perf_counter() - started
    report.timings = report.timings | {"total": total} if analyze else {}
    sections = []
    if invocation:
        if invocation.finishing:
            sections.append(Section("The database finishes with", invocation.finishing.text()))
        sections += [_plan(invocation.executable, report), *_kernels(invocation.executable)]
    return Explanation.of(report, sections)


def _plan(executable: Executable, report: Report) -> Section:
    """Moves the report's row counts into the tree, unless they are those of another plan, one with rechecks."""
    notes = {}
    planned = executable.runnable.operators
    if [operator.name for operator in planned] == [operator.name for operator in report.operators]:
        notes = {id(each.node): row_counts(counted) for each, counted in zip(planned, report.operators, strict=True)}
        report.operators = ()
    return Section("Plan", render(executable.plan, notes))


def _sources(executable: Executable) -> list[str]:
    return list(dict.fromkeys(executable.runnable.sources))


def _kernels(executable: Executable) -> list[Section]:
    sources = _sources(executable)
    return [Section(f"Kernel {n} of {len(sources)}", text.strip(), is_detail=True) for n, text in enumerate(sources, 1)]
