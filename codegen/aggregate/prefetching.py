"""A CPU's core waits at each atomic until the slot has come from memory. So it asks early for a later row's slots."""

from collections.abc import Sequence
from typing import NamedTuple

from strom_sqla.codegen.aggregate.group_tables import DirectTable, HashTable, pair_keys
from strom_sqla.codegen.buffers import Builtin, WorkBuffer
from strom_sqla.codegen.emit.builder import largest
from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.forms import CType
from strom_sqla.codegen.pipeline.streams import Row, Stream
from strom_sqla.codegen.values.comparisons import key_of
from strom_sqla.plan.expressions import Column, Expression

_ROWS_AHEAD = 12


class Keyed(NamedTuple):
    keys: Sequence[Expression]
    table: DirectTable | HashTable
    buffer: WorkBuffer


def prefetch(kernel: Kernel, stream: Stream, groups: Keyed, count: float, distinct: Sequence[Keyed]) -> None:
    """`distinct` are the tables that pair a group's slot with a value."""
    least = kernel.program.tuning.least_prefetched_slots
    takes_most_rows = 2 * stream.estimate >= largest(stream.source.size) >= least
    if kernel.program.on_gpu or not takes_most_rows or not (count >= least or distinct):
        return
    keys = [key for each in (groups, *distinct) for key in each.keys]
    only_texts = all(stream.form(key).ctype is CType.TEXT for key in keys)  # Hashing one twice takes longer.
    if only_texts or not all(_is_safe_to_read(stream, key) for key in keys):
        return
    ahead = Row(kernel, kernel.let("uint", f"min({ROW} + {_ROWS_AHEAD}, rows - 1)", "ahead"))
    ahead.read_from(stream.stored, ahead.index)

    def ask_for(keyed: Keyed, slot: str) -> None:
        start, words = kernel.writes(keyed.buffer, "ulong", "groups"), keyed.buffer.item_bytes // 8
        kernel.code.add(f"PREFETCH({start} + (ulong){slot} * {words});")

    slot = groups.table.slot_of(kernel, [part for key in groups.keys for part in key_of(kernel, ahead.value(key))])
    ask_for(groups, slot)
    for pairs in distinct:
        ask_for(pairs, pairs.table.slot_of(kernel, pair_keys(kernel, slot, ahead.value(pairs.keys[0]))))


def _is_safe_to_read(stream: Stream, key: Expression) -> bool:
    """In any row, even one that the filters drop."""
    reader = stream.stored.get(key) if isinstance(key, Column) else None
    if reader is None or not stream.source.tiled:
        return False
    return reader.is_plain or (reader.form.is_text and Builtin.SCRATCH not in reader.form.heaps)
