"""What is remembered of a statement, and when it is forgotten."""

import pytest

from strom_sqla import sql
from strom_sqla.backends.duckdb import results
from strom_sqla.execution import PreparedPlan
from strom_sqla.lru import LruCache
from tests.database import Failure, assert_declined, assert_same, assert_same_error, compare
from tests.sales import TOTALS, UNSUPPORTED, create_sales


@pytest.fixture
def calls(monkeypatch):
    """Returns a list that grows with each call of the function named."""

    def count(owner, name):
        made, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: made.append(name) or function(*given, **named))
        return made

    return count


def test_new_literals_and_new_engines_reuse_the_plan(database, calls):
    create_sales(database)
    binds, preparations = calls(sql, "bind"), calls(PreparedPlan, "__init__")
    for limit in (3, 17, 29):
        with database.accelerated().connect() as connection:
            assert assert_same(connection, f"SELECT count(*) FROM sales WHERE id < {limit}") == [(limit,)]
    assert (len(binds), len(preparations)) == (1, 1)


def test_names_and_types_follow_the_literals(shop):
    for factor in ("2", "3", "1.5", "1.25", "2"):
        assert_same(shop, f"SELECT sum(price * {factor}) FROM sales")
    for region in ("north", "south"):
        assert_same(shop, f"SELECT count(CASE WHEN region = '{region}' THEN id END) FROM sales")


def test_numbers_of_any_magnitude_share_a_plan_where_they_are_only_compared(database, calls):
    create_sales(database)
    binds, query = calls(sql, "bind"), "SELECT count(*) FROM sales WHERE price < {} + 1 AND id NOT IN ({}, {})"
    for numbers in (3, 70_000, 5), (500, 4, 300), (70_000, 0, 2_000_000_000):
        assert_same(database, query.format(*numbers))
    assert len(binds) == 1


def test_a_magnitude_that_widens_arithmetic_or_a_type_gets_another_plan(database, calls):
    database.run("CREATE TABLE t AS SELECT CAST(n AS SMALLINT) AS n FROM generate_series(-90, 120) AS numbers(n)")
    binds = calls(sql, "bind")
    for number in 100, 7, 17_000_000, 40_000:
        assert_same(database, f"SELECT sum(CAST(n AS INTEGER) * {number}) AS total, max(n + {number}) AS most FROM t")
    assert len(binds) == 2
    for number in 100, 65_636:  # whose low bits are equal
        assert assert_same(database, f"SELECT count(*) FROM t WHERE n = {number}") == [(int(number == 100),)]


def test_a_result_is_described_again_only_for_literals_that_its_names_may_show(duckdb_database, calls):
    create_sales(duckdb_database)
    described = calls(results, "describe")
    query = "SELECT *, (SELECT max(id) FROM sales WHERE id < {}) FROM (SELECT sum(id + {}) FROM sales WHERE id > {})"
    counts = []
    for numbers in (1, 2, 3), (1, 2, 4), (1, "02", 4), (5, 2, 4):
        assert_same(duckdb_database, query.format(*numbers))
        counts.append(len(described))
    assert counts == [1, 1, 2, 3]


def test_a_name_in_a_comment_is_no_alias(duckdb_database):
    create_sales(duckdb_database)
    for number in 1, 2:
        assert_same(duckdb_database, f'SELECT max(id + {number}) FROM sales -- "max((id + 1))"')


def test_a_plan_with_rechecks_serves_only_the_magnitudes_that_it_was_made_for(database):
    database.run(
        "CREATE TABLE t AS SELECT n::int AS id, DATE '2020-01-01' + n::int AS v FROM generate_series(1, 99) z(n)"
    )
    query = "SELECT sum(id::bigint * {}) AS total FROM t WHERE v < DATE '2020-03-01'"
    assert_same(database, query.format(2_000_000_000))
    database.run("INSERT INTO t VALUES (500, 'infinity')")
    assert_same(database, query.format(7))
    assert assert_same(database, query.format(2_000_000_000)) == [(3_540_000_000_000,)]


def test_a_refusal_is_remembered(database, calls):
    binds = calls(sql, "bind")
    with create_sales(database).engine.connect() as connection:
        for _ in range(2):
            assert_declined(connection, UNSUPPORTED, "random")
    assert len(binds) == 1


def test_a_refusal_ends_when_the_catalog_changes(database):
    query = "SELECT count(*) FROM t WHERE a > (SELECT min(a) FROM t) OR a IS NOT NULL"
    assert isinstance(compare(database, query)[0], Failure)
    database.run("CREATE TABLE t AS SELECT ARRAY[1] AS a")
    assert_declined(database, query, "type")
    database.run("DROP TABLE t", "CREATE TABLE t AS SELECT 1 AS a")
    assert assert_same(database, query) == [(1,)]


def test_a_plan_ends_when_its_table_changes(database):
    assert_same(create_sales(database), TOTALS)
    database.run("ALTER TABLE sales ALTER price TYPE NUMERIC(12, 4)")
    assert {row[1].as_tuple().exponent for row in assert_same(database, TOTALS)} == {-4}


def test_a_fault_is_remembered_for_its_values_and_its_version(database, calls):
    create_sales(database)
    runs = calls(PreparedPlan, "run")
    query = "SELECT max(quantity * {}) FROM sales"
    for _ in range(2):
        assert_same_error(database, query.format(2_000_000_000))
    assert len(runs) == 1
    assert assert_same(database, query.format(100_000)) == [(600_000,)]
    database.run("DELETE FROM sales WHERE quantity > 1")
    assert assert_same(database, query.format(2_000_000_000)) == [(2_000_000_000,)]


def test_the_least_recently_used_entry_goes_first():
    recent = LruCache(2)
    recent.put("a", 1)
    recent.put("b", 2)
    recent.get("a")
    recent.put("c", 3)
    assert [recent.get(key) for key in "abc"] == [1, None, 3]
