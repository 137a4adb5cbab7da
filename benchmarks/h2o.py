"""The ten group-by and five join questions of the H2O db-benchmark. Scale 1 is its set of 100 million rows.

The data is generated here, with the same columns and numbers of distinct values. Whole results go into Arrow.
"""

import sqlalchemy

DATABASES = ("duckdb",)
AS_ARROW = True

_K = 100
_QUERIES = [
    "SELECT id1, sum(v1) AS v1 FROM g GROUP BY id1",
    "SELECT id1, id2, sum(v1) AS v1 FROM g GROUP BY id1, id2",
    "SELECT id3, sum(v1) AS v1, avg(v3) AS v3 FROM g GROUP BY id3",
    "SELECT id4, avg(v1) AS v1, avg(v2) AS v2, avg(v3) AS v3 FROM g GROUP BY id4",
    "SELECT id6, sum(v1) AS v1, sum(v2) AS v2, sum(v3) AS v3 FROM g GROUP BY id6",
    "SELECT id4, id5, median(v3) AS middle, stddev(v3) AS spread FROM g GROUP BY id4, id5",
    "SELECT id3, max(v1) - min(v2) AS reach FROM g GROUP BY id3",
    """SELECT id6, v3
    FROM (SELECT id6, v3, row_number() OVER (PARTITION BY id6 ORDER BY v3 DESC) AS place FROM g) AS ranked
    WHERE place <= 2""",
    "SELECT id2, id4, pow(corr(v1, v2), 2) AS r2 FROM g GROUP BY id2, id4",
    "SELECT id1, id2, id3, id4, id5, id6, sum(v3) AS v3, count(*) AS n FROM g GROUP BY id1, id2, id3, id4, id5, id6",
    "SELECT x.*, s.id4 AS small_id4, v2 FROM x JOIN small s USING (id1)",
    "SELECT x.*, m.id1 AS m_id1, m.id4 AS m_id4, m.id5 AS m_id5, v2 FROM x JOIN medium m USING (id2)",
    "SELECT x.*, m.id1 AS m_id1, m.id4 AS m_id4, m.id5 AS m_id5, v2 FROM x LEFT JOIN medium m USING (id2)",
    "SELECT x.*, m.id1 AS m_id1, m.id2 AS m_id2, m.id4 AS m_id4, v2 FROM x JOIN medium m USING (id5)",
    """SELECT x.*, b.id1 AS b_id1, b.id2 AS b_id2, b.id4 AS b_id4, b.id5 AS b_id5, b.id6 AS b_id6, v2
    FROM x JOIN big b USING (id3)""",
]
NUMBERS = range(1, len(_QUERIES) + 1)


def _draw(salt: int, count: int) -> str:
    return f"CAST(hash(hash(i, {salt})) % {count} + 1 AS INTEGER)"


def _amount(salt: int) -> str:
    return f"{_draw(salt, 10**8)} / 1e6"


def _join_table(name: str, rows: int, keys: list[str], value: str) -> str:
    numbers = ", ".join(f"{key} AS id{at}" for at, key in enumerate(keys, 1))
    texts = ", ".join(f"'id' || {key} AS id{at}" for at, key in enumerate(keys, 4))
    return f"CREATE TABLE {name} AS SELECT {numbers}, {texts}, {_amount(rows)} AS {value} FROM n WHERE i < {rows}"


def load(engine: sqlalchemy.Engine, scale: float) -> None:
    rows = max(round(100_000_000 * scale), 1000)
    many, small, medium = rows // _K, max(rows // 10**6, 10), max(rows // 1000, 10)

    def each_once(count: int) -> str:
        """In no order. Nine in ten of these keys are also in `x`."""
        return f"CAST(i * 1000003 % {count} + 1 + {count // 10} AS INTEGER)"

    statements = [
        f"CREATE TEMP TABLE n AS SELECT i FROM range({rows}) AS r(i)",  # which, unlike a range, all cores scan
        f"""CREATE TABLE g AS SELECT printf('id%03d', {_draw(1, _K)}) AS id1, printf('id%03d', {_draw(2, _K)}) AS id2,
            printf('id%010d', {_draw(3, many)}) AS id3, {_draw(4, _K)} AS id4, {_draw(5, _K)} AS id5,
            {_draw(6, many)} AS id6, {_draw(7, 5)} AS v1, {_draw(8, 15)} AS v2, {_amount(9)} AS v3
        FROM n""",
        _join_table(
            "x", rows, [_draw(1, small), _draw(2, medium), f"CAST(i * 998244353 % {rows} + 1 AS INTEGER)"], "v1"
        ),
        _join_table("small", small, [each_once(small)], "v2"),
        _join_table("medium", medium, [_draw(3, small), each_once(medium)], "v2"),
        _join_table("big", rows, [_draw(4, small), _draw(5, medium), each_once(rows)], "v2"),
    ]
    with engine.begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def query(number: int, seed: int, scale: float) -> str:
    return _QUERIES[number - 1]
