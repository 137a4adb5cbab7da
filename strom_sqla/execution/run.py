"""One run of a program. All launches are queued at once, and the host waits once unless a buffer is too small."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.program import (
    FAULT_WORD,
    FULL_WORD,
    LISTED_ROWS,
    BufferName,
    Builtin,
    Capacity,
    ColumnBuffer,
    Count,
    FirstRow,
    Launch,
    Program,
    Size,
    Unit,
    WorkBuffer,
    power_of_two,
)
from strom_sqla.device import Buffer, Device, Kernel, Pause, Queue
from strom_sqla.errors import Declined
from strom_sqla.execution.parameters import ParameterLayout, Verdicts
from strom_sqla.execution.rankings import Ranks, Unranked
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.statistics import Part
from strom_sqla.plan.types import Datum
from strom_sqla.store.placement import host

ZEROING = -1  # in the place of a launch's number

_Ready: TypeAlias = tuple[int, Kernel, int, int, list[Buffer]]  # a launch's number, and the arguments of `Queue.launch`

_GROWTH = 4
_READ_AHEAD = 64 * 1024  # bytes of a result that are read with the status words, before its size is known
_UNCOUNTED = 1024  # bytes of a result, which no limit on host memory refuses
_PADDING = 16  # so that no buffer is empty, and a wide load may end past the last text
_FAULTS = {
    Fault.CANNOT_HOLD: "a value that the device cannot hold",
    Fault.TOO_MANY_ROWS: "a scalar subquery with more than one row",
    Fault.INVALID_ARGUMENT: "an invalid argument",
    Fault.OVERFLOW: "an overflow",
    Fault.DIVISION_BY_ZERO: "a division by zero",
}


class KernelFault(Declined):
    """A kernel met something on which only the database can rule."""

    def __init__(self, kind: Fault) -> None:
        super().__init__(f"A kernel met {_FAULTS[kind]}.")
        self.kind = kind

    def __reduce__(self) -> tuple[type, tuple[Fault]]:
        return KernelFault, (self.kind,)


class Undecided(Exception):
    """The run lacked the database's verdicts on these rows, each a condition's number and a row's identity."""

    def __init__(self, rows: set[tuple[int, int]]) -> None:
        super().__init__(rows)
        self.rows = rows


class Extent(NamedTuple):
    """The rows of a table that one run reads."""

    rows: int
    columns: Mapping[int, Mapping[Part, Buffer]]
    first: int = 0  # Those before it are there only so that the buffers are aligned.


class Launched(NamedTuple):
    number: int  # among the program's launches
    seconds: float
    nbytes: int  # of its buffers


