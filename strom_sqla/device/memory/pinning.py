"""Host memory that a device can read and write directly, which is several times faster than pageable memory."""

from ctypes import CFUNCTYPE, c_char_p, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from strom_sqla.device.opencl import cl, loader_function, note_owner

Bytes: TypeAlias = NDArray[np.uint8]

_LOCATION_HOST = 1  # a flag of cl_nv_create_buffer


def pinned(queue: Any, size: int) -> Bytes:
    """On NVIDIA's driver the standard way also takes as much of the device's memory, and its own way takes none."""
    flags, create = cl.mem_flags.READ_WRITE, _nvidias_way(queue.device)
    if create and (handle := create(queue.context.int_ptr, flags, _LOCATION_HOST, size, None, None)):
        buffer = cl.Buffer.from_int_ptr(handle, retain=False)
    else:
        buffer = cl.Buffer(queue.context, flags | cl.mem_flags.ALLOC_HOST_PTR, size)
    array, _ = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, size, np.uint8)
    return note_owner(cast(Bytes, array))


@cache
def _nvidias_way(device: Any) -> Any:
    """pyopencl does not wrap it."""
    if "cl_nv_create_buffer" not in device.extensions.split():
        return None
    if (find := loader_function("clGetExtensionFunctionAddressForPlatform")) is None:
        return None
    find.restype, find.argtypes = c_void_p, (c_void_p, c_char_p)
    address = find(device.platform.int_ptr, b"clCreateBufferNV")
    return address and CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_uint64, c_size_t, c_void_p, c_void_p)(address)
