"""Turns source into a loaded kernel, by way of the disk cache or a compiler process."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from strom_sqla.device.discovery import DeviceInfo
from strom_sqla.device.errors import BuildError, CompilerUnavailable
from strom_sqla.device.opencl import FORKED, POCL, cl, in_driver, note_owner
from strom_sqla.device.programs import compiler
from strom_sqla.device.programs.disk_cache import BuildRecord, DiskCache
from strom_sqla.kernels import library_source

# Variables through which drivers take further options for every build.
_ADDED_OPTIONS = ("POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND")


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Kernel:
    handle: Any
    group_size: int
    size: int  # bytes of its binary
    from_disk: bool
    # PoCL 5 can abort the process if a launch overlaps a narrower one of the same program. So there each launch waits
    # for the last, whose event is kept here, and each device has programs of its own.
    last_launch: list[Any] | None = field(default=None, compare=False)


class Flavour(NamedTuple):
    """A way to build that no driver promises to take, so that a probe decides."""

    options: str = ""
    libraries: tuple[str, ...] = ()  # that come first
    # Such as sm_90, to build with NVIDIA's compiler libraries. Its OpenCL needs a context in each compiler process, and
    # compiles a binary again when it is loaded, one at a time.
    architecture: str = ""


PLAIN = Flavour()
WITH_PTX = Flavour(" -DSTROM_PTX")
WITH_OWN_BUILTINS = Flavour(" -D_OPENCL_H_", ("pocl_builtins",))


@dataclass(frozen=True, slots=True)
class Loader:
    device: DeviceInfo
    context: Any
    disk: DiskCache
    flavour: Flavour = PLAIN

    def load(self, source: str, optimize: bool, group_size: int, libraries: tuple[str, ...] = ()) -> Kernel:
        """Returns the kernel `run` of the libraries followed by the source. Waits for the compiler."""
        if cl.forked:
            raise BuildError(FORKED)
        options = "-cl-std=CL1.2" + " -cl-opt-disable" * (not optimize) + self.flavour.options
        if self.device.platform == POCL and self.device.index:
            options += f" -DSTROM_DEVICE={self.device.index}"
        text = library_source(self.flavour.libraries + libraries) + source
        added = " ".join(os.environ.get(name, "") for name in _ADDED_OPTIONS)
        identity = (self.device.platform, self.device.name, self.device.driver, options, added, text)
        key = sha256("\0".join((*identity, architecture := self.flavour.architecture)).encode()).hexdigest()
        if binary := self.disk.get(key):
            with suppress(CompilerUnavailable):  # a driver may refuse what it once made
                return self._from_binary(binary, options, group_size, from_disk=True)
        record = partial(BuildRecord, self.device.name, optimize, list(libraries), source)
        try:
            binary, log, seconds = compiler.current_pool().compile(self.device, text, options, architecture)
        except BuildError as error:
            self.disk.put(key, None, record(0.0, error.log))
            raise
        self.disk.put(key, binary, record(seconds, log))
        return self._from_binary(binary, options, group_size, from_disk=False)

    def _from_binary(self, binary: bytes, options: str, group_size: int, from_disk: bool) -> Kernel:
        with in_driver:
            try:
                (device,) = self.context.devices
                program = cl._cl._Program(self.context, [device], [binary])  # the public class warns of every log
                program._build(options.encode())
                handle = cl.Kernel(program, "run")
                kernel_limit = handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
                limit = min(group_size, kernel_limit, device.max_work_item_sizes[0])
            except cl.Error as error:
                raise CompilerUnavailable(f"The driver did not load a program: {error.routine} failed.") from None
        last_launch: list[Any] | None = [] if self.device.platform == POCL else None
        return note_owner(Kernel(handle, 1 << (limit.bit_length() - 1), len(binary), from_disk, last_launch))
