"""What can go wrong with a device."""

from strom_sqla.errors import Passing


class OutOfMemory(Passing):
    """Memory is short. Freeing some may help."""


class DriverFault(Passing):
    """An OpenCL call failed."""


class CompilerUnavailable(Passing):
    """The device was out of reach. That says nothing of the program, so its build is tried again."""


class DeviceError(Exception):
    """A device or its compiler failed."""


class NoDeviceError(DeviceError):
    """No device is usable. The message says why, and what to install."""


class BuildError(DeviceError):
    """A program did not compile."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log
