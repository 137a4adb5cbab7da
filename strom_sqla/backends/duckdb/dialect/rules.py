"""How DuckDB reads SQL."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial

from strom_sqla.backends.duckdb.dialect.functions import FUNCTIONS
from strom_sqla.backends.duckdb.dialect.settings import unsupported as unsupported_settings
from strom_sqla.errors import Declined
from strom_sqla.plan import types
from strom_sqla.plan.expressions import Operator
from strom_sqla.plan.types import Kind, SqlType, decimal
from strom_sqla.reasons import Cause
from strom_sqla.sql import regex
from strom_sqla.sql.binder.aggregates import STANDARD_NAMES
from strom_sqla.sql.functions.time_arithmetic import INTERVAL_MAKERS
from strom_sqla.sql.rules import AggregateRules, ListRules, NumberRules, Rules
from strom_sqla.sql.text.values import INTERVAL_UNITS
from strom_sqla.sql.typing.conversions import as_decimal, holds

_IMPLIED_FUNCTIONS = (
    *("~~", "!~~", "~~*", "!~~*", "like_escape", "not_like_escape", "ilike_escape", "not_ilike_escape"),
    *("regexp_matches", "regexp_full_match", "contains", "list_value", "count_star", "quantile_cont", "quantile_disc"),
    *("date_part", "timezone", "trim", "ltrim", "rtrim", "position", "substring", "trunc"),
    *("get_current_timestamp", "current_date", "current_localtimestamp"),
    *sorted(INTERVAL_MAKERS),
)
_LOOKUP_FUNCTIONS = frozenset(
    {"~", "~*", "!~", "!~*", "similar to", "not similar to"}
    | {"regexp_extract", "regexp_full_match", "regexp_matches", "regexp_replace"}
    | {"strftime", "strptime", "try_strptime", "dayname", "monthname", "last_day", "yearweek", "format", "printf"}
    | {"translate", "strip_accents", "md5", "sha256", "ascii", "unicode", "chr", "repeat", "hex", "to_hex"}
    | {"levenshtein", "damerau_levenshtein", "jaccard", "jaro_winkler_similarity", "bit_length", "isfinite"}
)

_NULLS_FIRST = {
    "nulls_first": (True, True),
    "nulls_last": (False, False),
    "nulls_first_on_asc_last_on_desc": (True, False),
    "nulls_last_on_asc_first_on_desc": (False, True),
}
_SIGNED = (types.INT1, types.INT2, types.INT4, types.INT8, types.INT16)
_TYPES = {
    name: sql_type
    for sql_type, names in {
        types.BOOL: "boolean, bool, logical",
        types.INT1: "tinyint, int1",
        types.INT2: "smallint, int2, int16, short",
        types.INT4: "integer, int, int4, int32, signed",
        types.INT8: "bigint, int8, int64, long",
        types.INT16: "hugeint, int128",
        SqlType(Kind.INTEGER, 8, unsigned=True): "utinyint, uint8",
        SqlType(Kind.INTEGER, 16, unsigned=True): "usmallint, uint16",
        SqlType(Kind.INTEGER, 32, unsigned=True): "uinteger, uint32",
        SqlType(Kind.INTEGER, 64, unsigned=True): "ubigint, uint64",
        types.FLOAT4: "real, float, float4",
        types.FLOAT8: "double, double precision, float8",
        decimal(18, 3): "decimal, numeric, dec",
        types.DATE: "date",
        types.TIME: "time, time without time zone",
        types.TIMESTAMP: "timestamp, datetime, timestamp without time zone",
        types.TIMESTAMP_NS: "timestamp_ns",
        types.TIMESTAMPTZ: "timestamptz, timestamp with time zone",
        types.INTERVAL: "interval",
        types.TEXT: "varchar, text, string, char, bpchar, character, character varying, char varying, nvarchar",
        types.BYTES: "blob, bytea, binary, varbinary",
        types.UUID: "uuid",
    }.items()
    for name in names.split(", ")
}
_LISTS = ListRules(
    unnesting={"unnest": "{0}"},
    first="system.main.list_extract(system.main.list_concat({0}, []), 1)",
    count="system.main.len({0})",
    packed="system.main.list_aggr(system.main.list_transform({0}, lambda e: coalesce(e::VARCHAR, {2})), "
    "'string_agg', {1})",
    holds="system.main.regexp_matches(system.main.list_aggr({0}::VARCHAR[], 'string_agg'), {1} || '|' || {2})",
)
_NARROW_DIGITS = 18  # A decimal of up to these digits has 64 bits, and a product does not leave them.


def _type_named(name: str, modifiers: tuple[int, ...]) -> SqlType | None:
    found = _TYPES.get(name)
    if found is None or not modifiers or found == types.TEXT:
        return found
    if name == "float":
        return types.FLOAT4 if modifiers[0] <= 24 else types.FLOAT8
    precision, scale = (*modifiers, 0)[:2]
    return decimal(precision, scale) if found.kind is Kind.NUMERIC and scale <= precision <= 38 else None


def _digits(exact: SqlType) -> tuple[int, int]:
    """Before and after the point."""
    as_numeric = as_decimal(exact)
    return (as_numeric.precision or 0) - (as_numeric.scale or 0), as_numeric.scale or 0


def _float_type(left: SqlType, right: SqlType) -> SqlType | None:
    return max((t for t in (left, right) if t.kind is Kind.FLOAT), key=lambda t: t.bits, default=None)


def _integer_type(left: SqlType, right: SqlType, candidates: tuple[SqlType, ...]) -> SqlType:
    for candidate in (left, right, *candidates):
        if holds(candidate, left) and holds(candidate, right):
            return candidate
    raise Declined(f"Values of the types {left} and {right} side by side are not supported.")


def _compared_type(left: SqlType, right: SqlType) -> SqlType:
    if left.kind is right.kind is Kind.INTEGER:
        return _integer_type(left, right, _SIGNED)
    if found := _float_type(left, right):
        return found
    whole, scale = map(max, _digits(left), _digits(right))
    return decimal(min(whole + scale, 38), scale)


def _common_type(left: SqlType, right: SqlType) -> SqlType:
    if left.kind is right.kind is Kind.NUMERIC:
        whole, scale = map(max, _digits(left), _digits(right))
        return decimal(min(whole + scale, 38), min(scale, 38 - whole))
    return _compared_type(left, right)


def _result_type(sums_stay_narrow: bool, operator: Operator, left: SqlType, right: SqlType) -> SqlType:
    if left.kind is right.kind is Kind.INTEGER:
        return _integer_type(left, right, (types.INT8, types.INT16))
    if found := _float_type(left, right):
        return found
    narrow = max(sum(_digits(left)), sum(_digits(right))) <= _NARROW_DIGITS
    if operator is Operator.MULTIPLY:
        whole, scale = map(sum, zip(_digits(left), _digits(right), strict=True))
        if scale > 38:
            raise Declined("A product has more than 38 decimals.")
        return decimal(min(whole + scale, _NARROW_DIGITS if narrow and scale < _NARROW_DIGITS else 38), scale)
    whole, scale = map(max, _digits(left), _digits(right))
    if operator in (Operator.ADD, Operator.SUBTRACT):
        return decimal(min(whole + scale + 1, _NARROW_DIGITS if narrow and sums_stay_narrow else 38), scale)
    return decimal(whole + scale, scale) if operator is Operator.MODULO and whole + scale <= 38 else types.FLOAT8


def _sum_type(argument: SqlType) -> SqlType:
    if argument.kind is Kind.NUMERIC:
        return decimal(38, argument.scale or 0)
    return types.FLOAT8 if argument.kind is Kind.FLOAT else types.INT16


def rules_for(version: tuple[int, int], settings: Mapping[str, str]) -> Rules:
    """`settings` are those that are not at their defaults."""
    return _rules(version, frozenset(settings.items()))


@lru_cache(maxsize=256)
def _rules(version: tuple[int, int], changed: frozenset[tuple[str, str]]) -> Rules:
    settings = dict(sorted(changed))
    unsupported = unsupported_settings(settings)
    null_order = settings.get("default_null_order", "nulls_last").lower()
    if null_order not in _NULLS_FIRST:
        unsupported.append("default_null_order")
    is_old = version < (2, 0)
    return Rules(
        version=version,
        functions=FUNCTIONS,
        regex=replace(
            regex.DUCKDB,
            operator_matches_whole=is_old or settings.get("regex_match_operator_semantics", "").lower() == "full",
        ),
        lookup_functions=_LOOKUP_FUNCTIONS,
        obstacles=tuple(Cause.SETTING(f"This value of the setting {name} is not supported.") for name in unsupported),
        implied_functions=_IMPLIED_FUNCTIONS,
        keywords=frozenset({"ANTI", "ASOF", "ONLY", "PIVOT", "POSITIONAL", "QUALIFY", "SEMI", "UNPIVOT"}),
        interval_keywords=frozenset(s for s, unit in INTERVAL_UNITS.items() if s.removesuffix("s") == unit.name),
        names_ignore_case=True,
        aliases_in_expressions=True,
        names_after_content=False,
        values_column_name=lambda position: f"col{position}",
        numbers_duplicate_names=True,
        implicit_lateral=True,
        has_members=True,
        arrows_bind_loosely=True,
        using_columns_first=False,
        dependent_columns=False,
        type_named=_type_named,
        own_casts=frozenset(),
        null_type=types.INT4,
        numbers=NumberRules(
            common_type=_common_type,
            compared_type=_compared_type,
            result_type=partial(_result_type, is_old),
            division_gives_float=settings.get("integer_division", "false").lower() != "true",
            has_floor_division=True,
            literals_adapt=True,
            strings_in_arithmetic=False,
            exponent_gives_float=True,
            least_int4_literal_type=types.INT8,
            huge_literal_type=types.INT16,
            rounds_to_nearest_float=not is_old,
            smallest_modulo_fails=is_old,
        ),
        aggregates=AggregateRules(
            names={
                **STANDARD_NAMES,
                "count_star": "count",
                "count_if": "count_if",
                "countif": "count_if",
                "mean": "avg",
                "median": "median",
                "quantile": "percentile_disc",
                "quantile_disc": "percentile_disc",
                "quantile_cont": "percentile_cont",
                **dict.fromkeys(("arg_max", "argmax", "max_by"), "arg_max"),
                **dict.fromkeys(("arg_min", "argmin", "min_by"), "arg_min"),
                **dict.fromkeys(("first", "arbitrary"), "first"),
                **{name: name for name in ("last", "skewness", "kurtosis", "kurtosis_pop")},
            },
            sum_type=_sum_type,
            filter_guards_faults=False,
            exact_statistics=False,
            undefined_ratio_is_nan=True,
            pair_count_type=_TYPES["uinteger"],
            percentiles_keep_type=True,
            interpolates_by_step=is_old,
            averages_interval_parts=True,
            grouping_type=types.INT8,
            bucket_type=types.INT8,
            sorts_distinct=False,
            mode_takes_least=False,
            lag_default_widens=False,
        ),
        checked_floats=False,
        zero_divisor_gives_null=is_old,
        time_zone=settings.get("TimeZone", "UTC"),
        default_collation=None,
        byte_collations=frozenset(),
        enums_are_text=True,
        numbers_are_conditions=True,
        clock_in_text=False,
        ambiguous_texts={},
        lists=_LISTS,
        lists_share_type=True,
        rows_compare_as_values=True,
        intervals_compare_by_length=not is_old,
        descending_by_default=settings.get("default_order", "asc").lower().startswith("desc"),
        nulls_first=_NULLS_FIRST.get(null_order, (False, False)),
    )
