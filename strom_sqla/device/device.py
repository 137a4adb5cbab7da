"""An open device, as the rest of the package sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from typing import Any, TypeVar

import numpy as np

from strom_sqla.codegen.target import Schedule, Target
from strom_sqla.device.admission import Admission
from strom_sqla.device.discovery import DeviceInfo
from strom_sqla.device.errors import DriverFault, OutOfMemory
from strom_sqla.device.health import Health
from strom_sqla.device.memory.pinning import Bytes, pinned
from strom_sqla.device.memory.pool import Buffer, Memory
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.device.opencl import FORKED, cl, note_owner
from strom_sqla.device.programs.cache import ProgramCache
from strom_sqla.device.programs.loader import Loader
from strom_sqla.device.queue import Pause, Queue
from strom_sqla.errors import Declined
from strom_sqla.kernels import library_source

Outcome = TypeVar("Outcome")

_LEAST_PINNED = 1 << 20  # bytes; pinning takes longer than a small transfer


class Hardware:
    """What exists once for each context on a physical device: its queues and its memory."""

    def __init__(self, info: DeviceInfo, loader: Loader, health: Health) -> None:
        self.info = info
        self.context = loader.context
        self.health = health
        self.rests = health.rests  # before this context was made
        zero = loader.load(library_source(["zero"]), optimize=True, group_size=1 if info.type == "cpu" else 256)
        self.shared = Queue(self.context, zero)
        self.admission = Admission(partial(Queue, self.context, zero))
        self.memory = Memory(self.context)
        handle = self.shared.handle.device
        self.alignment: int = handle.mem_base_addr_align // 8  # bytes, at which a buffer within another must start
        self.flushed_bits = frozenset(() if handle.single_fp_config & cl.device_fp_config.DENORM else (32,))
        note_owner(self)


class Device:
    """A physical device under one schedule and one program cache.

    Its own commands go to a queue that all threads share. A statement's kernels get one from `run`.
    """

    def __init__(self, hardware: Hardware, schedule: Schedule, programs: ProgramCache) -> None:
        shared = hardware.shared
        handle = shared.handle.device
        self.name = hardware.info.name
        self.is_cpu = hardware.info.type == "cpu"
        self.label = f"{self.name} #{hardware.info.index}"  # tells equal devices apart
        self.traits = Target(
            schedule=schedule,
            compute_units=handle.max_compute_units,
            local_memory=handle.local_mem_size,
            max_group_size=handle.max_work_group_size,
            memory=handle.global_mem_size,
            max_allocation=handle.max_mem_alloc_size,
            flushed_bits=hardware.flushed_bits,
        )
        self.alignment = hardware.alignment
        self.programs = programs
        self.health = hardware.health
        self.admission = hardware.admission
        self.memory = hardware.memory
        self.allocate = hardware.memory.allocate
        self.zeroing = shared.zeroing
        self._hardware = hardware
        self._send_to(shared)

    def _send_to(self, queue: Queue) -> None:
        self.write, self.read, self.zero = queue.write, queue.read, queue.zero
        self.copy, self.launch, self.finish = queue.copy, queue.launch, queue.finish

    def on(self, queue: Queue) -> "Device":
        """Returns a twin whose commands go to this queue, so that long ones hold up no other thread's."""
        twin = copy(self)
        twin._send_to(queue)
        return twin

    @property
    def is_retired(self) -> bool:
        """After a rest the device is opened anew, and nothing of this context is to be used again."""
        return self._hardware.rests != self.health.rests

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Around all work on the device. Turns the driver's errors into reasons, and counts them."""
        if cl.forked:
            raise Declined(FORKED)
        try:
            yield
        except cl.Error as error:
            raise self._reason_for(error) from None

    def _reason_for(self, error: Exception) -> Declined:
        if isinstance(error, cl.MemoryError):  # Some drivers allocate at first use.
            return OutOfMemory(f"Device memory is short: {error}.")
        self._hardware.shared.abandon()
        self.health.failed(error)
        return DriverFault(f"The device failed: {error}.")

    def run(
        self, work: Callable[[Queue], Outcome], pause: Pause, is_timed: bool = False, alone: bool = False
    ) -> Outcome:
        """Guards `work`, and gives it a queue of its own. If memory is short, it is tried again alone."""
        if cl.forked:
            raise Declined(FORKED)
        try:
            queue = self.admission.enter(alone, is_timed, pause)
            try:
                outcome = work(queue)
            except BaseException:
                queue.abandon()
                raise
            finally:
                self.admission.leave(queue, alone)
        except cl.Error as error:
            raise self._reason_for(error) from None
        except OutOfMemory:
            if alone:
                raise
        else:
            self.health.succeeded()
            return outcome
        return self.run(work, pause, is_timed, alone=True)

    def upload(self, data: Any, padding: int = 0) -> Buffer:
        """Copies an array or a buffer, followed by `padding` zero bytes, to memory that is freed when it is dropped."""
        content = as_bytes(data)
        buffer = self.memory.allocate_exact(len(content) + padding)
        with self.guard():
            self._hardware.shared.transfers.upload(buffer, content)
        return buffer

    def restore(self, array: Bytes) -> Buffer:
        """As `upload`, for some or all of a `host_array`."""
        buffer = self.memory.allocate_exact(len(array))
        with self.guard():
            self._hardware.shared.transfers.upload_directly(buffer, array)
        return buffer

    def host_array(self, nbytes: int) -> Bytes:
        """Host memory with undefined contents. It is pinned, where the device has its own and the driver allows."""
        if self._hardware.info.type != "cpu" and _LEAST_PINNED <= nbytes <= self.traits.max_allocation:
            with suppress(cl.Error):
                return pinned(self._hardware.shared.handle, nbytes)
        return np.empty(nbytes, np.uint8)
