"""Adds a row's terms to its group, as near to the work-item as the number of groups allows.

Without keys the words are registers. A few groups have a line each in local memory, in several copies on a GPU so
that neighbouring work-items do not collide. More groups compete for such lines, which those with the most rows
mostly win, and the rest go to global memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from strom_sqla.codegen.aggregate.accumulators import Merge, Term
from strom_sqla.codegen.aggregate.group_tables import DirectTable, HashTable, word_address
from strom_sqla.codegen.buffers import WorkBuffer, power_of_two
from strom_sqla.codegen.emit.kernel import Kernel
from strom_sqla.plan.widening import rounded_up

_GPU_LOCAL_BYTES = 24 * 1024  # leaves room for several work-groups on a compute unit
_CPU_LOCAL_BYTES = 256 * 1024
_MOST_COPIES = 32
_TAG_BYTES = 4
_LEAST_CACHE_LINES, _MOST_CACHED_COPIES, _HOT_COPIES = 512, 8, 4
_ROWS_PER_RUN = 1.5
_ROWS_PER_LINE = 4
_ROWS_PER_CACHED_GROUP = 64  # below this, a line is seldom used twice by one work-group

_Update = Callable[[str, Sequence[str]], None]  # takes a slot, and the terms for its words


def update_groups(
    kernel: Kernel,
    table: DirectTable | HashTable,
    buffer: WorkBuffer,
    terms: Sequence[Term],
    groups: float,
    rows: float,
    is_ordered: bool,
) -> None:
    """`is_ordered` by the keys, so that the rows of a group follow each other."""
    program = kernel.program
    merged = [(table.key_words + n, term.merge, term.code) for n, term in enumerate(terms) if term.code is not None]
    if not merged:
        return
    updates = _Updates(kernel, buffer, merged)
    wanted = _GPU_LOCAL_BYTES if program.on_gpu else _CPU_LOCAL_BYTES
    room = min(wanted, kernel.free_local_bytes) // (8 * len(merged) + _TAG_BYTES)
    is_small = isinstance(table, DirectTable) and table.slots <= power_of_two(room + 1) // 2
    lines = power_of_two(table.slots) if isinstance(table, DirectTable) else 0
    if not program.on_gpu and isinstance(table, DirectTable) and not is_small:
        # Even lines that overflow a core's cache beat atomics, if there are rows enough to repay merging them.
        lines = rounded_up(table.slots)
        fits = lines * 8 * len(merged) <= kernel.free_local_bytes
        is_small = fits and rows >= lines * program.most_work_items * _ROWS_PER_LINE
    room = power_of_two(room + 1) // 2
    copies_for = (lambda lines: max(min(room // lines, _MOST_COPIES), 1)) if program.on_gpu else lambda lines: 1
    codes = [code for _, _, code in merged]
    if isinstance(table, DirectTable) and table.slot == "0" and room:
        updates.in_registers(copies_for(1))
    elif is_small:
        updates.declare(lines, copies_for(lines), tagged=False)
        updates.in_line(table.slot, codes)
    elif room and groups <= 4 * room and rows >= groups * _ROWS_PER_CACHED_GROUP:
        lines = min(room, max(power_of_two(groups * 8), _LEAST_CACHE_LINES))
        # Floats are added in a loop, which each work-item that shares the line may make the others repeat.
        most = _MOST_COPIES if any(merge is Merge.FLOAT_ADD for _, merge, _ in merged) else _MOST_CACHED_COPIES
        updates.cached(lines, min(power_of_two(lines / (4 * groups + 1)), most))(table.slot, codes)
    else:
        # The estimate may be far too high, and even among many groups a few may have most of the rows.
        has_runs = rows >= groups * _ROWS_PER_RUN
        is_contended = room and rows >= program.tuning.least_contended_rows and not (has_runs and is_ordered)
        update = updates.cached(min(room, _LEAST_CACHE_LINES), _HOT_COPIES) if is_contended else updates.in_table
        if has_runs:
            updates.in_runs(table.slot, update)
        else:
            update(table.slot, codes)


class _Updates:
    def __init__(self, kernel: Kernel, buffer: WorkBuffer, merged: Sequence[tuple[int, Merge, str]]) -> None:
        self._kernel = kernel
        self._buffer = buffer
        self._merged = merged
        self._copies = 1

    def in_table(self, slot: str, codes: Sequence[str]) -> None:
        kernel = self._kernel
        for (word, merge, _), code in zip(self._merged, codes, strict=True):
            kernel.code.add(f"global_merge({merge.value}, {word_address(kernel, self._buffer, slot, word)}, {code});")

    def in_line(self, line: str, codes: Sequence[str]) -> None:
        kernel = self._kernel
        for number, ((_, merge, _), code) in enumerate(zip(self._merged, codes, strict=True)):
            word = self._local_word(line, number, f"get_local_id(0) % {self._copies}")
            if kernel.program.on_gpu:
                kernel.code.add(f"local_merge({merge.value}, &{word}, {code});")
            else:
                kernel.code.add(f"{word} = merged({merge.value}, {word}, {code});")

    def cached(self, lines: int, copies: int) -> _Update:
        """A group can win a line for each copy."""
        kernel = self._kernel
        self.declare(lines, 1, tagged=True)
        copy = f"get_local_id(0) % {copies}" if kernel.program.on_gpu else "0"

        def update(slot: str, codes: Sequence[str]) -> None:
            line = kernel.let("uint", f"line_claim(tags, {lines}, {slot}, {copy})", "line")
            with kernel.code.block(f"if ({line} != NO_LINE)"):
                self.in_line(line, codes)
            with kernel.code.block("else"):
                self.in_table(slot, codes)

        return update

    def _add_to_totals(self) -> list[str]:
        kernel = self._kernel
        totals = [kernel.name("total") for _ in self._merged]
        for total, (_, merge, code) in zip(totals, self._merged, strict=True):
            kernel.setup.add(f"ulong {total} = 0;")
            kernel.code.add(f"{total} = merged({merge.value}, {total}, {code});")
        return totals

    def in_runs(self, slot: str, update: _Update) -> None:
        """Keys often come in order, so the rows of one group that follow each other are merged in registers first."""
        kernel = self._kernel
        kernel.setup.add("uint run_slot = 0;")
        change = kernel.code.place()
        totals = self._add_to_totals()
        with kernel.writing(change), change.block(f"if ({slot} != run_slot)"):
            update("run_slot", totals)
            change.add(f"run_slot = {slot};", *(f"{total} = 0;" for total in totals))
        with kernel.writing(kernel.finish):
            update("run_slot", totals)

    def in_registers(self, copies: int) -> None:
        kernel, totals = self._kernel, self._add_to_totals()
        with kernel.writing(kernel.finish):
            if kernel.program.on_gpu:
                self.declare(1, copies, tagged=False)
                self.in_line("0", totals)
            else:
                self.in_table("0", totals)

    def declare(self, lines: int, copies: int, tagged: bool) -> None:
        """Sets up the lines, and merges them into the table at the end."""
        kernel, code = self._kernel, self._kernel.after_barrier
        self._copies = copies
        size = lines * copies * len(self._merged)
        kernel.local_array("ulong", "lines", size, zeroed=True)
        if tagged:
            kernel.local_array("uint", "tags", lines, zeroed=True)
        # An unused line is all zeros, which `global_merge` does not write.
        with kernel.writing(code), code.block(kernel.each_in_group("line", lines)):
            code.add(
                "if (tags[line] == 0) continue;" if tagged else f"if (line >= {kernel.word(self._buffer.size)}) break;"
            )
            sums = [kernel.variable("ulong", "0", "sum") for _ in self._merged]
            code.add("#pragma unroll 1")
            with code.block(f"for (uint copy = 0; copy < {copies}; copy++)"):
                for number, (name, (_, merge, _)) in enumerate(zip(sums, self._merged, strict=True)):
                    code.add(f"{name} = merged({merge.value}, {name}, {self._local_word('line', number, 'copy')});")
            self.in_table("(tags[line] - 1)" if tagged else "line", sums)

    def _local_word(self, line: str, number: int, copy: str) -> str:
        index = f"{line} * {len(self._merged)} + {number}"
        return f"lines[({index}) * {self._copies} + {copy}]" if self._copies > 1 else f"lines[{index}]"
