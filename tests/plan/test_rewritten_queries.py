"""Queries that the optimizer rewrites, run on the device: the types and errors that random plans leave out."""

import pytest

import strom_sqla
from tests.database import assert_declined, assert_same, assert_same_error


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def tables(request, make_database):
    with make_database(request.param) as database:
        database.run(
            "CREATE TABLE t (id int, k int, s varchar, x float8, d decimal(9,2), doc json)",
            "INSERT INTO t VALUES (1, 1, 'a', 0.1, 1.50, '1'), (2, 1, 'b', 0.1, 2.25, '2'),"
            " (3, 1, NULL, 0.1, NULL, '3'),"
            " (4, 2, 'a', 1e9 + 1, 4.00, '4'), (5, 2, 'c', 1e9 + 3, 0.00, '5'), (6, NULL, 'c', NULL, 7.75, '6')",
            "CREATE TABLE u (k int, s varchar, w int)",
            "INSERT INTO u VALUES (1, 'a', 0), (1, NULL, 5), (2, 'c', 2), (9, 'z', 0), (NULL, 'b', 3)",
        )
        yield database


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, var_samp(x), var_pop(x), count(*) FROM t GROUP BY k",
        "SELECT k, percentile_cont(0.4) WITHIN GROUP (ORDER BY x), percentile_disc(0.5) WITHIN GROUP (ORDER BY s)"
        " FROM t GROUP BY ROLLUP (k)",
        "SELECT u.s, max(u.w), count(DISTINCT u.k), sum(DISTINCT w) FROM u JOIN t ON t.k = u.k GROUP BY u.s",
        "SELECT t.s, max(d), count(DISTINCT id) FROM t JOIN u ON t.k = u.k GROUP BY t.s",
        "SELECT t.s, max(d), count(id) FROM t JOIN u ON t.k = u.k GROUP BY t.s",
        "SELECT DISTINCT n FROM (SELECT count(*) OVER (PARTITION BY t.s) AS n FROM t JOIN u ON t.k = u.k) AS x",
        "SELECT w FROM u WHERE s IN (SELECT t.s FROM t JOIN u v ON t.k = v.k)",
        "WITH c AS (SELECT t.s FROM t JOIN u ON t.k = u.k) SELECT w FROM u WHERE s IN (SELECT s FROM c)"
        " AND EXISTS (SELECT 1 FROM c WHERE c.s <= u.s)",
        "WITH c AS (SELECT t.s FROM t JOIN u ON t.k = u.k) SELECT w, (SELECT count(*) FROM c) FROM u"
        " WHERE s IN (SELECT s FROM c)",
        "SELECT s, k, sum(d), count(d), min(x) FROM t GROUP BY CUBE (s, k)",
        "SELECT s, count(*), count(DISTINCT k) FROM t WHERE id > 9 GROUP BY GROUPING SETS ((s), (), ())",
        "SELECT t.s, d, u.s FROM t FULL JOIN u ON t.s = u.s AND w > 0",
        "SELECT id, s NOT IN (SELECT s FROM u WHERE u.k = t.k) FROM t",
        "SELECT id, (SELECT sum(w * d) FROM u WHERE u.s < t.s) FROM t",
        "SELECT id FROM t JOIN u ON t.s = u.s WHERE t.k = 2 AND u.k = t.k AND 10 % w = 0",
        "SELECT k FROM t GROUP BY k HAVING sum(x) = (SELECT max(n) FROM (SELECT sum(x) AS n FROM t GROUP BY k) g)",
        "SELECT k FROM t GROUP BY k HAVING avg(x) >= (SELECT avg(x) FROM t)",
        "SELECT id, s, sum(d), count(s) FROM (SELECT * FROM t) whole GROUP BY id, s",
    ],
)
def test_same_rows(tables, sql):
    rows = assert_same(tables, sql)
    assert rows


