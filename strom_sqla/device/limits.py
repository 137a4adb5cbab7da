"""A limit in bytes that several owners can set. The smallest governs."""

import threading
import weakref


class Limit:
    def __init__(self, capacity: int, default: int) -> None:
        self.bytes = self._default = default
        self._capacity = capacity
        self._lock = threading.RLock()  # reentrant, since the garbage collector may end an owner at any point
        self._set: dict[int, int] = {}

    def restrict(self, owner: object, limit: int | float) -> None:
        """For as long as `owner` lives. An int counts bytes, and a float is a share of the capacity."""
        with self._lock:
            if id(owner) not in self._set:
                wanted = limit if isinstance(limit, int) else int(limit * self._capacity)
                self._set[id(owner)] = min(wanted, self._capacity)
                self.bytes = min(self._set.values())
                weakref.finalize(owner, self._lift, id(owner)).atexit = False

    def _lift(self, owner: int) -> None:
        with self._lock:
            del self._set[owner]
            self.bytes = min(self._set.values(), default=self._default)
