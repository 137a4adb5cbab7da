"""pyopencl as `cl`, imported at first use: the import alone takes a third of a second."""

import os
from importlib import import_module
from typing import Any

FORKED = (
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
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(cl, "forked", cl.used))
