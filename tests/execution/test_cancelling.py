"""A join that explodes on the device ends as it would in the database, and leaves the device usable."""

import signal
import threading
from contextlib import contextmanager
from functools import partial

import pytest
from sqlalchemy import exc

from strom_sqla import last_report
from strom_sqla.device import Queue
from strom_sqla.device.admission import Admission
from strom_sqla.execution import prepared
from strom_sqla.execution.run import Run
from tests import explosion
from tests.database import assert_same

pytestmark = pytest.mark.timeout(120)


@contextmanager
def once_kernels_run(monkeypatch, action):
    """Calls `action` on another thread, again and again, since a server misses a request between two statements."""
    running, ended = threading.Event(), threading.Event()

    def watch(*arguments, watch=Queue.watch):
        running.set()
        watch(*arguments)

    def act():
        running.wait(120)
        while not ended.wait(0.3):
            action()

    monkeypatch.setattr(Queue, "watch", watch)
    (thread := threading.Thread(target=act)).start()
    try:
        yield
    finally:
        ended.set()
        was_running = running.is_set()
        running.set()
        thread.join()
    assert was_running


def error_of(connection):
    with pytest.raises(exc.DBAPIError) as caught:
        connection.exec_driver_sql(explosion.ENDLESS, execution_options={"no_parameters": True}).all()
    connection.rollback()
    return type(caught.value.orig), str(caught.value.orig)


def canceller(connection):
    raw = connection.connection.dbapi_connection
    return raw.interrupt if connection.dialect.name == "duckdb" else raw.cancel


def test_the_drivers_own_request(database_by_driver, monkeypatch):
    database = database_by_driver
    database.run(explosion.TABLE)
    with database.plain.connect() as connection:
        (timer := threading.Timer(1, canceller(connection))).start()
        expected = error_of(connection)
        timer.join()
    with database.engine.connect() as connection:
        with once_kernels_run(monkeypatch, canceller(connection)):
            assert error_of(connection) == expected
        assert "database" not in last_report(connection).timings
        assert_same(connection, explosion.TAME)


def test_statement_timeout(postgres_database):
    postgres_database.run(explosion.TABLE)
    with postgres_database.engine.connect() as connection:
        assert_same(connection, explosion.TAME)
        errors = []
        for accelerate in (False, True):
            connection.execution_options(strom_accelerate=accelerate).exec_driver_sql(
                "SET LOCAL statement_timeout = 300"
            )
            errors.append(error_of(connection))
        assert errors[0] == errors[1] and "database" not in last_report(connection).timings


@pytest.mark.parametrize("was_brief", [False, True])
def test_ctrl_c_on_a_new_queue(duckdb_database, schedule, monkeypatch, request, was_brief):
    duckdb_database.run(explosion.TABLE)
    enter = Admission.enter
    monkeypatch.setattr(Admission, "enter", lambda self, *given: self._idle.clear() or enter(self, *given))
    monkeypatch.setattr(prepared, "Run", lambda binding, device, queue, _: Run(binding, device, queue, was_brief))
    # A process that a shell has started in the background ignores the signal.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    once = [partial(signal.raise_signal, signal.SIGINT)]
    with once_kernels_run(monkeypatch, lambda: once and once.pop()()), pytest.raises(KeyboardInterrupt):
        duckdb_database.engine.connect().exec_driver_sql(explosion.ENDLESS)
    assert_same(duckdb_database, explosion.TAME)
