"""How one database, in one version and under one session's settings, reads SQL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from strom_sqla.sql.call_site import Functions


@dataclass(frozen=True, eq=False)
class Rules:
    """Compared and hashed by identity. Each backend's `rules_for` gives one object for equal arguments."""

    version: tuple[int, int]
    functions: Functions
    time_zone: str
    default_collation: str | None  # None where text sorts by its bytes
    names_ignore_case: bool
    checked_floats: bool  # a float's overflow, underflow and division by zero are errors
    zero_divisor_gives_null: bool  # for % and //
    obstacles: tuple[str, ...] = ()  # reasons to decline every statement, such as a setting
