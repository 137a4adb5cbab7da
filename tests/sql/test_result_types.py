"""The binder gives each expression the type that the database gives it."""

from itertools import product

import pytest

from strom_sqla.plan.types import Kind

NUMBERS = ["s", "k", "b", "d", "e", "w", "r", "f", "1", "200", "-32768", "40000", "-2147483648", "0.05", "1e2"]
DUCKDB_NUMBERS = ["s::TINYINT", "k::UTINYINT", "k::UINTEGER", "k::UBIGINT", "b::HUGEINT", "w::DECIMAL(38,2)"]


def differences(front, expressions, tail=""):
    """On PostgreSQL a computed numeric or text has no modifiers."""

    def essence(sql_type):
        exact = front.style.name == "NATIVE" or sql_type.kind not in (Kind.NUMERIC, Kind.TEXT)
        return str(sql_type) if exact and sql_type.kind is not Kind.ENUM else sql_type.kind

    text = f"SELECT {', '.join(f'{expression} AS x{n}' for n, expression in enumerate(expressions))} FROM t {tail}"
    ours = [essence(column.type) for column in front.bind(text).plan.outputs]
    theirs = map(essence, front.database_types(text))
    return "; ".join(f"{text}: {a}, not {b}" for text, a, b in zip(expressions, ours, theirs, strict=True) if a != b)


def numbers(specimens):
    return NUMBERS + DUCKDB_NUMBERS * (specimens.backend == "duckdb")


@pytest.mark.parametrize(
    "form",
    [
        "{} + {}",
        "{} * {}",
        "{} / {}",
        "coalesce({}, {})",
        "nullif({}, {})",
        "CASE WHEN p THEN {} ELSE {} END",
        "CASE WHEN p THEN {} WHEN NOT p THEN {} END",
        "coalesce(1, {}, {})",
        "lag({}, 1, {}) OVER ()",
    ],
)
def test_pairs_of_numbers(front, specimens, form):
    lefts = numbers(specimens)
    rights = ["1", "s"] if form.startswith("lag") else lefts
    pairs = [pair for pair in product(lefts, rights) if "-2147483648" not in pair or min(map(len, pair)) == 1]
    assert differences(front, [form.format(*pair) for pair in pairs if set(pair) != {"40000"}]) == ""


def test_remainders(front, specimens):
    exact = [number for number in numbers(specimens) if number not in ("r", "f")]
    assert differences(front, [f"{left} % {right}" for left, right in product(exact, exact)]) == ""


def test_set_operations(front, specimens):
    pairs = list(product([*numbers(specimens), "NULL"], numbers(specimens)))
    left, right = (", ".join(f"{pair[side]} AS y{n}" for n, pair in enumerate(pairs)) for side in (0, 1))
    union = f"(SELECT {left} FROM t UNION ALL SELECT {right} FROM t) AS both_sides"
    assert differences(front, [f"y{n}" for n in range(len(pairs))], f", {union}") == ""


def test_aggregates(front, specimens):
    forms = ["sum({})", "avg({})", "min({})", "count({})", "stddev({})", "var_pop({})", "corr({}, k)"]
    forms += ["regr_count({}, k)"]
    expressions = [form.format(number) for form, number in product(forms, numbers(specimens))]
    assert (
        differences(
            front,
            [
                *expressions,
                "percentile_disc(0.3) WITHIN GROUP (ORDER BY d)",
                "bool_or(p)",
                "bit_or(s)",
                "max(g)",
                "grouping(k)",
            ],
            "GROUP BY k",
        )
        == ""
    )


def test_window_functions(front):
    calls = ["row_number()", "rank()", "dense_rank()", "percent_rank()", "cume_dist()", "ntile(3)", "lead(d)"]
    calls += ["first_value(v)", "nth_value(dt, 2)", "sum(k)", "avg(d)", "count(*)"]
    assert differences(front, [f"{call} OVER (ORDER BY id)" for call in calls]) == ""


def test_literals_and_casts(front):
    expressions = ["'a'", "-(-2147483648)", "-9223372036854775808", "9223372036854775808", ".5", "1.", "+s"]
    expressions += ["s + +1", "s + 1::int", "s + (1)", "s + NULL", "coalesce(dt, ts)", "coalesce(g, 'low')", "-d"]
    expressions += ["k::float(10)", "k::float", "k::numeric", "k::decimal(5)", "DOUBLE PRECISION '1'", "TIME '01:02'"]
    expressions += ["TIMESTAMP WITH TIME ZONE '2024-01-01'", "INTERVAL '1' DAY", "'low'::grade", "p::int", "k::bool"]
    assert differences(front, expressions) == ""


def test_bound_parameters(front):
    marker = "?" if front.style.name == "NATIVE" else "%s"
    values = [1, -40000, 2**40, 1.5]
    text = f"SELECT {', '.join([f's + {marker}'] * len(values))} FROM t"
    assert tuple(column.type for column in front.bind(text, values).plan.outputs) == front.database_types(text, values)
