"""Intervals whose parts differ in sign, which DuckDB before 2.0 does not compare by their length."""

import itertools

from tests.database import assert_same


def test_intervals_compare_sort_and_group_as_in_the_database(database):
    parts = itertools.product([-1, 0, 1], [-36, -10, 0, 1, 25, 30], [-25, -1, 0, 23, 24])
    rows = ", ".join(f"({n}, INTERVAL '{m} months {d} days {h} hours')" for n, (m, d, h) in enumerate(parts))
    database.run("CREATE TABLE spans (id INTEGER, span INTERVAL)", f"INSERT INTO spans VALUES {rows}")
    for sql in (
        "SELECT id, span < INTERVAL '25 days', span = INTERVAL '23 hours' FROM spans",
        "SELECT id FROM spans ORDER BY span, id",
        "SELECT min(id), count(*) FROM spans GROUP BY span",
    ):
        assert assert_same(database, sql)
