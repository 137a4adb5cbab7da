"""A device's memory: pooled working buffers and exact ones for columns, together under one limit."""

import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from strom_sqla.device.errors import OutOfMemory
from strom_sqla.device.memory.free import default_limit
from strom_sqla.device.memory.limits import Limit, Tally
from strom_sqla.device.opencl import FORKED, cl, note_owner
from strom_sqla.errors import Declined

_RELEASED = object()  # unlike None, which stands for a null pointer, no OpenCL call accepts it
_IDLE_SHARE = 8  # of the memory that the device has for us
_SMALLEST = 256  # bytes; small buffers of all sizes then share one bin of the pool


class Buffer:
    """It may be dropped only once no queue has a command that uses it, since another queue may get its memory."""

    __slots__ = ("__weakref__", "_whole", "handle", "size")

    def __init__(self, handle: Any, size: int, whole: "Buffer | None" = None) -> None:
        self.handle = handle
        self.size = size
        self._whole = whole

    def release(self) -> None:
        """Gives the memory back now, as dropping the buffer would."""
        self.handle = _RELEASED

    def rest(self, start: int) -> "Buffer":
        """The same memory, from a multiple of the device's alignment on."""
        if not start:
            return self
        handle = cl.Buffer.from_int_ptr(self.handle.int_ptr).get_sub_region(start, self.size - start)
        return Buffer(handle, self.size - start, self)


class Memory:
    """Some drivers refuse a buffer only at its first use, too late to make room. So a command places each new one.

    That command has a queue of its own, and ends before the buffer is handed out, since it leaves the contents
    undefined. Among other threads' transfers, it has also crashed NVIDIA's driver.
    """

    def __init__(self, context: Any) -> None:
        self._placing = cl.CommandQueue(context)
        tools, device = import_module("pyopencl.tools"), self._placing.device
        self._allocator = tools.ImmediateAllocator(self._placing)
        self._pool = tools.MemoryPool(self._allocator, 2)  # four sizes to each power of two
        self._max_allocation: int = device.max_mem_alloc_size
        self._lock = threading.Lock()
        self._exact_bytes = Tally()
        self._limit = Limit(device.global_mem_size, default_limit(device))
        self._most_idle = self._limit.bytes // _IDLE_SHARE
        self.restrict = self._limit.restrict
        self.peak = 0  # of `held`
        self.reclaim: Callable[[], bool] = lambda: False  # frees some memory, or says that it cannot

    @property
    def limit(self) -> int:
        return self._limit.bytes

    @property
    def used(self) -> int:
        """Bytes in live buffers."""
        return self._exact_bytes.total + int(self._pool.active_bytes)

    @property
    def held(self) -> int:
        """Bytes taken from the driver, the pool's idle buffers included. No allocation takes it past the limit."""
        return self._exact_bytes.total + int(self._pool.managed_bytes)

    def allocate(self, nbytes: int) -> Buffer:
        """Returns a pooled buffer with undefined contents."""
        if (size := self._rounded(nbytes)) > self._max_allocation:  # perhaps only for being rounded up
            return self.allocate_exact(nbytes)
        return self._take(size, nbytes, self._pooled)

    def allocate_all(self, sizes: Sequence[int]) -> list[Buffer]:
        """A run's buffers. If other runs have left much in the pool, that goes back, for other programs to use."""
        pool, most = self._pool, 2 * sum(sizes) + _SMALLEST * len(sizes)  # once rounded up
        buffers: list[Buffer] = []
        with self._lock:
            exact, managed = self._exact_bytes.total, pool.managed_bytes
            if exact + managed + most <= self._limit.bytes and most <= self._max_allocation:
                try:
                    for nbytes in sizes:
                        buffers.append(Buffer(pool.allocate(nbytes if nbytes > _SMALLEST else _SMALLEST), nbytes))
                except (cl.MemoryError, MemoryError):
                    pass  # `allocate` makes room for the rest.
                finally:
                    if pool.managed_bytes != managed or len(buffers) < len(sizes):
                        self._placing.finish()
                        self.peak = max(self.peak, exact + pool.managed_bytes)
        buffers += map(self.allocate, sizes[len(buffers) :])
        if pool.managed_bytes - pool.active_bytes > self._most_idle:
            self.trim()
        return buffers

    def allocate_exact(self, nbytes: int) -> Buffer:
        """Returns a buffer for the long term, which goes back to the driver when it is dropped."""
        return self._take(max(nbytes, 1), nbytes, self._exact)

    def trim(self) -> None:
        """Gives the pool's idle buffers back to the driver."""
        self._pool.free_held()

    def _rounded(self, nbytes: int) -> int:
        return int(self._pool.alloc_size(self._pool.bin_number(max(int(nbytes), _SMALLEST))))

    def _pooled(self, size: int, nbytes: int) -> Buffer:
        return Buffer(self._pool.allocate(size), nbytes)

    def _exact(self, size: int, nbytes: int) -> Buffer:
        buffer = Buffer(self._allocator(size), nbytes)
        self._exact_bytes.add(buffer, size)
        return note_owner(buffer)

    def _take(self, size: int, nbytes: int, make: Callable[[int, int], Buffer]) -> Buffer:
        if cl.forked:
            raise Declined(FORKED)
        if size > self._max_allocation:
            raise OutOfMemory(f"A buffer of {size:,} bytes exceeds the device's largest, of {self._max_allocation:,}.")
        while True:
            refusal, limit = "", self.limit
            with self._lock:
                exact, pool = self._exact_bytes.total, self._pool
                # The active bytes are those asked for, so only the managed ones can tell that it fits.
                if exact + pool.active_bytes + size <= limit < exact + pool.managed_bytes + size:
                    self.trim()
                if exact + pool.managed_bytes + size <= limit:
                    try:
                        buffer = make(size, nbytes)
                        self._placing.finish()
                    except (cl.MemoryError, MemoryError) as error:
                        refusal = f"the driver refused {size:,} bytes ({error})"
                        if pool.held_blocks:
                            self.trim()
                            continue
                    else:
                        self.peak = max(self.peak, exact + pool.managed_bytes + size * (make == self._exact))
                        return buffer
            if size > limit or not self.reclaim():
                shortage = refusal or f"{size:,} more bytes would pass the limit of {limit:,}"
                raise OutOfMemory(f"Device memory is short: {shortage}.")
