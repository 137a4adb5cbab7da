"""PostgreSQL 14 and later, through psycopg 3, psycopg2 or asyncpg."""

from strom_sqla.backends.postgresql.session import open_session

__all__ = ["open_session"]
