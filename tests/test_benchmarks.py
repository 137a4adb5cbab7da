"""The benchmark command reports routes and answers truthfully."""

import io
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pytest

from benchmarks import (
    billions,
    changes,
    chart,
    clients,
    concurrency,
    exchange,
    live,
    overheads,
    packing,
    pgbench,
    table,
    tpch,
    whole_runs,
)
from benchmarks.__main__ import main
from benchmarks.measurement import _table_difference, measure
from strom_sqla import reports

pytestmark = pytest.mark.long


@pytest.mark.parametrize("database", tpch.DATABASES)
def test_runs_a_query_on_the_device_and_records_each_run(database, tmp_path, capsys):
    path = tmp_path / "runs.json"
    assert main(["tpch", f"--database={database}", "--scale=0.01", "--queries=Q6", "--runs=2", f"--json={path}"]) == 0
    (query,) = json.loads(path.read_text())["queries"]
    assert [(run["route"], run["difference"]) for run in query["runs"]] == [("device", None)] * 3
    assert "Answers agree: 1 of 1." in capsys.readouterr().out


def test_parquet_files_are_kept_and_a_profile_adds_up(tmp_path, capsys):
    path = tmp_path / "runs.json"
    assert (
        main(["tpch", "--parquet", "--profile", "--scale=0.01", "--queries=6", f"--data={tmp_path}", f"--json={path}"])
        == 0
    )
    assert "Routes: 1 device." in capsys.readouterr().out and len(list(tmp_path.glob("*/*.parquet"))) == 8
    (profile,) = json.loads(path.read_text())["profiles"]
    assert profile["calls"] > 50
    assert 0 < profile["check"] < profile["whole"] and any("kernel void run" in k["source"] for k in profile["kernels"])


def test_mode_auto_is_warmed_after_the_first_run(tmp_path, capsys):
    path = tmp_path / "runs.json"
    assert main(["tpch", "--mode=auto", "--scale=0.01", "--queries=6", "--runs=1", f"--json={path}"]) == 0
    first, later = json.loads(path.read_text())["queries"][0]["runs"]
    assert first["route"] == "database" and first["reasons"] != later["reasons"]
    printed = capsys.readouterr().out
    assert re.search(r"Lowest ratio of later runs: [\d.]+×, Q6", printed)
    assert re.search(f"×  {later['route']} +agree", printed) and first["reasons"][0] not in printed


def test_overheads_are_measured(capsys):
    overheads.main(["--rows=200000", "--runs=10"])
    printed = capsys.readouterr().out
    assert printed.count("%") == 5 and "lookup, loading" in printed


