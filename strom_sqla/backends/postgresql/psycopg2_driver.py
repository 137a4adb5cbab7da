"""psycopg2."""

import time
import zoneinfo
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import psycopg2
from psycopg2 import extensions

from strom_sqla.backends.postgresql import types
from strom_sqla.backends.postgresql.driver import STATUSES, Status
from strom_sqla.backends.results import Converter
from strom_sqla.backends.session import Parameters
from strom_sqla.errors import Declined

_STANDARD_CASTERS = [
    psycopg2.STRING,
    psycopg2.NUMBER,
    psycopg2.ROWID,
    *(getattr(extensions, name) for name in ("BOOLEAN", "INTEGER", "LONGINTEGER", "FLOAT", "DECIMAL", "UNICODE")),
    *(getattr(extensions, name) for name in ("DATE", "TIME", "INTERVAL", "PYDATE", "PYTIME", "PYINTERVAL")),
    *(getattr(psycopg2._psycopg, name) for name in ("DATETIME", "DATETIMETZ", "PYDATETIME", "PYDATETIMETZ")),
]


class Psycopg2Driver:
    error: type[Exception] = psycopg2.Error
    marks_with_percents = True

    def __init__(self, connection: Any, may_prepare: bool = True) -> None:
        self._connection = connection
        self.may_prepare = may_prepare
        info = connection.info
        self.address: Hashable = info.host, info.port, info.dbname
        self.version: int = info.server_version
        self.process: int = info.backend_pid

    @property
    def status(self) -> Status:
        return STATUSES.get(self._connection.info.transaction_status, Status.UNUSABLE)

    @property
    def autocommit(self) -> bool:
        return bool(self._connection.autocommit)

    @property
    def socket(self) -> int:
        return int(self._connection.fileno())

    def dialer(self, options: Mapping[str, str]) -> Callable[[], "Psycopg2Driver"]:
        info = self._connection.info
        reached = {"host": info.host, "port": info.port, "password": info.password}
        arguments = {**info.dsn_parameters, **reached, **options}
        return lambda: Psycopg2Driver(psycopg2.connect(**arguments), may_prepare=False)

    def cancel(self) -> None:
        self._connection.cancel()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, before: str = "", after: str = "") -> list[Any]:
        with self._cursor() as cursor:
            cursor.execute(f"{before};{sql}")
            rows: list[Any] = cursor.fetchall()
            if after:  # only the last statement's rows come back
                cursor.execute(after)
        return rows

    def query_bytes(self, sql: str) -> list[Any]:
        return self.query(sql)

    def execute(self, sql: str, parameters: Parameters = None) -> Sequence[Any]:
        with self._cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.description or ()

    def fetch(self, sql: str, parameters: Parameters) -> tuple[Sequence[Any], list[Any]]:
        with self._cursor() as cursor:
            cursor.execute(sql, parameters)
            return cursor.description or (), cursor.fetchall()

    def rollback(self) -> None:
        self._connection.rollback()

    def sqlstate(self, error: Exception) -> str | None:
        return getattr(error, "pgcode", None)

    def converter_for(self, oid: int, time_zone: str) -> Converter | None:
        # These are given to the driver as the server would write them.
        if oid == types.UUID:
            cast = self._cursor().cast
            return lambda value: cast(oid, str(value))
        if oid == types.BYTEA:
            cast = self._cursor().cast
            return lambda value: cast(oid, "\\x" + value.hex())
        caster = self._connection.string_types.get(oid) or extensions.string_types.get(oid)
        if caster is not None and not any(caster is standard for standard in _STANDARD_CASTERS):
            raise Declined("A column of the result has a type with a caster of the user's own.")
        return self._timestamp_converter(time_zone) if oid == types.TIMESTAMPTZ else types.CONVERTERS.get(oid)

    def _timestamp_converter(self, time_zone: str) -> Converter:
        with suppress(KeyError, ValueError, OSError):
            zone, fixed_zone = zoneinfo.ZoneInfo(time_zone), self._cursor().tzinfo_factory

            def convert(value: datetime) -> datetime:
                local = value.astimezone(zone)
                return local.replace(tzinfo=fixed_zone(local.utcoffset()), fold=0)

            return convert
        raise Declined(f"Python does not know the time zone {time_zone}.")

    def _cursor(self) -> Any:
        return self._connection.cursor(cursor_factory=extensions.cursor)
