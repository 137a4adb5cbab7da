"""LIKE and ILIKE."""

from functools import partial
from typing import NamedTuple

from strom_sqla.plan.expressions import Expression
from strom_sqla.plan.types import BOOL, TEXT
from strom_sqla.sql.functions.letter_case import case_map
from strom_sqla.sql.functions.records import Site, choose, compare, device, function, integer, takes
from strom_sqla.sql.functions.text import after_part, after_prefix, ends_after, with_padding

MAX_SEARCHES = 4  # each is a loop of its own in the kernel


class _Outline(NamedTuple):
    """A pattern whose only wildcard is %, without its words. Patterns with the same outline share a plan."""

    has_prefix: bool
    searches: int
    has_suffix: bool


def _pieces(pattern: bytes, escape: bytes) -> list[bytes] | None:
    """What stands before, between and after the % signs, where no other character is special."""
    if b"_" in pattern or b"%" not in pattern or (escape and escape in pattern):
        return None
    prefix, *middle, suffix = pattern.split(b"%")
    return [prefix, *filter(None, middle), suffix]


def _outline(escape: bytes, folds: bool, pattern: bytes | None) -> _Outline | None:
    if pattern is None or (folds and not pattern.isascii()):
        return None
    pieces = _pieces(pattern, escape)
    if pieces is None or len(pieces) - 2 > MAX_SEARCHES:
        return None
    return _Outline(bool(pieces[0]), len(pieces) - 2, bool(pieces[-1]))


def _search(site: Site, value: Expression, pattern: Expression, escape: bytes, outline: _Outline) -> Expression:
    folds = site.name == "ilike"

    def piece(index: int) -> Expression:
        def compute(datum: bytes) -> bytes:
            return (_pieces(datum.lower() if folds else datum, escape) or [])[index]

        return site.typing.derive(TEXT, compute, pattern)

    reached = after_prefix(value, piece(0), folds) if outline.has_prefix else integer(0)
    for index in range(outline.searches):
        reached = after_part(value, reached, piece(1 + index), folds)
    if outline.has_suffix or not (outline.has_prefix or outline.searches):
        return ends_after(value, reached, piece(-1), folds)
    return compare(reached, ">=", 0)


def _like(site: Site, value: Expression, pattern: Expression, written_escape: Expression | None = None) -> Expression:
    folds = site.name == "ilike"
    escape = site.traits.like_escape if written_escape is None else site.pinned(written_escape, "ESCAPE")
    if len(escape) > 1 or escape in (b"%", b"_", b"\0") or (folds and escape.isalpha()):
        site.decline("has an ESCAPE that is a wildcard, a letter or not ASCII")
    value, code = with_padding(site, value), integer(escape[0] if escape else -1)
    outline = site.typing.rely(pattern, partial(_outline, escape, folds)) if site.typing.is_literal(pattern) else None
    search = _search(site, value, pattern, escape, outline) if outline else None
    if not folds:
        return search or device("patterns", "text_like", BOOL, value, pattern, code, can_fail=bool(escape))
    table = case_map(site, "lower", site.text_type(value, pattern).collation)
    general = device("patterns", "text_like_any_case", BOOL, value, pattern, code, table, can_fail=True)
    return choose(device("text", "text_surely_ascii", BOOL, value), search, general) if search else general


RECORDS = (
    function(
        "like ilike",
        "`LIKE` and `ILIKE`. The pattern may be computed; `ESCAPE` takes a literal ASCII character.",
        takes(TEXT, TEXT, TEXT, to=_like, optional=1),
    ),
)
