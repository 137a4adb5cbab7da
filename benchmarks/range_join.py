"""Joins without equality: at scale 1, ten million events against a million overlapping periods."""

from random import Random

import sqlalchemy

DATABASES = ("duckdb", "postgresql")

_CONDITIONS = {
    1: "e.moment BETWEEN p.opens AND p.closes",  # a range
    2: "e.moment BETWEEN p.opens - {band} AND p.opens + {band}",  # a band
}
NUMBERS = range(1, len(_CONDITIONS) + 1)


def _scattered(modulus: int, salt: int) -> str:
    """SQL for a pseudo-random number below `modulus` from `i`, the same in both databases."""
    step = f"mod(i * 48271 + {salt}, 2147483647)"
    return f"mod(mod({step} * {step} + i, 2147483629) * 69621, {modulus})"


def load(engine: sqlalchemy.Engine, scale: float) -> None:
    """An event falls into two periods on average."""
    periods = max(round(1_000_000 * scale), 1)
    span = 1000 * periods
    with engine.begin() as connection:
        connection.exec_driver_sql(
            f"""CREATE TABLE events AS
            SELECT {_scattered(span, 11)} AS moment, CAST({_scattered(10_000, 23_456_789)} AS integer) AS amount
            FROM generate_series(CAST(1 AS bigint), {10 * periods}) AS numbers (i)"""
        )
        connection.exec_driver_sql(
            f"""CREATE TABLE periods AS
            SELECT opens, opens + width AS closes, kind FROM (
                SELECT {_scattered(span, 987_654_321)} AS opens, {_scattered(4000, 55_555_555)} AS width,
                    CAST(mod(i, 20) AS integer) AS kind
                FROM generate_series(CAST(1 AS bigint), {periods}) AS numbers (i)) AS drawn"""
        )
        if engine.dialect.name == "postgresql":
            connection.exec_driver_sql("CREATE INDEX ON events (moment); ANALYZE")


def query(number: int, seed: int, scale: float) -> str:
    random = Random(seed)
    condition = _CONDITIONS[number].format(band=random.randint(900, 1100))
    return f"""SELECT p.kind, count(*) AS matches, sum(e.amount) AS total
FROM events e JOIN periods p ON {condition}
WHERE e.amount >= {random.randint(10, 99)}
GROUP BY p.kind
ORDER BY p.kind"""
