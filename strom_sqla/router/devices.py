"""An engine's device, opened at first need."""

import warnings

from strom_sqla import device
from strom_sqla.errors import Declined
from strom_sqla.options import Options


class ChosenDevice:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._choice: device.DeviceChoice | None = None  # its memory limit holds while it is kept
        self._device: device.Device | None = None
        self._absence: str | None = None

    def open(self) -> device.Device:
        """Raises Declined where there is none, and warns the first time."""
        self.decline_if_absent()
        if self._device is None:
            options = self._options
            self._choice = device.DeviceChoice(
                platform=options.platform,
                devices=options.devices,
                device_types=options.device_types,
                cache_dir=options.cache_dir,
                program_cache_limit=options.program_cache_limit,
                memory_limit=options.memory_limit,
            )
            try:
                self._device = device.open_device(self._choice)
            except device.NoDeviceError as error:
                self._absence = str(error)
                warnings.warn(f"strom_sqla sends every statement to the database. {error}", stacklevel=2)
                raise Declined(self._absence) from None
        return self._device

    def decline_if_absent(self) -> None:
        if self._absence is not None:
            raise Declined(self._absence)

    def release(self) -> None:
        self._device = self._choice = None
