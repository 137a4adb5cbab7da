"""An open device, as the rest of the package sees it."""

import struct
import threading
from collections.abc import Sequence
from typing import Any

from strom_sqla.codegen.target import Schedule, Target
from strom_sqla.device.discovery import DeviceInfo
from strom_sqla.device.errors import OutOfMemory
from strom_sqla.device.loader import Kernel, Loader
from strom_sqla.device.memory import Buffer, Memory
from strom_sqla.device.opencl import cl
from strom_sqla.device.programs import ProgramCache
from strom_sqla.device.transfers import Transfers, as_bytes
from strom_sqla.kernels import library_source

_ZERO_TILE_BYTES = 32 << 10
_uint = struct.Struct("<I").pack
_ulong = struct.Struct("<Q").pack


class Hardware:
    """What exists once for each physical device: its context, its in-order queue and its memory."""

    def __init__(self, info: DeviceInfo, loader: Loader) -> None:
        self.info = info
        self.queue = cl.CommandQueue(loader.context)
        self.lock = threading.RLock()
        self.memory = Memory(self.queue)
        self.transfers = Transfers(self.queue)
        self.zero = loader.load(library_source(["zero"]), optimize=True, group_size=1 if info.type == "cpu" else 256)
        self.zero.handle.set_arg(2, _ulong(_ZERO_TILE_BYTES))


class Device:
    """A physical device under one schedule and one program cache. Commands run in the order of the calls.

    Hold `lock` around a run of launches: a kernel's arguments are state that threads share.
    """

    def __init__(self, hardware: Hardware, schedule: Schedule, programs: ProgramCache) -> None:
        handle = hardware.queue.device
        self.name = hardware.info.name
        self.traits = Target(
            schedule=schedule,
            compute_units=handle.max_compute_units,
            local_memory=handle.local_mem_size,
            max_group_size=handle.max_work_group_size,
            memory=handle.global_mem_size,
            max_allocation=handle.max_mem_alloc_size,
        )
        self.lock = hardware.lock
        self.programs = programs
        self.memory = hardware.memory
        self.allocate = hardware.memory.allocate
        self.write = hardware.transfers.write
        self.read = hardware.transfers.read
        self._transfers = hardware.transfers
        self._queue = hardware.queue
        self._zero = hardware.zero

    def upload(self, data: Any, padding: int = 0) -> Buffer:
        """Copies an array or a buffer, followed by `padding` zero bytes, to memory that is freed when it is dropped."""
        content = as_bytes(data)
        buffer = self.memory.allocate_exact(len(content) + padding)
        try:
            self._transfers.upload(buffer, content)
        except cl.MemoryError as error:  # some drivers allocate at first use
            raise OutOfMemory(f"Device memory is short: {error}.") from None
        return buffer

    def zero(self, buffer: Buffer, nbytes: int) -> None:
        if nbytes > buffer.size:
            raise ValueError(f"Cannot zero {nbytes} bytes of a buffer of {buffer.size}.")
        if nbytes:
            kernel = self._zero
            with self.lock:
                kernel.handle.set_arg(0, buffer.handle)
                kernel.handle._set_arg_buf(1, _ulong(nbytes))  # set_arg would try every other type first
                self._enqueue(kernel, -(-nbytes // _ZERO_TILE_BYTES))

    def copy(self, source: Buffer, target: Buffer, nbytes: int) -> None:
        if nbytes:
            cl.enqueue_copy(self._queue, target.handle, source.handle, byte_count=nbytes)

    def launch(self, kernel: Kernel, groups: int, block: int, buffers: Sequence[Buffer | None]) -> None:
        """Queues so many work-groups of `run(buffers[0], uint block, buffers[1], ...)`. None is a null pointer."""
        if groups:
            set_arg = kernel.handle.set_arg
            for position, buffer in enumerate(buffers):
                set_arg(position and position + 1, buffer and buffer.handle)
            kernel.handle._set_arg_buf(1, _uint(block))
            self._enqueue(kernel, groups)

    def _enqueue(self, kernel: Kernel, groups: int) -> None:
        size = kernel.group_size
        cl.enqueue_nd_range_kernel(self._queue, kernel.handle, (groups * size,), (size,))
