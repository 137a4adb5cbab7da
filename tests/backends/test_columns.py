"""Every type's values reach the device unchanged, or their rows are marked as odd."""

import struct
import uuid

import pytest

from strom_sqla.backends.duckdb.snapshot import DuckDBSnapshot
from strom_sqla.errors import Declined
from strom_sqla.plan.statistics import LONGEST_TEXT, Part
from strom_sqla.plan.types import FIRST_DAY, LAST_DAY
from strom_sqla.store.memory.placement import on_host
from tests.backends.reading import load
from tests.database import assert_same

UUIDS = ["00000000-0000-0000-0000-000000000001", "f47ac10b-58cc-4372-a567-0e02b2c3d479"]


def interval(months, days, microseconds):
    return int.from_bytes(struct.pack("<qii", microseconds, days, months), "little", signed=True)


# By type: each value as text, and the datum that it stands for.
COMMON = {
    "boolean": {"true": 1, "false": 0},
    "smallint": {"-32768": -32768, "32767": 32767},
    "bigint": {str(-(2**63)): -(2**63), str(2**63 - 1): 2**63 - 1},
    "numeric(9,2)": {"-9999999.99": -999999999, "0.01": 1},
    "numeric(15,2)": {"9999999999999.99": 10**15 - 1, "-0.5": -50},
    "numeric(18,9)": {"-999999999.999999999": 1 - 10**18},
    "numeric(38,10)": {"9" * 28 + "." + "9" * 10: 10**38 - 1, "-1": -(10**10)},
    "real": {"0.5": 0.5, "-Infinity": float("-inf")},
    "float8": {"0.1": 0.1},
    "date": {"0001-01-01": FIRST_DAY, "9999-12-31": LAST_DAY},
    "time": {"23:59:59.999999": 86_399_999_999},
    "timestamp": {"1969-12-31 23:59:59.5": -500_000},
    "timestamptz": {"1970-01-01 01:00:00+01": 0},
    "interval": {
        "-14 months 3 days -00:01:01.5": interval(-14, 3, -61_500_000),
        "100000000 hours": interval(0, 0, 360 * 10**15),
    },
    "text": {"": b"", "é ": "é ".encode(), "a\\b": b"a\\b"},
    "uuid": {text: uuid.UUID(text).int - 2**127 for text in UUIDS},
    "grade": {"high": 2, "low": 0},
}
DUCKDB = COMMON | {
    "ubigint": {str(2**64 - 1): 2**64 - 1, "0": 0},
    "hugeint": {str(2**127 - 1): 2**127 - 1, "-5": -5},
    "uhugeint": {str(2**100): 2**100},
    "blob": {"\\x00\\xFF": b"\0\xff", "": b""},
}
POSTGRES = COMMON | {
    "bytea": {"\\x00ff": b"\0\xff", "": b""},
    "char(4)": {"ab": b"ab", " ": b""},
    "numeric": {"1.5": 1500, "-0.125": -125, "100": 100_000},
    "numeric(3,-2)": {"12345": 12300},
    "numeric(2,4)": {"0.0012": 12},
    "cents": {"1.25": 125},
}
ODD = [("date", "infinity"), ("date", "10000-01-01"), ("timestamp", "infinity"), ("timestamp", "-infinity")]
ODD += [("time", "24:00:00")]


def assert_loads(client, samples):
    client.run("CREATE TYPE grade AS ENUM ('low', 'mid', 'high')")
    for sql_type, values in samples.items():
        client.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (a {sql_type})")
        assert load(client.session).column() == [], sql_type
        client.run("INSERT INTO t VALUES (NULL)")
        assert load(client.session).column() == [None], sql_type
        client.run("INSERT INTO t VALUES " + ", ".join(f"('{text}'), (NULL)" for text in values))
        assert load(client.session).column() == [None, *(each for value in values.values() for each in (value, None))]
        client.run("DELETE FROM t WHERE a IS NULL")
        client.run("ALTER TABLE t ALTER a SET NOT NULL")
        assert load(client.session).column() == list(values.values()), sql_type


def assert_odd(client, samples):
    for sql_type, text in samples:
        usual = {"date": "2020-01-01", "timestamp": "2020-01-01", "time": "12:00"}.get(sql_type, "5")
        client.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (a {sql_type}); INSERT INTO t VALUES ('{text}')")
        assert on_host(load(client.session).version.columns[0]).flags(Part.ODD).sum() == 1, text
        client.run(f"INSERT INTO t VALUES ('{usual}')")
        loaded = load(client.session)
        profile, value = loaded.version.profile.columns[0], loaded.column()[1]
        known = profile.statistics
        assert profile.layout.has_odd_rows and (known.nulls, known.minimum, known.maximum) == (0, value, value), text
        assert not profile.statistics.unique and not profile.statistics.ascending


