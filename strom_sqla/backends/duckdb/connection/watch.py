"""A stand-in for a DuckDB connection that notes what its user does with it.

DuckDB cannot say whether a transaction has written, and every question costs a good part of a kernel's run time.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import duckdb
import pyarrow as pa

from strom_sqla.backends.duckdb.connection.effects import (
    DEFINITIONS,
    Effect,
    boundary_of,
    effect_of,
    waits_for_readers,
    written_tables,
)
from strom_sqla.backends.duckdb.connection.instance import QUERY_NUMBER, CounterReading, Epoch, join_instance
from strom_sqla.backends.duckdb.connection.named_writes import Stretch, begin_stretch, end_stretch
from strom_sqla.backends.duckdb.connection.signature import DatabaseSignature, close_deleted, database_signature
from strom_sqla.backends.results import Query
from strom_sqla.lru import LruCache

Outcome = TypeVar("Outcome")
_CONNECTIONS = f"{QUERY_NUMBER}, count FROM system.main.duckdb_connection_count()"
_TRANSACTION_NUMBER = "SELECT system.main.txid_current()"
_PATH = "SELECT path FROM system.main.duckdb_databases() WHERE database_name = system.main.current_database()"
_NO_TRANSACTION = "TransactionContext Error: cannot rollback - no transaction is active"

_CALL = compile("_strom_method()", "<strom_sqla>", "eval")
_SIGNED_IN_VAIN = 8  # transactions in a row, after which reading signatures is not worth what it costs a key lookup
_HARMLESS = frozenset(
    {"query_progress", "extract_statements"}
    | {"fetchone", "fetchmany", "fetchdf", "fetchnumpy", "fetch_df", "fetch_df_chunk", "df", "pl"}
    | {"arrow", "fetch_arrow_table", "fetch_record_batch", "to_arrow_table", "to_arrow_reader", "torch", "tf"}
)
# These act at once. Any other method may return an object through which the connection can be used unseen.
_REGISTERING = frozenset({"create_function", "remove_function", "load_extension"})
_WRITING = _REGISTERING | {"append", "unregister", "checkpoint", "install_extension"}
_WRITING |= {"register_filesystem", "unregister_filesystem"}
_RUNNING_SQL = ("sql", "query", "from_query")
_parsed: LruCache[Any] = LruCache(64)


class Scope(NamedTuple):
    """Python variables. DuckDB looks for a name that is no table among those of the frame that calls it."""

    globals: dict[str, Any]
    locals: Mapping[str, Any]

    def call(self, method: Callable[[], Outcome]) -> Outcome:
        """Calls a method of DuckDB's from a frame that has these variables."""
        outcome: Outcome = eval(_CALL, self.globals, {**self.locals, "_strom_method": method})
        return outcome


@dataclass(eq=False)
class Transaction:
    written: bool = False
    named: frozenset[str] | None = frozenset()  # the tables that it has written to, if its statements show them all
    writes_before: int = 0  # of its connection
    used: bool = False  # until then DuckDB has not taken its snapshot
    used_at: float = 0.0
    # As they were before the snapshot was taken:
    signatures: Mapping[str, DatabaseSignature | None] = field(default_factory=dict)
    epoch: Epoch | None = None
    reading: CounterReading | None = None  # only where statements can pass unseen
    # Set once the snapshot's version tokens are found:
    has_tokens: bool = False
    tokens: dict[str, Hashable] = field(default_factory=dict)  # by database


