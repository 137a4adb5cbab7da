"""Counts a column's distinct values, and proves it unique or ascending where it is."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from strom_sqla.backends.columns import validity
from strom_sqla.store.chunks import Array, Chunks

SAMPLED_ROWS = 2**20  # about how many rows an estimate sorts
FLAGS_PER_ROW = 16  # the sparsest range of integers that is counted with one byte for each
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Survey(NamedTuple):
    distinct: int
    unique: bool
    ascending: bool


def survey_integers(chunks: Chunks, values: Array, greatest: int) -> Survey:
    """`values` are unsigned, and there is one for each row of `chunks`."""
    if not chunks.nulls and (rises := _count_rises(chunks, values)) is not None:
        distinct = min(rises + 1, chunks.rows)
        return Survey(distinct, distinct == chunks.rows, True)
    if greatest < max(FLAGS_PER_ROW * chunks.rows, 2**16):
        distinct = _count_by_flags(chunks, values, greatest)
        return Survey(distinct, distinct == chunks.rows, False)
    share = _share(chunks)
    sample = _sample(chunks, values, share)
    found = _count(sample)
    if share == 1:
        return Survey(found, found == chunks.rows, False)
    if found == len(sample) and not chunks.nulls:
        distinct = _count(values)
        return Survey(distinct, distinct == chunks.rows, False)
    return Survey(_scale_up(chunks, values, found, share), False, False)


def estimate_distinct(chunks: Chunks, values: Array) -> int:
    share = _share(chunks)
    return _scale_up(chunks, values, _count(_sample(chunks, values, share)), share)


def fold_words(words: Array) -> Array:
    """Hashes values of 128 bits to 64."""
    folded: Array = words["high"].view(np.uint64) * _MIXER ^ words["low"]
    return folded


def _count_rises(chunks: Chunks, values: Array) -> int | None:
    """How many rows exceed the one before, or None if any is less."""

    def count(_: pa.Array | None, place: slice) -> int | None:
        run = values[max(place.start - 1, 0) : place.stop]
        return None if (run[1:] < run[:-1]).any() else int(np.count_nonzero(run[1:] != run[:-1]))

    if count(None, slice(0, 1000)) is None:
        return None
    counts = chunks.map(count)
    return None if None in counts else sum(filter(None, counts))


def _count_by_flags(chunks: Chunks, values: Array, greatest: int) -> int:
    seen = np.zeros(greatest + 1, np.bool_)

    def flag(chunk: pa.Array, place: slice) -> None:
        if greatest < place.stop - place.start and seen.all():
            return
        present = _present(values[place], chunk).astype(np.intp)
        # Threads that all wrote the same few flags would fight over their cache lines.
        seen[present[~seen[present]]] = True

    chunks.map(flag)
    return int(np.count_nonzero(seen))


def _share(chunks: Chunks) -> int:
    return chunks.rows // SAMPLED_ROWS + 1


def _sample(chunks: Chunks, values: Array, share: int) -> Array:
    """All rows of one value in `share`. Choosing values, not rows, keeps skew from biasing the count."""
    threshold = np.uint64((2**64 - 1) // share)

    def choose(chunk: pa.Array, place: slice) -> Array:
        present = _present(values[place], chunk)
        hashes = present * _MIXER
        hashes ^= hashes >> np.uint64(32)
        hashes *= _MIXER
        chosen: Array = present[hashes <= threshold]
        return chosen

    return np.concatenate([values[:0], *chunks.map(choose)])


def _scale_up(chunks: Chunks, values: Array, found: int, share: int) -> int:
    if share > 1 and found < 100:  # too few to scale, so few that evenly spaced rows will show nearly all
        return max(_count(values[::share]), found)
    return min(found * share, chunks.rows - chunks.nulls)


def _count(values: Array) -> int:
    ordered = np.sort(values)
    return min(int(np.count_nonzero(ordered[1:] != ordered[:-1])) + 1, len(values))


def _present(values: Array, chunk: pa.Array) -> Array:
    valid = validity(chunk)
    return values if valid is None else values[valid]
