"""Functions of text."""

import operator
from collections.abc import Sequence

from strom_sqla.plan.expressions import FALSE, Case, Coalesce, Constant, Expression, IsNull, Not, Or
from strom_sqla.plan.types import BOOL, BYTES, INT4, INT8, TEXT, Kind, SqlType
from strom_sqla.sql.functions.letter_case import case_map
from strom_sqla.sql.functions.records import (
    ANY,
    Site,
    calculate,
    choose,
    compare,
    device,
    flag,
    function,
    integer,
    takes,
)

_LENGTHS = (0, 2**31 - 2)
_OFFSETS = (-1, 2**31 - 2)
MAX_JOINED = 32  # concat_ws looks at all earlier arguments for each one


def head(part: Expression) -> Expression:
    """A call of its own, so that a literal's is computed once and not for each row."""
    return device("text", "text_head", INT8, part)


def after_prefix(value: Expression, prefix: Expression, folds: bool = False) -> Expression:
    return device("text", "text_after_prefix", INT4, value, prefix, flag(folds), bounds=_OFFSETS)


def after_part(value: Expression, start: Expression, part: Expression, folds: bool = False) -> Expression:
    return device("text", "text_after_part", INT4, value, start, part, head(part), flag(folds), bounds=_OFFSETS)


def ends_after(value: Expression, start: Expression, suffix: Expression, folds: bool = False) -> Expression:
    return device("text", "text_ends_after", BOOL, value, start, suffix, flag(folds))


def with_padding(site: Site, value: Expression) -> Expression:
    """A char(n) with the blanks that it is held without, for the few functions that see them."""
    if not value.type.padded:
        return value
    if value.type.length is None:
        site.decline("needs the length of a padded text")
    blank = Constant(b" ", TEXT)
    return device(
        "text_building",
        "text_pad",
        site.text_type(value),
        value,
        integer(value.type.length),
        blank,
        FALSE,
        allocates=True,
    )


def concatenate(parts: Sequence[Expression], result: SqlType) -> Expression:
    """The device joins four at a time."""
    groups = [[*parts[start : start + 4], *[Constant(b"", TEXT)] * 3][:4] for start in range(0, len(parts), 4)]
    joined = [device("text_building", "text_concatenate", result, *group, allocates=True) for group in groups]
    return joined[0] if len(joined) == 1 else concatenate(joined, result)


def _slice(site: Site, name: str, value: Expression, *more: Expression, can_fail: bool = True) -> Expression:
    return device("text", name, site.text_type(value, *more), value, *more, can_fail=can_fail)


def _build(site: Site, name: str, *arguments: Expression) -> Expression:
    return device("text_building", name, site.text_type(*arguments), *arguments, allocates=True)


def _length(site: Site, value: Expression) -> Expression:
    if site.name == "length" and value.type.kind is Kind.TEXT:
        return device("text", "text_length", site.count_type, value, bounds=_LENGTHS)
    return device("text", "text_octets", site.count_type, with_padding(site, value), bounds=_LENGTHS)


def _substring(site: Site, value: Expression, first: Expression, count: Expression | None = None) -> Expression:
    if any(argument.type.kind is not Kind.INTEGER for argument in site.arguments[1:]):
        site.decline()  # a quoted second argument may be a regular expression
    both_ways = site.traits.negative_substrings
    if count is None:
        return _slice(site, "text_rest", value, first, flag(both_ways))
    return _slice(site, "text_substring_both_ways" if both_ways else "text_substring", value, first, count)


def _overlay(
    site: Site, value: Expression, new: Expression, first: Expression, count: Expression | None = None
) -> Expression:
    count = device("text", "text_length", INT4, new, bounds=_LENGTHS) if count is None else count
    before = _slice(site, "text_substring", value, integer(1), calculate(first, "-", 1))
    after = _slice(site, "text_rest", value, calculate(first, "+", count), FALSE)
    return concatenate([before, new, after], site.text_type(value, new))


def _trim(site: Site, value: Expression, characters: Expression | None = None) -> Expression:
    characters = Constant(site.traits.blanks.encode(), TEXT) if characters is None else characters
    if site.name != "rtrim":
        value = _slice(site, "text_trim_start", value, characters, can_fail=False)
    if site.name != "ltrim":
        value = _slice(site, "text_trim_end", value, characters, can_fail=False)
    return value


def _position(site: Site, value: Expression, part: Expression) -> Expression:
    return device("text", "text_position", site.count_type, value, part, head(part), bounds=_LENGTHS)


def _pad(site: Site, value: Expression, length: Expression, fill: Expression | None = None) -> Expression:
    fill = Constant(b" ", TEXT) if fill is None else fill
    return _build(site, "text_pad", value, length, fill, flag(site.name == "lpad"))


def _change_case(site: Site, value: Expression) -> Expression:
    result = site.text_type(value)
    table = case_map(site, site.name, result.collation)
    return device("letter_case", "text_change_case", result, value, table, flag(site.name == "upper"), allocates=True)


def _as_text(site: Site, value: Expression) -> Expression:
    if value.type.kind is Kind.BYTES:
        site.decline()
    return value if value.type.kind is Kind.TEXT else site.typing.cast(value, site.text_type())


