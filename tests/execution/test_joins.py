"""Joins, through each kind of join table."""

import pytest

import strom_sqla
from tests.database import assert_same
from tests.hostile import flip_all_left_joins

QUERIES = {
    "key is the position": "SELECT i.shelf, sum(f.price * i.weight) FROM facts f JOIN items i USING (item) GROUP BY 1",
    "bitmap": "SELECT count(*), sum(price) FROM facts f JOIN items i USING (item) WHERE i.kind IN ('kind 1', 'x')",
    "sieve": """SELECT count(*), sum(f.price), min(o.id) FROM facts f JOIN offers o ON o.starts = f.id
        WHERE f.hot <> 2 AND f.kind IN ('kind 1', 'kind 4') AND (f.ratio > -3 OR f.flag)""",
    "hashed": "SELECT f.id, i.item FROM facts f JOIN items i ON f.sparse = i.sparse",
    "duplicate keys": "SELECT f.id, o.id FROM facts f JOIN offers o ON f.item = o.item",
    "chain": """SELECT f.id, o.id, i.kind, p.id FROM facts f JOIN offers o ON f.item = o.item
        LEFT JOIN items i ON i.item = o.starts LEFT JOIN offers p ON p.item = i.shelf AND p.id > o.id
        WHERE f.id < 400""",
    "build side with a payload": """SELECT f.id, s.label, s.total FROM facts f LEFT JOIN (
        SELECT o.id, i.kind || '!' AS label, i.weight + o.starts AS total FROM offers o JOIN items i USING (item)
        ) s ON s.id = f.id WHERE f.id < 200""",
    "build side that expands": """SELECT count(*), sum(s.b) FROM facts f LEFT JOIN (
        SELECT a.starts, b.id AS b FROM offers a JOIN offers b USING (item)) s ON s.starts = f.id""",
    "text and composite keys": "SELECT f.id, i.item FROM facts f JOIN items i ON f.kind = i.kind AND f.hot = i.shelf",
    "keys of two scales": "SELECT f.id, i.item FROM facts f JOIN items i ON f.price = i.weight",
    "nulls that match": """SELECT count(*) FROM facts f JOIN offers o ON f.item IS NOT DISTINCT FROM o.item""",
    "semi and anti": """SELECT count(*) FROM facts f WHERE EXISTS (SELECT 1 FROM offers o WHERE o.item = f.item)
        AND NOT EXISTS (SELECT 1 FROM offers o WHERE o.item = f.item AND o.starts > f.id)""",
    "mark": "SELECT item IN (SELECT item FROM offers), count(*) FROM facts GROUP BY 1",
    "empty build side": "SELECT i.item, n.kind FROM items i LEFT JOIN nothing_here n ON n.item = i.item",
    "all pairs": "SELECT count(*), sum(i.weight) FROM offers o, items i WHERE o.id % i.item = 3",
    "point in a range": "SELECT f.id, o.id FROM facts f JOIN offers o ON f.id BETWEEN o.starts AND o.ends",
    "band": """SELECT i.item, count(f.id) FROM items i LEFT JOIN facts f
        ON f.price > i.weight - 0.25 AND f.price <= i.weight + 0.5 GROUP BY 1""",
    "scalar subquery": "SELECT id FROM facts WHERE price > (SELECT max(weight) FROM items WHERE item < 38)",
}


@pytest.mark.parametrize("name", QUERIES)
def test_joins_match_the_database(tables, name):
    assert_same(tables, QUERIES[name])


def test_a_small_left_side_keeps_its_unmatched_and_its_equal_rows_when_the_right_one_streams(tables, monkeypatch):
    flip_all_left_joins(monkeypatch)
    sql = """SELECT o.item, f.id, f.note FROM (SELECT item FROM offers) o
        LEFT JOIN facts f ON f.item = o.item AND f.id < 9 * o.item AND o.item <> 6"""
    assert {row[1] is None for row in assert_same(tables, sql)} == {True, False}
    assert any("anti" in each.name for each in strom_sqla.last_report(tables.engine).operators)
