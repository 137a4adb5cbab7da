"""Grouping: at scale 1, a hundred million rows into as many groups, or as few as one."""

from random import Random

import sqlalchemy

DATABASES = ("duckdb", "postgresql")

_KEYS = {
    1: "mod(id, 1)",
    2: "mod(id, 1000)",
    3: "mod(id, 1000000)",
    4: "id",  # a group for each row, in a range that can be addressed directly
    5: "id * 1000003",  # the same, hashed
}
NUMBERS = range(1, len(_KEYS) + 1)


def load(engine: sqlalchemy.Engine, scale: float) -> None:
    with engine.begin() as connection:
        connection.exec_driver_sql(
            f"""CREATE TABLE readings AS
            SELECT i AS id, CAST(mod(i * 48271, 10007) AS integer) AS level
            FROM generate_series(CAST(1 AS bigint), {max(round(100_000_000 * scale), 1)}) AS numbers (i)"""
        )


def query(number: int, seed: int, scale: float) -> str:
    """The groups are summed up again, so that the time is not that of fetching them."""
    return f"""SELECT count(*) AS groups, sum(total) AS total, max(readings) AS largest FROM (
    SELECT {_KEYS[number]} AS k, sum(level + {Random(seed).randint(1, 99)}) AS total, count(*) AS readings
    FROM readings GROUP BY 1
) AS grouped"""
