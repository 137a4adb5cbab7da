"""A table that is written to, a query over it, and how much should go to the device for that."""

ROWS = 20_000
CREATE = (
    "CREATE TABLE t AS SELECT n::int AS id, (n * 7 % 1000)::int AS amount, 'kind ' || n % 5 AS kind "
    f"FROM generate_series(1, {ROWS}) AS numbers(n)"
)
TOTALS = "SELECT kind, count(*), sum(id), sum(amount) FROM t GROUP BY kind ORDER BY kind"
WHOLE_COLUMN = ROWS  # bytes, at the least
A_FEW_ROWS = 2000  # bytes
