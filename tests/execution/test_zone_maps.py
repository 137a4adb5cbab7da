"""Scans skip the zones of rows in which no value can pass."""

import pytest

import strom_sqla
from strom_sqla.store import zone_maps
from tests.database import assert_same

TABLES = [
    """CREATE TABLE events AS SELECT
        CAST(i AS BIGINT) * 1000003 - 7 AS id,
        DATE '1969-06-01' + CAST(i / 400 + i % 5 AS INTEGER) AS day,
        CAST(CASE WHEN i % 7 <> 0 AND i NOT BETWEEN 20000 AND 50000 THEN i / 1000 - 50 END AS INTEGER) AS period,
        CAST(i % 100 AS INTEGER) AS amount
    FROM generate_series(0, 99999) AS s(i)""",
    "CREATE TABLE periods AS SELECT CAST(i AS INTEGER) AS period, i % 40 AS kind FROM generate_series(-45, 70) AS s(i)",
]
TOTAL = "SELECT count(*), sum(amount) FROM events"
QUERIES = {
    "range": f"{TOTAL} WHERE day BETWEEN DATE '1969-07-11' AND TIMESTAMP '1969-07-13 12:00'",
    "edges": f"{TOTAL} WHERE id IN (8191024566, 8192024569, 99999299990) OR id = 16384049145",
    "nulls": f"{TOTAL} WHERE -31 >= period AND period > -33.5 OR period = 1",
    "join": f"{TOTAL} JOIN periods USING (period) WHERE kind = 17",
    "rows": "SELECT id, day FROM events WHERE period = 31 AND amount < 50",
}


@pytest.fixture(scope="module", params=[("duckdb", "gpu"), ("postgresql", "cpu")], ids="-".join)
def events(request, make_database):
    backend, schedule = request.param
    with pytest.MonkeyPatch.context() as patch, make_database(backend) as database:
        patch.setenv("STROM_SCHEDULE", schedule)
        database.run(*TABLES)
        yield database


@pytest.mark.parametrize("name", QUERIES)
def test_the_answer_is_the_databases_and_rests_on_the_bounds(events, name, monkeypatch, request):
    rows = assert_same(events, QUERIES[name])
    assert rows[0][0]
    if name == "join" and request.config.getoption("--hostile"):  # It has no bitmap there.
        return

    def of_the_least_value_only(device, *_):
        return device.upload(bytes(4096))

    monkeypatch.setattr(zone_maps, "bounds", of_the_least_value_only)
    strom_sqla.clear_cache(events.engine)  # A plan keeps the bounds that it was given.
    with events.engine.connect() as connection:
        assert connection.exec_driver_sql(QUERIES[name]).all() != rows
        assert strom_sqla.last_report(connection).route == "device"


def test_a_null_or_another_column_keeps_a_stripe(events):
    assert_same(events, f"{TOTAL} WHERE (period = 40 OR period IS NULL OR amount = 3) AND amount < 9")


def test_the_bounds_follow_a_change(events):
    sql = f"{TOTAL} WHERE day < DATE '1969-06-03'"
    before = assert_same(events, sql)
    events.run("INSERT INTO events VALUES (0, DATE '1969-01-01', NULL, 1000)")
    for _ in range(6):
        assert assert_same(events, sql) == [(before[0][0] + 1, before[0][1] + 1000)]
