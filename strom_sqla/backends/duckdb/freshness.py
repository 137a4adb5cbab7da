"""Finds the version token of each database that a transaction sees. docs/soundness.md says why this is sound."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import duckdb

from strom_sqla.backends.duckdb.checks import Checked, Checks, Settings
from strom_sqla.backends.duckdb.connection.instance import QUERY_NUMBER, CounterReading
from strom_sqla.backends.duckdb.connection.named_writes import has_triggers
from strom_sqla.backends.duckdb.connection.signature import DatabaseSignature, database_signature, stat
from strom_sqla.backends.duckdb.connection.table_tokens import TableTokens
from strom_sqla.backends.duckdb.connection.watch import Transaction, WatchedConnection
from strom_sqla.backends.duckdb.dialect.quoting import literal
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.reasons import Cause, Reason

# The tokens rest on when DuckDB flushes its log and numbers its statements, which it does not promise to keep.
_TESTED_VERSIONS = ((1, 5), (2, 0))

_LEAST_DOUBT_SECONDS = 0.05
_STRETCHES = 32  # of named writes in a row, after which following them is not worth what it costs a small transaction
_PIN_ATTACHED = "SELECT 1 FROM system.main.duckdb_schemas()"

WRITTEN = Cause.OWN_WRITES("The transaction may have written to the database.")
_UNTESTED = Cause.DATABASE_VERSION(f"Changes cannot be detected in DuckDB {duckdb.__version__}.")
_NO_LOG = Cause.SETTING("The database does not write its log, so its changes cannot be detected.")


class Database(NamedTuple):
    path: str | None  # None in memory
    is_native: bool


@dataclass(frozen=True, slots=True)
class Uncacheable:
    """Stands for the token of a snapshot that cannot be told apart from others."""

    reason: Reason
    transaction: Transaction


class SessionState(NamedTuple):
    """All that decides what a session's names mean and what its tables hold."""

    changes: int
    settings: Mapping[str, str]  # those that may bear on an answer and are not at their defaults
    default_database: str
    search_path: str
    databases: Mapping[str, Database]
    tokens: Mapping[str, Hashable]  # by database
    written: frozenset[str]  # the tables of which they say nothing, since the transaction changed them
    table_tokens: TableTokens

    @property
    def session_settings(self) -> dict[str, str]:
        """What another connection needs to read statements as this one does."""
        return {**self.settings, "search_path": self.search_path}


