"""PostgreSQL's columns are served again exactly when the statement may and would read the same rows."""

import itertools
from contextlib import ExitStack, suppress

import pytest

from strom_sqla import store
from strom_sqla.backends.postgresql.connection.channel import Refused
from strom_sqla.backends.postgresql.load import table_scans
from strom_sqla.backends.postgresql.snapshot import PostgresSnapshot
from strom_sqla.backends.session import TransactionLost
from strom_sqla.device import DeviceChoice, open_device
from strom_sqla.errors import Declined
from tests.backends.reading import decode, load

CREATE = "CREATE TABLE t AS SELECT n AS a, -n AS b FROM generate_series(0, 2) AS n"
roles = (f"reader_{number}" for number in itertools.count())


class Query:
    """One statement, run again and again as the router would: bound anew only when the session says so."""

    def __init__(self, client, sql="SELECT a FROM t"):
        self._session, self._sql, self._assumptions = client.session, sql, None

    def __call__(self):
        session = self._session
        with session.statement() as context:
            snapshot = self._assumptions and context.check(self._assumptions, self._sql, None)
            if not snapshot:
                catalog = context.catalog()
                catalog.relation(("t",), False)
                self._assumptions = catalog.assumptions()
                snapshot = context.check(self._assumptions, self._sql, None)
            [table] = self._assumptions.tables
            position = [column.name for column in table.columns].index("a")
            self.version = store.tables.load(
                snapshot, store.DeviceStorage(open_device(DeviceChoice())), {table: [position]}
            )[table]
        self.reasons = snapshot.reasons
        return sorted(decode(self.version, position))


@pytest.fixture
def admin(connect_postgres):
    client = connect_postgres()
    client.run(CREATE)
    return client


@pytest.fixture
def client(admin, connect_postgres):
    return connect_postgres(autocommit=False)


def become_reader(admin, client, grant):
    role = next(roles)
    admin.run(f"CREATE ROLE {role}; GRANT {grant} ON t TO {role}")
    client.run(f"SET ROLE {role}")
    client.connection.commit()
    return role


def test_every_kind_of_commit_is_seen(admin, client):
    query = Query(client)
    before = query()
    for write in [
        "INSERT INTO t VALUES (9, 8)",
        "UPDATE t SET a = a + 1",
        "DELETE FROM t WHERE a = 2",
        "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a",
        "ALTER TABLE t ALTER a TYPE bigint USING a * 2",
        "CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 1)",
        "TRUNCATE t",
        "DROP TABLE t CASCADE; CREATE TABLE t (a int) PARTITION BY LIST (a); "
        "CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (4)",
        "ALTER TABLE t DETACH PARTITION part",
        "DROP TABLE t; CREATE MATERIALIZED VIEW t AS SELECT a FROM part",
        "INSERT INTO part VALUES (5); REFRESH MATERIALIZED VIEW t",
    ]:
        client.connection.rollback()
        admin.run(write)
        after, version = query(), query.version
        assert before != after == [a for (a,) in client.run("SELECT a FROM t ORDER BY a")], write
        assert query() == after and query.version is version
        before = after


def test_connections_and_transactions_share_columns(admin, client):
    version = load(admin.session).version
    query = Query(client)
    for _ in range(3):
        query()
        assert query.version is version
        client.run("DEALLOCATE ALL")
        query()
        assert query.version is version
        client.connection.rollback()


def test_prepared_checks_are_bounded(admin):
    admin.session.channel._prepared._capacity = 2
    for number in range(4):
        admin.run(f"CREATE TABLE t{number} AS SELECT {number} AS a")
        assert load(admin.session, f"t{number}").column() == [number]
    assert admin.run("SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'strom%'") == [(2,)]


def test_own_writes_are_private(admin, client):
    query = Query(client)
    query()
    for value in (7, 8):
        client.run(f"UPDATE t SET a = {value}")
        assert query() == [value] * 3 and query.reasons
        assert load(admin.session).column() == [0, 1, 2]
    client.connection.rollback()
    assert query() == [0, 1, 2] and not query.reasons


def test_a_late_commit_is_seen(admin, client, connect_postgres):
    late, query = connect_postgres(autocommit=False), Query(client)
    late.run("INSERT INTO t VALUES (5, 5)")
    admin.run("INSERT INTO t VALUES (6, 6)")
    assert query() == [0, 1, 2, 6]
    late.connection.commit()
    assert query() == [0, 1, 2, 5, 6]


def test_repeatable_read_keeps_its_snapshot(admin, client):
    query = Query(client)
    client.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    query()
    admin.run("UPDATE t SET a = 9")
    assert load(admin.session).column() == [9, 9, 9]
    assert query() == [0, 1, 2] and not query.reasons


