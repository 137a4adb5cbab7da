"""Splits a statement into its shape and its literals. Every statement passes here, so nothing is parsed."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from strom_sqla.sql import literals
from strom_sqla.sql.limits import MAX_LENGTH
from strom_sqla.sql.literals import Form, Literal, ParameterStyle

_MAX_CACHED_LENGTH = 20_000
_COMMENT_NESTING = 8


class Placeholder(NamedTuple):
    key: int | str  # in the statement's parameters


class Statement(NamedTuple):
    shape: str  # the text without comments, with each literal's class in its place
    is_select: bool  # one statement, and a query
    literals: tuple[Literal, ...] = ()
    pieces: tuple[str, ...] = ()  # the text around the literals; one more than those
    reasons: tuple[str, ...] = ()  # why it cannot be read
    spellings: tuple[str | Placeholder, ...] = ()  # each literal as the database reads it


_NOT_A_SELECT = Statement("", False, reasons=("The statement is not a single SELECT.",))


def _declined(reason: str) -> Statement:
    return Statement(f"\0{reason}", True, reasons=(reason,))


def _comment_tail(depth: int) -> str:
    nested = f"|/{_comment_tail(depth - 1)}" if depth else ""
    return rf"\*(?:[^*/]++|\*(?!/)|/(?!\*){nested})*+\*/"


def _token_pattern(marks: str, placeholder: str) -> re.Pattern[str]:
    # Opening with one set of characters lets the regex engine skip quickly to where a token can start.
    return re.compile(
        rf"""([-/'"$.0-9{marks}](?:
              (?<=[0-9])(?<![\w$\x80-\U0010ffff].)[0-9]*+\.?[0-9]*+(?:[eE][-+][0-9])?\w*+
            | (?<=')(?: (?<=[eE]')(?<![\w$]..)(?:[^'\\]++|\\.|'')*+' | (?:[^']++|'')*+' )
            | (?<=\.)[0-9]++(?:[eE][-+][0-9])?\w*+
            | (?<=")(?:[^"]++|"")*+"
            | (?<=-)-[^\r\n]*+
            | (?<=/)(?:{_comment_tail(_COMMENT_NESTING)}|\*.*)
            | (?<=\$)(?<![\w$].)(?: (?P<tag>(?![0-9])\w*+)\$(?:.*?\$(?P=tag)\$|.*) | \w++ )
            | {placeholder}
        ))""",
        re.VERBOSE | re.DOTALL,
    )


_NATIVE_TOKENS = _token_pattern("?", r"(?<=\?)[0-9]*+")
_PERCENT_TOKENS = _token_pattern("%", r"(?<=%)(?:%|(?:\([^)]{0,200}+\))?[sbt]|)")
_PLAIN_TOKENS = _token_pattern("", "(?!)")
_QUERY_START = re.compile(
    rf"(?:[\s(;]++|--[^\r\n]*+|/{_comment_tail(_COMMENT_NESTING)})*+(?:select|from|values|table|(with))\b", re.I
)
_WRITES = re.compile(r"\b(?:insert\s|update\s[^()]{1,200}?\sset\b|delete\s+from\b|merge\s+into\b)", re.I)
_ESCAPE_PREFIX = re.compile(r"(?<![\w$])[eE]\Z")
_ESCAPES = {"\\\\": "\\", "\\'": "'", "''": "'", "\\n": "\n", "\\t": "\t", "\\r": "\r"}


def read_statement(text: str, parameters: Any, style: ParameterStyle) -> Statement:
    """`parameters` is what the driver's `execute` gets: a sequence, a mapping, or None. Never raises."""
    read = _read_cached if len(text) <= _MAX_CACHED_LENGTH else _read
    statement, placeholders = read(text, not style.has_percents, parameters is not None)
    if not statement.is_select or statement.reasons or not (placeholders or parameters):
        return statement
    keys = [key for key, _ in placeholders.values()]
    if not _supplies(parameters, keys, style):
        return _declined("The parameters do not match the statement's placeholders.")
    filled = list(statement.literals)
    codes = [statement.shape]
    for slot, (key, label) in placeholders.items():
        filled[slot] = literal = literals.parameter(parameters[key], style)
        codes.append(literal.code + label)
    return Statement("".join(codes), True, tuple(filled), statement.pieces, (), statement.spellings)


def outline(text: str, parameters: Any, style: ParameterStyle) -> Statement:
    """As `read_statement`, at less cost, but with no parameter's value or class filled in."""
    read = _read_cached if len(text) <= _MAX_CACHED_LENGTH else _read
    return read(text, not style.has_percents, parameters is not None)[0]


def split_script(script: str) -> list[tuple[int, str]]:
    """Each statement with its first line's number. Leaves out the commands of psql and DuckDB's shell between them."""

    def mask(token: re.Match[str]) -> str:
        return (" " if token[0].startswith(("--", "/*")) else token[0][0]) * len(token[0])

    statements, line, counted = [], 1, 0
    for found in re.finditer(r"(?:\s|[\\.][a-z].*)*+([^;]*)", _PLAIN_TOKENS.sub(mask, script)):
        if length := len(found[1].rstrip()):
            start = found.start(1)
            line, counted = line + script.count("\n", counted, start), start
            statements.append((line, script[start : start + length]))
    return statements


def _supplies(parameters: Any, keys: list[int | str], style: ParameterStyle) -> bool:
    if isinstance(parameters, Mapping):
        exact = not style.has_percents
        return all(key in parameters for key in keys) and not (exact and len(parameters) > len(set(keys)))
    return isinstance(parameters, Sequence) and set(keys) == set(range(len(parameters)))


_PLACEHOLDER = Literal("\0?\0", Form.BOUND, literals.string("").type, None)


def _read(text: str, native: bool, has_parameters: bool) -> tuple[Statement, dict[int, tuple[int | str, str]]]:
    """Also gives, by slot, each placeholder's key, and what tells it from the others in the shape."""
    start = _QUERY_START.match(text)
    if start is None:
        return _NOT_A_SELECT, {}
    if len(text) > MAX_LENGTH:
        return _declined(f"The statement is longer than {MAX_LENGTH:,} characters."), {}
    if "\0" in text:
        return _declined("The statement holds a NUL character."), {}
    percents = has_parameters and not native
    parts = (_NATIVE_TOKENS if native else _PERCENT_TOKENS if percents else _PLAIN_TOKENS).split(text)
    found: list[Literal] = []
    spellings: list[str | Placeholder] = []
    pieces = [parts[0]]
    placeholders: dict[int, tuple[int | str, str]] = {}
    first_uses: dict[int | str, int] = {}
    for token, tag, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        mark = token[0]
        if percents and "%" in token and (mark != "%" or token in ("%", "%%")):
            if "%" in token.replace("%%", ""):
                return _declined("A percent sign is neither doubled nor a placeholder."), {}
            token = token.replace("%%", "%")
        spelling: str | Placeholder = token
        if mark == "'":
            if pieces[-1][-1:] in "eE" and _ESCAPE_PREFIX.search(pieces[-1][-2:]):
                pieces[-1], spelling = pieces[-1][:-1], "E" + token
                found.append(_escaped_string(token[1:-1]))
            else:
                found.append(literals.string(token[1:-1].replace("''", "'")))
        elif mark in "0123456789.":
            found.append(literals.number(token))
        elif mark in '"-/' or token == "%":
            if mark == "/" and not token.endswith("*/"):
                return _declined("A comment does not end."), {}
            pieces[-1] += (" " if mark in "-/" else token) + after
            continue
        elif tag is not None:
            if len(token) < 2 * len(tag) + 4 or not token.endswith(f"${tag}$"):
                return _declined("A quoted string does not end."), {}
            found.append(literals.string(token[len(tag) + 2 : -len(tag) - 2]))
        elif mark == "$" and not native:
            return _declined("The statement has a placeholder that its driver does not use."), {}
        else:
            key = _placeholder_key(token, len(placeholders))
            first_use = first_uses.setdefault(key, len(found))
            placeholders[len(found)] = key, str(key) if native else str(first_use)
            found.append(_PLACEHOLDER)
            spelling = Placeholder(key)
        spellings.append(spelling)
        pieces.append(after)
    shape = "".join([piece + literal.code for piece, literal in zip(pieces, found, strict=False)]) + pieces[-1]
    if ";" in shape.strip("; \t\r\n") and _has_several(shape):
        return _NOT_A_SELECT, {}
    if start[1] and _WRITES.search(shape):
        return _NOT_A_SELECT, {}
    return Statement(shape, True, tuple(found), tuple(pieces), (), tuple(spellings)), placeholders


_read_cached = lru_cache(maxsize=2048)(_read)


def _has_several(shape: str) -> bool:
    return ";" in "".join(shape.strip("; \t\r\n").split('"')[::2])


def _placeholder_key(token: str, position: int) -> int | str:
    if token[0] == "%":
        return token[2:-2] if len(token) > 2 else position
    name = token[1:]
    return int(name) - 1 if name.isdecimal() and len(name) < 10 else name or position


def _escaped_string(body: str) -> Literal:
    try:
        return literals.string(re.sub(r"(?s)\\.|''", lambda escape: _ESCAPES[escape[0]], body))
    except KeyError:
        return literals.unreadable("An E'' string has an escape that is not supported.")
