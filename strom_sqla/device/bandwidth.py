"""Measures how fast a device's kernels can read its memory."""

import time
from weakref import WeakKeyDictionary

from strom_sqla.codegen.target import Schedule
from strom_sqla.device.device import Device
from strom_sqla.device.queue import Queue

_BYTES = {Schedule.GPU: 512 << 20, Schedule.CPU: 128 << 20}  # several times the largest cache
_GROUP_SIZES = {Schedule.GPU: 256, Schedule.CPU: 1}
_SHARE_OF_FREE_MEMORY = 4
_GROUPS_PER_UNIT = 16
_ITEM_BYTES = 16
_TRIES = 3

_measured: WeakKeyDictionary[Device, float] = WeakKeyDictionary()


def bytes_per_second(device: Device) -> float:
    """The first call waits for a build. It may raise OutOfMemory."""
    if device not in _measured:
        traits, free = device.traits, device.memory.limit - device.memory.used
        kernel = device.programs.request("", ("bandwidth",), True, _GROUP_SIZES[traits.schedule]).kernel()
        nbytes = max(min(_BYTES[traits.schedule], traits.max_allocation, free // _SHARE_OF_FREE_MEMORY), 1 << 16)

        def measure(queue: Queue) -> float:
            buffer, times = device.memory.allocate_exact(nbytes), []
            queue.zero((buffer, nbytes))
            queue.seconds()
            for _ in range(_TRIES):
                queue.launch(kernel, traits.compute_units * _GROUPS_PER_UNIT, nbytes // _ITEM_BYTES, [buffer])
                times.append(sum(queue.seconds()))
            return nbytes / max(min(times), 1e-9)

        _measured[device] = device.run(measure, time.sleep, is_timed=True)
    return _measured[device]
