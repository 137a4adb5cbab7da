"""Acceleration for a DB-API connection, with no engine."""

from typing import Any


def wrap(connection: Any, **options: object) -> Any:
    """A stand-in for a DuckDB, psycopg or psycopg2 connection, whose queries pass the router.

    Takes the options of `create_engine`, such as `strom_mode`.
    """
    from strom_sqla.adapters.wrapping import wrapped

    return wrapped(connection, options)
