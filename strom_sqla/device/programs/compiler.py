"""Compiles source to binaries in a few long-lived child processes.

There builds run in parallel, stall no launch, and can be stopped when they hang.
"""

import atexit
import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path
from typing import NamedTuple

from strom_sqla import host
from strom_sqla.device.discovery import DeviceInfo
from strom_sqla.device.errors import BuildError, CompilerUnavailable

TIME_LIMIT = 300.0  # seconds for one build
_PROGRAM = Path(__file__).with_name("compiler_process.py")

_START_SECONDS = 120.0
# A context holds hundreds of megabytes of a GPU's memory, but an analyst's next statement should find a compiler.
_IDLE_SECONDS, _LONG_IDLE_SECONDS, _LASTING = 30, 600, 2
_MEMORY_PER_PROCESS = 8 << 30  # of a GPU's in all

_Place = tuple[int, int, str] | str  # a device, or the architecture of one of NVIDIA's

_processes: "weakref.WeakSet[_Process]" = weakref.WeakSet()


class Compiled(NamedTuple):
    binary: bytes
    log: str
    seconds: float


class _Request(NamedTuple):
    place: _Place
    source: str  # none, only to get ready
    options: str = ""


class _Process:
    def __init__(self, idle_seconds: float, is_humble: bool) -> None:
        # Where two processes build one source in the same folder, PoCL can make a binary that aborts whoever loads it.
        self._folder = tempfile.mkdtemp(prefix="strom-compiler-")
        path = os.pathsep.join(str(entry) for entry in sys.path if entry)
        self._child = subprocess.Popen(
            [sys.executable, "-P", str(_PROGRAM), self._folder, str(idle_seconds), "humble" * is_humble],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": path, "POCL_CACHE_DIR": self._folder},
            process_group=0,  # Ctrl-C is for the parent. In a session of its own, Linux would ignore its priority.
        )
        self.idle_seconds = idle_seconds
        _processes.add(self)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, request: _Request) -> tuple[bytes | None, str] | OSError | None:
        """Returns any binary with the build's log; or why the process has no context; or None if it has ended."""
        assert self._child.stdin and self._child.stdout
        watchdog = threading.Timer(TIME_LIMIT if request.source else _START_SECONDS, self._child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(tuple(request), self._child.stdin)
            self._child.stdin.flush()
            answer: tuple[bytes | None, str] | OSError = pickle.load(self._child.stdout)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            return None
        finally:
            watchdog.cancel()
        return answer

    def kill(self) -> int:
        self._child.kill()
        status = self._child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
        return status

    def stop(self) -> int:
        status = self.kill()
        with contextlib.suppress(OSError), self._child:  # closes the pipes
            pass
        return status

    def disown(self) -> None:
        """In a forked child, whose copy of the pipe would hide the parent's end from the process."""
        if self._child.stdin and not self._child.stdin.closed:
            os.dup2(nothing := os.open(os.devnull, os.O_WRONLY), self._child.stdin.fileno())
            os.close(nothing)


class Pool:
    """Each process holds a context on the device, so the pool makes do with fewer where the device has no room.

    Given one of NVIDIA's architectures, a process calls the driver's compiler libraries itself, and needs no context.
    """

    def __init__(self, most_processes: int, is_humble: bool = False) -> None:
        """Humble processes run only on a core that has nothing else to do."""
        self._most = self._allowed = most_processes
        self._is_humble = is_humble
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()  # those that have a context
        self._starting = self._waiting = self._failures = 0
        self._failure = ""
        self._change = threading.Condition()

    @property
    def is_running(self) -> bool:
        return any(process.is_alive for process in list(self._all))

    def start(self, device: DeviceInfo, architecture: str = "") -> None:
        """Starts what the waiting builds need.

        A GPU's contexts take seconds, and are made one at a time. So there it starts a few, and then all the others.
        """
        with self._change:
            for ended in [process for process in self._idle if not process.is_alive]:
                self._idle.remove(ended)
                self._all.remove(ended)
                ended.stop()
                self._allowed = self._most  # After a quiet time there may be room again.
            if device.type == "cpu":
                wanted = max(self._waiting - len(self._idle), 0) + len(self._all)
            elif architecture:
                wanted = max(self._waiting - len(self._idle) + len(self._all), _LASTING)
            else:
                wanted = max(device.memory // _MEMORY_PER_PROCESS if self._all else 0, _LASTING)
            for _ in range(min(wanted, self._allowed) - len(self._all) - self._starting):
                place = _place(device, architecture)
                threading.Thread(target=self._add, args=(place,), name="strom-compiler", daemon=True).start()
                self._starting += 1

    def compile(self, device: DeviceInfo, source: str, options: str, architecture: str = "") -> Compiled:
        """Waits for a free process, and then for its build."""
        process, start = self._take(device, architecture), time.monotonic()
        answer = process.ask(_Request(_place(device, architecture), source, options))
        with self._change:
            self._idle.append(process) if answer is not None else self._all.remove(process)
            self._change.notify_all()
        if isinstance(answer, OSError):
            raise CompilerUnavailable(f"No kernel compiler can be started now: {answer}.")
        if answer is None:
            if (status := process.stop()) == 0:  # It had been idle for too long.
                return self.compile(device, source, options, architecture)
            if time.monotonic() - start >= TIME_LIMIT:
                overrun = CompilerUnavailable if self._is_humble else BuildError  # It may have had no core.
                raise overrun(f"The compiler was stopped after {TIME_LIMIT:g} seconds.")
            raise BuildError(f"The compiler process ended with status {status}.")
        binary, log = answer
        if binary is None:
            raise BuildError(log)
        return Compiled(binary, log, time.monotonic() - start)

    def _take(self, device: DeviceInfo, architecture: str) -> _Process:
        with self._change:
            self._waiting, failures = self._waiting + 1, self._failures
            try:
                while True:
                    if self._failures > failures and not self._all and not self._starting:
                        raise CompilerUnavailable(f"No kernel compiler can be started now: {self._failure}.")
                    self.start(device, architecture)
                    if self._idle:
                        return self._idle.pop()
                    self._change.wait()
            finally:
                self._waiting -= 1

    def _add(self, place: _Place) -> None:
        answer: object
        try:
            with self._change:
                lasts = (
                    sum(each.idle_seconds == _LONG_IDLE_SECONDS for each in list(_processes) if each.is_alive)
                    < _LASTING
                )
                process = _Process(_LONG_IDLE_SECONDS if lasts else _IDLE_SECONDS, self._is_humble)
            if not isinstance(answer := process.ask(_Request(place, "")), tuple):
                answer = answer or f"it ended with status {process.kill()}"
                process.stop()
        except OSError as error:
            answer = error
        with self._change:
            self._starting -= 1
            if isinstance(answer, tuple):
                self._idle.append(process)
                self._all.add(process)
            else:
                self._failures, self._failure = self._failures + 1, str(answer)
                self._allowed = max(len(self._all) + self._starting, 1)
            self._change.notify_all()


def _place(device: DeviceInfo, architecture: str) -> _Place:
    return architecture or (device.platform_index, device.index, device.name)


def current_pool() -> Pool:
    return background_pool if host.must_give_way() else pool


@atexit.register
def _end_all() -> None:
    for process in list(_processes):
        process.kill()


def _disown_all() -> None:
    while _processes:
        _processes.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
pool = Pool(min(12, max(2, host.cores() * 3 // 4)))
background_pool = Pool(max(host.cores() // 2, 1), is_humble=True)
