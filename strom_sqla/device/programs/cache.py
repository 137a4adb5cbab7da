"""The programs of one device: built in the background, shared between callers, and kept under a byte limit."""

import threading
import time
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from strom_sqla.device.errors import BuildError, CompilerUnavailable
from strom_sqla.device.programs import compiler
from strom_sqla.device.programs.loader import Kernel, Loader
from strom_sqla.lru import LruCache

RETRY_SECONDS = 10.0  # after no compiler could be started

_DIRECT_SECONDS, _GPU_SECONDS, _CPU_SECONDS, _START_SECONDS = 0.15, 0.3, 0.8, 1.5


class _Request(NamedTuple):
    source: str
    libraries: tuple[str, ...]
    optimize: bool
    group_size: int


@dataclass(frozen=True, slots=True)
class ProgramInfo:
    device: str
    state: Literal["building", "ready", "failed"]
    size: int  # bytes
    seconds: float  # from the request until it was ready
    from_disk: bool
    optimized: bool
    libraries: tuple[str, ...]
    log: str  # of a failed build
    source: str = field(repr=False)


class Build:
    """A program that is or will be compiled. It stays in the cache for as long as anything refers to it."""

    def __init__(self) -> None:
        self._finished = threading.Event()
        self._kernel: Kernel | None = None
        self._log = ""
        self._seconds = 0.0
        self._retry_at: float | None = None

    @property
    def has_lapsed(self) -> bool:
        """Whether it never reached a compiler, and a new request would try again."""
        return self._retry_at is not None and time.monotonic() >= self._retry_at

    def done(self, within: float = 0) -> bool:
        return self._finished.wait(within)

    def kernel(self) -> Kernel:
        """Waits for the build. Raises BuildError if it failed, and CompilerUnavailable if it could not start."""
        if self._kernel is None:
            self._finished.wait()
        if self._retry_at is not None:
            raise CompilerUnavailable(self._log)
        if self._kernel is None:
            raise BuildError(self._log or "The build was interrupted.")
        return self._kernel

    @property
    def size(self) -> int:
        return self._kernel.size if self._kernel else len(self._log)


class ProgramCache:
    def __init__(self, loader: Loader, limit: int) -> None:
        self._loader = loader
        self._lock = threading.Lock()
        self._builds: WeakValueDictionary[_Request, Build] = WeakValueDictionary()  # those in use, and the recent ones
        self._recent: LruCache[Build] = LruCache(limit)

    @property
    def build_seconds(self) -> float:
        """About how long a statement would now wait for new kernels."""
        if self._loader.flavour.architecture:
            return _DIRECT_SECONDS
        seconds = _CPU_SECONDS if self._loader.device.type == "cpu" else _GPU_SECONDS
        return seconds + _START_SECONDS * (not compiler.pool.is_running)

    def request(self, source: str, libraries: tuple[str, ...], optimize: bool, group_size: int) -> Build:
        """Returns at once. The source follows the libraries, and defines one kernel, `run`."""
        request = _Request(source, libraries, optimize, group_size)
        with self._lock:
            build = self._builds.get(request)
            if build is None or build.has_lapsed:
                build = Build()
                work = partial(copy_context().run, self._build, build, request)
                threading.Thread(target=work, name="strom-build", daemon=True).start()
                self._builds[request] = build
            self._recent.get(request)
            return build

    def info(self) -> list[ProgramInfo]:
        with self._lock:
            return [
                ProgramInfo(
                    device=self._loader.device.name,
                    state="ready" if build._kernel else "failed" if build.done() else "building",
                    size=build.size,
                    seconds=build._seconds,
                    from_disk=bool(build._kernel and build._kernel.from_disk),
                    optimized=request.optimize,
                    libraries=request.libraries,
                    log=build._log,
                    source=request.source,
                )
                for request, build in self._builds.items()
            ]

    def _build(self, build: Build, request: _Request) -> None:
        start = time.perf_counter()
        kernel = None
        try:
            kernel = self._loader.load(request.source, request.optimize, request.group_size, request.libraries)
        except BuildError as error:
            build._log = error.log
        except CompilerUnavailable as error:
            build._log, build._retry_at = error.reasons[0], time.monotonic() + RETRY_SECONDS
        finally:
            with self._lock:
                build._seconds = time.perf_counter() - start
                build._kernel = kernel
                self._recent.put(request, build, build.size)
                build._finished.set()
