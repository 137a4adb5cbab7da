"""A command queue of a device. Its commands run in the order of the calls, beside those of other queues."""

import mmap
import struct
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from strom_sqla.device.memory.pool import Buffer
from strom_sqla.device.memory.transfers import Transfers
from strom_sqla.device.opencl import cl
from strom_sqla.device.programs.loader import Kernel

Pause = Callable[[float], None]  # sleeps for so many seconds, or raises to end the wait

_ZERO_TILE_BYTES = 32 << 10
_ZEROED_AT_ONCE = 8
_POLLING_SHARE = 1 / 16  # of the time waited so far, which is the most that polling adds to a wait
_LONGEST_POLL = 0.02
_STOPPING_POLL = 0.002
_STOP = struct.pack("<Q", 2**64 - 1)
_NULL = -1  # in the place of a buffer's slot
_uint = struct.Struct("<I").pack
_padded_uint = struct.Struct("<I4x").pack
_lengths = struct.Struct(f"<{_ZEROED_AT_ONCE}Q").pack
_arguments = threading.RLock()  # A kernel's arguments are state that all queues share.


class Command(NamedTuple):
    """A launch with all its arguments settled. It names buffers and words by their places in what `submit` gets."""

    kernel: Kernel
    items: tuple[int]
    group: tuple[int]
    buffers: tuple[tuple[int, int], ...]  # each one's position among the arguments, and its slot
    position: int  # of the argument that is no buffer
    value: bytes  # with which that begins
    words: slice = slice(0)  # of bytes, which follow

    @classmethod
    def of(cls, kernel: Kernel, groups: int, block: int, slots: Iterable[int], words: int = 0) -> "Command":
        """So many work-groups of `run(buffers[slots[0]], uint block, buffers[slots[1]], ...)`.

        With `words`, the second argument is a struct of the block and its first so many words.
        """
        buffers = tuple((position and position + 1, slot) for position, slot in enumerate(slots))
        value, size = _padded_uint(block) if words else _uint(block), kernel.group_size
        return cls(kernel, (groups * size,), (size,), buffers, 1, value, slice(8 * block, 8 * (block + words)))


