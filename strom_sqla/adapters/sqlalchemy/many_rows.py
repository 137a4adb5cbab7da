"""Holds off Python's garbage collector while SQLAlchemy makes all the rows of a large result.

New rows are no garbage, but each 700 set off a collection, and those that survive soon set off one of the whole heap.
"""

import gc
import os
from collections.abc import Sequence
from typing import Any

from sqlalchemy.engine import CursorResult, Row

MANY_ROWS = 2000


class _ManyRows(CursorResult[Any]):
    __slots__ = ()
    has_paused = False

    def fetchall(self) -> Sequence[Row[Any]]:
        if not gc.isenabled():
            return super().fetchall()
        try:
            _ManyRows.has_paused = True
            gc.disable()
            return super().fetchall()
        finally:
            gc.enable()
            _ManyRows.has_paused = False

    all = fetchall


def expect_many_rows(context: Any) -> None:
    """SQLAlchemy has no way to choose the class of a statement's result."""

    def set_up_result() -> Any:
        del context._setup_result_proxy
        result = context._setup_result_proxy()
        result.__class__ = _ManyRows
        return result

    context._setup_result_proxy = set_up_result


def _resume_in_child() -> None:
    if _ManyRows.has_paused:
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
