"""The record of how a statement ran."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from strom_sqla.reasons import Reason
from strom_sqla.router.reporting.presentation import Section, as_markup, one_line, operator_tree, printable, shortened

if TYPE_CHECKING:
    from strom_sqla.execution import DevicePart, KernelTime, OperatorRows

KEPT_REPORTS = 1000
_COLOURS = {"device": "#1a7f37", "split": "#9a6700", "database": "#57606a"}


@dataclass(slots=True)
class Report:
    """Holds the statement's text, but none of its parameters."""

    sql: str
    route: Literal["device", "split", "database"] = "database"
    reasons: list[Reason] = field(default_factory=list)  # why the database ran it, or finished it
    device: str | None = None  # the name of the device that ran it
    age: float = 0.0  # seconds, at most, since the columns were current. Only strom_max_staleness allows any.
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage, and their "total"
    operators: tuple[OperatorRows, ...] = ()  # each after those that feed it
    parts: tuple[DevicePart, ...] = ()  # of each device or worker, where it ran in pieces
    kernels: tuple[KernelTime, ...] = ()  # only from `explain`
    computed: tuple[str, ...] = ()  # the expressions whose values the database worked out during a load

    @property
    def advice(self) -> list[str]:
        """What the user could change, for each of the reasons."""
        return [reason.advice for reason in self.reasons]

    @classmethod
    def of(cls, entry: Entry) -> Report:
        if isinstance(entry, Report):
            return entry
        sql, reasons, seconds = entry
        return cls(sql, reasons=list(reasons), timings={"database": seconds, "total": seconds})

    def fall_back(self, reasons: Iterable[Reason]) -> None:
        self.age, self.parts, self.kernels, self.operators, self.computed = 0.0, (), (), (), ()
        self.route, self.reasons, self.device = "database", list(reasons), None

    def __str__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def as_text(self, sections: Sequence[Section] = ()) -> str:
        lines = [shortened(self.sql), f"route: {self.route}" + (f" ({self.device})" if self.device else "")]
        for reasons, advice in self._advised():
            lines += [*(f"  - {reason}" for reason in reasons), f"    {advice}"]
        lines += [f"{name}: {value}" for name, value in self._facts()]
        lines += [f"  {line}" for line in operator_tree(self.operators)]
        return printable("\n\n".join(["\n".join(lines), *(f"{title}:\n{text}" for title, text, _ in sections)]))

    def as_html(self, sections: Sequence[Section] = ()) -> str:
        badge = f"background:{_COLOURS[self.route]};color:#fff;border-radius:4px;padding:1px 7px"
        parts = [
            f'<p><strong style="{badge}">{self.route}</strong> {as_markup(self.device or "")}</p>',
            f'<pre style="white-space:pre-wrap">{as_markup(shortened(self.sql))}</pre>',
        ]
        for reasons, advice in self._advised():
            items = "".join(f"<li>{as_markup(reason)}</li>" for reason in reasons)
            parts.append(f'<ul>{items}<li style="list-style:none"><em>{as_markup(advice)}</em></li></ul>')
        parts += [f"<p><strong>{name}</strong> {as_markup(value)}</p>" for name, value in self._facts()]
        if self.operators:
            sections = [Section("Rows", "\n".join(operator_tree(self.operators))), *sections]
        for title, text, is_detail in sections:
            opening = "<details>" if is_detail else "<details open>"
            parts.append(
                f'{opening}<summary>{as_markup(title)}</summary><pre style="overflow-x:auto">{as_markup(text)}</pre>'
            )
            parts.append("</details>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'  # `$1 AND $2` is no formula.

    def _advised(self) -> list[tuple[list[str], str]]:
        """Reasons that share their advice stand together."""
        groups: dict[str, list[str]] = {}
        for reason, advice in zip(self.reasons, self.advice, strict=True):
            groups.setdefault(advice, []).append(one_line(reason))
        return [(reasons, advice) for advice, reasons in groups.items()]

    def _facts(self) -> Iterator[tuple[str, str]]:
        if self.age:
            yield "age", f"{self.age:.2f} s"
        if self.computed:
            yield "computed columns", one_line(", ".join(self.computed))
        stages = {stage: f"{seconds * 1000:,.2f} ms" for stage, seconds in self.timings.items()}
        total = stages.pop("total", None)
        parts = ", ".join(f"{stage} {time}" for stage, time in stages.items())
        if total or parts:
            yield "time", f"{total} ({parts})" if total and parts else total or parts
        for part in self.parts:
            pieces = f"{part.pieces:,} piece{'s' * (part.pieces != 1)}"
            taken = f", {part.exchanged_bytes:,} bytes from other workers" * bool(part.exchanged_bytes)
            yield "part", f"{part.device}: {part.rows:,} rows in {pieces}, {part.seconds * 1000:,.2f} ms{taken}"
        for name in dict.fromkeys(kernel.name for kernel in self.kernels):
            runs = [kernel for kernel in self.kernels if kernel.name == name]
            seconds, floor = sum(run.seconds for run in runs), sum(run.floor for run in runs)
            launches = f" in {len(runs)} launches" * (len(runs) > 1)
            yield name, f"{seconds * 1000:,.3f} ms{launches}, floor {floor * 1000:,.3f} ms"


# The text, reasons and seconds of a statement that did not pass the router. Its report is made only if it is read.
Bypass: TypeAlias = tuple[str, tuple[Reason, ...], float]
Entry: TypeAlias = Report | Bypass


class ReportLog(deque[Entry]):
    """The newest reports of an engine or of one connection. `append` and `list` are each atomic."""

    def __init__(self) -> None:
        super().__init__(maxlen=KEPT_REPORTS)
