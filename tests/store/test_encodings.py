"""Encoding keeps every value, and what it says of a column is exact."""

import numpy as np
import pyarrow as pa
import pytest

from strom_sqla import host
from strom_sqla.backends.columns import WIDE, SourceColumn, Unfit
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.plan import types
from strom_sqla.plan.statistics import LONGEST_TEXT, Encoding, Part
from strom_sqla.store import arrays
from strom_sqla.store.encoding import building, strings
from strom_sqla.store.encoding.building import encode
from strom_sqla.store.statistics import survey
from tests.backends.reading import decode_parts


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_ROWS", 1001)
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 2000)


def round_trip(values, arrow_type, sql_type, collate=None, is_settled=False):
    sent = values
    if arrow_type == WIDE:
        sent = [None if value is None else value.to_bytes(16, "little", signed=True) for value in values]
    array = pa.array(sent, arrow_type)
    chunks = building.cut(SourceColumn(pa.chunked_array([array[:3], array[3:]])))
    encoded = building.assemble([building.encode_chunk(c, sql_type) for c in chunks], sql_type, collate, is_settled)
    assert decode_parts(encoded.profile, len(values), lambda part: as_bytes(encoded.parts[part])) == values
    assert encoded.profile.statistics.nulls == values.count(None)
    assert (Part.VALIDITY in encoded.parts) == (None in values)
    return encoded.profile


@pytest.mark.parametrize("arrow_type", [pa.int64(), WIDE], ids=["int64", "wide"])
@pytest.mark.parametrize(
    ("low", "high", "width"),
    [(7, 7, 1), (-128, 127, 1), (-128, 128, 2), (10**12, 10**12 + 65_536, 4), (0, 2**32, 8), (-(2**63), 2**63 - 1, 8)],
)
def test_integers_are_narrowed_to_their_range(arrow_type, low, high, width):
    profile = round_trip([high, None, low, high, None], arrow_type, types.INT16)
    assert (profile.layout.encoding, profile.layout.width, profile.statistics.minimum, profile.statistics.maximum) == (
        Encoding.INTEGER,
        width,
        low,
        high,
    )


def test_a_narrow_source_may_span_its_whole_range():
    assert round_trip([-128, 127, 0], pa.int8(), types.INT1).layout.width == 1


@pytest.mark.parametrize(
    ("values", "arrow_type"),
    [([2**63, 0, None], pa.uint64()), ([-(2**127), 2**127 - 1, -1, 2**64], WIDE), ([-(2**63) - 1, None], WIDE)],
)
def test_integers_past_64_bits_stay_wide(values, arrow_type):
    profile = round_trip(values, arrow_type, types.INT16)
    present = [value for value in values if value is not None]
    assert (profile.layout.encoding, profile.statistics.minimum, profile.statistics.maximum) == (
        Encoding.WIDE,
        min(present),
        max(present),
    )


@pytest.mark.parametrize("values", [[], [None] * 5])
@pytest.mark.parametrize(
    ("arrow_type", "sql_type"),
    [(pa.int32(), types.INT4), (pa.float64(), types.FLOAT8), (pa.binary(), types.TEXT), (WIDE, types.UUID)],
    ids=str,
)
def test_columns_without_values(values, arrow_type, sql_type):
    assert round_trip(values, arrow_type, sql_type).statistics.distinct == 0


