"""Opens the database that a URL on the command line names."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import sqlalchemy
from sqlalchemy import URL, Engine
from sqlalchemy.exc import ArgumentError

from strom_sqla.cli.output import Failure

_SCHEMES = ("duckdb", "postgresql+psycopg", "postgresql+psycopg2")
_WITHOUT_DRIVER = ("postgres", "postgresql")
_FORMS = "It takes the form duckdb:///FILE, or postgresql://USER@HOST/DATABASE with +psycopg or +psycopg2 if you like."


@contextmanager
def opened(address: str, mode: str | None = None, writes: bool = False) -> Iterator[Engine]:
    """An accelerated engine. Without `writes`, it cannot change the database's tables or create its file."""
    url = _read(address)
    is_duckdb = url.get_backend_name() == "duckdb"
    is_file = is_duckdb and bool(url.database) and not str(url.database).startswith(":memory:")
    try:
        engine = sqlalchemy.create_engine(
            url,
            strom_accelerate=True,
            strom_mode=mode,
            connect_args={"read_only": True} if is_file and not writes else {},
            execution_options={"no_parameters": True} | ({} if is_duckdb else {"postgresql_readonly": not writes}),
        )
    except ModuleNotFoundError as error:
        raise Failure(f"The driver {error.name} is missing. Install strom-sqla[postgres] with pip.") from None
    try:
        yield engine
    finally:
        engine.dispose()


def _read(address: str) -> URL:
    """No message quotes the address, since a password in a malformed one cannot be told from the rest."""
    try:
        url = sqlalchemy.make_url(address.strip())
    except (ArgumentError, ValueError):
        raise ValueError(f"The URL cannot be read. {_FORMS}") from None
    if "@" in (url.host or ""):
        raise ValueError("The URL has two @ signs. Write one in a password as %40.")
    scheme = url.drivername.lower()
    if scheme in _WITHOUT_DRIVER:
        scheme = "postgresql+psycopg2" if find_spec("psycopg2") and not find_spec("psycopg") else "postgresql+psycopg"
    if scheme not in _SCHEMES:
        raise ValueError(f"The URL's scheme {url.drivername!r} is not supported. {_FORMS}")
    return url.set(drivername=scheme)
