"""The columns that every generated table has, and the values that they may hold, as text."""

import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

GRADES = ["low", "mid", "high", "Über"]
_SYLLABLES = ["a", "b", "ab", "pear", "Pear", "fig", " ", "-", "1", "42", "x", "Z", "of ", "a long stretch "]
_ODD_TEXTS = ["", " ", "a ", "%", "_", "a%b", "a\\b", "it's", "é", "É", "ß", "日本語", "😀", "line\nbreak", "ab" * 150]


class Column(NamedTuple):
    name: str
    type: str  # the grammar's
    duckdb: str
    postgresql: str | None
    draw: Callable  # an ordinary value, from a Random
    edges: list  # values that are special, but harmless
    extremes: list
    values: int | None = 24  # how many distinct ones a table has at most; None for one in each row


def _integer(low, high):
    return lambda random: str(random.randint(low, high))


def _decimal(digits, *scales):
    def draw(random):
        scale, size = random.choice(scales), 10 ** random.randint(1, digits)
        whole = random.randint(-size // 4, size)
        return f"{whole}.{random.randrange(10**scale):0{scale}}" if scale else str(whole)

    return draw


def _float(random):
    return repr(round(random.gauss(0, 1) * 10 ** random.randint(-2, 4), random.choice([1, 3, 17])))


def _text(most):
    return lambda random: "".join(random.choices(_SYLLABLES, k=random.randint(1, most)))


def _moment(form):
    def draw(random):
        since = timedelta(seconds=random.randrange(10**8), microseconds=random.choice([0, 0, 500_000, 123_456]))
        return f"{datetime(2021, 12, 1) + since:{form}}"

    return draw


def _interval(random):
    months, days, seconds = (random.choice([0, random.randint(-most // 3, most)]) for most in (5, 40, 80_000))
    return f"{months} months {days} days {seconds} seconds"


def _limits(bits):
    return [str(-(2 ** (bits - 1))), str(2 ** (bits - 1) - 1)]


def _nines(whole, scale):
    return [f"{sign}{'9' * whole}.{'9' * scale}" for sign in "-+"]


_TIMESTAMP = "%Y-%m-%d %H:%M:%S.%f"
_DAYS = ["2024-02-29", "2023-01-01", "2023-12-31", "2024-01-31", "2021-01-03"]
_FAR_DAYS = ["0001-01-01", "9999-12-31", "1969-12-31", "1900-03-01", "2000-02-29", "1582-10-10"]
_CLOCK_CHANGES = ["2023-03-26 01:00:00+00", "2023-10-29 00:30:00+00", "2023-10-29 01:30:00+00"]
_ODD_FLOATS = ["NaN", "Infinity", "-Infinity", "-0.0"]

# fmt: off
COLUMNS = [
    Column("id", "int", "INTEGER", "INTEGER", _integer(1, 50), [], [], None),
    Column("k", "small", "INTEGER", "INTEGER", _integer(0, 12), ["0", "1"], ["-3"], 9),
    Column("tier", "int", "SMALLINT", "SMALLINT", _integer(-3, 9), ["1"], _limits(16), 5),
    Column("qty", "int", "INTEGER", "INTEGER", _integer(-20, 300), ["0", "-1", "255", "256"], _limits(32), 60),
    Column("big", "int", "BIGINT", "BIGINT", _integer(-10**10, 10**11), ["2", "2147483648"],
           [*_limits(64), str(2**53 + 1)]),
    Column("tally", "int", "UINTEGER", None, _integer(0, 70_000), ["3"], ["0", str(2**32 - 1)]),
    Column("vast", "int", "HUGEINT", None, _integer(-10**20, 10**21), ["5", str(2**64)], ["9" * 38, "-" + "9" * 38]),
    Column("price", "decimal", "DECIMAL(9, 2)", "NUMERIC(9, 2)", _decimal(3, 2), ["0.00", "2.50", "-0.45", "1.00"],
           ["-9999.99"], 60),
    Column("wide", "decimal", "DECIMAL(30, 6)", "NUMERIC(30, 6)", _decimal(15, 6), ["2.500000", "0.000001"],
           _nines(24, 6)),
    Column("amount", "decimal", "DECIMAL(18, 3)", "NUMERIC", _decimal(5, 0, 1, 3), ["1", "1.0", "2.500"],
           _nines(15, 3)),
    # Quarters, whose sums are exact in any order.
    Column("ratio", "float", "DOUBLE", "FLOAT8", lambda random: str(random.randint(-20, 60) / 4), ["0.0", "2.5"], []),
    Column("reading", "float", "DOUBLE", "FLOAT8", _float, ["0.1", "1.0", "-2.5", "2.675"],
           [*_ODD_FLOATS, "1e300", "-1e-300", "9007199254740992"], 60),
    Column("gauge", "float", "REAL", "REAL", _float, ["0.1", "1.0"], [*_ODD_FLOATS, "16777216", "1e30"]),
    Column("flag", "bool", "BOOLEAN", "BOOLEAN", lambda _: "true", ["true", "false"], [], 2),
    Column("kind", "text", "VARCHAR", "TEXT", _text(2), ["", "pear", "Pear"], ["é", "a ", "%"], 7),
    Column("note", "text", "VARCHAR", "VARCHAR(400)", _text(6), ["pear", "a", "a_b", " a "], _ODD_TEXTS, None),
    Column("code", "char", "VARCHAR", "CHAR(4)", lambda random: _text(2)(random)[:4], ["a", "pear"], ["", "é"], 6),
    Column("day", "date", "DATE", "DATE", _moment("%Y-%m-%d"), _DAYS, _FAR_DAYS, 40),
    Column("seen", "timestamp", "TIMESTAMP", "TIMESTAMP", _moment(_TIMESTAMP),
           ["2024-02-29 00:00:00", "2023-03-26 02:30:00", "2023-12-31 23:59:59.999999"],
           ["1969-12-31 23:59:59.5", "0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"], None),
    Column("moment", "timestamptz", "TIMESTAMPTZ", "TIMESTAMPTZ", _moment(_TIMESTAMP + "+00"), _CLOCK_CHANGES,
           ["1969-12-31 23:59:59.5+00", "1901-01-01 00:00:00+00", "2098-06-30 12:00:00+00"]),
    Column("clock", "time", "TIME", "TIME", _moment("%H:%M:%S.%f"), ["00:00:00", "12:00:00"], ["23:59:59.999999"]),
    Column("span", "interval", "INTERVAL", "INTERVAL", _interval, ["0 seconds", "1 day", "24 hours"],
           ["1 month", "30 days", "-1 microsecond", "100000 hours"], 12),
    Column("grade", "enum", "grade", "grade", lambda random: random.choice(GRADES), GRADES[:2], [], 4),
    Column("token", "uuid", "UUID", "UUID", lambda random: str(uuid.UUID(int=random.getrandbits(128))), [],
           [str(uuid.UUID(int=bits)) for bits in (0, 2**127 - 1, 2**127, 2**128 - 1)], 12),
    Column("raw", "bytes", "BLOB", "BYTEA", _text(2), ["", "a"], ["\\x00", "\\xff", "\\x80"], 8),
]
# fmt: on


def columns_of(backend):
    return [column for column in COLUMNS if getattr(column, backend)]
