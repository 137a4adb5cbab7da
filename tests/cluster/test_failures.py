"""Whatever is wrong with a cluster, the answer is right and comes with a reason."""

import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from distributed import Client

from strom_sqla.cluster import wire, worker_pool
from tests import explosion
from tests.cluster.conftest import assert_recovers, started
from tests.database import assert_declined, assert_same
from tests.sales import TOTALS, create_sales
from tests.store.test_memory_limits import EVENTS, TOTALS_IN_BYTES

UNGUARDED = """
import sqlalchemy, strom_sqla
print("started", flush=True)
engine = sqlalchemy.create_engine("duckdb:///:memory:?strom_cluster=local&strom_mode=strict&strom_device_types=cpu")
with engine.connect() as connection:
    connection.exec_driver_sql("CREATE TABLE t AS FROM range(600000)")
    connection.commit()
    print(connection.exec_driver_sql("SELECT sum(range) FROM t").scalar())
print(*(part.device.split(" at ")[-1].rsplit(":", 1)[0] for part in strom_sqla.last_report(engine).parts))
"""


@pytest.mark.long
def test_a_local_cluster_starts_from_a_script_without_a_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["started", str(sum(range(600000))), *["tls://127.0.0.1"] * 2], done.stderr


def test_an_unreachable_scheduler(duckdb_database, monkeypatch):
    monkeypatch.setattr(worker_pool, "TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        engine = create_sales(duckdb_database).accelerated(strom_cluster=f"127.0.0.1:{unanswered.getsockname()[1]}")
        with engine.connect() as connection:
            for _ in range(2):
                assert_declined(connection, TOTALS, "cannot be reached")


@pytest.mark.parametrize("reason", ["this version", "No OpenCL device"])
def test_workers_that_cannot_serve(cluster, duckdb_database, monkeypatch, reason):
    with Client(cluster, set_as_default=False) as client:
        options = {"strom_devices": "no such device"} if "device" in reason else {}
        if not options:
            monkeypatch.setattr(wire, "VERSION", "another")
        with create_sales(duckdb_database).accelerated(strom_cluster=client, **options).connect() as connection:
            assert_declined(connection, TOTALS, reason)


def test_a_cancellation_reaches_the_workers(cluster, duckdb_database):
    duckdb_database.run(explosion.TABLE)
    with duckdb_database.accelerated(strom_cluster=cluster.scheduler_address).connect() as connection:
        assert_same(connection, explosion.TAME)
        threading.Timer(3, connection.connection.dbapi_connection.interrupt).start()
        with pytest.raises(Exception, match="Interrupted"):
            connection.exec_driver_sql(explosion.ENDLESS)
        connection.rollback()
        assert_same(connection, explosion.TAME)


def test_a_worker_dies_in_the_middle_of_a_query(duckdb_database):
    duckdb_database.run(EVENTS)
    with (
        started(2) as cluster,
        duckdb_database.accelerated(strom_cluster=cluster.scheduler_address).connect() as connection,
    ):
        assert_same(connection, TOTALS_IN_BYTES)
        doomed = cluster.workers[0].pid
        os.kill(doomed, signal.SIGSTOP)  # It takes the call, and never answers.
        threading.Timer(0.5, os.kill, (doomed, signal.SIGKILL)).start()
        assert_declined(connection, TOTALS_IN_BYTES, "worker of the cluster was lost")
        assert_recovers(connection, TOTALS_IN_BYTES, workers=2)
