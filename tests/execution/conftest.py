"""Tables with NULLs, duplicates and skew, on each database under each schedule, with usual and hostile settings."""

import pytest

from strom_sqla.codegen import tuning
from tests.hostile import HOSTILE

TABLES = [
    """CREATE TABLE facts AS SELECT
        CAST(i AS INTEGER) AS id,
        CAST(CASE WHEN i % 17 <> 0 THEN i * 7 % 60 END AS INTEGER) AS item,
        CAST(CASE WHEN i % 3 = 0 THEN 1 ELSE i % 7 END AS SMALLINT) AS hot,
        CAST(i % 211 - 100 AS BIGINT) * 40000000000000000 AS sparse,
        CAST(CASE WHEN i % 11 <> 0 THEN (i * 37 % 2001 - 1000) * 0.01 END AS DECIMAL(9, 2)) AS price,
        CAST(i % 97 - 40 AS DECIMAL(30, 4)) * 10000000000000000 AS huge,
        CAST(CASE WHEN i % 13 <> 0 THEN (i % 41 - 20) * 0.25 END AS DOUBLE PRECISION) AS ratio,
        DATE '1969-10-01' + CAST(i % 400 AS INTEGER) AS day,
        CASE WHEN i % 19 <> 0 THEN 'kind ' || (i % 5) END AS kind,
        CASE WHEN i % 23 <> 0 THEN 'note ' || (i * 31 % 3001) END AS note,
        CASE WHEN i % 5 <> 0 THEN i % 2 = 0 END AS flag
    FROM generate_series(1, 3001) AS s(i)""",
    """CREATE TABLE items AS SELECT
        CAST(i AS INTEGER) AS item, CAST(i % 6 AS INTEGER) AS shelf, 'kind ' || (i % 7) AS kind,
        CAST(i - 30 AS BIGINT) * 40000000000000000 AS sparse, CAST(i * 0.5 - 9 AS DECIMAL(6, 1)) AS weight
    FROM generate_series(1, 50) AS s(i)""",
    """CREATE TABLE offers AS SELECT
        CAST(i AS INTEGER) AS id, CAST(CASE WHEN i % 9 <> 0 THEN i * 3 % 40 END AS INTEGER) AS item,
        CAST(CASE WHEN i % 14 <> 0 THEN i * 29 % 3000 END AS INTEGER) AS starts,
        CAST(i * 29 % 3000 + CASE WHEN i = 7 THEN 2000 ELSE i % 30 END AS INTEGER) AS ends
    FROM generate_series(1, 130) AS s(i)""",
    "CREATE TABLE nothing_here (item INTEGER, kind TEXT)",
]

SETTINGS = [("duckdb", "gpu", "usual"), ("duckdb", "cpu", "hostile"), ("postgresql", "gpu", "hostile")]
SETTINGS += [pytest.param(("postgresql", "cpu", "usual"), marks=pytest.mark.long)]  # as most other tests have them


@pytest.fixture(scope="module", params=SETTINGS, ids="-".join)
def tables(request, make_database):
    backend, schedule, settings = request.param
    with pytest.MonkeyPatch.context() as patch, make_database(backend) as database:
        patch.setenv("STROM_SCHEDULE", schedule)
        if settings == "hostile":
            patch.setattr(tuning, "CURRENT", HOSTILE)
        database.run(*TABLES)
        yield database
