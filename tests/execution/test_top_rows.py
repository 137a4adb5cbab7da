"""Rows that cannot rank among a partition's first are dropped before the sort."""

import pytest

import strom_sqla
from strom_sqla.codegen import tuning
from tests.database import assert_same, assert_same_error
from tests.hostile import thin_all_rankings

pytestmark = pytest.mark.parametrize(
    "tables", [("duckdb", "gpu", "usual"), ("postgresql", "cpu", "usual")], indirect=True, ids="-".join
)

QUERIES = {
    "ties and NULLs last": ("rank() OVER (PARTITION BY kind ORDER BY price DESC NULLS LAST)", "place <= 3"),
    "NULLs first": ("dense_rank() OVER (PARTITION BY hot ORDER BY day + item NULLS FIRST)", "4 > place"),
    "a second key": ("row_number() OVER (PARTITION BY flag ORDER BY ratio NULLS LAST, id DESC)", "place = 2"),
    "the partition's key first": ("rank() OVER (PARTITION BY hot ORDER BY hot, id DESC)", "place < 3"),
    "no partition": ("row_number() OVER (ORDER BY CAST(huge AS DECIMAL(38, 4)) DESC, id)", "place <= 5"),
}


@pytest.fixture(autouse=True)
def small_tables_too(monkeypatch):
    thin_all_rankings(monkeypatch)


def ranked(window, condition):
    return f"SELECT id, place FROM (SELECT id, {window} AS place FROM facts) AS ranked WHERE {condition}"


def sorted_share(tables, sql):
    assert assert_same(tables, sql)
    (window,) = (each for each in strom_sqla.last_report(tables.engine).operators if each.name == "window")
    return window.rows_in / 3001


@pytest.mark.parametrize("name", QUERIES)
def test_few_rows_are_sorted(tables, name):
    assert sorted_share(tables, ranked(*QUERIES[name])) < 0.2


def test_distinct_on_keeps_partitions_of_only_nulls_and_of_nan(tables):
    key = "CASE hot WHEN 2 THEN NULL WHEN 3 THEN CAST('NaN' AS FLOAT8) ELSE ratio END"
    assert sorted_share(tables, f"SELECT DISTINCT ON (hot) hot, id FROM facts ORDER BY hot, {key} NULLS LAST, id") < 0.3


def test_a_higher_limit_than_the_plan_was_made_for(tables):
    window = "row_number() OVER (PARTITION BY hot ORDER BY id DESC)"
    shares = [sorted_share(tables, ranked(window, f"place <= {limit}")) for limit in (3, 1, 4)]
    assert shares[0] == shares[1] < 0.1 and shares[2] == 1


def test_an_order_by_the_partitions_key_makes_all_its_rows_peers(tables):
    over = "OVER (PARTITION BY item ORDER BY item"
    assert assert_same(tables, f"SELECT id, rank() {over}), sum(id) {over}) FROM facts")
    assert assert_same(tables, f"SELECT id, count(*) {over} RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM facts")


def test_a_call_that_reads_later_rows_gets_them_all(tables):
    sql = """SELECT id, n FROM (
        SELECT id, row_number() OVER w AS place, lead(id, 50) OVER w AS n FROM facts
        WINDOW w AS (PARTITION BY hot ORDER BY id)
    ) AS ranked WHERE place <= 2"""
    assert sorted_share(tables, sql) == 1


@pytest.mark.parametrize(
    ("sql", "most_sorted"),
    [
        ("SELECT id, note FROM facts WHERE id > 5 ORDER BY price DESC NULLS LAST, note, id LIMIT 3 OFFSET 4", 0.1),
        ("SELECT id FROM facts ORDER BY ratio NULLS FIRST, id DESC LIMIT 9", 0.2),
        ("SELECT kind FROM facts ORDER BY kind LIMIT 5", 0.15),  # which all tie
        ("SELECT id / 3, sum(huge) FROM facts GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 4", 0.34),
        ("SELECT id FROM facts WHERE hot = 2 AND id < 30 ORDER BY day LIMIT 20", 0.01),
        ("SELECT id FROM facts ORDER BY id DESC LIMIT 1025", 1),
        ("SELECT note FROM facts ORDER BY note DESC NULLS LAST LIMIT 12", 0.05),
        ("SELECT id FROM facts ORDER BY note NULLS FIRST, id LIMIT 9", 0.05),  # which are all NULL
        ("SELECT id FROM facts ORDER BY note NULLS FIRST, id LIMIT 140", 0.3),
    ],
)
def test_a_sort_with_a_limit_gets_only_the_rows_within_a_cutoff(tables, monkeypatch, sql, most_sorted):
    monkeypatch.setattr(tuning, "CURRENT", tuning.Tuning(least_cut_rows=0, rows_per_sample=4))
    assert assert_same(tables, sql)
    (sort,) = (each for each in strom_sqla.last_report(tables.engine).operators if each.name == "sort")
    assert sort.rows_in <= most_sorted * 3001


def test_a_row_beyond_the_cutoff_still_raises_its_error(tables, monkeypatch):
    monkeypatch.setattr(tuning, "CURRENT", tuning.Tuning(least_cut_rows=0))
    assert_same_error(tables, "SELECT id FROM facts ORDER BY id, note, CAST(id * 11 AS SMALLINT) LIMIT 2")
