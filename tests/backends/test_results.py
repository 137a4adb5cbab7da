"""A result's values and description are the driver's own."""

import numpy
import pytest
import sqlalchemy
from psycopg.types.numeric import FloatLoader

from tests.database import assert_declined, assert_same

SELECT = "SELECT *, NULL AS nothing FROM t ORDER BY id"


@pytest.fixture(scope="module", params=["duckdb", "postgresql", "psycopg2"])
def samples(request, make_database):
    with make_database(request.param) as database:
        database.run(
            "CREATE TYPE grade AS ENUM ('low', 'high')",
            "CREATE TABLE t (id int, r real, n numeric(9, 2), i interval, z timestamptz, u uuid, b bytea, c char(3), "
            "g grade)",
            """INSERT INTO t VALUES
            (1, 0.1, 1.5, '14 months -3 days 2 seconds', '2023-10-29 01:30:00+00',
             'f47ac10b-58cc-4372-a567-0e02b2c3d479', 'ab', 'a', 'high'),
            (2, 16777216, 0, '-25 months 30 hours', '1890-01-01 00:00:00+00', NULL, '', '', 'low'),
            (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)""",
        )
        yield database


def shown(result):
    description, rowcount = [tuple(column) for column in result.cursor.description], result.rowcount
    rows = [
        [(value.format, bytes(value)) if isinstance(value, memoryview) else value for value in row] for row in result
    ]
    return repr((description, rowcount, rows))


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_values_and_description(samples, zone):
    with samples.accelerated(strom_mode="strict").connect() as connection:
        connection.exec_driver_sql(f"SET TimeZone = '{zone}'")
        expected = shown(connection.exec_driver_sql(SELECT, execution_options={"strom_accelerate": False}))
        assert shown(connection.exec_driver_sql(SELECT)) == expected


def test_float4_is_shortened_as_the_server_does(postgres_database):
    random = numpy.random.default_rng(4)
    floats = [96909904, -39926512, 851933568, *random.integers(2**24, 2**34, 2000), *(2.0 ** numpy.arange(-126, 128))]
    listed = ", ".join(str(float(numpy.float32(number))) for number in floats)
    postgres_database.run(f"CREATE TABLE t AS SELECT unnest(ARRAY[{listed}])::real AS id")
    with postgres_database.plain.connect() as connection:
        assert assert_same(postgres_database, SELECT) == connection.exec_driver_sql(SELECT).all()


def test_a_users_own_loader_is_respected(postgres_database):
    postgres_database.run("CREATE TABLE t AS SELECT 1 AS id, 1.5 AS n")
    assert_same(postgres_database, SELECT)
    with postgres_database.engine.connect() as connection:
        connection.connection.adapters.register_loader("numeric", FloatLoader)
        assert_declined(connection, SELECT, "loader")


def test_a_raw_cursors_write_is_seen(database_by_driver):
    database_by_driver.run("CREATE TABLE t AS SELECT 1 AS id")
    with database_by_driver.engine.connect() as connection:
        assert assert_same(connection, SELECT) == [(1, None)]
        connection.connection.cursor().execute("UPDATE t SET id = 2")
        assert assert_same(connection, SELECT) == [(2, None)]
        connection.rollback()
        assert connection.execute(sqlalchemy.text(SELECT)).all() == [(1, None)]
