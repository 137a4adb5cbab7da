"""psycopg 3."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import psycopg
from psycopg import generators
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.rows import tuple_row
from psycopg.types.datetime import TimestamptzLoader

from strom_sqla.backends.postgresql.dialect import types
from strom_sqla.backends.postgresql.drivers.protocol import STATUSES, Status
from strom_sqla.backends.results import Converter, Parameters
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause
from strom_sqla.sql.text.zone_offsets import OffsetFinder

_STANDARD = AdaptersMap(types=psycopg.postgres.types)
psycopg.postgres.register_default_adapters(_STANDARD)


class Psycopg3Driver:
    error: type[Exception] = psycopg.Error
    marks_with_percents = True

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        info = connection.info
        self.address: Hashable = info.host, info.port, info.dbname
        self.version = info.server_version
        self.process = info.backend_pid

    @property
    def status(self) -> Status:
        pgconn = self._connection.pgconn
        return Status.UNUSABLE if pgconn.pipeline_status else STATUSES.get(pgconn.transaction_status, Status.UNUSABLE)

    @property
    def autocommit(self) -> bool:
        return self._connection.autocommit

    @property
    def may_prepare(self) -> bool:
        return self._connection.prepare_threshold is not None

    @property
    def socket(self) -> int:
        return self._connection.fileno()

    def dialer(self, options: Mapping[str, str]) -> Callable[[], "Psycopg3Driver"]:
        arguments, cursor_factory = {**self.libpq_parameters(), **options}, self._cursor_class()
        return lambda: Psycopg3Driver(
            psycopg.connect(**arguments, cursor_factory=cursor_factory, prepare_threshold=None)
        )

    def libpq_parameters(self) -> dict[str, Any]:
        info = self._connection.info
        reached = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port, "password": info.password}
        return {**info.get_parameters(), **reached}

    def cancel(self) -> None:
        self._connection.cancel()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, before: str = "", after: str = "") -> list[Any]:
        """A cursor would take as long as the server does, and a round trip of its own to begin the transaction."""
        connection, command = self._connection, f"{before};{sql};{after}".encode()
        with connection.lock:
            if not connection.autocommit and connection.pgconn.transaction_status == TransactionStatus.IDLE:
                command = connection._get_tx_start_command() + b";" + command
            connection.pgconn.send_query(command)
            results = connection.wait(generators.execute(connection.pgconn))
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result, connection.info.encoding)
        result = next(each for each in results if each.status == ExecStatus.TUPLES_OK)
        transformer = Transformer(connection)
        transformer.set_pgresult(result)
        return transformer.load_rows(0, result.ntuples, tuple)

    def query_bytes(self, sql: str) -> list[Any]:
        with psycopg.Cursor(self._connection, row_factory=tuple_row) as cursor:
            return cursor.execute(sql.encode(), prepare=False, binary=True).fetchall()

    def execute(self, sql: str, parameters: Parameters = None) -> Sequence[Any]:
        with self._connection.cursor() as cursor:
            return cursor.execute(sql.encode(), parameters, prepare=False).description or ()

    def fetch(self, sql: str, parameters: Parameters, like: Any = None) -> tuple[Sequence[Any], list[Any]]:
        with self._connection.cursor(row_factory=tuple_row) as cursor:
            cursor._adapters = self._adapters(like)
            cursor.execute(sql.encode(), parameters, prepare=False)
            return cursor.description or (), cursor.fetchall()

    def rollback(self) -> None:
        self._connection.rollback()

    def sqlstate(self, error: Exception) -> str | None:
        return error.sqlstate if isinstance(error, psycopg.Error) else None

    def has_standard_adapters(self, python_types: Iterable[type], cursor: Any) -> bool:
        """A cursor that pastes values into the text gives them other types."""
        adapters = self._adapters(cursor)
        return not issubclass(self._cursor_class(), psycopg.ClientCursor) and all(
            _dumpers(adapters, each) == _dumpers(_STANDARD, each) for each in python_types
        )

    def _adapters(self, cursor: Any) -> AdaptersMap:
        """SQLAlchemy's cursors for asyncio have none of their own."""
        return getattr(cursor, "adapters", self._connection.adapters)

    def converter_for(self, oid: int, zone: Callable[[], OffsetFinder], cursor: Any) -> Converter | None:
        loader = self._adapters(cursor).get_loader(oid, Format.TEXT)
        if loader is not _STANDARD.get_loader(oid, Format.TEXT):
            if oid == types.TIMESTAMPTZ and loader and issubclass(loader, TimestamptzLoader):  # as Django's is
                load, offsets = loader(oid, self._connection).load, zone()
                return lambda value: load(types.timestamptz_text(value, offsets).encode())
            raise Declined(Cause.CONVERTER("A column of the result has a type with a loader of the user's own."))
        if oid == types.TIMESTAMPTZ:
            python_zone = self._connection.info.timezone  # The driver too goes by Python's tables.
            return lambda value: value.astimezone(python_zone)
        return types.CONVERTERS.get(oid)

    def _cursor_class(self) -> type[psycopg.Cursor[Any]]:
        return self._connection.cursor_factory


def _dumpers(adapters: AdaptersMap, python_type: type) -> list[object]:
    try:
        return [adapters.get_dumper(python_type, each) for each in PyFormat]
    except psycopg.ProgrammingError:  # It has none for this type.
        return []
