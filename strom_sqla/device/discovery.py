"""Lists the machine's OpenCL devices, and judges them by what they declare."""

import re
from dataclasses import dataclass
from typing import Any

from strom_sqla.device.choice import DeviceChoice
from strom_sqla.device.opencl import cl, platforms

_EXTENSIONS = {
    "cl_khr_fp64": "doubles",
    "cl_khr_byte_addressable_store": "byte-addressable stores",
    "cl_khr_int64_base_atomics": "64-bit atomics",
    "cl_khr_int64_extended_atomics": "64-bit atomic minima and maxima",
    "cl_khr_local_int32_base_atomics": "32-bit atomics in local memory",
}
# Roughly how many rows a compute unit works on in one cycle.
_LANES = {"gpu": 64, "accelerator": 16, "cpu": 2}


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    platform: str
    platform_index: int
    name: str
    index: int  # within the platform
    type: str  # "gpu", "cpu" or "accelerator"
    driver: str
    compute_units: int
    memory: int  # bytes
    score: int
    reason: str | None  # why it was turned down

    @property
    def usable(self) -> bool:
        return self.reason is None

    def fits(self, choice: DeviceChoice) -> bool:
        return (
            (choice.platform is None or _names(choice.platform, self.platform_index, self.platform))
            and (not choice.devices or any(_names(wish, self.index, self.name) for wish in choice.devices))
            and (not choice.device_types or not {"any", self.type}.isdisjoint(choice.device_types))
        )


def _names(wish: int | str, index: int, name: str) -> bool:
    text = str(wish).strip()
    return int(text) == index if text.isdecimal() else text.casefold() in name.casefold()


def discover() -> dict[DeviceInfo, Any]:
    """Returns every device with its OpenCL handle, the best first."""
    found = {
        describe(handle, platform_index, index): handle
        for platform_index, platform in enumerate(_or_nothing(platforms))
        for index, handle in enumerate(_or_nothing(platform.get_devices))
    }
    return dict(sorted(found.items(), key=lambda item: -item[0].score))


def _or_nothing(listing: Any) -> list[Any]:
    try:
        return list(listing())
    except cl.Error:  # OpenCL reports an empty list as an error
        return []


def describe(handle: Any, platform_index: int, index: int) -> DeviceInfo:
    kind = "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "accelerator"
    score = handle.max_compute_units * max(handle.max_clock_frequency, 1) * _LANES[kind]
    if kind == "gpu" and handle.host_unified_memory:
        score //= 8  # an integrated GPU scans no faster than the host's memory delivers
    lacks = _lacks(handle)
    return DeviceInfo(
        platform=handle.platform.name.strip(),
        platform_index=platform_index,
        name=handle.name.strip(),
        index=index,
        type=kind,
        driver=f"{handle.driver_version} ({handle.platform.version})",
        compute_units=handle.max_compute_units,
        memory=handle.global_mem_size,
        score=score,
        reason=f"It lacks {', '.join(lacks)}." if lacks else None,
    )


def _lacks(handle: Any) -> list[str]:
    extensions = handle.extensions.split()
    version = re.search(r"(\d+)\.(\d+)", handle.version)
    needs = {
        "a working driver": handle.available,
        "a compiler": handle.compiler_available,
        "OpenCL 1.2": version is not None and (int(version[1]), int(version[2])) >= (1, 2),
        "little-endian byte order": handle.endian_little,
        **{feature: extension in extensions for extension, feature in _EXTENSIONS.items()},
    }
    return [feature for feature, present in needs.items() if not present]
