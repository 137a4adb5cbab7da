"""On DuckDB, a write that names its table leaves the columns of the others valid, and they are not scanned."""

from contextlib import nullcontext

import duckdb
import pytest
import sqlalchemy

import strom_sqla
from strom_sqla import dbapi
from strom_sqla.backends.duckdb import listing
from strom_sqla.backends.duckdb.connection.effects import DEFINITIONS, written_tables
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.backends.duckdb.estimates import DuckDBEstimator
from strom_sqla.backends.duckdb.snapshot import DuckDBSnapshot
from tests.backends.totals import CREATE, ROWS, TOTALS
from tests.database import assert_same, compare

OTHERS = (
    "CREATE TABLE other AS SELECT * FROM t WHERE id < 9",
    "/* a note */ INSERT INTO main.other VALUES (1, 2, 'update t')",
    'UPDATE "Other" SET amount = 1 FROM t WHERE t.id = "Other".id',
    "ALTER TABLE other RENAME TO last",
    "CREATE OR REPLACE VIEW seen AS FROM t",
    "DROP TABLE IF EXISTS last CASCADE;",
)
OWN = (
    "UPDATE T SET amount = amount + 1 WHERE id = 7",
    "CREATE TABLE u AS SELECT id, amount + 1 amount, kind FROM t|ALTER TABLE t RENAME TO v|ALTER TABLE u RENAME TO t",
    "CREATE TABLE a (n int); DELETE FROM t WHERE id = 8",
    "PREPARE p AS DELETE FROM t WHERE id = 9|EXECUTE p",
)
NULL_ROW = "INSERT INTO t VALUES (0, NULL, NULL)"


@pytest.fixture(params=["file", "memory", "shared memory"])
def url(request, tmp_path):
    places = {"file": tmp_path / "data.duckdb", "memory": ":memory:", "shared memory": f":memory:{tmp_path.name}"}
    return f"duckdb:///{places[request.param]}"


@pytest.fixture
def connection(url):
    engine = sqlalchemy.create_engine(url, strom_mode="always")
    with engine.connect() as made:
        made.exec_driver_sql(CREATE)
        made.commit()
        for _ in range(2):  # Shared memory has a token from the second on.
            assert_same(made, TOTALS)
            made.commit()
        yield made
    strom_sqla.clear_cache(engine)
    engine.dispose()


@pytest.fixture
def fetches(monkeypatch):
    made = []
    monkeypatch.setattr(
        DuckDBSnapshot, "fetch", lambda *given, fetch=DuckDBSnapshot.fetch: made.append(1) or fetch(*given)
    )
    return made


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ('insert or replace into "a""b"."C d"(x) values (1) on conflict do update set x = 2', {"c d"}),
        ("MERGE INTO db . main . t USING u ON true WHEN MATCHED THEN DELETE", {"t"}),
        ('update"É" set a = 1', {"É"}),
        ("COPY t FROM 'f.csv'", {"t"}),
        ("COPY (FROM t) TO 'f.csv'", set()),
        ("ALTER TABLE a RENAME TO b", {"a", "b", DEFINITIONS}),
        ("/* insert */ CREATE MACRO f(x) AS x", {DEFINITIONS}),
        ("ALTER TABLE a RENAME TO 'b'", None),
        ("DROP TABLE a, b", None),
        ("INSERT INTO 't' VALUES (1)", None),
        ("INSERT INTO a.'t' VALUES (1)", None),
        ("INSERT INTO a$b VALUES (1)", None),
        ("UPDATE ONLY t SET a = 1", None),
        ("COPY FROM DATABASE a TO b", None),
        ("INSERT INTO a WITH gone AS (DELETE FROM t RETURNING *) FROM gone", None),
        ("CREATE TABLE a AS FROM dbgen(sf = 1)", None),
        ("DROP SCHEMA s CASCADE", None),
    ],
)
def test_which_tables_a_text_names(statement, names):
    assert written_tables(statement) == names


def test_committed_writes_to_other_tables(connection, fetches):
    for write in OTHERS:
        connection.exec_driver_sql(write)
        connection.commit()
        assert_same(connection, TOTALS)
        connection.commit()
        assert not fetches, write


def test_a_transaction_that_has_written_to_other_tables(connection, fetches):
    assert_same(connection, TOTALS)
    for write in OTHERS[:3]:
        connection.exec_driver_sql(write)
        assert_same(connection, TOTALS)
    assert not fetches
    for _ in range(2):
        connection.exec_driver_sql("DELETE FROM other WHERE id = (SELECT max(id) FROM other)")
        assert_same(connection, "SELECT sum(id) FROM other")


@pytest.mark.parametrize("commits", [True, False])
def test_writes_to_the_table_itself_are_seen(connection, commits):
    for writes in OWN:
        before = assert_same(connection, TOTALS)
        for write in writes.split("|"):
            connection.exec_driver_sql(write)
        assert assert_same(connection, TOTALS) != before
        connection.commit() if commits else connection.rollback()
        assert (assert_same(connection, TOTALS) != before) == commits


@pytest.mark.parametrize("commits", [True, False])
def test_writes_of_rows_leave_names_and_functions_known(connection, monkeypatch, commits):
    before = assert_same(connection, TOTALS)
    monkeypatch.setattr(listing, "Listing", lambda: pytest.fail("The catalog was listed again."))
    monkeypatch.setattr(settings, "watched_names", lambda _: pytest.fail("The settings were listed again."))
    for write in OWN[0], "INSERT INTO t SELECT -id, amount, kind FROM t", "DELETE FROM t WHERE id = 1":
        connection.exec_driver_sql(write)
        if commits:
            connection.commit()
        assert before != (before := assert_same(connection, TOTALS))


