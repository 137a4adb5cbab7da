"""Keeps work in the background from slowing the statements that the program is running."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from strom_sqla import host
from strom_sqla.router.policy.workload import Workload

REST_FACTOR = 9  # With few cores, a step is followed by a rest that is so many times as long.

_QUIET_SECONDS = 0.25  # without a statement, after which there is nothing to slow
_REINVESTED = 2  # Each second that the device saves counts as so many of rest.
_SHARE_FOR_BUILDS, _BUILD_SECONDS, _START_SECONDS = 0.8, 0.6, 2.5
_SWITCH_SECONDS = 0.0002  # A caller's thread waits this long for the interpreter, in the place of Python's 5 ms.

_lock = threading.Lock()
_intervals: list[float] = []  # Python's own, once for each step that is under way


class Pacer:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._rests_until = 0.0  # by `_clock`
        self._paid = _START_SECONDS  # for builds and their compilers, out of what was saved
        self.building: set[object] = set()  # the plans whose kernels are being built
        self.busy_until = 0.0  # by `monotonic`: infinite while a statement runs, and else when the last one ends

    @property
    def is_busy(self) -> bool:
        return monotonic() - self.busy_until < _QUIET_SECONDS

    @property
    def is_resting(self) -> bool:
        """With few cores, one statement's kernels are finished before the next one's are begun."""
        return self.is_busy and (self._clock() < self._rests_until or (host.has_few_cores() and bool(self.building)))

    @contextmanager
    def step(self, may_build: bool) -> Iterator[None]:
        # Once the device saves time, a part of that may go to builds that do not wait for an idle core.
        can_afford = self._workload.saved_seconds * _SHARE_FOR_BUILDS - self._paid >= _BUILD_SECONDS
        self._paid += _BUILD_SECONDS * (can_afford and may_build)
        host.in_background.set(not can_afford)
        with _lock:
            _intervals.append(_intervals[0] if _intervals else sys.getswitchinterval())
            sys.setswitchinterval(min(_SWITCH_SECONDS, _intervals[0]))
        try:
            yield
        finally:
            with _lock:
                own = _intervals.pop()
                if not _intervals:
                    sys.setswitchinterval(own)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around the part of a step that keeps the cores busy."""
        started = monotonic()
        try:
            yield
        finally:
            if host.has_few_cores():
                self._rests_until = max(self._rests_until, self._clock()) + REST_FACTOR * (monotonic() - started)

    def _clock(self) -> float:
        return monotonic() + _REINVESTED * self._workload.saved_seconds
