"""Finds a SELECT's outermost clauses in its text, and writes the variants that show which rows tie.

It works on the text alone, so that a fault of the binder cannot hide a fault in an answer.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from strom_sqla.sql.text.lexer import Token, tokenize

_AGGREGATE = re.compile(r"sum|avg|mean|median|corr|skewness|(kurtosis|stddev|var|covar|regr_|percentile_|quantile)\w*")
_TRANSCENDENTAL = re.compile(r"exp|ln|log\d*|pow|power|cbrt|a?(sin|cos|tan|cot)[hd2]?|\^")
_SET_OPERATORS = ("union", "intersect", "except")
_ROW_LIMITS = ("limit", "offset", "fetch")


class Outline:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        tokens = tokenize(sql)
        calls = {token.word for token, following in pairwise(tokens) if following.word == "(" or token.word[0] == "^"}
        self.has_aggregate = any(map(_AGGREGATE.fullmatch, calls))
        self.has_transcendental = any(map(_TRANSCENDENTAL.fullmatch, calls))
        self._positional = [token.start for token in tokens if token.word in ("?", "%s")]

        terms = _fold(tokens)
        while len(terms) == 1 and terms[0].word == "(":
            tokens = tokens[1:-1]
            terms = _fold(tokens)
        self._terms = terms
        words = [term.word for term in terms]
        outer = set(terms)
        inner = (token for token, following in pairwise(tokens) if following.word == "(" and token not in outer)
        self.nests_aggregates = any(_AGGREGATE.fullmatch(token.word) for token in inner)
        self.is_limited = any(word in _ROW_LIMITS for word in words)
        self.has_inner_ties = sum(t.word in _ROW_LIMITS for t in tokens) > sum(w in _ROW_LIMITS for w in words) or any(
            a.word == "over" or (a.word, b.word) == ("distinct", "on") for a, b in pairwise(tokens)
        )
        self._order = _split(self._clause(("order", "by"), _ROW_LIMITS))
        extensible = not any(word in _SET_OPERATORS for word in words)
        self._items = _split(self._clause(("select",), ("from",))) if extensible else []

    @property
    def is_ordered(self) -> bool:
        return bool(self._order)

    def sort_keys(self, names: Sequence[str]) -> Iterator[int | str]:
        """Each key as a result column's position, or as an expression to add. Stops at one that is neither."""
        folded = [name.lower() for name in names]
        for key in self._order:
            if len(key) > 2 and key[-2].word == "nulls":
                key = key[:-2]
            if key[-1].word in ("asc", "desc"):
                key = key[:-1]
            last = self._text(key[-1:])
            name, known = (last[1:-1].replace('""', '"'), names) if last[0] == '"' else (last.lower(), folded)
            if len(key) == 1 and name == "all":
                yield from range(len(names))
            elif len(key) == 1 and last.isdecimal():
                yield int(last) - 1
            elif name in known and (len(key) == 1 or (not self._items and key[-2].word == ".")):
                yield known.index(name)
            elif self._can_repeat(key):
                yield self._text(key)
            else:
                return

    def rounding_bound(self, position: int, width: int) -> tuple[str, str] | None:
        """For a column that is a plain `sum` or `avg`: which of the two, and SQL for its n·ε·Σ|x|."""
        if len(self._items) != width:
            return None
        item = self._items[position]
        words = [term.word for term in item]
        if words[0] not in ("sum", "avg") or words[1:2] != ["("] or not self._can_repeat(item):
            return None
        end = 2
        while words[end : end + 1] in (["filter"], ["over"]):
            end += 2
        if len(words) > end + 1 and words[end] != "as":
            return None
        argument = re.sub(r"(?i)^\s*(distinct|all)\b", "", self._text(item[1:2])[1:-1])
        scope = self._text(item[2:end])
        is_single = f"CAST(pg_typeof({self._text(item[:end])}) AS TEXT) = 'real'"
        epsilon = f"CASE WHEN {is_single} THEN {2.0**-23} ELSE {2.0**-52} END"
        magnitude = f"{words[0]}(abs(CAST(({argument}\n) AS FLOAT8))) {scope}"
        return words[0], f"CAST({epsilon} AS FLOAT8) * count({argument}\n) {scope} * {magnitude}"

    def variant(self, extra_columns: Sequence[str], extra_rows: int = 0) -> str:
        """The statement with more columns at the end, and with `extra_rows` more rows and no offset."""
        insertions = [(self._items[-1][-1].end, "".join(f", {c}" for c in extra_columns))] if extra_columns else []
        for opening, change in (
            (("limit",), f"+ {extra_rows}"),
            (("fetch", "first"), f"+ {extra_rows}"),
            (("fetch", "next"), f"+ {extra_rows}"),
            (("offset",), "* 0"),
        ):
            count = self._clause(opening, (*_ROW_LIMITS, "row", "rows"))
            if extra_rows and count and count[0].word != "all":
                insertions += [(count[0].start, "(CAST("), (count[-1].end, f" AS BIGINT) {change})")]
        sql = self.sql
        for at, text in sorted(insertions, reverse=True):
            sql = sql[:at] + text + sql[at:]
        return sql

    def unlimited(self, extra_columns: Sequence[str]) -> str:
        """As `variant`, with all rows, and fit to be a subquery."""
        sql = self.variant(extra_columns, 2**60)
        return sql[: next(token.end for token in reversed(tokenize(sql)) if token.word != ";")]

    def _clause(self, opening: tuple[str, ...], closers: tuple[str, ...]) -> list[Token]:
        words = [term.word for term in self._terms]
        start = next((i + len(opening) for i in range(len(words)) if tuple(words[i : i + len(opening)]) == opening), 0)
        if not start:
            return []
        ends = (i for i in range(start, len(words)) if words[i] in closers and not _is_operand_or_name(words, i))
        return self._terms[start : next(ends, None)]

    def _can_repeat(self, terms: Sequence[Token]) -> bool:
        """A copy of a positional parameter would shift the others."""
        return bool(self._items) and not any(terms[0].start <= at < terms[-1].end for at in self._positional)

    def _text(self, terms: Sequence[Token]) -> str:
        return self.sql[terms[0].start : terms[-1].end] if terms else ""


def _is_operand_or_name(words: Sequence[str], at: int) -> bool:
    return words[at - 1] in (".", "as") or (words[at - 1] == "distinct" and words[at - 2] in ("is", "not"))


def _fold(tokens: Sequence[Token]) -> list[Token]:
    """Turns each outermost pair of brackets, with all that it holds, into one token."""
    terms: list[Token] = []
    depth = 0
    for token in tokens:
        if depth == 0:
            terms.append(token)
        depth += (token.word in ("(", "[", "{")) - (token.word in (")", "]", "}"))
        if depth == 0:
            terms[-1] = terms[-1]._replace(end=token.end)
    return terms


def _split(terms: Sequence[Token]) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for term in terms:
        if term.word == ",":
            parts.append([])
        else:
            parts[-1].append(term)
    return [part for part in parts if part]
