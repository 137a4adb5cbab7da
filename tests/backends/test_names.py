"""A name means what it means to the session, and what cannot be proved so is declined."""

import os
import time

import duckdb
import pytest

from strom_sqla import store
from strom_sqla.backends.postgresql import catalog
from strom_sqla.device import DeviceChoice, open_device
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import View
from strom_sqla.plan.types import Kind
from tests.backends.reading import decode, load
from tests.database import assert_declined, assert_same


def ask(client, method, *arguments):
    with client.session.statement() as context:
        return getattr(context.catalog(), method)(*arguments)


@pytest.mark.parametrize("path", ["SET search_path = ''", "SET search_path = 's'", "USE other", "USE other.s"])
def test_duckdb_names(connect_duckdb, path):
    client = connect_duckdb(":memory:")
    client.run("ATTACH ':memory:' AS other; CREATE SCHEMA s; CREATE SCHEMA other.s")
    for place in ("memory.main", "memory.s", "other.main", "other.s"):
        client.run(f"CREATE TABLE {place}.t AS SELECT '{place}' AS a")
    client.run(path)
    for _ in range(2):
        for name in ("T", "main.t", "S.t", "other.t", "memory.t", "Memory.s.t"):
            assert load(client.session, name).column()[0].decode() == client.run(f"FROM {name}")[0][0], name
        client.run("CREATE OR REPLACE TEMP TABLE t AS SELECT 'temp' AS a")


def test_duckdb_columns_that_cannot_be_read(connect_duckdb):
    client = connect_duckdb(":memory:")
    client.run("""CREATE TABLE "t(," ("COLLATE" TEXT DEFAULT ', COLLATE', n DECIMAL(9, 2), c TEXT COLLATE NOCASE,
        g AS (n + 1), j JSON, l INT[], i INT, PRIMARY KEY (n, i))""")
    readable = [column.name for column in ask(client, "relation", ("t(,",), False).columns if not column.type.name]
    assert readable == ["COLLATE", "n", "i"]


def test_duckdb_views(connect_duckdb):
    client = connect_duckdb(":memory:")
    client.run("""CREATE TABLE t (a INT, b INT); CREATE VIEW "v AS w" ("x AS y") AS SELECT a, b FROM t""")
    assert ask(client, "relation", ("v AS w",), False) == View("v AS w", "SELECT a, b FROM t", ("x AS y", "b"))
    client.run("CREATE SCHEMA s; CREATE TABLE s.t (a INT); CREATE VIEW s.v AS SELECT 'é' FROM t, t AS u")
    qualified = """SELECT 'é' FROM "memory"."s".t, "memory"."s".t AS u"""
    assert ask(client, "relation", ("s", "v"), False).sql.replace(" ,", ",") == qualified
    client.run("CREATE TEMP TABLE t (a INT)")
    with pytest.raises(Declined, match="another table"):
        ask(client, "relation", ("s", "v"), False)


def test_duckdb_macros_shadow(connect_duckdb):
    client = connect_duckdb(":memory:")
    assert ask(client, "is_builtin", "abs")
    client.run("CREATE MACRO ABS(x) AS 1")
    assert not ask(client, "is_builtin", "abs")


@pytest.mark.parametrize("sql", ["SELECT nothing FROM t", "SELECT * FROM nothing", "SELECT a FROM t WHERE"])
def test_an_invalid_statement_leaves_duckdbs_transaction_alive(connect_duckdb, sql):
    client = connect_duckdb(":memory:")
    client.connection.begin()
    client.run("CREATE TABLE t AS SELECT 1 AS a")
    with client.session.statement() as context, pytest.raises(Declined):
        context.describe(sql, None)
    with pytest.raises(Declined):
        ask(client, "named_type", ("nothing",))
    assert client.run("FROM t") == [(1,)]


