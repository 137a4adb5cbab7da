"""Follows the write-ahead log through a temporary replication slot. docs/soundness.md says why that is safe."""

import logging
import secrets
import select
import socket
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from time import monotonic
from typing import Any

from strom_sqla.backends import followers
from strom_sqla.backends.postgresql.drivers.protocol import Driver
from strom_sqla.backends.postgresql.tracking import backlog, publication
from strom_sqla.backends.postgresql.tracking.backlog import Backlog
from strom_sqla.backends.postgresql.tracking.pgoutput import Decoder
from strom_sqla.backends.postgresql.tracking.requirements import Requirement
from strom_sqla.backends.postgresql.transactions import Transactions
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause, Reason

RETRY_SECONDS = 5.0
REVIEW_SECONDS = 1.0
_STOP_SECONDS = 2.0
_UNHURRIED_SECONDS = 0.001
_BLOCKING_SECONDS = 0.002  # after which a wait lets an event loop run, and can be cancelled
NO_DRIVER = Cause.NO_STREAM("Following the write-ahead log needs psycopg2: install strom-sqla[wal].")
_LOST = Cause.NO_STREAM("The connection that follows the write-ahead log was lost, or refused.")
_CONNECTING = {"application_name": "strom_sqla_wal", "connect_timeout": "10", "client_encoding": "UTF8"}
_SENDING = """
    SET search_path = pg_catalog; SET DateStyle = ISO; SET TimeZone = UTC; SET statement_timeout = 0;
    SET wal_sender_timeout = '30s'
"""
# The other connection sets nothing that lasts, since a pooler may hand its session on to the application.
_ASKING = "SET LOCAL search_path = pg_catalog; SET LOCAL synchronous_commit = local"
_START = "SELECT date_part('epoch', pg_postmaster_start_time())"
# A snapshot's xmax follows the last transaction that has ended, and `age` counts from the next to begin.
_REVIEW = f"""
    SELECT {publication.SEALS}, xmax::text::int8 + age(xid(xmax)) FROM pg_snapshot_xmax(pg_current_snapshot()) AS xmax
"""
_FLUSH = """
    SELECT pg_logical_emit_message(true, 'strom_sqla', '')
    WHERE CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() - '0/0' < {position} END
"""
# A place in the log that is past the commit of all that the statement's snapshot sees. No record ends within a page's
# header. A standby may show a commit just before it counts that record as replayed.
POSITION = """(CASE WHEN pg_is_in_recovery() THEN (
        SELECT CASE WHEN is_receiving AND received = replayed THEN replayed ELSE replayed + 1 END FROM (
            SELECT EXISTS (SELECT FROM pg_stat_wal_receiver), pg_last_wal_replay_lsn() - '0/0',
                pg_last_wal_receive_lsn() - '0/0') AS standby(is_receiving, replayed, received))
    ELSE (
        SELECT CASE WHEN mod(next, page) <= 40 THEN next - mod(next, page) ELSE next END FROM (
            SELECT pg_current_wal_insert_lsn() - '0/0', current_setting('wal_block_size')::int) AS own(next, page))
    END)::int8"""

_Ask = Callable[[str], Any]  # gives a query's first row, or None

logger = logging.getLogger("strom_sqla")
_starting = threading.Lock()


def stream_of(driver: Driver, database: Hashable, server_start: float) -> "Stream":
    """Returns the process's stream of this database, after starting one if that is due."""
    with _starting:
        found = followers.running.get(database)
        if isinstance(found, Stream) and found.server_start == server_start and monotonic() < found.replace_at:
            return found
        failure = found.failure if isinstance(found, Stream) else None
        stream = followers.running[database] = Stream(database, server_start, driver.libpq_parameters(), failure)
        return stream


