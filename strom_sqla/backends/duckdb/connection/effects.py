"""What a statement may do to its connection, judged from its text. When in doubt, it writes."""

import re
from enum import Enum, auto
from functools import lru_cache

from strom_sqla.backends.duckdb.dialect.quoting import fold
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.sql.text import lexer


class Effect(Enum):
    READ = auto()
    SETTING = auto()  # may change what names and expressions mean, but no rows
    WRITE = auto()
    CONTROL = auto()  # may write, and may begin or end a transaction


DEFINITIONS = "\0"  # stands among the names of written tables for all else that a database holds

_LONGEST_REMEMBERED = 10_000
_READ = re.compile(
    r"\s*(?:explain\s+(?:analyze\s)?)?[\s(]*(select|from|values|with|describe|show|summarize|unpivot)\b", re.I
)
_QUERY = re.compile(r"[\s(]*(?:select|from|values|with|unpivot)\b", re.I)
_GIVES_ROWS = re.compile(r"\b(?:returning|call|pragma|pivot|execute)\b|;\s*\S", re.I)
_BOUNDARY = re.compile(r"\s*(begin|start|commit|end|rollback|abort)(?:\s+(?:transaction|work))?[\s;]*", re.I)
_SETTING = re.compile(r"\s*(?:set|reset|use)\b", re.I)
_DATA_CHANGE = re.compile(r"\b(?:insert|update|delete|merge|truncate)\b", re.I)
# A table function can write, as the data generators do.
_UNKNOWN_TABLE_FUNCTION = re.compile(
    r"gen\W*\(|\b(?:from|join)\s+(?!read_|parquet_|duckdb_|pragma_|(?:range|generate_series|unnest|lateral|cast|"
    r"date_trunc|coalesce|min|max|values)\b)[\w.\"]+\s*\(",
    re.I,
)
_NAME = r'(?:"+|\w+)'
_WRITES_ONE_TABLE = re.compile(
    r"\s*(?:(?:insert(?:\s+or\s+\w+)?|merge)\s+into|update|delete\s+from|truncate(?:\s+table)?|copy"
    r"|(?:create(?:\s+or\s+replace)?(?:\s+temp(?:orary)?)?|drop|alter)\s+table(?:\s+if(?:\s+not)?\s+exists)?)"
    rf"(?:\s+|(?=\"))(?!only\b|from\b|if\b)(?:{_NAME}\s*\.\s*)*({_NAME})(?![^\s(;])(?!\s*[.,])(?:\s+rename\s+to\s+({_NAME})[\s;]*$)?",
    re.I,
)
_WRITES_NO_TABLE = re.compile(
    r"\s*(?:(?:create(?:\s+or\s+replace)?(?:\s+temp(?:orary)?|\s+unique)?|drop|alter)\s+(?:view|macro|function|index)"
    r"|create\s+(?:schema|sequence|type)|comment\s+on|copy\s*\()",
    re.I,
)
_WRITES_ONLY_ROWS = re.compile(r"\s*(?:insert|merge|update|delete|truncate|copy)", re.I)
_WRITES_MORE = re.compile(r"\b(?:(?:do|then)\s+\w+|(insert|update|delete|merge|truncate|rename\s+to))\b", re.I)
_WAITS = re.compile(r"checkpoint|\bdetach\b", re.I)
_CONTROL = re.compile(r"\b(?:begin|start|commit|end|rollback|abort)\b", re.I)


def effect_of(statement: object) -> Effect:
    if not isinstance(statement, str):
        return Effect.CONTROL
    return _remembered(statement) if len(statement) <= _LONGEST_REMEMBERED else _judge(statement)


def boundary_of(statement: object) -> str | None:
    """Returns "begin", "commit" or "rollback" for a text that does only that."""
    if not isinstance(statement, str) or not (found := _BOUNDARY.fullmatch(lexer.masked(statement))):
        return None
    return {"start": "begin", "end": "commit", "abort": "rollback"}.get(found[1].lower(), found[1].lower())


def gives_rows(statement: object) -> bool:
    """Whether its result may be more than a count."""
    return effect_of(statement) is Effect.READ or not isinstance(statement, str) or bool(_GIVES_ROWS.search(statement))


def is_lazy(statement: object, parameters: object) -> bool:
    """Whether `sql()` only binds it, and runs it each time that its relation is read."""
    is_query = (
        isinstance(statement, str)
        and effect_of(statement) is Effect.READ
        and bool(_QUERY.match(lexer.masked(statement)))
    )
    return is_query and (not parameters or VERSION >= (2, 0))


def written_tables(statement: str) -> frozenset[str] | None:
    """For one whose effect is WRITE: the folded names of all tables whose rows it can change, if it shows them."""
    if ";" in (bare := lexer.masked(statement)).rstrip("; \t\r\n"):
        return None
    if (found := _WRITES_ONE_TABLE.match(bare) or _WRITES_NO_TABLE.match(bare)) is None:
        return None
    rest = bare[found.end() :]
    if any(each[1] for each in _WRITES_MORE.finditer(rest)) or _UNKNOWN_TABLE_FUNCTION.search(rest):
        return None
    names = (statement[slice(*found.span(group))] for group, name in enumerate(found.groups(), 1) if name)
    tables = frozenset(fold(name[1:-1].replace('""', '"') if name.startswith('"') else name) for name in names)
    return tables if _WRITES_ONLY_ROWS.match(bare) else tables | {DEFINITIONS}


def waits_for_readers(statement: object) -> bool:
    """Whether it may fail while another connection has a transaction open."""
    text = getattr(statement, "query", statement)
    return isinstance(text, str) and bool(_WAITS.search(text)) and bool(_WAITS.search(lexer.masked(text)))


def _judge(text: str) -> Effect:
    if lexer.UNCLOSED in (bare := lexer.masked(text)):
        return Effect.CONTROL
    if ";" not in bare.rstrip("; \t\r\n"):
        if _SETTING.match(bare):
            return Effect.SETTING
        if read := _READ.match(bare):
            changes_data = read[1].lower() == "with" and _DATA_CHANGE.search(bare)
            return Effect.WRITE if changes_data or _UNKNOWN_TABLE_FUNCTION.search(bare) else Effect.READ
    return Effect.CONTROL if _CONTROL.search(bare) else Effect.WRITE


_remembered = lru_cache(maxsize=2048)(_judge)
