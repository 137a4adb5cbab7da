"""Times a large result of five numeric columns into a DataFrame: `python -m benchmarks.frames`."""

import argparse
from collections.abc import Sequence
from functools import partial
from timeit import repeat

import pandas
import sqlalchemy

import strom_sqla
from benchmarks import databases

_CREATE = """
    CREATE TABLE readings AS SELECT n AS id, mod(n * 48271, 100000)::int AS sensor, mod(n, 7)::smallint AS kind,
        sqrt(n::float8) AS level, (mod(n * 7919, 10000000) / 100.0)::numeric(12, 2) AS price
    FROM generate_series(1::int8, {rows}) AS s(n)
"""
_QUERY = "SELECT id, sensor, kind, level, price FROM readings WHERE sensor >= 0"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frames", description=__doc__)
    parser.add_argument("--database", choices=["duckdb", "postgresql"], default="duckdb")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3, help="of which the best counts (default: 3)")
    options = parser.parse_args(arguments)

    def fill(engine: sqlalchemy.Engine) -> None:
        with engine.begin() as connection:
            connection.exec_driver_sql(_CREATE.format(rows=options.rows))

    is_duckdb = options.database == "duckdb"
    with databases.duckdb_file(fill, "frames", None) if is_duckdb else databases.postgresql_server(fill) as url:
        plain = sqlalchemy.create_engine(url)
        accelerated = sqlalchemy.create_engine(url, strom_accelerate=True, strom_mode="always")
        reads = partial(pandas.read_sql, _QUERY, plain), partial(strom_sqla.read_sql, _QUERY, accelerated)
        pandas.testing.assert_frame_equal(
            *(read().sort_values("id", ignore_index=True) for read in reads), check_exact=True
        )
        theirs, ours = (min(repeat(read, number=1, repeat=options.runs)) for read in reads)
        report = strom_sqla.last_report(accelerated)
        assert report
        print(f"pandas {theirs * 1000:.0f} ms, strom_sqla {ours * 1000:.1f} ms: {theirs / ours:.1f}x, equal frames.")
        print(report)
        accelerated.dispose()
        plain.dispose()


if __name__ == "__main__":
    main()