class Run:
    """`sizes` is changed as buffers grow. With `pause`, it can be cancelled while the kernels run."""

    def __init__(
        self,
        program: Program,
        kernels: Sequence[Kernel],
        layout: ParameterLayout,
        device: Device,
        queue: Queue,
        tables: Mapping[Table, Extent],
        sizes: dict[Capacity, int],
        pause: Pause | None,
    ) -> None:
        self._program, self._kernels, self._layout = program, kernels, layout
        self._allocate, self._queue, self._pause = device.allocate, queue, pause
        self._tables, self._sizes = tables, sizes
        self._buffers: dict[BufferName, Buffer] = {}
        self._to_zero: list[tuple[Buffer, int]] = []
        self._control: list[Buffer] = []
        self.status: list[int] = []
        self.launched: list[Launched] = []  # on a timed queue

    def execute(
        self, values: Sequence[Datum], verdicts: Verdicts, ranks: Mapping[str, Ranks]
    ) -> tuple[NDArray[np.uint64], bytes]:
        """Returns the result's rows and text."""
        try:
            return self._execute(self._layout.fill(values, verdicts, ranks, self.count))
        except BaseException:
            self._queue.abandon()
            raise
        finally:
            self._release()
            for buffer in self._control:
                buffer.release()

    def count(self, count: Count | FirstRow) -> int:
        if isinstance(count, FirstRow):
            return self._tables[count.table].first
        if count.table is not None:
            return count.of(self._tables[count.table].rows)
        return count.most if count.counter is None else count.of(self.status[count.counter])

    def _execute(self, words: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], bytes]:
        queue, program, output = self._queue, self._program, self._program.output
        self._control.append(parameters := self._allocate(words.nbytes + _PADDING))
        status = queue.status(status_bytes := 8 * program.status_words)
        results = [output.rows] if output.text is None else [output.rows, output.text]
        resumed: Launch | None = None
        while True:
            # All memory is taken before anything is queued, so that a shortage wastes no work.
            launches = self._launches_from(resumed, parameters, status)
            ahead = [(buffer := self._buffer(name), min(buffer.size, _READ_AHEAD)) for name in results]
            queue.write(parameters, self._layout.sized(words, self._sizes, resumed))
            if resumed is None:
                self._to_zero.append((status, status_bytes))
            else:
                queue.write(status, np.array(self.status, np.uint64))
            self._launch(launches)
            state, *read = queue.read((status, status_bytes), *ahead)
            self.status = state.view(np.uint64).tolist()
            self._require_ranks()
            self._require_verdicts()
            if not self.status[FAULT_WORD] and not self.status[FULL_WORD] and not self._listed():
                break
            resumed = self._make_room()

        lengths = [self.count(output.count) * output.rows.item_bytes]
        if output.text is not None and isinstance(output.text.size, Capacity):
            lengths.append(self.status[output.text.size.counter])
        if max(lengths) > _READ_AHEAD:
            host.charge(room := np.empty(lengths[0], np.uint8), sum(lengths))
            read = [room, *(np.empty(n, np.uint8) for n in lengths[1:])]
            queue.read(*zip(map(self._buffer, results), lengths, strict=True), into=read)
        elif sum(lengths) > _UNCOUNTED:
            host.charge(read[0], sum(lengths))
        rows = read[0][: lengths[0]].view(np.uint64).reshape(-1, output.rows.item_bytes // 8)
        return rows, read[1][: lengths[1]].tobytes() if len(read) > 1 else b""

    def _require_ranks(self) -> None:
        """Comes first, since all else may be only the consequence of a wrong order."""
        for ranking in self._program.rankings:
            if used := self.status[ranking.counter]:
                buffer = self._buffers[ranking.missing]
                (missing,) = self._queue.read((buffer, min(used, buffer.size)))
                raise Unranked(ranking.collation, set(missing.tobytes().split(b"\0")))

    def _require_verdicts(self) -> None:
        """Comes before all faults, which may be only the consequence of dropping the listed rows."""
        if (listed := self._listed()) and not self._full_texts():
            raise Undecided(listed)

    def _listed(self) -> set[tuple[int, int]]:
        start = self._program.recheck_list
        if start is None:
            return set()
        words = self.status[start + 1 : start + 1 + 2 * min(self.status[start], LISTED_ROWS)]
        return set(zip(words[::2], words[1::2], strict=True))

    def _full_texts(self) -> list[Capacity]:
        """Text that found no room was left empty, so any fault may be only its consequence."""
        return [c for c in self._program.capacities if c.unit is Unit.BYTES and self.status[c.counter] > self._sizes[c]]

    def _launches_from(self, first: Launch | None, parameters: Buffer, status: Buffer) -> list[_Ready]:
        program, ready = self._program, []
        for number, (launch, kernel) in enumerate(zip(program.launches, self._kernels, strict=True)):
            size = self._size(launch.size)
            if (first is None or launch.block >= first.block) and size > launch.needed_above:
                items = min(-(-size // launch.items_per_work_item), program.most_work_items)
                buffers = [parameters, status, *map(self._buffer, launch.buffers)]
                ready.append((number, kernel, max(-(-items // kernel.group_size), 1), launch.block, buffers))
        return ready

    def _launch(self, launches: Sequence[_Ready]) -> None:
        queue, zeroed, self._to_zero = self._queue, self._to_zero, []
        queue.zero(*zeroed)
        if queue.is_timed:
            self.launched.append(Launched(ZEROING, sum(queue.seconds()), sum(nbytes for _, nbytes in zeroed)))
        for _, kernel, groups, block, buffers in launches:
            queue.launch(kernel, groups, block, buffers)
        if self._pause:
            queue.watch(self._pause)
        if queue.is_timed:
            for (number, *_, buffers), seconds in zip(launches, queue.seconds(), strict=True):
                self.launched.append(Launched(number, seconds, sum(buffer.size for buffer in buffers[2:])))

    def _size(self, size: Size) -> int:
        return size if isinstance(size, int) else self._sizes[size]

    def _buffer(self, name: BufferName) -> Buffer:
        if isinstance(name, ColumnBuffer):
            return self._tables[name.table].columns[name.position][name.part]
        if isinstance(name, Builtin):
            name = self._program.scratch
        if (buffer := self._buffers.get(name)) is None:
            buffer = self._buffers[name] = self._allocate(self._size(name.size) * name.item_bytes + _PADDING)
            if name.zeroed:
                self._to_zero.append((buffer, buffer.size))
        return buffer

    def _make_room(self) -> Launch | None:
        """Grows what was full. Returns the launch to resume, or None to start again."""
        sizes, status = self._sizes, self.status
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
        grown = [capacity for capacity in full if self._grow(capacity)]
        if not grown:
            raise Declined("An intermediate result is larger than the device can address.")
        self._release()
        return None

    def _grow(self, capacity: Capacity) -> bool:
        size = self._sizes[capacity]
        needed = power_of_two(self.status[capacity.counter]) if capacity.unit is Unit.BYTES else 0
        self._sizes[capacity] = min(max(size * _GROWTH, needed), capacity.limit)
        return size < capacity.limit

    def _extend(self, capacity: Capacity) -> None:
        """Moves the rows written so far to a larger buffer. What else depends on its size has not been used yet."""
        written = self._sizes[capacity]
        if not self._grow(capacity):
            raise Declined("An intermediate result has more rows than the device can address.")
        self.status[capacity.counter], self.status[FULL_WORD] = written, 0
        names = [name for name in self._buffers if isinstance(name, WorkBuffer) and name.size is capacity]
        old = [self._buffers.pop(name) for name in names]
        try:
            # The rows' own buffer was the first to be asked for.
            self._queue.copy(old[0], self._buffer(names[0]), written * names[0].item_bytes)
        finally:
            self._queue.abandon()
            for buffer in old:
                buffer.release()

    def _release(self) -> None:
        while self._buffers:
            self._buffers.popitem()[1].release()