@pytest.mark.parametrize(("extension", "function"), [("parquet", "read_parquet"), ("csv", "read_csv")])
def test_files_are_read_again_when_they_change(connect_duckdb, tmp_path, extension, function):
    client = connect_duckdb(":memory:")
    call = f"{function}(['{tmp_path}/*.{extension}'])"

    def write(name, select, age=10):
        with duckdb.connect() as writer:
            writer.execute(f"COPY ({select}) TO '{tmp_path}/{name}.{extension}'")
        os.utime(tmp_path / f"{name}.{extension}", (time.time() - age,) * 2)

    def read():
        with client.session.statement() as context:
            catalog = context.catalog()
            table = catalog.file(call)
            snapshot = context.check(catalog.assumptions(), f"FROM {call}", None)
            version = store.tables.load(snapshot, store.DeviceStorage(open_device(DeviceChoice())), {table: [0]})[table]
        assert decode(version, 0) == [row[0] for row in client.run(f"FROM {call}")]
        return version

    for name, select in [("a", "SELECT 1 AS a"), ("a", "SELECT 2 AS a"), ("b", "SELECT 3 AS a")]:
        write(name, select)
        assert read() is read()
    write("b", "SELECT 4 AS a", age=-60)
    assert read() is not read()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("read_csv('a' || '.csv')", "computed"),
        ("read_csv('a.csv', ignore_errors = true)", "skip rows"),
        ("read_json('a.json')", "not supported"),
        ("read_parquet('missing.parquet')", "No file"),
        ("read_parquet('~/a.parquet')", "home folder"),
    ],
)
def test_files_that_cannot_be_followed(connect_duckdb, call, reason):
    with pytest.raises(Declined, match=reason):
        ask(connect_duckdb(":memory:"), "file", call)


def test_postgresql_names(connect_postgres):
    client = connect_postgres()
    client.run("""
        CREATE COLLATION fold (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TYPE grade AS ENUM ('low', 'high'); ALTER TYPE grade ADD VALUE 'mid' BEFORE 'high';
        CREATE DOMAIN mark AS grade;
        CREATE TABLE "T'%s" (gone int, g mark, f text COLLATE fold, j jsonb, v varchar(3));
        ALTER TABLE "T'%s" DROP gone;
        CREATE FUNCTION abs(text) RETURNS int RETURN 1;
    """)
    g, f, j, v = (column.type for column in ask(client, "relation", ("public", "T'%s"), False).columns)
    assert (g.labels, f.kind, j.is_opaque, v.length) == (("low", "mid", "high"), Kind.UNSUPPORTED, True, 3)
    assert ask(client, "named_type", ("grade",)) == g
    assert (ask(client, "is_builtin", "abs"), ask(client, "is_builtin", "sum")) == (False, True)
    for name, reason in [("t'%s", "not a table"), ("pg_class", "system")]:
        with pytest.raises(Declined, match=reason):
            ask(client, "relation", (name,), False)


@pytest.mark.parametrize("is_open", [False, True])
def test_an_invalid_statement_leaves_postgresqls_transaction_alive(connect_postgres, is_open):
    client = connect_postgres(autocommit=False)
    if is_open:
        client.run("CREATE TABLE t AS SELECT 1 AS a")
    with client.session.statement() as context, pytest.raises(Declined):
        context.describe("SELECT nothing", None)
    with pytest.raises(Declined):
        ask(client, "ask", "SELECT 1 / 0")
    assert client.run("SELECT a FROM t" if is_open else "SELECT 1") == [(1,)]


@pytest.mark.parametrize(("name", "function"), [("t", "pg_relation_size(m.oid)"), ("v", "pg_get_viewdef(c.oid)")])
def test_a_relation_that_is_dropped_as_it_is_looked_up(postgres_database, monkeypatch, name, function):
    postgres_database.run("CREATE TABLE t AS SELECT 1 AS i", "CREATE VIEW v AS SELECT i FROM t")
    monkeypatch.setattr(catalog, "_RELATION", catalog._RELATION.replace(function, f"{function.split('(')[0]}(0)"))
    assert_declined(postgres_database, f"SELECT sum(i) FROM {name}", "changed while")


@pytest.mark.parametrize(
    "source",
    [
        "three AS x(a, a)",
        "viewed AS x",
        "(SELECT a, b AS A, c AS a FROM three) AS x",
        "(SELECT a, b AS a_1, c AS a FROM three) AS x",
        "(SELECT a, b AS a, c AS a FROM three) AS x(z)",
        "(WITH w AS (SELECT a, b AS a, c AS a FROM three) SELECT * FROM w AS y(z)) AS x",
        "(SELECT * FROM three JOIN three AS again ON three.a < again.b) AS x",
    ],
)
def test_duckdb_numbers_a_sources_columns_of_one_name(duckdb_database, source):
    duckdb_database.run(
        "CREATE TABLE three AS SELECT 1 AS a, 2 AS b, 3 AS c",
        "CREATE VIEW viewed AS SELECT * FROM three AS x(a, a)",
        "CREATE TABLE five AS SELECT i AS a_1 FROM range(5) AS r(i)",
    )
    assert assert_same(duckdb_database, f"SELECT count(*) FROM {source} NATURAL JOIN five") == [(1,)]
    assert_same(duckdb_database, f"SELECT count(*) FROM five WHERE EXISTS (SELECT 1 FROM {source} WHERE a_1 = 2)")
