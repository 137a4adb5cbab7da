"""OpenCL devices: discovery, memory, queues and compiled programs. Knows no SQL.

Importing this package loads no driver. That happens in the first `open_device` or `device_info`.
"""

from strom_sqla.device.bandwidth import bytes_per_second
from strom_sqla.device.choice import DeviceChoice
from strom_sqla.device.device import Device
from strom_sqla.device.discovery import DeviceInfo
from strom_sqla.device.errors import (
    BuildError,
    CompilerUnavailable,
    DeviceError,
    DriverFault,
    NoDeviceError,
    OutOfMemory,
)
from strom_sqla.device.health import Health
from strom_sqla.device.memory.pool import Buffer
from strom_sqla.device.opencl import note_owner
from strom_sqla.device.programs.cache import Build, ProgramInfo
from strom_sqla.device.programs.loader import Kernel
from strom_sqla.device.queue import Command, Pause, Queue
from strom_sqla.device.registry import (
    device_info,
    is_forked,
    is_open,
    open_device,
    open_devices,
    peer_gpus,
    require_candidate,
)
