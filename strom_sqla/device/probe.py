"""Runs a kernel on a device to see that it works. Some drivers list devices that build nothing."""

import numpy as np

from strom_sqla.device.device import Device
from strom_sqla.device.errors import DeviceError
from strom_sqla.device.loader import Kernel

GROUP_SIZE = 32
_GROUPS = 4
_DIVISOR = 3


def probe(device: Device, kernel: Kernel) -> None:
    """Launches `kernels/probe.cl`, and raises DeviceError if an answer is wrong."""
    items = np.arange(_GROUPS * kernel.group_size, dtype=np.int64)
    expected = {
        "doubles": items / _DIVISOR,
        "64-bit atomics": np.array([items.sum(), items.max()]) << 33,
        "atomics in local memory": np.full(len(items), kernel.group_size, np.uint32),
        "byte stores": items.astype(np.uint8),
    }
    buffers = [device.allocate(answer.nbytes) for answer in expected.values()]
    whole = [(buffer, buffer.size) for buffer in buffers]
    device.zero(*whole)
    device.launch(kernel, _GROUPS, _DIVISOR, buffers)
    results = device.read(*whole)
    for (feature, answer), result in zip(expected.items(), results, strict=True):
        if result.tobytes() != answer.tobytes():
            raise DeviceError(f"Its {feature} gave a wrong answer.")
