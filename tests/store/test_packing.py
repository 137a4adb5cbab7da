"""Statements over columns that are bit-packed, shared or compressed."""

import pytest

import strom_sqla
from strom_sqla import store
from strom_sqla.codegen import tuning
from strom_sqla.plan.statistics import Encoding, Packing
from strom_sqla.store import arrays, deltas, unpacking
from strom_sqla.store.encoding import strings
from strom_sqla.store.memory import placement
from tests import hostile
from tests.database import assert_declined, assert_same

ROWS = 40_003
BITS = (1, 2, 3, 5, 6, 9, 11, 12, 17, 20, 24, 25)
CREATE = f"""CREATE TABLE t AS SELECT i AS id, CAST(i - i % 3 AS integer) AS parent,
    CAST(i AS bigint) * 1000003 + i % 7 - 5000000000 AS moment, CAST(i * 7919 % 50 * 100 AS integer) AS cents,
    CAST(i AS bigint) * 2654435761 % 2147483647 * 1000 AS wide, nullif(i * 31 % 11, 3) AS maybe,
    'kind ' || i * 7 % 5 AS kind,
    {", ".join(f"CAST(i AS bigint) * 2654435761 % 4294967291 % {2**bits} AS b{bits}" for bits in BITS)},
    CASE WHEN i % 13 > 0 THEN 'https://example.org/pages/' || (i - i % 64 + i * 7 % 9) END AS page,
    CASE WHEN i % 97 = 0 THEN '' WHEN i % 17 > 0 THEN
        substr('aaab quick abab brown ababc foxes sleep; lazy dogs wake — über quietly aab', 1 + i % 23, 30 + i % 31)
        || i || CASE WHEN i % 1999 = 0 THEN chr(1000 + CAST(i AS integer) % 500) ELSE 'ab' END END AS note
    FROM generate_series(1, {ROWS}) AS s(i)"""
NUMBERS = ("id", "parent", "moment", "cents", "wide", "maybe", *(f"b{bits}" for bits in BITS))
SMALLER_TEXTS = [Encoding.SHARED, Encoding.COMPRESSED]
SUMS = ", ".join(f"sum({name} * (id % 5))" for name in NUMBERS)


@pytest.fixture(autouse=True)
def always_packing(monkeypatch):
    monkeypatch.setenv("STROM_PACKING", "always")
    monkeypatch.setattr(strings, "LARGEST_DICTIONARY", 2000)
    monkeypatch.setattr(arrays, "CHUNK_ROWS", 5001)


@pytest.fixture
def table(duckdb_database):
    duckdb_database.run(CREATE)
    return duckdb_database


def layouts(database):
    executor = database.engine.dialect.router.executor
    [entry] = [entry for key, entry in store.tables._entries.items() if key.database in executor.databases]
    return {entry.table.column(key).name: each.layout for key, each in entry.version.profile.columns.items()}


def test_a_scan_reads_every_packing(table, schedule):
    assert_same(table, f"SELECT {SUMS}, count(maybe), max(kind) FROM t")
    packings = {name: layout.packing for name, layout in layouts(table).items()}
    assert [packings[f"b{bits}"] for bits in BITS] == [Packing(bits) for bits in BITS]
    assert (packings["cents"], packings["wide"], packings["kind"]) == (Packing(6, 100), Packing(31, 1000), Packing(3))
    assert (packings["parent"], packings["moment"]) == (Packing(4, 3, base_width=4), Packing(26, base_width=8))


def test_a_join_gathers_packed_values_and_texts(table):
    columns = ", ".join(f"b.{name}" for name in (*NUMBERS, "page", "note"))
    assert_same(table, f"SELECT a.id, {columns} FROM t a JOIN t b ON b.id = a.b17 WHERE a.b5 = 0 ORDER BY 1")
    assert [layouts(table)[name].encoding for name in ("page", "note")] == SMALLER_TEXTS


def test_zone_maps_bound_packed_values(table, schedule):
    for low in 1, 8190, 39_990:
        within = f"parent BETWEEN {low} AND {low + 20} AND moment >= {low * 1000003 - 5000000000}"
        assert assert_same(table, f"SELECT count(*) FROM t WHERE {within}")[0][0] > 10


@pytest.mark.long
def test_shared_and_compressed_texts_serve_as_keys(table):
    assert_same(table, "SELECT page, count(*), max(note) FROM t GROUP BY page ORDER BY page")
    assert_same(table, "SELECT count(*), count(DISTINCT a.note) FROM t a JOIN t b ON a.note = b.note AND a.id < 999")


def test_a_function_of_shared_text_is_computed_once_for_each_entry(table, monkeypatch):
    monkeypatch.setattr(tuning, "CURRENT", tuning.Tuning(least_lookup_rows=0))
    statement = """SELECT upper(right(page, 2)), count(*), sum(CASE WHEN page LIKE '%/1%' THEN id END),
        sum(CASE WHEN id > 99 THEN 1000 // (length(page) - 27) END) FROM t GROUP BY 1 ORDER BY 1"""
    assert_same(table, statement)
    with table.engine.connect() as connection:
        assert " entry_1(kern_context" in str(strom_sqla.explain(connection, statement))


