"""Creates and fills the TPC-H tables, as a careful user of each database would."""

import re
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy

from benchmarks import tpcgen

_COLUMNS = {
    "lineitem": """l_orderkey bigint, l_partkey integer, l_suppkey integer, l_linenumber integer,
        l_quantity decimal(15,2), l_extendedprice decimal(15,2), l_discount decimal(15,2), l_tax decimal(15,2),
        l_returnflag char(1), l_linestatus char(1), l_shipdate date, l_commitdate date, l_receiptdate date,
        l_shipinstruct char(25), l_shipmode char(10), l_comment varchar(44)""",
    "orders": """o_orderkey bigint, o_custkey integer, o_orderstatus char(1), o_totalprice decimal(15,2),
        o_orderdate date, o_orderpriority char(15), o_clerk char(15), o_shippriority integer, o_comment varchar(79)""",
    "partsupp": """ps_partkey integer, ps_suppkey integer, ps_availqty integer, ps_supplycost decimal(15,2),
        ps_comment varchar(199)""",
    "part": """p_partkey integer, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25),
        p_size integer, p_container char(10), p_retailprice decimal(15,2), p_comment varchar(23)""",
    "customer": """c_custkey integer, c_name varchar(25), c_address varchar(40), c_nationkey integer, c_phone char(15),
        c_acctbal decimal(15,2), c_mktsegment char(10), c_comment varchar(117)""",
    "supplier": """s_suppkey integer, s_name char(25), s_address varchar(40), s_nationkey integer, s_phone char(15),
        s_acctbal decimal(15,2), s_comment varchar(101)""",
    "nation": "n_nationkey integer, n_name char(25), n_regionkey integer, n_comment varchar(152)",
    "region": "r_regionkey integer, r_name char(25), r_comment varchar(152)",
}
# For PostgreSQL: the primary key, and then an index for each foreign key and for the dates that queries select by.
_INDEXES = {
    "lineitem": ["l_orderkey, l_linenumber", "l_partkey, l_suppkey", "l_suppkey", "l_shipdate"],
    "orders": ["o_orderkey", "o_custkey", "o_orderdate"],
    "partsupp": ["ps_partkey, ps_suppkey", "ps_suppkey"],
    "part": ["p_partkey"],
    "customer": ["c_custkey", "c_nationkey"],
    "supplier": ["s_suppkey", "s_nationkey"],
    "nation": ["n_nationkey", "n_regionkey"],
    "region": ["r_regionkey"],
}


def load(engine: sqlalchemy.Engine, scale: float) -> None:
    """Loads an empty DuckDB or PostgreSQL (psycopg 3) database through a plain engine."""
    {"duckdb": _load_duckdb, "postgresql": load_postgresql}[engine.dialect.name](engine, scale)


def _create(table: str) -> str:
    columns = re.split(r",\s+", _COLUMNS[table])
    return f"CREATE TABLE {table} ({', '.join(f'{column} NOT NULL' for column in columns)})"


def _load_duckdb(engine: sqlalchemy.Engine, scale: float) -> None:
    with tpcgen.files("tpch", "parquet", scale) as files, engine.begin() as connection:
        for table, path in files.items():
            connection.exec_driver_sql(_create(table))
            connection.execute(sqlalchemy.text(f"INSERT INTO {table} FROM read_parquet(:path)"), {"path": path})


def load_postgresql(engine: sqlalchemy.Engine, scale: float, indexes: Mapping[str, list[str]] = _INDEXES) -> None:
    """Loads the tables that `indexes` names."""

    def load_table(table: str) -> None:
        with engine.begin() as connection:
            connection.exec_driver_sql(_create(table))
            statement = f"COPY {table} FROM STDIN (FORMAT csv, HEADER, FREEZE)"
            with open(files[table], "rb") as file, connection.connection.cursor().copy(statement) as copy:
                shutil.copyfileobj(file, copy)
            connection.exec_driver_sql(f"ALTER TABLE {table} ADD PRIMARY KEY ({indexes[table][0]})")
        list(pool.map(run, [f"CREATE INDEX ON {table} ({columns})" for columns in indexes[table][1:]]))
        run(f"VACUUM ANALYZE {table}")

    def run(statement: str) -> None:
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(statement)

    # There are threads enough for every table and every index, so no table waits for a thread that it holds.
    with (
        tpcgen.files("tpch", "csv", scale, list(indexes)) as files,
        ThreadPoolExecutor(sum(map(len, indexes.values()))) as pool,
    ):
        list(pool.map(load_table, indexes))
