"""Expressions over the table `t`, in groups that share a statement and so a build."""

from typing import NamedTuple


class Group(NamedTuple):
    """Expressions, separated by semicolons: for every database, and for one only."""

    common: str
    duckdb: str = ""
    postgresql: str = ""

    def expressions(self, backend):
        return [
            expression.strip()
            for expression in f"{self.common};{getattr(self, backend)}".split(";")
            if expression.strip()
        ]

    def statement(self, backend):
        columns = (f"{expression} AS c{number}" for number, expression in enumerate(self.expressions(backend)))
        return f"SELECT id, {', '.join(columns)} FROM t"


def each(template, words):
    return "".join(template.replace("{}", word) + ";" for word in words.split())


GROUPS = {
    "rounding": Group(
        each("{}(price); {}(x); {}(r); {}(i)", "abs sign floor ceil round trunc")
        + each("{}(price, 1); {}(price, 4); {}(price, -1); {}(small, -1); {}(i, 2)", "round trunc")
        + "round(wide, 3); floor(wide); sign(odd); abs(odd); mod(i, k); mod(price, 0.4); ceiling(share)",
        duckdb="round(x, 2); round(far, 5); round(x, -1); round(r, 1); trunc(x, 1); round(odd, 2);"
        "x % 2.5; x // 2; price // 3",
        postgresql="round(price, n); trunc(price, n); round(price / k, 3); div(price, k);"
        "sqrt(abs(price)); sqrt(abs(wide))",
    ),
    "quotients of floats": Group("r / CAST(k AS REAL); r / CAST(7 AS REAL); r / 7; CAST(price AS REAL)"),
    "extremes and bits": Group(
        "greatest(n, k, small); least(n, price); greatest(odd, x); least(odd, 1); greatest(s, part); least(d, ts);"
        "greatest(n, NULL); i & small; big | 12; small & 7; ~small; ~big; i >> n; big >> (n * 7); k << 20; small >> k",
        duckdb="xor(i, big); ~CAST(k AS UTINYINT); CAST(k AS UINTEGER) & 3",
        postgresql="i # big; i << n; small << n; big << n; @ price",
    ),
    "math": Group(
        each("{}(x)", "sin cos tan atan tanh cbrt degrees radians")
        + each("{}(x / 1001)", "asin acos exp sinh cosh")
        + each("{}(abs(x) + 0.5)", "sqrt ln log log10 cot")
        + "atan2(x, n); power(abs(x), 0.3); power(k, n); x ^ 2; pi() * n; sqrt(k); floor(log10(power(10, k + n)))",
        duckdb="log2(k); log(k + 1, abs(x) + 1); isnan(odd); isinf(odd); isfinite(odd); sqrt(abs(price)); exp(share)",
    ),
    "slices of text": Group(
        "length(s); char_length(c); ascii(s); substring(s, n, k); substring(s FROM n); substring(s FROM 0 FOR 3);"
        "left(s, n); right(s, n); position(part IN s); strpos(s, ''); trim(s); ltrim(s, part); rtrim(s, 'aé ');"
        "trim(BOTH 'a😀' FROM s); split_part(s, part, k); split_part(s, 'a', -k); starts_with(s, part)",
        duckdb="substring(s, n, 4 - k); strlen(s); ends_with(s, part); contains(s, part); trim(s || chr(160))",
        postgresql="octet_length(s); octet_length(c); btrim(s, part)",
    ),
    "new text": Group(
        "s || part; c || '|' || n; concat(s, n, c, truth, '.'); concat_ws(part, c, s, NULL, latin);"
        "replace(s, part, '<é>'); replace(s, '', 'x'); lpad(part, n, 'é.'); rpad(s, n, 'xyz'); repeat(part, n);"
        "chr(k * k * k * k * 8); reverse(latin); upper(latin); lower(latin); upper(accented); lower(accented);"
        "CAST(s AS VARCHAR(3)); CAST(s AS CHAR(3))",
        duckdb="n || k",
        postgresql="overlay(s PLACING part FROM k FOR n); overlay(s PLACING part FROM 2); reverse(s); lpad(s, 9)",
    ),
    "patterns": Group(
        each("s LIKE '{}'", "% a% %a %a% %ab%b% a%é%😀 ab%ab %special%requests% _ %_é_% ab %a%a%a%a%a% %\\%%")
        + "s LIKE '%requests and more%'; s NOT LIKE '%b,%'; s LIKE ''; s LIKE pattern; s LIKE pattern ESCAPE '#';"
        "s LIKE '%#_%' ESCAPE '#'; s LIKE '%' || part || '%'; c LIKE 'ab'; c LIKE 'ab____'; c LIKE '% ';"
        "s ILIKE '%AB_%'; latin ILIKE '%z%i%'; accented ILIKE '%b%'; latin ILIKE 'A%[';"
        "s ILIKE '%ReQuests AND more%'; latin ILIKE '%@%'; accented ILIKE '%É%'; accented ILIKE '_ж%'",
    ),
    "fields": Group(
        each("extract({} FROM d)", "millennium century decade year isoyear quarter month week day doy dow isodow epoch")
        + each("extract({} FROM ts)", "year day hour minute second milliseconds microseconds epoch")
        + each("date_part('{}', ts)", "Month second milliseconds epoch")
        + each("extract({} FROM tm)", "hour second epoch")
        + each("extract({} FROM v)", "decade year month day hour minute second epoch")
        + "date_part('epoch', v); date_part('second', v); date_part('hour', d); extract(year FROM d) / 10",
        duckdb=each("{}(ts)", "year month dayofweek weekofyear dayofyear minute epoch"),
    ),
    "periods": Group(
        each("date_trunc('{}', ts)", "millennium century decade year quarter month week day hour minute milliseconds")
        + "date_trunc('month', d); date_trunc('hour', d); date(ts); make_date(2000 + n, k, k + 19)",
        duckdb=each("date_diff('{}', d, ts)", "century decade year quarter month week day hour second")
        + "date_diff('week', d, DATE '2000-01-01'); date_diff('minute', ts, clock); last_day(ts);"
        "time_bucket(INTERVAL '7 hours', ts); time_bucket(INTERVAL '5 months', d); time_bucket(INTERVAL '9 days', d)",
        postgresql="date_bin(INTERVAL '1 day 7 minutes', ts, clock); date_bin('15 minutes', z, '2001-01-01 00:07')",
    ),
    "date arithmetic": Group(
        "d + v; ts - v; v + ts; d + INTERVAL '1 month'; d - n; n + d; d - DATE '2000-01-01'; ts - clock; ts - d;"
        "d + tm; tm + v; tm - v; v + v; v - INTERVAL '1 day'; -v; v * n; v * share; n * INTERVAL '1 month'; v / k;"
        "d < DATE '2024-03-31' - INTERVAL '1 month 1 day'; ts - (TIMESTAMP '2024-01-31 01:00:00' + INTERVAL '1' MONTH)",
        duckdb="INTERVAL (n) DAY; to_months(n); to_seconds(i); to_hours(n)",
        postgresql="tm - TIME '12:00'; v / 2.7; ts + '1 day'",
    ),
    "printing": Group(
        each("CAST({} AS TEXT)", "big price share wide x far r truth d ts tm u grade"),
        postgresql="CAST(odd AS TEXT); CAST(price / k AS TEXT)",
    ),
    "formats": Group(
        "",
        duckdb="strftime(d, '%Y-%m'); strftime(ts, '%d.%m.%y %H:%M:%S.%f 100%%'); strftime(d, '%a %A, %-d %b %B é');"
        "strftime('%G-W%V-%u %j %w %-m %-H', ts); strftime(z, '%Y%m%d %H'); dayname(d); monthname(ts)",
        postgresql="to_char(d, 'YYYY-MM'); to_char(ts, 'DD.MM.YY HH24:MI:SS.US'); to_char(z, 'yyyy/mm/dd hh24');"
        "to_char(ts, 'Dy Day, FMDD Mon Month FMMonth FMDay FMMM'); to_char(ts, 'IYYY-IW-ID DDD \"Q\"Q')",
    ),
    "parsing": Group(
        "CAST(whole_text AS INTEGER); CAST(decimal_text AS DECIMAL(14,2)); CAST(float_text AS FLOAT8);"
        "CAST(float_text AS REAL); CAST(truth_text AS BOOLEAN); CAST(CAST(ts AS TEXT) AS TIMESTAMP);"
        "CAST(CAST(d AS TEXT) AS DATE); CAST(CAST(grade AS TEXT) AS grade); CAST(ts AS TIME)",
        postgresql="CAST(decimal_text AS NUMERIC)",
    ),
    "floats and decimals": Group(
        "CAST(x AS DECIMAL(8,2)); CAST(r AS DECIMAL(12,3)); CAST(far AS DECIMAL(38,12)); CAST(amount AS FLOAT8);"
        "CAST(wide AS FLOAT8); CAST(amount AS REAL); CAST(wide AS REAL); CAST(price AS REAL)",
        duckdb="CAST(CAST(wide AS HUGEINT) AS FLOAT8); amount / 3",
        postgresql="CAST(far AS NUMERIC); CAST(r AS NUMERIC)",
    ),
}

IN_A_ZONE = Group(
    each("date_trunc('{}', z)", "year week day hour minute")
    + "extract(hour FROM z); extract(minute FROM z); extract(epoch FROM z); CAST(z AS DATE); CAST(z AS TIMESTAMP);"
    "CAST(clock AS TIMESTAMPTZ); z > DATE '2023-03-26'; z + INTERVAL '1 month 1 day 1 hour';"
    "z - INTERVAL '3 months 20 days 5 hours';"
    "z AT TIME ZONE 'Australia/Lord_Howe'; clock AT TIME ZONE 'Europe/Berlin'; z AT TIME ZONE 'UTC'",
    postgresql="z - clock; z + v; z - INTERVAL '1 day'; date_trunc('decade', z)",
)
IN_UTC = Group(
    "CAST(z AS TEXT); z - clock; z + v; z - INTERVAL '1 month 9 hours'; date_trunc('month', z); d AT TIME ZONE 'UTC'"
)
