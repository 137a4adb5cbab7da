"""Finding, judging and choosing devices, and what that does to the process."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from strom_sqla.codegen.target import Schedule
from strom_sqla.device import (
    DeviceChoice,
    DeviceError,
    NoDeviceError,
    device_info,
    open_device,
    opencl,
    probe,
    registry,
    require_candidate,
)
from strom_sqla.device.discovery import describe
from strom_sqla.kernels import library_source

CPU, GPU = 2, 4
EXTENSIONS = (
    "cl_khr_fp64 cl_khr_byte_addressable_store cl_khr_int64_base_atomics cl_khr_int64_extended_atomics "
    "cl_khr_local_int32_base_atomics"
)


def described(**changes):
    declared = {
        "platform": SimpleNamespace(name="Acme CL", version="OpenCL 3.0"),
        "name": "Acme Rocket 9",
        "type": GPU,
        "version": "OpenCL 3.0",
        "driver_version": "1",
        "extensions": EXTENSIONS,
        "available": True,
        "compiler_available": True,
        "endian_little": True,
        "host_unified_memory": False,
        "max_compute_units": 40,
        "max_clock_frequency": 1500,
        "global_mem_size": 1 << 33,
    }
    return describe(SimpleNamespace(**declared | changes), platform_index=1, index=0)


def output_of(script, folder, **environment):
    """Runs a script with no `__main__` guard, as users write them."""
    (folder / "script.py").write_text(f"from strom_sqla.device import *\nimport os, sys\n{script}")
    search_path = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    environment = {**os.environ, "PYTHONPATH": search_path, **environment}
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize(
    ("changes", "lack"),
    [
        ({"compiler_available": False}, "a compiler"),
        ({"endian_little": False}, "little-endian byte order"),
        ({"version": "OpenCL 1.1 Acme"}, "OpenCL 1.2"),
        ({"extensions": EXTENSIONS.replace("cl_khr_fp64", "")}, "doubles"),
        ({"extensions": EXTENSIONS.replace("cl_khr_byte_addressable_store", "")}, "byte-addressable stores"),
        ({"extensions": EXTENSIONS.replace("cl_khr_int64_base_atomics", "")}, "64-bit atomics"),
    ],
)
def test_turns_a_device_down_with_the_reason(changes, lack):
    assert described().usable
    assert described(**changes).reason == f"It lacks {lack}."


def test_a_discrete_gpu_outscores_an_integrated_one_and_a_large_cpu():
    assert described().score > described(host_unified_memory=True, max_compute_units=96).score
    assert described().score > described(type=CPU, max_compute_units=128, max_clock_frequency=3500).score


@pytest.mark.parametrize(
    ("wishes", "fits"),
    [
        ({"platform": 1, "devices": (3, "0")}, True),
        ({"platform": "acme", "devices": (" ROCKET",), "device_types": ("cpu", "gpu")}, True),
        ({"device_types": ("any",)}, True),
        ({"platform": 0}, False),
        ({"devices": ("9",)}, False),
        ({"device_types": ("cpu",)}, False),
    ],
)
def test_a_choice_names_by_index_or_part_of_a_name(wishes, fits):
    assert described().fits(DeviceChoice(**wishes)) is fits


def test_opens_the_best_usable_device_once():
    best = next(info for info in device_info() if info.usable)
    assert open_device(DeviceChoice()).name == best.name
    assert open_device(DeviceChoice(device_types=(best.type,))) is open_device(DeviceChoice())


def test_both_schedules_share_one_queue_and_memory(monkeypatch):
    monkeypatch.setenv("STROM_SCHEDULE", "GPU")
    gpu, cpu = open_device(DeviceChoice()), open_device(DeviceChoice(schedule=Schedule.CPU))
    assert (gpu.traits.schedule, cpu.traits.schedule) == (Schedule.GPU, Schedule.CPU)
    assert cpu.read((gpu.upload(b"shared"), 6))[0].tobytes() == b"shared"
    assert cpu.memory is gpu.memory


@pytest.mark.parametrize("attempt", [open_device, require_candidate])
def test_a_choice_that_nothing_fits_lists_the_devices(attempt):
    attempt(DeviceChoice())
    with pytest.raises(NoDeviceError, match="options rule it out") as caught:
        attempt(DeviceChoice(devices=("no such device",)))
    assert device_info()[0].name in str(caught.value)


def test_the_probe_notices_wrong_arithmetic():
    device = open_device(DeviceChoice())
    source = library_source(["probe"]).replace("(double)item", "(float)item")
    with pytest.raises(DeviceError, match="doubles"):
        probe.probe(device, device.programs.request(source, (), True, probe.GROUP_SIZE).kernel())


def test_assembly_is_used_only_if_it_builds_and_adds_rightly():
    device = open_device(DeviceChoice())
    source = library_source(["probe_ptx"])
    variants = source, source.replace("/ divisor", "* divisor"), f"{source} no OpenCL"
    builds = [device.programs.request(each, (), True, probe.GROUP_SIZE) for each in variants]
    assert [probe.takes_ptx(device, build) for build in builds] == [True, False, False]


@pytest.mark.pocl
@pytest.mark.parametrize(("declarations", "has_hypot"), [("pocl_builtins", False), ("probe_ptx", True)])
def test_pocl_keeps_its_own_header_only_if_ours_does_not_build(declarations, has_hypot, tmp_path):
    script = f"""
