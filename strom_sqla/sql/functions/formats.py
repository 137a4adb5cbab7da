"""Dates and timestamps as text in a format: strftime and to_char."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from strom_sqla.plan.expressions import Cast, Constant, Expression
from strom_sqla.plan.types import TEXT, TIMESTAMP, TIMESTAMPTZ, Kind
from strom_sqla.sql.functions.casts import label_table
from strom_sqla.sql.functions.fields import POINTS, on_local_clock, whole_field
from strom_sqla.sql.functions.records import Site, calculate, device, function, integer, takes
from strom_sqla.sql.functions.text import concatenate

MAX_FORMAT_LENGTH = 100
_DAYS = "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"
_MONTHS = (
    *("", "January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class _Digits(NamedTuple):
    field: str
    width: int
    modulus: int | None = None


class _Name(NamedTuple):
    field: str
    names: Sequence[str]  # by the field's value


def _shortened(names: Sequence[str]) -> list[str]:
    return [name[:3] for name in names]


def _padded(names: Sequence[str]) -> list[str]:
    return [name.ljust(9) for name in names]


# What is shown, and its code in strftime and in to_char.
_CODES: tuple[tuple[_Digits | _Name, str | None, str | None], ...] = (
    (_Digits("year", 4), "%Y", "YYYY"),
    (_Digits("year", 2, 100), "%y", "YY"),
    (_Digits("isoyear", 4), "%G", "IYYY"),
    (_Digits("quarter", 1), None, "Q"),
    (_Digits("month", 2), "%m", "MM"),
    (_Digits("month", 1), "%-m", "FMMM"),
    (_Name("month", _MONTHS), "%B", "FMMonth"),
    (_Name("month", _padded(_MONTHS)), None, "Month"),
    (_Name("month", _shortened(_MONTHS)), "%b", "Mon"),
    (_Digits("week", 2), "%V", "IW"),
    (_Digits("day", 2), "%d", "DD"),
    (_Digits("day", 1), "%-d", "FMDD"),
    (_Digits("doy", 3), "%j", "DDD"),
    (_Digits("dow", 1), "%w", None),
    (_Digits("isodow", 1), "%u", "ID"),
    (_Name("dow", _DAYS), "%A", "FMDay"),
    (_Name("dow", _padded(_DAYS)), None, "Day"),
    (_Name("dow", _shortened(_DAYS)), "%a", "Dy"),
    (_Digits("hour", 2), "%H", "HH24"),
    (_Digits("hour", 1), "%-H", "FMHH24"),
    (_Digits("minute", 2), "%M", "MI"),
    (_Digits("second", 2), "%S", "SS"),
    (_Digits("microsecond", 6, 1_000_000), "%f", "US"),
)
_STRFTIME = {code: shown for shown, code, _ in _CODES if code}
_TO_CHAR = {code: shown for shown, _, code in _CODES if code}
_TO_CHAR_SPELLINGS = _TO_CHAR | {c.lower(): s for c, s in _TO_CHAR.items() if isinstance(s, _Digits)}

# A code is the first group, and text to copy one of the others. A code of to_char must not run on into a longer one.
_STRFTIME_TOKEN = re.compile(r"(%-?[A-Za-z])|%(%)|([^%]+)")
_TO_CHAR_TOKEN = re.compile(
    rf"((?:YYYY|yyyy)(?=MM|mm)|(?:MM|mm)(?=DD|dd)|(?:{'|'.join(_TO_CHAR_SPELLINGS)})(?![A-Za-z0-9]|,[Yy]))"
    r'|"([^"\\]+)"|([-/:.,_ ]+)'
)


def _shown(site: Site, what: _Digits | _Name, time: Expression) -> Expression:
    number = whole_field(site, what.field, time)
    if isinstance(what, _Name):
        return device("text", "text_label", site.text_type(), label_table(what.names), number)
    number = calculate(number, "%", what.modulus) if what.modulus else number
    return device("printing", "print_field", site.text_type(), number, integer(what.width), allocates=True)


def _format(
    site: Site, value: Expression, written: Expression, token: re.Pattern[str], codes: Mapping[str, _Digits | _Name]
) -> Expression:
    text = site.pinned(written, "format").decode()
    tokens = list(token.finditer(text[:MAX_FORMAT_LENGTH]))
    used = [found[1] for found in tokens if found[1]]
    if "".join(found[0] for found in tokens) != text or not used or not codes.keys() >= set(used):
        site.decline("is not supported for this format")
    time = Cast(on_local_clock(site, value), TIMESTAMP)
    parts = [
        _shown(site, codes[found[1]], time) if found[1] else Constant((found[2] or found[3]).encode(), TEXT)
        for found in tokens
    ]
    return concatenate(parts, site.text_type(written))


def _strftime(site: Site, value: Expression, written: Expression) -> Expression:
    return _format(site, value, written, _STRFTIME_TOKEN, _STRFTIME)


def _to_char(site: Site, value: Expression, written: Expression) -> Expression:
    value = site.typing.coerce(value, TIMESTAMPTZ) if value.type.kind is Kind.DATE else value
    return _format(site, value, written, _TO_CHAR_TOKEN, _TO_CHAR_SPELLINGS)


def _name(site: Site, value: Expression) -> Expression:
    return _shown(site, _STRFTIME["%A" if site.name == "dayname" else "%B"], on_local_clock(site, value))


RECORDS = (
    function(
        "strftime",
        f"Text in a literal format with the codes `{' '.join(_STRFTIME)}`.",
        *(takes(point, TEXT, to=_strftime) for point in POINTS),
        *(takes(TEXT, point, to=lambda site, written, value: _strftime(site, value, written)) for point in POINTS),
    ),
    function(
        "to_char",
        f"Text in a literal format with the codes `{' '.join(_TO_CHAR)}`, between punctuation or quoted text.",
        *(takes(point, TEXT, to=_to_char) for point in POINTS),
    ),
    function("dayname monthname", "The English name.", *(takes(point, to=_name) for point in POINTS)),
)
