"""Why a kernel gives up. `kernels/types.cl` has the same list."""

from enum import IntEnum


class Fault(IntEnum):
    SCRATCH_FULL = 1
    CANNOT_HOLD = 2
    TOO_MANY_ROWS = 3
    INVALID_ARGUMENT = 4
    OVERFLOW = 5
    DIVISION_BY_ZERO = 6

    @property
    def statement(self) -> str:
        return f"kern_fail(cx, FAULT_{self.name});"