def test_like_runs_on_the_codes(table):
    for prefix, part, other, suffix in [
        ("aab", "aab", "ab", "ab"),
        ("b q", "ababc", "ü", "1ab"),
        (" ", "abab", "b", "bab"),
        ("aaab quick abab brown ababc foxes sleep", "ל", "—", "ל"),
    ]:
        patterns = f"{prefix}%", f"%{part}%", f"%{part}%{other}%", f"%{suffix}", f"{prefix}%{other}%{suffix}"
        counts = ", ".join(f"sum(id) FILTER (note LIKE '{pattern}')" for pattern in patterns)
        statement = f"SELECT {counts}, count(*) FILTER (note NOT LIKE '%{other}%') FROM t"
        assert_same(table, statement)
    with table.engine.connect() as connection:
        assert "= text_expanded(" not in str(strom_sqla.explain(connection, statement))


def test_the_database_takes_a_pattern_with_too_many_states(table):
    assert_same(table, f"SELECT count(*) FROM t WHERE note LIKE '%{'a' * 126}%'")
    assert_declined(table, f"SELECT count(*) FROM t WHERE note LIKE '%{'a' * 127}%'", "cannot hold")


def kept_nowhere(*given, keep=store.DeviceStorage.keep):
    (column := keep(*given)).place({}, None)
    return column


@pytest.mark.parametrize("place", ["device", "host", "database"])
def test_pieces_are_read_from_any_place(table, monkeypatch, place):
    hostile.in_pieces(monkeypatch, 400_000)
    if place != "device":
        monkeypatch.setattr(placement.Lease, "segment", lambda *_: None)
    if place == "database":
        monkeypatch.setattr(store.DeviceStorage, "keep", kept_nowhere)
    assert_same(table, "SELECT id, moment, b11, kind, page, note FROM t WHERE note LIKE '%1ab' ORDER BY id")
    assert strom_sqla.last_report(table.engine).parts[0].pieces > 2
    assert layouts(table)["page"].encoding is Encoding.SHARED


def test_a_join_is_cut_at_packed_keys(table, monkeypatch):
    hostile.in_pieces(monkeypatch, 100_000)
    assert_same(table, "SELECT count(*), sum(a.b9 * b.b11) FROM t a JOIN t b ON a.parent = b.id")


@pytest.mark.parametrize("least_rows", [0, pytest.param(ROWS + 1, marks=pytest.mark.long)], ids=["delta", "copy"])
def test_a_table_that_changes_gets_plain_columns(postgres_database, monkeypatch, least_rows):
    monkeypatch.setattr(deltas, "LEAST_ROWS", least_rows)
    monkeypatch.setattr(unpacking, "_MEASURED_ROWS", 15_000)
    postgres_database.run(CREATE, "ALTER TABLE t ADD PRIMARY KEY (id)")
    strom_sqla.track(postgres_database.plain, "t")
    statement = "SELECT id, moment, cents, maybe, kind, page, note FROM t WHERE b5 = 3 OR id < 9 ORDER BY id"
    assert_same(postgres_database, statement)
    assert layouts(postgres_database)["moment"].packing
    assert [layouts(postgres_database)[name].encoding for name in ("page", "note")] == SMALLER_TEXTS
    monkeypatch.setattr(store.DeviceStorage, "keep", lambda *_: pytest.fail("A column was loaded again."))
    for change in "DELETE FROM t WHERE id = 2", "UPDATE t SET cents = 77, kind = 'new', note = 'x' WHERE id = 5":
        postgres_database.run(change)
        assert_same(postgres_database, statement)
    assert not any(layout.packing for layout in layouts(postgres_database).values())
    assert layouts(postgres_database)["note"].encoding is Encoding.TEXT


def test_only_a_column_that_takes_much_of_the_memory_is_packed(duckdb_database, monkeypatch):
    monkeypatch.delenv("STROM_PACKING")
    monkeypatch.setattr(arrays, "CHUNK_ROWS", 2**20)
    duckdb_database.run("CREATE TABLE t AS SELECT i AS id, i % 3 AS small FROM range(2200000) r(i)")
    engine = duckdb_database.accelerated(strom_memory_limit="64MiB")
    assert_same(engine, "SELECT sum(id * small) FROM t")
    assert [round(8 * each.nbytes / each.rows) for each in strom_sqla.cache_info(engine)] == [6, 8]


def test_an_unknown_setting_is_named(table, monkeypatch):
    monkeypatch.setenv("STROM_PACKING", "sometimes")
    assert_declined(table, "SELECT sum(id) FROM t", "STROM_PACKING takes")
