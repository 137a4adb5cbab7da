"""Cuts the tables that a task divides into ranges of rows."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from strom_sqla.plan.catalog import Table
from strom_sqla.plan.stages import Divided, Task
from strom_sqla.store import TableVersion
from strom_sqla.store.encoding.bit_packing import stored_at
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import ALIGNED_ROWS

Piece: TypeAlias = Mapping[Table, range]  # by the name under which the task's plan scans it


def cut(task: Task, tables: Mapping[Table, TableVersion], share: float, speeds: Sequence[float]) -> list[list[Piece]]:
    """For each device its pieces, in order. Together they are as large as its speed deserves."""
    if not task.divided:
        return [[{}], *([] for _ in speeds[1:])]
    sizes = {alias: tables[each.source].profile.rows for alias, each in task.divided.items()}
    lead = max(sizes, key=sizes.__getitem__)
    borders = [0.0, *(each / sum(speeds) for each in accumulate(speeds))]
    counts = [math.ceil((stop - start) / share - 1e-9) for start, stop in pairwise(borders)]
    inner = [
        int(sizes[lead] * (start + (stop - start) * number / count))
        for (start, stop), count in zip(pairwise(borders), counts, strict=True)
        for number in range(count)
    ][1:]
    if task.divided[lead].key is None:
        step = ALIGNED_ROWS if sizes[lead] * share >= 8 * ALIGNED_ROWS else 1
        edges = {lead: [row // step * step for row in inner]}
    else:
        edges = _at_keys(task.divided, tables, lead, inner if sizes[lead] else [])
    ranges = {alias: [range(*pair) for pair in pairwise([0, *edges[alias], sizes[alias]])] for alias in sizes}
    pieces = [dict(zip(ranges, each, strict=True)) for each in zip(*ranges.values(), strict=True)]
    shares = [pieces[start:stop] for start, stop in pairwise([0, *accumulate(counts)])]
    filled: list[list[Piece]] = [[piece for piece in each if any(piece.values())] for each in shares]
    return filled if any(filled) else [[pieces[0]], *filled[1:]]


def _at_keys(
    divided: Mapping[Table, Divided], tables: Mapping[Table, TableVersion], lead: Table, rows: Sequence[int]
) -> dict[Table, list[int]]:
    """Where, in each table, the keys start that the leading one has at these rows."""
    if not rows:
        return {alias: [] for alias in divided}
    leading = _keys(divided[lead], tables)
    keys = [each + leading.layout.origin for each in stored_at(leading, np.array(rows)).tolist()]
    return {alias: rows_before(_keys(each, tables), keys) for alias, each in divided.items()}


def rows_before(ascending: Encoded, keys: Sequence[int]) -> list[int]:
    """Returns, for each key, how many of the column's values are less."""
    rows, counts = ascending.rows, np.zeros(len(keys), np.int64)
    stored = np.array([min(max(key - ascending.layout.origin, 0), 2**64 - 1) for key in keys], np.uint64)
    for bit in reversed(range(rows.bit_length())):  # a binary search for all at once
        tried = np.minimum(counts + 2**bit, rows)
        counts = np.where(stored_at(ascending, tried - 1) < stored, tried, counts)
    return list(counts.tolist())


def _keys(divided: Divided, tables: Mapping[Table, TableVersion]) -> Encoded:
    assert divided.key is not None
    return placement.on_host(tables[divided.source].columns[divided.key])
