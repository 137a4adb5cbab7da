"""The places in a query whose values change from one variant to the next."""

import re
from datetime import date, datetime, time
from decimal import Decimal
from random import Random
from typing import NamedTuple

SQL_TYPES = {
    "int": "BIGINT",
    "small": "INTEGER",
    "decimal": "DECIMAL(18, 4)",
    "float": "FLOAT8",
    "bool": "BOOLEAN",
    "text": "TEXT",
    "char": "CHAR(4)",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "time": "TIME",
    "interval": "INTERVAL",
    "enum": "grade",
    "uuid": "UUID",
    "bytes": "BYTEA",
}

# Literals that a template asks for by name: their type and their values.
# fmt: off
NAMED = {
    "small": ("int", [str(number) for number in range(13)]),
    "positive": ("int", [str(number) for number in range(1, 14)]),
    "negative": ("int", [str(-number) for number in range(1, 8)]),
    "rows": ("int", ["0", "1", "2", "3", "5", "10", "20", "33", "64", "100"]),
    "factor": ("decimal", ["0.5", "1.5", "2.0", "0.1", "9.9", "1.0", "2.5"]),
    "percent": ("decimal", ["0.25", "0.50", "0.75", "0.05", "0.99", "1.00", "0.00"]),
    "part": ("text", ["a", "b", "ab", " ", "-", "pear", "e", "1", "é", "ong str"]),
    "pattern": ("text", ["a%", "p%", "P%", "%", "é%", " %", "a long%"]),
    "infix": ("text", ["%a%", "%ear%", "%A%", "% %", "%1%", "%long stretch%", "%é%"]),
    "wildcard": ("text", ["_", "_ear", "%a%b%", "a_%", "%b", "%_a_", "__", "", "pear", "a\\%%", "%!%%", "%!_%"]),
    "period": ("interval", ["1 day", "1 month", "90 minutes", "1 year", "-3 days", "36 hours", "1 month 2 days"]),
}
# fmt: on

_PYTHON_VALUES = {
    "int": int,
    "small": int,
    "decimal": Decimal,
    "float": float,
    "text": str,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
    "time": time.fromisoformat,
}
_SLOT = re.compile(r"«(\d+)»")
_FIXED_NUMBER = re.compile(r"(?<![\w«.])\d+\b")


class Slot(NamedTuple):
    type: str
    values: list[str]
    salt: int


def alike(type, values, example):
    """Those of the values that are numbers of the example's class, for which the same kernels serve."""

    def number_class(text):
        whole, point, fraction = text.partition(".")
        size = len(whole) if point else sum(abs(int(whole)) >= 2**bits for bits in (7, 15, 31, 63))
        return text[0] == "-", size, len(fraction)

    if type not in ("int", "small", "decimal"):
        return values
    return [value for value in values if number_class(value) == number_class(example)]


def toward(type, values, end):
    """The "low" or the "high" two thirds of the values, so that a filter with such an end keeps some rows."""
    if not end or type not in _PYTHON_VALUES:
        return values
    ordered = sorted(values, key=_PYTHON_VALUES[type], reverse=end == "high")
    return ordered[: len(values) * 2 // 3 + 1]


def fill(template, slots, variant, bound):
    """The statement and its parameters, or None for those unless they are `bound`."""
    taken, texts, parameters = set(_FIXED_NUMBER.findall(template)), {}, {}
    for number in dict.fromkeys(_SLOT.findall(template)):
        slot = slots[int(number)]
        shuffled = Random(f"{slot.salt} {variant}").sample(slot.values, len(slot.values))
        # Which literals are equal is part of a statement's shape.
        value = next((value for value in shuffled if value not in taken), shuffled[0])
        taken.add(value)
        if bound and slot.type in _PYTHON_VALUES:
            texts[number], parameters[f"p{number}"] = f":p{number}", _PYTHON_VALUES[slot.type](value)
        else:
            texts[number] = written(slot.type, value)
    return _SLOT.sub(lambda match: texts[match[1]], template), parameters or None


def written(type, value):
    quoted = "'" + value.replace("'", "''") + "'"
    match type:
        case "int" | "small" | "decimal" | "bool":
            return value.removeprefix("+")
        case "text" | "char":
            return quoted
        case "date" | "timestamp" | "timestamptz" | "time" | "interval":
            return f"{SQL_TYPES[type]} {quoted}"
    return f"CAST({quoted} AS {SQL_TYPES[type]})"
