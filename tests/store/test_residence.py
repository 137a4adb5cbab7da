"""What stays on the device, and what makes room."""

import duckdb
import pytest

from strom_sqla import store
from strom_sqla.backends.duckdb import WatchedConnection, open_session
from strom_sqla.device import DeviceChoice, OutOfMemory, open_device
from tests.backends.reading import load


def connect():
    watched = WatchedConnection(duckdb.connect(), exclusive=True)
    for name in "abc":
        watched.execute(f"CREATE TABLE {name} AS SELECT range AS n, 'x' AS s FROM range(1000)")
    return watched, open_session(watched)


@pytest.fixture
def session():
    watched, session = connect()
    yield session
    store.clear(session.database)
    watched.close()


def tables(session):
    return sorted({column.table for column in store.cache_info(session.database)})


def test_listing_and_clearing(session):
    held = load(session, "a", [1, 0])
    listed = [(each.table, each.column, each.rows, each.encoding) for each in store.cache_info(session.database)]
    assert listed == [("a", "n", 1000, "integer"), ("a", "s", 1000, "coded")]
    assert store.cache_info(session.database)[0].nbytes == 2 * 1000 + 128
    store.clear(session.database)
    assert tables(session) == []
    assert held.column() == list(range(1000))


def test_the_least_recently_used_table_makes_room(session, monkeypatch):
    device = open_device(DeviceChoice())
    upload = device.upload

    def upload_within_two_columns(content, padding):
        if len(store.cache_info(session.database)) == 2:
            raise OutOfMemory("Device memory is short.")
        return upload(content, padding)

    monkeypatch.setattr(type(device), "upload", staticmethod(upload_within_two_columns))
    for name in "abac":
        load(session, name)
    assert tables(session) == ["a", "c"]
    kept = load(session, "a").version
    while store.evict(device, keep=[kept]):
        pass
    assert tables(session) == ["a"]


def test_a_database_in_memory_takes_its_columns_with_it(session):
    watched, ended = connect()
    load(ended, "a")
    assert tables(ended) == ["a"]
    watched.close()
    load(session, "a")
    assert tables(ended) == []
