"""A second connection to the caller's server, with the caller's role and settings, for work in the background."""

import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from strom_sqla.backends.postgresql.channel import Channel
from strom_sqla.backends.postgresql.driver import Driver
from strom_sqla.backends.postgresql.quoting import literal
from strom_sqla.backends.postgresql.rules import SETTINGS
from strom_sqla.backends.session import Session
from strom_sqla.errors import Declined

_COPIED = tuple(dict.fromkeys((*SETTINGS, "search_path", "IntervalStyle")))
_CALLERS = "SELECT pg_catalog.json_build_array({}, CURRENT_USER)::pg_catalog.text".format(
    ", ".join(f"pg_catalog.current_setting({literal(name)})" for name in _COPIED)
)
_OWN = {
    "row_security": "off",  # so that a filtered table is an error, and never a cached one
    "lock_timeout": "1s",  # so that it does not queue behind DDL that is waiting for the caller
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
}
_CONNECTING = {"application_name": "strom_sqla", "connect_timeout": "10"}


class PostgresCompanion:
    def __init__(self, channel: Channel, open_session: Callable[[Driver], Session]) -> None:
        [(text,)] = channel.query(_CALLERS)
        self._settings = dict(zip((*_COPIED, "role"), json.loads(text), strict=True)) | _OWN
        self._dial = channel.driver.dialer(_CONNECTING)
        self._error = channel.driver.error
        self._open_session = open_session
        self._lock = threading.Lock()
        self._driver: Driver | None = None
        self._is_interrupted = False

    @contextmanager
    def connect(self) -> Iterator[Session]:
        try:
            driver = None if self._is_interrupted else self._dial()
        except self._error:
            raise Declined("The server refused a connection for loading in the background. Call warm().") from None
        try:
            with self._lock:
                self._driver = driver
            if driver is None or self._is_interrupted:
                raise Declined("The connection for loading in the background was closed.")
            # All of it ends with the transaction, so nothing stays behind in a pooler's connection.
            settings = (f"pg_catalog.set_config({literal(n)}, {literal(v)}, true)" for n, v in self._settings.items())
            Channel(driver).query(
                f"SELECT {', '.join(settings)}", before="SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"
            )
            yield self._open_session(driver)
        finally:
            with self._lock:
                self._driver = None
            if driver:
                driver.close()

    def interrupt(self) -> None:
        with self._lock:
            self._is_interrupted = True
            if self._driver:
                # Without its socket it can start no other statement, and the server ends it once this one stops.
                with suppress(self._error, OSError), socket.socket(fileno=os.dup(self._driver.socket)) as duplicate:
                    self._driver.cancel()
                    duplicate.shutdown(socket.SHUT_RDWR)
