"""Packs a column's integers or codes into as few bits as they need. `Packing` describes the form.

Packing is the last step of a load. A packed column can be read, and cut at whole frames; all else takes plain ones.
"""

import math
from itertools import accumulate

import numpy as np

from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.plan.statistics import PACKED_ROWS, ColumnProfile, Encoding, Packing, Part
from strom_sqla.store.arrays import Array, in_threads
from strom_sqla.store.encoding.codec import Encoded, Parts

MOST_BITS = 31
_MOST_KEPT = 0.8  # of the plain bits, for packing to be worth its instructions
_LEAST_SAVED_BY_FRAMES = 4  # bits, for them to be worth a second load
_TRIED_ROWS = 2**14
_BATCH_ROWS, _MOST_BATCH_ROWS = 2**18, 2**20  # Threads that take small batches mostly wait for the interpreter.
_LEAST_BATCHES = 64
_GROUP = 8  # values, which take whole bytes


def tightened(encoded: Encoded) -> Encoded:
    """Returns it packed, where that pays."""
    layout, known = encoded.profile
    if layout.encoding not in (Encoding.INTEGER, Encoding.CODED) or not encoded.rows:
        return encoded
    stored = encoded.items(f"<u{layout.width}")
    step, span = _common_step(stored), known.maximum - known.minimum
    packing = Packing(_bits(span // step), step)
    framed = Packing(0, step, base_width=4 if packing.bits <= 32 else 8)
    most_bits = min(packing.bits - _LEAST_SAVED_BY_FRAMES - 1, MOST_BITS)
    if all((bits := frame_bits(rows, framed)) <= most_bits for rows in (stored[:_TRIED_ROWS], stored)):
        packing = framed._replace(bits=bits)
    if packing.bits > MOST_BITS or packing.bits_per_row > _MOST_KEPT * 8 * layout.width:
        return encoded
    return packed_as(encoded, packing)


def packed_as(plain: Encoded, packing: Packing) -> Encoded:
    parts = {**plain.parts, **pack(plain.items(f"<u{plain.layout.width}"), packing)}
    return Encoded(ColumnProfile(plain.layout._replace(packing=packing), plain.profile.statistics), parts, plain.rows)


def frame_bits(stored: Array, packing: Packing) -> int:
    """Returns how many bits the values need beside their frames' bases."""

    def widest(batch: Array) -> int:
        starts = np.arange(0, len(batch), packing.frame_rows)
        return int((np.maximum.reduceat(batch, starts) - np.minimum.reduceat(batch, starts)).max())

    return _bits(max(in_threads(len(stored), widest, _batches(stored)), default=0) // packing.step)


def pack(stored: Array, packing: Packing) -> Parts:
    """Of unsigned integers that it can hold."""
    rows, bits = len(stored) + -len(stored) % PACKED_ROWS, packing.bits
    groups = np.empty(rows // _GROUP, f"V{bits}")
    bases = np.empty(rows // packing.frame_rows, f"<u{packing.base_width}") if packing.base_width else None

    def pack_batch(batch: Array, start: int) -> None:
        batch = np.pad(batch, (0, -len(batch) % PACKED_ROWS), "edge") if len(batch) % PACKED_ROWS else batch
        batch = batch // batch.dtype.type(packing.step) if packing.step > 1 else batch
        if bases is not None:
            least = np.minimum.reduceat(batch, np.arange(0, len(batch), packing.frame_rows))
            bases[start // packing.frame_rows :][: len(least)] = least
            batch = batch - least.repeat(packing.frame_rows)
        groups[start // _GROUP :][: len(batch) // _GROUP] = _grouped(batch, bits)

    batches = _batches(stored)
    in_threads(rows, pack_batch, batches, accumulate(map(len, batches), initial=0))
    return {Part.VALUES: groups.view(np.uint8)} | ({} if bases is None else {Part.BASES: bases})


def stored_at(encoded: Encoded, rows: Array) -> Array:
    """Returns what these rows store, whether the column is packed or not."""
    if (packing := encoded.layout.packing) is None:
        return encoded.items(f"<u{encoded.layout.width}").take(rows)
    words, first = _items(encoded.parts[Part.VALUES], 4), rows.astype(np.int64) * packing.bits
    low, high = (words.take((first >> 5) + word, mode="clip").astype(np.uint64) for word in (0, 1))
    values: Array = (high << np.uint64(32) | low) >> (first & 31).astype(np.uint64) & np.uint64(2**packing.bits - 1)
    if packing.base_width:
        values += _items(encoded.parts[Part.BASES], packing.base_width).take(rows // packing.frame_rows)
    return values * np.uint64(packing.step)


def _grouped(values: Array, bits: int) -> Array:
    """Returns the bytes of each group of values as one item."""
    count, own_bits = _GROUP, bits
    values = values.astype(f"<u{1 if bits <= 8 else 2 if bits <= 16 else 4}", copy=False)
    while values.itemsize < 8:  # Each turn joins neighbours, in an integer twice as wide.
        half, pairs = 8 * values.itemsize, values.view(f"<u{2 * values.itemsize}")
        values = pairs >> pairs.dtype.type(half)
        values *= pairs.dtype.type(2**half - 2**own_bits)
        np.subtract(pairs, values, out=values)
        count, own_bits = count // 2, 2 * own_bits
    words = values.reshape(-1, count)
    for number in range(1, count):  # The words move together in place.
        word, shift = divmod(number * own_bits, 64)
        moved, words[:, number] = words[:, number].copy(), 0
        words[:, word] |= moved << np.uint64(shift)
        if shift + own_bits > 64:
            words[:, word + 1] |= moved >> np.uint64(64 - shift)
    return np.ndarray(len(words), f"V{bits}", words, strides=(8 * count,))


def _common_step(stored: Array) -> int:
    """Returns the greatest divisor of all the values, or 1 if they are all 0."""
    step = int(np.gcd.reduce(stored[:: len(stored) // _TRIED_ROWS + 1]))

    def refined(batch: Array) -> int:
        divisor = batch.dtype.type(step)
        others = batch[batch // divisor * divisor != batch] if step else batch[batch != 0]
        return math.gcd(step, int(np.gcd.reduce(others)))

    return step if step == 1 else math.gcd(*in_threads(len(stored), refined, _batches(stored))) or 1


def _batches(stored: Array) -> list[Array]:
    size = _MOST_BATCH_ROWS if len(stored) >= _LEAST_BATCHES * _MOST_BATCH_ROWS else _BATCH_ROWS
    return [stored[start : start + size] for start in range(0, len(stored), size)]


def _bits(greatest: int) -> int:
    return max(greatest.bit_length(), 1)


def _items(part: Array, width: int) -> Array:
    content = as_bytes(part)
    return np.frombuffer(content, f"<u{width}", len(content) // width)
