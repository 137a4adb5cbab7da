"""Acceleration for a DB-API connection, with no engine."""

import datetime
from typing import Any

# PEP 249's constructors, which DuckDB's module lacks. All the drivers take what they make.
Date, Time, Timestamp, Binary = datetime.date, datetime.time, datetime.datetime, bytes
DateFromTicks, TimestampFromTicks = datetime.date.fromtimestamp, datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


def wrap(connection: Any, **options: object) -> Any:
    """A stand-in for a DuckDB, psycopg or psycopg2 connection, whose queries pass the router.

    Takes the options of `create_engine`, such as `strom_mode`.
    """
    from strom_sqla.adapters.wrapping import wrapped

    return wrapped(connection, options)