class Queue:
    """With `is_timed`, `seconds` can say how long each command took."""

    def __init__(self, context: Any, zero: Kernel, is_timed: bool = False) -> None:
        properties = cl.command_queue_properties.PROFILING_ENABLE if is_timed else 0
        self.handle = cl.CommandQueue(context, properties=properties)
        self.is_timed = is_timed
        self.transfers = Transfers(self.handle)
        self.read, self.write = self.transfers.read, self.transfers.write
        self._zero = zero
        self._status: Buffer | None = None
        self._status_memory: mmap.mmap | None = None  # where the device uses the host's
        self._events: list[Any] = []

    @cached_property
    def feeder(self) -> Transfers:
        """On a second queue, so that they overlap this one's kernels."""
        return Transfers(cl.CommandQueue(self.handle.context), reads=False)

    def zeroing(self, requests: Sequence[tuple[int, int]]) -> list[Command]:
        """Returns commands for any of the device's queues, which zero the first so many bytes of each slot's buffer."""
        commands, size = [], self._zero.group_size
        for start in range(0, len(requests), _ZEROED_AT_ONCE):
            padded = [*requests[start:], *[(_NULL, 0)] * _ZEROED_AT_ONCE]
            slots, lengths = zip(*padded[:_ZEROED_AT_ONCE], strict=True)
            if tiles := sum(-(-nbytes // _ZERO_TILE_BYTES) for nbytes in lengths):
                buffers = tuple(enumerate(slots, 1))
                commands.append(Command(self._zero, (tiles * size,), (size,), buffers, 0, _lengths(*lengths)))
        return commands

    def submit(self, commands: Iterable[Command], buffers: Sequence[Buffer | None], words: bytes = b"") -> None:
        """None is a null pointer."""
        buffers = (*buffers, None)
        with _arguments:
            for kernel, items, group, slots, value_position, value, passed in commands:
                handle, last = kernel.handle, kernel.last_launch
                for position, slot in slots:
                    handle.set_arg(position, (buffer := buffers[slot]) and buffer.handle)
                handle._set_arg_buf(value_position, value + words[passed])  # set_arg would try all other types first
                event = cl.enqueue_nd_range_kernel(self.handle, handle, items, group, None, last)
                if last is not None:
                    last[:] = [event]
                if self.is_timed:
                    self._events.append(event)

    def zero(self, *requests: tuple[Buffer, int]) -> None:
        """Zeroes the first so many bytes of each buffer."""
        for buffer, nbytes in requests:
            if nbytes > buffer.size:
                raise ValueError(f"Cannot zero {nbytes} bytes of a buffer of {buffer.size}.")
        commands = self.zeroing([(slot, nbytes) for slot, (_, nbytes) in enumerate(requests)])
        self.submit(commands, [buffer for buffer, _ in requests])

    def copy(self, source: Buffer, target: Buffer, nbytes: int, at: int = 0) -> None:
        if nbytes:
            event = cl.enqueue_copy(self.handle, target.handle, source.handle, byte_count=nbytes, dst_offset=at)
            if self.is_timed:
                self._events.append(event)

    def launch(self, kernel: Kernel, groups: int, block: int, buffers: Sequence[Buffer | None]) -> None:
        """Queues so many work-groups of `run(buffers[0], uint block, buffers[1], ...)`."""
        if groups:
            self.submit([Command.of(kernel, groups, block, range(len(buffers)))], buffers)

    def finish(self) -> None:
        self.handle.finish()

    def abandon(self) -> None:
        """After a failure, waits until no command uses a buffer. A lost device has nothing to wait for."""
        with suppress(cl.Error):
            self.handle.finish()
        if "feeder" in vars(self):
            with suppress(cl.Error):
                self.feeder.settle()

    def seconds(self) -> list[float]:
        """Waits, and gives the device's time for each launch and copy since the last call."""
        self.finish()
        events, self._events = self._events, []
        return [(event.profile.end - event.profile.start) / 1e9 for event in events]

    def status(self, nbytes: int) -> Buffer:
        """This queue's own buffer, of at least that size, whose first word `watch` can set under a running kernel."""
        if self._status is None or self._status.size < nbytes:
            size, flags = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE, cl.mem_flags.READ_WRITE
            if self.handle.device.type & cl.device_type.CPU:  # Its kernels leave no thread free for a transfer.
                memory = mmap.mmap(-1, size)
                handle = cl.Buffer(self.handle.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
            else:
                memory, handle = None, cl.Buffer(self.handle.context, flags, size)
            self._status, self._status_memory = Buffer(handle, size), memory
        return self._status

    def watch(self, pause: Pause, first: Callable[[], None] | None = None) -> None:
        """Calls `first`, and waits for all commands. If anything raises in that time, the kernels are told to stop."""
        marker, started = cl.enqueue_marker(self.handle), time.monotonic()
        self.handle.flush()
        try:
            if first:
                first()
            while _is_under_way(marker):
                pause(min((time.monotonic() - started) * _POLLING_SHARE, _LONGEST_POLL))
        except BaseException:
            self._stop(marker)
            raise

    def _stop(self, marker: Any) -> None:
        """Repeats the word, since the command that zeroes it may be yet to run."""
        assert self._status
        bystander = cl.CommandQueue(self.handle.context)
        while _is_under_way(marker):
            if self._status_memory is None:
                cl.enqueue_copy(bystander, self._status.handle, _STOP)
            else:
                self._status_memory[: len(_STOP)] = _STOP
            time.sleep(_STOPPING_POLL)


def _is_under_way(event: Any) -> bool:
    """A command that failed has a negative status, and the next wait reports it."""
    return bool(event.command_execution_status > cl.command_execution_status.COMPLETE)
