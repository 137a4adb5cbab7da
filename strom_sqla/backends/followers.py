"""Threads that follow a database's changes, each for as long as some engine of the process uses that database."""

import os
from collections.abc import Hashable
from typing import Protocol
from weakref import WeakKeyDictionary


class Follower(Protocol):
    def stop(self) -> None:
        """Returns once its connections are closed."""


running: dict[Hashable, Follower] = {}  # by database
_used: WeakKeyDictionary[object, set[Hashable]] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=running.clear)


def use(user: object, database: Hashable) -> None:
    _used.setdefault(user, set()).add(database)


def is_used(database: Hashable) -> bool:
    return any(database in _used.get(user, ()) for reference in _used.keyrefs() if (user := reference()))


def release(user: object) -> None:
    for database in _used.pop(user, ()):
        if not is_used(database) and (follower := running.pop(database, None)):
            follower.stop()
