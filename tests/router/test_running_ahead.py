"""Kernels start before DuckDB has checked the snapshot, and count only if it then agrees."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from strom_sqla import last_report
from strom_sqla.backends.duckdb.freshness import VERSION, Observer
from strom_sqla.execution import prepared
from strom_sqla.router import ahead, routing

TOTAL = "SELECT sum(n) FROM t WHERE n > 0"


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


def repeat(connection, times):
    for _ in range(times):
        assert total(connection) == (45, True)
        connection.rollback()


def test_the_caller_may_drop_the_prepared_check(connection):
    listing = "SELECT count(*) FROM duckdb_prepared_statements() WHERE name = 'strom_sqla_check'"
    for _ in range(2):
        repeat(connection, 6)
        assert connection.exec_driver_sql(listing).scalar() == (VERSION >= (2, 0))
        connection.exec_driver_sql("DEALLOCATE strom_sqla_check")
        connection.rollback()
        assert total(connection)[0] == 45
        connection.rollback()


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


def test_only_a_statement_that_runs_ahead_takes_a_turn(connection, monkeypatch):
    taken = []
    monkeypatch.setattr(routing, "turn", lambda: taken.append(1) or ahead.turn())
    assert total(connection, "SELECT max(n) FROM t") == (9, False) and not taken
    assert total(connection) == (45, True) and taken


def test_brief_statements_take_turns_but_do_not_wait_for_ever(monkeypatch):
    turn, inside, ended = ahead._Turns(2), threading.Semaphore(0), threading.Event()

    def held_up():
        with turn():
            inside.release()
            return ended.wait(60)

    monkeypatch.setattr(ahead, "_PATIENCE_SECONDS", 60)
    with ThreadPoolExecutor(3) as threads:
        futures = [threads.submit(held_up) for _ in range(3)]
        assert [inside.acquire(timeout=seconds) for seconds in (60, 60, 0.2)] == [True, True, False]
        monkeypatch.setattr(ahead, "_PATIENCE_SECONDS", 0.01)
        with turn():
            assert not any(future.done() for future in futures)
        ended.set()
        assert all(future.result() for future in futures)
    assert turn._free.qsize() == 2
