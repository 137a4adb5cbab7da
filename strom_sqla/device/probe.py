"""Runs a kernel on a device to see that it works. Some drivers list devices that build nothing."""

import struct
from typing import Any

import numpy as np

from strom_sqla.device.device import Device
from strom_sqla.device.errors import BuildError, CompilerUnavailable, DeviceError
from strom_sqla.device.programs.cache import Build
from strom_sqla.device.programs.loader import Kernel

GROUP_SIZE = 32
_GROUPS = 4
_DIVISOR = 3


def probe(device: Device, kernel: Kernel) -> frozenset[int]:
    """Launches `kernels/probe.cl`. Raises DeviceError if an answer is wrong.

    Returns the widths of the floats whose subnormal values the device flushes to zero.
    """
    items = np.arange(_GROUPS * kernel.group_size, dtype=np.int64)
    expected = {
        "doubles": items / _DIVISOR,
        "64-bit atomics": np.array([items.sum(), items.max()]) << 33,
        "atomics in local memory": np.full(len(items), kernel.group_size, np.uint32),
        "byte stores": items.astype(np.uint8),
    }
    buffers = [*(device.allocate(answer.nbytes) for answer in expected.values()), device.allocate(3)]
    whole = [(buffer, buffer.size) for buffer in buffers]
    device.zero(*whole)
    device.launch(kernel, _GROUPS, _DIVISOR, buffers)
    *results, (keeps_floats, keeps_doubles, has_nan) = device.read(*whole)
    for (feature, answer), result in zip(expected.items(), results, strict=True):
        if result.tobytes() != answer.tobytes():
            raise DeviceError(f"Its {feature} gave a wrong answer.")
    if not has_nan:
        raise DeviceError("Its compiler assumes that there is no NaN.")
    return frozenset(bits for bits, is_kept in ((32, keeps_floats), (64, keeps_doubles)) if not is_kept)


def ptx_architecture(handle: Any) -> str:
    """Empty unless the device may take our assembly. Atomic sums of doubles came with NVIDIA's compute capability 6."""
    if "cl_nv_device_attribute_query" not in handle.extensions.split() or handle.compute_capability_major_nv < 6:
        return ""
    return f"sm_{handle.compute_capability_major_nv}{handle.compute_capability_minor_nv}"


def takes_ptx(device: Device, build: Build) -> bool:
    """Whether `kernels/probe_ptx.cl` builds and gives the right answers. No driver promises to take inline assembly."""
    try:
        kernel = build.kernel()
    except (BuildError, CompilerUnavailable):
        return False
    device.zero(whole := (device.allocate(24), 24))
    device.launch(kernel, _GROUPS, 2, whole[:1])
    items = range(_GROUPS * kernel.group_size)
    counted = sum(item for item in items if item % 3)
    return device.read(whole)[0].tobytes() == struct.pack("<dQQ", sum(items) / 2, counted, counted**2)