from strom_sqla.device import BuildError, registry
registry.WITH_OWN_BUILTINS = registry.WITH_OWN_BUILTINS._replace(libraries=("{declarations}",))
programs = open_device(DeviceChoice(platform="Portable")).programs
try:
    programs.request("kernel void run(global float *x) {{ *x = hypot(x[0], x[1]); }}", (), True, 1).kernel()
    print(True)
except BuildError as error:
    print("hypot" not in error.log)
"""
    assert output_of(script, tmp_path).split() == [str(has_hypot)]


def test_without_a_driver_it_says_what_to_install(tmp_path):
    script = """
import pyopencl
pyopencl.get_platforms = list
try:
    open_device(DeviceChoice())
except NoDeviceError as error:
    print(device_info(), error)
"""
    output = output_of(script, tmp_path)
    assert output.startswith("[] No OpenCL device")
    assert "pocl-opencl-icd" in output


def test_a_script_runs_once_may_fork_and_exits_during_a_build(tmp_path):
    script = """
print("pyopencl" in sys.modules, flush=True)
device = open_device(DeviceChoice())
if os.fork() == 0:
    for attempt in (lambda: open_device(DeviceChoice()), lambda: device.allocate(1)):
        try:
            attempt()
        except Exception as error:
            print(type(error).__name__, flush=True)
    os._exit(0)
os.wait()
endless = "#define M0\\n" + "".join(f"#define M{n + 1} M{n} M{n}\\n" for n in range(40)) + "M40"
print(device.programs.request(endless, (), True, 1).done())
"""
    assert output_of(script, tmp_path).split() == ["False", "NoDeviceError", "Declined", "False"]


def test_a_device_that_flushes_subnormal_floats_leaves_them_to_the_database(tmp_path):
    script = """
import duckdb, strom_sqla
connection = strom_sqla.dbapi.wrap(duckdb.connect(), strom_mode="always")
connection.execute("CREATE TABLE t AS SELECT 1e-40::REAL AS f, 1e-320::DOUBLE AS d, 1 AS a")
for column in "fda":
    print(connection.execute(f"SELECT count(*) FROM t WHERE {column} > 0").fetchone()[0])
print(strom_sqla.last_report(connection).route)
"""
    flushing = {"POCL_EXTRA_BUILD_FLAGS": "-cl-denorms-are-zero"}
    assert output_of(script, tmp_path, **flushing).split() == ["1", "1", "1", "device"]


def test_a_context_is_made_without_the_call_that_holds_the_interpreter(monkeypatch):
    handle = registry.handle_of(device_info()[0])
    monkeypatch.setattr(opencl.cl, "Context", SimpleNamespace(from_int_ptr=opencl.cl.Context.from_int_ptr))
    context = opencl.context_on(handle)
    assert (context.devices, context.reference_count) == ([handle], 1)
