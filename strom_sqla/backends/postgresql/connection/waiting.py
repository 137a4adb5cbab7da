"""Waits for the device as if the server were busy: it can cancel the statement, and does not find the session idle."""

import time
from contextlib import suppress

from strom_sqla.backends.postgresql.connection.channel import Channel, Refused
from strom_sqla.backends.postgresql.dialect.quoting import literal
from strom_sqla.backends.postgresql.drivers.protocol import Status

_UNWATCHED_SECONDS = 0.02
_LEAST_SLEEP_IN_THE_SERVER = 0.005
_TIMEOUT = "SELECT setting FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'statement_timeout'"
_IDLE = "'idle_in_transaction_session_timeout'"
IDLE_TIMEOUT = f"pg_catalog.current_setting({_IDLE})"
_SUSPEND = f"SELECT {IDLE_TIMEOUT}, pg_catalog.set_config({_IDLE}, '0', true)"


class Waiting:
    """For one statement."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._began = time.monotonic()
        self._timeout: float | None = None
        self._idle_timeout: str | None = None

    def learn(self, idle_timeout: str) -> None:
        """Takes what `IDLE_TIMEOUT` has just given. Most sessions have none to suspend."""
        if self._idle_timeout is None and idle_timeout == "0":
            self._idle_timeout = idle_timeout

    def expect_delay(self) -> None:
        """Keeps the server from ending the caller's transaction as idle while we plan, load or build."""
        if self._idle_timeout is None and self._channel.driver.status is Status.IN_TRANSACTION:
            [(self._idle_timeout, _)] = self._channel.query(_SUSPEND)

    def end(self) -> None:
        if self._idle_timeout and self._idle_timeout != "0" and self._channel.driver.status is Status.IN_TRANSACTION:
            with suppress(Refused):
                self._channel.query(f"SELECT pg_catalog.set_config({_IDLE}, {literal(self._idle_timeout)}, true)")

    def pause(self, seconds: float) -> None:
        waited = time.monotonic() - self._began
        if waited > _UNWATCHED_SECONDS:
            self.expect_delay()
            if self._timeout is None:
                self._timeout = int(self._channel.query(_TIMEOUT)[0][0]) / 1000
            if 0 < self._timeout < waited:
                self._channel.query("SELECT pg_catalog.pg_sleep(60)", before="SET LOCAL statement_timeout = 1")
        if seconds < _LEAST_SLEEP_IN_THE_SERVER:
            self._channel.driver.sleep(seconds)
        else:  # A request to cancel reaches only a statement that is running.
            self._channel.query(f"SELECT pg_catalog.pg_sleep({seconds:.3f})")
