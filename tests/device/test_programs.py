"""Builds, and the caches that keep them."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from unittest import mock

import numpy as np
import psutil
import pytest

import strom_sqla
from strom_sqla.device import BuildError, DeviceChoice, device_info, open_device, probe, registry
from strom_sqla.device.programs import cache as program_cache
from strom_sqla.device.programs import compiler, compiler_process
from strom_sqla.device.programs.disk_cache import DiskCache
from strom_sqla.kernels import library_source


def writing(number):
    body = f"out[get_global_id(0)] = one * {number};"
    return f"kernel void run(global long *unused, uint one, global long *out) {{ {body} }}"


def opened(folder, limit=None):
    """Each limit has a cache of its own in memory, as another process would."""
    open_device(DeviceChoice())  # so that the probe's programs go elsewhere
    return open_device(DeviceChoice(cache_dir=folder, program_cache_limit=limit))


def answer(device, build):
    kernel = build.kernel()
    out = device.allocate(16 * kernel.group_size)
    device.launch(kernel, 2, 1, [None, out])
    (value,) = set(device.read((out, out.size))[0].view(np.int64))
    return value


def test_callers_share_one_build(tmp_path):
    device = opened(tmp_path)
    build = device.programs.request(writing(7), ("types",), True, 48)
    assert device.programs.request(writing(7), ("types",), True, 48) is build
    assert answer(device, build) == 7
    assert build.done()
    assert build.kernel().group_size == 32
    assert [(info.state, info.from_disk) for info in device.programs.info()] == [("ready", False)]


def test_the_group_size_stays_within_the_limits(tmp_path):
    device = opened(tmp_path)
    build = device.programs.request(writing(1), (), True, 1 << 20)
    assert build.kernel().group_size <= device.traits.max_group_size
    assert answer(device, build) == 1


def test_an_unoptimized_program_is_another_program(tmp_path):
    device = opened(tmp_path)
    for optimize in (True, False):
        assert answer(device, device.programs.request(writing(2), (), optimize, 1)) == 2
    assert [(info.optimized, info.from_disk) for info in device.programs.info()] == [(True, False), (False, False)]


def test_a_failure_is_remembered_with_its_log(tmp_path):
    programs = opened(tmp_path).programs
    with pytest.raises(BuildError, match="no_such_name"):
        programs.request(writing("no_such_name"), (), True, 1).kernel()
    assert programs.request(writing("no_such_name"), (), True, 1).done()
    (info,) = programs.info()
    assert info.state == "failed"
    assert "no_such_name" in info.log


def test_a_program_comes_from_disk_unless_its_file_is_damaged(tmp_path):
    def from_disk(limit):
        device = opened(tmp_path, limit)
        build = device.programs.request(writing(3), (), True, 1)
        assert answer(device, build) == 3
        return build.kernel().from_disk

    assert [from_disk(10**9), from_disk(10**9 + 1)] == [False, True]
    (path,) = (tmp_path / "programs").glob("*.bin")
    path.write_bytes(path.read_bytes()[:-10])
    assert [from_disk(10**9 + 2), from_disk(10**9 + 3)] == [False, True]


def test_evicts_the_least_recently_used_but_none_in_use(tmp_path):
    size = opened(tmp_path).programs.request(writing(1), (), True, 1).kernel().size
    programs = opened(tmp_path, size * 7 // 2).programs

    def build(number):
        result = programs.request(writing(number), (), True, 1)
        result.kernel()
        return result

    in_use = build(1)
    for number in (2, 3, 2, 4, 5):
        build(number)
    assert {info.source for info in programs.info()} == set(map(writing, (1, 2, 4, 5)))
    assert build(1) is in_use


def test_a_build_that_overruns_is_stopped_and_the_next_one_works(tmp_path, monkeypatch):
    device = opened(tmp_path)
    doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40))
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "TIME_LIMIT", 0.2)
        with pytest.raises(BuildError, match="stopped"):
            device.programs.request(f"#define M0\n{doubling}M40\n{writing(5)}", (), True, 1).kernel()
    assert answer(device, device.programs.request(writing(5), (), True, 1)) == 5


def test_a_compiler_process_that_ended_while_idle_is_replaced(tmp_path):
    device = opened(tmp_path)
    device.programs.request(writing(1), (), True, 1).kernel()
    compiler.pool._idle[-1].stop()
    assert answer(device, device.programs.request(writing(6), (), True, 1)) == 6


def test_a_build_that_nvidias_libraries_cannot_make_leaves_the_pool_working():
    pool, info = compiler.Pool(1), device_info()[0]
    with pytest.raises(BuildError):
        pool.compile(info, writing(1), "-cl-std=CL1.2", "sm_1")
    assert pool.compile(info, writing(1), "-cl-std=CL1.2").binary


def test_nvidias_libraries_give_the_assembly_that_its_driver_gives():
    if not (architecture := probe.ptx_architecture(registry.handle_of(info := device_info()[0]))):
        pytest.skip("needs one of NVIDIA's devices")
    assert registry._opened[info].flavour.architecture == architecture
    for library in "probe", "probe_ptx", "sort_gpu":
        source, options = library_source([library]), "-cl-std=CL1.2 -DSTROM_PTX"
        ours, _ = compiler_process._translated(source, options, architecture)
        assert ours.split() == compiler.pool.compile(info, source, options).binary.rstrip(b"\0").split()


@pytest.fixture
def room_for_contexts(tmp_path, monkeypatch):
    """Sets how many more compiler processes get a context, as on a GPU whose memory is nearly full."""
    open_device(DeviceChoice())
    for each in registry._opened.values():
        monkeypatch.setattr(each, "flavour", each.flavour._replace(architecture=""))
    tickets, program = tmp_path / "tickets", tmp_path / "crowded.py"
    tickets.mkdir()
    program.write_text(
        f"""import contextlib, pathlib, runpy, pyopencl