def _join_two(site: Site, left: Expression, right: Expression) -> Expression:
    parts = [_as_text(site, left), _as_text(site, right)]
    if all(map(site.typing.is_literal, parts)):  # as in `LIKE '%' || :word || '%'`, which then has a literal pattern
        return site.typing.derive(site.text_type(*parts), operator.add, *parts)
    return concatenate(parts, site.text_type(*parts))


def _as_shown(site: Site, value: Expression) -> Expression:
    """The text that a result would show, which is not always what a cast gives."""
    if value.type.kind is not Kind.BOOL:
        return with_padding(site, _as_text(site, value))
    text = site.text_type()
    no, yes = (Constant(name, text) for name in site.traits.concat_booleans)
    return Case(((value, yes), (Not(value), no)), Constant(None, text), text)


def _concat(site: Site, *values: Expression) -> Expression:
    parts = [_as_shown(site, value) for value in values]
    result = site.text_type(*parts)
    return concatenate([Coalesce((part, Constant(b"", result)), result) for part in parts], result)


def _concat_with_separator(site: Site, separator: Expression, *values: Expression) -> Expression:
    if len(values) > MAX_JOINED:
        site.decline("has too many arguments")
    shown = [_as_shown(site, value) for value in values]
    result = site.text_type(separator, *shown)
    empty = Constant(b"", result)
    parts = [device("text", "text_left", result, separator, integer(0), can_fail=True)]  # NULL if the separator is
    for position, value in enumerate(values):
        if position:
            follows = Or(tuple(Not(IsNull(earlier)) for earlier in values[:position]))
            parts.append(choose(Or((IsNull(value), Not(follows))), empty, Coalesce((separator, empty), result)))
        parts.append(Coalesce((shown[position], empty), result))
    return concatenate(parts, result)


RECORDS = (
    function("||", "Joins two texts. Other values are cast to text.", takes(ANY, ANY, to=_join_two)),
    function("concat", "Joins the arguments that are not NULL.", takes(ANY, to=_concat, repeats=True)),
    function(
        "concat_ws", "The same, with the first between them.", takes(TEXT, ANY, to=_concat_with_separator, repeats=True)
    ),
    function(
        "length octet_length",
        "The number of characters, or of bytes.",
        takes(TEXT, to=_length),
        takes(BYTES, to=_length),
    ),
    function("substring", "From a position, for a length.", takes(TEXT, INT8, INT8, to=_substring, optional=1)),
    function(
        "left right",
        "The first or last n characters; for a negative n, all but n.",
        takes(TEXT, INT8, to=lambda site, value, count: _slice(site, f"text_{site.name}", value, count)),
    ),
    function("overlay", "Replaces a stretch.", takes(TEXT, TEXT, INT4, INT4, to=_overlay, optional=1)),
    function(
        "btrim ltrim rtrim",
        "Also written `trim`. Removes blanks, or the given characters.",
        takes(TEXT, TEXT, to=_trim, optional=1),
    ),
    function("position", "Where a part first stands, or 0.", takes(TEXT, TEXT, to=_position)),
    function(
        "starts_with",
        "Tests for a prefix.",
        takes(TEXT, TEXT, to=lambda site, value, prefix: compare(after_prefix(value, prefix), ">=", 0)),
    ),
    function(
        "ends_with",
        "Tests for a suffix.",
        takes(TEXT, TEXT, to=lambda site, value, suffix: ends_after(value, integer(0), suffix)),
    ),
    function(
        "contains",
        "Tests for a part.",
        takes(TEXT, TEXT, to=lambda site, value, part: compare(after_part(value, integer(0), part), ">=", 0)),
    ),
    function(
        "replace",
        "Replaces each occurrence.",
        takes(
            TEXT, TEXT, TEXT, to=lambda site, value, old, new: _build(site, "text_replace", value, old, head(old), new)
        ),
    ),
    function(
        "split_part",
        "The nth part between separators; a negative n counts from the end.",
        takes(TEXT, TEXT, INT8, to=lambda site, value, by, n: _slice(site, "text_split_part", value, by, head(by), n)),
    ),
    function("lpad rpad", "Fills or cuts to a length.", takes(TEXT, INT4, TEXT, to=_pad, optional=1)),
    function(
        "repeat", "Repeats a text.", takes(TEXT, INT8, to=lambda site, value, n: _build(site, "text_repeat", value, n))
    ),
    function(
        "reverse",
        "The characters in reverse order.",
        takes(TEXT, to=lambda site, value: _build(site, "text_reverse", value, flag(site.traits.reverses_clusters))),
    ),
    function("upper lower", "Changes case, by the database's own mapping.", takes(TEXT, to=_change_case)),
    function("chr", "The character of a code.", takes(INT4, to=lambda site, code: _build(site, "text_of_code", code))),
    function(
        "ascii",
        "The code of the first character.",
        takes(TEXT, to=lambda site, value: device("text", "text_first_code", INT4, value, bounds=(0, 0x1FFFFF))),
    ),
)
