"""Expressions that the database evaluates during a load."""

from unittest import mock

import pytest

import strom_sqla
from strom_sqla.backends.duckdb.snapshot import DuckDBSnapshot
from strom_sqla.backends.postgresql.snapshot import PostgresSnapshot
from strom_sqla.store import table_cache
from tests import documents
from tests.database import assert_declined, assert_same, assert_same_error, compare, load_computed

KINDS = "SELECT count(*) FROM docs WHERE (props->>'kind') = {}"
BANDED = "SELECT sum(banded(n)) FROM docs"


@pytest.fixture
def docs(database):
    return documents.create(database)


@pytest.fixture
def pg_docs(postgres_database):
    return documents.create(postgres_database)


@pytest.fixture
def loads(monkeypatch):
    """The columns that are read whole."""
    keys = []
    for snapshot in DuckDBSnapshot, PostgresSnapshot:

        def fetch(self, columns, *rest, fetch=snapshot.fetch):
            keys.extend(key for wanted in columns.values() for key in wanted)
            return fetch(self, columns, *rest)

        monkeypatch.setattr(snapshot, "fetch", fetch)
    return keys


def function(database, name, body, traits="IMMUTABLE"):
    if database.backend == "duckdb":
        database.run(f"CREATE OR REPLACE MACRO {name}(x) AS {body}")
    else:
        database.run(f"CREATE OR REPLACE FUNCTION {name}(x int) RETURNS int LANGUAGE sql {traits} AS $$SELECT {body}$$")


def test_a_column_serves_other_literals_follows_its_table_and_shows_none_of_them(docs, loads):
    counts = [assert_same(docs, KINDS.format(word))[0][0] for word in ("'a'", "'beta'")]
    docs.run("""INSERT INTO docs (id, props) VALUES (999, '{"kind": "a"}')""")
    assert assert_same(docs, KINDS.format("'a'")) == [(counts[0] + 1,)]
    assert len(loads) == 1
    [column] = strom_sqla.cache_info(docs.engine)
    assert (column.column,) == strom_sqla.last_report(docs.engine).computed == ("(props ->> ?)",)


def test_containment_serves_other_values_and_keys(pg_docs, loads):
    for test in """@> '{"n": 1}'""", """@> '{"n": 10.00}'""", """@> '{"n": "1"}'""", "? 'n'", "? 'deep'", "? ''":
        assert_same(pg_docs, f"SELECT count(*) FROM docs WHERE props {test}")
    assert len(loads) == 2


def test_a_replaced_function_gives_its_new_values_also_through_another(docs):
    function(docs, "inner_one", "x + 1")
    function(docs, "banded", "inner_one(x)")
    before = assert_same(docs, BANDED)
    function(docs, "inner_one", "x + 2")
    assert assert_same(docs, BANDED) != before


def test_a_column_of_a_replaced_function_is_not_carried_along_by_another_statement(docs):
    assert_same(docs, BANDED)
    function(docs, "banded", "x * 2")
    docs.run("INSERT INTO docs (id, n) VALUES (999, 5)")
    assert_same(docs, "SELECT sum(n) FROM docs")
    assert [column.column for column in strom_sqla.cache_info(docs.engine)] == ["n"]


def test_a_macros_new_default_counts(duckdb_database):
    documents.create(duckdb_database)
    for default in 2, 3:
        duckdb_database.run(f"CREATE OR REPLACE MACRO banded(x, y := {default}) AS x * y")
        assert_same(duckdb_database, BANDED)


def test_each_time_zone_has_its_own_values(docs):
    function = {"duckdb": "md5(strftime(made, '%c'))", "postgresql": "md5(to_char(made, 'HH12 AM TZ'))"}[docs.backend]
    with docs.engine.connect() as connection:
        found = []
        for zone in "UTC", "Asia/Kolkata":
            connection.exec_driver_sql(f"SET TimeZone = '{zone}'")
            connection.commit()
            load_computed(connection, query := f"SELECT sum(ascii({function})) FROM docs")
            found.append(assert_same(connection, query))
    assert found[0] != found[1]


