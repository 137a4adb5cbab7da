"""`strom devices`, `dma`, `programs` and `doctor`."""

import os
import subprocess
import sys

import pytest

from strom_sqla.device import BuildError, DeviceChoice, open_device


def test_lists_the_chosen_device_and_its_properties(strom):
    (chosen,) = [device for device in strom("devices", "--json") if device["chosen"]]
    assert chosen["name"] == open_device(DeviceChoice()).name
    assert chosen["name"] in strom("devices")
    for wish in chosen["name"].upper(), f"{chosen['platform_index']}:{chosen['index']}", chosen["type"].upper():
        properties = strom("devices", wish, "--json")
        assert properties["CL_DEVICE_MAX_COMPUTE_UNITS"] == chosen["compute_units"]
    assert "CL_DRIVER_VERSION" in strom("devices", chosen["name"])


def test_measures_each_kind_of_transfer(strom):
    figures = strom("dma", "--size=1 mb", "--chunk-size=300KB", "--repeats=1", "--json")
    assert len({(each["direction"], each["memory"], each["waiting"]) for each in figures}) == 8
    assert strom("dma", "--size=1000", "--repeats=1").count("pageable") == 4


def test_shows_and_clears_programs(strom, tmp_path):
    open_device(DeviceChoice())
    programs = open_device(DeviceChoice(cache_dir=tmp_path)).programs
    programs.request("kernel void run(global int *sound) {}", ("types",), True, 1).kernel()
    with pytest.raises(BuildError):
        programs.request("kernel void run() { [bold]; }", (), True, 1).kernel()
    folder = f"--cache-dir={tmp_path}"
    listed = {program["state"]: program for program in strom("programs", folder, "--json")}
    assert listed["ready"]["libraries"] == ["types"] and listed["ready"]["size"] > 0
    details = strom("programs", listed["failed"]["key"][:12], folder)
    assert "{ [bold]; }" in details and "error" in details
    (tmp_path / "programs" / f"{listed['ready']['key']}.json").write_text("{")
    assert listed["ready"]["key"][:12] in strom("programs", folder)
    assert strom("programs", "--clear", folder, "--json") == {"removed": 2}
    assert not list((tmp_path / "programs").iterdir())


def test_the_doctor_runs_a_query_and_leaves_nothing(strom, url, database):
    states = {finding["check"]: finding["state"] for finding in strom("doctor", url, "--json")}
    assert states["database"] == states["query"] == "ok"
    with database.plain.connect() as connection:
        assert not connection.exec_driver_sql(
            "SELECT 1 FROM information_schema.tables WHERE table_name = 'strom_doctor'"
        ).all()


def test_the_doctor_needs_no_url_and_creates_no_file(strom, tmp_path):
    assert "The device gave the database's answer." in strom("doctor")
    assert "failed  database" in strom("doctor", f"duckdb:///{tmp_path}/typo.duckdb", status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["doctor", "devices", "dma"])
def test_without_a_driver_it_says_what_to_install(command, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD")}
    done = subprocess.run(
        [sys.executable, "-c", "from strom_sqla.cli import main; main()", command],
        env=environment | {"OCL_ICD_VENDORS": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "pocl" in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("devices abacus", "The devices are: 0:0"),
        ("dma --size=lots", "such as 64MB"),
        ("dma --size=0", "such as 64MB"),
        ("dma --size=900TB", "largest allocation"),
        ("dma --chunk-size=1", "10,000 chunks"),
        ("programs nonesuch", "fits 0 programs"),
    ],
)
def test_a_wrong_argument_gets_one_line(strom, arguments, message):
    (line,) = strom(*arguments.split(), status=2).splitlines()
    assert message in line