def test_grouping_before_a_left_join(tables):
    sql = "SELECT w, count(t.s), sum(d), max(t.s) FROM u LEFT JOIN t ON t.k = u.k GROUP BY w"
    assert_same(tables, sql)
    assert [operator.name for operator in strom_sqla.last_report(tables.engine).operators].count("aggregate") == 2


@pytest.mark.parametrize(("names", "is_by_id"), [("i", True), ("i / 2 * 2", False)])
def test_a_unique_text_is_grouped_by_its_rows_integer(postgres_database, names, is_by_id):
    postgres_database.run(
        f"CREATE TABLE buyers AS SELECT i AS id, 'buyer ' || {names} AS name FROM generate_series(1, 140000) AS i",
        "CREATE TABLE sales AS SELECT i * 7 % 150000 AS buyer, i % 3 AS k FROM generate_series(1, 200000) AS i",
    )
    sql = (
        "SELECT name, count(*), sum(k) FROM sales LEFT JOIN buyers ON id = buyer GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 9"
    )
    assert_same(postgres_database, sql)
    renamed = sql.replace("LEFT JOIN buyers", "JOIN (SELECT id, name FROM buyers) AS renamed")
    for inner in sql.replace("LEFT ", ""), renamed.replace("count(*), sum(k)", "max(k), min(k)"):
        assert_same(postgres_database, inner)
        assert ("any(" in strom_sqla.explain(postgres_database.engine, inner)) == is_by_id


def test_a_join_thins_each_branch_of_a_union(tables, monkeypatch):
    monkeypatch.setattr("strom_sqla.plan.passes.optimizations.reduce_builds._PIPELINE_COST", 0)
    sql = """SELECT n, w FROM (SELECT k, id AS n FROM t UNION ALL SELECT id, k FROM t UNION ALL SELECT w, k FROM u) AS x
        JOIN u ON u.k = x.k WHERE w = 2"""
    assert len(assert_same(tables, sql)) == 4
    assert [operator.name for operator in strom_sqla.last_report(tables.engine).operators].count("semi join") == 3


def test_equal_values_have_no_variance(tables):
    assert assert_same(tables, "SELECT var_samp(x) FROM t WHERE k = 1") == [(0.0,)]


def test_a_second_row_in_a_branch_not_taken_is_no_error(postgres_database):
    """DuckDB evaluates the subquery for every row."""
    postgres_database.run("CREATE TABLE t AS SELECT * FROM (VALUES (1, 5), (1, 6), (2, 7)) v (k, w)")
    rows = assert_same(postgres_database, "SELECT CASE WHEN k = 2 THEN (SELECT w FROM t u WHERE u.k = t.k) END FROM t")
    assert (7,) in rows


def test_postgresqls_row_not_in_and_numeric_scales(postgres_database):
    postgres_database.run("CREATE TABLE t AS SELECT * FROM (VALUES (1, 1.0), (2, 1.00), (NULL, 2), (3, NULL)) v (k, n)")
    rows = assert_same(postgres_database, "SELECT (k, n) NOT IN (SELECT k, n FROM t WHERE k <> 2) FROM t")
    assert {value for (value,) in rows} == {True, False, None}
    assert_declined(postgres_database, "SELECT (SELECT max(u.k * t.n) FROM t u) FROM t", "without a fixed scale")


def test_a_second_row_raises_the_databases_error(tables):
    assert_same_error(tables, "SELECT (SELECT w FROM u WHERE u.k = t.k) FROM t")


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT k FROM t GROUP BY k HAVING sum(x) = (SELECT sum(x) FROM t WHERE k = 2)", "float sums"),
        (
            "SELECT k FROM t WHERE id > 1 GROUP BY k"
            " HAVING sum(x) >= ALL (SELECT sum(x) FROM t WHERE id > 1 GROUP BY k)",
            "float sums",
        ),
        ("SELECT var_pop(DISTINCT x), avg(x) FROM t", "DISTINCT"),
    ],
)
def test_declined(tables, sql, reason):
    assert_declined(tables, sql, reason)
