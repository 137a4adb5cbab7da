"""A join that would take hours."""

TABLE = "CREATE TABLE seeds AS SELECT i % 2 AS k, i AS v FROM generate_series(1, 30000) s(i)"
_QUERY = """SELECT count(*) FROM seeds a JOIN seeds b ON a.k = b.k JOIN seeds c ON b.k = c.k
    WHERE (a.v + b.v + c.v) % 7 = 3 AND a.v <= {most} AND b.v <= {most} AND c.v <= {most}"""
TAME, ENDLESS = _QUERY.format(most="30 + 0"), _QUERY.format(most="30 + 29970")
