"""Loads columns and builds kernels before a statement needs them. Both functions may raise Declined."""

from strom_sqla import store
from strom_sqla.errors import Declined
from strom_sqla.options import Mode
from strom_sqla.plan.catalog import View
from strom_sqla.plan.types import Kind
from strom_sqla.router.link import Link, Request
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
        store.load(session, snapshot, router.device.open(), {table: positions})
        router.databases.add(session.database)


def warm_statement(router: Router, request: Request) -> None:
    """Runs the statement on the device and drops its rows."""
    request = request._replace(mode=Mode.ALWAYS)
    report = Report(request.sql)
    statement, shape = router.admit(request)
    session = request.link.session()
    with session.statement():
        staged = router.stage(session, statement, shape, request, report)
        router.result(session, staged)
