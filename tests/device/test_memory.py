"""Buffers, transfers and the memory limit."""

from types import SimpleNamespace

import numpy as np
import pytest

from strom_sqla.device import DeviceChoice, OutOfMemory, open_device
from strom_sqla.device.memory import pinning
from strom_sqla.device.memory.transfers import STAGE_BYTES
from strom_sqla.errors import Declined


@pytest.fixture
def device():
    return open_device(DeviceChoice())


def noise(size):
    return np.random.default_rng(size).integers(1, 256, size, dtype=np.uint8)


@pytest.mark.parametrize("size", [0, 1, 1000, STAGE_BYTES - 3, STAGE_BYTES, 3 * STAGE_BYTES + 5])
def test_an_upload_comes_back_with_zero_padding(device, size):
    data = noise(size)
    buffer = device.upload(data, padding=9)
    assert buffer.size == size + 9
    assert device.read((buffer, buffer.size))[0].tobytes() == data.tobytes() + bytes(9)


@pytest.mark.parametrize("data", [b"", b"abc", np.arange(10.0)[::3], np.arange(6).reshape(2, 3), np.empty(0, int)])
def test_uploads_any_array_or_buffer(device, data):
    buffer = device.upload(data)
    assert device.read((buffer, buffer.size))[0].tobytes() == memoryview(data).tobytes()


def test_reads_several_buffers_into_arrays_that_later_reads_leave_alone(device):
    arrays = [noise(size) for size in (3, STAGE_BYTES - 1, 0, 70, STAGE_BYTES + 1)]
    buffers = [device.upload(array) for array in arrays]
    results = device.read(*((buffer, buffer.size) for buffer in buffers))
    device.read((buffers[1], 100))
    assert [result.tobytes() for result in results] == [array.tobytes() for array in arrays]


@pytest.mark.parametrize("nbytes", [0, 1, 15, 16, 17, 32768, 32769, 100_003])
def test_zeroes_exactly_the_bytes_asked_for(device, nbytes):
    expected = noise(nbytes + 40)
    buffer = device.upload(expected)
    device.zero((buffer, nbytes))
    expected[:nbytes] = 0
    assert np.array_equal(device.read((buffer, buffer.size))[0], expected)


def test_zeroes_many_buffers_at_once(device):
    lengths = [5, 0, 32768, 70_001, 0, 16, 32769, 1, 40_000, 3]
    arrays = [noise(nbytes + 40) for nbytes in lengths]
    buffers = [device.upload(array) for array in arrays]
    device.zero(*zip(buffers, lengths, strict=True))
    for array, nbytes, result in zip(arrays, lengths, device.read(*((b, b.size) for b in buffers)), strict=True):
        assert result.tobytes() == bytes(nbytes) + array[nbytes:].tobytes()


def test_a_write_takes_the_array_as_it_was_at_the_call(device):
    value = np.zeros(1, np.int64)
    buffers = [device.allocate(8) for _ in range(300)]
    for buffer in buffers:
        device.write(buffer, value)
        value += 1
    results = device.read(*((buffer, 8) for buffer in buffers))
    assert np.concatenate(results).view(np.int64).tolist() == list(range(300))


def test_copies_a_prefix(device):
    target = device.upload(b"------")
    device.copy(device.upload(b"abcdef"), target, 4)
    assert device.read((target, 6))[0].tobytes() == b"abcd--"


def test_a_released_buffer_is_used_again(device):
    first = device.allocate(70_000)
    address = first.handle.int_ptr
    assert device.allocate(70_000).handle.int_ptr != address
    first.release()
    again = [device.allocate(69_000), device.allocate(69_000)]
    assert address in [buffer.handle.int_ptr for buffer in again]


def test_the_smallest_limit_governs_while_its_choice_lives(device):
    megabyte = 1 << 20
    loose, tight = DeviceChoice(memory_limit=0.99), DeviceChoice(memory_limit=device.memory.used + 3 * megabyte)
    assert open_device(tight) is open_device(loose) is device
    assert device.memory.limit == tight.memory_limit
    with pytest.raises(OutOfMemory, match="limit"):
        device.allocate(tight.memory_limit + 1)
    with pytest.raises(OutOfMemory, match="limit"):
        device.upload(bytes(tight.memory_limit + 1))
    for _ in range(4):  # dropped buffers stop counting
        device.upload(bytes(2 * megabyte))
        device.allocate(2 * megabyte)
    del tight
    assert device.memory.limit == int(0.99 * device.traits.memory)


def test_the_pool_keeps_one_runs_buffers_and_only_a_share_of_the_others(device, monkeypatch):
    memory, share = device.memory, 16 << 20
    monkeypatch.setattr(memory, "_most_idle", share)
    memory.trim()
    before = memory.held
    for size in range(share // 4, share, share // 8):
        memory.allocate_all([size])
        assert memory.held - before < 2.3 * share
    memory.allocate_all([2 * share])
    assert memory.held - before >= 2 * share


def test_a_refusal_of_the_driver_first_costs_the_pool_its_idle_buffers(device, monkeypatch):
    memory, allocator = device.memory, device.memory._allocator

    def refusing(size):
        if memory.held > memory.used:
            raise MemoryError
        return allocator(size)

    memory.allocate(1000)
    monkeypatch.setattr(memory, "_allocator", refusing)
    monkeypatch.setattr(memory, "reclaim", lambda: pytest.fail("A column would have been evicted."))
    assert device.read((device.upload(b"abc"), 3))[0].tobytes() == b"abc"


@pytest.mark.parametrize("way", ["allocate", "allocate_exact", "allocate_all"])
def test_a_new_buffer_is_placed_before_it_is_handed_out(device, monkeypatch, way):
    memory, held = device.memory, []
    memory.trim()
    before = memory.held
    monkeypatch.setattr(memory, "_placing", SimpleNamespace(finish=lambda: held.append(memory.held)))
    getattr(memory, way)([5000] if way == "allocate_all" else 5000)
    assert held[-1] >= before + 5000


def test_the_limit_counts_a_runs_buffers_as_they_are_rounded_up(device):
    memory, owner = device.memory, DeviceChoice()
    memory.trim()
    memory.restrict(owner, limit := memory.held + 3_000_000)
    kept = memory.allocate_all([2**20 + 1])
    with pytest.raises(OutOfMemory):
        memory.allocate_exact(3_000_000 - kept[0].size)
    assert memory.held <= limit


def test_declines_a_buffer_larger_than_the_device_allows(device):
    with pytest.raises(Declined, match="largest"):
        device.allocate(device.traits.max_allocation + 1)


def test_pinned_memory_is_made_nvidias_way_wherever_the_driver_has_it(device):
    queue = device._hardware.shared.handle
    assert bool(pinning._nvidias_way(queue.device)) == ("cl_nv_create_buffer" in queue.device.extensions)
    array, content = pinning.pinned(queue, 1 << 20), bytes(range(256)) * 4096
    device.read((device.upload(content), len(content)), into=[array])
    assert array.tobytes() == content


def test_pinned_memory_is_made_the_standard_way_where_nvidias_fails(device, monkeypatch):
    monkeypatch.setattr(pinning, "_nvidias_way", lambda _: lambda *_: None)
    assert pinning.pinned(device._hardware.shared.handle, 4096).nbytes == 4096
