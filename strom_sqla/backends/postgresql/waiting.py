"""Waits for the device in a way that lets the server cancel the statement, with its own error."""

import time

from strom_sqla.backends.postgresql.channel import Channel

_UNWATCHED_SECONDS = 0.02
_LEAST_SLEEP_IN_THE_SERVER = 0.005
_TIMEOUT = "SELECT setting FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'statement_timeout'"


class Waiting:
    """For one statement."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._began = time.monotonic()
        self._timeout: float | None = None

    def pause(self, seconds: float) -> None:
        waited = time.monotonic() - self._began
        if waited > _UNWATCHED_SECONDS:
            if self._timeout is None:
                self._timeout = int(self._channel.query(_TIMEOUT)[0][0]) / 1000
            if 0 < self._timeout < waited:
                self._channel.query("SELECT pg_catalog.pg_sleep(60)", before="SET LOCAL statement_timeout = 1")
        if seconds < _LEAST_SLEEP_IN_THE_SERVER:
            self._channel.driver.sleep(seconds)
        else:  # A request to cancel reaches only a statement that is running.
            self._channel.query(f"SELECT pg_catalog.pg_sleep({seconds:.3f})")
