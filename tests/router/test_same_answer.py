"""The comparison accepts what the database leaves open, and nothing else."""

import datetime
import math
from decimal import Decimal

import pytest

from strom_sqla.router.verification import Answer, difference


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def connection(request, make_database):
    with make_database(request.param) as database:
        database.run(
            "CREATE TABLE t (id INTEGER, k INTEGER)",
            "INSERT INTO t VALUES (1, 10), (2, 10), (3, 20), (4, 20), (5, 20), (6, 30), (7, NULL), (8, NULL)",
            "CREATE TABLE f (g INTEGER, x FLOAT8, r REAL)",
            "INSERT INTO f VALUES (1, 1e17, 1), (1, 3, 1), (1, -1e17, 1), (2, 0.1, 16777216), (2, 0.2, 1), (2, 0.3, 1)",
            "CREATE TABLE many AS SELECT CAST(i AS INTEGER) AS id, i % 2 AS k FROM generate_series(1, 20000) AS s(i)",
        )
        with database.plain.connect() as connected:
            yield connected


def judge(connection, sql, rows, parameters=None):
    def ask(text):
        return connection.exec_driver_sql(text, parameters).fetchall()

    result = connection.exec_driver_sql(sql, parameters)
    names = list(result.keys())
    return difference(sql, Answer(names, result.fetchall()), Answer(names, rows), ask)


def column(*values):
    return [(value,) for value in values]


@pytest.mark.parametrize(
    ("sql", "right", "wrong"),
    [
        ("SELECT id FROM t WHERE id < 4", column(3, 1, 2), column(1, 2, 2)),
        ("SELECT id FROM t ORDER BY k", column(2, 1, 5, 3, 4, 6, 8, 7), column(1, 3, 2, 4, 5, 6, 7, 8)),
        ("SELECT id FROM t ORDER BY k DESC NULLS FIRST LIMIT 4;", column(8, 7, 6, 5), column(8, 7, 6, 1)),
        ("SELECT id FROM t ORDER BY k LIMIT 3", column(2, 1, 5), column(1, 5, 3)),
        ("SELECT id FROM t ORDER BY k LIMIT 4", column(2, 1, 5, 4), column(1, 2, 5, 5)),
        ("SELECT id FROM t ORDER BY k LIMIT 2 OFFSET 1", column(1, 5), column(5, 1)),
        ("SELECT id FROM t ORDER BY k OFFSET 4 ROWS FETCH FIRST 2 ROWS ONLY", column(3, 6), column(2, 6)),
        ("SELECT id FROM t ORDER BY k, id DESC LIMIT 3", column(2, 1, 5), column(2, 1, 4)),
        ("SELECT id FROM t WHERE k = 20 LIMIT 2", column(5, 4), column(5, 6)),
        ("SELECT id AS k FROM t ORDER BY k LIMIT 2", column(1, 2), column(2, 1)),
        ("SELECT id AS k FROM t ORDER BY t.k LIMIT 2", column(2, 1), column(1, 3)),
        ('SELECT id, k AS "Key" FROM t ORDER BY "Key" LIMIT 1', [(2, 10)], [(3, 20)]),
        ("(SELECT id, k FROM t -- ORDER BY id\n ORDER BY 2 LIMIT 1)", [(2, 10)], [(2, 20)]),
        ("SELECT id, k FROM t UNION ALL SELECT 9, 10 ORDER BY k LIMIT 1", [(9, 10)], [(3, 20)]),
        ("SELECT k FROM t GROUP BY k ORDER BY count(*) DESC LIMIT 2", column(20, None), column(20, 30)),
        ("SELECT id, k IS DISTINCT FROM 10 FROM t ORDER BY k LIMIT 1", [(2, False)], [(2, True)]),
        ("SELECT id FROM many ORDER BY k LIMIT 2", column(20000, 19998), column(20000, 19999)),
        ("SELECT sum(x) FROM f WHERE g = 1", column(3.0), column(1000.0)),
        ("SELECT sum(x) AS total FROM f WHERE g = 2", column(0.6), column(0.6 + 1e-13)),
        ("SELECT sum(x) FILTER (WHERE g = 2) FROM f", column(0.6), column(0.6 + 1e-13)),
        ("SELECT var_pop(x) FROM f WHERE g = 2", column(0.02 / 3 + 1e-13), column(0.02 / 3 + 1e-10)),
        ("SELECT exp(x) FROM f WHERE x = 3", column(math.nextafter(math.exp(3), 0)), column(math.exp(3) + 1e-12)),
        ("SELECT x * 2 FROM f WHERE x = 3", column(6.0), column(math.nextafter(6.0, 0))),
        ("SELECT g, sum(x * 0) FROM f GROUP BY g ORDER BY 2, 1", [(1, 0.0), (2, 0.0)], [(2, 0.0), (1, 0.0)]),
    ],
)
def test_only_ties_and_rounding_may_differ(connection, sql, right, wrong):
    assert judge(connection, sql, right) is None
    assert judge(connection, sql, wrong).startswith("Row ")


def test_a_limit_may_be_a_parameter(connection):
    mark = "$1" if connection.dialect.name == "duckdb" else "%s"
    assert judge(connection, f"SELECT id FROM t ORDER BY k LIMIT {mark}", column(2, 1, 5), (3,)) is None
    assert judge(connection, f"SELECT id FROM t ORDER BY k LIMIT {mark}", column(2, 1, 6), (3,))


def test_a_sum_of_reals_has_the_precision_of_its_type(connection):
    found = judge(connection, "SELECT sum(r) FROM f WHERE g = 2", column(16777220.0))
    assert (found is None) == (connection.dialect.name == "postgresql")


MOMENT = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (1, True),
        (1, 1.0),
        (1, Decimal(1)),
        (Decimal("1.50"), Decimal("1.5")),
        ("a", "a "),
        (b"a", memoryview(b"a")),
        (None, math.nan),
        (math.nan, math.inf),
        (MOMENT, MOMENT.astimezone(datetime.timezone(datetime.timedelta(hours=1)))),
    ],
)
def test_types_and_digits_count(expected, actual):
    assert difference("SELECT a FROM t", Answer(["a"], [(expected,)]), Answer(["a"], [(actual,)]), None)
    assert difference("SELECT a FROM t", Answer(["a"], [(expected,)]), Answer(["a"], [(expected,)]), None) is None


def test_names_and_row_counts_count():
    assert "named" in difference("SELECT a FROM t", Answer(["a"], []), Answer(["A"], []), None)
    assert "0 rows" in difference("SELECT a FROM t", Answer(["a"], [(1,)]), Answer(["a"], []), None)
