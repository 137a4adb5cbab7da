"""Moves bytes between the host and a device through stages of pinned memory."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from strom_sqla.device.memory.pinning import Bytes, pinned
from strom_sqla.device.memory.pool import Buffer
from strom_sqla.device.opencl import cl

STAGE_BYTES = 8 << 20
_MOST_PENDING_WRITES = 256
_COPYING_THREADS = 4  # One fills a stage at a tenth of the rate at which it travels.
_LEAST_DIRECT_BYTES = STAGE_BYTES // 8  # that a CPU device copies straight to their place, with a wait of their own


def as_bytes(data: Any) -> Bytes:
    if isinstance(data, np.ndarray):
        data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    return np.frombuffer(data, np.uint8)


class Transfers:
    """Dropping the event of a transfer waits for it, so events are kept until their transfers are known to be over."""

    def __init__(self, queue: Any, reads: bool = True) -> None:
        self._queue = queue
        # Pinning waits for the queue's kernels, during which they could not be cancelled. So it is not left to `read`.
        self._read_stage = pinned(queue, STAGE_BYTES) if reads else np.empty(0, np.uint8)
        # pyopencl's enqueue_copy calls its _enqueue functions, after a dispatch that takes longer than they do.
        self._direct = cl._cl
        self._writes: list[Any] = []
        self._read_lock = threading.Lock()
        self._upload_lock = threading.Lock()
        self._needs_stage = not queue.device.type & cl.device_type.CPU

    @cached_property
    def _upload_stages(self) -> tuple[Bytes, Bytes]:
        return pinned(self._queue, STAGE_BYTES), pinned(self._queue, STAGE_BYTES)

    def _send(self, target: Buffer, data: Bytes | bytes, start: int) -> Any:
        return self._direct._enqueue_write_buffer(self._queue, target.handle, data, start, None, False)

    def upload(self, target: Buffer, data: Bytes) -> None:
        """Fills `target` with `data` and then zeros. One stage travels while the other is filled."""
        with self._upload_lock, ThreadPoolExecutor(_COPYING_THREADS, "strom-upload") as threads:
            events: list[Any] = []
            for turn, start in enumerate(range(0, target.size, STAGE_BYTES)):
                if len(events) == 2:
                    events.pop(0).wait()
                stage = self._upload_stages[turn % 2][: target.size - start]
                piece = data[start : start + STAGE_BYTES]
                if len(piece) < STAGE_BYTES:
                    stage[: len(piece)] = piece
                else:
                    list(threads.map(np.copyto, *(np.array_split(each, _COPYING_THREADS) for each in (stage, piece))))
                stage[len(piece) :] = 0
                events.append(self._send(target, stage, start))
                self._queue.flush()
            for event in events:
                event.wait()

    def upload_directly(self, target: Buffer, data: Bytes) -> None:
        """From pinned memory that is several times as fast, and from other memory slower."""
        if len(data):
            self._send(target, data, 0).wait()

    def write(self, target: Buffer, data: Any) -> None:
        """Queues a copy of a small array or bytes to the start of `target`. The caller may reuse `data` at once."""
        if content := data.tobytes() if isinstance(data, np.ndarray) else bytes(data):
            if len(self._writes) >= _MOST_PENDING_WRITES:
                self._writes = []
            self._writes.append(self._send(target, content, 0))

    def feed(self, target: Buffer, data: Bytes) -> None:
        """Queues a copy of an array that stays as it is. From pinned memory it runs beside other queues' kernels."""
        self._writes.append(self._send(target, data, 0))
        self._queue.flush()

    def settle(self) -> None:
        """Waits for what `write` and `feed` have queued, and lets go of their sources."""
        writes, self._writes = self._writes, []
        for event in writes[-1:]:
            event.wait()

    def read(
        self, *requests: tuple[Buffer, int], into: Sequence[Bytes] = (), while_waiting: Callable[[], None] | None = None
    ) -> list[Bytes]:
        """Returns the first so many bytes of each buffer, with one wait unless they overflow the stage."""
        results = list(into) or [np.empty(nbytes, np.uint8) for _, nbytes in requests]
        with self._read_lock:
            writes, self._writes = self._writes, []
            under_way: list[tuple[Any, Bytes, Bytes]] = []
            used = 0
            for (buffer, nbytes), result in zip(requests, results, strict=True):
                if nbytes > _LEAST_DIRECT_BYTES and not self._needs_stage:
                    self._direct._enqueue_read_buffer(self._queue, buffer.handle, result[:nbytes], 0, None, True)
                    continue
                for start in range(0, nbytes, STAGE_BYTES):
                    size = min(nbytes - start, STAGE_BYTES)
                    if used + size > STAGE_BYTES:
                        _collect(under_way)
                        used = 0
                    stage = self._read_stage[used : used + size]
                    event = self._direct._enqueue_read_buffer(self._queue, buffer.handle, stage, start, None, False)
                    under_way.append((event, stage, result[start : start + size]))
                    used += (size + 63) & -64
            if while_waiting:
                self._queue.flush()
                while_waiting()
            _collect(under_way)
            writes.clear()
        return results


def _collect(under_way: list[tuple[Any, Bytes, Bytes]]) -> None:
    if under_way:
        under_way[-1][0].wait()  # the queue is in order
    for _, stage, destination in under_way:
        destination[:] = stage
    under_way.clear()
