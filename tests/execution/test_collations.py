"""Computed text is ordered by ranks that the database gives when a run first meets it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from strom_sqla.execution.run import Run
from tests.database import assert_declined, assert_same, compare

WORDS = """CREATE TABLE words AS SELECT i AS id,
    (ARRAY['b', 'A', 'a', 'É', 'B', '', NULL, 'z z'])[i % 8 + 1] COLLATE "en-x-icu" AS w,
    (ARRAY['e', 'Z', 'a'])[i % 3 + 1] COLLATE "en-x-icu" AS v FROM generate_series(1, 21000) AS s(i)"""


@pytest.fixture
def words(postgres_database):
    postgres_database.run(WORDS)
    return postgres_database


def test_sorts_extremes_and_comparisons(words, schedule):
    sql = """SELECT w || v AS word, min(v || 'x'), count(*) FILTER (WHERE w < v) FROM words WHERE id < {}
        GROUP BY 1 ORDER BY word DESC"""
    assert [word for word, _, _ in assert_same(words, sql.format(4))] == ["Ée", "AZ", "aa"]
    assert len(assert_same(words, sql.format(99))) == 22  # with texts that the first run did not meet


def test_a_run_keeps_its_ranks_while_another_thread_adds_texts(words, monkeypatch):
    sql = "SELECT w || v AS word FROM words WHERE id % 8 >= {} AND id < {} ORDER BY word"
    assert_same(words, sql.format(3, 1000))
    extend = Run._extend

    def extend_after_another_statement(run, capacity):
        monkeypatch.setattr(Run, "_extend", extend)
        with ThreadPoolExecutor(1) as other:
            other.submit(assert_same, words, sql.format(1, 1000)).result()
        extend(run, capacity)

    monkeypatch.setattr(Run, "_extend", extend_after_another_statement)
    assert_same(words, sql.format(3, 9000))
    assert Run._extend is extend


def test_too_many_texts_are_left_to_the_database(words):
    sql = "SELECT v || id AS word FROM words GROUP BY 1 ORDER BY word LIMIT 3"
    assert_declined(words, sql, "too many computed texts")
    # The first part that is tried still holds the sort, and has to fail once too.
    assert [compare(words, sql)[1].route for _ in range(2)][-1] == "split"
