"""Reports and explanations for people: as text, and as HTML for a notebook. The user's text stays text in both."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from strom_sqla.router.report import Report, printable

if TYPE_CHECKING:
    from strom_sqla.execution import OperatorRows

_SHOWN_CHARACTERS = 200
_COLOURS = {"device": "#1a7f37", "split": "#9a6700", "database": "#57606a"}
_PASSWORD = re.compile(
    r"""((?:\b|_)(?:password|secret|secret_access_key|token)\s*=?\s*)E?'(?:[^']|'')*'?
    | ((?:\b|_)(?:password|sslpassword|token)=)[^\s&']+
    | (://[^\s:/@']*:)[^\s']+(?=@)""",
    re.IGNORECASE | re.VERBOSE,
)


class Section(NamedTuple):
    title: str
    text: str
    is_detail: bool = False  # A notebook shows it folded, and the command on request.


def without_passwords(text: str) -> str:
    """Hides them in SQL, URLs and connection strings."""
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2] or match[3]}***", text)


def as_text(report: Report, sections: Sequence[Section] = ()) -> str:
    lines = [_statement(report), f"route: {report.route}" + (f" ({report.device})" if report.device else "")]
    for reasons, advice in _advised(report):
        lines += [*(f"  - {reason}" for reason in reasons), f"    {advice}"]
    lines += [f"{name}: {value}" for name, value in _facts(report)]
    lines += [f"  {line}" for line in _tree(report.operators)]
    return printable("\n\n".join(["\n".join(lines), *(f"{title}:\n{text}" for title, text, _ in sections)]))


def as_html(report: Report, sections: Sequence[Section] = ()) -> str:
    badge = f"background:{_COLOURS[report.route]};color:#fff;border-radius:4px;padding:1px 7px"
    parts = [
        f'<p><strong style="{badge}">{report.route}</strong> {_html(report.device or "")}</p>',
        f'<pre style="white-space:pre-wrap">{_html(_statement(report))}</pre>',
    ]
    for reasons, advice in _advised(report):
        items = "".join(f"<li>{_html(reason)}</li>" for reason in reasons)
        parts.append(f'<ul>{items}<li style="list-style:none"><em>{_html(advice)}</em></li></ul>')
    parts += [f"<p><strong>{name}</strong> {_html(value)}</p>" for name, value in _facts(report)]
    if report.operators:
        sections = [Section("Rows", "\n".join(_tree(report.operators))), *sections]
    for title, text, is_detail in sections:
        opening = "<details>" if is_detail else "<details open>"
        parts.append(f'{opening}<summary>{_html(title)}</summary><pre style="overflow-x:auto">{_html(text)}</pre>')
        parts.append("</details>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'  # `$1 AND $2` is no formula.


def row_counts(operator: OperatorRows) -> str:
    return f"{operator.rows_in:,} -> {operator.rows_out:,} rows"


def _html(text: str) -> str:
    return escape(printable(text))


def _line(text: str) -> str:
    return " ".join(text.split())


def _statement(report: Report) -> str:
    sql = _line(without_passwords(report.sql))
    return sql if len(sql) <= _SHOWN_CHARACTERS else sql[:_SHOWN_CHARACTERS] + " ..."


def _advised(report: Report) -> list[tuple[list[str], str]]:
    """Reasons that share their advice stand together."""
    groups: dict[str, list[str]] = {}
    for reason, advice in zip(report.reasons, report.advice, strict=True):
        groups.setdefault(advice, []).append(_line(reason))
    return [(reasons, advice) for advice, reasons in groups.items()]


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    if report.age:
        yield "age", f"{report.age:.2f} s"
    stages = {stage: f"{seconds * 1000:,.2f} ms" for stage, seconds in report.timings.items()}
    total = stages.pop("total", None)
    parts = ", ".join(f"{stage} {time}" for stage, time in stages.items())
    if total or parts:
        yield "time", f"{total} ({parts})" if total and parts else total or parts
    for part in report.parts:
        pieces = f"{part.pieces:,} piece{'s' * (part.pieces != 1)}"
        yield "part", f"{part.device}: {part.rows:,} rows in {pieces}, {part.seconds * 1000:,.2f} ms"
    for name in dict.fromkeys(kernel.name for kernel in report.kernels):
        runs = [kernel for kernel in report.kernels if kernel.name == name]
        seconds, floor = sum(run.seconds for run in runs), sum(run.floor for run in runs)
        launches = f" in {len(runs)} launches" * (len(runs) > 1)
        yield name, f"{seconds * 1000:,.3f} ms{launches}, floor {floor * 1000:,.3f} ms"


def _tree(operators: Sequence[OperatorRows]) -> list[str]:
    """Each operator above those that feed it. A join's probe side comes first, as in a plan."""

    def roots(start: int, end: int) -> Iterator[int]:
        while end > start:
            yield end - 1
            end -= 1 + operators[end - 1].beneath

    def lines(at: int, first: str, rest: str) -> Iterator[str]:
        yield f"{first}{_line(operators[at].name)}: {row_counts(operators[at])}"
        start = at - operators[at].beneath
        for child in roots(start, at):
            branch, trunk = ("└─ ", "   ") if child - operators[child].beneath == start else ("├─ ", "│  ")
            yield from lines(child, rest + branch, rest + trunk)

    return [line for root in roots(0, len(operators)) for line in lines(root, "", "")]
