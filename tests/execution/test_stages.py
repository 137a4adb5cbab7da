"""Plans that are cut into stages, each of which runs in pieces, give the database's answers."""

import pytest

from strom_sqla import last_report
from tests import hostile
from tests.database import assert_same, assert_same_error
from tests.execution.conftest import TABLES

QUICK_BUILDS = {"strom_kernel_optimize": False}  # Stages have many kernels, and other tests cover those.
LINES = """CREATE TABLE lines AS SELECT CAST(i / 4 AS INTEGER) AS fact, CAST(i * 13 % 3001 AS INTEGER) AS other,
    CAST(i % 9 AS INTEGER) AS n, CASE WHEN i % 17 <> 0 THEN 'line ' || i END AS label,
    INTERVAL '1 hour' * (i % 50) AS span FROM generate_series(1, 12000) AS s(i)"""

# Each with the number of stages that it takes at least.
QUERIES = {
    "rows": ("SELECT id, note, huge, ratio, flag FROM facts WHERE hot <> 2", 1),
    "no keys": ("SELECT count(*), sum(price), min(note), max(day), sum(huge), avg(ratio) FROM facts", 2),
    "few groups": ("SELECT kind, count(price), sum(price), avg(price), max(note) FROM facts GROUP BY 1", 2),
    "groups of an ascending key": ("SELECT fact, sum(n) FROM lines GROUP BY 1 HAVING sum(n) > 20", 1),
    "many groups": ("SELECT other, label, max(span), count(*) FROM lines GROUP BY 1, 2", 2),
    "one distinct argument": ("SELECT count(DISTINCT other), sum(n), count(*) FROM lines", 3),
    "several distinct arguments": ("SELECT n, count(DISTINCT other), count(DISTINCT fact) FROM lines GROUP BY 1", 2),
    "quotients": (
        "SELECT avg(a) FROM (SELECT item, day, avg(price) AS a FROM facts GROUP BY 1, 2) s WHERE a > -9",
        3,
    ),
    "small build side": ("SELECT i.kind, sum(f.price) FROM facts f JOIN items i USING (item) GROUP BY 1", 2),
    "keys that ascend alike": ("SELECT f.id, f.note, l.n FROM lines l LEFT JOIN facts f ON f.id = l.fact", 1),
    "both sides large": ("SELECT f.id, f.note, l.label FROM lines l LEFT JOIN facts f ON f.id = l.other", 3),
    "keys of two kinds": ("SELECT f.note, l.label FROM lines l JOIN facts f ON f.price * 100 = l.other", 3),
    "text keys": (
        "SELECT count(*) FROM lines a WHERE NOT EXISTS (SELECT 1 FROM lines b WHERE b.label || '0' = a.label)",
        4,
    ),
    "a table read whole and in pieces": ("SELECT id FROM facts WHERE price > (SELECT avg(price) FROM facts)", 2),
    "top rows": ("SELECT label, n FROM lines ORDER BY n DESC, label LIMIT 20 OFFSET 3", 2),
    "sort": ("SELECT other, label FROM lines ORDER BY other DESC, fact", 2),
    "sort with nulls": ("SELECT price, id, note FROM facts ORDER BY price NULLS FIRST, id", 2),
    "window": ("SELECT other, fact, sum(n) OVER (PARTITION BY other ORDER BY fact) FROM lines", 2),
    "union": (
        """SELECT max(x), sum(x), max(t)
        FROM (SELECT price AS x, kind AS t FROM facts UNION ALL SELECT n, label FROM lines) u""",
        3,
    ),
    "shared": (
        "WITH s AS (SELECT n, sum(other) AS t FROM lines GROUP BY 1) SELECT n FROM s WHERE t = (SELECT max(t) FROM s)",
        3,
    ),
    "nothing left": ("SELECT other, count(*) FROM lines WHERE n + other < 0 GROUP BY other, label", 2),
}


def create_lines(database):
    database.run(LINES.replace("i / 4", "i // 4") if database.backend == "duckdb" else LINES)
    return database


@pytest.fixture(
    scope="module",
    params=[("duckdb", "gpu"), pytest.param(("postgresql", "cpu"), marks=pytest.mark.long)],
    ids="-".join,
)
def cramped(request, make_database):
    backend, schedule = request.param
    with pytest.MonkeyPatch.context() as patch, make_database(backend, **QUICK_BUILDS) as database:
        patch.setenv("STROM_SCHEDULE", schedule)
        hostile.in_pieces(patch, 8000)
        database.run(*TABLES)
        yield create_lines(database)


@pytest.mark.parametrize("name", QUERIES)
def test_stages_match_the_database(cramped, name):
    sql, least = QUERIES[name]
    assert_same(cramped, sql)
    report = last_report(cramped.engine)
    stages = sum(operator.name.startswith("stage") for operator in report.operators)
    assert stages >= least, report
    assert report.parts[0].pieces > stages, report


@pytest.mark.parametrize(("condition", "stages"), [("true", 1), ("f.note LIKE '%77%'", 2)])
def test_a_build_side_is_stored_only_if_that_shrinks_it(cramped, monkeypatch, condition, stages):
    hostile.in_pieces(monkeypatch, 600_000)
    build = "SELECT f.id, f.note, i.kind FROM facts f LEFT JOIN items i USING (item)"
    sql = f"SELECT l.*, b.* FROM lines l LEFT JOIN ({build} WHERE {condition}) b ON b.id = l.other"
    assert assert_same(cramped, sql)
    report = last_report(cramped.engine)
    assert sum(operator.name.startswith("stage") for operator in report.operators) == stages < report.parts[0].pieces


@pytest.fixture(scope="module")
def people(cramped):
    name = "CASE WHEN i % 97 <> 0 THEN 'person ' || i END"
    cramped.run(f"CREATE TABLE people AS SELECT i AS id, {name} AS name FROM generate_series(1, 12000) AS s(i)")


@pytest.mark.parametrize(
    ("join", "order", "is_deferred"),
    [("JOIN", "p.id", True), ("JOIN", "p.name, p.id", False), ("LEFT JOIN", "1", False)],
)
def test_the_texts_of_the_first_groups_are_fetched_after_the_limit(
    cramped, people, monkeypatch, join, order, is_deferred
):
    hostile.in_pieces(monkeypatch, 150_000)
    rows = f"lines l {join} people p ON p.id = l.other"
    groups = f"SELECT p.id, p.name, sum(l.n) AS total FROM {rows} GROUP BY 1, 2"
    assert assert_same(cramped, f"{groups} ORDER BY total DESC, {order} LIMIT 100 OFFSET 1")
    names = [operator.name for operator in last_report(cramped.engine).operators]
    assert "stage 1" in names
    assert ("scan people" in names[names.index("limit") :]) == is_deferred


def test_a_fault_in_a_late_piece_gives_the_databases_error(cramped):
    assert_same_error(cramped, "SELECT max(CAST(fact * 11 AS SMALLINT)) FROM lines")
