"""Admits runs to a device, each with a queue of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from strom_sqla.device.queue import Pause, Queue

MOST_RUNS = 8  # at once. More would only wait for each other's kernels, while holding their memory.
_PATIENCE_SECONDS = 0.01


class Admission:
    """A run that finds memory short comes back `alone`. It then waits for the others to end, and holds up new ones."""

    def __init__(self, open_queue: Callable[[bool], Queue]) -> None:
        self._open_queue = open_queue
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._idle: list[Queue] = []
        self._room = MOST_RUNS
        self._waiting = self._waiting_alone = 0

    def enter(self, alone: bool, is_timed: bool, pause: Pause) -> Queue:
        """While it waits, `pause` gets chances to raise. `leave` must follow."""
        with self._lock:
            self._waiting += 1
            self._waiting_alone += alone
            try:
                while self._room < MOST_RUNS if alone else self._waiting_alone or not self._room:
                    self._changed.wait(_PATIENCE_SECONDS)
                    pause(0)
            finally:
                self._waiting -= 1
                self._waiting_alone -= alone
            queue = self._idle.pop() if self._idle and not is_timed else self._open_queue(is_timed)
            self._room -= MOST_RUNS if alone else 1
            return queue

    def leave(self, queue: Queue, alone: bool) -> None:
        with self._lock:
            if not queue.is_timed:
                self._idle.append(queue)
            self._room += MOST_RUNS if alone else 1
            if self._waiting:
                self._changed.notify(self._waiting if alone or self._waiting_alone else 1)

    @contextmanager
    def further_queue(self) -> Iterator[Queue]:
        """For a run that has entered."""
        with self._lock:
            queue = self._idle.pop() if self._idle else self._open_queue(False)
        try:
            yield queue
        finally:
            with self._lock:
                self._idle.append(queue)
