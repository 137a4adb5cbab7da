"""Templates of expressions, by the type that they give.

    {int}      an expression of that type    {#int}    a literal of it, or one that literals.NAMED has
    {T}, {#T}  the same for any one type     {=T}      one whose equal values also look alike (not 1.0 and 1.00)
    {a;b}      one of these words            {@tame}   a column of modest numbers; {@ratio} is that very column

A line that starts with `D` is for DuckDB alone, and one with `P` for PostgreSQL. `3*` makes it three times as likely.
"""

import re
from typing import NamedTuple


class Template(NamedTuple):
    text: str
    backend: str | None
    weight: int

    def __str__(self):
        return self.text


def _read(lines):
    found = re.findall(r"^ *(?:([DP]) )?(?:(\d+)\* )?(\S.*)$", lines.replace("  |  ", "\n"), re.MULTILINE)
    return [Template(text, {"D": "duckdb", "P": "postgresql"}.get(only), int(n or 1)) for only, n, text in found]


def _by_type(**lines):
    return {type: _read(text) for type, text in lines.items()}


_DATE_FIELD = "{year;month;day;quarter;week;dow;doy;isodow;isoyear;decade;century}"
_FIELD = "{year;month;day;dow;week;hour;minute;second;milliseconds;microseconds}"
_UNIT = "'{month;year;quarter;week;day;hour;minute;second;decade}'"
_ZONE = "'{UTC;Europe/Berlin;America/New_York;Asia/Kolkata}'"
_COMPARED = "{=;<>;<;<=;>;>=}"
_EXTRACTS = [
    f"3* EXTRACT({_DATE_FIELD} FROM {{date}})",
    f"2* EXTRACT({_FIELD} FROM {{timestamp}})",
    f"2* EXTRACT({_FIELD} FROM {{timestamptz}})",
    "EXTRACT({hour;minute;second} FROM {time})",
    "EXTRACT({day;hour;minute;month;year;second} FROM {interval})",
]

ANY_TYPE = _read("""
    3* CASE WHEN {bool} THEN {T} ELSE {T} END  |  CASE WHEN {bool} THEN {T} WHEN {bool} THEN {T} END
    CASE {small} WHEN {#small} THEN {T} WHEN {#small} THEN {T} ELSE {#T} END
    2* COALESCE({T}, {#T})  |  COALESCE({T}, {T}, NULL)  |  NULLIF({T}, {T})  |  {GREATEST;LEAST}({=T}, {=T})
""")

