"""A table that is written to, a query over it, and how much should go to the device for that."""

ROWS = 20_000
CREATE = (
    "CREATE TABLE t AS SELECT n::int AS id, (n * 7 % 1000)::int AS amount, 'kind ' || n % 5 AS kind "
    f"FROM generate_series(1, {ROWS}) AS numbers(n)"
)
PARTITIONED = (
    CREATE.replace("TABLE t", "TABLE source"),
    "CREATE TABLE t (LIKE source) PARTITION BY RANGE (id)",
    "CREATE TABLE high PARTITION OF t FOR VALUES FROM (9000) TO (30000) PARTITION BY LIST (kind)",
    "CREATE TABLE high_rest PARTITION OF high DEFAULT",
    "CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (9000)",
    "INSERT INTO t SELECT * FROM source",
)
PARTITION_WRITES = (
    "DELETE FROM low WHERE id = 1",  # whose ctid the other partition has too
    "UPDATE high_rest SET amount = -1 WHERE id = 9001",
    "UPDATE t SET id = 25000 WHERE id = 3",  # to another partition
    "INSERT INTO t VALUES (-1, NULL, 'new'), (26000, 7, NULL)",
)
TOTALS = "SELECT kind, count(*), sum(id), sum(amount) FROM t GROUP BY kind ORDER BY kind"
WHOLE_COLUMN = ROWS  # bytes, at the least
A_FEW_ROWS = 2000  # bytes
