"""One run of a program. All launches are queued at once, and the host waits once unless a buffer is too small."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from strom_sqla.codegen.buffers import Capacity, Unit, power_of_two
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.program import FAULT_WORD, FULL_WORD, LISTED_ROWS, Launch
from strom_sqla.device import Buffer, Command, Device, Queue
from strom_sqla.errors import Declined
from strom_sqla.execution.binding import Binding
from strom_sqla.execution.context import Execution
from strom_sqla.execution.launches import PADDING, PARAMETERS, READ_AHEAD, STATUS
from strom_sqla.execution.shortfalls import KernelFault, Undecided, Unranked
from strom_sqla.store.memory.placement import host

ZEROING = -1  # in the place of a launch's number

_GROWTH = 4
_UNCOUNTED = 1024  # bytes of a result, which no limit on host memory refuses


class Launched(NamedTuple):
    number: int  # among the program's launches
    seconds: float
    nbytes: int  # of its buffers


class Run:
    """Holds its buffers until it is dropped or abandoned. It can be cancelled, unless it is sure to be brief."""

    def __init__(self, binding: Binding, device: Device, queue: Queue, was_brief: bool) -> None:
        self._binding, self._launches, self._program = binding, binding.launches, binding.launches.program
        self._memory, self._queue, self._was_brief = device.memory, queue, was_brief
        self._sizing = binding.launches.sizing
        self._buffers: list[Buffer] = []  # by slot, up to the columns'
        self._read_ahead: list[NDArray[np.uint8]] = []
        self.status: list[int] = []
        self.counts: list[int] = []  # as `Binding.counts`
        self.launched: list[Launched] = []  # on a timed queue

    def execute(self, execution: Execution) -> None:
        queue, program, binding = self._queue, self._program, self._binding
        status_bytes = 8 * program.status_words
        resumed: Launch | None = None
        while True:
            sizing = self._sizing
            words = binding.words(sizing, execution, resumed)
            if resumed is None:
                # All memory is taken before anything is queued, so that a shortage wastes no work.
                self._buffers = [queue.status(status_bytes)]
                self._buffers += self._memory.allocate_all([len(words) + PADDING, *sizing.nbytes])
                commands = sizing.zeroing + sizing.commands
            else:
                queue.write(self._buffers[STATUS], np.array(self.status, np.uint64))
                commands = sizing.commands[bisect_left(sizing.numbers, program.launches.index(resumed)) :]
            queue.write(self._buffers[PARAMETERS], words)
            queue.submit(commands, self._buffers + binding.columns, words)
            self._await(execution, status_bytes)
            if queue.is_timed:
                self._time(commands)
            if self._is_complete():
                self.counts = binding.counts(self.status)
                return
            resumed = self._make_room()

    def abandon(self) -> None:
        """After a failure, whose traceback may keep it for long."""
        self._queue.abandon()
        self._release(range(PARAMETERS, len(self._buffers)))

    def keep_only_result(self) -> tuple[Buffer, Buffer | None]:
        """Gives its rows and text."""
        results = self._launches.results
        self._release(slot for slot in range(PARAMETERS, len(self._buffers)) if slot not in results)
        rows, *text = map(self._buffers.__getitem__, results)
        return rows, text[0] if text else None

    def read(self) -> tuple[NDArray[np.uint64], bytes]:
        """Gives the result's rows and text."""
        output, read = self._program.output, self._read_ahead
        lengths = [self.counts[0] * output.rows.item_bytes]
        if output.text is not None and isinstance(output.text.size, Capacity):
            lengths.append(self.status[output.text.size.counter])
        if max(lengths) > READ_AHEAD:
            host.charge(room := np.empty(lengths[0], np.uint8), sum(lengths))
            read = [room, *(np.empty(n, np.uint8) for n in lengths[1:])]
            results = map(self._buffers.__getitem__, self._launches.results)
            self._queue.read(*zip(results, lengths, strict=True), into=read)
        elif sum(lengths) > _UNCOUNTED:
            host.charge(read[0], sum(lengths))
        rows = read[0][: lengths[0]].view(np.uint64).reshape(-1, output.rows.item_bytes // 8)
        return rows, read[1][: lengths[1]].tobytes() if len(read) > 1 else b""

    def _await(self, execution: Execution, status_bytes: int) -> None:
        """Reads the status and the start of the result. Only a brief run queues that behind its kernels."""
        queue, meanwhile = self._queue, execution.while_waiting
        if not self._was_brief:
            queue.watch(execution.pause, meanwhile)
        elif self._program.may_explode:
            meanwhile = partial(queue.watch, execution.pause, meanwhile)
        wanted = [(self._buffers[STATUS], status_bytes)]
        for result in map(self._buffers.__getitem__, self._launches.results):
            wanted.append((result, min(result.size, READ_AHEAD)))
        state, *self._read_ahead = queue.read(*wanted, while_waiting=meanwhile)
        self.status = state.view(np.uint64).tolist()

    def _is_complete(self) -> bool:
        """Raises for want of what only the database knows."""
        status, start = self.status, self._program.recheck_list
        # These come first, since all else may be only the consequence of a wrong order.
        for ranking in self._program.rankings:
            if used := status[ranking.counter]:
                buffer = self._buffers[self._launches.slots[ranking.missing]]
                (missing,) = self._queue.read((buffer, min(used, buffer.size)))
                raise Unranked(ranking.collation, set(missing.tobytes().split(b"\0")))
        if start is None or not status[start]:
            return not status[FAULT_WORD] and not status[FULL_WORD]
        if self._full_texts():
            return False
        # This comes before all faults, which may be only the consequence of dropping the listed rows.
        listed = status[start + 1 : start + 1 + 2 * min(status[start], LISTED_ROWS)]
        raise Undecided(set(zip(listed[::2], listed[1::2], strict=True)))

    def _full_texts(self) -> list[Capacity]:
        """Text that found no room was left empty, so any fault may be only its consequence."""
        sizes = self._sizing.sizes
        return [c for c in self._program.capacities if c.unit is Unit.BYTES and self.status[c.counter] > sizes[c]]

    def _time(self, commands: Sequence[Command]) -> None:
        """A resumed run has only the last of its commands."""
        sizing, buffers = self._sizing, [*self._buffers, *self._binding.columns, None]
        numbers = [*[ZEROING] * len(sizing.zeroing), *sizing.numbers][-len(commands) :]
        for number, command, seconds in zip(numbers, commands, self._queue.seconds()[-len(commands) :], strict=True):
            own = (buffers[slot] for _, slot in command.buffers if slot not in (STATUS, PARAMETERS))
            self.launched.append(Launched(number, seconds, sum(buffer.size for buffer in own if buffer)))

    def _make_room(self) -> Launch | None:
        """Grows what was full. Returns the launch to resume, or None to start again."""
        sizes, status = self._sizing.sizes, self.status
        full = self._full_texts()
        if not full:
            if status[FAULT_WORD]:
                raise KernelFault(Fault(status[FAULT_WORD] >> 32))
            launch = next(each for each in self._program.launches if each.block == ~status[FULL_WORD] % 2**64)
            if launch.fills[0].unit is Unit.ROWS:
                self._extend(launch.fills[0])
                return launch
            full = [capacity for capacity in launch.fills if 2 * status[capacity.counter] >= sizes[capacity]]
            full = full or list(launch.fills)
        if not self._grow(full):
            raise Declined("An intermediate result is larger than the device can address.")
        self._release(range(PARAMETERS, len(self._buffers)))
        return None

    def _grow(self, capacities: Iterable[Capacity]) -> bool:
        """Returns whether any of them could."""
        before, sizes = self._sizing.sizes, dict(self._sizing.sizes)
        for capacity in capacities:
            needed = power_of_two(self.status[capacity.counter]) if capacity.unit is Unit.BYTES else 0
            sizes[capacity] = min(max(sizes[capacity] * _GROWTH, needed), capacity.limit)
        self._sizing = self._launches.sized(sizes)
        return any(size > before[capacity] for capacity, size in sizes.items())

    def _extend(self, capacity: Capacity) -> None:
        """Moves the rows written so far to a larger buffer. What else depends on its size has not been used yet."""
        launches, queue, written = self._launches, self._queue, self._sizing.sizes[capacity]
        if not self._grow([capacity]):
            raise Declined("An intermediate result has more rows than the device can address.")
        self.status[capacity.counter], self.status[FULL_WORD] = written, 0
        grown = {
            name: n for name, n in zip(launches.working, self._sizing.nbytes, strict=True) if name.size is capacity
        }
        first, *others = grown  # The rows' own buffer is the first that a launch names.
        old = self._buffers[launches.slots[first]]
        try:
            self._release(map(launches.slots.__getitem__, others))
            for name, buffer in zip(grown, self._memory.allocate_all(list(grown.values())), strict=True):
                self._buffers[launches.slots[name]] = buffer
                if name.zeroed:
                    queue.zero((buffer, buffer.size))
            queue.copy(old, self._buffers[launches.slots[first]], written * first.item_bytes)
        finally:
            queue.abandon()
            old.release()

    def _release(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self._buffers[slot].release()
