"""DuckDB's columns are served again exactly when the transaction would read the same rows."""

import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from strom_sqla.backends.duckdb import freshness
from strom_sqla.backends.duckdb.connection.effects import Effect, effect_of
from strom_sqla.backends.duckdb.connection.instance import CounterReading
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.errors import Declined
from tests.backends.reading import load

CREATE = "CREATE TABLE t AS SELECT range::INT AS a, -range::INT AS b FROM range(3)"
WRITES = [
    "INSERT INTO t VALUES (9, 9)",
    "UPDATE t SET a = a + 1",
    "DELETE FROM t WHERE a = 1",
    "TRUNCATE t",
    "ALTER TABLE t DROP COLUMN a",
    "CREATE OR REPLACE TABLE t AS SELECT 5 AS a, 6 AS b",
    "WITH n AS (SELECT 8, 8) INSERT INTO t FROM n",
    "SELECT 1; UPDATE t SET a = 4",
    "UPDATE t SET a = 7; CHECKPOINT",
]
numbers = itertools.count()


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.duckdb")


@pytest.fixture(params=["file", "memory"])
def name(request, path):
    return path if request.param == "file" else f":memory:shared{next(numbers)}"


def first_column(client, table="t"):
    return [row[0] for row in client.run(f"SELECT * FROM {table}")]


def assert_fresh(client, table="t"):
    loaded = load(client.session, table)
    assert loaded.column() == first_column(client, table)
    return loaded


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("writer", ["own", "watched", "unseen"])
def test_a_commit_is_seen(connect_duckdb, name, write, writer):
    client = connect_duckdb(name)
    client.run(CREATE)
    before = assert_fresh(client)
    assert load(client.session).version is before.version
    if writer == "unseen":
        with duckdb.connect(name) as other:
            other.execute(write)
    else:
        (client if writer == "own" else connect_duckdb(name)).run(write)
    after = assert_fresh(client)
    assert after.column() != before.column()
    assert load(client.session).version is after.version


def test_transactions_and_reads_keep_the_columns(connect_duckdb, name):
    client, other = connect_duckdb(name), connect_duckdb(name)
    client.run(CREATE)
    client.connection.begin()
    version = load(client.session).version
    for end in (client.connection.rollback, client.connection.commit):
        end()
        client.connection.begin()
        other.run("SELECT count(*) FROM t")
        client.run("SELECT 1")
        assert load(client.session).version is version
        assert load(other.session).version is version


def test_an_unseen_reader_of_the_file_evicts_nothing(connect_duckdb, path):
    client = connect_duckdb(path)
    client.run(CREATE)
    client.connection.begin()
    version = load(client.session).version
    with duckdb.connect(path) as other:
        other.execute("SELECT * FROM t").fetchall()
        assert load(client.session).version is version


def test_memory_that_an_unseen_connection_holds_open_is_private(connect_duckdb):
    client = connect_duckdb(":memory:")
    client.run(CREATE)
    with client.connection.cursor() as other:
        other.execute("BEGIN; UPDATE t SET a = 5")
        assert assert_fresh(client).reasons
        other.execute("COMMIT")
        assert assert_fresh(client).column() == [5, 5, 5]
    assert not assert_fresh(client).reasons


def test_two_unnamed_memory_databases_are_two(connect_duckdb):
    clients = connect_duckdb(":memory:"), connect_duckdb(":memory:")
    for number, client in enumerate(clients):
        client.run(f"CREATE TABLE t AS SELECT {number} AS a")
    assert [load(client.session).column() for client in clients] == [[0], [1]]


@pytest.mark.parametrize("read_first", [lambda client: load(client.session), first_column], ids=["device", "database"])
def test_a_transaction_keeps_its_snapshot(connect_duckdb, name, read_first):
    client, other = connect_duckdb(name), connect_duckdb(name)
    client.run(CREATE)
    load(client.session)
    client.connection.begin()
    read_first(client)
    other.run("UPDATE t SET a = 9, b = 9")
    assert load(other.session).column() == [9, 9, 9]
    assert assert_fresh(client).column() == [0, 1, 2]
    assert load(client.session, positions=[1]).column(1) == [0, -1, -2]
    assert load(other.session, positions=[1]).column(1) == [9, 9, 9]


