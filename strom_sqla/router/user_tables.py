"""Tells a query over the user's data from `SELECT 1` and from the catalog queries that tools send."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from strom_sqla.router.tokens import tokenize

_SYSTEM_SCHEMAS = ("pg_catalog", "information_schema", "system")
_SYSTEM_TABLE = re.compile(r"(pg|duckdb|sqlite|pragma)_\w+")
_FILE_FUNCTION = re.compile(r"read_\w+|\w+_scan")
_AFTER_FROM = frozenset(
    {"select", "values", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch", "for"}
)


def reads_user_tables(sql: str) -> bool:
    """Goes by the text, so that it also answers for statements that the front end cannot read."""
    words = [token.word for token in tokenize(sql)] + [""] * 2
    defined = set(_common_tables(words))
    for at in _sources(words):
        name = [words[at].strip('"')]
        while words[at + 1] == "." and len(name) < 3 and at + 3 < len(words):
            at += 2
            name.append(words[at].strip('"'))
        if words[at + 1] == "(":
            if _FILE_FUNCTION.fullmatch(name[-1]):
                return True
        elif len(name) == 1:
            if name[0] not in defined and not _SYSTEM_TABLE.fullmatch(name[0]):
                return True
        elif not any(part in _SYSTEM_SCHEMAS for part in name[:-1]):
            return True
    return False


@dataclass(slots=True)
class _Brackets:
    is_query: bool  # as against the arguments of EXTRACT or TRIM, where FROM means something else
    in_from: bool


def _sources(words: Sequence[str]) -> Iterator[int]:
    """Where each item of each FROM clause starts."""
    stack = [_Brackets(is_query=True, in_from=False)]
    expected = False
    for at, word in enumerate(words):
        inside = stack[-1]
        if word in ("(", "["):
            stack.append(_Brackets(words[at + 1] in ("select", "with", "from", "table"), in_from=expected))
        elif word in (")", "]"):
            stack = stack[:-1] or stack
            expected = False
        elif word in _AFTER_FROM or (word == "with" and expected):
            inside.in_from = expected = False
        elif word in ("from", "table") and inside.is_query and words[at - 1] != "distinct":
            inside.in_from = expected = True
        elif word in ("join", ",") and inside.in_from:
            expected = True
        elif expected and word and word not in ("lateral", "only"):
            expected = False
            yield at


def _common_tables(words: Sequence[str]) -> Iterator[str]:
    """The names that WITH defines, unless its body reads a table of the same name."""
    is_recursive = "recursive" in words
    for at, word in enumerate(words):
        if word == "as" and words[at + 1] in ("(", "materialized", "not"):
            start = at - 1
            if words[start] == ")":
                start = next((i for i in range(start, 0, -1) if words[i] == "("), start) - 1
            if is_recursive or words[start] not in _body(words, at):
                yield words[start].strip('"')


def _body(words: Sequence[str], start: int) -> Iterator[str]:
    depth = 0
    for at in range(start, len(words)):
        depth += (words[at] == "(") - (words[at] == ")")
        if words[at] == ")" and depth <= 0:
            return
        yield words[at]
