"""How PostgreSQL reads SQL."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from strom_sqla.backends.postgresql.dialect.functions import FUNCTIONS
from strom_sqla.plan import types
from strom_sqla.plan.expressions import Operator
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.reasons import Cause, Reason
from strom_sqla.sql import regex
from strom_sqla.sql.binder.aggregates import STANDARD_NAMES
from strom_sqla.sql.rules import AggregateRules, ListRules, NumberRules, Rules

_SUPPORTED: dict[str, Callable[[str], bool]] = {
    "DateStyle": lambda value: value.startswith("ISO"),
    "array_nulls": lambda value: value == "on",
    "backslash_quote": lambda value: value != "off",
    "exit_on_error": lambda value: value == "off",  # An error in a statement of ours would end the session.
    "gin_fuzzy_search_limit": lambda value: value == "0",
    "extra_float_digits": lambda value: int(value) >= 1,
    "standard_conforming_strings": lambda value: value == "on",
    "transform_null_equals": lambda value: value == "off",
}
_IMPLIED_FUNCTIONS = ("=", "<>", "<", "<=", ">", ">=", "~~", "!~~", "~~*", "!~~*", "~", "!~")
_LOOKUP_FUNCTIONS = frozenset(
    {"~", "~*", "!~", "!~*", "similar to", "not similar to", "ilike", "not ilike"}
    | {"regexp_count", "regexp_instr", "regexp_like", "regexp_replace", "regexp_substr", "substring"}
    | {"to_char", "to_date", "to_hex", "initcap", "translate", "md5", "ascii", "chr", "repeat", "overlay"}
    | {"lower", "upper", "quote_literal", "bit_length", "octet_length", "isfinite"}
)
_LISTS = ListRules(
    unnesting={
        "unnest": "{0}",
        **{name: f"ARRAY(SELECT {name}({{0}}))" for name in ("jsonb_array_elements_text", "json_array_elements_text")},
        **{name: f"ARRAY(SELECT {name}({{0}}))" for name in ("jsonb_object_keys", "json_object_keys")},
    },
    first="({0})[1]",
    count="cardinality({0})",
    packed="array_to_string({0}, {1}, {2})",
    holds="array_to_string({0}, '') ~ ({1} || '|' || {2})",
)

_TYPES = {
    name: sql_type
    for sql_type, names in {
        types.BOOL: "boolean, bool",
        types.INT2: "smallint, int2",
        types.INT4: "integer, int, int4",
        types.INT8: "bigint, int8",
        types.FLOAT4: "real, float4",
        types.FLOAT8: "double precision, float8, float",
        types.NUMERIC: "numeric, decimal, dec",
        types.DATE: "date",
        types.TIME: "time, time without time zone",
        types.TIMESTAMP: "timestamp, timestamp without time zone",
        types.TIMESTAMPTZ: "timestamptz, timestamp with time zone",
        types.INTERVAL: "interval",
        types.TEXT: "text, varchar, character varying, char varying",
        SqlType(Kind.TEXT, padded=True): "bpchar",
        SqlType(Kind.TEXT, length=1, padded=True): "char, character",
        types.BYTES: "bytea",
        types.UUID: "uuid",
    }.items()
    for name in names.split(", ")
}


def _type_named(name: str, modifiers: tuple[int, ...]) -> SqlType | None:
    found = _TYPES.get(name)
    if found is None or not modifiers:
        return found
    size, scale = (*modifiers, 0)[:2]
    if name == "float":
        return types.FLOAT4 if size <= 24 else types.FLOAT8
    if found.kind is Kind.TEXT:
        return SqlType(Kind.TEXT, length=size, padded=found.padded)
    return types.decimal(size, scale) if found.kind is Kind.NUMERIC and scale <= size <= 38 else None


def _common_type(left: SqlType, right: SqlType) -> SqlType:
    widest = max(left, right, key=lambda t: ((Kind.INTEGER, Kind.NUMERIC, Kind.FLOAT).index(t.kind), t.bits))
    return types.NUMERIC if widest.kind is Kind.NUMERIC else widest


def _compared_type(left: SqlType, right: SqlType) -> SqlType:
    common = _common_type(left, right)
    return types.FLOAT8 if common == types.FLOAT4 and left != right else common


def _result_type(_: Operator, left: SqlType, right: SqlType) -> SqlType:
    return _compared_type(left, right)


def _sum_type(argument: SqlType) -> SqlType:
    if argument.kind is Kind.FLOAT:
        return argument
    return types.INT8 if argument in (types.INT2, types.INT4) else types.NUMERIC


class Server(NamedTuple):
    """What the rules depend on, beside the settings."""

    version: tuple[int, int]
    started: float  # A restart may bring other time zone and collation libraries, or another database altogether.
    default_collation: str | None
    own_casts: frozenset[tuple[Kind, Kind]]
    has_implicit_casts: bool  # of a user's own, between built-in types


def rules_for(server: Server, settings: Mapping[str, str]) -> Rules:
    return _rules(server, frozenset(settings.items()))


@lru_cache(maxsize=256)
def _rules(server: Server, values: frozenset[tuple[str, str]]) -> Rules:
    settings, version, default_collation = dict(values), server.version, server.default_collation
    unsupported = [name for name, supports in _SUPPORTED.items() if name in settings and not supports(settings[name])]
    obstacles = [Cause.SETTING(f"This value of the setting {name} is not supported.") for name in unsupported]
    if server.has_implicit_casts:
        obstacles.append(Reason("A user's implicit cast between built-in types may change what any operator means."))
    return Rules(
        version=version,
        functions=FUNCTIONS,
        regex=regex.POSTGRESQL,
        lookup_functions=_LOOKUP_FUNCTIONS,
        obstacles=tuple(obstacles),
        implied_functions=_IMPLIED_FUNCTIONS,
        keywords=frozenset({"ONLY"}),
        interval_keywords=frozenset({"year", "month", "day", "hour", "minute", "second"}),
        names_ignore_case=False,
        aliases_in_expressions=False,
        names_after_content=True,
        values_column_name=lambda position: f"column{position + 1}",
        numbers_duplicate_names=False,
        implicit_lateral=False,
        has_members=False,
        arrows_bind_loosely=False,
        using_columns_first=True,
        dependent_columns=True,
        type_named=_type_named,
        own_casts=server.own_casts,
        null_type=SqlType(Kind.TEXT, collation=default_collation),
        numbers=NumberRules(
            common_type=_common_type,
            compared_type=_compared_type,
            result_type=_result_type,
            division_gives_float=False,
            has_floor_division=False,
            literals_adapt=False,
            strings_in_arithmetic=True,
            exponent_gives_float=False,
            least_int4_literal_type=types.INT4,
            huge_literal_type=types.decimal(38, 0),
            rounds_to_nearest_float=True,
            smallest_modulo_fails=False,
        ),
        aggregates=AggregateRules(
            names={**STANDARD_NAMES, "every": "bool_and"},
            sum_type=_sum_type,
            filter_guards_faults=True,
            exact_statistics=True,
            undefined_ratio_is_nan=False,
            pair_count_type=types.INT8,
            percentiles_keep_type=False,
            interpolates_by_step=False,
            averages_interval_parts=False,
            grouping_type=types.INT4,
            bucket_type=types.INT4,
            sorts_distinct=True,
            mode_takes_least=True,
            lag_default_widens=True,
        ),
        checked_floats=True,
        zero_divisor_gives_null=False,
        time_zone=settings.get("TimeZone", "UTC"),
        default_collation=default_collation,
        byte_collations=frozenset({"C", "POSIX", "ucs_basic"}),
        enums_are_text=False,
        numbers_are_conditions=False,
        clock_in_text=True,
        ambiguous_texts=dict.fromkeys(("jsonb", "jsonb[]", "numeric[]", "numrange"), rb"[.][0-9]*0([^0-9]|$)"),
        lists=_LISTS,
        lists_share_type=False,
        rows_compare_as_values=False,
        intervals_compare_by_length=True,
        descending_by_default=False,
        nulls_first=(False, True),
    )
