"""Loads columns and builds kernels before a statement needs them. Both functions may raise Declined."""

from functools import partial
from time import perf_counter

from strom_sqla import store
from strom_sqla.backends import followers
from strom_sqla.errors import Declined
from strom_sqla.options import Mode
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import View
from strom_sqla.plan.types import Kind
from strom_sqla.router.background.preparation import time_trial
from strom_sqla.router.policy import costs
from strom_sqla.router.reporting.report import Report
from strom_sqla.router.request import Adapter, Patience, Replanned, Request
from strom_sqla.router.router import Router
from strom_sqla.router.run import retries


def warm_table(router: Router, adapter: Adapter, name: tuple[str, ...]) -> None:
    """Loads every column that the device can hold."""
    quoted = ".".join('"{}"'.format(part.replace('"', '""')) for part in name)
    with adapter.session().statement() as context:
        followers.use(router.executor, context.database)
        catalog = context.catalog()
        table = catalog.relation(name, False)
        if isinstance(table, View):
            raise Declined("It is a view. Warm a statement that reads it.")
        snapshot = context.check(catalog.assumptions(), f"SELECT * FROM {quoted}", None)
        if snapshot is None:
            raise Declined("It was altered meanwhile.")
        if snapshot.reasons:
            raise Declined(*snapshot.reasons)
        types = [column.type for column in table.columns]
        positions = [at for at, held in enumerate(types) if held.kind is not Kind.UNSUPPORTED and not held.is_opaque]
        store.tables.load(snapshot, router.executor.device.open().storage, {table: positions})
        router.executor.databases.add(context.database)
    router.automatic(adapter).workload.expect_resident_columns()


def warm_statement(router: Router, request: Request) -> None:
    """Runs the statement on the device and drops its rows. Mode `auto` also compares the two routes."""
    try:
        _warm(router, request)
    except Replanned:
        _warm(router, request)


def _warm(router: Router, request: Request) -> None:
    workload = router.automatic(request.adapter).workload
    seen = workload.history(request.fingerprint.pieces) if request.options.mode is Mode.AUTO else None
    request = request._replace(patience=Patience.LOAD, reuses_stale=False).with_options(mode=Mode.ALWAYS)
    with router.executor.invoke(request, Report(request.sql)) as invocation:
        retries.run(invocation)
        if seen is None:
            return
        workload.planned(seen, invocation.tables)
        workload.record_versions(invocation.snapshot.fragile_tokens, request.options.max_staleness)
        estimator = invocation.snapshot.estimator
        if (estimate := estimator.planner_seconds(request.sql, request.parameters)) is None:
            facts = Facts({t: version.profile for t, version in invocation.tables.items()}, invocation.values)
            estimate = costs.database_seconds(invocation.executable.plan, facts, estimator.speeds)
        seen.prepared(time_trial(partial(retries.run, invocation), estimate), estimate)
    if seen.is_close(request.literals) and not invocation.finishing:  # A split's rest may call the user's functions.
        started = perf_counter()
        request.adapter.answer(request.sql, request.parameters)
        seen.ran_in_database(request.literals, perf_counter() - started)
