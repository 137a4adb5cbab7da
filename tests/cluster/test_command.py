"""`strom cluster`, in processes of its own on loopback."""

import json
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from distributed import Client

import strom_sqla
from strom_sqla.cli import main
from strom_sqla.cluster import contact
from tests.cluster.conftest import hang_up
from tests.database import assert_declined, assert_same

TABLE = "CREATE TABLE t AS SELECT i, i % 7 AS k FROM generate_series(1, 20000) AS s(i)"
QUERY = "SELECT k, sum(i) FROM t GROUP BY k"


@contextmanager
def running(file, *arguments):
    """Yields the scheduler's address once the command has said what to give engines."""
    command = [Path(sys.executable).with_name("strom"), "cluster", "--file", file, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(f"strom_cluster={str(file)!r}" in line for line in process.stdout)
            yield json.loads(file.read_text())["address"]
        finally:
            hang_up(file)
            process.terminate()
    assert process.returncode == 0


def test_only_those_who_can_read_the_key_are_let_in(duckdb_database, tmp_path):
    duckdb_database.run(TABLE)
    with running(file := tmp_path / "state" / "cluster.json") as address:
        engine = duckdb_database.accelerated(strom_cluster=str(file))
        assert_same(engine, QUERY)
        assert "tls://127.0.0.1" in str(strom_sqla.last_report(engine))
        assert {stat.S_IMODE(path.stat().st_mode) for path in (file, file.with_suffix(".strom.pem"))} == {0o600}

        # This client trusts the scheduler, so it is the scheduler that refuses.
        other = contact.make_certificates(tmp_path / "other.pem")._replace(
            authority=str(file.with_suffix(".strom.pem"))
        )
        with pytest.raises(OSError):
            Client(address, security=other.security(), timeout=1, set_as_default=False)
        with pytest.raises(OSError):
            Client(address.replace("tls", "tcp"), timeout=1, set_as_default=False)

        second = CliRunner().invoke(main, ["cluster", "--file", str(file)])
        assert second.exit_code == 1 and "A running cluster uses" in second.output and file.exists()
    assert [path.name for path in file.parent.iterdir()] == ["cluster.lock"]
    assert_declined(engine, QUERY, "cluster")  # Either a call or a roll call is the first to miss it.
    assert_declined(engine, QUERY, "no cluster file")
    assert_declined(duckdb_database.accelerated(strom_cluster=tmp_path / "none.json"), QUERY, "no cluster file")


@pytest.mark.long
def test_a_second_machine_joins_with_certificates(postgres_database, tmp_path):
    postgres_database.run(TABLE)
    pem = contact.make_certificates(tmp_path / "given.pem").certificate
    given = "--ca", pem, "--cert", pem
    file = tmp_path / "second.json"
    with running(tmp_path / "first.json", *given) as address, running(file, "--join", address, *given):
        assert_same(engine := postgres_database.accelerated(strom_cluster=file), QUERY)
        assert len(strom_sqla.last_report(engine).parts) > 1
    assert Path(pem).exists()


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["--host", "192.0.2.1"], "needs --ca and --cert"),
        (["--join", "tls://127.0.0.1:1"], "needs --ca and --cert"),
        (["--cert", __file__], "both --ca and --cert"),
        (["--join", "tcp://127.0.0.1:1", "--ca", __file__, "--cert", __file__], "must begin with tls://"),
        (["--file", "cluster"], "must end in .json"),
    ],
)
def test_nothing_starts_that_would_be_open_or_unusable(arguments, complaint):
    result = CliRunner().invoke(main, ["cluster", *arguments])
    assert result.exit_code == 2 and complaint in result.output
