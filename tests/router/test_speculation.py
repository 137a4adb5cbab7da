"""Kernels start before DuckDB has checked the snapshot, and count only if it then agrees."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import duckdb
import pytest

from strom_sqla import dbapi, last_report
from strom_sqla.backends.duckdb import freshness
from strom_sqla.backends.duckdb.connection import instance
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.freshness import Observer
from strom_sqla.execution import prepared

TOTAL = "SELECT sum(n) FROM t WHERE n > 0"
PREPARED = "SELECT count(*) FROM duckdb_prepared_statements() WHERE name = 'strom_sqla_check'"


@pytest.fixture(autouse=True)
def no_time_passes(monkeypatch):
    """With time, a check reads the settings again."""
    monkeypatch.setattr(freshness, "monotonic", lambda: 1.0)


@pytest.fixture(params=[0, 6], ids=["once", "until the check is prepared"])
def connection(request, duckdb_database, monkeypatch):
    """It has run the statement, and is in no transaction."""
    monkeypatch.setattr(prepared, "_SHORT_SECONDS", 1000)
    duckdb_database.run("CREATE TABLE t AS SELECT range AS n FROM range(10)")
    with duckdb_database.engine.connect() as connection:
        assert total(connection) == (45, False)
        connection.rollback()
        repeat(connection, request.param)
        yield connection


def total(connection, sql=TOTAL):
    """Also says whether the kernels ran ahead."""
    value, report = connection.exec_driver_sql(sql).scalar(), last_report(connection)
    assert report.route == "device"
    return value, "check" in report.timings


def wrapped_total(wrapped):
    [(value,)], report = wrapped.execute(TOTAL).fetchall(), last_report(wrapped)
    assert report.route == "device"
    return value, "check" in report.timings


def repeat(connection, times):
    for _ in range(times):
        assert total(connection) == (45, True)
        connection.rollback()


def test_the_caller_may_drop_the_prepared_check(connection):
    for _ in range(2):
        repeat(connection, 6)
        assert connection.exec_driver_sql(PREPARED).scalar() == 1
        connection.exec_driver_sql("DEALLOCATE strom_sqla_check")
        connection.rollback()
        assert total(connection)[0] == 45
        connection.rollback()


@pytest.mark.parametrize("begun_by", [None, "wrapped", "raw"])
def test_so_may_the_owner_of_a_wrapped_connection_and_keep_its_writes(tmp_path, monkeypatch, begun_by):
    monkeypatch.setattr(prepared, "_SHORT_SECONDS", 1000)
    with duckdb.connect(tmp_path / "t.duckdb") as raw:
        raw.execute("CREATE TABLE t AS SELECT range AS n FROM range(10)")
        wrapped = dbapi.wrap(raw, strom_mode="always")
        assert [wrapped_total(wrapped) for _ in range(8)][3:] == [(45, True)] * 5
        assert raw.execute(PREPARED).fetchall() == [(settings.VERSION < (2, 0),)]
        assert [wrapped_total(wrapped) for _ in range(8)][-1] == (45, True)
        if begun_by:
            {"wrapped": wrapped, "raw": raw}[begun_by].begin()
        raw.execute("DEALLOCATE strom_sqla_check; INSERT INTO t VALUES (100)")
        assert wrapped_total(wrapped) == (145, False)
        raw.commit()
        assert raw.execute(TOTAL).fetchall() == [(145,)]


def test_another_connections_setting_is_seen(connection, duckdb_database):
    sql = "SELECT sum(n / 2) FROM t"
    for _ in range(3):
        assert total(connection, sql)[0] == 22.5
        connection.rollback()
    duckdb_database.run("SET GLOBAL integer_division = true")
    assert total(connection, sql) == (20, False)


def test_the_transaction_keeps_the_snapshot_that_was_answered_from(connection, duckdb_database):
    assert total(connection, TOTAL.replace("0", "7")) == (17, True)
    duckdb_database.run("INSERT INTO t VALUES (100)")
    assert connection.exec_driver_sql(TOTAL, execution_options={"strom_accelerate": False}).scalar() == 45
    connection.rollback()
    assert total(connection) == (145, False)


@pytest.mark.parametrize(
    ("is_own", "change"),
    [
        (False, "INSERT INTO t VALUES (100)"),
        (False, "CREATE OR REPLACE TABLE t AS SELECT CAST(145 AS BIGINT) AS n"),
        (True, "INSERT INTO t VALUES (100)"),
        (True, "CREATE TEMP TABLE t AS SELECT CAST(145 AS BIGINT) AS n"),
    ],
)
def test_a_change_that_only_the_check_finds_drops_their_result(
    connection, duckdb_database, monkeypatch, is_own, change
):
    guesses = []
    monkeypatch.setattr(Observer, "seems_to_have", lambda *_: guesses.append(1) or True)
    (connection.exec_driver_sql if is_own else duckdb_database.run)(change)
    assert total(connection) == (145, False) and guesses


def test_without_a_transaction_the_check_is_one_statement(connection):
    number = "SELECT current_query_id()"
    repeat(connection.execution_options(isolation_level="AUTOCOMMIT"), 6)
    first = connection.exec_driver_sql(number).scalar()
    assert total(connection) == (45, True)
    assert connection.exec_driver_sql(number).scalar() == first + 2


@pytest.mark.parametrize("change", [["INSERT INTO t VALUES (100)"], ["UPDATE t SET n = 109 WHERE n = 9", "CHECKPOINT"]])
def test_that_statement_finds_a_commit(connection, duckdb_database, monkeypatch, change):
    repeat(connection.execution_options(isolation_level="AUTOCOMMIT"), 2)
    monkeypatch.setattr(Observer, "seems_to_have", lambda *_: True)
    for sql in change:
        duckdb_database.run(sql)
    assert total(connection) == (145, False)
    assert total(connection) == (145, True)


@pytest.mark.parametrize("runs", [3, 8])
@pytest.mark.parametrize("in_memory", [False, True])
def test_and_a_transaction_that_was_begun_unseen(tmp_path, monkeypatch, in_memory, runs):
    monkeypatch.setattr(prepared, "_SHORT_SECONDS", 1000)
    with duckdb.connect(":memory:" if in_memory else tmp_path / "t.duckdb") as raw:
        raw.execute("CREATE TABLE t AS SELECT range AS n FROM range(10)")
        wrapped = dbapi.wrap(raw, strom_mode="always")
        assert [wrapped_total(wrapped) for _ in range(runs)][-1] == (45, True)
        raw.execute("BEGIN; INSERT INTO t VALUES (100)")
        assert [wrapped_total(wrapped), wrapped_total(wrapped)] == [(145, False)] * 2
        wrapped.rollback()
        assert wrapped_total(wrapped)[0] == 45


def test_threads_do_not_make_each_other_read_the_settings(duckdb_database, monkeypatch):
    monkeypatch.setattr(instance, "_TURN_SECONDS", 100)
    duckdb_database.run("CREATE TABLE t AS SELECT range AS n FROM range(10)")

    def ask(connection):
        for _ in range(10):
            assert total(connection)[0] == 45
            connection.rollback()

    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        connections = [stack.enter_context(duckdb_database.engine.connect()) for _ in range(4)]
        list(map(ask, connections * 2))
        monkeypatch.setattr(settings, "changed", lambda *_: pytest.fail("The settings were read."))
        list(threads.map(ask, connections))


def test_a_turn_that_is_held_up_is_left_behind(monkeypatch):
    monkeypatch.setattr(instance, "_TURN_SECONDS", 0.01)
    shared = instance.Instance()
    with ThreadPoolExecutor(1) as other:
        inner, _, _ = shared.count(lambda: other.submit(shared.count, lambda: "ran", True).result(10), True)
    assert inner == ("ran", 0, 2)