def test_but_not_the_numbers_of_rows(connection, monkeypatch):
    seen, rows = [], DuckDBEstimator.rows
    monkeypatch.setattr(DuckDBEstimator, "rows", lambda *given: seen.append(rows(*given)) or seen[-1])
    connection.exec_driver_sql("INSERT INTO t SELECT -id, amount, kind FROM t")
    connection.commit()
    strom_sqla.clear_cache(connection.engine)
    assert_same(connection, TOTALS)
    assert set(seen) == {2 * ROWS}


@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize(
    "definition",
    [
        "CREATE MACRO abs(x) AS x + 1",
        "CREATE TEMP MACRO abs(x) AS x + 1",
        "CREATE OR REPLACE VIEW v AS FROM t WHERE id > 5",
        "CREATE TEMP VIEW v AS FROM t WHERE id > 5",
    ],
)
def test_a_definition_among_writes_of_rows_is_seen(connection, url, definition, commits):
    query = "SELECT sum(abs(amount)) FROM v"

    def is_seen(reader):
        rows, report = compare(reader, query)
        # A macro needs a computed column, which DuckDB 1.5 gives only to a transaction's first statement.
        stays = rows != before and "MACRO" in definition and VERSION < (2, 0)
        assert report.route == ("database" if stays else "device")
        return rows != before

    connection.exec_driver_sql("CREATE VIEW v AS FROM t")
    connection.commit()
    with connection.engine.connect() if url != "duckdb:///:memory:" else nullcontext(connection) as other:
        before = assert_same(other, query)
        other.commit()
        assert not is_seen(connection)
        for write in NULL_ROW, definition, NULL_ROW:
            connection.exec_driver_sql(write)
        assert is_seen(connection)
        connection.commit() if commits else connection.rollback()
        connection.exec_driver_sql(NULL_ROW)
        connection.commit()
        assert is_seen(connection) == commits
        assert is_seen(other) == (commits and (other is connection or "TEMP" not in definition))


@pytest.mark.skipif(VERSION < (2, 0), reason="Triggers came with DuckDB 2.0.")
def test_a_trigger_can_write_to_any_table(connection):
    connection.exec_driver_sql(OTHERS[0])
    connection.exec_driver_sql(
        "CREATE TRIGGER x AFTER INSERT ON other FOR EACH STATEMENT DELETE FROM t WHERE id = (SELECT min(id) FROM t)"
    )
    connection.commit()
    before = assert_same(connection, TOTALS)
    connection.exec_driver_sql(OTHERS[1])
    assert assert_same(connection, TOTALS) != before
    connection.commit()
    assert assert_same(connection, TOTALS) != before


@pytest.mark.parametrize("url", ["file", "shared memory"], indirect=True)
@pytest.mark.parametrize("is_open_before", [True, False])
def test_another_connections_write_meanwhile_is_seen(connection, url, is_open_before):
    before, other = assert_same(connection, TOTALS), sqlalchemy.create_engine(url)
    connection.commit()
    if is_open_before:
        other.connect().close()
    connection.exec_driver_sql(OTHERS[0])
    with other.begin() as writer:
        writer.exec_driver_sql(OWN[0])
    other.dispose()
    connection.commit()
    assert compare(connection, TOTALS)[0] != before


@pytest.mark.parametrize("name", [":memory:", "data.duckdb"])
def test_a_notebook_that_commits_each_statement(tmp_path, fetches, name):
    with dbapi.wrap(duckdb.connect(name if ":" in name else tmp_path / name), strom_mode="always") as notebook:
        notebook.execute(CREATE)
        expected = notebook.execute(TOTALS).fetchall()
        fetches.clear()
        for write in OTHERS:
            notebook.execute(write)
            assert notebook.execute(TOTALS).fetchall() == expected
            assert strom_sqla.last_report(notebook).route == "device" and not fetches, write
        notebook.execute(OTHERS[0]).execute(OWN[0])
        assert notebook.execute(TOTALS).fetchall() != expected


def test_rows_that_a_checkpoint_has_renumbered_are_not_rechecked_by_their_old_numbers(tmp_path):
    engine = sqlalchemy.create_engine(f"duckdb:///{tmp_path}/data.duckdb", strom_mode="always")
    query = "SELECT count(*) FROM days WHERE day > DATE '2020-01-01' AND n > {}"
    with engine.connect() as connection:
        for write in (
            "CREATE TABLE days AS SELECT range AS n, CASE range WHEN 130000 THEN 'infinity'::DATE "
            "ELSE DATE '2000-01-01' END AS day FROM range(300000)",
            "DELETE FROM days WHERE n < 122880",
        ):
            connection.exec_driver_sql(write)
            connection.commit()
        connection.exec_driver_sql("SET checkpoint_threshold = '1 kB'")
        connection.commit()
        assert assert_same(connection, query.format(1)) == [(1,)]
        connection.exec_driver_sql("CREATE TABLE other AS FROM range(100000)")
        connection.commit()
        assert compare(connection, query.format(2))[0] == [(1,)]
        connection.commit()
        assert assert_same(connection, query.format(3)) == [(1,)]
    strom_sqla.clear_cache(engine)
    engine.dispose()


def test_a_write_past_the_wrapper_is_seen(tmp_path):
    with dbapi.wrap(native := duckdb.connect(tmp_path / "data.duckdb"), strom_mode="always") as notebook:
        notebook.execute(CREATE)
        before = notebook.execute(TOTALS).fetchall()
        native.begin().execute(OWN[0])
        notebook.execute(OTHERS[0]).commit()
        assert notebook.execute(TOTALS).fetchall() == native.execute(TOTALS).fetchall() != before
