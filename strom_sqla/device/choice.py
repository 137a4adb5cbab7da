"""A caller's wishes about which device to use, and how."""

import os
from dataclasses import dataclass
from typing import Self

from strom_sqla.codegen.target import Schedule
from strom_sqla.options import Options


@dataclass(frozen=True)
class DeviceChoice:
    """None leaves a matter open. A platform or a device is named by its index or by a part of its name."""

    platform: int | str | None = None
    devices: tuple[int | str, ...] | None = None  # indexes count within a platform
    device_types: tuple[str, ...] | None = None  # of "gpu", "cpu", "accelerator" and "any"
    cache_dir: str | os.PathLike[str] | None = None
    program_cache_limit: int | None = None  # bytes, in memory and again on disk
    memory_limit: int | float | None = None  # an int counts bytes, a float is a share of the device's memory
    schedule: Schedule | None = None  # by default $STROM_SCHEDULE, or else the one that suits the device

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(
            platform=options.platform,
            devices=options.devices,
            device_types=options.device_types,
            cache_dir=options.cache_dir,
            program_cache_limit=options.program_cache_limit,
            memory_limit=options.memory_limit,
        )
