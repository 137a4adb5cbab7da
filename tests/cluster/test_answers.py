"""Statements give the database's answers on a cluster."""

import pytest
from distributed import Client

from benchmarks import tpch
from strom_sqla import last_report
from strom_sqla.cluster import columns
from tests.database import assert_declined, assert_same, assert_same_error, compare
from tests.differential.campaign import Campaign, run
from tests.execution.conftest import TABLES
from tests.execution.test_stages import QUERIES, QUICK_BUILDS, create_lines
from tests.test_tpch import SCALE


@pytest.fixture(scope="module", params=tpch.DATABASES)
def loaded(request, make_database, cluster):
    with make_database(request.param, strom_cluster=cluster.scheduler_address, **QUICK_BUILDS) as database:
        tpch.load(database.plain, SCALE)
        yield database


@pytest.fixture(scope="module")
def tables(make_database, cluster):
    with make_database("postgresql", strom_cluster=cluster.scheduler_address, **QUICK_BUILDS) as database:
        database.run(*TABLES)
        yield create_lines(database)


@pytest.mark.parametrize("number", tpch.NUMBERS)
@pytest.mark.long
def test_tpch(loaded, number):
    assert_same(loaded, sql := tpch.query(number, 4, SCALE))
    if "lineitem" in sql:
        assert len(last_report(loaded.engine).parts) == 3


@pytest.mark.parametrize("name", ["no keys", "many groups", "quotients", "text keys", "sort", "window", "union"])
def test_operators(tables, name, monkeypatch):
    monkeypatch.setattr(columns, "LEAST_SHARED_ROWS", 1000)
    assert_same(tables, QUERIES[name][0])
    assert len(last_report(tables.engine).parts) == 3


@pytest.mark.long
def test_generated_queries(cluster, postgres_server):
    tally = run(Campaign(0, range(6), variants=3, jobs=1, cluster=cluster.scheduler_address), postgres_server)
    assert not tally.faults, "\n".join(tally.faults)
    assert tally.share_on_device > 0.7


def test_the_database_still_has_its_say(tables):
    assert_same(tables, "SELECT count(*) FROM lines WHERE to_char(n, '999') = '   4'")
    assert_same_error(tables, "SELECT max(CAST(fact * 11 AS SMALLINT)) FROM lines")
    assert_declined(tables, "SELECT n FROM lines WHERE random() > 2", "random")
    _, report = compare(tables, "SELECT array_agg(n ORDER BY n) FROM (SELECT n, count(*) FROM lines GROUP BY n) s")
    assert report.route == "split"


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_users_own_client_carries_large_messages_both_ways(cluster, duckdb_database, is_direct):
    duckdb_database.run("CREATE TABLE wide AS SELECT i * i AS square FROM range(60000) AS r(i)")
    with Client(cluster, set_as_default=False, direct_to_workers=is_direct) as client:
        engine = duckdb_database.accelerated(strom_cluster=client, **QUICK_BUILDS)
        assert_same(engine, "SELECT square + 1, square + 2, square + 3 FROM wide")
        assert max(part.client_bytes for part in last_report(engine).parts) > 2**18
