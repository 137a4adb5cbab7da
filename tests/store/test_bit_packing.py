"""Packing keeps every value, in the bits that kernels expect."""

import numpy as np
import pyarrow as pa
import pytest

from strom_sqla.backends.columns import SourceColumn
from strom_sqla.plan import types
from strom_sqla.plan.statistics import Packing, Part
from strom_sqla.store.encoding import bit_packing
from strom_sqla.store.encoding.building import encode
from strom_sqla.store.encoding.columns import sliced

ROWS = 40_003


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(bit_packing, "_BATCH_ROWS", 4096)


def packing_of(values):
    column = bit_packing.tightened(encode(SourceColumn(pa.chunked_array([values])), types.INT8))
    for start, stop in (0, ROWS), (4096, 9001):
        stored = bit_packing.stored_at(sliced(column, start, stop), np.arange(stop - start)).tolist()
        assert [value + column.layout.origin for value in stored] == values[start:stop].tolist()
    return column.layout.packing


@pytest.mark.parametrize("bits", range(1, bit_packing.MOST_BITS + 1))
def test_values_lie_end_to_end_with_the_lowest_bit_first(bits):
    values = np.random.default_rng(bits).integers(2**bits, size=131, dtype=np.uint32)
    whole = int.from_bytes(bit_packing.pack(values, Packing(bits))[Part.VALUES].tobytes(), "little")
    assert [whole >> row * bits & 2**bits - 1 for row in range(len(values))] == values.tolist()


@pytest.mark.parametrize("row", [1, 20_001, ROWS - 1])
def test_one_row_decides_the_step_and_the_frames(row):
    steps, rising = np.arange(ROWS) * 7 % 16 * 100, np.arange(ROWS) - 2**40
    assert (packing_of(steps), packing_of(rising)) == (Packing(4, 100), Packing(5, base_width=4))
    steps[row], rising[row] = 150, rising[row - 1] + 2**20
    assert (packing_of(steps), packing_of(rising)) == (Packing(5, 50), Packing(21))


def test_the_ends_of_the_range_may_be_a_step_apart():
    assert packing_of(np.where(np.arange(ROWS) == 77, 2**63 - 1, -(2**63))) == Packing(1, 2**64 - 1)
    assert packing_of(np.full(ROWS, -5)) == Packing(1)


@pytest.mark.parametrize("bits", [7, 8, 13, 26, 32, 40])
def test_a_column_that_would_save_little_stays_plain(bits):
    assert packing_of(np.random.default_rng(0).integers(2**bits, size=ROWS)) is None
