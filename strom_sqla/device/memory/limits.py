"""Counts of bytes that last as long as their owners: limits, and uses.

The garbage collector may end an owner on any thread and under any lock, so an ending takes none.
"""

import weakref


class Tally:
    def __init__(self) -> None:
        self._counts: dict[object, int] = {}

    def add(self, owner: object, nbytes: int) -> None:
        self._counts[key := object()] = nbytes
        weakref.finalize(owner, self._counts.pop, key).atexit = False

    @property
    def total(self) -> int:
        return sum(self._counts.values())


class Limit:
    """The smallest that is set governs."""

    def __init__(self, capacity: int, default: int) -> None:
        self._capacity, self._default = capacity, default
        self._set: dict[int, int] = {}
        self.bytes = default

    def restrict(self, owner: object, limit: int | float) -> None:
        """An int counts bytes, and a float is a share of the capacity."""
        if id(owner) not in self._set:
            self._set[id(owner)] = min(limit if isinstance(limit, int) else int(limit * self._capacity), self._capacity)
            weakref.finalize(owner, self._lift, id(owner)).atexit = False
            self._settle()

    def _lift(self, owner: int) -> None:
        self._set.pop(owner, None)
        self._settle()

    def _settle(self) -> None:
        """It looks again, since another thread may have changed them in the meantime."""
        while self.bytes != (least := min(self._set.values(), default=self._default)):
            self.bytes = least