class Observer:
    """Keeps up with one connection, in one statement for each look while nothing changes."""

    def __init__(self, watched: WatchedConnection) -> None:
        self._watched = watched
        self._checks = Checks(watched)
        self._settings = Settings({}, "", "")
        self._databases: Mapping[str, Database] = {}
        self._oids: set[int | None] = set()
        self._changes = -1
        self._other_changes = -1, -1  # than to rows
        self._reading: CounterReading | None = None
        self._last_change: object = None
        self._was_disturbed = True
        # An unknown statement may still have been under way. So the settings are read again at doubling distances.
        self._disturbed_at = self._doubt_at = 0.0
        self._expects_no_commit = False  # in the next look

    def is_in_transaction(self) -> bool:
        watched = self._watched
        if watched.transaction is None and not (watched.knows_transaction and watched.exclusive):
            if watched.probe_transaction():
                watched.transaction = Transaction(written=True, named=None, used=True)
            watched.knows_transaction = True
        return watched.transaction is not None

    def setting(self, name: str) -> Any:
        """For settings that few statements depend on, and that a `SessionState` therefore leaves out."""
        return self._watched.ask(f"SELECT system.main.current_setting({literal(name)})")[0][0]

    def seems_to_have(self, state: SessionState) -> bool:
        """Whether the next look is likely to give this one again. It asks DuckDB nothing, and proves nothing."""
        for name, (path, is_native) in state.databases.items():
            token = state.tokens.get(name)
            if path and isinstance(token, DatabaseSignature):
                if stat(path + ".wal") != token.log:
                    return False
            elif is_native and not self._watched.is_alone and (path or self._was_disturbed):
                return False
        self._expects_no_commit = self._watched.changes == state.changes
        return self._expects_no_commit

    def look(self, transaction: Transaction) -> SessionState:
        watched, expects_no_commit, self._expects_no_commit = self._watched, self._expects_no_commit, False
        if not transaction.has_tokens:
            was_used = transaction.used
            if not self._pin(transaction, expects_no_commit) and not was_used and not transaction.written:
                # Nobody has seen this snapshot, so a new one, taken with more knowledge, will do as well.
                watched.rollback()
                watched.begin()
                assert watched.transaction
                transaction = watched.transaction
                self._pin(transaction)
        else:
            self._observe(transaction, pin=False)
        return self._state_in(transaction)

    @property
    def can_glance(self) -> bool:
        """One statement takes the snapshot of only one database."""
        return self._watched.knows_transaction and len(self._databases) == 1

    def glance(self) -> SessionState:
        """As `look`, in the transaction that DuckDB gives a lone statement.

        Somebody may have begun one unseen. That counts as a write, as does any unknown statement since the last look.
        """
        watched = self._watched
        watched.transaction = transaction = Transaction(writes_before=watched.writes, reading=self._reading)
        try:
            self._pin(transaction, expects_no_commit=True)
        finally:
            watched.transaction, self._expects_no_commit = None, False
        return self._state_in(transaction)

    def _state_in(self, transaction: Transaction) -> SessionState:
        watched, tokens = self._watched, transaction.tokens
        if transaction.written:
            uncacheable = Uncacheable(WRITTEN, transaction)
            if transaction.named is None or not watched.exclusive or has_triggers(watched):
                tokens = dict.fromkeys(self._databases, uncacheable)
            tokens = {**tokens, "temp": uncacheable}
        seen = *self._settings, self._databases, tokens
        return SessionState(self._changes, *seen, transaction.named or frozenset(), watched.instance.table_tokens)

    def _pin(self, transaction: Transaction, expects_no_commit: bool = False) -> bool:
        """Takes the snapshot and finds its version tokens. Returns False if a second try could find more of them."""
        watched = self._watched
        watched.without_tokens, watched.instance.stretches_left = 0, _STRETCHES
        watched.use(expects_no_commit)
        pins_attached = len(self._databases) > 1
        if pins_attached:
            watched.ask(_PIN_ATTACHED)
        log_sizes = self._observe(transaction, pin=True).log_sizes
        transaction.has_tokens = True
        is_complete = True
        for name, database in self._databases.items():
            token: Hashable = None
            if not database.is_native:
                token = name
            elif VERSION not in _TESTED_VERSIONS:
                token = Uncacheable(_UNTESTED, transaction)
            elif pins_attached or name == self._settings.default_database:
                token = self._token_of(transaction, database.path, log_sizes.get(name))
            if token is None:
                is_complete = False
                if database.path:
                    reason = Cause.CHANGED_MEANWHILE(f"Database {name} changed as the transaction began.")
                else:
                    reason = Cause.OTHER_WRITER(f"Database {name} may have been changed by another connection.")
                token = Uncacheable(reason, transaction)
            transaction.tokens[name] = token
        return is_complete

    def _token_of(self, transaction: Transaction, path: str | None, log_size: str | None) -> Hashable:
        if path is None:
            return self._memory_token(transaction)
        signature = database_signature(path)
        if signature is None:
            return Uncacheable(Cause.DATABASE_ERROR("The database's file cannot be read."), transaction)
        if signature != transaction.signatures.get(path):
            return None
        if signature.log is None and log_size != "0 bytes":
            return Uncacheable(_NO_LOG, transaction)
        return signature

    def _memory_token(self, transaction: Transaction) -> Hashable:
        watched = self._watched
        if watched.is_alone:
            return watched.token_alone()
        # This must be a later statement than the one that took the snapshot, whose number came first.
        reading, _ = watched.probe(watched.parsed(QUERY_NUMBER))
        if transaction.epoch and reading.is_quiet_since(transaction.epoch.start):
            return transaction.epoch
        watched.instance.needs_epoch = True
        return None

    def _observe(self, transaction: Transaction, pin: bool) -> Checked:
        """Reads the statement counter, and the settings and attached databases if anyone may have changed them."""
        watched, checks, now = self._watched, self._checks, monotonic()
        has_changed = (changes := watched.changes) != self._changes
        if has_changed and (watched.redefinitions, watched.settings_made) != self._other_changes:
            checks.renew()
        # Where another engine was busy before the last look it will be again, so ask for everything at once.
        reads_settings = has_changed or self._was_disturbed or now >= self._doubt_at
        last_change = watched.instance.last_change
        reading, _, oids, settings, databases = checked = checks.run(pin, reads_settings)
        self._was_disturbed = not reading.is_quiet_since(self._reading) or last_change is not self._last_change
        if not watched.exclusive:
            transaction.written |= not reading.is_quiet_since(transaction.reading)
            if self._was_disturbed:
                watched.count_write()
            changes = watched.changes
        if settings or self._was_disturbed:
            self._disturbed_at = now if self._was_disturbed else self._disturbed_at
            self._doubt_at = now + max(now - self._disturbed_at, _LEAST_DOUBT_SECONDS)
            self._settings = settings or checks.settings()
        if databases or changes != self._changes or (oids != self._oids if pin else self._was_disturbed):
            self._note_databases(databases or checks.databases())
        self._reading, self._last_change, self._changes, self._oids = reading, last_change, changes, oids or self._oids
        self._other_changes = watched.redefinitions, watched.settings_made
        return checked

    def _note_databases(self, rows: Iterable[Sequence[Any]]) -> None:
        self._databases = {
            name: Database(os.path.realpath(path) if path and path != ":memory:" else None, kind == "duckdb")
            for name, path, kind, is_internal in rows
            if not is_internal
        }
        self._watched.instance.paths = tuple(path for path, native in self._databases.values() if path and native)
