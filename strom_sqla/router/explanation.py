"""Shows how a statement would run."""

from functools import partial

from strom_sqla.backends.session import TransactionLost
from strom_sqla.errors import Declined
from strom_sqla.options import Mode
from strom_sqla.plan.render import render
from strom_sqla.router.dispatch import Dispatcher
from strom_sqla.router.link import Request
from strom_sqla.router.preparation import require_bulk
from strom_sqla.router.report import Report, printable


def explain(dispatcher: Dispatcher, request: Request, analyze: bool) -> str:
    """The route with its reasons, the plan and the kernels' source. Loads the columns, whose statistics shape both."""
    router, report = dispatcher.router, Report(request.sql)
    objections = () if request.waits else dispatcher.foresee(request)
    request = request._replace(waits=True)
    sections: list[str] = []
    try:
        statement, shape = router.admit(request)
        session = request.link.session()
        gate = partial(require_bulk, session, request) if request.mode is Mode.AUTO else None
        with session.statement():
            staged = router.stage(session, statement, shape, request, report, gate)
            sections.append(render(staged.compiled.plan))
            if staged.finishing:
                sections.insert(0, f"The database finishes with: {staged.finishing.text()}")
                report.reasons = list(staged.finishing.variant.reasons)
            sources = staged.compiled.prepared.sources
            sections += [f"// Kernel {n} of {len(sources)}\n{source.strip()}" for n, source in enumerate(sources, 1)]
            if analyze:
                router.run(session, staged, report)
            report.route, report.device = "split" if staged.finishing else "device", staged.device.name
            if objections:
                report.route, report.device, report.reasons = "database", None, list(objections)
    except Declined as declined:
        report.reasons = list(declined.reasons)
    except TransactionLost as lost:
        raise lost.error from None
    if not analyze:
        report.timings.clear()
    return "\n\n".join([str(report), *map(printable, sections)])