@pytest.mark.parametrize("way", ["execute", "text", "relation", "raw"])
def test_uncommitted_writes_are_private(connect_duckdb, name, way):
    client = connect_duckdb(name, exclusive=way != "raw")
    client.run(CREATE)
    relation = client.connection.sql("SELECT 9, 9") if way == "relation" else None
    load(client.session)
    client.run("BEGIN") if way == "text" else client.connection.begin()
    for expected in ([0, 1, 2, 9], [0, 1, 2, 9, 9]):
        if way == "relation":
            relation.insert_into("t")
        else:
            (client.connection.raw if way == "raw" else client.connection).execute("INSERT INTO t VALUES (9, 9)")
        loaded = load(client.session)
        assert loaded.reasons and loaded.column() == expected
    client.connection.rollback()
    loaded = load(client.session)
    assert not loaded.reasons and loaded.column() == [0, 1, 2]


def test_a_later_column_joins_the_version(connect_duckdb, name):
    client = connect_duckdb(name)
    client.run(f"{CREATE}; DELETE FROM t WHERE a = 1; SET preserve_insertion_order = false; SET default_order = 'desc'")
    first, both = load(client.session).version, load(client.session, positions=[0, 1])
    assert both.version.id == first.id and both.version.columns[0] is first.columns[0]
    assert list(first.columns) == [0]
    assert (both.column(0), both.column(1)) == ([0, 2], [0, -2])


def test_temporary_tables_shadow_for_their_own_connection(connect_duckdb, name):
    client, other = connect_duckdb(name), connect_duckdb(name)
    client.run(CREATE)
    load(client.session)
    client.run("CREATE TEMP TABLE t AS SELECT 7 AS a")
    other.run("CREATE TEMP TABLE t AS SELECT 8 AS a")
    assert [assert_fresh(each).column() for each in (client, other)] == [[7], [8]]
    client.run("UPDATE t SET a = 6")
    assert assert_fresh(client).column() == [6]


def test_attached_files(connect_duckdb, name, tmp_path):
    client = connect_duckdb(name)
    for file in ("one", "two"):
        client.run(f"ATTACH '{tmp_path / file}.duckdb' AS extra; CREATE TABLE extra.t AS SELECT '{file}' AS a")
        client.connection.begin()
        loaded = load(client.session, "extra.t")
        client.connection.rollback()
        assert loaded.column() == [file.encode()]
        assert load(client.session, "extra.t").version is loaded.version
        with client.connection.cursor() as other:
            other.execute("UPDATE extra.t SET a = 'new'")
        assert load(client.session, "extra.t").column() == [b"new"]
        client.run("DETACH extra")


@pytest.mark.parametrize(("is_counted_early", "checks"), [(False, 2), (True, 2), (True, 8)])
def test_another_connection_replaces_the_only_database(
    connect_duckdb, path, tmp_path, monkeypatch, is_counted_early, checks
):
    monkeypatch.setattr(freshness, "monotonic", lambda: 1.0)
    for file, value in (path, 1), (tmp_path / "next.duckdb", 2):
        with duckdb.connect(file) as maker:
            maker.execute(f"CREATE TABLE t AS SELECT {value} AS a")
    client = connect_duckdb(path)
    for _ in range(checks):
        assert assert_fresh(client).column() == [1]
    if is_counted_early:  # as if the statement had taken its number before those checks
        monkeypatch.setattr(CounterReading, "is_quiet_since", lambda *_: True)
    with duckdb.connect(path) as other:
        other.execute(f"ATTACH OR REPLACE '{tmp_path}/next.duckdb' AS data")
    assert assert_fresh(client).column() == [2]


@pytest.mark.parametrize(("is_watched", "checks", "pause"), [(True, 2, 0), (False, 1, 0), (False, 5, 1)])
def test_a_change_that_was_under_way_at_the_last_check_is_seen(
    connect_duckdb, path, monkeypatch, is_watched, checks, pause
):
    client, seen = connect_duckdb(path), []
    monkeypatch.setattr(freshness, "monotonic", lambda: 1 + pause * (len(seen) == checks))
    other = connect_duckdb(path).connection if is_watched else duckdb.connect(path)

    def check():
        with client.session.statement() as context:
            seen.append(context.state().settings.get("integer_division"))

    def check_meanwhile() -> bool:
        with ThreadPoolExecutor(1) as thread:
            for _ in range(checks):
                thread.submit(check).result()
        return True

    other.create_function("slow_truth", check_meanwhile, side_effects=True)
    other.execute("SET GLOBAL integer_division = slow_truth()")
    check()
    other.close()
    assert seen == [*[None] * checks, "true"]


