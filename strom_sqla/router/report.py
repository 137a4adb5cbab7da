"""The record of how a statement ran."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from strom_sqla.execution import OperatorRows

KEPT_REPORTS = 1000
_SHOWN_CHARACTERS = 200


@dataclass(slots=True)
class Report:
    """Holds the statement's text, but none of its parameters."""

    sql: str
    route: Literal["device", "split", "database"] = "database"
    reasons: list[str] = field(default_factory=list)  # why the database ran it, or finished it
    device: str | None = None  # the name of the device that ran it
    age: float = 0.0  # seconds, at most, since the columns were current. Only strom_max_staleness allows any.
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage, and their "total"
    operators: tuple[OperatorRows, ...] = ()

    def __str__(self) -> str:
        sql = " ".join(self.sql.split())
        times = ", ".join(f"{stage} {seconds * 1000:.2f} ms" for stage, seconds in self.timings.items())
        lines = [
            sql if len(sql) <= _SHOWN_CHARACTERS else sql[:_SHOWN_CHARACTERS] + " ...",
            f"route: {self.route}" + (f" ({self.device})" if self.device else ""),
            *(f"  - {reason}" for reason in self.reasons),
            *([f"age: {self.age:.2f} s"] if self.age else []),
            *([f"time: {times}"] if times else []),
            *(f"  {operator.name}: {operator.rows_in:,} -> {operator.rows_out:,} rows" for operator in self.operators),
        ]
        return printable("\n".join(lines))


def printable(text: str) -> str:
    """Escapes what a terminal would obey instead of showing."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


class ReportLog(deque[Report]):
    """The newest reports of an engine or of one connection. `append` and `list` are each atomic."""

    def __init__(self) -> None:
        super().__init__(maxlen=KEPT_REPORTS)
