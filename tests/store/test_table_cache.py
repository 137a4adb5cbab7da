"""What stays on the device, and what makes room."""

from contextlib import closing
from itertools import combinations_with_replacement
from unittest import mock

import duckdb
import pytest

from strom_sqla import store
from strom_sqla.backends.duckdb import WatchedConnection, open_session
from strom_sqla.backends.duckdb import snapshot as duckdb_snapshot
from strom_sqla.backends.duckdb.load import digests, fetch
from strom_sqla.device import DeviceChoice, OutOfMemory, open_device
from strom_sqla.store.memory import placement
from strom_sqla.store.storage import HOST
from tests.backends.reading import load
from tests.database import assert_same


def connect():
    watched = WatchedConnection(duckdb.connect(), exclusive=True)
    for name in "abc":
        watched.execute(f"CREATE TABLE {name} AS SELECT range AS n, 'x' AS s FROM range(1000)")
    return watched, open_session(watched)


@pytest.fixture
def session():
    watched, session = connect()
    yield session
    store.tables.clear(session.database)
    watched.close()


def tables(session):
    return sorted({column.table for column in store.tables.info(session.database)})


def test_listing_and_clearing(session):
    held = load(session, "a", [1, 0])
    listed = [(each.table, each.column, each.rows, each.encoding) for each in store.tables.info(session.database)]
    assert listed == [("a", "n", 1000, "integer"), ("a", "s", 1000, "coded")]
    assert store.tables.info(session.database)[0].nbytes == 2 * 1000 + 128
    store.tables.clear(session.database)
    assert tables(session) == []
    assert held.column() == list(range(1000))


def places(session):
    return {(column.table, column.device == HOST) for column in store.tables.info(session.database)}


def test_the_column_of_least_worth_moves_to_the_host_unless_it_is_being_read(session):
    device = open_device(DeviceChoice())
    placement.make_room(device, device.memory.limit)
    a, b = (load(session, name).version.columns[0] for name in "ab")
    open_device(choice := DeviceChoice(memory_limit=device.memory.used + 100))
    for column in (a, a, a, b):
        placement.touch([column])
    c = load(session, "c").version.columns[0]
    assert places(session) == {("a", False), ("b", True), ("c", False)}
    with placement.Lease([c]) as lease:
        lease.whole(b, device)
        assert places(session) == {("a", True), ("b", False), ("b", True), ("c", False)}
        with pytest.raises(OutOfMemory):
            lease.whole(a, device)
    del choice


def test_a_database_in_memory_takes_its_columns_with_it(session):
    watched, ended = connect()
    load(ended, "a")
    assert tables(ended) == ["a"]
    watched.close()
    load(session, "a")
    assert tables(ended) == []


def test_a_large_duckdb_table_is_hashed_only_once_its_database_has_changed(duckdb_database, monkeypatch):
    monkeypatch.setattr(duckdb_snapshot, "LARGE_TABLE_ROWS", 100)
    monkeypatch.setattr(digests, "take", mock.Mock(wraps=digests.take))
    monkeypatch.setattr(digests, "compare", mock.Mock(wraps=digests.compare))
    duckdb_database.run("CREATE TABLE large AS SELECT i, -i AS j FROM range(1000) AS s(i)")
    steps = []
    for column, change in ("i", "SELECT 1"), ("j", "SELECT 1"), *[("i", "INSERT INTO large VALUES (1, 2)")] * 2:
        duckdb_database.run(change)
        assert_same(duckdb_database, f"SELECT sum({column}) FROM large")
        steps.append((digests.take.called, digests.compare.called))
    assert steps == [(False, False), (False, False), (True, False), (True, True)]


@pytest.mark.parametrize("keeps_order", ["true", "false"])
def test_any_range_of_rows_is_found_among_gaps(monkeypatch, keeps_order):
    monkeypatch.setattr(fetch, "BLOCK_BITS", 4)
    kept = [i for i in range(200) if i % 7 and not 30 <= i <= 90]
    with closing(WatchedConnection(duckdb.connect(), exclusive=True)) as watched:
        watched.execute("CREATE TABLE t AS FROM range(200) AS r(i)")
        watched.execute("DELETE FROM t WHERE i % 7 = 0 OR i BETWEEN 30 AND 90")
        watched.execute(f"SET preserve_insertion_order = {keeps_order}")
        with open_session(watched).statement() as context:
            table = (catalog := context.catalog()).relation(("t",), False)
            snapshot = context.check(catalog.assumptions(), "FROM t", None)
            for start, stop in combinations_with_replacement([0, 1, 13, 14, 25, 26, 60, len(kept) - 1, len(kept)], 2):
                found = snapshot.read_rows(table, None, [0], range(start, stop))
                assert found[0].values.to_pylist() == kept[start:stop]