SCALARS = _by_type(
    small="""
        ({small} {+;-} {#small})  |  ({small} % {#positive})  |  CAST({bool} AS INTEGER)
        CAST(length({text}) AS INTEGER)  |  (- {small})
    """,
    int="""
        6* ({int} {+;-;*} {int})  |  2* ({int} {+;-;*;%} {#positive})  |  ({int} % NULLIF({int}, 0))  |  (- {int})
        abs({int})  |  mod({int}, {#negative})  |  ({int} {&;|} {int})  |  ({int} >> {#small})  |  (~ {small})
        ({small} << {#small})  |  CAST({int} AS {BIGINT;INTEGER})  |  CAST({decimal} AS BIGINT)
        CAST({float} AS BIGINT)  |  ({small})::SMALLINT  |  CAST(CAST({small} AS TEXT) AS INTEGER)
        2* {length;char_length;ascii}({text})  |  length({char})  |  octet_length({bytes})
        position({#part} IN {text})  |  strpos({text}, {text})  |  2* ({date} - {date})
        P 2* ({int} / {#positive})  |  P ({int} / NULLIF({int}, 0))  |  P ({int} / {int})  |  P ({int} # {int})
        D 2* ({int} // {#positive})  |  D ({int} // {int})  |  D sign({decimal})  |  D xor({int}, {int})
        D {year;month;dayofweek;weekofyear}({date})  |  D CAST({int} AS {HUGEINT;UBIGINT})  |  D round({int}, -1)
        D date_diff('{day;month;year;week;hour}', {timestamp}, {timestamp})
    """
    + "\n".join(f"D {extract}" for extract in _EXTRACTS),
    decimal="""
        6* ({decimal} {+;-;*} {decimal})  |  3* ({decimal} {+;-;*} {int})  |  2* ({decimal} * (1 - {#percent}))
        ({int} * {#factor})  |  ({decimal} % {#factor})  |  (- {decimal})  |  {abs;floor;ceil;round;trunc}({decimal})
        3* {round;trunc}({decimal}, {1;0;2;4;-1})  |  CAST({int} AS DECIMAL({24, 2;38, 0;12, 1}))
        2* CAST({decimal} AS DECIMAL({28, 1;38, 8;18, 0;12, 2}))  |  CAST({float} AS DECIMAL(20, {2;0;6}))
        CASE WHEN {bool} THEN {decimal} ELSE 0 END
        P 3* ({decimal} / NULLIF({decimal}, 0))  |  P 2* ({int} / CAST({#positive} AS NUMERIC))
        P ({int} / CAST(NULLIF({int}, 0) AS NUMERIC))  |  P ({decimal} / {#factor})  |  P ({decimal} / {int})
        P CAST({float} AS NUMERIC)  |  P sign({decimal})  |  P div({decimal}, {#factor})  |  P sqrt(abs({decimal}))
        P EXTRACT(epoch FROM {timestamp})  |  P EXTRACT(epoch FROM {interval})  |  P round({decimal}, {small})
    """
    + "\n".join(f"P {extract}" for extract in _EXTRACTS),
    float="""
        5* ({float} {+;-;*} {float})  |  2* ({float} {+;*} {int})  |  ({float} {-;*} {decimal})  |  (- {float})
        2* ({float} / NULLIF({float}, 0))  |  ({float} / {#positive})  |  2* {abs;floor;ceil;round;trunc}({float})
        sqrt(abs({float}))  |  2* CAST({int} AS {FLOAT8;REAL})  |  2* CAST({decimal} AS {FLOAT8;REAL})
        CAST({float} AS {FLOAT8;REAL})  |  {degrees;radians}({float})
        D 2* ({int} / {int})  |  D 2* ({decimal} / {decimal})  |  D ({decimal} / {int})  |  D ({float} % {#factor})
        D 2* round({float}, {1;2;-1})  |  D EXTRACT(epoch FROM {timestamp})  |  D epoch({interval})
        P sign({float})  |  P date_part('{year;second;epoch;dow}', {timestamp})
    """,
    bool=f"""
        8* ({{T}} {_COMPARED} {{T}})  |  4* ({{T}} {_COMPARED} {{#T}})  |  3* ({{T}} IS {{NULL;NOT NULL}})
        2* ({{T}} IS {{DISTINCT;NOT DISTINCT}} FROM {{T}})  |  2* ({{T}} {{BETWEEN;NOT BETWEEN}} {{T}} AND {{T}})
        ({{T}} {{IN;NOT IN}} ({{T}}, {{#T}}, NULL))  |  ({{int}} {_COMPARED} {{decimal}})
        ({{int}} {_COMPARED} {{float}})  |  ({{decimal}} {_COMPARED} {{float}})  |  ({{char}} {_COMPARED} {{text}})
        ({{date}} {_COMPARED} {{timestamp}})  |  ({{timestamptz}} {_COMPARED} {{timestamp}})
        ({{timestamptz}} {_COMPARED} {{date}})  |  (({{small}}, {{T}}) {_COMPARED} ({{small}}, {{T}}))
    """
    """
        6* ({bool} {OR;AND} {bool})  |  2* (NOT {bool})  |  ({bool} IS {TRUE;NOT TRUE;FALSE;NOT FALSE})
        (({small}, {text}) {IN;NOT IN} (({#small}, {#text}), ({#small}, {#text})))
        ({int} {= ANY;<> ALL}(ARRAY[{#small}, {#small}, {#small}]))  |  CAST({small} AS BOOLEAN)
        2* ({text} {LIKE;NOT LIKE;ILIKE} {#pattern})  |  2* ({text} {LIKE;NOT LIKE;ILIKE} {#infix})
        ({text} {LIKE;ILIKE} {#wildcard})  |  ({text} LIKE {#wildcard} ESCAPE '!')  |  ({char} LIKE {#pattern})
        ({text} LIKE '%' || {text} || '%')  |  starts_with({text}, {#part})  |  ({text} ~ '{^a;[0-9]+;r$}')
        D {contains;ends_with}({text}, {text})  |  D {isnan;isfinite}({float})
    """,
    text="""
        3* ({text} || {text})  |  ({text} || {#part} || {int})  |  2* concat({text}, {T})  |  3* {lower;upper}({text})
        concat_ws({#part}, {text}, {int}, {text})  |  2* substring({text}, {#small}, {#small})
        substring({text} FROM {small})  |  substr({text}, {small}, {#small})  |  2* {left;right}({text}, {small})
        {left;right}({text}, {#negative})  |  2* {trim;ltrim;rtrim}({text})  |  reverse({text})
        trim({BOTH;LEADING;TRAILING} {#part} FROM {text})  |  replace({text}, {#part}, {text})
        split_part({text}, {#part}, {1;2;-1})  |  {lpad;rpad}({text}, {#small}, {#part})  |  repeat({text}, {2;0;3})
        4* CAST({T} AS {TEXT;VARCHAR(6)})  |  CAST({char} AS TEXT)  |  CAST({enum} AS TEXT)  |  chr(70 + {small})
        CASE WHEN {bool} THEN {#text} ELSE {#part} END
        D strftime({date}, '%Y-%m')  |  P to_char({date}, 'YYYY-MM')  |  P overlay({text} PLACING {#part} FROM 2)
    """,
    char="CAST({text} AS CHAR(4))",
    date="""
        2* ({date} {+;-} {small})  |  ({date} + {#rows})  |  2* CAST({timestamp} AS DATE)
        CAST({timestamptz} AS DATE)  |  make_date(2020 + {small}, {1;2;12}, {1;28})
        CAST(CAST({date} AS TEXT) AS DATE)  |  CAST(date_trunc('{month;year;week}', {date}) AS DATE)
        D last_day({date})
    """,
    timestamp=f"""
        3* date_trunc({_UNIT}, {{timestamp}})  |  2* ({{timestamp}} {{+;-}} {{#period}})  |  ({{date}} + {{time}})
        ({{timestamp}} {{+;-}} {{interval}})  |  2* ({{date}} {{+;-}} {{#period}})  |  CAST({{date}} AS TIMESTAMP)
        2* ({{timestamptz}} AT TIME ZONE {_ZONE})  |  CAST({{timestamptz}} AS TIMESTAMP)
        D date_trunc({_UNIT}, {{date}})  |  D time_bucket(INTERVAL '{{15 minutes;7 days;3 months}}', {{timestamp}})
        P date_bin(INTERVAL '{{15 minutes;7 days}}', {{timestamp}}, TIMESTAMP '2001-01-01 00:00:00')
    """,
    timestamptz=f"""
        3* date_trunc({_UNIT}, {{timestamptz}})  |  2* ({{timestamptz}} {{+;-}} {{#period}})
        ({{timestamptz}} + {{interval}})  |  ({{timestamp}} AT TIME ZONE {_ZONE})
        CAST({{timestamp}} AS TIMESTAMPTZ)  |  CAST({{date}} AS TIMESTAMPTZ)  |  P date_trunc({_UNIT}, {{date}})
    """,
    time="CAST({timestamp} AS TIME)  |  ({time} {+;-} {interval})  |  P CAST({timestamptz} AS TIME)",
    interval="""
        3* ({timestamp} - {timestamp})  |  ({timestamptz} - {timestamptz})  |  ({interval} {+;-} {interval})
        (- {interval})  |  ({interval} * {small})  |  ({interval} {*;/} {#positive})  |  ({interval} * {#factor})
        P ({time} - {time})  |  D (INTERVAL ({small}) {DAY;HOUR;MONTH})
    """,
)

