"""Compiles source to binaries in a few long-lived child processes.

There builds run in parallel, stall no launch, and can be stopped when they hang.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

from strom_sqla.device.discovery import DeviceInfo
from strom_sqla.device.errors import BuildError

TIME_LIMIT = 300.0  # seconds for one build


class _Process:
    def __init__(self) -> None:
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("compiler_process.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(str(entry) for entry in sys.path if entry)},
                start_new_session=True,  # Ctrl-C is for the parent
            )
        except OSError as error:
            raise BuildError(f"The compiler process did not start: {error}") from None

    def ask(self, request: object) -> bytes | str | None:
        """Returns a binary, a failed build's log, or None if the process has ended."""
        assert self._child.stdin and self._child.stdout
        watchdog = threading.Timer(TIME_LIMIT, self._child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            answer: bytes | str = pickle.load(self._child.stdout)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            return None
        finally:
            watchdog.cancel()
        return answer

    def stop(self) -> int:
        self._child.kill()
        with contextlib.suppress(OSError), self._child:  # closes the pipes
            pass
        return self._child.wait()


_slots = threading.Semaphore(min(8, max(2, (os.cpu_count() or 1) // 2)))
_idle: list[_Process] = []


def compile_source(device: DeviceInfo, source: str, options: str) -> bytes:
    """Waits for a free process, and then for its build."""
    with _slots:
        while True:
            try:
                process, is_new = _idle.pop(), False
            except IndexError:
                process, is_new = _Process(), True
            start = time.monotonic()
            answer = process.ask(((device.platform_index, device.index, device.name), source, options))
            if answer is not None:
                _idle.append(process)
                if isinstance(answer, str):
                    raise BuildError(answer)
                return answer
            status = process.stop()
            if time.monotonic() - start >= TIME_LIMIT:
                raise BuildError(f"The compiler was stopped after {TIME_LIMIT:g} seconds.")
            if is_new:  # an older process may merely have ended while it was idle
                raise BuildError(f"The compiler process ended with status {status}.")
