"""The examples run, on the device, with the database's answers."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest
import sqlalchemy

from examples.flights.__main__ import main
from examples.flights.questions import QUESTIONS
from examples.flights.tables import load
from tests.database import assert_same
from tests.sales import create_sales

ROOT = Path(__file__).parents[1]


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert printed.count("route: device") == 2
    prices = [i % 1000 for i in range(0, 1_000_000, 3) if i % 1000 > 900]
    assert f"north {len(prices)} {sum(prices) / 10:.2f}" in printed


def run_example(name, argument, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name, str(argument)])
    runpy.run_path(str(ROOT / "examples" / name))
    return capsys.readouterr().out


def test_pandas_with_a_plot(tmp_path, monkeypatch, capsys):
    assert "route: device" in run_example("pandas_plot.py", tmp_path / "weeks.png", monkeypatch, capsys)
    assert (tmp_path / "weeks.png").read_bytes().startswith(b"\x89PNG")


def test_asyncio(postgres_database, monkeypatch, capsys):
    url = postgres_database.url.replace("+psycopg", "+asyncpg")
    counts = {hour: sum(i % 1000 >= 500 for i in range(hour, 240001, 24)) for hour in (8, 12, 18)}
    printed = run_example("async_queries.py", url, monkeypatch, capsys)
    assert set(printed.splitlines()) == {f"{hour}:00 {count} [device]" for hour, count in counts.items()}


def test_a_live_table(postgres_database, monkeypatch, capsys):
    printed = run_example("live_table.py", postgres_database.url, monkeypatch, capsys)
    assert re.findall(r"(\d+) \[device\]", printed) == ["1000100", "1000300", "1000600"]
    assert sqlalchemy.inspect(postgres_database.plain).get_schema_names() == ["information_schema", "public"]


@pytest.mark.long
def test_the_web_service_under_gunicorn(postgres_database):
    def get(_):
        with urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}/?least=20.5", timeout=120) as response:
            return json.load(response)

    with create_sales(postgres_database).plain.connect() as connection:
        totals = "SELECT region, sum(price)::text FROM sales WHERE price >= 20.5 GROUP BY 1 ORDER BY 1"
        expected = [list(row) for row in connection.exec_driver_sql(totals)]
    environment, workers = os.environ | {"DATABASE_URL": postgres_database.url, "STROM_MODE": "always"}, set()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(8) as clients:
        options = f"--preload --workers 3 --timeout 120 --bind fd://{listener.fileno()} examples.web_service:app"
        command = [sys.executable, "-m", "gunicorn", *options.split()]
        with subprocess.Popen(command, cwd=ROOT, env=environment, pass_fds=[listener.fileno()]) as server:
            try:
                for _ in range(50):
                    for answer in clients.map(get, range(8)) if len(workers) < 3 else ():
                        assert (answer["totals"], answer["route"]) == (expected, "device")
                        workers.add(answer["worker"])
            finally:
                server.terminate()
    assert len(workers) == 3 and server.returncode == 0


@pytest.fixture(scope="module", params=["duckdb", pytest.param("postgresql", marks=pytest.mark.long)])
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