def test_a_table_that_changes_after_the_check_gets_no_values_of_another_time_zone(pg_docs, monkeypatch):
    def fetch(*given, fetch=PostgresSnapshot.fetch):
        while writes:
            pg_docs.run(writes.pop())
        return fetch(*given)

    hours = "SELECT sum(ascii(md5(to_char(made, 'HH12 AM TZ')))) FROM docs"
    both, writes = "SELECT count(*), (SELECT count(*) FROM owners) FROM docs", []
    monkeypatch.setattr(PostgresSnapshot, "fetch", fetch)
    with pg_docs.engine.connect() as home, pg_docs.engine.connect() as abroad:
        abroad.exec_driver_sql("SET TimeZone = 'Asia/Kolkata'")
        assert_same(abroad, both)
        pg_docs.run("SELECT pg_current_xact_id()")
        assert_same(home, hours)
        writes.append("UPDATE docs SET n = n WHERE id < 9")
        assert_same(abroad, both)
        assert not writes
        assert_same(home, hours)


@pytest.mark.parametrize(
    "body",
    [
        "x + CAST(random() AS int) * 0",
        "x + (SELECT CAST(count(*) AS int) FROM owners)",
        "CAST(current_date - DATE '2020-01-01' AS int) + x",
    ],
)
def test_a_function_that_reads_more_than_its_row_is_no_column_whatever_it_claims(docs, body):
    function(docs, "banded", body)
    assert_declined(docs, BANDED, "banded")
    assert strom_sqla.cache_info(docs.engine) == []


def test_text_that_may_name_today_is_no_column(pg_docs):
    assert_declined(pg_docs, "SELECT count(*) FROM docs WHERE daterange('today', NULL) @> made::date", "daterange")
    assert_declined(pg_docs, "SELECT count(DISTINCT CAST(NULLIF(word, word) AS timetz)) FROM docs", "timetz")
    function(pg_docs, "banded", "x", "STABLE")
    assert_declined(pg_docs, BANDED, "banded")


def test_a_row_that_fails_raises_only_if_the_statement_reaches_it(docs):
    function(docs, "banded", "CAST(CAST(x AS text) || repeat('z', CAST(x = 12 AS int)) AS int)")
    assert_same_error(docs, BANDED)
    with docs.engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO owners (owner) VALUES (77)")
        rows, report = compare(connection, "SELECT sum(CASE WHEN n < 12 THEN banded(n) END) FROM docs")
        assert rows[0][0] and report.route == "database"
        assert connection.exec_driver_sql("SELECT max(owner) FROM owners").scalar() == 77


def test_a_new_row_that_fails_costs_other_statements_nothing(docs):
    function(docs, "banded", "CAST(CAST(x AS text) || repeat('z', CAST(x = 99 AS int)) AS int)")
    assert_same(docs, "SELECT sum(banded(n)), sum(k) FROM docs")
    docs.run("INSERT INTO docs (id, n, k) VALUES (999, 99, 1)")
    assert_same(docs, "SELECT sum(k) FROM docs")
    assert_same_error(docs, BANDED)


def test_malformed_json_gives_the_databases_error(docs):
    assert_same_error(docs, "SELECT count(CAST(word AS json)->>'a') FROM docs")


def test_an_outer_join_gives_an_expression_its_value_for_a_missing_row(docs):
    function(docs, "banded", "coalesce(x, 100)")
    statement = "SELECT sum({}) FROM docs LEFT JOIN owners o USING (owner)"
    assert compare(docs, statement.format("banded(o.owner)"))[1].computed == ()
    assert_same(docs, statement.format("length(settings->>'kind')"))


def test_a_view_is_not_stopped_by_an_output_that_nobody_reads(docs):
    docs.run("CREATE VIEW pairs AS SELECT k, to_json(tz || word) AS pair FROM docs JOIN owners USING (owner)")
    assert_same(docs, "SELECT sum(k) FROM pairs")
    assert_declined(docs, "SELECT count(pair) FROM pairs", "to_json")


def test_a_table_keeps_only_its_newest_computed_columns(docs):
    with mock.patch.object(table_cache, "MOST_COMPUTED", 2):
        for key in documents.KEYS:
            assert_same(docs, f"SELECT count(props->>'{key}') FROM docs")
    assert len(strom_sqla.cache_info(docs.engine)) == 2


def test_a_python_function_is_no_column(duckdb_database):
    documents.create(duckdb_database)
    with duckdb_database.engine.connect() as connection:
        connection.connection.driver_connection.create_function("twice", lambda x: 2 * x, ["INTEGER"], "INTEGER")
        assert_declined(connection, "SELECT sum(twice(n)) FROM docs", "twice")
