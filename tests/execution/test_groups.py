"""Grouping, through each kind of table and each kind of accumulator."""

import pytest

from tests.database import assert_same

QUERIES = {
    "no keys": """SELECT count(*), count(price), sum(price), sum(sparse), sum(huge), min(day), max(ratio), min(ratio),
        sum(ratio), avg(price), avg(id), min(kind), max(price), bit_and(id + 4096), bit_or(hot) FROM facts""",
    "no rows": "SELECT count(*), sum(price), min(kind), max(note), avg(ratio), max(huge) FROM facts WHERE id < 0",
    "no table rows": "SELECT kind, count(*) FROM nothing_here GROUP BY kind",
    "wide sums of no table rows": "SELECT sum(CAST(item AS DECIMAL(30, 4)) * 1000000000) FROM nothing_here",
    "wide sums under LIMIT 0": "SELECT sum(huge), sum(sparse) FROM (SELECT * FROM facts LIMIT 0) AS none_left",
    "few groups": """SELECT kind, flag, count(*), sum(price * price), sum(sparse), sum(ratio), min(price), max(day)
        FROM facts GROUP BY kind, flag""",
    "direct array": "SELECT id, hot, sum(price), count(item) FROM facts GROUP BY id, hot",
    "more groups than lines": "SELECT day, item, sum(price), max(ratio) FROM facts WHERE id < 700 GROUP BY day, item",
    "runs of one key": "SELECT id - id % 3, count(*), max(price), sum(ratio) FROM facts GROUP BY 1",
    "an ascending key": "SELECT f.id, count(*), sum(starts) FROM facts f JOIN offers USING (item) GROUP BY f.id",
    "few hashed groups": "SELECT ratio, count(*), sum(price), min(id) FROM facts GROUP BY ratio",
    "wide keys": "SELECT sparse, huge, count(*) FROM facts WHERE id < 500 GROUP BY sparse, huge",
    "computed text": """SELECT kind || '/' || substring(note, 6, 1), count(*), max(substring(note, 7)) FROM facts
        GROUP BY 1""",
    "text from a case": "SELECT CASE WHEN price > 0 THEN kind ELSE 'other' END, count(*) FROM facts GROUP BY 1",
    "wide extremes": "SELECT hot, min(huge), max(huge), max(price / 3), sum(price / 7) FROM facts GROUP BY hot",
    "scale of each value": """SELECT hot, sum(CASE WHEN hot = 2 THEN price * price ELSE 0 END),
        max(COALESCE(price, 20)) FROM facts GROUP BY hot""",
    "distinct calls": """SELECT hot, count(DISTINCT item), sum(DISTINCT item), count(DISTINCT kind)
        FROM facts GROUP BY hot""",
    "values that a direct array only carries": """SELECT i.item, i.kind || '!', weight, i.sparse, count(note)
        FROM facts JOIN items i USING (item) GROUP BY 1, 2, 3, 4""",
    "values that a hash table only carries": """SELECT i.sparse, f.hot, i.kind, weight
        FROM facts f LEFT JOIN items i USING (item) GROUP BY 1, 2, 3, 4""",
    "distinct rows": "SELECT DISTINCT kind, hot FROM facts",
    "having": "SELECT item FROM facts GROUP BY item HAVING sum(price) > 0 AND count(*) > 45",
    "groups of groups": "SELECT n, count(*) FROM (SELECT day, count(price) AS n FROM facts GROUP BY day) s GROUP BY n",
}


@pytest.mark.parametrize("name", QUERIES)
def test_groups_match_the_database(tables, name):
    assert_same(tables, QUERIES[name])


def test_groups_whose_words_could_pass_for_empty_or_spill_into_each_other(tables):
    """Two small sums share a word, and a group's count is left out where another word shows that it has rows."""
    most = (2**32 - 1) // 3001
    for calls in (
        f"count(*), sum({most} + 0 * id), sum(id), sum(CASE WHEN flag THEN {most + 1} END)",
        "sum(CASE WHEN hot <> 2 THEN id END), sum(id * (hot % 2)), max(CASE WHEN hot <> 3 THEN 0 END)",
        "min(CASE WHEN hot = 2 THEN CAST('NaN' AS FLOAT8) ELSE ratio END)",
        "min(CASE WHEN hot = 2 THEN 9223372036854775807 ELSE sparse END)",
    ):
        assert len(assert_same(tables, f"SELECT hot, {calls} FROM facts GROUP BY hot")) == 7


def test_texts_that_differ_in_one_byte_at_any_place(database):
    """Texts are hashed and compared eight bytes at a time. Joining two parts keeps them out of a dictionary."""
    database.run(
        """CREATE TABLE texts AS SELECT repeat('m', lead) AS head, byte || repeat('m', rest) AS tail
        FROM generate_series(0, 17) AS a(lead), generate_series(0, 17) AS r(rest),
            (VALUES ('a'), ('m'), ('z')) AS b(byte)"""
    )
    whole = "(head || tail)" + ' COLLATE "C"' * (database.backend == "postgresql")
    assert_same(database, f"SELECT {whole} AS s, count(*) FROM texts GROUP BY s ORDER BY s")
    pairs = "FROM (SELECT head || tail AS s FROM texts) a, (SELECT head || tail AS s FROM texts) b"
    assert_same(database, f"SELECT sum(CASE WHEN a.s = b.s THEN 1 END) {pairs}")


def test_the_work_items_of_a_cpu_have_local_memory_of_their_own(duckdb_database, monkeypatch):
    """There are rows enough for its threads to overlap."""
    monkeypatch.setenv("STROM_SCHEDULE", "cpu")
    duckdb_database.run("CREATE TABLE t AS SELECT (range % 7)::INTEGER AS k FROM range(3500000)")
    for _ in range(5):
        rows = assert_same(duckdb_database, "SELECT k, count(*) FROM t GROUP BY k")
        assert {count for _, count in rows} == {500_000}
