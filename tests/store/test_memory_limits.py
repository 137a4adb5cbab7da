"""Tables that are larger than the device, or than host memory too."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import text

import strom_sqla
from strom_sqla import cache_info, last_report
from strom_sqla.codegen import tuning
from strom_sqla.device import Buffer, DeviceChoice, open_device
from strom_sqla.options import read_options
from strom_sqla.store.encoding import strings
from strom_sqla.store.memory import placement
from strom_sqla.store.storage import HOST
from tests import hostile
from tests.database import assert_declined, assert_same

EVENTS = """CREATE TABLE events AS SELECT CAST(i AS INTEGER) AS id, CAST(i * 7919 % 100003 AS BIGINT) * 100000 AS wide,
    CASE WHEN i > 150000 AND i % 9 = 0 THEN NULL ELSE CAST(i % 1000 + i * 0.01 AS DECIMAL(12, 2)) END AS price,
    'kind ' || (i % 5 + CASE WHEN i > 100000 THEN 3 ELSE 0 END) AS kind, 'note ' || i AS note
    FROM generate_series(1, 200000) AS s(i)"""
TOTALS = "SELECT kind, count(price), sum(price), max(wide), max(note) FROM events GROUP BY kind"
TOTALS_IN_BYTES = TOTALS.replace("max(note)", "max(length(note))")
PAIRS = "SELECT count(*), sum(a.price) FROM events a JOIN events b ON a.wide = b.wide WHERE a.id < b.id"


@pytest.fixture
def device(monkeypatch):
    """With nothing on it, and so few compute units that its kernels' own buffers are small beside the tables."""
    gc.collect()
    device = open_device(DeviceChoice.of(read_options({}, {})))
    placement.make_room(device, device.memory.limit)
    device.memory.trim()
    device.memory.peak = 0
    monkeypatch.setattr(device, "traits", replace(device.traits, compute_units=1))
    # The hostile settings' constant hash would have a join of these tables try 40 billion pairs.
    monkeypatch.setattr(tuning, "CURRENT", replace(tuning.CURRENT, hash_mask=tuning.Tuning().hash_mask))
    return device


def test_columns_stream_through_a_device_that_is_too_small(database, device):
    database.run(EVENTS)
    limit = 2_000_000
    with database.accelerated(strom_memory_limit=limit).connect() as connection:
        for sql in TOTALS_IN_BYTES, PAIRS, "SELECT wide, id FROM events ORDER BY wide, id":
            assert_same(connection, sql)
            assert last_report(connection).parts[0].pieces > 2
        assert HOST in {column.device for column in cache_info(connection)}
        connection.rollback()
        database.run("INSERT INTO events VALUES (0, 1, 2, 'kind 9', 'x')")
        assert_same(connection, TOTALS_IN_BYTES)
    assert 0 < device.memory.peak <= limit


def test_pieces_of_resident_columns_keep_to_the_devices_alignment(duckdb_database, device, monkeypatch):
    starts, rest = [], Buffer.rest
    monkeypatch.setattr(Buffer, "rest", lambda buffer, start: starts.append(start) or rest(buffer, start))
    monkeypatch.setattr(device, "alignment", 4096, raising=False)
    hostile.in_pieces(monkeypatch, 300_000)
    duckdb_database.run(EVENTS)
    assert_same(duckdb_database, "SELECT kind, count(price), sum(wide) FROM events GROUP BY kind")
    assert last_report(duckdb_database.engine).parts[0].pieces > 2
    assert starts and not any(start % 4096 for start in starts)


@pytest.mark.parametrize("limit, host_limit", [(None, None), (2_000_000, None), (2_000_000, "1MB")])
def test_a_column_may_have_more_text_than_narrow_offsets_reach(duckdb_database, device, monkeypatch, limit, host_limit):
    monkeypatch.setattr(strings, "MOST_NARROW_BYTES", 2_100_000)  # between what the column has before and after
    duckdb_database.run(EVENTS)
    limits = {"strom_memory_limit": limit, "strom_host_memory_limit": host_limit}
    engine, sql = duckdb_database.accelerated(**limits), "SELECT id, note FROM events WHERE note LIKE '%7777'"
    sizes = []
    for _ in range(3):
        with engine.connect() as connection:
            assert_same(connection, sql)
        sizes += [column.nbytes for column in cache_info(engine) if column.column == "note"]
        duckdb_database.run("INSERT INTO events SELECT id, wide, price, kind, note || 7 FROM events WHERE id <= 2000")
    assert limit or sizes[1] > sizes[0] + 4 * 200_000


