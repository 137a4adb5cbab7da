"""Sorts and top-k: rows are written behind their keys, and a merge sort or a radix sort orders their positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from strom_sqla.codegen.buffers import Builtin, WorkBuffer, power_of_two
from strom_sqla.codegen.emit.builder import MOST_ROWS, ProgramBuilder, largest
from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.order.sort_keys import KeyWords
from strom_sqla.codegen.pipeline.row_sink import Written, write_rows
from strom_sqla.codegen.pipeline.streams import Row, Stream
from strom_sqla.codegen.program import ANY_SIZE, Word
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.rows.relations import Relation, packed_readers, row_word
from strom_sqla.plan.expressions import Column
from strom_sqla.plan.nodes import SortKey

_ENTRY_BYTES = 16
# How many runs a GPU's pass merges: first of single rows, then while runs are short or cut short, then for the rest.
_GPU_FAN_INS = (32, 8, 4)
_MOST_INSERTED = 128  # A CPU finds up to so many first rows of a block by insertion.
_SHORT_RUN = 4096
_PREFETCH_ROWS = 24
_RADIX_COUNTS = 1024 * 256  # this and the fetches as in kernels/sort_radix*.cl
_FETCH_NOTHING, _FETCH_WORD, _FETCH_ENTRY = range(3)
_RADIX_TILE = 32


@dataclass(frozen=True, slots=True)
class Sorted:
    stream: Stream  # positional, in order
    rows: WorkBuffer
    entries: WorkBuffer
    half_word: int  # the counter that says which half of `entries` holds the order
    key_ends: tuple[int, ...]  # for each group of keys, the number of key words up to its end
    text_words: int

    def order(self, kernel: Kernel) -> str:
        """A pointer to the entries in order."""
        entries = kernel.reads(self.entries, "ulong2", "entries")
        return kernel.once(
            f"{entries.removeprefix('in->')}_in_order",
            "global const ulong2 *",
            lambda: f"{entries} + {kernel.counter(self.half_word)} * {kernel.word(self.entries.size)}",
        )


def sort(
    stream: Stream, key_groups: Sequence[Sequence[SortKey]], columns: Sequence[Column], keep: int | None = None
) -> Sorted:
    """Orders by all the keys in turn. Each group of them starts a new word. Only the first `keep` rows are ordered."""
    columns = list(dict.fromkeys(columns))
    layout = Layout([stream.forms[column] for column in columns])
    keys = KeyWords()

    def encode(_: int, row: Row) -> list[str]:
        for group in key_groups:
            keys.add(row, group)
        keys.words = keys.words or ["0"]
        return keys.words + pack(layout, row.kernel, [row.value(column) for column in columns])

    written = write_rows([stream], encode)
    program = stream.program
    entries, half_word = WorkBuffer(written.size, 2 * _ENTRY_BYTES), program.counter()
    keep = MOST_ROWS if keep is None else min(max(keep, 1), MOST_ROWS)
    merged_sizes, least = ANY_SIZE, program.tuning.least_radix_rows
    suits_radix = not keys.text and 0 < len(keys.digits) <= program.tuning.most_radix_bytes
    if program.on_gpu and suits_radix and min(largest(written.size), keep) >= least:
        _launch_radix_passes(program, written, keys, entries, half_word, ANY_SIZE[least:])
        merged_sizes = ANY_SIZE[:least]
    _launch_merges(program, written, keys, entries, half_word, keep, merged_sizes)

    def position(kernel: Kernel, index: str) -> str:
        order = result.order(kernel)
        if index == ROW and not program.on_gpu:
            later = f"{order}[min({ROW} + {_PREFETCH_ROWS}, rows - 1)].y"
            kernel.code.add(f"PREFETCH(&{row_word(kernel, written.rows, f'(uint){later}', len(keys.words))});")
        return kernel.let("uint", f"{order}[{index}].y", "position")

    readers = [reader.through(position) for reader in packed_readers(written.rows, layout, len(keys.words))]
    relation = Relation(written.size, written.count, dict(zip(columns, readers, strict=True)))
    ordered = Stream.over(program, relation, stream.estimate)
    result = Sorted(ordered, written.rows, entries, half_word, tuple(keys.ends), keys.text)
    return result


def _launch_radix_passes(
    program: ProgramBuilder, written: Written, keys: KeyWords, entries: WorkBuffer, half_word: int, needed_at: range
) -> None:
    count, buffers = written.count, (written.rows, entries, WorkBuffer(_RADIX_COUNTS, 4))
    sizes: list[Word] = [count.counter or 0, count.skip, count.limit, written.size, half_word]
    last_word = None
    for number, (word, shift) in enumerate(keys.digits):
        fetch = _FETCH_ENTRY if last_word is None else _FETCH_NOTHING if word == last_word else _FETCH_WORD
        words = [*sizes, number % 2, written.rows.item_bytes // 8, word, shift, fetch]
        for library in "sort_radix_count", "sort_radix_move":
            program.launch("", [library], buffers, words, written.size, tile=_RADIX_TILE, needed_at=needed_at)
        last_word = word


def _launch_merges(
    program: ProgramBuilder,
    written: Written,
    keys: KeyWords,
    entries: WorkBuffer,
    half_word: int,
    keep: int,
    needed_at: range,
) -> None:
    count = written.count
    block = min(program.tuning.sorted_block, MOST_ROWS if keep <= _MOST_INSERTED else power_of_two(keep + 1) // 2)
    first, short, long = _GPU_FAN_INS if program.on_gpu else (block, 2, 2)
    library = "sort_gpu" if program.on_gpu else "sort_cpu"
    order = [written.rows.item_bytes // 8, len(keys.words), keys.text, keys.descending_text, int(keys.fit_an_entry)]
    sizes: list[Word] = [count.counter or 0, count.skip, count.limit, written.size, half_word, keep]
    run, half = 1, 0
    while run == 1 or run < min(largest(written.size), count.most, needed_at[-1]):
        fan_in = first if run == 1 else short if min(run, keep) < _SHORT_RUN else long
        words = [*order, *sizes, run, fan_in, half]
        buffers = (written.rows, entries, Builtin.SCRATCH)
        program.launch("", [library], buffers, words, written.size, needed_at=needed_at[run + 1 if run > 1 else 0 :])
        run, half = run * fan_in, 1 - half
