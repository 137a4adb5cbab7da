"""Loads columns and builds kernels before a statement needs them. Both functions may raise Declined."""

from functools import partial
from time import perf_counter

from strom_sqla import store
from strom_sqla.errors import Declined
from strom_sqla.options import Mode
from strom_sqla.plan.catalog import View
from strom_sqla.plan.facts import Facts
from strom_sqla.plan.types import Kind
from strom_sqla.router import costs
from strom_sqla.router.dispatch import Dispatcher
from strom_sqla.router.link import Link, Request
from strom_sqla.router.preparation import time_trial
from strom_sqla.router.report import Report
from strom_sqla.router.routing import Router


def warm_table(router: Router, link: Link, name: tuple[str, ...]) -> None:
    """Loads every column that the device can hold."""
    quoted = ".".join('"{}"'.format(part.replace('"', '""')) for part in name)
    session = link.session()
    with session.statement():
        catalog = session.catalog()
        table = catalog.relation(name, False)
        if isinstance(table, View):
            raise Declined("It is a view. Warm a statement that reads it.")
        snapshot = session.check(catalog.assumptions(), f"SELECT * FROM {quoted}", None)
        if snapshot is None:
            raise Declined("It was altered meanwhile.")
        if snapshot.reasons:
            raise Declined(*snapshot.reasons)
        types = [column.type for column in table.columns]
        positions = [at for at, held in enumerate(types) if held.kind is not Kind.UNSUPPORTED and not held.is_opaque]
        store.load(session, snapshot, router.device.open().home, {table: positions})
        router.databases.add(session.database)


def warm_statement(dispatcher: Dispatcher, request: Request) -> None:
    """Runs the statement on the device and drops its rows. Mode `auto` also compares the two routes."""
    router, report = dispatcher.router, Report(request.sql)
    seen = None if request.waits else dispatcher.history_of(request)
    request = request._replace(mode=Mode.ALWAYS, waits=True, reuses_stale=False)
    statement, shape = router.admit(request)
    session = request.link.session()
    with session.statement():
        staged = router.stage(session, statement, shape, request, report)
        router.result(session, staged)
        if seen:
            estimate = session.planner_seconds(request.sql, request.parameters)
            if estimate is None:
                facts = Facts({table: version.profile for table, version in staged.tables.items()}, staged.values)
                estimate = costs.database_seconds(staged.compiled.plan, facts, session.speeds)
            seconds = time_trial(partial(router.result, session, staged), estimate)
            seen.prepared(seconds, report.timings["load"], estimate)
    if seen and seen.is_close and not staged.finishing:  # The rest of a split may call the user's functions.
        started = perf_counter()
        request.link.answer(request.sql, request.parameters)
        seen.ran_in_database(perf_counter() - started)
