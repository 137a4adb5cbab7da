"""What the watched connections of one DuckDB instance know together.

DuckDB numbers the statements of all an instance's connections in one sequence. Taking away the statements known to be
harmless leaves a count of those that may have changed something.
"""

import os
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from strom_sqla.backends.duckdb.connection.signature import DatabaseSignature
from strom_sqla.backends.duckdb.connection.table_tokens import TableTokens
from strom_sqla.backends.session import Perishable

Outcome = TypeVar("Outcome")

QUERY_NUMBER = "SELECT system.main.current_query_id() AS id"
_LULL_SECONDS = 0.01
_LULL_AWAITED_SECONDS = 2.0
_TURN_SECONDS = 0.1


class Member(Protocol):
    @property
    def is_harmless(self) -> bool:
        """Whether the connection is sure not to be in the middle of a statement that changes something."""

    @property
    def background_connections(self) -> int:
        """How many connections, this one included, stay open only for work in the background."""

    def end_followers(self) -> None:
        """Closes the cursors through which the background reads."""


class CounterReading(NamedTuple):
    """Bounds on how many statements so far may have changed something. They differ while other threads read."""

    least: int
    most: int

    def is_quiet_since(self, earlier: "CounterReading | None") -> bool:
        return earlier is not None and self.most == earlier.least

    def may_be_quiet_since(self, earlier: "CounterReading") -> bool:
        """Whether a later, more exact reading could still be quiet."""
        return self.least <= earlier.least == earlier.most


@dataclass(frozen=True, eq=False)
class Epoch:
    """A stretch of time in which in-memory databases do not change. It begins at a moment when nothing was writing."""

    start: CounterReading


@dataclass(eq=False)
class MemoryDatabase(Perishable):
    members: weakref.WeakSet[Member]

    def has_ended(self) -> bool:
        return not self.members


class FileDatabase(str, Perishable):
    """Its path."""

    __slots__ = ()

    def has_ended(self) -> bool:
        return not os.path.exists(self)


class _Lull(NamedTuple):
    thread: int
    begun: threading.Event
    ended: threading.Event


class Instance:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.members: weakref.WeakSet[Member] = weakref.WeakSet()
        self.started = 0  # harmless statements
        self.finished = 0
        self.epoch: Epoch | None = None
        self.needs_epoch = False  # a statement has found the last one over
        self.is_shared = False  # other connections to it can be made
        self.paths: tuple[str, ...] = ()  # of the database files last seen attached
        self.signatures: Mapping[str, DatabaseSignature | None] = {}  # of those, as last read
        self.table_tokens = TableTokens()
        self.stretches_left = 0  # of named writes that are worth following before a token is next asked for
        self._lull: _Lull | None = None
        self._turn = threading.RLock()
        self.identity = MemoryDatabase(self.members)
        self.serial = secrets.token_hex(8)  # Its oids mean nothing in another instance.
        self.last_change: object = None  # new after each statement that may change something; its number came first
        self.registration: object = None  # the last of a Python function or an extension, which no other count shows

    @contextmanager
    def lull(self) -> Iterator[None]:
        """For the background: waits until no statement is running, and then holds back others' for a moment."""
        lull = _Lull(threading.get_ident(), threading.Event(), threading.Event())
        with self.lock:
            self._lull = lull
            self._announce_lull()
        try:
            lull.begun.wait(_LULL_AWAITED_SECONDS)
            yield
        finally:
            self._lull = None
            lull.ended.set()

    def count(self, statement: Callable[[], Outcome], in_turn: bool = False) -> tuple[Outcome, int, int]:
        """Runs a harmless statement. Also returns how many had finished before it, and had started by its end.

        Those that take turns do not overlap, which keeps readings exact. No answer depends on that, so a turn that is
        held up, as by a checkpoint, is left behind.
        """
        turn, lull = self._turn, self._lull
        if lull and lull.begun.is_set() and lull.thread != threading.get_ident():
            lull.ended.wait(_LULL_SECONDS)
        has_turn, succeeded = in_turn and turn.acquire(timeout=_TURN_SECONDS), False
        with self.lock:
            if in_turn and not has_turn:
                self._turn = threading.RLock()
            self.started += 1
            finished = self.finished
        try:
            outcome, succeeded = statement(), True
            return outcome, finished, self.started
        finally:
            with self.lock:
                if succeeded:
                    self.finished += 1
                else:  # It may or may not have taken a number, so it counts as one that we do not know.
                    self.started -= 1
                if self._lull:
                    self._announce_lull()
            if has_turn:
                turn.release()

    def _announce_lull(self) -> None:
        if (lull := self._lull) and self.started == self.finished:
            lull.begun.set()


_instances: weakref.WeakValueDictionary[str, Instance] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def join_instance(member: Member, name: str | None, path: str | None) -> Instance:
    """DuckDB shares an instance between connections to one file, or to one `:memory:name`."""
    key = None
    if name and name.startswith(":memory:"):
        key = name if name != ":memory:" else None
    elif name and path:
        key = os.path.realpath(path)
    with _lock:
        instance = _instances.get(key) if key else None
        if instance is None or not instance.members:
            instance = Instance()
            if key:
                _instances[key] = instance
            instance.is_shared = name != ":memory:"
        with instance.lock:
            instance.members.add(member)
    return instance
