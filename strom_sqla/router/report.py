"""The record of how a statement ran."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from strom_sqla.execution import DevicePart, KernelTime, OperatorRows

KEPT_REPORTS = 1000


@dataclass(slots=True)
class Report:
    """Holds the statement's text, but none of its parameters."""

    sql: str
    route: Literal["device", "split", "database"] = "database"
    reasons: list[str] = field(default_factory=list)  # why the database ran it, or finished it
    device: str | None = None  # the name of the device that ran it
    age: float = 0.0  # seconds, at most, since the columns were current. Only strom_max_staleness allows any.
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage, and their "total"
    operators: tuple[OperatorRows, ...] = ()  # each after those that feed it
    parts: tuple[DevicePart, ...] = ()  # of each device or worker, where it ran in pieces
    kernels: tuple[KernelTime, ...] = ()  # only from `explain`

    @property
    def advice(self) -> list[str]:
        """What the user could change, for each of the reasons."""
        from strom_sqla.router.advice import advice_for

        return [advice_for(reason) for reason in self.reasons]

    def __str__(self) -> str:
        from strom_sqla.router.presentation import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from strom_sqla.router.presentation import as_html

        return as_html(self)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def printable(text: str) -> str:
    """Escapes what a terminal would obey instead of showing."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


class ReportLog(deque[Report]):
    """The newest reports of an engine or of one connection. `append` and `list` are each atomic."""

    def __init__(self) -> None:
        super().__init__(maxlen=KEPT_REPORTS)
