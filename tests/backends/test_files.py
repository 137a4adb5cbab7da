"""Files mean what DuckDB takes them to mean, and reading them leaves the caller's transaction alone."""

import os
import time

import duckdb
import pytest

import strom_sqla
from tests.database import assert_same, compare


def write(path, query):
    """Dates it back, since a file that has just been written is not cached."""
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.connect().execute(f"COPY ({query}) TO '{path}'")
    os.utime(path, (time.time() - 10,) * 2)


@pytest.mark.parametrize("second", ["file:{}/b.parquet", "file://localhost{}/b.parquet", "{}/[]b].parquet"])
def test_a_rewritten_file_of_a_list(duckdb_database, tmp_path, second):
    query = f"SELECT sum(a) FROM read_parquet(['{tmp_path}/a.parquet', '{second.format(tmp_path)}'])"
    write(tmp_path / "a.parquet", "SELECT 1 AS a")
    for value in 10, 20:
        write(tmp_path / "b.parquet", f"SELECT {value} AS a")
        compare(duckdb_database, query)


def test_a_new_file_that_a_pattern_matches(duckdb_database, tmp_path):
    query = f"SELECT sum(a) FROM read_parquet(['{tmp_path}/a.parquet', '{tmp_path}/c*'])"
    write(tmp_path / "a.parquet", "SELECT 1 AS a")
    write(tmp_path / "c1.parquet", "SELECT 10 AS a")
    assert assert_same(duckdb_database, query) == [(11,)]
    write(tmp_path / "c2.parquet", "SELECT 100 AS a")
    assert assert_same(duckdb_database, query) == [(111,)]


@pytest.mark.parametrize("stray", ["SELECT 0::BIGINT AS p", "SELECT 0::BIGINT AS p WHERE false"])
def test_a_stray_file_switches_partition_columns_off(duckdb_database, tmp_path, stray):
    query = f"SELECT sum(p) FROM '{tmp_path}/g/**/*.parquet'"
    write(tmp_path / "g/p=1/f.parquet", "SELECT 100::BIGINT AS p FROM range(10)")
    for _ in range(2):
        write(tmp_path / "g/stray.parquet", stray)
        assert assert_same(duckdb_database, query) == [(1000,)]
        os.remove(tmp_path / "g/stray.parquet")
        assert assert_same(duckdb_database, query) == [(10,)]


@pytest.mark.parametrize("fault", ["3,oops\n", "3,1,extra\n"])
def test_a_malformed_row_that_the_statement_never_reaches(duckdb_database, tmp_path, fault):
    (path := tmp_path / "a.csv").write_text("k,v\n" + "3,1\n" * 3_000_000 + fault)
    duckdb_database.run("SET threads = 1", "CREATE TABLE work (a INTEGER)")
    with duckdb_database.engine.begin() as connection:
        connection.exec_driver_sql("INSERT INTO work VALUES (1)")
        source = f"read_csv('{path}', buffer_size = 100000)"
        assert connection.exec_driver_sql(f"SELECT v FROM {source} WHERE k = 3 LIMIT 2").all() == [(1,), (1,)]
        assert strom_sqla.last_report(connection).route == "database"
    assert assert_same(duckdb_database, "SELECT count(*) FROM work") == [(1,)]


def test_a_damaged_file_that_the_statement_never_reaches(duckdb_database, tmp_path):
    write(tmp_path / "p=1/f.parquet", "SELECT 5 AS a")
    write(tmp_path / "p=2/f.parquet", "SELECT 6 AS a")
    (tmp_path / "p=2/f.parquet").write_text("no Parquet")
    duckdb_database.run("CREATE TABLE work (a INTEGER)")
    with duckdb_database.engine.begin() as connection:
        connection.exec_driver_sql("INSERT INTO work VALUES (1)")
        assert connection.exec_driver_sql(f"SELECT sum(a) FROM '{tmp_path}/*/f.parquet' WHERE p = 1").scalar() == 5
    assert assert_same(duckdb_database, "SELECT count(*) FROM work") == [(1,)]


def test_a_pipe_is_read_once(duckdb_database):
    source, sink = os.pipe()
    os.write(sink, b"a\n1\n2\n")
    os.close(sink)
    with duckdb_database.engine.connect() as connection, open(source):
        assert connection.exec_driver_sql(f"SELECT sum(a) FROM read_csv('/dev/fd/{source}')").scalar() == 3


def test_a_file_that_is_rewritten_with_other_types(duckdb_database, tmp_path):
    with duckdb_database.engine.connect() as connection:
        for columns in "1 AS a", "'x' AS b, 2.5 AS a":
            write(tmp_path / "a.parquet", f"SELECT {columns}")
            assert_same(connection, f"SELECT sum(a) FROM '{tmp_path}/a.parquet'")


@pytest.mark.parametrize("aliases", ["", "(x)"])
def test_a_view_of_a_file_whose_columns_change(duckdb_database, tmp_path, aliases):
    write(path := tmp_path / "a.parquet", "SELECT 1 AS a, 2 AS b")
    duckdb_database.run(f"CREATE VIEW v{aliases} AS SELECT * FROM read_parquet('{path}')")
    query = f"SELECT sum({'x' if aliases else 'a'}), sum(b) FROM v"
    assert assert_same(duckdb_database, query) == [(1, 2)]
    for columns in "10 AS a, 20 AS b", "30 AS b, 40 AS a", "50 AS c, 60 AS a, 70 AS b":
        write(path, f"SELECT {columns}")
        hides_b = aliases and columns.startswith("30 AS b")  # so that DuckDB refuses the query
        assert compare(duckdb_database, query)[1].route == ("database" if hides_b else "device")


def test_sources_that_share_a_file_are_confirmed_together(duckdb_database, tmp_path):
    query = f"SELECT sum(x.a * y.a) FROM '{tmp_path}/*.parquet' AS x, '{tmp_path}/b.parquet' AS y"
    write(tmp_path / "b.parquet", "SELECT 2 AS a")
    for name, total in ("c", 24), ("a", 44):
        write(tmp_path / f"{name}.parquet", "SELECT 10 AS a")
        for _ in range(3):
            assert assert_same(duckdb_database, query) == [(total,)]