@pytest.mark.parametrize("setting", ["arrow_large_buffer_size = false", "arrow_lossless_conversion = true"])
def test_duckdb_types(connect_duckdb, setting):
    client = connect_duckdb(":memory:")
    client.run(f"SET {setting}")
    assert_loads(client, DUCKDB)


def test_postgresql_types(connect_postgres, postgres_server):
    client = connect_postgres()
    client.run("CREATE DOMAIN cents AS numeric(8,2)")
    lacking = ("numeric(3,-2)", "numeric(2,4)") if postgres_server.version < 15 else ()
    assert_loads(client, {name: each for name, each in POSTGRES.items() if name not in lacking})


def test_duckdb_values_that_the_device_cannot_hold(connect_duckdb):
    assert_odd(connect_duckdb(":memory:"), [*ODD, ("uhugeint", str(2**127))])


def test_postgresql_values_that_the_device_cannot_hold(connect_postgres):
    numerics = [("numeric(9,2)", "NaN"), ("numeric", "NaN"), ("numeric", "-Infinity"), ("numeric", "1e38")]
    assert_odd(connect_postgres(), [*ODD, *numerics, ("numeric", "1e-39")])


def test_a_column_with_an_overlong_text_is_declined(connect_duckdb, monkeypatch):
    client = connect_duckdb(":memory:")
    client.run(f"CREATE TABLE t AS SELECT repeat('x', {LONGEST_TEXT + 1}) AS a, 1 AS b")
    with pytest.raises(Declined, match="Column a of t holds"):
        load(client.session, positions=[0, 1])
    monkeypatch.setattr(DuckDBSnapshot, "fetch", None)  # both outcomes are remembered
    with pytest.raises(Declined, match="Column a of t holds"):
        load(client.session)
    assert load(client.session, positions=[1]).column(1) == [1]


def test_display_scales_are_kept_only_where_they_vary(connect_postgres):
    client = connect_postgres()
    client.run("CREATE TABLE t AS SELECT * FROM (VALUES (1.50, 1.50), (2, 2.00), (NULL, NULL)) AS v(a, b)")
    columns = load(client.session, positions=[0, 1]).version.columns
    assert [(column.profile.layout.scale, Part.SCALES in on_host(column).parts) for column in columns.values()] == [
        (2, True),
        (2, False),
    ]


def test_a_dictionary_is_in_the_order_of_the_collation(connect_postgres):
    client = connect_postgres()
    client.run("""CREATE TABLE t (a text COLLATE "en-x-icu"); INSERT INTO t VALUES ('b'), ('É'), ('A'), ('''\\"%s')""")
    dictionary = load(client.session).version.profile.columns[0].layout.dictionary
    assert [value.decode() for value in dictionary.values] == [a for (a,) in client.run("SELECT a FROM t ORDER BY a")]


def test_numbers_at_the_edges_of_narrower_types_are_fetched_unchanged(duckdb_database, monkeypatch, tmp_path):
    monkeypatch.setattr("strom_sqla.backends.duckdb.files.SETTLING_NS", 0)
    monkeypatch.setattr("strom_sqla.backends.duckdb.load.fetch.LEAST_NARROWED_ROWS", 0)
    edges = [sign * 2**bits + step for bits in (7, 15, 31) for sign in (1, -1) for step in (-1, 0)]
    values = [f"{edge}::BIGINT" for edge in edges] + [f"({edge} * 0.01)::DECIMAL(14, 2)" for edge in edges]
    values += ["NULL::BIGINT", "200::UBIGINT", f"{2**64 - 1}::UBIGINT"]
    columns = ", ".join(f"if(i = 1, {value}, NULL) AS c{at}" for at, value in enumerate(values))
    duckdb_database.run(f"CREATE TABLE t AS SELECT {columns} FROM range(2) AS r(i)")
    duckdb_database.run(f"COPY t TO '{tmp_path}/t.parquet'")
    for source in "t", f"'{tmp_path}/t.parquet'":
        assert len(assert_same(duckdb_database, f"SELECT * FROM {source}")) == 2


def test_a_table_is_fetched_in_slabs_across_deleted_and_uncommitted_rows(duckdb_database, monkeypatch):
    monkeypatch.setattr("strom_sqla.backends.duckdb.load.fetch._SLAB_ROWS_PER_CORE", 7)
    duckdb_database.run(
        "CREATE TABLE t AS SELECT i, 'row ' || i AS name FROM range(700) AS r(i)",
        "DELETE FROM t WHERE i < 300 OR i % 3 = 0",
    )
    with duckdb_database.engine.connect() as connection:
        assert len(assert_same(connection, "SELECT * FROM t")) == 266
        connection.exec_driver_sql("INSERT INTO t VALUES (-1, 'new')")
        assert len(assert_same(connection, "SELECT * FROM t")) == 267
