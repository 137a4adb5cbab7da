"""Statements that return rows: filtered, sorted, cut and joined end to end."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import strom_sqla
from strom_sqla.execution import prepared
from strom_sqla.execution.run import Run
from tests.database import assert_same

QUERIES = {
    "every type": "SELECT * FROM facts",
    "filtered": "SELECT id, note, price * 3, -huge FROM facts WHERE flag OR note LIKE '%12%' OR kind = 'kind 3'",
    "lists": """SELECT id FROM facts WHERE item IN (1, 7, 14, 900) OR price IN (0.1, 2, 3.333) OR ratio IN (0.25, 4)
        OR substring(note, 6) IN ('31', '62', '')""",
    "full sort": "SELECT id, price FROM facts ORDER BY price DESC NULLS LAST, ratio NULLS FIRST, huge, id",
    "sort by text": "SELECT id FROM facts ORDER BY kind DESC, substring(note, 7) DESC, id",
    "sort by a quotient": "SELECT id FROM facts WHERE id < 500 ORDER BY price / (hot + 1), id",
    "top rows": "SELECT id, note FROM facts WHERE hot > 1 ORDER BY day DESC, id LIMIT 7",
    "page": "SELECT id + 1 FROM facts ORDER BY ratio, id LIMIT 50 OFFSET 1000",
    "many top rows": "SELECT id FROM facts ORDER BY hot, sparse DESC, id DESC LIMIT 300",
    "sifted": "SELECT id, note FROM facts WHERE item < 9 AND id > 40",
    "sifted and multiplied": "SELECT f.id, o.id FROM facts f JOIN offers o USING (item) WHERE f.id < 800",
    "past the end": "SELECT id FROM facts WHERE id < 5 ORDER BY id LIMIT 50 OFFSET 10",
    "any rows": "SELECT count(*), min(hot) FROM (SELECT hot FROM facts WHERE hot = 4 LIMIT 33) s",
    "union": """SELECT item, kind, price FROM facts WHERE id < 300 UNION ALL SELECT item, kind, weight FROM items
        UNION ALL SELECT item, NULL, 1 FROM offers""",
}


@pytest.mark.parametrize("name", QUERIES)
def test_rows_match_the_database(tables, name):
    assert_same(tables, QUERIES[name])


def test_rows_are_counted_once_though_the_kernel_resumes(tables):
    source = "FROM facts f JOIN offers o USING (item) WHERE f.id < 700"
    rows = len(assert_same(tables, f"SELECT f.hot, o.starts {source}"))
    counts = {(o.name, o.rows_out) for o in strom_sqla.last_report(tables.engine).operators}
    assert counts >= {("filter", 699), ("inner join", rows)}


def test_sizes_are_remembered_though_two_threads_waited_for_the_build(duckdb_database, monkeypatch):
    duckdb_database.run("CREATE TABLE t AS SELECT range AS n FROM range(5000)")
    sql, wait, make_room, grown = "SELECT n FROM t WHERE n % 1 = 0", prepared._await, Run._make_room, []

    def be_overtaken(*_):
        monkeypatch.setattr(prepared, "_await", wait)
        with ThreadPoolExecutor(1) as other:
            other.submit(assert_same, duckdb_database, sql).result()

    monkeypatch.setattr(prepared, "_await", be_overtaken)
    monkeypatch.setattr(Run, "_make_room", lambda run: grown.append(1) or make_room(run))
    assert_same(duckdb_database, sql)
    strom_sqla.clear_cache(duckdb_database.engine)
    at_first = len(grown)
    assert_same(duckdb_database, sql)
    assert len(grown) == at_first > 0


@pytest.mark.parametrize("count", [9, 1000], ids=["few", "many"])
def test_texts_of_a_result_keep_their_letters_blanks_and_nulls(database, count):
    text = "CASE i % 4 WHEN 0 THEN 'żółw ' || i WHEN 1 THEN '' WHEN 2 THEN i || ' ' END"
    database.run(f"CREATE TABLE words AS SELECT i, {text} AS word FROM generate_series(1, {count}) AS s(i)")
    rows = assert_same(database, "SELECT word || word, i FROM words ORDER BY i DESC")
    assert [row[0] for row in rows[-4:]] == ["żółw 4żółw 4", None, "2 2 ", ""]
