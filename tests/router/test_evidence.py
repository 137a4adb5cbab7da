"""In mode `auto`, what one statement or engine has shown serves all others."""

import pytest

from strom_sqla import cache_info, counters, host, sql, warm
from strom_sqla.backends.duckdb.estimates import DuckDBEstimator
from strom_sqla.backends.estimates import Speeds
from strom_sqla.backends.postgresql.estimates import PostgresEstimator
from strom_sqla.router.policy import history
from tests.router.auto import settle, step
from tests.sales import TOTALS, create_sales

ROWS = 1000
CREATE = f"CREATE TABLE {{}} AS SELECT i, i % 7 AS k FROM generate_series(1, {ROWS}) AS s(i)"


@pytest.fixture
def speeds(monkeypatch):
    """Sets the seconds that a value takes to load, and that the database takes to scan one."""

    def set_speeds(loading, scanning):
        for estimator in DuckDBEstimator, PostgresEstimator:
            monkeypatch.setattr(estimator, "speeds", Speeds(loading, scanning, scanning), raising=False)
        monkeypatch.setattr(PostgresEstimator, "planner_seconds", lambda *_: ROWS * scanning)

    return set_speeds


@pytest.fixture
def table(database):
    database.run(CREATE.format("t"), "ANALYZE t")
    return database


def test_statements_that_never_repeat_pay_for_a_load_together(table, times, speeds):
    speeds(loading=35 / ROWS, scanning=1e-9)
    loaded = []
    for function in "sum", "min", "max", "avg":
        engine = table.accelerated(strom_mode="auto")
        step(engine, f"SELECT {function}(i) FROM t")
        loaded.append([column.column for column in cache_info(engine)])
    assert loaded == [[], [], [], ["i"]]


def test_on_an_idle_machine_one_slow_statement_starts_a_load(table, times, speeds, monkeypatch):
    speeds(loading=35 / ROWS, scanning=1e-9)
    monkeypatch.setattr(host, "is_idle", lambda: True)
    routes = [step(table.accelerated(strom_mode="auto"), "SELECT sum(i) FROM t").route for _ in range(2)]
    assert routes == ["database", "device"]


@pytest.mark.parametrize("scanning, route", [(1.0, "device"), (1e-9, "database")])
def test_a_new_statement_takes_the_device_where_the_database_would_be_slower_than_a_build(
    table, times, speeds, scanning, route
):
    speeds(loading=0, scanning=scanning)
    warm(engine := table.accelerated(strom_mode="auto"), tables=["t"])
    assert step(engine, "SELECT k, sum(i) FROM t WHERE i > 5 GROUP BY k").route == route


def test_statements_seen_once_are_not_planned_for_long_after_a_table_was_warmed(table, times, speeds, monkeypatch):
    speeds(loading=0, scanning=1e-9)
    warm(engine := table.accelerated(strom_mode="auto"), tables=["t"])
    binds, times.database, counts = [], 1.0, []
    monkeypatch.setattr(sql, "bind", lambda *given, bind=sql.bind: binds.append(1) or bind(*given))
    for number in range(7):
        step(engine, f"SELECT sum(i) AS total_{number} FROM t")
        counts.append(len(binds))
    assert counts == [0, 0, 0, 1, 1, 1, 1]


def test_a_new_statement_does_not_wait_for_a_load(table, times, speeds):
    speeds(loading=0, scanning=1.0)
    table.run(CREATE.format("other"))
    warm(engine := table.accelerated(strom_mode="auto"), tables=["t"])
    assert step(engine, "SELECT sum(i) FROM other").route == "database"


def test_each_customer_gets_the_route_that_is_quicker_for_them(table, times):
    engine, query = table.accelerated(strom_mode="auto"), "SELECT sum(i) FROM orders WHERE customer = {}".format
    table.run("CREATE TABLE orders AS SELECT i, greatest(i - 900, 1) AS customer FROM t", "ANALYZE orders")
    times.database = lambda report: 10.0 if report.sql == query(1) else 0.0001
    for small in range(2, 10):
        reports = [step(engine, query(customer)) for customer in (1, small)]
    assert [report.reasons for report in reports] == [[], [history.QUICK]]
    assert reports[0].route == "device"


def test_tenants_that_are_chosen_by_search_path_all_settle(database, times, monkeypatch):
    tenants, binds = [f"tenant_{number}" for number in range(4)], []
    for number, tenant in enumerate(tenants):
        database.run(
            f"CREATE SCHEMA {tenant}", CREATE.format(f"{tenant}.t"), f"DELETE FROM {tenant}.t WHERE k = {number}"
        )
    monkeypatch.setattr(sql, "bind", lambda *given, bind=sql.bind: binds.append(1) or bind(*given))
    with database.accelerated(strom_mode="auto").connect() as connection:

        def serve(tenant):
            connection.exec_driver_sql(f"SET search_path = {tenant}")
            connection.commit()
            report = step(connection, "SELECT k, sum(i) FROM t GROUP BY k")
            assert history.CHANGING not in report.reasons
            return report.route

        rounds = [[serve(tenant) for tenant in tenants] for _ in range(5)]
    assert rounds[-2:] == [["device"] * 4] * 2
    assert len(binds) == 4


def test_one_line_says_how_it_is_going(database, times):
    engine = create_sales(database).accelerated(strom_mode="auto")
    assert str(counters(engine)) == "0% of 0 statements used the device."
    assert settle(engine, TOTALS).route == "device"
    counts = counters(engine)
    statements = counts["device_statements"] + counts["database_statements"]
    assert (counts["device_share"], counts["saved_seconds"]) == (pytest.approx(1 / statements), 10.0)
    assert str(counts).startswith(
        f"{1 / statements:.0%} of {statements} statements used the device, which saved about 10.0 s."
    )