def test_what_fits_nowhere_is_read_from_the_database_in_batches(database, device):
    database.run(EVENTS, "DELETE FROM events WHERE id % 1000 = 7", "ANALYZE events")
    engine = database.accelerated(strom_memory_limit=1_500_000, strom_host_memory_limit="1MB")
    with engine.connect() as connection:
        if database.backend == "postgresql":  # Other tests commit on the same server.
            connection.execution_options(isolation_level="REPEATABLE READ")
        for _ in range(2):
            assert_same(connection, TOTALS_IN_BYTES)
        assert last_report(connection).parts[0].pieces > 10
        assert "note" not in {column.column for column in cache_info(connection)}
        assert placement.host.used <= 1_000_000
        assert_declined(connection, "SELECT id, note FROM events", "Host memory is short")


def test_a_column_may_be_larger_than_the_largest_allocation(duckdb_database, device, monkeypatch):
    duckdb_database.run(EVENTS)
    largest = 1_000_000
    monkeypatch.setattr(device, "traits", replace(device.traits, max_allocation=largest))
    monkeypatch.setattr(device.memory, "_max_allocation", largest)
    assert_same(duckdb_database, "SELECT sum(wide), max(note) FROM events")
    assert max(column.nbytes for column in cache_info(duckdb_database.engine)) > 1_500_000
    assert last_report(duckdb_database.engine).parts


def test_threads_share_a_small_device(duckdb_database, device):
    duckdb_database.run(EVENTS)
    limit = 12_000_000
    engine = duckdb_database.accelerated(strom_memory_limit=limit, pool_size=16)

    def work(number):
        with engine.connect() as connection:
            for sql in [TOTALS, PAIRS, f"SELECT sum(wide) FROM events WHERE id > {1000 + number}"][number % 2 :]:
                assert_same(connection, sql)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))
    assert device.memory.peak <= limit


def test_engines_that_come_and_go_leave_nothing(duckdb_database, device):
    duckdb_database.run(EVENTS)
    before = device.memory.used, placement.host.used, device.memory.limit
    for limit in ("3MB", "30MB", None) * 2:
        engine = duckdb_database.accelerated(strom_memory_limit=limit)
        with engine.connect() as connection:
            assert_same(connection, "SELECT max(wide), sum(price), max(note) FROM events")
        engine.dispose()
    strom_sqla.clear_cache(engine)
    assert (device.memory.used, placement.host.used, device.memory.limit) == before


def test_a_large_result_becomes_python_objects_as_it_is_fetched(database):
    def peak_of(fetch):
        with database.engine.connect() as connection:
            tracemalloc.start()
            try:
                count = fetch(
                    connection.execution_options(yield_per=1000).execute(text("SELECT id, price FROM events"))
                )
                assert (count, last_report(connection).route) == (80_000, "device")
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    database.run(EVENTS.replace("200000", "80000"))
    assert_same(database, "SELECT id, price FROM events")
    assert 2 * peak_of(lambda result: sum(map(len, result.partitions(1000)))) < peak_of(
        lambda result: len(result.all())
    )


@pytest.mark.parametrize(("condition", "is_hashed"), [("", False), ("WHERE x <> y", True)])
def test_only_a_whole_tables_groups_get_an_array_beyond_its_share_of_memory(duckdb_database, condition, is_hashed):
    duckdb_database.run("CREATE TABLE dense AS SELECT i // 2 * 4 AS k, i % 7 AS x, i % 5 AS y FROM range(400000) r(i)")
    engine = duckdb_database.accelerated(strom_memory_limit="64MB")
    sql = f"SELECT k FROM dense {condition} GROUP BY k HAVING sum(x) > 10"
    assert_same(engine, sql)
    assert ("key_claim" in strom_sqla.explain(engine, sql)) == is_hashed