@pytest.mark.parametrize("change", ["TRUNCATE t", "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a"])
def test_repeatable_read_declines_a_table_altered_since(admin, client, change):
    query = Query(client)
    for alter in (False, True):
        client.connection.rollback()
        client.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        if not alter:
            query()
    admin.run(change)
    with pytest.raises(Declined, match="altered"):
        query()


def test_what_no_version_token_can_vouch_for_is_uncacheable(admin, client):
    query = Query(client)
    client.run("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
    assert query() == [0, 1, 2] and "SERIALIZABLE" in query.reasons[0]
    assert client.run("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock' AND relation = 't'::regclass") == [(1,)]
    client.connection.rollback()
    admin.run("ALTER TABLE t SET UNLOGGED")
    assert query() == [0, 1, 2] and "unlogged" in query.reasons[0]


def test_names_follow_the_session(admin, client):
    admin.run("CREATE SCHEMA other; CREATE TABLE other.t AS SELECT 5 AS a")
    query = Query(client)
    assert query() == [0, 1, 2]
    client.run("SET search_path = other, public")
    assert query() == [5]
    client.run("CREATE TEMP TABLE t AS SELECT 6 AS a")
    client.connection.commit()
    assert query() == [6]


def test_a_commit_during_a_load_tears_nothing(admin, client):
    load(client.session)
    session = client.session
    with session.statement() as context:
        catalog = context.catalog()
        table = catalog.relation(("t",), False)
        snapshot = context.check(catalog.assumptions(), "SELECT a, b FROM t", None)
        admin.run("UPDATE t SET a = 7, b = -7 WHERE a = 0")
        version = store.tables.load(snapshot, store.DeviceStorage(open_device(DeviceChoice())), {table: [0, 1]})[table]
        assert not snapshot.is_current()
    assert (decode(version, 0), decode(version, 1)) == ([1, 2, 7], [-1, -2, -7])


def test_commits_before_every_fetch_neither_tear_nor_evict(admin, client, monkeypatch):
    admin.run("INSERT INTO t SELECT n, -n FROM generate_series(3, 99) AS n; CREATE TABLE u AS TABLE t")
    session, fetch, lacking = client.session, PostgresSnapshot.fetch, []
    load(session, "u")

    def fetch_after_a_commit(snapshot, columns, *rest):
        admin.run("INSERT INTO t SELECT max(a) + 1 FROM t; INSERT INTO u SELECT max(a) FROM t")
        lacking.extend(table.name for table in columns)
        return fetch(snapshot, columns, *rest)

    monkeypatch.setattr(PostgresSnapshot, "fetch", fetch_after_a_commit)
    for _ in range(3):
        with session.statement() as context:
            catalog = context.catalog()
            columns = {catalog.relation((name,), False): [0] for name in "tu"}
            snapshot = context.check(catalog.assumptions(), "SELECT FROM t, u", None)
            t, u = store.tables.load(snapshot, store.DeviceStorage(open_device(DeviceChoice())), columns).values()
        assert decode(t, 0) == decode(u, 0) == [a for (a,) in admin.run("SELECT a FROM t")]
    assert lacking == ["t"]


@pytest.mark.parametrize("partitioned", [False, True])
def test_columns_loaded_apart_line_up(admin, monkeypatch, partitioned):
    monkeypatch.setattr(table_scans, "PIECE_PAGES", 3)
    admin.run("DROP TABLE t; CREATE TABLE t (a int, b int)" + " PARTITION BY HASH (a)" * partitioned)
    for number in range(2 * partitioned):
        admin.run(f"CREATE TABLE part{number} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {number})")
    admin.run("INSERT INTO t SELECT n, -n FROM generate_series(1, 9000) n; UPDATE t SET b = b WHERE a % 7 = 0")
    admin.run("CREATE INDEX ON t (a); CREATE INDEX ON t (b)")
    first = load(admin.session)
    both = load(admin.session, positions=[0, 1])
    assert both.version.columns[0] is first.version.columns[0]
    assert both.column(0) == [-b for b in both.column(1)]
    assert sorted(both.column(0)) == list(range(1, 9001))


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("grant", ["SELECT", "SELECT (a)"])
def test_a_revoked_privilege_takes_effect_and_aborts_nothing(admin, client, grant, isolation):
    role = become_reader(admin, client, grant)
    query = Query(client)
    client.run(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
    assert query() == query() == [0, 1, 2]
    admin.run(f"REVOKE ALL ON t FROM {role}; GRANT SELECT (b) ON t TO {role}")
    # A transaction that holds a lock on the table takes in changes to the catalog only when it takes a new lock.
    client.run("SELECT FROM pg_am")
    with pytest.raises(Declined, match=r"privilege|altered"):
        query()
    assert client.run("SELECT 1") == [(1,)]


@pytest.mark.parametrize(
    "change",
    [
        "REVOKE EXECUTE ON FUNCTION abs(int) FROM {role}_group",
        "REVOKE {role}_group FROM {role}",
        "CREATE FUNCTION abs(text) RETURNS int RETURN 1",
        "CREATE OPERATOR + (FUNCTION = textcat, LEFTARG = text, RIGHTARG = text)",
        "CREATE CAST (int AS date) WITHOUT FUNCTION AS IMPLICIT",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER COLLATION own RENAME TO other",
        "ALTER TABLE t RENAME b TO c",
    ],
)
def test_a_check_outlasts_commits_but_for_those_that_bear_on_it(admin, client, change, request):
    def holds():
        with ExitStack() as stack, session.statement() as context, suppress(Refused):
            stack.callback(client.connection.rollback)
            return bool(context.check(assumptions, "SELECT abs(a) + 1 FROM t", None))

    undo = "GRANT EXECUTE ON FUNCTION abs(int) TO PUBLIC; DROP CAST IF EXISTS (int AS date)"
    request.addfinalizer(lambda: admin.run(undo))
    admin.run("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN kept AS mood; CREATE COLLATION own FROM \"C\"")
    admin.run("ALTER TABLE t ADD m kept, ADD s text COLLATE own; REVOKE EXECUTE ON FUNCTION abs(int) FROM PUBLIC")
    role, session = become_reader(admin, client, "SELECT"), client.session
    admin.run(f"CREATE ROLE {role}_group ROLE {role}; GRANT EXECUTE ON FUNCTION abs(int) TO {role}_group")
    with session.statement() as context:
        catalog = context.catalog()
        assert catalog.relation(("t",), False) and catalog.is_builtin("abs") and catalog.is_builtin("+")
    assumptions = catalog.assumptions()
    client.connection.rollback()
    assert holds()
    relations = session.verdicts[assumptions].relations
    admin.run("UPDATE t SET a = 1")
    assert holds() and session.verdicts[assumptions].relations is relations
    admin.run(change.format(role=role))
    assert not holds()


@pytest.mark.parametrize(
    ("isolation", "change"),
    [
        ("READ COMMITTED", "CREATE TABLE other.t AS SELECT 7 AS a; GRANT SELECT ON other.t TO PUBLIC"),
        ("REPEATABLE READ", "ALTER ROLE {role} NOBYPASSRLS"),
    ],
)
def test_an_open_transaction_learns_of_changes_that_wait_for_no_lock(admin, client, isolation, change):
    role, query = become_reader(admin, client, "SELECT"), Query(client)
    admin.run(f"CREATE SCHEMA other; GRANT USAGE ON SCHEMA other TO PUBLIC; ALTER ROLE {role} BYPASSRLS")
    admin.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (a = 1)")
    client.run(f"SET TRANSACTION ISOLATION LEVEL {isolation}; SET search_path = other, public")
    for _ in range(3):
        admin.run("SELECT pg_current_xact_id()")
        assert query() == [0, 1, 2]
    admin.run(change.format(role=role))
    assert query() == [a for (a,) in client.run("SELECT a FROM t")] != [0, 1, 2]


def test_resident_columns_are_kept_from_a_role_without_the_privilege(admin, client):
    become_reader(admin, client, "SELECT (a)")
    load(admin.session, positions=[0, 1])
    assert Query(client)() == [0, 1, 2]
    with pytest.raises(Declined, match="privilege"):
        Query(client, "SELECT a FROM (SELECT a, b FROM t) AS unused_b")()


def test_row_security_filters_privately(admin, client):
    admin.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY big ON t USING (a > random() / 2)")
    become_reader(admin, client, "SELECT")
    query = Query(client)
    for _ in range(2):
        assert load(admin.session).column() == [0, 1, 2]
        assert query() == [1, 2] and "A policy" in query.reasons[0]


def test_an_aborted_transaction_keeps_failing(client):
    query = Query(client)
    query()
    with pytest.raises(client.connection.Error):
        client.run("SELECT 1 / 0")
    with pytest.raises(Declined, match="aborted"):
        query()
    with pytest.raises(client.connection.Error, match="aborted"):
        client.run("SELECT 1")


def test_the_check_takes_the_lock_and_honours_the_timeout(admin, client, connect_postgres):
    query, locker = Query(client), connect_postgres(autocommit=False)
    query()
    client.connection.rollback()
    query()
    with pytest.raises(client.connection.Error, match="could not obtain lock"):
        admin.run("DO $$ BEGIN LOCK t NOWAIT; END $$")
    client.connection.rollback()
    locker.run("LOCK t")
    client.run("SET statement_timeout = 200")
    with pytest.raises(TransactionLost, match="statement timeout"):
        query()
