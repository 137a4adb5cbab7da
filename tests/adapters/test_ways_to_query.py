"""Every way of sending a query through SQLAlchemy reaches the device, or the database with a reason."""

import datetime
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import duckdb
import pandas
import pytest
from duckdb_sqlalchemy import ConnectionWrapper
from sqlalchemy import create_engine, event, func, insert, inspect, select, text
from sqlalchemy.orm import Session

from strom_sqla import last_report, program_info
from tests.database import assert_declined, assert_same
from tests.sales import TOTALS, UNSUPPORTED, Sale, create_sales

SORTED_TOTALS = TOTALS + " ORDER BY region"


def plain_rows(database, sql):
    with database.plain.connect() as connection:
        return connection.exec_driver_sql(sql).all()


def test_core(shop):
    sales = Sale.__table__
    query = select(sales.c.region, func.sum(sales.c.price)).where(sales.c.quantity > 2).group_by(sales.c.region)
    assert len(assert_same(shop, query.order_by(sales.c.region).limit(3))) == 3


def test_orm_entities(shop):
    with Session(shop.engine) as session:
        sales = session.scalars(select(Sale).where(Sale.id < 2).order_by(Sale.id)).all()
    assert [(sale.id, sale.region, sale.price) for sale in sales] == [(0, "north", 0), (1, "south", Decimal("1.25"))]
    assert last_report(shop.engine).route == "device"


def test_text_with_parameters_of_several_types(shop):
    sql = "SELECT count(*) FROM sales WHERE region = :region AND price > :price AND day < :day AND quantity <> :n"
    day = datetime.date(2024, 2, 1)
    first = assert_same(shop, sql, {"region": "north", "price": Decimal("2.50"), "day": day, "n": 1})
    second = assert_same(shop, sql, {"region": "south", "price": Decimal("9.50"), "day": day, "n": 2})
    assert first != second


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_pandas_timestamp_is_a_datetime_unless_it_has_nanoseconds(shop, zone):
    sql = "SELECT count(*), :instant AS instant FROM sales WHERE day < :instant"
    instant = pandas.Timestamp("2024-01-10 23:00:00.25", tz=zone)
    assert assert_same(shop, sql, {"instant": instant}) == [(10, instant)]
    assert_declined(shop, sql, "Timestamp", {"instant": instant + pandas.Timedelta(nanoseconds=999)})


def test_percent_signs_with_and_without_parameters(shop):
    sql = "SELECT count(*) FROM sales WHERE region LIKE '100%' AND id % 8 = 2"
    assert assert_same(shop, sql) == assert_same(shop, text(sql)) == [(5,)]


def test_the_drivers_own_placeholders(shop):
    mark = "?" if shop.backend == "duckdb" else "%s"
    with shop.engine.connect() as connection:
        assert connection.exec_driver_sql(f"SELECT count(*) FROM sales WHERE id < {mark}", (7,)).scalar() == 7
        assert last_report(connection).route == "device"


def test_new_parameter_values_build_nothing(shop):
    assert_same(shop, select(func.count()).where(Sale.id.in_([1, 2, 3]), Sale.quantity > 1))
    built = {program.source for program in program_info(shop.engine)}
    assert_same(shop, select(func.count()).where(Sale.id.in_([4, 5, 9]), Sale.quantity > 2))
    assert built == {program.source for program in program_info(shop.engine)}


@pytest.mark.parametrize("query", [SORTED_TOTALS, text(SORTED_TOTALS), select(Sale).order_by(Sale.id)], ids=type)
def test_pandas(shop, query):
    pandas.testing.assert_frame_equal(pandas.read_sql(query, shop.engine), pandas.read_sql(query, shop.plain))
    assert last_report(shop.engine).route == "device"


def test_the_cursor_is_like_the_drivers(shop):
    def observe(engine):
        with engine.connect() as connection:
            result = connection.execute(text(SORTED_TOTALS))
            description = [tuple(map(str, column)) for column in result.cursor.description]
            return description, result.rowcount, result.fetchone(), result.fetchmany(2), result.all(), result.fetchone()

    assert observe(shop.engine) == observe(shop.plain)
    assert last_report(shop.engine).route == "device"


def test_an_unread_result_survives_a_statement_on_the_device(shop):
    with shop.engine.connect() as connection:
        ids = connection.execute(text("SELECT id FROM sales ORDER BY id").execution_options(strom_accelerate=False))
        first = ids.fetchone()
        assert_same(connection, TOTALS)
        assert [first, *ids] == [(i,) for i in range(40)]


def test_threads_share_an_engine(shop):
    def count(limit):
        with shop.engine.connect() as connection:
            rows = connection.execute(text("SELECT count(*) FROM sales WHERE id < :n"), {"n": limit}).scalar()
            return rows, last_report(connection).route

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(40))) == [(limit, "device") for limit in range(40)]


