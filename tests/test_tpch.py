"""All of TPC-H runs on the device, with the database's answers."""

import pytest

from benchmarks import tpch
from tests.database import assert_same

SCALE = 0.01
SEEDS = (4, 5, 6)


@pytest.fixture(scope="module", params=tpch.DATABASES)
def loaded(request, make_database):
    with make_database(request.param) as database:
        tpch.load(database.plain, SCALE)
        yield database


def check(target, number):
    texts = [tpch.query(number, seed, SCALE) for seed in SEEDS]
    if number == 18:  # no order of so few is as large as the specification asks
        texts.append(texts[0].replace("> 31", "> 27"))
    answers = [assert_same(target, text) for text in texts]
    assert any(isinstance(rows, list) and rows and rows[0][0] is not None for rows in answers)


@pytest.mark.parametrize("number", tpch.NUMBERS)
def test_query(loaded, number):
    check(loaded, number)


@pytest.mark.parametrize("number", [pytest.param(n, marks=[pytest.mark.long] * (n % 4 != 1)) for n in tpch.NUMBERS])
@pytest.mark.parametrize("loaded", ["duckdb"], indirect=True)
def test_query_in_the_gpu_schedule(loaded, number, monkeypatch):
    monkeypatch.setenv("STROM_SCHEDULE", "gpu")
    with loaded.accelerated().connect() as connection:
        check(connection, number)
