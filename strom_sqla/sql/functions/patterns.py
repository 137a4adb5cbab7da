"""LIKE and ILIKE."""

from functools import partial
from typing import NamedTuple

from strom_sqla.plan.expressions import Expression
from strom_sqla.plan.types import BOOL, TEXT
from strom_sqla.sql.functions.letter_case import case_map
from strom_sqla.sql.functions.records import Site, compare, device, function, integer, takes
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


def _outline(escape: bytes, pattern: bytes | None) -> _Outline | None:
    pieces = _pieces(pattern or b"", escape)
    if pieces is None or len(pieces) - 2 > MAX_SEARCHES:
        return None
    return _Outline(bool(pieces[0]), len(pieces) - 2, bool(pieces[-1]))


def _search(site: Site, value: Expression, pattern: Expression, escape: bytes, outline: _Outline) -> Expression:
    def piece(index: int) -> Expression:
        return site.typing.derive(TEXT, lambda datum: (_pieces(datum, escape) or [])[index], pattern)

    reached = after_prefix(value, piece(0)) if outline.has_prefix or not outline.searches else integer(0)
    for index in range(outline.searches):
        reached = after_part(value, reached, piece(1 + index))
    return ends_after(value, reached, piece(-1)) if outline.has_suffix else compare(reached, ">=", 0)


def _like(site: Site, value: Expression, pattern: Expression, written_escape: Expression | None = None) -> Expression:
    escape = site.traits.like_escape if written_escape is None else site.pinned(written_escape, "ESCAPE")
    if len(escape) > 1 or escape in (b"%", b"_", b"\0") or (site.name == "ilike" and escape.isalpha()):
        site.decline("has an ESCAPE that is a wildcard, a letter or not ASCII")
    code = integer(escape[0] if escape else -1)
    if site.name == "ilike":
        table = case_map(site, "lower", site.text_type(value, pattern).collation)
        return device(
            "patterns", "text_like_any_case", BOOL, with_padding(site, value), pattern, code, table, can_fail=True
        )
    value = with_padding(site, value)
    if site.typing.is_literal(pattern) and (outline := site.typing.rely(pattern, partial(_outline, escape))):
        return _search(site, value, pattern, escape, outline)
    return device("patterns", "text_like", BOOL, value, pattern, code, can_fail=bool(escape))


RECORDS = (
    function(
        "like ilike",
        "`LIKE` and `ILIKE`. The pattern may be computed; `ESCAPE` takes a literal ASCII character.",
        takes(TEXT, TEXT, TEXT, to=_like, optional=1),
    ),
)
