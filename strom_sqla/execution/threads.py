"""Does the parts of one execution side by side."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from strom_sqla.errors import Declined
from strom_sqla.execution.context import Execution

Outcome = TypeVar("Outcome")

_POLL_SECONDS = 0.02


def at_once(jobs: Sequence[Callable[[Execution], Outcome]], execution: Execution) -> list[Outcome]:
    """The first on the caller's thread. If one raises, or the caller is cancelled, the others are stopped."""
    if len(jobs) == 1:
        return [jobs[0](execution)]
    stopped = threading.Event()

    def pause(seconds: float) -> None:
        if stopped.wait(seconds):
            raise Declined("Another part of the run gave up.")

    elsewhere = Execution(execution.values, execution.verdicts, execution.ranks, True, execution.is_timed, pause)
    with ThreadPoolExecutor(len(jobs) - 1, "strom-device") as threads:
        try:
            futures = [threads.submit(job, elsewhere) for job in jobs[1:]]
            first = jobs[0](execution)
            for future in futures:
                while not wait([future], _POLL_SECONDS).done:
                    execution.pause(0)
                future.result()
            return [first, *(future.result() for future in futures)]
        finally:
            stopped.set()
