"""Whichever OpenCL call fails, the answer is right, the transaction goes on, and nothing leaks."""

import gc
import itertools

import pyopencl
import pytest

import strom_sqla
from strom_sqla.device import DeviceChoice, health, open_device
from strom_sqla.device.opencl import cl
from strom_sqla.device.programs import cache
from strom_sqla.store.memory import placement
from tests import hostile
from tests.database import assert_declined, assert_same, compare
from tests.sales import TOTALS, create_sales

QUERY = """SELECT s.region, o.label, sum(o.n) FROM orders o JOIN sales s ON s.id = o.sale
    WHERE o.n % 5 = 0 GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"""
ORDERS = "CREATE TABLE orders AS SELECT i AS n, i % 40 AS sale, 'x' || i % 3 AS label FROM generate_series(1, 500) s(i)"
CALLS = {
    cl: "Buffer CommandQueue enqueue_nd_range_kernel enqueue_copy enqueue_marker enqueue_map_buffer Kernel",
    pyopencl._cl: "_enqueue_write_buffer _enqueue_read_buffer",
    pyopencl.Kernel: "set_arg _set_arg_buf",
    pyopencl.CommandQueue: "flush finish",
    pyopencl.Event: "wait",
    pyopencl.NannyEvent: "wait",
    pyopencl._cl.MemoryPool: "allocate",
    pyopencl._cl.ImmediateAllocator: "__call__",
}


class Saboteur:
    """Fails the calls for which `fails` is true of their number and name."""

    def __init__(self, patch):
        self.start(lambda *_: False)
        for owner, names in CALLS.items():
            for name in names.split():
                patch.setattr(owner, name, self._wrapped(name, getattr(owner, name)))

    def start(self, fails, kind=pyopencl.RuntimeError):
        self._fails, self._kind, self._numbers, self.failed = fails, kind, itertools.count(), []

    def _wrapped(self, name, call):
        def wrapped(*arguments, **keywords):
            if self._fails(next(self._numbers), name):
                self.failed.append(name)
                raise self._kind(pyopencl._cl._ErrorRecord(msg="", code=-5, routine=name))
            return call(*arguments, **keywords)

        wrapped.from_int_ptr = getattr(call, "from_int_ptr", None)
        return wrapped


@pytest.mark.parametrize(
    ("backend", "kind", "in_pieces"),
    [
        ("postgresql", pyopencl.RuntimeError, False),
        ("duckdb", pyopencl.MemoryError, False),
        pytest.param("duckdb", pyopencl.RuntimeError, True, marks=pytest.mark.long),
    ],
)
def test_a_fault_at_each_call_in_turn(make_database, monkeypatch, request, backend, kind, in_pieces):
    monkeypatch.setattr(health, "FAILURES_IN_A_ROW", 10**9)
    monkeypatch.setattr(cache, "RETRY_SECONDS", 0)
    if in_pieces:
        hostile.in_pieces(monkeypatch, 2000)
    memory, failed = open_device(DeviceChoice()).memory, set()
    with create_sales(make_database(backend)) as database, database.engine.connect() as connection:
        database.run(ORDERS)
        assert_same(connection, QUERY)
        placement.make_room(open_device(DeviceChoice()), memory.limit)
        strom_sqla.clear_cache(connection)
        gc.collect()
        gc.freeze()  # so that the collections below need not look at all that earlier tests have left
        request.addfinalizer(gc.unfreeze)
        before, saboteur = (memory.used, placement.host.used), Saboteur(monkeypatch)
        for doomed in itertools.count():
            saboteur.start(lambda number, _, doomed=doomed: number == doomed, kind)
            rows, report = compare(connection, QUERY)
            assert len(rows) > 1 and connection.in_transaction()
            assert report.route == "device" or "evice" in report.reasons[0] or "driver" in report.reasons[0], report
            strom_sqla.clear_cache(connection)
            if memory.used > before[0] or placement.host.used > before[1]:
                gc.collect()
                assert memory.used <= before[0] and placement.host.used <= before[1], saboteur.failed
            if not saboteur.failed:
                break
            failed.update(saboteur.failed)
    assert report.route == "device"
    assert failed >= {"__call__", "allocate", "set_arg", "enqueue_nd_range_kernel", "_enqueue_read_buffer", "wait"}


def test_a_lost_device_rests_and_is_then_opened_anew(duckdb_database, monkeypatch):
    database, now = create_sales(duckdb_database), health.monotonic()
    assert_same(database, TOTALS)
    lost, saboteur = open_device(DeviceChoice()), Saboteur(monkeypatch)
    monkeypatch.setattr(health, "monotonic", lambda: now - 1e6)  # so that the rest is over when the test is
    saboteur.start(lambda *_: True)
    for _ in range(health.FAILURES_IN_A_ROW):
        assert_declined(database, TOTALS, "The device failed")
    saboteur.start(lambda *_: True)
    assert "OUT_OF_RESOURCES" in assert_declined(database, TOTALS, "rests").reasons[0]
    assert not saboteur.failed
    monkeypatch.undo()
    assert_same(database, TOTALS)
    assert open_device(DeviceChoice()) is not lost
