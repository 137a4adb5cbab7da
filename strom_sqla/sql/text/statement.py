"""Splits a statement into its shape and its literals. Every statement passes here, so nothing is parsed."""

import re
from collections.abc import Mapping, Sequence
from operator import add, attrgetter
from typing import Any, NamedTuple

from strom_sqla.lru import LruCache
from strom_sqla.reasons import Cause
from strom_sqla.sql.text import lexer, literals
from strom_sqla.sql.text.limits import MAX_LENGTH
from strom_sqla.sql.text.literals import Form, Literal, ParameterStyle

_KEPT_STATEMENTS = 2048
_LITERALS_PER_WEIGHT, _CHARACTERS_PER_WEIGHT = 32, 4000


class Placeholder(NamedTuple):
    key: int | str  # in the statement's parameters


class Statement(NamedTuple):
    shape: str  # the text without comments, with each literal's class in its place
    is_select: bool  # one statement, and a query
    literals: tuple[Literal, ...] = ()
    pieces: tuple[str, ...] = ()  # the text around the literals; one more than those
    reasons: tuple[str, ...] = ()  # why it cannot be read
    spellings: tuple[str | Placeholder, ...] = ()  # each literal as the database reads it
    # Until `with_parameters`: each placeholder's slot and key, and what tells it from the others in the shape.
    placeholders: tuple[tuple[int, int | str, str], ...] = ()

    @property
    def may_enclose(self) -> bool:
        """See sql/text/enclosing.py."""
        return not self.is_select or self.shape[:32].lstrip()[:5].lower() == "pivot"


_known: LruCache[Statement] = LruCache(_KEPT_STATEMENTS)
_NOT_A_SELECT = Statement("", False, reasons=(Cause.NOT_A_QUERY("The statement is not a single SELECT."),))


def _declined(reason: str) -> Statement:
    return Statement(f"\0{reason}", True, reasons=(reason,))


_QUERY_START = re.compile(
    rf"(?:[\s(;]++|--[^\r\n]*+|{lexer.COMMENT})*+(?:select|from|values|table|(?:un)?pivot|(with))\b", re.I
)
_FIRST_WORD = re.compile(r"\s*([a-z]{1,20})\b", re.I | re.ASCII)
_OTHER_STATEMENTS = frozenset(
    """abort alter analyse analyze attach begin call checkpoint close cluster comment commit connect copy create
    deallocate declare delete desc describe detach discard disconnect do drop end execute explain export fetch force
    grant import insert install listen load lock merge move notify pivot pivot_longer pivot_wider pragma prepare
    reassign refresh reindex release reset revoke rollback savepoint security set show start summarize truncate unlisten
    update use vacuum""".split()  # noqa: SIM905
)
_WRITES = re.compile(r"\b(?:insert\s|update\s[^()]{1,200}?\sset\b|delete\s+from\b|merge\s+into\b)", re.I)
_ESCAPE_PREFIX = re.compile(r"(?<![\w$])[eE]\Z")
_ESCAPES = {"\\\\": "\\", "\\'": "'", "''": "'", "\\n": "\n", "\\t": "\t", "\\r": "\r"}


def fingerprint(text: str, parameters: Any, style: ParameterStyle) -> Statement:
    """Returns the statement with no parameter's value or class filled in. Never raises.

    `parameters` is what the driver's `execute` gets: a sequence, a mapping, or None.
    """
    key = text, not style.has_percents, parameters is not None
    if (statement := _known.get(key)) is None:
        _known.put(key, statement := _read(*key), weight_of(statement) + len(text) // _CHARACTERS_PER_WEIGHT)
    return statement


def weight_of(statement: Statement) -> int:
    """Returns for how many ordinary statements it counts in a cache."""
    return 1 + len(statement.literals) // _LITERALS_PER_WEIGHT + len(statement.shape) // _CHARACTERS_PER_WEIGHT


def with_parameters(statement: Statement, parameters: Any, style: ParameterStyle) -> Statement:
    if statement.reasons or not (statement.placeholders or parameters):
        return statement
    if not _supplies(parameters, [key for _, key, _ in statement.placeholders], style):
        return _declined("The parameters do not match the statement's placeholders.")
    filled, codes = list(statement.literals), [statement.shape]
    for slot, key, label in statement.placeholders:
        filled[slot] = literal = literals.parameter(parameters[key], style)
        codes.append(literal.code + label)
    return Statement("".join(codes), True, tuple(filled), statement.pieces, (), statement.spellings)


def read_statement(text: str, parameters: Any, style: ParameterStyle) -> Statement:
    return with_parameters(fingerprint(text, parameters, style), parameters, style)


def _supplies(parameters: Any, keys: list[int | str], style: ParameterStyle) -> bool:
    if isinstance(parameters, Mapping):
        exact = not style.has_percents
        return all(key in parameters for key in keys) and not (exact and len(parameters) > len(set(keys)))
    return isinstance(parameters, Sequence) and set(keys) == set(range(len(parameters)))


_PLACEHOLDER = Literal("\0?\0", Form.BOUND, literals.string("").type, None)


def _read(text: str, native: bool, has_parameters: bool) -> Statement:
    start = _QUERY_START.match(text)
    if start is None:
        first = _FIRST_WORD.match(text)
        if first is None or first[1].lower() in _OTHER_STATEMENTS:
            return _NOT_A_SELECT
        return Statement("", False, reasons=(Cause.MISSPELT(f"No statement begins with the word {first[1]}."),))
    if len(text) > MAX_LENGTH:
        return _declined(f"The statement is longer than {MAX_LENGTH:,} characters.")
    if "\0" in text:
        return _declined("The statement holds a NUL character.")
    percents = has_parameters and not native
    parts = (lexer.NATIVE if native else lexer.PERCENT if percents else lexer.PLAIN).split(text)
    found: list[Literal] = []
    spellings: list[str | Placeholder] = []
    pieces = [parts[0]]
    placeholders: list[tuple[int, int | str, str]] = []
    first_uses: dict[int | str, int] = {}
    for token, tag, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        mark = token[0]
        if percents and "%" in token and (mark != "%" or token in ("%", "%%")):
            if "%" in token.replace("%%", ""):
                return _declined("A percent sign is neither doubled nor a placeholder.")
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
            if token == lexer.UNCLOSED:
                return _declined(f"A comment does not end, or holds others more than {lexer.COMMENT_NESTING} deep.")
            pieces[-1] += (" " if mark in "-/" else token) + after
            continue
        elif tag is not None:
            if len(token) < 2 * len(tag) + 4 or not token.endswith(f"${tag}$"):
                return _declined("A quoted string does not end.")
            found.append(literals.string(token[len(tag) + 2 : -len(tag) - 2]))
        elif mark == "$" and not native:
            return _declined("The statement has a placeholder that its driver does not use.")
        else:
            key = _placeholder_key(token, len(placeholders))
            first_use = first_uses.setdefault(key, len(found))
            placeholders.append((len(found), key, str(key) if native else str(first_use)))
            found.append(_PLACEHOLDER)
            spelling = Placeholder(key)
        spellings.append(spelling)
        pieces.append(after)
    shape = "".join(map(add, pieces, map(attrgetter("code"), found))) + pieces[-1]
    if ";" in shape.strip("; \t\r\n") and _has_several(shape):
        return _NOT_A_SELECT
    if start[1] and _WRITES.search(shape):
        return _NOT_A_SELECT
    return Statement(shape, True, tuple(found), tuple(pieces), (), tuple(spellings), tuple(placeholders))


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