def refuse(devices):
    raise LookupError("Context failed: OUT_OF_HOST_MEMORY")
for ticket in pathlib.Path({str(tickets)!r}).iterdir():
    with contextlib.suppress(FileNotFoundError):
        ticket.unlink()
        break
else:
    pyopencl.Context = refuse
runpy.run_path({str(compiler._PROGRAM)!r}, run_name="__main__")
"""
    )
    monkeypatch.setattr(compiler, "_PROGRAM", program)
    monkeypatch.setattr(compiler, "pool", compiler.Pool(3))
    return lambda count: [(tickets / str(number)).touch() for number in range(count)]


def test_builds_share_the_one_process_that_the_device_has_room_for(tmp_path, room_for_contexts):
    room_for_contexts(1)
    device = opened(tmp_path)
    builds = [device.programs.request(writing(number), (), True, 1) for number in range(3)]
    assert [answer(device, build) for build in builds] == [0, 1, 2]


def test_a_statement_reaches_the_device_once_a_compiler_can_start(duckdb_database, tmp_path, room_for_contexts):
    duckdb_database.run("CREATE TABLE t AS SELECT 3 AS i")
    engine = duckdb_database.accelerated(strom_mode="always", strom_cache_dir=tmp_path)
    with engine.connect() as connection, mock.patch.object(program_cache, "RETRY_SECONDS", 0):
        assert connection.exec_driver_sql("SELECT i + 1 FROM t").all() == [(4,)]
        assert "No kernel compiler can be started now" in strom_sqla.last_report(engine).reasons[0]
        room_for_contexts(1)
        assert connection.exec_driver_sql("SELECT i + 1 FROM t").all() == [(4,)]
        assert strom_sqla.last_report(engine).route == "device"


def test_the_disk_cache_drops_the_least_recently_used(tmp_path):
    cache = DiskCache(tmp_path / "programs", limit=2500)
    for age, key in ((20, "a"), (10, "b")):
        cache.put(key, bytes(1000))
        os.utime(tmp_path / "programs" / f"{key}.bin", (time.time() - age,) * 2)
    cache.get("a")
    cache.put("c", bytes(1000))
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]


def test_the_disk_cache_ignores_a_folder_that_others_can_write(tmp_path):
    cache = DiskCache(tmp_path / "programs", limit=1000)
    cache.put("a", b"binary")
    assert cache.get("a") == b"binary"
    (tmp_path / "programs").chmod(0o777)
    assert cache.get("a") is None


def test_builds_without_a_usable_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    device = opened(tmp_path / "file")
    assert answer(device, device.programs.request(writing(8), (), True, 1)) == 8


def test_each_compiler_builds_in_a_folder_of_its_own():
    processes = [compiler._Process(30, False) for _ in range(2)]
    folders = {psutil.Process(each._child.pid).environ()["POCL_CACHE_DIR"] for each in processes}
    assert len(folders) == 2 and all(map(os.path.isdir, folders))
    for process in processes:
        process.stop()
    assert not any(map(os.path.exists, folders))


@pytest.mark.parametrize("ending", ["sys.exit()", "os.kill(os.getpid(), 9)"])
def test_a_compiler_that_is_busy_ends_with_the_program(tmp_path, ending):
    script = f"""
import os, sys, time, psutil
from strom_sqla.device import DeviceChoice, open_device
device = open_device(DeviceChoice(cache_dir={str(tmp_path)!r}))
used = lambda: sum(child.cpu_times().user for child in psutil.Process().children())
macros = "".join(f"#define M{{n + 1}} M{{n}} M{{n}}\\n" for n in range(40))
before = used()
device.programs.request("#define M0\\n" + macros + "M40", (), True, 1)
while used() < before + 1:
    time.sleep(0.05)
print(*(child.pid for child in psutil.Process().children()), flush=True)
{ending}
"""
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=120).stdout
    assert printed.split()
    for pid in map(int, printed.split()):
        deadline = time.monotonic() + 30
        with suppress(psutil.NoSuchProcess):
            while (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    process.kill()
                    pytest.fail("The compiler went on.")
                time.sleep(0.05)
