"""The process's devices: chooses one, opens it at first use, and remembers which ones failed."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from strom_sqla.codegen.target import Schedule
from strom_sqla.device import probe
from strom_sqla.device.choice import DeviceChoice
from strom_sqla.device.device import Device, Hardware
from strom_sqla.device.discovery import DeviceInfo, discover
from strom_sqla.device.errors import BuildError, CompilerUnavailable, DeviceError, NoDeviceError
from strom_sqla.device.health import Health
from strom_sqla.device.opencl import FORKED, POCL, cl, context_on
from strom_sqla.device.programs import compiler
from strom_sqla.device.programs.cache import ProgramCache
from strom_sqla.device.programs.disk_cache import DiskCache
from strom_sqla.device.programs.loader import WITH_OWN_BUILTINS, WITH_PTX, Flavour, Loader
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


@dataclass
class _Opened:
    hardware: Hardware
    flavour: Flavour
    programs: dict[tuple[Path, int], ProgramCache] = field(default_factory=dict)
    devices: dict[tuple[Schedule, ProgramCache], Device] = field(default_factory=dict)


_lock = threading.Lock()
_opened: dict[DeviceInfo, _Opened] = {}
_health: defaultdict[DeviceInfo, Health] = defaultdict(Health)
_failures: dict[DeviceInfo, str] = {}  # of devices that were turned down for good


def open_device(choice: DeviceChoice) -> Device:
    """Returns the best working device that fits the choice, probing no more of them than it must.

    The choice's memory limit holds for as long as the caller keeps that object. A device that rests is Declined.
    """
    _require_own_drivers()
    settings = _settings(choice)
    with _lock:
        for info in _devices():
            if info.fits(choice) and _fault(info, settings) is None:
                return _restricted(_device(info, settings), choice)
            if info.fits(choice) and (resting := _health[info].reason):
                raise Declined(resting)
        raise _no_device()


def open_devices(choice: DeviceChoice) -> tuple[tuple[Device, ...], tuple[Health, ...]]:
    """The working devices that the choice names, or if it names none, the best; and the health of those that rest.

    With none that works, it raises as `open_device` does.
    """
    _require_own_drivers()
    settings = _settings(choice)
    with _lock:
        fitting = [info for info in _devices() if choice.devices and info.fits(choice)]
        # An index counts within a platform, so it would also name the first device of every other.
        good = (info.platform_index for info in fitting if _fault(info, settings) is None or _health[info].reason)
        platform = next(good, None)
        named = replace(choice, devices=tuple(wish for wish in choice.devices or () if not str(wish).isdecimal()))
        wanted = [info for info in fitting if info.platform_index == platform or (named.devices and info.fits(named))]
        working = [_restricted(_device(info, settings), choice) for info in wanted if _fault(info, settings) is None]
        resting = [_health[info] for info in wanted if _health[info].reason]
    return tuple(working or [open_device(choice)]), tuple(resting)


def is_open(choice: DeviceChoice) -> bool:
    """Whether `open_device` would return at once. Loads no driver."""
    fitting = (info for info, opened in list(_opened.items()) if opened.hardware.rests == _health[info].rests)
    return not cl.forked and not _lock.locked() and any(info.fits(choice) for info in fitting)


def _restricted(device: Device, choice: DeviceChoice) -> Device:
    if choice.memory_limit is not None:
        device.memory.restrict(choice, choice.memory_limit)
    return device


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


def device_info(choice: DeviceChoice | None = None, probes: bool = True) -> list[DeviceInfo]:
    """Lists every OpenCL device, the best first, each with the reason if it was turned down.

    Of the choice, only the cache counts.
    """
    _require_own_drivers()
    settings = _settings(choice or DeviceChoice())
    with _lock:
        return [replace(info, reason=_fault(info, settings)) if probes else info for info in _devices()]


def peer_gpus(choice: DeviceChoice) -> list[DeviceInfo]:
    """Returns the devices other than CPUs that the choice allows, of the best one's platform."""
    fitting = [info for info in device_info(choice, probes=False) if info.usable and info.fits(choice)]
    return [info for info in fitting if info.type != "cpu" and info.platform_index == fitting[0].platform_index]


def handle_of(info: DeviceInfo) -> Any:
    """pyopencl's own device."""
    place = info.platform_index, info.index
    return next(handle for each, handle in _devices().items() if (each.platform_index, each.index) == place)


def disk_cache(choice: DeviceChoice) -> DiskCache:
    """Loads no driver."""
    settings = _settings(choice)
    return DiskCache(settings.folder, settings.limit)


def is_forked() -> bool:
    """Whether the drivers belong to a parent process."""
    return bool(cl.forked)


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
    """Says why a device cannot be used. Opens and probes it the first time, and again after each rest."""
    health = _health[info]
    if info in _opened and _opened[info].hardware.rests != health.rests:
        del _opened[info]
    if info.usable and info not in _opened and info not in _failures and not health.reason:
        try:
            _opened[info] = _open(info, health, settings)
        except (cl.Error, DeviceError, Declined) as error:
            if health.rests:  # It has worked before, so it may again.
                health.rest()
            else:
                _failures[info] = f"It failed the probe kernel: {str(error).strip().rstrip('.')}."
    return info.reason or _failures.get(info) or health.reason


def _open(info: DeviceInfo, health: Health, settings: _Settings) -> _Opened:
    if info.platform == POCL:
        # PoCL's binaries hold code for any work-group size. By default it would compile each kernel a second time, for
        # one size, in this process and at the first launch.
        os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    disk, architecture = DiskCache(settings.folder, settings.limit), probe.ptx_architecture(_devices()[info])
    if disk.is_empty:
        compiler.current_pool().start(info, architecture)  # They get ready while our context is made.
    loader = Loader(info, context_on(_devices()[info]), disk)
    flavours = [WITH_OWN_BUILTINS] * (info.platform == POCL)
    flavours += [WITH_PTX._replace(architecture=architecture), WITH_PTX] * bool(architecture)
    for flavour in flavours:
        with suppress(cl.Error, DeviceError, BuildError, CompilerUnavailable):
            return _probed(replace(loader, flavour=flavour), health, settings)
    return _probed(loader, health, settings)


def _probed(loader: Loader, health: Health, settings: _Settings) -> _Opened:
    programs = ProgramCache(loader, settings.limit)
    build = programs.request("", ("probe",), True, probe.GROUP_SIZE)
    has_ptx = loader.flavour.options == WITH_PTX.options
    ptx_build = programs.request("", ("probe_ptx",), True, probe.GROUP_SIZE) if has_ptx else None
    device = Device(hardware := Hardware(loader.device, loader, health), Schedule.GPU, programs)
    hardware.flushed_bits |= probe.probe(device, build.kernel())
    if ptx_build and not probe.takes_ptx(device, ptx_build):
        raise DeviceError("Its inline assembly gave a wrong answer.")
    return _Opened(hardware, loader.flavour)


def _device(info: DeviceInfo, settings: _Settings) -> Device:
    opened, folder, limit = _opened[info], settings.folder, settings.limit
    if (folder, limit) not in opened.programs:
        loader = Loader(info, opened.hardware.context, DiskCache(folder, limit), opened.flavour)
        opened.programs[folder, limit] = ProgramCache(loader, limit)
    key = settings.schedule or (Schedule.CPU if info.type == "cpu" else Schedule.GPU), opened.programs[folder, limit]
    if key not in opened.devices:
        opened.devices[key] = Device(opened.hardware, *key)
    return opened.devices[key]
