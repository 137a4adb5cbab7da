"""Which route each mode takes, and what happens when the device cannot answer."""

import warnings

import pytest
from sqlalchemy import exc, text

from strom_sqla import MismatchError, NotAcceleratedError, last_report, router
from strom_sqla.execution import PreparedPlan, Result
from tests.database import Failure, assert_declined, assert_same, compare
from tests.sales import TOTALS, UNSUPPORTED, create_sales

DIVIDES_BY_ZERO = "SELECT sum(CAST(quantity * 1000000000 AS INTEGER) % quantity) FROM sales"


def test_unsupported_sql_goes_to_the_database(shop):
    assert_declined(shop, UNSUPPORTED, "random")


@pytest.mark.parametrize("mode", ["auto", "always", "strict"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT nothing FROM sales",
        "SELECT * FROM nowhere",
        "SELECT region, price FROM sales GROUP BY region",
        "SELECT FROM sales WHERE",
        "SELECT count(*) FROM sales WHERE day < '2024-02-30'",
        DIVIDES_BY_ZERO,
    ],
)
def test_an_error_is_the_databases_own(shop, mode, sql):
    with shop.accelerated(strom_mode=mode).connect() as connection:
        outcome, report = compare(connection, sql)
    assert isinstance(outcome, Failure) and report.route == "database"


def test_an_aborted_transaction_keeps_failing(postgres_database):
    with create_sales(postgres_database).engine.connect() as connection:
        assert_same(connection, TOTALS)
        with pytest.raises(exc.ProgrammingError):
            connection.execute(text("SELECT nothing FROM sales"))
        with pytest.raises(exc.InternalError, match="transaction is aborted"):
            connection.execute(text(TOTALS))


def test_strict_raises_with_the_reasons_and_leaves_the_transaction_usable(shop):
    with shop.accelerated(strom_mode="strict").connect() as connection:
        with pytest.raises(NotAcceleratedError, match="random") as raised:
            connection.execute(text(UNSUPPORTED))
        assert raised.value.reasons == last_report(connection).reasons
        assert_same(connection, TOTALS)
        assert_declined(connection, "SELECT 1", "none of the user's tables")
        assert_declined(connection, "SELECT count(*) > 0 FROM information_schema.tables", "none of the user's tables")


def test_execution_options_override_the_engines(shop):
    engine = shop.accelerated(strom_accelerate=False, strom_mode="auto")
    with engine.connect() as connection:
        assert_declined(connection, TOTALS, "strom_accelerate is off")
        assert_same(connection.execution_options(strom_accelerate=True, strom_mode="always"), TOTALS)
    with engine.execution_options(strom_accelerate="on").connect() as connection:
        assert_declined(connection, TOTALS, "mode auto")
        with pytest.raises(NotAcceleratedError):
            connection.execute(text(UNSUPPORTED), execution_options={"strom_mode": "strict"})


def test_without_a_device_the_engine_is_a_plain_one_and_warns_once(shop):
    for mode in ("auto", "always"):
        engine = shop.accelerated(strom_mode=mode, strom_platform="no such platform")
        with engine.connect() as connection, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for sql in (TOTALS, TOTALS, "SELECT count(*) FROM sales"):
                assert_declined(connection, sql, "No OpenCL device")
        assert ["Install" in str(warning.message) for warning in caught] == [True]


def test_an_internal_error_falls_back_and_quotes_no_value(shop, monkeypatch, caplog):
    def fail(self, queue, tables, execution, **_):
        raise RuntimeError(repr(execution.values))

    monkeypatch.setattr(PreparedPlan, "run", fail)
    query, parameters = "SELECT count(*) FROM sales WHERE region = :region", {"region": "secret"}
    with pytest.raises(RuntimeError, match="secret"):
        assert_same(shop, query, parameters)
    monkeypatch.setattr(router, "RAISE_INTERNAL_ERRORS", False)
    report = assert_declined(shop, query, "internal error (RuntimeError)", parameters)
    assert "in fail" in caplog.text
    assert "secret" not in caplog.text + repr(report)


def test_verify_accepts_the_devices_answer(shop):
    with shop.accelerated(strom_verify=True).connect() as connection:
        for sql in (TOTALS, "SELECT id FROM sales ORDER BY quantity DESC LIMIT 3"):
            _, report = compare(connection, sql)
            assert report.route == "device" and "verify" in report.timings


@pytest.mark.parametrize("damage", [list.reverse, lambda column: column.__setitem__(0, None)], ids=["order", "value"])
def test_verify_catches_a_wrong_answer(shop, monkeypatch, damage):
    def decode_wrongly(result, decode=Result.columns):
        columns = decode(result)
        for column in columns:
            damage(column)
        return columns

    monkeypatch.setattr(Result, "columns", decode_wrongly)
    monkeypatch.setattr(router, "RAISE_INTERNAL_ERRORS", False)
    with shop.engine.connect() as connection, pytest.raises(MismatchError, match="Row 1 is"):
        connection.execute(text(TOTALS + " ORDER BY region").execution_options(strom_verify=True))


def test_verify_raises_no_alarm_when_another_transaction_commits_meanwhile(database, monkeypatch):
    def run_then_write(*arguments, run=PreparedPlan.run, **options):
        result = run(*arguments, **options)
        database.run("DELETE FROM sales WHERE id = 0")
        return result

    monkeypatch.setattr(PreparedPlan, "run", run_then_write)
    with create_sales(database).accelerated(strom_verify=True).connect() as connection:
        outcome = connection.execute(text("SELECT count(*) FROM sales")).scalar(), last_report(connection).route
    assert outcome == {"duckdb": (40, "device"), "postgresql": (39, "database")}[database.backend]


def test_a_connection_that_does_mostly_lookups_still_sees_each_commit(duckdb_database):
    duckdb_database.run("CREATE TABLE t AS SELECT 1 AS i")
    with duckdb_database.engine.connect() as connection:
        for total in range(1, 4):
            for _ in range(20):
                connection.exec_driver_sql("SELECT 1")
                connection.rollback()
            for before in total, total + 1:
                assert assert_same(connection, "SELECT sum(i) FROM t") == [(before,)]
                if before == total:
                    duckdb_database.run("INSERT INTO t VALUES (1)")
                    assert assert_same(connection, "SELECT sum(i) FROM t") == [(total,)]
                connection.rollback()
