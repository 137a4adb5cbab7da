"""Splits any SQL text into tokens, whether or not the front end can parse it."""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>--[^\r\n]*|/\*.*?(?:\*/|\Z))
    | [eE]'(?:[^'\\]++|\\.|'')*+'? | '(?:[^']++|'')*+'? | "(?:[^"]++|"")*+"?
    | \$(?P<tag>[^\W\d]\w*+|)\$.*?(?:\$(?P=tag)\$|\Z)
    | %% | %\(\w++\)s | %s | \$?\w++ | [^\s;]""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    word: str  # in lower case
    start: int
    end: int


def tokenize(sql: str) -> list[Token]:
    """Leaves out comments and semicolons."""
    return [Token(match[0].lower(), *match.span()) for match in _TOKEN.finditer(sql) if not match["comment"]]