def test_a_table_is_measured_while_it_is_written_to(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\n"))
    assert live.main(["--scale=0.01", "--seconds=0.1", "--rate=100", "--checks=1", "--mode=always", "--wait"]) == 0
    printed = capsys.readouterr().out
    assert len(re.findall(r"routes: \d+ device;", printed)) == 4 and re.search(r"Writes: [1-9]", printed)
    assert "Answers agree in the same snapshot: 2 of 2." in printed


def test_whole_results_are_compared_in_arrow(capsys):
    assert main(["h2o", "--scale=0.0001", "--queries=3,13", "--runs=1"]) == 0
    assert "Routes: 2 device." in capsys.readouterr().out
    table = pa.table({"k": [1, 2], "v": [0.5, 1.5]})
    assert _table_difference(table, table.take([1, 0])) is None
    assert _table_difference(table, pa.table({"k": [1, 2], "v": [0.5, 1.5 + 1e-12]})) is None
    assert "v differs" in _table_difference(table, pa.table({"k": [1, 2], "v": [1.5, 0.5]}))
    assert "v differs" in _table_difference(table, pa.table({"k": [1, 2], "v": [0.5, 1.5001]}))


def test_whole_runs(capsys, monkeypatch):
    monkeypatch.setattr(tpch, "NUMBERS", [6])
    for name in "STROM_CACHE_DIR", "CUDA_CACHE_DISABLE":  # It sets them for its processes.
        monkeypatch.setenv(name, os.environ.get(name, ""))
    assert whole_runs.main(["in-turn-new-engines", "once", "first", "--scale=0.01", "--seconds=0.5"]) == 0
    printed = capsys.readouterr().out
    assert "0 of 1 reached the device" in printed and "; 1 on the device" in printed
    assert "The plain engine against itself" in printed


def test_threads_and_the_long_run(capsys):
    assert concurrency.main(["--scale=0.01", "--queries", "1", "6", "--rounds=2", "--statements=50"]) == 0
    assert "Wrong, or not on the device: 0 of 48." in capsys.readouterr().out


def test_clients_share_a_worker(capsys):
    assert clients.main(["--scale=0.01", "--queries", "6", "--clients=2", "--seconds=0.2"]) == 0
    assert re.search(r"Statements a second: [1-9]", capsys.readouterr().out)


def test_the_exchange(capsys):
    assert exchange.main(["--scale=0.1", "--queries", "3", "--workers=2"]) == 0
    assert "%" in capsys.readouterr().out


def test_billions(capsys, monkeypatch):
    monkeypatch.setattr("strom_sqla.plan.statistics.MOST_ROWS", 100_000)
    assert billions.main(["--rows=300000", "--limit=100%"]) == 0
    assert capsys.readouterr().out.count("  device") == 8


def test_results_go_into_the_table_and_the_chart(tmp_path):
    docs = shutil.copytree(Path(__file__).parents[1] / "docs", tmp_path / "docs")
    queries = [{"runs": [{}, {"plain": plain, "accelerated": 0.002}]} for plain in (0.02, 2)]
    (results := tmp_path / "runs.json").write_text(json.dumps({"queries": queries}))
    chart.main(["--results", str(results), f"--docs={docs}"])
    assert "| **mean** | 200 | 2.0 | 100× |" in (docs / "performance.md").read_text()
    assert "100× in the geometric mean" in (docs / "tpch.svg").read_text()


def test_the_peer_is_timed_on_the_same_texts_and_its_answers_are_compared(tmp_path, capsys, monkeypatch):
    class Peer:
        """Stands in for the package, which needs an older DuckDB. Its own route loses rows."""

        def __init__(self, path, residency):
            self._connection = duckdb.connect(path)
            self.close = self._connection.close

        def execute(self, text):
            texts.append(text)
            self.description = self._connection.execute(text).description
            return self

        def fetchall(self):
            return self._connection.fetchall()[: 1 if self.transparent else None]

        def last_rewrite(self):
            return {"rewritten": True}

    texts = []
    monkeypatch.setitem(sys.modules, "gpudb", SimpleNamespace(connect=Peer, __spec__=object()))
    assert main(["tpch", "--scale=0.01", "--queries=1,6", "--runs=2", "--peer", f"--json={tmp_path}/runs.json"]) == 0
    assert [each["agrees"] for each in json.loads((tmp_path / "runs.json").read_text())["peer"]] == [False, True]
    assert {tpch.query(6, 1, 0.01)} == {text for text in texts if "AS revenue" in text}
    assert "2 of 2 on the GPU" in capsys.readouterr().out


def test_only_a_text_with_more_than_new_literals_runs_untimed_first(make_database):
    texts = [f"SELECT {call}(n1) FROM t WHERE n1 > {n}" for call, n in (("sum", 1), ("sum", 2), ("max", 3), ("max", 4))]
    with make_database("duckdb") as database:
        database.run("CREATE TABLE t AS SELECT range AS n1 FROM range(10)")
        assert measure(1, texts, database.plain, database.engine).route == "device"
        assert [report.sql for report in reports(database.engine)] == [*texts[:3], *texts[2:]]


def test_notices_a_different_answer_and_a_failure(make_database):
    with make_database("duckdb") as one, make_database("duckdb") as other:
        one.run("CREATE TABLE t AS SELECT 1 AS i")
        other.run("CREATE TABLE t AS SELECT 2 AS i")
        texts = ["SELECT i FROM t", "SELECT j FROM t"]
        differing, failing = [measure(1, [text], one.plain, other.accelerated(strom_mode="auto")) for text in texts]
    assert "DIFFER" in table.line(differing)
    assert "failed" in table.line(failing)
    assert "Answers agree: 0 of 2." in table.summary([differing, failing])


@pytest.mark.parametrize("number", tpch.NUMBERS)
def test_the_seed_decides_the_literals(number):
    assert tpch.query(number, seed=1) == tpch.query(number, seed=1)
    assert len({tpch.query(number, seed) for seed in range(10)}) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tpch --queries=20-23", "1-22"),
        ("tpcds --database=postgresql", "duckdb only"),
        ("h2o --peer", "as rows"),
        ("tpch --scale=nan", "positive"),
    ],
)
def test_refuses_bad_options_before_any_work(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert message in capsys.readouterr().err


def test_applying_changes_and_pgbench(capsys):
    assert changes.main(["0.01"]) == 0 and pgbench.main(["--seconds=1", "--pairs=1", "--clients=1"]) == 0
    assert re.search(r"(?s)60,175 rows on .* ms of kernels.*The median ratio is", capsys.readouterr().out)


def test_clickbench_takes_its_queries_from_a_file(tmp_path, capsys):
    (path := tmp_path / "queries.sql").write_text("SELECT 1;\nSELECT max(RegionID) FROM hits WHERE Title <> ';';\n")
    assert main(["clickbench", f"--query-file={path}", "--scale=0.0001", "--queries=1", "--runs=1"]) == 0
    assert "Routes: 1 device." in capsys.readouterr().out


def test_smaller_and_plain_columns(capsys, monkeypatch):
    monkeypatch.setattr(tpch, "NUMBERS", [6])
    monkeypatch.setenv("STROM_PACKING", "")  # It sets that.
    assert packing.main(["--scale=0.01", "--plain"]) == 0
    assert capsys.readouterr().out.count("on the device alone: 1 of 1.") == 2
