"""How one database, in one version and under one session's settings, reads SQL."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from strom_sqla.plan.expressions import Expression, Operator
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.sql.regex import Dialect

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True, kw_only=True)
class NumberRules:
    common_type: Callable[[SqlType, SqlType], SqlType]  # of two branches of a CASE or a UNION
    compared_type: Callable[[SqlType, SqlType], SqlType]  # that two operands of a comparison are converted to
    result_type: Callable[[Operator, SqlType, SqlType], SqlType]  # DIVIDE is the one that truncates integers
    division_gives_float: bool  # `/` does; then `//` truncates
    has_floor_division: bool
    literals_adapt: bool  # a written integer takes the other operand's integer type, if it fits
    strings_in_arithmetic: bool  # a quoted literal takes the other operand's type
    exponent_gives_float: bool  # as in 1e3
    least_int4_literal_type: SqlType  # of -2147483648
    huge_literal_type: SqlType  # of a written integer beyond 64 bits
    rounds_to_nearest_float: bool  # from a numeric or a 128-bit integer
    smallest_modulo_fails: bool  # the least integer % -1


@dataclass(frozen=True, kw_only=True)
class AggregateRules:
    names: Mapping[str, str]  # each aggregate's name, to the one that sql/binder/aggregates.py knows it by
    sum_type: Callable[[SqlType], SqlType]
    filter_guards_faults: bool  # as against evaluating the arguments in the rows that FILTER drops
    exact_statistics: bool  # averages and variances of exact numbers are numerics
    undefined_ratio_is_nan: bool  # a correlation or slope without variance; otherwise it is NULL
    pair_count_type: SqlType
    percentiles_keep_type: bool  # of a numeric or a float4; a numeric fraction is also taken exactly
    interpolates_by_step: bool  # a percentile's step up from the lower value is first rounded to the values' type
    averages_interval_parts: bool  # as against dividing their sum
    grouping_type: SqlType
    bucket_type: SqlType  # of ntile
    sorts_distinct: bool  # An aggregate gets its DISTINCT values in order.
    mode_takes_least: bool  # of the values that tie; otherwise any may win
    lag_default_widens: bool  # as against being cast to the value's type


@dataclass(frozen=True, kw_only=True)
class ListRules:
    """SQL for the computed columns through which the device reads the elements of the list `{0}`."""

    unnesting: Mapping[str, str]  # by function: the list whose elements it gives, from its argument `{0}`
    first: str  # any one element
    count: str
    packed: str  # their texts between separators `{1}`, with `{2}` for NULL
    holds: str  # whether one of their texts holds `{1}` or `{2}`


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    """Compared and hashed by identity. Each backend's `rules_for` gives one object for equal arguments."""

    version: tuple[int, int]
    functions: Functions
    regex: Dialect
    lookup_functions: frozenset[str]  # deterministic under these settings, so the database may fill a lookup table
    obstacles: tuple[str, ...]  # reasons to decline every statement, such as a setting

    # Names
    implied_functions: tuple[str, ...]  # those that syntax such as LIKE or IN calls, and a user's own could replace
    keywords: frozenset[str]  # beyond those that all databases have
    interval_keywords: frozenset[str]  # the units that may follow INTERVAL '1'
    names_ignore_case: bool
    aliases_in_expressions: bool  # an output's alias may stand in any clause
    names_after_content: bool  # an output without an alias is named after its function, as against by its text
    values_column_name: Callable[[int], str]  # by position, from 0
    numbers_duplicate_names: bool  # a source's second column `a` is `a_1`
    implicit_lateral: bool
    has_members: bool  # `a.b` may be a struct's member, and `a.f()` a call of f with a
    arrows_bind_loosely: bool  # `->` takes all that stands on its right, since it also makes a lambda
    using_columns_first: bool  # and in their common type
    dependent_columns: bool  # a grouped query may read a column that a key determines

    # Types
    type_named: Callable[[str, tuple[int, ...]], SqlType | None]  # from a built-in's name and modifiers
    own_casts: frozenset[tuple[Kind, Kind]]  # for which a user has defined one, from and to
    null_type: SqlType  # of a NULL that meets no other
    numbers: NumberRules
    aggregates: AggregateRules
    checked_floats: bool  # a float's overflow, underflow and division by zero are errors
    zero_divisor_gives_null: bool  # for % and //
    time_zone: str
    default_collation: str | None  # None where text sorts by its bytes
    byte_collations: frozenset[str]
    enums_are_text: bool  # beside a string
    numbers_are_conditions: bool

    clock_in_text: bool  # a cast of 'now' or 'today' to a time gives the present
    # For an opaque type, a pattern of the texts whose value has another text too. The rest can be grouped as text.
    ambiguous_texts: Mapping[str, bytes]
    lists: ListRules

    # Comparison and order
    lists_share_type: bool  # all operands of BETWEEN and IN are compared in one type
    rows_compare_as_values: bool  # in a row value, NULL equals NULL and exceeds the rest
    intervals_compare_by_length: bool  # as against part by part, which differs where the parts' signs do
    descending_by_default: bool
    nulls_first: tuple[bool, bool]  # by default, in ascending and in descending order

    def fold(self, name: str, quoted: bool = True) -> str:
        """The form in which two names for one thing are equal."""
        return name if quoted and not self.names_ignore_case else name.translate(_LOWER)


class Functions(Protocol):
    """A database's scalar functions, its operators beyond core arithmetic and comparison, and its other casts.

    Each `site` is a CallSite of sql/typing/call_site.py.
    """

    def call(self, site: Any) -> Expression: ...

    def cast(self, site: Any, target: SqlType) -> Expression:
        """Converts the one argument."""
        ...
