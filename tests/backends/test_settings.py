"""A statement that is already known follows every change of a setting, or goes to the database."""

import os
import time

import duckdb
import pytest
import sqlalchemy

from strom_sqla.backends.duckdb import freshness
from tests.database import Failure, assert_declined, assert_same, compare

since_2 = pytest.mark.skipif(freshness.VERSION < (2, 0), reason="DuckDB 1.5 lacks the setting")


@pytest.fixture
def connection(database):
    database.run(
        "CREATE TABLE t (a integer, s text, z timestamptz)",
        "INSERT INTO t VALUES (7, 'abc', '2024-01-01 00:00:00+00'), (0, 'b', NULL)",
        "CREATE VIEW v AS SELECT a FROM t",
    )
    with database.engine.connect() as opened:
        yield opened


def on(backend, *cases):
    return [pytest.param(backend, *case[:2], marks=case[2:], id=case[0].split()[0]) for case in cases]


@pytest.mark.parametrize(
    ("database", "setting", "query"),
    on(
        "duckdb",
        ("integer_division = true", "SELECT format('{}', a / 2) FROM t"),
        ("regex_match_operator_semantics = 'full'", "SELECT count(*) FROM t WHERE s ~ 'b'", since_2),
    )
    + on("postgresql", ("timezone_abbreviations = 'India'", "SELECT z AT TIME ZONE 'IST' FROM t")),
    indirect=["database"],
)
def test_the_device_follows(connection, setting, query):
    before = assert_same(connection, query)
    connection.exec_driver_sql(f"SET {setting}")
    assert assert_same(connection, query) != before


@pytest.mark.parametrize(
    ("database", "setting", "query"),
    on(
        "duckdb",
        ("preserve_identifier_case = false", "SELECT sum(a) AS Total FROM t"),
        ("max_execution_time = 60000", "SELECT sum(a) FROM t", since_2),
        ("error_on_division_by_zero = false", "SELECT 1 / a FROM t", since_2),
        ("immediate_transaction_mode = true", "SELECT sum(a) FROM t"),
    )
    + on(
        "postgresql",
        ("gin_fuzzy_search_limit = 1", "SELECT sum(a) FROM t"),
        ("backslash_quote = off", "SELECT count(*) FROM t WHERE s = E'a'"),
    ),
    indirect=["database"],
)
def test_the_database_answers(connection, setting, query):
    assert_same(connection, query)
    connection.exec_driver_sql(f"SET {setting}")
    assert_declined(connection, query, f"setting {setting.split()[0]}")
    connection.exec_driver_sql(f"RESET {setting.split()[0]}")
    assert_same(connection, query)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_time_zone_is_followed_after_a_check_has_failed(database, connection):
    query = "SELECT max(z::timestamp) FROM t"
    database.run("CREATE TABLE u (a int); CREATE TABLE w (a int)")
    connection.execution_options(isolation_level="REPEATABLE READ").exec_driver_sql("SET TimeZone = 'Asia/Tokyo'")
    before = assert_same(connection, query)
    with connection.begin_nested() as savepoint:
        assert_same(connection, "SELECT sum(a) FROM u")
        savepoint.rollback()  # which gives up the table's lock
    database.run("ALTER TABLE u RENAME TO old; ALTER TABLE w RENAME TO u")
    assert_declined(connection, "SELECT sum(a) FROM u", "replaced")
    connection.exec_driver_sql("SET TimeZone = 'Asia/Kolkata'")
    assert assert_same(connection, query) != before


@since_2
def test_duckdbs_time_limit_stops_a_statement(duckdb_database):
    duckdb_database.run("CREATE TABLE t AS SELECT range AS a FROM range(40000)")
    with duckdb_database.engine.connect() as connection:
        connection.exec_driver_sql("SET max_execution_time = 200")
        with pytest.raises(sqlalchemy.exc.DBAPIError) as raised:
            connection.exec_driver_sql("SELECT count(*) FROM t x, t y WHERE (x.a * y.a) % 7 = 3").all()
    assert isinstance(raised.value.orig, duckdb.InterruptException)


def test_views_that_the_session_forbids(postgres_server, postgres_database):
    if postgres_server.version < 15:
        pytest.skip("Early releases of PostgreSQL 14 lack the setting")
    postgres_database.run("CREATE TABLE t AS SELECT 1 AS a", "CREATE VIEW v AS SELECT a FROM t")
    with postgres_database.engine.connect() as connection:
        assert_same(connection, "SELECT sum(a) FROM v")
        connection.exec_driver_sql("SET restrict_nonsystem_relation_kind = 'view'")
        connection.commit()
        assert isinstance(compare(connection, "SELECT sum(a) FROM v")[0], Failure)


def test_files_that_another_connection_forbids(duckdb_database, tmp_path):
    path = tmp_path / "f.parquet"
    duckdb_database.run(f"COPY (SELECT 1 AS a) TO '{path}'")
    os.utime(path, (time.time() - 10,) * 2)
    query = f"SELECT sum(a) FROM read_parquet('{path}')"
    assert_same(duckdb_database, query)
    duckdb_database.run("SET enable_external_access = false")
    assert compare(duckdb_database, query)[0].driver_error is duckdb.PermissionException


@pytest.mark.parametrize(
    ("database", "setting"),
    [
        *(("duckdb", each) for each in ("threads = 1", "memory_limit = '1GB'", "enable_progress_bar = true")),
        *(("postgresql", each) for each in ("work_mem = '9MB'", "application_name = 'x'", "bytea_output = escape")),
    ],
    indirect=["database"],
)
def test_a_harmless_setting_keeps_the_device(connection, setting):
    connection.exec_driver_sql(f"SET {setting}")
    assert_same(connection, "SELECT sum(a) FROM t")
