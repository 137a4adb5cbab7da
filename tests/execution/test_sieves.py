"""Scans that are long enough for each work-item to take several turns of a sieve."""

import pytest

import strom_sqla
from strom_sqla.codegen import tuning
from tests.database import assert_same

TABLES = [
    # `band` lets through whole turns, more than a queue holds, and then none for a while.
    """CREATE TABLE lines AS SELECT i::INTEGER AS id, (i * 7919 % 300007)::INTEGER AS part,
        (i // 3 * 5)::INTEGER AS sale, (i // 9000 * 37 % 20)::INTEGER AS band, i % 1000 * 1000000007 AS wide
        FROM range(900001) AS t(i)""",
    "CREATE TABLE parts AS SELECT i::INTEGER AS part, (i * i % 101)::INTEGER AS size FROM range(300007) AS t(i)",
    """CREATE TABLE sales AS SELECT (i * 5 - 70)::INTEGER AS sale, (i % 13)::INTEGER AS day FROM range(290000) AS t(i)
        WHERE i % 1000 < 900 AND i % 7 <> 3""",
]
QUERIES = {
    "a few survivors in each turn": ("SELECT band, sum(id) FROM lines WHERE part < 9000 GROUP BY 1", "waiting["),
    "more than the queue holds": ("SELECT count(*), sum(part) FROM lines WHERE band = 3", "waiting["),
    "work-items that stop for room": ("SELECT wide + band, count(*) FROM lines WHERE band < 2 GROUP BY 1", "waiting["),
    "keys that share a folded bit": (
        "SELECT size, count(*), sum(id) FROM lines JOIN parts USING (part) WHERE size IN (4, 9) GROUP BY 1",
        "local_bits",
    ),
    "rising keys with gaps": (
        "SELECT day, count(*), sum(id) FROM lines LEFT JOIN sales USING (sale) WHERE part < 50000 GROUP BY 1",
        "bit_rank(",
    ),
}


@pytest.fixture(scope="module")
def tables(make_database):
    with pytest.MonkeyPatch.context() as patch, make_database("duckdb") as database:
        patch.setenv("STROM_SCHEDULE", "gpu")
        patch.setattr(
            tuning, "CURRENT", tuning.Tuning(least_folding_rows=0, least_folded_span=0, most_initial_capacity=64)
        )
        database.run(*TABLES)
        yield database


@pytest.mark.parametrize("name", QUERIES)
def test_sifted_rows_match_the_database(tables, name):
    sql, code = QUERIES[name]
    assert_same(tables, sql)
    assert code in strom_sqla.explain(tables.engine, sql)
