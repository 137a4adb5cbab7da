"""Finds the version token of each database that a transaction sees. docs/soundness.md says why this is sound."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from time import monotonic
from typing import Any, NamedTuple

import duckdb

from strom_sqla.backends.duckdb.connection.instance import QUERY_NUMBER, CounterReading
from strom_sqla.backends.duckdb.connection.named_writes import has_triggers
from strom_sqla.backends.duckdb.connection.signature import DatabaseSignature, database_signature, stat
from strom_sqla.backends.duckdb.connection.table_tokens import TableTokens
from strom_sqla.backends.duckdb.connection.watch import Transaction, WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.dialect.quoting import literal
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.reasons import Cause, Reason

# The tokens rest on when DuckDB flushes its log and numbers its statements, which it does not promise to keep.
_TESTED_VERSIONS = ((1, 5), (2, 0))

# Takes the default database's snapshot, and waits for a checkpoint that is under way. It is the search for the
# unqualified name that takes the snapshot. The oids, in rows that are paired at random, tell of any ATTACH or DETACH.
_PIN_COLUMNS = ", sizes.database_name, wal_size, database_oid"
_PIN_SOURCE = " FROM pragma_database_size() AS sizes POSITIONAL JOIN system.main.duckdb_databases() AS attached"
# The same with its plan kept. DuckDB binds the arguments anew each time, and the second is the unqualified name.
_PREPARE_PIN = f"PREPARE strom_sqla_check AS SELECT $1::UBIGINT AS id{_PIN_COLUMNS}, $2::UBIGINT AS pin{_PIN_SOURCE}"
_EXECUTE_PIN = "EXECUTE strom_sqla_check(system.main.current_query_id(), current_query_id())"
_PINS_BEFORE_PREPARING = 3
_LEAST_DOUBT_SECONDS = 0.05
_STRETCHES = 32  # of named writes in a row, after which following them is not worth what it costs a small transaction
_PIN_ATTACHED = "SELECT 1 FROM system.main.duckdb_schemas()"
_DATABASE_COLUMNS = "attached.database_name, path, type, internal"
_DATABASES = f"SELECT {_DATABASE_COLUMNS} FROM system.main.duckdb_databases() AS attached"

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
        self._setting_names: tuple[str, ...] = ()
        self._queries: dict[tuple[bool, bool], Any] = {}  # parsed, by whether they pin and read the settings
        self._settings: Mapping[str, str] = {}
        self._default_database = self._search_path = ""
        self._databases: Mapping[str, Database] = {}
        self._oids: list[int] = []
        self._changes = -1
        self._reading: CounterReading | None = None
        self._last_change: object = None
        self._was_disturbed = True
        # An unknown statement may still have been under way. So the settings are read again at doubling distances.
        self._disturbed_at = self._doubt_at = 0.0
        self._expects_no_commit = False  # in the next look
        self._quiet_pins = 0  # in a row, since this connection last may have changed something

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
        seen = self._settings, self._default_database, self._search_path, self._databases, tokens
        return SessionState(self._changes, *seen, transaction.named or frozenset(), watched.instance.table_tokens)

    def _pin(self, transaction: Transaction, expects_no_commit: bool = False) -> bool:
        """Takes the snapshot and finds its version tokens. Returns False if a second try could find more of them."""
        watched = self._watched
        watched.without_tokens, watched.instance.stretches_left = 0, _STRETCHES
        watched.use(expects_no_commit)
        pins_attached = len(self._databases) > 1
        if pins_attached:
            watched.ask(_PIN_ATTACHED)
        rows = self._observe(transaction, pin=True)
        transaction.has_tokens = True
        log_sizes = dict(map(itemgetter(1, 2), rows))
        is_complete = True
        for name, database in self._databases.items():
            token: Hashable = None
            if not database.is_native:
                token = name
            elif VERSION not in _TESTED_VERSIONS:
                token = Uncacheable(_UNTESTED, transaction)
            elif pins_attached or name == self._default_database:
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
        reading, _ = watched.probe(self._query(pin=False, reads_settings=False))
        if transaction.epoch and reading.is_quiet_since(transaction.epoch.start):
            return transaction.epoch
        watched.instance.needs_epoch = True
        return None

    def _observe(self, transaction: Transaction, pin: bool) -> list[Any]:
        """Reads the statement counter, and the settings and attached databases if anyone may have changed them."""
        watched, now = self._watched, monotonic()
        has_changed = (changes := watched.changes) != self._changes
        # Where another engine was busy before the last look it will be again, so ask for everything at once.
        reads_settings = has_changed or self._was_disturbed or now >= self._doubt_at
        if has_changed:
            self._quiet_pins = 0
            names = settings.watched_names(watched.ask) if watched.writes else settings.usual_names()
            if names != self._setting_names:  # A write may have loaded an extension.
                self._setting_names, self._queries = names, {}
        query = self._quiet_pin() if pin and not reads_settings else self._query(pin, reads_settings)
        last_change = watched.instance.last_change
        reading, rows = watched.probe(query)
        self._was_disturbed = not reading.is_quiet_since(self._reading) or last_change is not self._last_change
        if not watched.exclusive:
            transaction.written |= not reading.is_quiet_since(transaction.reading)
            watched.writes += self._was_disturbed
            changes = watched.changes
        if reads_settings or self._was_disturbed:
            self._disturbed_at = now if self._was_disturbed else self._disturbed_at
            self._doubt_at = now + max(now - self._disturbed_at, _LEAST_DOUBT_SECONDS)
            row = rows[0] if reads_settings else watched.ask(self._query(pin=False, reads_settings=True))[0]
            self._default_database, self._search_path, *values = row[-2 - len(self._setting_names) :]
            self._settings = settings.changed(self._setting_names, values)
        oids = list(map(itemgetter(3), rows)) if pin else self._oids
        if pin and reads_settings:
            self._note_databases(row[4:8] for row in rows)
        elif changes != self._changes or oids != self._oids or (self._was_disturbed and not pin):
            self._note_databases(watched.ask(watched.parsed(_DATABASES)))
        self._reading, self._last_change, self._changes, self._oids = reading, last_change, changes, oids
        return rows

    def _quiet_pin(self) -> Any:
        """Any statement that could drop the prepared one counts as a change, after which it is prepared again."""
        may_prepare = self._watched.exclusive and VERSION >= (2, 0)
        if may_prepare and self._quiet_pins == _PINS_BEFORE_PREPARING:
            self._watched.ask(_PREPARE_PIN)
        self._quiet_pins += 1
        is_prepared = may_prepare and self._quiet_pins > _PINS_BEFORE_PREPARING
        return self._execute_pin if is_prepared else self._query(pin=True, reads_settings=False)

    @cached_property
    def _execute_pin(self) -> Any:
        return self._watched.parsed(_EXECUTE_PIN)

    def _note_databases(self, rows: Iterable[Sequence[Any]]) -> None:
        self._databases = {
            name: Database(os.path.realpath(path) if path and path != ":memory:" else None, kind == "duckdb")
            for name, path, kind, is_internal in rows
            if not is_internal
        }
        self._watched.instance.paths = tuple(path for path, native in self._databases.values() if path and native)

    def _query(self, pin: bool, reads_settings: bool) -> Any:
        """These are parsed once. Preparing them would fold the counter and the settings into constants."""
        if (pin, reads_settings) not in self._queries:
            values = settings.select_list(["search_path", *self._setting_names])
            more = f", {_DATABASE_COLUMNS}" * pin + f", system.main.current_database() AS name, {values}"
            text = QUERY_NUMBER + _PIN_COLUMNS * pin + more * reads_settings + _PIN_SOURCE * pin
            self._queries[pin, reads_settings] = self._watched.parsed(text)
        return self._queries[pin, reads_settings]
