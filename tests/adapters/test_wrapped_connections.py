"""A wrapped connection behaves as the driver's own does, and its queries take the device."""

import re
from pathlib import Path

import duckdb
import psycopg
import psycopg2.extras
import pytest

import strom_sqla

QUERY = "SELECT k, sum(i) AS total FROM t WHERE i > {} GROUP BY k ORDER BY k"


@pytest.fixture
def connect(database_by_driver):
    database_by_driver.run("CREATE TABLE t AS SELECT i, mod(i, 7) AS k FROM generate_series(1, 100) AS s(i)")
    plain, opened = database_by_driver.plain, []
    plain.dispose()

    def make():
        arguments, keywords = plain.dialect.create_connect_args(plain.url)
        is_duckdb = plain.dialect.name == "duckdb"
        opened.append(
            duckdb.connect(plain.url.database) if is_duckdb else plain.dialect.connect(*arguments, **keywords)
        )
        return opened[-1]

    make.query = QUERY.format("?" if plain.dialect.name == "duckdb" else "%s")
    yield make
    for connection in opened:
        connection.close()


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (duckdb.Error, psycopg.Error, psycopg2.Error) as error:
        return type(error)


def story(connection, query):
    """All that PEP 249 lets a program see."""
    cursor = connection.cursor()
    yield cursor.description, cursor.rowcount, outcome(cursor.fetchone)
    yield cursor.execute(query, [10]) is cursor
    yield [tuple(column) for column in cursor.description], cursor.rowcount
    yield cursor.fetchone(), cursor.fetchmany(), cursor.fetchmany(2), cursor.fetchall(), cursor.fetchall()
    yield cursor.fetchone()
    cursor.execute(query, [1000])
    yield cursor.fetchall(), cursor.rowcount
    cursor.execute("BEGIN") if hasattr(cursor, "begin") else None
    cursor.executemany(f"INSERT INTO t VALUES ({'?' if '?' in query else '%s'}, 0)", [[500], [600]])
    yield cursor.rowcount
    cursor.execute(query, [10])
    yield cursor.fetchall()
    getattr(cursor, "rollback", connection.rollback)()
    cursor.execute(query, [10])
    yield cursor.fetchmany(3)
    if not hasattr(cursor, "begin"):
        cursor.arraysize = 2
        yield cursor.fetchmany(), list(cursor), cursor.connection is connection
    yield outcome(cursor.execute, "SELECT nonesuch FROM t")
    connection.commit()
    cursor.close()
    yield outcome(cursor.fetchall), outcome(cursor.execute, query, [10])
    connection.close()
    yield outcome(connection.cursor)


def test_a_program_sees_what_the_driver_would_show(connect):
    expected = list(story(connect(), connect.query))
    wrapped = strom_sqla.dbapi.wrap(connect(), strom_mode="always", strom_verify=True)
    assert list(story(wrapped, connect.query)) == expected
    assert [report.route for report in strom_sqla.reports(wrapped) if report.sql == connect.query] == ["device"] * 4


def test_writes_through_the_original_connection_are_seen(connect):
    original = connect()
    wrapped = strom_sqla.dbapi.wrap(original, strom_mode="always")
    is_duckdb = hasattr(original, "begin")
    own, subject = (each if is_duckdb else each.cursor() for each in (original, wrapped))

    def count():
        subject.execute("SELECT count(*) FROM t WHERE k < 9")
        return subject.fetchone()[0], strom_sqla.last_report(wrapped).route

    assert count() == (100, "device")
    own.execute("BEGIN; " * is_duckdb + "DELETE FROM t WHERE i > 50")
    assert count() == (50, "device")
    original.rollback()
    assert count() == (100, "database" if is_duckdb else "device")  # It learns only now that the transaction ended.
    assert count() == (100, "device")


def test_the_drivers_own_ways_to_a_result_work(connect):
    wrapped = strom_sqla.dbapi.wrap(connect(), strom_mode="always")
    cursor = wrapped.cursor()
    for route in "device", "database":
        cursor.execute(connect.query, [0])
        assert strom_sqla.last_report(cursor).route == route
        if hasattr(cursor, "begin"):
            assert list(cursor.df()["k"]) == list(range(7))
        else:
            cursor.fetchone()
            cursor.scroll(2)
            assert cursor.fetchone()[0] == 3


@pytest.mark.parametrize("database_by_driver", ["postgresql", "psycopg2"], indirect=True)
def test_rows_of_the_users_own_kind_come_from_the_database(connect):
    wrapped = strom_sqla.dbapi.wrap(connect(), strom_mode="always")
    own = (
        {"row_factory": psycopg.rows.dict_row}
        if hasattr(wrapped, "pgconn")
        else {"cursor_factory": psycopg2.extras.RealDictCursor}
    )
    with wrapped, wrapped.cursor(**own) as cursor:
        cursor.execute(connect.query, [98])
        assert cursor.fetchone() == {"k": 1, "total": 99}
    assert "row factory" in strom_sqla.last_report(wrapped).reasons[0]


def test_a_duckdb_cursor_tells_a_count_from_rows():
    cursor = strom_sqla.dbapi.wrap(duckdb.connect()).cursor()
    assert cursor.execute('CREATE TABLE t ("Count" INTEGER)').description is None
    assert cursor.execute("INSERT INTO t VALUES (7), (8)").rowcount == 2
    assert cursor.execute("SELECT * FROM t").fetchall() == [(7,), (8,)]
    assert cursor.execute("DELETE FROM t RETURNING *").fetchall() == [(7,), (8,)]
    assert cursor.connection.execute("INSERT INTO t VALUES (9)").fetchall() == [(1,)]


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="not str"):
        strom_sqla.dbapi.wrap("shop.duckdb")
    with pytest.raises(ValueError, match="strom_mode"):
        strom_sqla.dbapi.wrap(duckdb.connect(), mode="always")


def test_the_manuals_example(capsys):
    exec(re.search(r"```python(.*?)```", (Path(__file__).parents[2] / "docs" / "dbapi.md").read_text(), re.S)[1], {})
    printed = capsys.readouterr().out
    assert f"[({sum(range(11, 1000))},)]" in printed and "route: device" in printed
