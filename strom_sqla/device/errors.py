"""What can go wrong with a device."""

from strom_sqla.errors import Declined


class OutOfMemory(Declined):
    """Memory is short. Freeing some may help."""


class CompilerUnavailable(Declined):
    """No compiler process could reach the device. That says nothing of the program, so its build is tried again."""


class DeviceError(Exception):
    """A device or its compiler failed."""


class NoDeviceError(DeviceError):
    """No device is usable. The message says why, and what to install."""


class BuildError(DeviceError):
    """A program did not compile."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log
