"""The stress test's table, and every kind of write to it."""

import subprocess
import sys
import threading
from contextlib import closing, contextmanager

CREATE = "CREATE TABLE t (id INTEGER, k INTEGER, v INTEGER)"
# The first two rows stay, and fix each column's range, so that few programs have to be built.
FILL = (
    "INSERT INTO t SELECT 0, 0, 0 UNION ALL SELECT 1000000, 9, 1000000 "
    "UNION ALL SELECT i, mod(i, 10), {value} FROM generate_series(1, 500) AS s(i)"
)
_TENANT = "current_setting('app.tenant')::int"
_POLICIES = (f"k = {_TENANT}", f"k <> {_TENANT}", f"k IN (SELECT k FROM members WHERE tenant = {_TENANT})")
TENANTS = f"""
    CREATE TABLE members AS SELECT n AS tenant, n AS k FROM generate_series(2, 3) AS n;
    CREATE ROLE {{role}}; GRANT ALL ON t, members TO {{role}};
    ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (id IN (0, 1000000) OR {_POLICIES[0]})
"""
_SERVE = """
import psycopg, sys
connection = psycopg.connect(sys.argv[1], autocommit=True)
for statement in sys.stdin:
    try:
        connection.execute(statement)
        print("done", flush=True)
    except psycopg.OperationalError:
        print(flush=True)
"""


def change(random):
    """One statement that very likely changes the answers."""
    key, value = random.randint(1, 500), random.randint(1, 999_999)
    return random.choice(
        [
            f"INSERT INTO t VALUES ({key}, {key % 10}, {value})",
            f"UPDATE t SET v = {value} WHERE id BETWEEN {key} AND {key + 5}",
            f"DELETE FROM t WHERE id = {key}",
            f"UPDATE t SET k = {value % 10} WHERE id BETWEEN {key} AND {key + 90}",
        ]
    )


def through_sqlalchemy(connection, random, _):
    connection.exec_driver_sql(change(random))


def through_raw_cursor(connection, random, _):
    with closing(connection.connection.cursor()) as cursor:
        cursor.execute(change(random))


def copy(connection, random, folder):
    line = f"{random.randint(1, 500)},3,{random.randint(1, 999_999)}\n"
    if connection.dialect.name == "duckdb":
        path = folder / f"{random.getrandbits(64)}.csv"
        path.write_text(line)
        connection.exec_driver_sql(f"COPY t (id, k, v) FROM '{path}' (HEADER false)")
        path.unlink()
    else:
        with connection.connection.cursor() as cursor, cursor.copy("COPY t (id, k, v) FROM STDIN CSV") as target:
            target.write(line)


def truncate(connection, random, _):
    connection.exec_driver_sql("TRUNCATE t")
    connection.exec_driver_sql(FILL.format(value=random.randint(1, 999_999)))


def alter(connection, random, _):
    connection.exec_driver_sql(
        f"ALTER TABLE t ALTER v TYPE INTEGER USING CASE WHEN id = 7 THEN {random.randint(1, 999_999)} ELSE v END"
    )


def replace(connection, random, _):
    for statement in ("DROP TABLE t", CREATE, FILL.format(value=random.randint(1, 999_999))):
        connection.exec_driver_sql(statement)


def redefine(connection, random, _):
    """The first two rows keep their values, and so the column its range."""
    body = f"CASE WHEN x BETWEEN 1 AND 500 THEN x + {random.randint(1, 999_000)} ELSE x END"
    if connection.dialect.name == "duckdb":
        connection.exec_driver_sql(f"CREATE OR REPLACE MACRO shifted(x) AS {body}")
    else:
        connection.exec_driver_sql(f"CREATE OR REPLACE FUNCTION shifted(x int) RETURNS int IMMUTABLE RETURN {body}")


def change_key(connection, random, _):
    connection.exec_driver_sql(f"UPDATE t SET key = DEFAULT, v = v / 2 WHERE id = {random.randint(1, 500)}")


def disturb_stream(connection, random, _):
    if random.random() < 0.5:
        own = "database = current_database() AND active"
        connection.exec_driver_sql(f"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE {own}")
    else:
        for statement in "DROP", change(random), "ADD":
            connection.exec_driver_sql(
                statement if " " in statement else f"ALTER PUBLICATION strom_wal_v1 {statement} TABLE t"
            )


def elsewhere(connection, random, _):
    connection.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS other AS SELECT {random.randint(1, 9)} AS n")
    connection.exec_driver_sql("UPDATE other SET n = n + 1")


def change_policy(connection, random, _):
    connection.exec_driver_sql(f"ALTER POLICY own ON t USING (id IN (0, 1000000) OR {random.choice(_POLICIES)})")


def move_member(connection, random, _):
    connection.exec_driver_sql(f"UPDATE members SET k = {random.randint(0, 9)} WHERE tenant = {random.randint(2, 3)}")


KINDS = (
    [through_sqlalchemy] * 5 + [through_raw_cursor] * 3 + [copy, truncate, alter, replace] + [redefine, elsewhere] * 2
)


@contextmanager
def other_process(dsn):
    """Gives a function that has another process commit a statement, and says whether it could."""
    with subprocess.Popen(
        [sys.executable, "-c", _SERVE, dsn], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        turn = threading.Lock()  # Of two threads that read the pipe, one may take both replies.

        def commit(statement):
            with turn:
                print(statement, file=child.stdin, flush=True)
                return bool(child.stdout.readline().strip())

        yield commit
