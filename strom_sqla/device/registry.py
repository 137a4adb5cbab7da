"""The process's devices: chooses one, opens it at first use, and remembers which ones failed."""

import os
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from strom_sqla.codegen.target import Schedule
from strom_sqla.device import probe
from strom_sqla.device.choice import DeviceChoice
from strom_sqla.device.device import Device, Hardware
from strom_sqla.device.discovery import DeviceInfo, discover
from strom_sqla.device.disk_cache import DiskCache
from strom_sqla.device.errors import DeviceError, NoDeviceError
from strom_sqla.device.loader import Loader
from strom_sqla.device.opencl import FORKED, cl
from strom_sqla.device.programs import ProgramCache
from strom_sqla.errors import Declined

_PROGRAM_CACHE_LIMIT = 512 << 20
_ADVICE = (
    "Install your GPU's OpenCL driver, or PoCL to run on the CPU: "
    "`apt install pocl-opencl-icd` or `conda install -c conda-forge pocl binutils`."
)


class _Settings(NamedTuple):
    folder: Path
    limit: int
    schedule: Schedule | None


_lock = threading.Lock()
_hardware: dict[DeviceInfo, Hardware] = {}
_failures: dict[DeviceInfo, str] = {}


def open_device(choice: DeviceChoice) -> Device:
    """Returns the best working device that fits the choice, probing no more of them than it must.

    The choice's memory limit holds for as long as the caller keeps that object.
    """
    _require_own_drivers()
    settings = _settings(choice)
    with _lock:
        for info in _devices():
            if info.fits(choice) and _fault(info, settings) is None:
                device = _device(info, settings)
                if choice.memory_limit is not None:
                    device.memory.restrict(choice, choice.memory_limit)
                return device
        raise _no_device()


def require_candidate(choice: DeviceChoice) -> None:
    """Raises NoDeviceError if it is plain, without opening a device, that `open_device` would."""
    _require_own_drivers()
    if not any(info.fits(choice) and info.usable and info not in _failures for info in _devices()):
        raise _no_device()


def _no_device() -> NoDeviceError:
    verdicts = [
        f" {info.name} ({info.type} {info.index} of platform {info.platform_index}, {info.platform}): "
        + (info.reason or _failures.get(info) or "The options rule it out.")
        for info in _devices()
    ]
    is_narrowed = any(info.usable and info not in _failures for info in _devices())
    advice = "Check strom_platform, strom_devices and strom_device_types. " * is_narrowed + _ADVICE
    return NoDeviceError(f"No OpenCL device is usable.{''.join(verdicts)} {advice}")


def device_info(choice: DeviceChoice | None = None) -> list[DeviceInfo]:
    """Lists every OpenCL device, the best first, each with the reason if it was turned down. Probes them all.

    Of the choice, only the cache counts.
    """
    _require_own_drivers()
    settings = _settings(choice or DeviceChoice())
    with _lock:
        return [replace(info, reason=_fault(info, settings)) for info in _devices()]


def handle_of(info: DeviceInfo) -> Any:
    """pyopencl's own device."""
    place = info.platform_index, info.index
    return next(handle for each, handle in _devices().items() if (each.platform_index, each.index) == place)


def disk_cache(choice: DeviceChoice) -> DiskCache:
    """Loads no driver."""
    settings = _settings(choice)
    return DiskCache(settings.folder, settings.limit)


def _require_own_drivers() -> None:
    if cl.forked:
        raise NoDeviceError(FORKED)


def _settings(choice: DeviceChoice) -> _Settings:
    folder = Path(choice.cache_dir or user_cache_path("strom-sqla")).expanduser().absolute() / "programs"
    limit = _PROGRAM_CACHE_LIMIT if choice.program_cache_limit is None else choice.program_cache_limit
    name = os.environ.get("STROM_SCHEDULE", "").strip().lower()
    if name not in ("", "gpu", "cpu"):
        raise NoDeviceError(f"STROM_SCHEDULE takes 'gpu' or 'cpu', not {name!r}.")
    return _Settings(folder, limit, choice.schedule or (Schedule(name) if name else None))


@cache
def _devices() -> dict[DeviceInfo, Any]:
    try:
        return discover()
    except ImportError as error:
        raise NoDeviceError(f"OpenCL could not be loaded: {error}. {_ADVICE}") from None


def _fault(info: DeviceInfo, settings: _Settings) -> str | None:
    """Says why a device cannot be used, opening and probing it the first time."""
    if info.usable and info not in _hardware and info not in _failures:
        if info.platform == "Portable Computing Language":
            # PoCL's binaries hold code for any work-group size. By default it would compile each kernel a second
            # time, for one size, in this process and at the first launch.
            os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
        try:
            loader = Loader(info, cl.Context([_devices()[info]]), DiskCache(settings.folder, settings.limit))
            programs = ProgramCache(loader, settings.limit)
            build = programs.request("", ("probe",), True, probe.GROUP_SIZE)
            hardware = Hardware(info, loader)
            probe.probe(Device(hardware, Schedule.GPU, programs), build.kernel())
            _hardware[info] = hardware
        except (cl.Error, DeviceError, Declined) as error:
            _failures[info] = f"It failed the probe kernel: {str(error).strip().rstrip('.')}."
    return info.reason or _failures.get(info)


def _device(info: DeviceInfo, settings: _Settings) -> Device:
    schedule = settings.schedule or (Schedule.CPU if info.type == "cpu" else Schedule.GPU)
    return _scheduled(info, schedule, _programs(info, settings.folder, settings.limit))


@cache
def _scheduled(info: DeviceInfo, schedule: Schedule, programs: ProgramCache) -> Device:
    return Device(_hardware[info], schedule, programs)


@cache
def _programs(info: DeviceInfo, folder: Path, limit: int) -> ProgramCache:
    return ProgramCache(Loader(info, _hardware[info].queue.context, DiskCache(folder, limit)), limit)
