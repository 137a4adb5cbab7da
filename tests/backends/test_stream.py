"""A published table is refreshed by the write-ahead log, and by a scan wherever the stream cannot vouch for it."""

import asyncio
import itertools
import random
import time

import numpy as np
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

import strom_sqla
from strom_sqla.backends import followers
from strom_sqla.backends.postgresql.connection.waiting import Waiting
from strom_sqla.backends.postgresql.drivers.psycopg3_driver import Psycopg3Driver
from strom_sqla.backends.postgresql.load import key_index, streamed_rows, table_scans, tid_sets
from strom_sqla.backends.postgresql.tracking import backlog, pgoutput, stream
from strom_sqla.store import refresh
from tests.backends.totals import A_FEW_ROWS, CREATE, PARTITION_WRITES, PARTITIONED, TOTALS, WHOLE_COLUMN
from tests.database import Database, assert_same
from tests.postgres_server import PostgresServer, catch_up, until
from tests.router.auto import Times, settle, step

KEYED = CREATE, "ALTER TABLE t ADD PRIMARY KEY (id)"
WRITE = "UPDATE t SET amount = amount + 1 WHERE id = 7"
SLOTS = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
FLUSHED = "SELECT pg_current_wal_flush_lsn() - '0/0'"
roles = (f"stream_user_{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(stream, "RETRY_SECONDS", 0)
    monkeypatch.setattr(stream, "REVIEW_SECONDS", 0.5)
    monkeypatch.setattr(refresh, "MOST_PATIENCE", 30)


def stream_of(engine):
    [database] = engine.dialect.router.executor.databases
    return followers.running[database]


def scalar(database, sql):
    with database.plain.connect() as connection:
        return connection.exec_driver_sql(sql).scalar()


def follow(database, engine=None, tables="t"):
    """Returns once the stream reaches back to the resident rows."""
    engine = engine or database.engine
    if tables:
        strom_sqla.track(database.plain, tables, method="wal")
    for _ in range(2):
        database.run("SELECT pg_current_xact_id()")
        assert_same(engine, TOTALS)
        until(lambda: stream_of(engine)._backlog or not stream_of(engine)._thread.is_alive())
    assert stream_of(engine)._backlog


@pytest.fixture
def published(postgres_database, scans):
    postgres_database.run(*KEYED)
    follow(postgres_database)
    scans.clear()
    return postgres_database


@pytest.mark.parametrize("driver", ["postgresql", "psycopg2"])
def test_writes_of_every_kind_come_from_the_stream(make_database, driver, sent, scans):
    with make_database(driver) as database:
        database.run(*KEYED, "CREATE TABLE other (a int)")
        follow(database)
        scans.clear()
        assert scalar(database, "SELECT count(*) FROM pg_trigger") == 0
        for write in (
            "INSERT INTO t VALUES (-1, 2000000000, 'new')",
            "UPDATE t SET amount = NULL WHERE id < 3; UPDATE t SET amount = 4 WHERE id = 1",
            "UPDATE t SET id = -5 WHERE id = 5; UPDATE t SET id = 5 WHERE id = 6",
            "DELETE FROM t WHERE id IN (7, 20000)",
            "INSERT INTO t VALUES (8, 0, ''), (-2, 0, '') ON CONFLICT (id) DO UPDATE SET amount = -8",
            "SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; SAVEPOINT u; DELETE FROM t WHERE id = 9; RELEASE u",
            "SET LOCAL synchronous_commit = off; UPDATE t SET kind = 'unflushed' WHERE id = 10",
            "SET LOCAL session_replication_role = replica; UPDATE t SET kind = 'replicated' WHERE id = 10",
        ):
            database.run(write)
            assert 0 < sent(database) < A_FEW_ROWS, write
        database.run("INSERT INTO other VALUES (1)")
        assert sent(database) == 0 and not scans


@pytest.mark.parametrize(
    ("key_type", "value"),
    [
        ("text", "'it''s \\ \"é\" 50% ' || id"),
        ("text", "id || (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 75) AS n WHERE id < 9)"),
        ("char(9)", "id"),
        ("numeric", "id / 4.0"),
        ("uuid", "md5(id::text)::uuid"),
        ("timestamptz", "timestamptz '2020-03-01 00:00:00.25' + id * interval '1 hour'"),
        ("positive", "id"),
    ],
    ids=["text", "toasted", "char", "numeric", "uuid", "timestamptz", "domain"],
)
def test_keys_of_several_columns_and_types(postgres_database, sent, scans, key_type, value):
    database = postgres_database
    name = scalar(database, "SELECT current_database()")
    database.run(
        f"ALTER DATABASE {name} SET TimeZone = 'Asia/Kolkata'; CREATE DOMAIN positive AS int8 CHECK (VALUE > 0)",
        CREATE,
        f'ALTER TABLE t ADD gone int, ADD "Own key" {key_type}; ALTER TABLE t DROP gone',
        f"""UPDATE t SET "Own key" = coalesce(({value})::text, id::text)::{key_type}""",
        'ALTER TABLE t ADD PRIMARY KEY ("Own key", kind) INCLUDE (amount)',
    )
    follow(database)
    scans.clear()
    for write in WRITE, "UPDATE t SET kind = 'moved' WHERE id = 7", "DELETE FROM t WHERE id < 9":
        database.run(write)
        assert 0 < sent(database) < A_FEW_ROWS and not scans, write


@pytest.mark.parametrize("identity", ["FULL", "USING INDEX by_other"])
def test_other_replica_identities(postgres_database, sent, scans, identity):
    postgres_database.run(
        *KEYED,
        "ALTER TABLE t ADD other serial; CREATE UNIQUE INDEX by_other ON t (other)",
        f"ALTER TABLE t REPLICA IDENTITY {identity}",
    )
    follow(postgres_database)
    scans.clear()
    for write in WRITE, "UPDATE t SET id = -7, other = -7 WHERE id = 7", "DELETE FROM t WHERE id = -7":
        postgres_database.run(write)
        assert 0 < sent(postgres_database) < A_FEW_ROWS and not scans, write


def test_partitions_are_published_with_their_parent(postgres_database, sent, scans):
    postgres_database.run(*PARTITIONED, "ALTER TABLE t ADD PRIMARY KEY (id, kind)")
    follow(postgres_database)
    scans.clear()
    for write in PARTITION_WRITES:
        postgres_database.run(write.replace("7, NULL", "7, ''"))
        assert 0 < sent(postgres_database) < A_FEW_ROWS and not scans, write


def test_keys_with_equal_hashes_cost_only_time(postgres_database, sent, scans, monkeypatch):
    for module in table_scans, streamed_rows:
        monkeypatch.setattr(module, "read_hashes", lambda content: key_index.read_hashes(content) % np.uint32(2000))
    monkeypatch.setattr(tid_sets, "MOST_PENDING", 40)
    postgres_database.run(*KEYED)
    follow(postgres_database)
    scans.clear()
    chance = random.Random(1)
    for _ in range(40):
        key = chance.randint(1, 12)
        writes = [f"DELETE FROM t WHERE id = {key}", f"UPDATE t SET amount = amount + 1 WHERE id = {key}"]
        postgres_database.run(chance.choice([*writes, f"INSERT INTO t VALUES ({key}, 1, '') ON CONFLICT DO NOTHING"]))
        with postgres_database.plain.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM (TRUNCATE false) t")  # so that places are used again
        assert sent(postgres_database) < WHOLE_COLUMN
    assert not scans


def test_a_change_takes_four_queries_and_a_commit_elsewhere_one(published, monkeypatch):
    def count(write):
        published.run(write)
        until(lambda: stream_of(published.engine)._position >= scalar(published, FLUSHED))
        queries.clear()
        assert_same(published, TOTALS)
        return len(queries)

    queries = []
    monkeypatch.setattr(Waiting, "pause", lambda _, seconds: time.sleep(seconds))
    for name in "query", "execute":
        query = getattr(Psycopg3Driver, name)
        monkeypatch.setattr(Psycopg3Driver, name, lambda *given, query=query: queries.append(1) or query(*given))
    assert [count(WRITE) for _ in range(4)][2:] == [4, 4]
    assert count("SELECT pg_current_xact_id()") == 1


def test_statements_that_are_deallocated_halfway_are_prepared_again(published, scans, monkeypatch):
    def plan(self, plan=streamed_rows.StreamedRows._plan):
        branches = plan(self)
        if commands:
            self._channel.driver.execute(commands.pop())
        return branches

    commands = ["DEALLOCATE ALL"]
    monkeypatch.setattr(streamed_rows.StreamedRows, "_plan", plan)
    published.run(WRITE)
    assert_same(published, TOTALS)
    assert not commands and not scans


def test_a_table_that_leaves_the_publication_after_the_check_is_scanned(published, scans, monkeypatch):
    def plan(self, plan=streamed_rows.StreamedRows._plan):
        branches = plan(self)
        published.run("ALTER PUBLICATION strom_wal_v1 DROP TABLE t", "DELETE FROM t WHERE id = 8")
        return branches

    published.run(WRITE)
    until(lambda: stream_of(published.engine)._position >= scalar(published, FLUSHED))
    monkeypatch.setattr(streamed_rows.StreamedRows, "_plan", plan)
    with published.engine.connect() as connection:
        assert connection.exec_driver_sql(TOTALS).all() == assert_same(connection, TOTALS) and scans


def test_a_role_that_leaves_its_group_during_a_transaction_gets_no_more_rows(published):
    role = next(roles)
    published.run(f"CREATE ROLE {role}; CREATE ROLE {role}_group ROLE {role}; GRANT SELECT ON t TO {role}_group")
    with published.engine.connect() as connection:
        connection.exec_driver_sql(f"SET ROLE {role}")
        for _ in range(3):
            published.run("SELECT pg_current_xact_id()")
            assert_same(connection, TOTALS)
        published.run(f"REVOKE {role}_group FROM {role}")
        with pytest.raises(sqlalchemy.exc.ProgrammingError, match="permission denied"):
            connection.exec_driver_sql(TOTALS)


def test_loading_one_table_scans_no_other(published, scans):
    published.run("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (7)")
    first = stream_of(published.engine)
    strom_sqla.track(published.plain, "u", method="wal")
    first._thread.join(60)
    follow(published)
    published.run(WRITE)
    scans.clear()
    assert_same(published, "SELECT sum(amount) FROM t JOIN u USING (id)")
    assert not scans


def test_each_snapshot_gets_just_its_own_transactions(published, scans):
    with (
        published.plain.connect() as slow,
        published.plain.connect() as prepared,
        published.engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader,
    ):
        slow.exec_driver_sql("DELETE FROM t WHERE id = 1")
        prepared.exec_driver_sql("DELETE FROM t WHERE id = 2; PREPARE TRANSACTION 'two'")
        published.run(WRITE)
        reader.exec_driver_sql("SELECT 1")
        slow.commit()
        answers = [assert_same(reader, TOTALS), assert_same(published, TOTALS)]
        prepared.rollback()
        prepared.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("COMMIT PREPARED 'two'")
        answers.append(assert_same(published, TOTALS))
    assert len(set(map(tuple, answers))) == 3 and not scans


def test_a_running_writers_unflushed_records_do_not_stall_it(published, scans, monkeypatch):
    monkeypatch.setattr(refresh, "MOST_PATIENCE", 5)  # The server would flush them within fifteen seconds.
    with published.plain.connect() as writer:
        for number in range(4):
            published.run(WRITE)
            writer.exec_driver_sql(f"INSERT INTO t VALUES ({-number}, 0, '')")
            assert_same(published, TOTALS)
    assert not scans


def test_a_stream_that_lags_is_waited_for_and_then_given_up(published, scans, monkeypatch):
    take = pgoutput.Decoder.take
    monkeypatch.setattr(pgoutput.Decoder, "take", lambda *given: time.sleep(0.1) or take(*given))
    published.run(WRITE)
    assert_same(published, TOTALS)
    assert not scans
    monkeypatch.setattr(refresh, "MOST_PATIENCE", 0.001)
    published.run(WRITE)
    assert_same(published, TOTALS)
    assert scans


@pytest.mark.parametrize(
    "mishap",
    [
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = current_database()",
        f"ALTER PUBLICATION strom_wal_v1 DROP TABLE t; {WRITE}; ALTER PUBLICATION strom_wal_v1 ADD TABLE t",
        f"ALTER PUBLICATION strom_wal_v1 SET (publish = 'insert'); {WRITE};"
        "ALTER PUBLICATION strom_wal_v1 SET (publish = 'insert, update, delete')",
        f"DROP PUBLICATION strom_wal_v1; {WRITE}",
        "ALTER TABLE t REPLICA IDENTITY NOTHING; INSERT INTO t VALUES (0);ALTER TABLE t REPLICA IDENTITY DEFAULT",
        "TRUNCATE t; INSERT INTO t SELECT n, n, 'again' FROM generate_series(1, 100) AS n",
        "ALTER TABLE t ALTER amount TYPE int USING amount + 1",
    ],
)
def test_what_the_stream_misses_is_found_and_it_recovers(published, scans, mishap):
    first = stream_of(published.engine)
    published.run(mishap)
    published.run("DELETE FROM t WHERE id = 8")
    assert_same(published, TOTALS)
    if "PUBLICATION" in mishap or "terminate" in mishap:
        first._thread.join(60)
    follow(published)
    scans.clear()
    published.run(WRITE)
    assert_same(published, TOTALS)
    assert not scans


def test_its_memory_is_bounded(published, scans, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_BYTES", 100_000)
    first = stream_of(published.engine)
    for start in range(0, 1000, 100):
        published.run(f"UPDATE t SET amount = 1 WHERE id BETWEEN {start} AND {start + 99}")
    assert_same(published, TOTALS)
    assert scans and 50_000 < first._backlog._nbytes.total() <= 100_000
    published.run("UPDATE t SET amount = 2 WHERE id < 5000")
    first._thread.join(60)
    assert first._backlog is None and not first.failure
    follow(published)


@pytest.mark.parametrize(
    "table",
    [
        "t (id int)",
        "t (id int PRIMARY KEY DEFERRABLE)",
        "t (id float8 PRIMARY KEY)",
        "t (id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING",
        "t (id int); ALTER TABLE t REPLICA IDENTITY FULL",
    ],
)
def test_a_table_without_a_usable_identity_is_refused(postgres_database, table):
    postgres_database.run(f"CREATE TABLE {table}")
    with pytest.raises(sqlalchemy.exc.DBAPIError, match="Cannot track t: method wal needs a primary key"):
        strom_sqla.track(postgres_database.plain, "t", method="wal")
    postgres_database.run("INSERT INTO t VALUES (1); UPDATE t SET id = 2; DELETE FROM t")


def test_changing_the_method_and_untracking_leave_nothing_behind(published):
    installed = "SELECT (SELECT count(*) FROM pg_publication), to_regnamespace('strom_log_v1') IS NOT NULL"
    for method, expected in ("wal", (1, False)), ("triggers", (0, True)), (" WAL", (1, False)), (None, (0, False)):
        strom_sqla.track(published.plain, "t", method=method) if method else strom_sqla.untrack(published.plain, "t")
        published.run(WRITE)
        assert_same(published, TOTALS)
        with published.plain.connect() as connection:
            assert connection.exec_driver_sql(installed).one() == expected
    until(lambda: scalar(published, SLOTS) == 0)
    with pytest.raises(ValueError, match="'triggers' or 'wal'"):
        strom_sqla.track(published.plain, "t", method="logical")


def test_engines_share_one_slot_which_goes_with_the_last(published):
    other = published.accelerated()
    published.run(WRITE)
    assert_same(other, TOTALS)
    assert scalar(published, f"{SLOTS} AND temporary") == 1
    other.dispose()
    assert scalar(published, SLOTS) == 1
    published.engine.dispose()
    assert scalar(published, SLOTS) == 0


@pytest.mark.parametrize("obstacle", ["may not replicate", "slots or senders free"])
def test_without_a_stream_the_report_says_why(postgres_database, postgres_server, obstacle):
    role, name = next(roles), scalar(postgres_database, "SELECT current_database()")
    postgres_database.run(*KEYED, f"CREATE ROLE {role} LOGIN; GRANT SELECT ON t TO {role}")
    strom_sqla.track(postgres_database.plain, "t", method="wal")
    if "slots" in obstacle:
        postgres_database.run(
            f"ALTER ROLE {role} REPLICATION",
            "SELECT pg_create_physical_replication_slot('replica_' || n, false, true) FROM generate_series(1, 7) AS n",
        )
    with Database(postgres_server.url(database=name, user=role)) as reader:
        assert_same(reader, TOTALS)
        stream_of(reader.engine)._thread.join(60)
        postgres_database.run(WRITE)
        assert_same(reader, TOTALS)
        [reason] = strom_sqla.last_report(reader.engine).reasons
        assert obstacle in reason and reason.code == "no_stream"
    postgres_database.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE temporary")


def test_mode_auto_stays_on_the_device_where_no_scan_would_pay(published, scans, monkeypatch):
    Times(monkeypatch).forbid_scans()
    engine = published.accelerated(strom_mode="auto")
    settle(engine, TOTALS)
    for _ in range(4):
        published.run(WRITE)
        assert step(engine, TOTALS).route == "device"
    assert not scans


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_under_asyncio(postgres_database, scans, driver):
    async def ask():
        async with engine.connect() as connection:
            return await connection.run_sync(assert_same, TOTALS)

    async def main():
        for number in range(4):
            postgres_database.run(WRITE)
            scans.clear()
            await ask()
            until(lambda: stream_of(engine)._backlog)
            assert number < 2 or not scans
        strom_sqla.clear_cache(engine.sync_engine)
        await engine.dispose()

    postgres_database.run(*KEYED)
    strom_sqla.track(postgres_database.plain, "t", method="wal")
    engine = create_async_engine(postgres_database.url.replace("psycopg", driver), strom_mode="always")
    asyncio.run(main())


def test_on_a_standby_and_after_its_promotion(sent, scans):
    with PostgresServer() as first, PostgresServer(primary=first) as second, Database(first.url()) as primary:
        if first.version < 16:
            pytest.skip("A standby cannot decode before PostgreSQL 16.")
        primary.run(*KEYED)
        strom_sqla.track(primary.plain, "t", method="wal")
        with Database(second.url()) as standby, primary.plain.connect() as slow:

            def write(sql):
                primary.run(sql)
                catch_up(standby.plain, primary.plain)
                return sent(standby)

            write(WRITE)
            until(lambda: primary.run("SELECT pg_log_standby_snapshot()") or stream_of(standby.engine)._backlog)
            write(WRITE)
            scans.clear()
            slow.exec_driver_sql("DELETE FROM t WHERE id = 1")
            assert 0 < write(WRITE) < A_FEW_ROWS
            slow.commit()
            assert 0 < write("DELETE FROM t WHERE id = 2") < A_FEW_ROWS and not scans
            standby.run("SELECT pg_promote()")
            standby.run(WRITE)
            assert 0 < sent(standby) < A_FEW_ROWS


def test_a_quiet_table_that_is_written_to_just_as_another_is_read(published, scans, monkeypatch):
    def plan(self, plan=streamed_rows.StreamedRows._plan):
        planned.append(len(branches := plan(self)))
        if len(planned) == 2:
            published.run(f"{WRITE}; UPDATE u SET n = 7 WHERE id = 1")
        return branches

    planned, both = [], "SELECT sum(amount), (SELECT sum(n) FROM u) FROM t"
    published.run("CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u SELECT n, n FROM generate_series(1, 99) n")
    first = stream_of(published.engine)
    strom_sqla.track(published.plain, "u", method="wal")
    first._thread.join(60)
    follow(published)
    assert_same(published, both)
    published.run(WRITE)
    until(lambda: stream_of(published.engine)._backlog._latest)
    scans.clear()
    monkeypatch.setattr(streamed_rows.StreamedRows, "_plan", plan)
    with published.engine.connect() as connection:
        answer = connection.exec_driver_sql(both).all()
        assert strom_sqla.last_report(connection).route == "device" and answer == assert_same(connection, both)
    assert sorted(planned[:2]) == [0, 1] and planned[2:4] == [1, 1] and not scans
