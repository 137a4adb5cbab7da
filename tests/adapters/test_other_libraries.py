"""Libraries that are given an accelerated engine do what they do with a plain one."""

import pandas
import polars
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from polars.testing import assert_frame_equal

from strom_sqla import last_report
from tests.database import assert_same
from tests.sales import TOTALS, Base, create_sales


def test_reflection(shop):
    def reflected(engine):
        table = sqlalchemy.Table("sales", sqlalchemy.MetaData(), autoload_with=engine)
        return [(column.name, str(column.type), column.nullable, column.primary_key) for column in table.columns]

    with shop.accelerated(strom_mode="strict").connect() as connection:
        assert reflected(connection) == reflected(shop.plain) != []


def test_an_alembic_migration(postgres_database):
    with create_sales(postgres_database).engine.begin() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, Base.metadata) == []
        assert_same(connection, TOTALS)
        Operations(context).add_column("sales", sqlalchemy.Column("stars", sqlalchemy.Integer, server_default="3"))
        assert [change[0] for change in compare_metadata(context, Base.metadata)] == ["remove_column"]
        assert assert_same(connection, "SELECT sum(stars) FROM sales") == [(120,)]


def test_to_sql(database):
    for numbers in [1, 2, 3], [40, 50]:
        pandas.DataFrame({"n": numbers}).to_sql("written", database.engine, if_exists="replace", index=False)
        assert assert_same(database, "SELECT sum(n) FROM written") == [(sum(numbers),)]


def test_polars(shop):
    query = f"{TOTALS} ORDER BY region"
    assert_frame_equal(polars.read_database(query, shop.engine), polars.read_database(query, shop.plain))
    assert last_report(shop.engine).route == "device"
