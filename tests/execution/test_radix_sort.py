"""A GPU sorts by radix where the rows are many and their keys short."""

from dataclasses import replace

import pytest

import strom_sqla
from strom_sqla.codegen import tuning
from tests.database import assert_same

TABLE = """CREATE TABLE t AS SELECT
    CAST(i AS INTEGER) AS id, CAST(CASE WHEN i % 7 <> 0 THEN i * 31 % 1009 - 500 END AS INTEGER) AS k,
    CAST(i % 3 AS SMALLINT) AS few, CAST(i * 17 % 30011 - 9000 AS DOUBLE) / 7 AS x
FROM generate_series(1, 20011) AS s(i)"""
RADIX = {"sort_radix_count", "sort_radix_move"}
QUERIES = {
    "nulls and directions": "SELECT id FROM t ORDER BY k DESC NULLS FIRST, few, id DESC",
    "two words": "SELECT id, rank() OVER (PARTITION BY few ORDER BY x DESC) FROM t",
    "runs of each length": "SELECT id, count(*) OVER (PARTITION BY CAST(sqrt(2 * id) AS INTEGER)) FROM t",
    "a counted input": "SELECT id, x FROM t WHERE k > -400 ORDER BY x LIMIT 5000 OFFSET 3",
}


@pytest.fixture(scope="module")
def table(make_database):
    with pytest.MonkeyPatch.context() as patch, make_database("duckdb") as database:
        patch.setenv("STROM_SCHEDULE", "gpu")
        patch.setattr(tuning, "CURRENT", replace(tuning.CURRENT, least_radix_rows=4096))
        database.run(TABLE)
        yield database


def sorts_of(database, sql):
    kernels = strom_sqla.explain(database.engine, sql, analyze=True).report.kernels
    return {kernel.name for kernel in kernels if kernel.name.startswith("sort")}


@pytest.mark.parametrize("name", QUERIES)
def test_many_rows_are_sorted_by_radix(table, name):
    assert len(assert_same(table, QUERIES[name])) >= 5000
    assert sorts_of(table, QUERIES[name]) == RADIX


@pytest.mark.parametrize("last_tile", [1, 64, 255, 257, 1535, 1536])
def test_a_last_tile_of_any_length(table, last_tile):
    rows, sql = 3 * 1536 + last_tile, f"SELECT id FROM t{last_tile} ORDER BY k, id"  # all in one work-group's stretch
    table.run(f"CREATE TABLE t{last_tile} AS SELECT * FROM t WHERE id <= {rows}")
    assert len(assert_same(table, sql)) == rows
    assert sorts_of(table, sql) == RADIX


def test_one_plan_merges_few_rows_and_takes_radix_once_they_grow(table):
    for bound, expected in (40, {"sort_gpu"}), (20000, RADIX):
        sql = f"SELECT id FROM t WHERE id < {bound} ORDER BY x DESC"
        assert len(assert_same(table, sql)) == bound - 1
        assert sorts_of(table, sql) == expected