@pytest.mark.parametrize("step", [1, 1_000_003], ids=["dense", "sparse"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_uniqueness_is_proved_in_any_order(step, shuffled):
    keys = np.arange(10_000) * step
    values = (np.random.default_rng(1).permutation(keys) if shuffled else keys).tolist()
    profile = round_trip(values, pa.int64(), types.INT8)
    assert (profile.statistics.unique, profile.statistics.ascending, profile.statistics.distinct) == (
        True,
        not shuffled,
        10_000,
    )
    assert not round_trip([*values, None], pa.int64(), types.INT8).statistics.unique
    for place in (1, 3, 1001, 9999):  # 1001 begins a chunk
        repeated = [*values[:place], values[place - 1], *values[place + 1 :]]
        assert not round_trip(repeated, pa.int64(), types.INT8).statistics.unique


def test_a_fall_between_chunks_is_not_ascending():
    assert not round_trip([*range(1001), *range(999, 2000)], pa.int64(), types.INT8).statistics.ascending


@pytest.mark.parametrize("count", [5, 4000])
def test_distinct_values_are_estimated_despite_skew(count):
    values = [0.5] * 10_000 + [number % count / 7 for number in range(10_000)]
    assert round_trip(values, pa.float64(), types.FLOAT8).statistics.distinct == pytest.approx(count + 1, rel=0.2)


def test_few_texts_get_a_dictionary_in_byte_order():
    values = ["é".encode(), b"b", None, b"", b"B"] * 700
    profile = round_trip(values, pa.binary(), types.TEXT)
    assert (profile.layout.encoding, profile.layout.width) == (Encoding.CODED, 1)
    assert profile.layout.dictionary.values == (b"", b"B", b"b", "é".encode())


def test_a_dictionary_follows_the_collation():
    profile = round_trip(
        [b"b", b"A", b"C"], pa.large_binary(), types.TEXT, lambda texts: sorted(texts, key=bytes.lower)
    )
    assert profile.layout.dictionary.values == (b"A", b"b", b"C")
    assert (profile.statistics.unique, profile.statistics.ascending) == (True, False)


@pytest.mark.parametrize("repeated", [None, b"7", b"........7......................."])
def test_texts_beyond_the_sample_are_proved_unique_whatever_their_ends(monkeypatch, repeated):
    monkeypatch.setattr("strom_sqla.store.encoding.strings.SAMPLED_ROWS", 100)
    forms = b"%d", b"row number %d", b"........%d......................."
    values = [form % number for number in range(4000) for form in forms] + [repeated] * bool(repeated)
    known = round_trip(values, pa.binary(), types.TEXT).statistics
    assert (known.unique, known.distinct) == (not repeated, 12_000)


def test_many_different_texts_are_kept_whole():
    values = [b"row %d" % number for number in range(12_000)]
    profile = round_trip(values, pa.binary(), types.TEXT)
    assert (profile.layout.encoding, profile.statistics.unique) == (Encoding.TEXT, True)
    assert not round_trip([*values, None], pa.binary(), types.TEXT).statistics.unique
    assert not round_trip([*values, values[0]], pa.binary(), types.TEXT).statistics.unique
    assert round_trip(values, pa.binary(), types.TEXT, sorted).layout.encoding is Encoding.CODED


def test_values_that_appear_late_count_against_the_dictionary(monkeypatch):
    monkeypatch.setattr(strings, "LARGEST_DICTIONARY", 300)
    values = [b"%d" % (number // 10) for number in range(3010)]
    assert round_trip(values[:3000], pa.binary(), types.TEXT).layout.width == 2
    assert round_trip(values, pa.binary(), types.TEXT).layout.encoding is Encoding.TEXT


@pytest.mark.parametrize("cores", [1, 3, 64])
def test_a_large_table_that_does_not_change_gets_a_larger_dictionary(monkeypatch, cores):
    monkeypatch.setattr(strings, "LARGEST_DICTIONARY", 100)
    monkeypatch.setattr(host, "cores", lambda: cores)
    rows = 400 * building.ROWS_PER_COSTLY_VALUE

    def encoding(count, is_settled):
        values = [None if row % 401 == 9 else b"%d" % (row * 7 % count) for row in range(rows)]
        return round_trip(values, pa.binary(), types.TEXT, is_settled=is_settled).layout.encoding

    assert encoding(400, True) is Encoding.CODED
    assert encoding(400, False) is encoding(419, True) is Encoding.TEXT


def test_text_past_the_limit_is_unfit():
    assert round_trip([b"x" * LONGEST_TEXT], pa.binary(), types.TEXT).statistics.distinct == 1
    assert isinstance(encode(SourceColumn(pa.chunked_array([[b"x" * (LONGEST_TEXT + 1)]])), types.TEXT), Unfit)


@pytest.mark.parametrize("arrow_type", [pa.int64(), WIDE], ids=["int64", "wide"])
def test_chunks_without_values_do_not_widen_the_range(arrow_type):
    layout, known = round_trip([None] * 1500 + [10**12, 10**12 + 9] + [None] * 1500, arrow_type, types.INT16)
    assert (layout.width, known.minimum, known.distinct) == (1, 10**12, 2)


def test_one_wide_chunk_makes_the_column_wide():
    assert round_trip([-5, None] * 1000 + [2**70], WIDE, types.INT16).layout.encoding is Encoding.WIDE


def test_odd_rows_in_any_chunk_store_a_value_within_the_bounds():
    values = [2**40] * 1001 + [70, None, 90] * 1001 + [-(2**40)]
    encoded = encode(SourceColumn(pa.chunked_array([values])), types.INT4)
    assert encoded.flags(Part.ODD).tolist() == [value is not None and abs(value) > 99 for value in values]
    assert encoded.profile.statistics[:4] == (1001, 2, 70, 90)
    assert set(decode_parts(encoded.profile, len(values), lambda part: as_bytes(encoded.parts[part]))) == {70, 90, None}
