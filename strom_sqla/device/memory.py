"""A device's memory: pooled working buffers and exact ones for columns, together under one limit."""

import threading
import weakref
from importlib import import_module
from typing import Any

from strom_sqla.device.errors import OutOfMemory
from strom_sqla.device.opencl import FORKED, cl
from strom_sqla.errors import Declined

_RELEASED = object()  # unlike None, which stands for a null pointer, no OpenCL call accepts it
_SMALLEST = 256  # bytes; small buffers of all sizes then share one bin of the pool


class Buffer:
    __slots__ = ("__weakref__", "handle", "size")

    def __init__(self, handle: Any, size: int) -> None:
        self.handle = handle
        self.size = size

    def release(self) -> None:
        """Gives the memory back now, as dropping the buffer would. Commands already queued may still use it."""
        self.handle = _RELEASED


class Memory:
    def __init__(self, queue: Any) -> None:
        tools = import_module("pyopencl.tools")
        self._queue = queue
        self._pool = tools.MemoryPool(tools.ImmediateAllocator(queue), 2)  # four sizes to each power of two
        self._capacity: int = queue.device.global_mem_size
        self._max_allocation: int = queue.device.max_mem_alloc_size
        self._lock = threading.RLock()  # reentrant, since the garbage collector may free a buffer at any point
        self._exact_bytes = 0
        self._limits: dict[int, int] = {}
        self.limit = self._capacity

    @property
    def used(self) -> int:
        """Bytes in live buffers."""
        return self._exact_bytes + int(self._pool.active_bytes)

    def restrict(self, owner: object, limit: int | float) -> None:
        """Sets a limit, in bytes or as a share, while `owner` lives. The smallest limit governs."""
        with self._lock:
            if id(owner) not in self._limits:
                self._limits[id(owner)] = limit if isinstance(limit, int) else int(limit * self._capacity)
                self.limit = min([self._capacity, *self._limits.values()])
                weakref.finalize(owner, self._lift, id(owner)).atexit = False

    def _lift(self, owner: int) -> None:
        with self._lock:
            del self._limits[owner]
            self.limit = min([self._capacity, *self._limits.values()])

    def allocate(self, nbytes: int) -> Buffer:
        """Returns a pooled buffer with undefined contents."""
        size = max(int(nbytes), _SMALLEST)
        self._admit(size)
        try:
            handle = self._pool.allocate(size)
        except (cl.Error, MemoryError) as error:
            raise _refused(size, error) from None
        if self._exact_bytes + self._pool.managed_bytes > self.limit:
            self._pool.free_held()
        return Buffer(handle, nbytes)

    def allocate_exact(self, nbytes: int) -> Buffer:
        """Returns a buffer for the long term, which goes back to the driver when it is dropped."""
        size = max(nbytes, 1)
        self._admit(size)
        if self._exact_bytes + self._pool.managed_bytes + size > self.limit:
            self._pool.free_held()
        try:
            handle = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)
        except cl.Error as error:
            raise _refused(size, error) from None
        buffer = Buffer(handle, nbytes)
        self._count(size)
        weakref.finalize(buffer, self._count, -size).atexit = False
        return buffer

    def _count(self, nbytes: int) -> None:
        with self._lock:
            self._exact_bytes += nbytes

    def _admit(self, size: int) -> None:
        if cl.forked:
            raise Declined(FORKED)
        if size > self._max_allocation:
            raise Declined(f"A buffer of {size:,} bytes exceeds the device's largest, of {self._max_allocation:,}.")
        if self.used + size > self.limit:
            raise OutOfMemory(f"Device memory is short: {size:,} more bytes would pass the limit of {self.limit:,}.")


def _refused(size: int, error: Exception) -> OutOfMemory:
    return OutOfMemory(f"Device memory is short: the driver refused {size:,} bytes ({error}).")
