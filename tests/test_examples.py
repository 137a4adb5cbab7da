"""The examples run, on the device, with the database's answers."""

import runpy
from pathlib import Path

import pytest

from examples.flights.__main__ import main
from examples.flights.questions import QUESTIONS
from examples.flights.tables import load
from tests.database import assert_same


def test_quickstart(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert printed.count("route: device") == 2
    prices = [i % 1000 for i in range(0, 1_000_000, 3) if i % 1000 > 900]
    assert f"north {len(prices)} {sum(prices) / 10:.2f}" in printed


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def flights(request, make_database):
    with make_database(request.param) as database:
        load(database.plain, every=10)
        yield database


@pytest.mark.parametrize("question", QUESTIONS)
def test_an_analysts_question(flights, question):
    rows = assert_same(flights, QUESTIONS[question])
    assert isinstance(rows, list) and rows, rows


def test_the_analysts_day_through_pandas(flights, capsys):
    main(flights.url)
    assert capsys.readouterr().out.count("[device]") == len(QUESTIONS) >= 20
