"""Shows how a statement would run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Self

from strom_sqla.backends.session import TransactionLost
from strom_sqla.errors import Declined
from strom_sqla.options import Mode
from strom_sqla.plan.render import render
from strom_sqla.router.dispatch import Dispatcher
from strom_sqla.router.link import Request
from strom_sqla.router.planned import Compiled
from strom_sqla.router.preparation import require_bulk
from strom_sqla.router.presentation import Section, as_html, as_text, row_counts
from strom_sqla.router.report import Report


class Explanation(str):
    """Text that shows as itself at a prompt, and as HTML in a notebook."""

    report: Report
    sections: Sequence[Section]

    @classmethod
    def of(cls, report: Report, sections: Sequence[Section]) -> Self:
        explanation = cls(as_text(report, sections))
        explanation.report, explanation.sections = report, sections
        return explanation

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self.report, self.sections)


def explain(dispatcher: Dispatcher, request: Request, analyze: bool) -> Explanation:
    """The route with its reasons, the plan and the kernels' source. Loads the columns, whose statistics shape both."""
    router, report, started = dispatcher.router, Report(request.sql), perf_counter()
    objections = () if request.waits else dispatcher.foresee(request)
    request = request._replace(waits=True)
    staged = None
    try:
        statement, shape = router.admit(request)
        session = request.link.session()
        gate = partial(require_bulk, session, request) if request.mode is Mode.AUTO else None
        with session.statement():
            staged = router.stage(session, statement, shape, request, report, gate)
            if staged.finishing:
                report.reasons = list(staged.finishing.variant.reasons)
            if analyze:
                router.result(session, staged)  # The first run waits for builds, and learns its buffers' sizes.
                kernels = router.result(session, staged._replace(request=request._replace(is_timed=True))).kernels
                router.run(session, staged, report)
                names = {source: f"kernel {n}" for n, source in enumerate(_sources(staged.compiled), 1)}
                report.kernels = tuple(replace(each, name=names.get(each.source, each.name)) for each in kernels)
            report.route, report.device = "split" if staged.finishing else "device", staged.device.name
            if objections:
                report.route, report.device, report.reasons = "database", None, list(objections)
    except Declined as declined:
        report.reasons = list(declined.reasons)
    except TransactionLost as lost:
        raise lost.error from None
    total = sum(report.timings.values()) or perf_counter() - started
    report.timings = report.timings | {"total": total} if analyze else {}
    sections = []
    if staged:
        if staged.finishing:
            sections.append(Section("The database finishes with", staged.finishing.text()))
        sections += [_plan(staged.compiled, report), *_kernels(staged.compiled)]
    return Explanation.of(report, sections)


def _plan(compiled: Compiled, report: Report) -> Section:
    """Moves the report's row counts into the tree, unless they are those of another plan, one with rechecks."""
    notes = {}
    planned = compiled.prepared.operators
    if [operator.name for operator in planned] == [operator.name for operator in report.operators]:
        notes = {id(each.node): row_counts(counted) for each, counted in zip(planned, report.operators, strict=True)}
        report.operators = ()
    return Section("Plan", render(compiled.plan, notes))


def _sources(compiled: Compiled) -> list[str]:
    return list(dict.fromkeys(compiled.prepared.sources))


def _kernels(compiled: Compiled) -> list[Section]:
    sources = _sources(compiled)
    return [Section(f"Kernel {n} of {len(sources)}", text.strip(), is_detail=True) for n, text in enumerate(sources, 1)]