# `[ ... ]` is the call, after which FILTER and OVER stand. `{?}` may become DISTINCT.
AGGREGATES = _by_type(
    int="""
        4* [count(*)]  |  4* [count({?}{T})]  |  [{min;max}({int})]  |  [{bit_and;bit_or;bit_xor}({int})]
        P 2* [sum({?}{small})]  |  D 5* [sum({?}{int})]  |  2* [sum(CASE WHEN {bool} THEN 1 ELSE 0 END)]
    """,
    small="[{min;max}({small})]",
    decimal="""
        3* [sum({decimal})]  |  [sum({?}{=decimal})]  |  2* [{min;max}({=decimal})]  |  P 2* [sum({?}{int})]
        P 2* [avg({?}{int})]  |  P 2* [avg({decimal})]  |  P [{variance;stddev;var_pop;stddev_pop}({@exact})]
    """,
    float="2* [{min;max}({float})]  |  2* [{sum;avg}({?}{@ratio})]  |  D 2* [avg({?}{@exact})]",
    bool="[{bool_and;bool_or}({bool})]",
    interval="[{min;max}({=interval})]  |  P [{sum;avg}({interval})]",
    **{type: f"[{{min;max}}({{{type}}})]" for type in ("text", "char", "date", "timestamp", "timestamptz", "time")},
    enum="[{min;max}({enum})]",
)