class Stream:
    """It never reconnects: a new slot has a gap before it, and so belongs to a new object."""

    def __init__(
        self, database: Hashable, server_start: float, parameters: Mapping[str, Any], failure: Reason | None
    ) -> None:
        self.server_start = server_start
        self.failure = failure  # its own, or until it is live that of the one before
        self.replace_at = float("inf")
        self._database, self._parameters = database, {**parameters, **_CONNECTING}
        self._backlog: Backlog | None = None
        self._seals: frozenset[str] = frozenset()
        self._position = self._awaited = self._next_xid = 0
        self._progress = threading.Condition()
        self._is_stopped = False
        self._cancel: Callable[[], object] = tuple
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="strom-wal", daemon=True)
        self._thread.start()

    def backlog_for(self, seal: str | None) -> Backlog | None:
        """Returns None unless it is live, and began after the table was published under this seal."""
        return self._backlog if seal in self._seals else None

    def wait_for(self, seen: Transactions, position: int, seconds: float, pause: Callable[[float], None]) -> bool:
        """Returns whether the backlog came to hold all that a snapshot sees. That lies before `position`."""
        began, kept = monotonic(), self._backlog
        if kept is None:
            return False

        def has_come() -> bool:
            return self._position >= position or kept.accounts_for(seen)

        while not has_come():
            if (waited := monotonic() - began) > seconds or self._backlog is None:
                return False
            if waited > _UNHURRIED_SECONDS and self._awaited < position:
                self._awaited = position
                self._ring()
            if waited < _BLOCKING_SECONDS:
                with self._progress:
                    self._progress.wait_for(has_come, _UNHURRIED_SECONDS)
            else:
                pause(waited / 8)
        kept.note_complete(seen)
        return True

    def stop(self) -> None:
        self._is_stopped = True
        self._ring()
        self._cancel()
        self._thread.join(_STOP_SECONDS)

    def _ring(self) -> None:
        with suppress(OSError):
            self._ringer.send(b".")

    def _run(self) -> None:
        failure: Reason | None = _LOST
        try:
            with self._bell, self._ringer, ExitStack() as stack:
                stack.callback(setattr, self, "_backlog", None)
                self._connect_and_follow(stack)
            failure = None
        except Declined as declined:
            failure = declined.reasons[0]
        finally:
            if failure and failure != self.failure and not self._is_stopped:
                logger.warning("Tracked tables will be scanned for changes. %s", failure)
            self.failure, self.replace_at = failure, monotonic() + RETRY_SECONDS * bool(failure)

    def _connect_and_follow(self, stack: ExitStack) -> None:
        if not find_spec("psycopg2"):
            raise Declined(NO_DRIVER)
        import psycopg2.extras

        def connect(**options: Any) -> Any:
            return stack.enter_context(closing(psycopg2.connect(**self._parameters, **options))).cursor()

        def ask(sql: str) -> Any:
            asker.execute(f"{_ASKING}; {sql}")
            return asker.fetchone()

        def cancel() -> None:
            with suppress(psycopg2.Error):
                sender.connection.cancel()

        try:
            (asker := connect()).connection.autocommit = True
            _require(ask, publication.TO_STREAM)
            if not (seals := self._review(ask)):
                return
            sender = connect(connection_factory=psycopg2.extras.LogicalReplicationConnection)
            sender.execute("IDENTIFY_SYSTEM")  # which fails if a pooler has given it an ordinary session
            sender.execute(f"{_SENDING}; {_START}")
            if not sender.fetchone() == ask(_START) == (self.server_start,):
                raise Declined(_LOST)
            slot, self._cancel = f"strom_{secrets.token_hex(8)}", cancel
            if self._is_stopped:
                return
            sender.execute(f"CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT")
            self._cancel = tuple
            _require(ask, [publication.HAS_LEFT_SLOTS])  # Other processes may have taken theirs meanwhile.
            options = {"proto_version": "1", "publication_names": publication.NAME}
            sender.start_replication(slot, options=options, status_interval=REVIEW_SECONDS * 2)
            if self._review(ask) == seals:
                self._seals, self._backlog, self.failure = seals, (kept := Backlog(self._next_xid)), None
                self._follow(sender, ask, kept)
                sender.connection.close()
                _await_release(ask, slot)
        except psycopg2.Error as error:
            raise Declined(
                Cause.NO_STREAM(f"{_LOST[:-1]} (SQLSTATE {error.pgcode}).") if error.pgcode else _LOST
            ) from None

    def _follow(self, sender: Any, ask: _Ask, kept: Backlog) -> None:
        """Returns if the publication changes, or at a transaction so large that a new slot gets past it sooner."""
        decoder, review_at, flushed = Decoder(), monotonic() + REVIEW_SECONDS, 0
        ready = select.poll()
        for source in sender, self._bell:
            ready.register(source, select.POLLIN)
        while not self._is_stopped and decoder.nbytes < backlog.MOST_BYTES // 2:
            if (message := sender.read_message()) and decoder.take(message.payload):
                xid = self._next_xid + (decoder.xid - self._next_xid + 2**31) % 2**32 - 2**31
                kept.add(xid, decoder.written)
            self._position = max(self._position, sender.wal_end)
            if monotonic() >= review_at:
                is_own = followers.running.get(self._database) is self and followers.is_used(self._database)
                if not is_own or self._review(ask) != self._seals:
                    return
                sender.send_feedback(flush_lsn=self._position)
                review_at = monotonic() + REVIEW_SECONDS
            if message:
                continue
            with self._progress:
                self._progress.notify_all()
            if max(self._position, flushed) < self._awaited:  # The server sends only what it has flushed.
                ask(_FLUSH.format(position=(flushed := self._awaited)))
                sender.send_feedback(reply=True)  # A sender that was falling asleep has missed the last flush.
            if self._bell.fileno() in dict(ready.poll(REVIEW_SECONDS * 1000)):
                self._bell.recv(4096)

    def _review(self, ask: _Ask) -> frozenset[str]:
        """Returns the published tables' seals."""
        seals, self._next_xid = ask(_REVIEW)
        return frozenset(seals)


def _require(ask: _Ask, requirements: Sequence[Requirement]) -> None:
    for requirement in requirements:
        if not ask(f"SELECT {requirement.condition}")[0]:
            raise Declined(Cause.NO_STREAM(requirement.otherwise))


def _await_release(ask: _Ask, slot: str) -> None:
    """While the slot exists, its database cannot be dropped."""
    for _ in range(100):
        if not ask(f"SELECT pg_sleep(0.005) FROM pg_replication_slots WHERE slot_name = '{slot}'"):
            return