def test_reflection_works_in_mode_strict(shop):
    def reflect(engine):
        inspector = inspect(engine)
        return inspector.get_table_names(), repr(inspector.get_columns("sales")), inspector.get_pk_constraint("sales")

    assert reflect(shop.accelerated(strom_mode="strict")) == reflect(shop.plain)


def test_a_listener_may_rewrite_the_statement(shop):
    engine = shop.accelerated()
    event.listen(engine, "before_cursor_execute", lambda c, k, sql, p, *_: (sql + " WHERE id < 5", p), retval=True)
    with engine.connect() as connection:
        assert connection.execute(text("SELECT count(*) FROM sales")).scalar() == 5
    assert last_report(engine).route == "device"


def test_writes_are_seen_inside_their_transaction_and_not_after_a_rollback(database_by_driver):
    database = create_sales(database_by_driver)
    rows = [{"id": i, "quantity": 1, "price": 1, "day": datetime.date(2025, 1, 1)} for i in (100, 101)]
    with database.engine.connect() as connection:
        assert assert_same(connection, "SELECT count(*) FROM sales") == [(40,)]
        connection.execute(insert(Sale), rows)
        assert last_report(connection).route == "database"
        connection.execute(text("DELETE FROM sales WHERE id = :id"), [{"id": 0}, {"id": 1}, {"id": 2}])
        assert last_report(connection).reasons == ["The statement is not a single SELECT."]
        assert assert_same(connection, "SELECT count(*) FROM sales") == [(39,)]
        connection.rollback()
        assert assert_same(connection, "SELECT count(*) FROM sales") == [(40,)]


@pytest.mark.parametrize("kind", ["postgresql", "psycopg2"])
def test_a_server_side_cursor_uses_the_device(make_database, kind):
    with create_sales(make_database(kind)) as database, database.engine.connect() as connection:
        rows = connection.execution_options(stream_results=True).execute(text(SORTED_TOTALS)).all()
        assert rows == plain_rows(database, SORTED_TOTALS)
        assert last_report(connection).route == "device"
        assert connection.execute(text(UNSUPPORTED)).all() == plain_rows(database, UNSUPPORTED)


def test_the_cursors_of_a_raw_connection_are_routed(shop):
    expected = plain_rows(shop, SORTED_TOTALS)
    with closing(shop.engine.raw_connection()) as connection:
        cursor = connection.cursor()
        cursor.execute(SORTED_TOTALS)
        assert [column[0] for column in cursor.description] == ["region", "total"]
        assert [cursor.fetchone(), *cursor.fetchall()] == expected
        assert last_report(connection).route == last_report(shop.engine).route == "device"
        cursor.execute(UNSUPPORTED)
        assert len(cursor.fetchall()) == 40 and last_report(connection).route == "database"
        if shop.backend == "duckdb":  # Otherwise its driver commits each statement.
            connection.begin()
        cursor.execute("DELETE FROM sales WHERE id = 1")
        cursor.execute("SELECT count(*) FROM sales")
        assert cursor.fetchall() == [(39,)]
    assert assert_same(shop, "SELECT count(*) FROM sales") == [(40,)]


def test_duckdbs_own_result_formats(duckdb_database):
    database = create_sales(duckdb_database)
    expected = [row._asdict() for row in plain_rows(database, SORTED_TOTALS)]
    with database.engine.connect() as connection:
        assert connection.execute(text(SORTED_TOTALS)).cursor.to_arrow_table().to_pylist() == expected
        assert (
            connection.execution_options(duckdb_arrow=True).execute(text(SORTED_TOTALS)).arrow.to_pylist() == expected
        )
        assert "Arrow" in last_report(connection).reasons[0]


def test_two_databases_in_memory_are_two():
    for count in (3, 5):
        engine = create_engine("duckdb:///:memory:", strom_accelerate=True, strom_mode="always")
        with engine.connect() as connection:
            connection.execute(text(f"CREATE TABLE t AS SELECT i FROM range({count}) AS r(i)"))
            connection.commit()
            assert assert_same(connection, "SELECT count(*) FROM t") == [(count,)]
        engine.dispose()


def test_a_connection_from_a_creator_may_be_written_to_directly():
    raw = duckdb.connect()
    raw.execute("CREATE TABLE t AS SELECT i FROM range(3) AS r(i)")
    engine = create_engine("duckdb://", creator=lambda: ConnectionWrapper(raw), strom_mode="always")
    with engine.connect() as connection:
        assert assert_same(connection, "SELECT count(*) FROM t") == [(3,)]
        raw.execute("INSERT INTO t VALUES (9)")
        assert assert_same(connection, "SELECT count(*) FROM t") == [(4,)]
    engine.dispose()