# These take no OVER.
GROUP_AGGREGATES = _by_type(
    int="percentile_disc({0.5;0.25;0;1}) WITHIN GROUP (ORDER BY {int} {ASC;DESC})",
    float="percentile_cont({0.5;0.25;0;1}) WITHIN GROUP (ORDER BY {@ratio})  |  D median({small})",
)

# Their last bits are open, so they stand only in the outermost list of columns. A covariance near 0 is all rounding
# error in the database too, so a sum turns the relative tolerance into an absolute one.
INEXACT_SCALARS = _read("""
    {sin;cos;atan;cbrt;tanh}({float})  |  {ln;log10}(abs({float}) + 1)  |  {exp;sinh}({@ratio})
    power({@ratio}, {2;3})  |  power(abs({float}), {#factor})  |  atan2({float}, {float})
""")
INEXACT_AGGREGATES = _read("""
    5* [{sum;avg}({float})]  |  D 2* [avg({int})]  |  D 2* [avg({decimal})]
    3* [{stddev;variance;var_pop;stddev_pop}({@tame})] + 1  |  [corr({@tame}, {@ratio})] + 2
    [{covar_pop;covar_samp;regr_slope;regr_intercept;regr_avgx;regr_r2;regr_sxy;regr_count}({@tame}, {@ratio})] + 9999
""")
INEXACT_GROUP_AGGREGATES = _read("""
    percentile_cont({0.5;0.9;0.33}) WITHIN GROUP (ORDER BY {@tame} {ASC;DESC}) + 9999  |  D median({decimal})
    D quantile_cont({@tame}, {0.1;0.75}) + 9999  |  D median({int})
""")

# Peers get the same value from these,
RANKS = _by_type(int="{rank;dense_rank}()", float="{percent_rank;cume_dist}()")
# and these need an order without ties.
POSITIONS = _by_type(int="3* row_number()  |  ntile({#positive})")
NEIGHBOURS = _read("2* {lag;lead}({T})  |  {lag;lead}({T}, {#small})  |  {lag;lead}({T}, {#positive}, {T})")
FRAME_VALUES = _read("2* {first_value;last_value}({T})  |  nth_value({T}, {#positive})")
