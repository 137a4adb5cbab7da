"""Reports, `explain`, `warm` and the lists of what is cached."""

import pytest
from sqlalchemy import exc, func, select, text

from strom_sqla import cache_info, clear_cache, device_info, explain, last_report, program_info, reports, warm
from tests.database import assert_same
from tests.sales import TOTALS, UNSUPPORTED, Sale, create_sales


def test_every_statement_of_the_caller_gets_a_report(shop):
    engine = shop.accelerated()
    with engine.connect() as first, engine.connect() as second:
        assert last_report(engine) is None
        first.execute(text(TOTALS))
        second.execute(text("SELECT 1"))
        with pytest.raises(exc.DBAPIError):
            first.execute(text("DROP TABLE nowhere"))
    routes = [(report.sql, report.route) for report in reports(engine)]
    assert routes == [(TOTALS, "device"), ("SELECT 1", "database"), ("DROP TABLE nowhere", "database")]
    assert reports(first) == reports(engine)[::2]
    assert last_report(second).sql == "SELECT 1"


def test_a_report_names_the_device_and_counts_rows(shop):
    assert_same(shop, TOTALS)
    report = last_report(shop.engine)
    assert report.device in [device.name for device in device_info() if device.usable]
    assert report.reasons == []
    assert 0 < report.timings["run"] < report.timings["total"]
    assert (report.operators[0].rows_in, report.operators[-1].rows_out) == (40, 4)
    assert f"route: device ({report.device})" in str(report)


def test_the_last_thousand_are_kept(duckdb_database):
    with duckdb_database.engine.connect() as connection:
        for number in range(1002):
            connection.exec_driver_sql(f"SELECT {number}")
    assert [report.sql for report in reports(duckdb_database.engine)] == [f"SELECT {n}" for n in range(2, 1002)]


def test_a_report_holds_no_parameter(shop):
    with shop.engine.connect() as connection, pytest.raises(exc.DBAPIError):
        connection.execute(text("SELECT count(*) FROM sales WHERE day = CAST(:day AS DATE)"), {"day": "secret"})
    assert "secret" not in repr(last_report(shop.engine))


def test_a_printed_report_cannot_steer_the_terminal(shop):
    with shop.engine.connect() as connection:
        connection.exec_driver_sql("SELECT '\x1b[2J'")
    assert "SELECT '\\x1b[2J'" in str(last_report(shop.engine))


def test_a_plain_engine_has_no_reports(shop):
    with pytest.raises(ValueError, match="strom_accelerate=True"):
        last_report(shop.plain)


def test_explain_shows_the_route_the_plan_and_the_source(shop):
    engine = shop.accelerated()
    query = select(func.count()).where(Sale.id.in_([1, 2, 3]))
    explanation = explain(engine, query)
    assert all(part in explanation for part in ("route: device", "Scan sales", "kernel void run"))
    assert "40 -> " not in explanation
    assert "40 -> " in explain(engine, "SELECT count(*) FROM sales WHERE id < :n", {"n": 5}, analyze=True)
    assert "route: database\n  - " in explain(engine, UNSUPPORTED)
    assert reports(engine) == []


def test_explain_does_not_run_a_write(shop):
    with shop.engine.connect() as connection:
        assert "not a single SELECT" in explain(connection, "DELETE FROM sales", analyze=True)
        assert assert_same(connection, "SELECT count(*) FROM sales") == [(40,)]


def test_warm_loads_and_clear_cache_frees(database):
    engine = create_sales(database).accelerated(strom_mode="auto")
    warm(engine, statements=TOTALS)
    assert {column.column for column in cache_info(engine)} == {"region", "price"}
    assert "ready" in {program.state for program in program_info(engine)}
    for tables in (None, "sales", ['"sales"'], [Sale], [Sale.__table__]):
        clear_cache(database.accelerated())
        assert cache_info(engine) == []
        warm(engine, tables)
        assert len(cache_info(engine)) == 5


def test_warm_warns_of_what_it_cannot_take(shop):
    with pytest.warns(UserWarning, match="Cannot warm nowhere"):
        warm(shop.engine, ["nowhere"])
    with pytest.warns(UserWarning, match="random"):
        warm(shop.engine, statements=[UNSUPPORTED])


def test_a_memory_limit_holds_until_its_engine_is_disposed_of(duckdb_database):
    database = create_sales(duckdb_database)
    limited = database.accelerated(strom_memory_limit=1)
    with limited.connect() as connection:
        connection.execute(text(TOTALS))
    assert "memory" in last_report(limited).reasons[0]
    limited.dispose()
    assert_same(database, TOTALS)
