"""An engine's finished reports: kept, counted and logged."""

import logging
import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from strom_sqla import sql
from strom_sqla.reasons import Cause, Reason
from strom_sqla.router.reporting.presentation import printable
from strom_sqla.router.reporting.report import Entry, Report, ReportLog

_ROUTES = ("device", "split", "database")
_KEPT_REASONS = 256
_log = logging.getLogger("strom_sqla.statements")


class Counters(dict[str, float]):
    """Numbers by name. Printed, it is one line that says how acceleration is going."""

    costliest_reason: Reason | None = None  # the one for which queries have spent most time in the database

    def __str__(self) -> str:
        count = sum(self[f"{route}_statements"] for route in _ROUTES)
        line = f"{self['device_share']:.0%} of {count:,.0f} statements used the device"
        line += f", which saved about {self['saved_seconds']:,.1f} s." if self["saved_seconds"] else "."
        if reason := self.costliest_reason:
            line += f" {self['costliest_reason_seconds']:,.1f} s in the database: {reason} {reason.advice}"
        return printable(" ".join(line.split()))

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


@dataclass(slots=True)
class _Tally:
    statements: int = 0
    seconds: float = 0.0


class Journal(ReportLog):
    """Every statement passes here, key lookups too. So there is no lock: no thread switch falls within a `+=`."""

    __slots__ = ("_by_reason", "_by_route", "saved_seconds")

    def __init__(self) -> None:
        super().__init__()
        self._by_route = {route: _Tally() for route in _ROUTES}
        self._by_reason: dict[Reason, float] = {}  # the seconds of statements that the database ran
        self.saved_seconds = 0.0

    def append(self, entry: Entry) -> None:
        deque.append(self, entry)
        reasons: Sequence[Reason]
        if isinstance(entry, Report):
            route, text, reasons, seconds = entry.route, entry.sql, entry.reasons, entry.timings.get("total", 0.0)
        else:
            route, (text, reasons, seconds) = "database", entry
        tally = self._by_route[route]
        tally.statements += 1
        tally.seconds += seconds
        if route == "database" and reasons:
            reason, known = reasons[0], self._by_reason
            try:
                known[reason] += seconds
            except KeyError:
                known[reason] = seconds
                if len(known) > _KEPT_REASONS:
                    self._by_reason = dict(Counter(known).most_common(_KEPT_REASONS // 2))
        if _log.isEnabledFor(logging.DEBUG):
            why = printable(" ".join(reasons))
            _log.debug("%s in %.2f ms: %s%s", route, seconds * 1000, _masked(text), why and f" -- {why}")

    def counters(self) -> Counters:
        counts = Counters({f"{route}_statements": tally.statements for route, tally in self._by_route.items()})
        total = sum(counts.values())
        counts.update({f"{route}_seconds": tally.seconds for route, tally in self._by_route.items()})
        reasons = {r: seconds for r, seconds in dict(self._by_reason).items() if r.cause is not Cause.NOT_A_QUERY}
        counts.costliest_reason = max(reasons, key=reasons.__getitem__, default=None)
        counts["device_share"] = 1 - counts["database_statements"] / total if total else 0.0
        counts["saved_seconds"], counts["costliest_reason_seconds"] = (
            self.saved_seconds,
            max(reasons.values(), default=0.0),
        )
        return counts


def _masked(text: str) -> str:
    """A SELECT without its literals and comments. Of other statements, which may hold secrets anywhere, one word."""
    pieces = sql.fingerprint(text, None, sql.ParameterStyle.NATIVE).pieces
    if not pieces:
        return "".join(re.findall(r"\A\s*([A-Za-z]+)", text)) + " ..."
    closed, _, _ = "?".join(pieces).partition("'")  # A string that does not end is no literal, but may be a value.
    return printable(" ".join(closed.split()))
