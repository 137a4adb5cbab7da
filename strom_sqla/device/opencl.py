"""pyopencl as `cl`, imported at first use: the import alone takes a third of a second."""

import atexit
import ctypes
import os
import threading
from importlib import import_module
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from strom_sqla.reasons import Cause

Owner = TypeVar("Owner")

POCL = "Portable Computing Language"
FORKED = Cause.FORKED(
    "OpenCL was in use before this process was forked, and does not survive a fork. "
    "Fork before the first accelerated statement, or start processes with `spawn`."
)


class _Deferred:
    used = False
    forked = False  # the drivers' threads and handles belong to a parent process, so a call would hang

    def __getattr__(self, name: str) -> Any:
        value = getattr(import_module("pyopencl"), name)
        setattr(self, name, value)
        self.used = True
        return value


cl: Any = _Deferred()
_owners: WeakValueDictionary[int, object] = WeakValueDictionary()


# A background thread that is inside the driver while the interpreter shuts down would crash it.
in_driver = threading.Lock()
atexit.register(in_driver.acquire, timeout=3)


def loader_function(name: str) -> Any:
    """One of the OpenCL loader's, to which pyopencl's library leads. None on Windows, where it does not."""
    return getattr(ctypes.CDLL(cl._cl.__file__), name, None)


def platforms() -> Any:
    """Starting a GPU's driver takes a second, for which pyopencl would keep the interpreter from all other threads."""
    if count := loader_function("clGetPlatformIDs"):
        with in_driver:
            count(0, None, ctypes.byref(ctypes.c_uint()))
    return cl.get_platforms()


def context_on(device: Any) -> Any:
    """That takes longer still. After a failure, pyopencl's own try gives the error."""
    if create := loader_function("clCreateContext"):
        create.restype = ctypes.c_void_p
        with in_driver:
            address = create(None, 1, ctypes.byref(ctypes.c_void_p(device.int_ptr)), None, None, None)
        if address:
            return cl.Context.from_int_ptr(address, retain=False)
    return cl.Context([device])


def note_owner(owner: Owner) -> Owner:
    """For whatever holds the driver's handles between statements."""
    _owners[id(owner)] = owner
    return owner


def _disown() -> None:
    """To release a handle is to call the driver, so a forked child keeps its parent's for good, even as it exits."""
    cl.forked = cl.used
    if cl.forked:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_owners.values())))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
