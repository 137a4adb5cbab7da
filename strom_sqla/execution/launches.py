"""A program's launches with their buffers numbered and their arguments settled, so that a run only fills a list."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from strom_sqla.codegen.buffers import BufferName, Builtin, Capacity, ColumnBuffer, Size, Unit, WorkBuffer, power_of_two
from strom_sqla.codegen.program import Program
from strom_sqla.device import Command, Device, Kernel
from strom_sqla.execution.parameters import ParameterLayout

STATUS, PARAMETERS = 0, 1  # their slots. Those of the working buffers follow, and then the columns'.
PADDING = 16  # so that no buffer is empty, and a wide load may end past the last text
READ_AHEAD = 64 * 1024  # bytes of a result that are read with the status words, before its size is known

# How much more room the next run gets than any so far has used.
_HEADROOM = {Unit.ROWS: 1.25, Unit.SLOTS: 2.0, Unit.BYTES: 1.25}
_LEAST_SIZE = 256


class Sizing(NamedTuple):
    """All that follows from the sizes of a program's growing buffers."""

    sizes: Mapping[Capacity, int]
    nbytes: tuple[int, ...]  # of each working buffer
    zeroing: tuple[Command, ...]
    commands: tuple[Command, ...]
    numbers: tuple[int, ...]  # of those, among the program's launches


class Launches:
    def __init__(self, program: Program, kernels: Sequence[Kernel], device: Device) -> None:
        self.program, self._kernels, self._device = program, kernels, device
        self.layout = ParameterLayout(program.words)
        results = [name for name in (program.output.rows, program.output.text) if name]
        names = [*(name for launch in program.launches for name in launch.buffers), *results]
        own = dict.fromkeys(program.scratch if isinstance(name, Builtin) else name for name in names)
        self.working = [name for name in own if isinstance(name, WorkBuffer)]
        self.columns = [name for name in own if isinstance(name, ColumnBuffer)]
        ordered: list[BufferName] = [*self.working, *self.columns]
        self.slots = {name: slot for slot, name in enumerate(ordered, PARAMETERS + 1)}
        self._peaks, self._resizing = dict.fromkeys(program.capacities, 0), threading.Lock()
        self.results = [self.slots[name] for name in results]
        self.sizing = self.sized({capacity: capacity.initial for capacity in program.capacities})  # of the next run

    def learn(self, status: Sequence[int]) -> None:
        """Sizes the buffers of later runs by the most that any has used."""
        sizes = {}
        with self._resizing:
            for capacity, peak in self._peaks.items():
                if (used := status[capacity.counter]) > peak:
                    self._peaks[capacity] = used
                    wanted = max(power_of_two(used * _HEADROOM[capacity.unit]), min(capacity.initial, _LEAST_SIZE))
                    sizes[capacity] = min(wanted, capacity.limit)
            if sizes:
                self.sizing = self.sized({**self.sizing.sizes, **sizes})

    def sized(self, sizes: Mapping[Capacity, int]) -> Sizing:
        def items_of(size: Size) -> int:
            return size if isinstance(size, int) else sizes[size]

        program, commands = self.program, {}
        for number, (launch, kernel) in enumerate(zip(program.launches, self._kernels, strict=True)):
            if (size := items_of(launch.size)) in launch.needed_at:
                items = min(-(-size // launch.items_per_work_item), program.most_work_items)
                own = (self.slots[program.scratch if isinstance(name, Builtin) else name] for name in launch.buffers)
                groups, slots = max(-(-items // kernel.group_size), 1), (PARAMETERS, STATUS, *own)
                commands[number] = Command.of(kernel, groups, launch.block, slots, launch.passed_words)
        nbytes = {name: items_of(name.size) * name.item_bytes + PADDING for name in self.working}
        zeroed = [(self.slots[name], nbytes[name]) for name in self.working if name.zeroed]
        zeroing = self._device.zeroing([(STATUS, 8 * program.status_words), *zeroed])
        return Sizing(sizes, tuple(nbytes.values()), tuple(zeroing), tuple(commands.values()), tuple(commands))