class WatchedConnection:
    """`name` is what `duckdb.connect` was given. `exclusive` says that the connection is new and nobody else has it."""

    _raw_begin: Callable[[], object]
    _raw_rollback: Callable[[], object]

    def __init__(self, raw: duckdb.DuckDBPyConnection, name: str | None = None, *, exclusive: bool) -> None:
        self._attach(raw, exclusive)
        if exclusive:  # DuckDB's own methods parse their word each time, which is a fifth of what they take.
            begin, rollback = self.parsed("BEGIN"), self.parsed("ROLLBACK")
            self._raw_begin, self._raw_rollback = partial(raw.execute, begin), partial(raw.execute, rollback)
        path = name
        if not name or ":" in name or not os.path.isfile(name):  # A colon may follow the name of an extension.
            path = None
            with suppress(duckdb.Error):
                [(path,)] = raw.execute(self.parsed(_PATH)).fetchall()
        self.path: str | None = os.path.realpath(path) if path and os.path.isfile(path) else None
        self.instance = join_instance(self, name, self.path)
        if self.path and not self.instance.paths:
            self.instance.paths = (self.path,)

    def _attach(self, raw: duckdb.DuckDBPyConnection, exclusive: bool) -> None:
        self.raw = raw
        self._raw_begin, self._raw_rollback = raw.begin, raw.rollback
        self.exclusive = exclusive
        self.transaction: Transaction | None = None
        self.knows_transaction = exclusive
        self.writes = 0  # statements that may have changed a name or a row
        self.redefinitions = 0  # those of them that may have changed more than rows
        self.settings_made = 0
        self._writing = False  # DuckDB may put off a statement's commit until its result is read, or the next one
        self._is_at_rest = False  # The user's last statement ended a transaction, so no result is open either.
        self.followers: set[WatchedConnection] = set()  # cursors of our own, which other threads use
        self.closing_lock = threading.RLock()
        self.without_tokens = 0  # transactions, since the last whose version tokens were asked for
        self.is_interrupted = False  # since the session last reset it
        self.is_closed = False
        self.is_given_up = False  # by its owner. It is closed once nothing holds it.
        self.holds: dict[threading.Event, float] = {}  # work in the background, with how long `close` may wait for it
        self.scope: Scope | None = None  # in which `execute` finds Python objects as tables
        self.frames: set[str] = set()  # in lower case: the names of registered objects that can be read again
        self._side: WatchedConnection | None = None
        self._stretch: Stretch | None = None

    def _follow(self, leader: WatchedConnection, cursor: duckdb.DuckDBPyConnection) -> None:
        self._attach(cursor, exclusive=True)
        self.path, self.instance = leader.path, leader.instance
        with self.instance.lock:
            self.instance.members.add(self)

    def side(self) -> AbstractContextManager[WatchedConnection]:
        """Opens a second connection for this thread, on which an error cannot abort this one's transaction."""
        self._side = side = WatchedConnection.__new__(WatchedConnection)
        side._follow(self, self.raw.cursor())
        return closing(side)

    @property
    def is_harmless(self) -> bool:
        return self.exclusive and not self._writing

    @property
    def background_connections(self) -> int:
        return len(self.followers) + self.is_given_up

    @property
    def is_alone(self) -> bool:
        return self.exclusive and not self.instance.is_shared

    @property
    def changes(self) -> int:
        """Rises when this connection may have changed a setting, a name or a row."""
        return self.writes + self.settings_made

    def count_write(self, names: frozenset[str] | None = None) -> None:
        self.redefinitions += names is None or DEFINITIONS in names
        self.writes += 1

    def token_alone(self) -> Hashable:
        """For a database in memory, where `is_alone`."""
        return self.transaction.writes_before if self.transaction else self.writes

    def probe_transaction(self) -> bool:
        """Asks DuckDB whether a transaction is open."""
        return self.ask(_TRANSACTION_NUMBER) == self.ask(_TRANSACTION_NUMBER)

    def reading_before_writes(self) -> CounterReading | None:
        """Returns None if this connection may have written unseen, or another may be in the middle of a write."""
        transaction = self.transaction
        if not transaction and not (self.exclusive and self.knows_transaction) and self.probe_transaction():
            return None
        self.use()
        reading = self._reading_if_still()
        is_watched = self.exclusive or not transaction or (reading and reading.is_quiet_since(transaction.reading))
        return reading if is_watched else None

    def settled_writes(self) -> int | None:
        """For another thread: `writes`, if all of them are committed or rolled back."""
        writes, transaction = self.writes, self.transaction
        is_open = not self.knows_transaction or self._writing or (transaction and transaction.written)
        return None if is_open else writes

    def cursor(self) -> duckdb.DuckDBPyConnection:
        self.instance.is_shared = True
        return self.raw.cursor()

    duplicate = cursor

    def execute(self, query: Any, *arguments: Any, **options: Any) -> Self:
        effect, run = effect_of(query), self._scoped(partial(self.raw.execute, query, *arguments, **options))
        if effect is Effect.READ:
            self.read(run)
        elif query == "":
            run()
        elif effect is Effect.CONTROL and (boundary := boundary_of(query)):
            {"begin": self._begin, "commit": self._commit, "rollback": self._roll_back}[boundary](run)
        else:
            self._change(run, effect, self._names_in(query, effect), waits=waits_for_readers(query))
        return self

    def executemany(self, query: Any, parameters: Any = None) -> Self:
        effect = Effect.CONTROL if effect_of(query) is Effect.CONTROL else Effect.WRITE
        runs = len(parameters) if isinstance(parameters, list | tuple) else 0
        run = self._scoped(partial(self.raw.executemany, query, parameters))
        self._change(run, effect, self._names_in(query, effect), runs)
        return self

    @property
    def description(self) -> Any:
        return self.raw.description

    @property
    def rowcount(self) -> int:
        return self.raw.rowcount

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.raw.interrupt()
        if self._side:
            with suppress(duckdb.ConnectionException):
                self._side.interrupt()

    def register(self, view_name: str, python_object: Any) -> Self:
        self.frames.discard(view_name.lower())
        run = partial(self.raw.register, view_name, python_object)
        self._change(run, Effect.WRITE, frozenset({DEFINITIONS}) if self._stretch or self.is_alone else None)
        if isinstance(python_object, pa.Table) or type(python_object).__name__ == "DataFrame":
            self.frames.add(view_name.lower())
        return self

    def fetchall(self) -> list[Any]:
        rows = self.raw.fetchall()
        self._writing = False
        return rows

    def begin(self) -> Self:
        return self._begin(self._raw_begin)

    def commit(self) -> Self:
        return self._commit(self.raw.commit)

    def rollback(self) -> Self:
        """A pool rolls back after each commit, and DuckDB takes as long to refuse that as to look up a key."""
        if self._is_at_rest and self.exclusive:
            self.raw.execute("")  # which only drops the last result
            raise duckdb.TransactionException(_NO_TRANSACTION)
        return self._roll_back(self._raw_rollback)

    def _begin(self, run: Callable[[], object]) -> Self:
        self._is_at_rest = False
        if self.transaction is None:
            self._end_stretch()
        if self.instance.needs_epoch and self.transaction is None and self.knows_transaction:
            self._begin_epoch()
        reading = None if self.exclusive else self.probe(QUERY_NUMBER)[0]
        self.count(run, is_boundary=True)
        self.transaction, self.knows_transaction = Transaction(writes_before=self.writes, reading=reading), True
        return self

    def _commit(self, run: Callable[[], object]) -> Self:
        if self.transaction and not self.transaction.written and self.exclusive:
            self._end(lambda: self.count(run, is_boundary=True))
        else:
            self._writing = True
            stretch, self._stretch, is_counted = self._stretch, None, self.transaction is not None
            self._end(run)
            if stretch:
                self._stretch = stretch.plus(is_counted)
                self._end_stretch()
        return self

    def _roll_back(self, run: Callable[[], object]) -> Self:
        def roll_back() -> duckdb.Error | None:
            try:
                run()
            except duckdb.TransactionException as error:  # there was none; the attempt still takes a number
                return error
            return None

        if error := self._end(lambda: self.count(roll_back, is_boundary=True)):
            raise error
        self._end_stretch()
        return self

    def close(self) -> None:
        """While another connection keeps the database open, it does no harm to leave this one to those who hold it."""
        may_linger = bool(self.holds) and not self.is_given_up and self._has_company()
        with self.closing_lock:
            self.is_given_up = True
            if may_linger and self.holds:
                return
        for ended, seconds in list(self.holds.items()):
            ended.wait(seconds)
        self._close()

    def release(self, hold: threading.Event) -> None:
        with self.closing_lock:
            if self.holds.pop(hold, None) is not None and self.is_given_up and not self.holds:
                self._close()
        hold.set()

    def _has_company(self) -> bool:
        if self.transaction or not self.knows_transaction:  # Only closing may end it.
            return False
        with self.instance.lock:
            members = list(self.instance.members)
        ours = 1 + sum(each.background_connections for each in members)
        with suppress(duckdb.Error):
            return bool(self.probe(_CONNECTIONS)[1][0][1] > ours)
        return False

    def _close(self) -> None:
        with self.closing_lock:
            self.end_followers()
            with self.instance.lock:
                self.instance.members.discard(self)
            self.is_closed, self._is_at_rest = True, False
            self.raw.close()
        close_deleted()

    def end_followers(self) -> None:
        with self.closing_lock:
            while self.followers:
                self.followers.pop().close()

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.raw, name)
        if name in _HARMLESS or not callable(attribute):
            return attribute

        def call(*arguments: Any, **options: Any) -> Any:
            self._note(Effect.WRITE if name in _WRITING else Effect.CONTROL)
            if name == "checkpoint" or (name in _RUNNING_SQL and arguments and waits_for_readers(arguments[0])):
                self._clear_the_way()
            outcome = self._scoped(partial(attribute, *arguments, **options))()
            if name in _REGISTERING:
                self.instance.registration = object()
            if outcome is self.raw:
                return self
            if outcome is not None and name not in _WRITING:
                self.exclusive = False
            return outcome

        return call

    def replay(self, execute: Callable[[str, Any], object], query: Query) -> None:
        """`execute` leads to this connection's."""
        self.scope = Scope({}, query.variables)
        try:
            execute(query.sql, query.parameters)
        finally:
            self.scope = None

    def _scoped(self, call: Callable[[], Outcome]) -> Callable[[], Outcome]:
        return partial(self.scope.call, call) if self.scope else call

    def count(self, statement: Callable[[], Outcome], is_boundary: bool = False) -> Outcome:
        """Runs one statement that changes nothing. While the device is in use, transactions begin and end in turn."""
        outcome, _, _ = self.instance.count(statement, in_turn=is_boundary and self.without_tokens <= 1)
        self._writing = False
        return outcome

    def read(self, query: Callable[[], Outcome]) -> Outcome:
        """Runs one query of the user's."""
        self.use()
        return self.count(query)

    def parsed(self, text: str) -> Any:
        """For a statement that every connection runs. Parsing takes a third of a short one's time."""
        return _parsed.get(text) or _parsed.put(text, self.raw.extract_statements(text)[0])

    def ask(self, query: Any, parameters: Any = None) -> list[Any]:
        return self.count(lambda: self.raw.execute(query, parameters).fetchall())

    def read_batch(self, reader: Any) -> Any:
        """Returns the next batch of an Arrow reader of this connection's, or None at its end."""
        try:
            return next(reader, None)
        except (OSError, pa.ArrowException) as error:  # Only the message of DuckDB's error crosses Arrow's interface.
            raise (duckdb.InterruptException if self.is_interrupted else duckdb.IOException)(str(error)) from None

    def probe(self, query: Any) -> tuple[CounterReading, list[Any]]:
        """Runs a query whose first column is its own number."""
        rows, finished, started = self.instance.count(lambda: self.raw.execute(query).fetchall(), in_turn=True)
        self._writing = False
        return CounterReading(rows[0][0] - started, rows[0][0] - finished - 1), rows

    def use(self, expects_no_commit: bool = False) -> None:
        """Call before any statement that may take the transaction's snapshot."""
        transaction, self._is_at_rest = self.transaction, False
        if transaction and not transaction.used:
            instance = self.instance
            transaction.used, transaction.used_at, transaction.epoch = True, time.monotonic(), instance.epoch
            self.without_tokens += 1
            # Any earlier signature proves as much. It only fails to match if there has been a commit since.
            if self.without_tokens <= _SIGNED_IN_VAIN and not transaction.written and not expects_no_commit:
                instance.signatures = {path: database_signature(path) for path in instance.paths}
            transaction.signatures = instance.signatures

    def forget_transaction(self) -> None:
        """Call on finding that it has ended unseen."""
        self._note(Effect.CONTROL)

    def _clear_the_way(self) -> None:
        with self.instance.lock:
            members = list(self.instance.members)
        for member in members:
            member.end_followers()

    def _begin_epoch(self) -> None:
        """Starts an epoch if no connection can be in the middle of a write."""
        instance = self.instance
        instance.needs_epoch = False
        reading = self._reading_if_still()
        with instance.lock:
            if reading and not (instance.epoch and reading.may_be_quiet_since(instance.epoch.start)):
                instance.epoch = Epoch(reading)

    def _reading_if_still(self) -> CounterReading | None:
        """Returns None if another connection may be in the middle of a write."""
        instance = self.instance
        with instance.lock:
            members = set(instance.members)
        reading, [(_, connections)] = self.probe(_CONNECTIONS)
        with instance.lock:
            harmless = [member for member in members & set(instance.members) if member is self or member.is_harmless]
        return reading if connections == len(harmless) else None

    def _names_in(self, query: Any, effect: Effect) -> frozenset[str] | None:
        """Reading them is not worth its time unless the device is in use."""
        is_wanted = effect is Effect.WRITE and (self._stretch or self.instance.stretches_left > 0)
        return written_tables(query) if is_wanted else None

    def _change(
        self,
        run: Callable[[], object],
        effect: Effect,
        names: frozenset[str] | None,
        runs: int = 1,
        waits: bool = False,
    ) -> None:
        """Runs a statement that may change something, and that DuckDB counts at least `runs` times."""
        if names is None:
            self._end_stretch()
        elif not self._stretch and not (self.transaction and self.transaction.written):
            self._stretch = begin_stretch(self)
        stretch = self._stretch
        self._note(effect, names)
        try:
            if waits:
                self._clear_the_way()
            run()
        finally:
            self.instance.last_change = object()
        if stretch and names is not None:
            self._stretch = stretch.plus(runs, names)

    def _end_stretch(self) -> None:
        stretch, self._stretch = self._stretch, None
        if stretch and not self.transaction:
            end_stretch(self, stretch)

    def _note(self, effect: Effect, names: frozenset[str] | None = None) -> None:
        self._writing, self._stretch = True, None
        if (transaction := self.transaction) and effect is not Effect.SETTING:
            transaction.written = True
            transaction.named = None if names is None or transaction.named is None else transaction.named | names
        self.use()
        if effect is Effect.SETTING:
            self.settings_made += 1
        else:
            self.count_write(names)  # after those, for `settled_writes`
        if effect is Effect.CONTROL:
            self.transaction, self.knows_transaction = None, False

    def _end(self, ending: Callable[[], Outcome]) -> Outcome:
        transaction, was_known = self.transaction, self.knows_transaction
        self.knows_transaction, self.transaction = False, None
        if not was_known or (transaction and transaction.written):
            self.count_write(transaction.named if transaction and was_known and self.exclusive else None)
        outcome = ending()
        self.knows_transaction, self._writing, self._is_at_rest = True, False, transaction is not None
        return outcome
