"""The program of a compiler process: reads requests from its input, and writes binaries and logs to its output.

It runs as a script and imports nothing of the package, so that it starts quickly. Its arguments are its own folder,
the seconds for which it waits for a request, and whether it leaves busy cores alone.
"""

import ctypes
import os
import pickle
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any


@cache
def _context(platform_index: int, index: int, name: str) -> Any:
    import pyopencl

    device = pyopencl.get_platforms()[platform_index].get_devices()[index]
    if device.name.strip() != name:
        raise LookupError(f"The compiler process sees {device.name} in the place of {name}.")
    return pyopencl.Context([device])


def _compile(place: tuple[int, int, str] | str, source: str, options: str) -> tuple[bytes | None, str] | OSError:
    """A place is a device, or the architecture of one of NVIDIA's."""
    if isinstance(place, str):
        try:
            ptx, log = _translated(source, options, place)
            return _assembled(ptx, place) if ptx else None, log
        except (OSError, AttributeError) as error:
            return None, str(error)
    import pyopencl

    try:
        context = _context(*place)
        if not source:
            return b"", ""
        program = pyopencl._cl._Program(context, source)  # the public class adds a disk cache of its own
    except (pyopencl.Error, LookupError) as error:
        return OSError(str(error))
    try:
        program._build(options.encode())
        binary: bytes | None = bytes(program.get_info(pyopencl.program_info.BINARIES)[0])  # type: ignore[index]
        complaint = ""
    except pyopencl.Error as error:
        binary, complaint = None, f"{error}\n"
    return binary, f"{complaint}{program.get_build_info(context.devices[0], pyopencl.program_build_info.LOG)}".strip()


def _translated(source: str, options: str, architecture: str) -> tuple[bytes | None, str]:
    """Turns OpenCL C into NVIDIA's assembly text, with the library that its driver calls for that."""
    library, text = ctypes.CDLL("libnvidia-nvvm.so.4"), source.encode()
    options = f"{options.replace('-cl-std=', '-cl-nv-cstd=')} -cl-nv-arch {architecture} -nv-m64"
    sources = ctypes.byref(ctypes.c_char_p(text)), 1, ctypes.byref(ctypes.c_size_t(len(text)))
    log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
    status = library.NvCliCompileProgram(*sources, options.encode(), ctypes.byref(log), ctypes.byref(ptx))
    outcome = None if status else ptx.value, (log.value or b"").decode(errors="replace").strip()
    library.NvCliCompileLogFree(log)
    library.NvCliCompiledProgramFree(ptx)
    return outcome


def _assembled(ptx: bytes, architecture: str) -> bytes:
    """Turns that text into machine code, with the driver's PTX compiler."""
    library, handle, size = ctypes.CDLL("libnvidia-ptxjitcompiler.so.1"), ctypes.c_void_p(), ctypes.c_size_t()

    def call(step: str, *arguments: Any) -> None:
        if status := getattr(library, f"nvPTXCompiler{step}")(*arguments):
            raise OSError(f"nvPTXCompiler{step} failed with status {status}.")

    call("Create", ctypes.byref(handle), ctypes.c_size_t(len(ptx)), ptx)
    try:
        call("Compile", handle, 1, (ctypes.c_char_p * 1)(f"--gpu-name={architecture}".encode()))
        call("GetCompiledProgramSize", handle, ctypes.byref(size))
        call("GetCompiledProgram", handle, code := ctypes.create_string_buffer(size.value))
    finally:
        call("Destroy", ctypes.byref(handle))
    return code.raw


@contextmanager
def _ending_with_the_parent() -> Iterator[None]:
    """A driver may hold the interpreter's lock for a whole build, so the system ends us if our input closes."""
    if os.name != "posix":
        yield
        return
    import fcntl

    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())  # the process group, with any linker in it
    fcntl.fcntl(0, fcntl.F_SETFL, (flags := fcntl.fcntl(0, fcntl.F_GETFL)) | os.O_ASYNC)
    try:
        yield
    finally:
        fcntl.fcntl(0, fcntl.F_SETFL, flags)


def _end(status: int = 0) -> None:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(status)


def _serve(idle_seconds: float, is_humble: bool) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    if is_humble and sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    try:
        while True:
            (idle := threading.Timer(idle_seconds, _end)).start()
            request = pickle.load(sys.stdin.buffer)
            idle.cancel()
            with _ending_with_the_parent():
                answer = _compile(*request)
            pickle.dump(answer, answers)
            answers.flush()
    finally:
        _end(int(not isinstance(sys.exception(), EOFError)))


if __name__ == "__main__":
    _serve(float(sys.argv[2]), bool(sys.argv[3]))