def test_a_database_without_a_log_is_private(connect_duckdb, path):
    client = connect_duckdb(":memory:")
    client.run(f"ATTACH '{path}' AS extra (RECOVERY_MODE no_wal_writes); USE extra; {CREATE}")
    for value in (5, 6):
        client.run(f"UPDATE t SET a = {value}")
        assert load(client.session).column() == [value] * 3


def test_a_file_is_compared_when_it_is_opened_again(connect_duckdb, path):
    def read():
        client = connect_duckdb(path, read_only=True)
        loaded = assert_fresh(client)
        client.connection.close()
        return loaded

    for value in (1, 2):
        with duckdb.connect(path) as writer:
            writer.execute(f"CREATE TABLE t AS SELECT {value} AS a")
        assert read().version is read().version
        os.remove(path)


def test_the_file_stays_locked(connect_duckdb, path):
    client = connect_duckdb(path)
    client.run(CREATE)
    load(client.session)
    opening = subprocess.run([sys.executable, "-c", f"import duckdb; duckdb.connect({path!r})"], capture_output=True)
    assert b"lock" in opening.stderr


def test_an_aborted_transaction_keeps_failing(connect_duckdb, name):
    client = connect_duckdb(name)
    client.run(CREATE)
    client.connection.begin()
    load(client.session)
    with pytest.raises(duckdb.Error):
        client.run("SELECT error('stop')")
    with pytest.raises(Declined):
        load(client.session)
    with pytest.raises(duckdb.TransactionException):
        client.run("SELECT 1")


def test_no_stale_answer_beside_a_busy_writer(connect_duckdb, name):
    client, writer = connect_duckdb(name), connect_duckdb(name)
    client.run(f"{CREATE}; SET checkpoint_threshold = '1KB'")
    stop = threading.Event()

    def write():
        for number in itertools.count():
            if stop.wait(0.002 * (number % 20)):
                return
            writer.run(f"BEGIN; UPDATE t SET a = a + 1; {'COMMIT' if number % 3 else 'ROLLBACK'}")

    thread = threading.Thread(target=write)
    thread.start()
    versions = []
    try:
        while len(versions) < 60 or len(set(versions)) in (1, len(versions)):
            client.connection.begin()
            versions.append(assert_fresh(client).version)
            client.connection.rollback()
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize(
    ("sql", "effect"),
    [
        ("/* note */ (select extract(year from d) FROM t WHERE s = 'a;b');\r\n", Effect.READ),
        ("-- note\nWITH c AS (SELECT 'update') FROM c, read_csv('a.csv')", Effect.READ),
        ("SET TimeZone = 'UTC'", Effect.SETTING),
        ("WITH u AS (UPDATE t SET a = 1 RETURNING a) SELECT * FROM u", Effect.WRITE),
        ("SELECT 1 /* ' */; DELETE FROM t /* ' */", Effect.WRITE),
        ("/* /* */ SELECT */ DELETE FROM t", Effect.WRITE),
        ("SELECT * FROM dbgen(sf = 1)", Effect.WRITE),
        ("EXPLAIN ANALYZE DELETE FROM t", Effect.WRITE),
        ("SELECT 1; COMMIT", Effect.CONTROL),
    ],
)
def test_effects(sql, effect):
    assert effect_of(sql) is effect


def test_rollbacks_end_as_on_duckdbs_own_connection():
    steps = {
        "begin": lambda connection: connection.begin(),
        "commit": lambda connection: connection.commit(),
        "rollback": lambda connection: connection.rollback(),
        "unseen begin": lambda connection: connection.execute("SELECT 1; BEGIN"),
        "write": lambda connection: connection.execute("INSERT INTO t VALUES (1, 1)"),
        "close": lambda connection: connection.close(),
    }

    def outcomes(connection, names):
        for name in "begin", "commit", *names, "rollback":
            try:
                steps[name](connection)
            except duckdb.Error as error:
                yield name, type(error), str(error), connection.description

    with duckdb.connect() as database:
        database.execute(CREATE)
        for names in itertools.product(steps, repeat=3):
            watched = WatchedConnection(database.cursor(), exclusive=True)
            assert list(outcomes(watched, names)) == list(outcomes(database.cursor(), names)), names
