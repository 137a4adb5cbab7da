"""PostgreSQL 14 and later, through psycopg 3 or psycopg2."""

from strom_sqla.backends.postgresql.session import open_session

__all__ = ["open_session"]
