"""DuckDB 1.5 and 2.0."""

from duckdb import Error

from strom_sqla.backends.duckdb.session import open_session
from strom_sqla.backends.duckdb.watch import WatchedConnection

__all__ = ["Error", "WatchedConnection", "open_session"]
