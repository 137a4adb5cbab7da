"""Drops most of the rows that cannot be among a sort's first, before they are written.

A first pass deals the rows into buckets, and keeps the best first key word of each. The n-th best of those is the
cutoff: n rows are at least as good, so no worse row is among the first n.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from strom_sqla.codegen.buffers import WorkBuffer
from strom_sqla.codegen.emit.builder import MOST_ROWS, largest
from strom_sqla.codegen.forms import Form, counting
from strom_sqla.codegen.order.sort_keys import KeyWords
from strom_sqla.codegen.pipeline.streams import Row, Step, Stream, private_column
from strom_sqla.codegen.values.comparisons import codes_ascend
from strom_sqla.plan import expressions as ex
from strom_sqla.plan import nodes
from strom_sqla.plan.trees import expressions_of

BUCKETS = 1024  # as in kernels/cutoff.cl. A longer limit finds no cutoff.
_ROWS_OF_A_RUN = 64  # that go to one bucket on a CPU
_EXPECTED_ROWS = 2**13


def is_cheap_to_repeat(node: nodes.Node) -> bool:
    """Whether its pipeline only compares and computes what it reads."""
    while isinstance(node, nodes.Filter | nodes.Project):
        parts = (part for each in expressions_of(node) for part in ex.walk(each))
        if isinstance(node, nodes.Filter) and any(isinstance(part, ex.Call | ex.Rechecked) for part in parts):
            return False
        node = node.input
    return isinstance(node, nodes.Scan | nodes.Aggregate | nodes.Shared)


def cut_off(
    stream: Stream, keys: Sequence[nodes.SortKey], columns: Sequence[ex.Column], keep: int
) -> tuple[Stream, Sequence[nodes.SortKey]]:
    """Also returns the keys to sort by. They end with the row's position, so that ties do not all pass."""
    program = stream.program
    is_large = stream.estimate >= program.tuning.least_cut_rows
    if not (is_large and keys and _is_ordered_by_words(stream.form(keys[0].expression))):
        return stream, keys
    computed = [each for each in (*columns, *(key.expression for key in keys)) if each not in stream.stored]
    form = counting("", max(largest(stream.source.size) - 1, 0)).form
    position = private_column(ex.Constant(0, form.type))
    stream = stream.define(position, form, lambda row: row.kernel.value(form, row.index))
    keys = [*keys, nodes.SortKey(position)]
    leading = list(takewhile(lambda key: _is_ordered_by_words(stream.form(key.expression)), keys))

    def merit(row: Row) -> str:
        """Higher for an earlier row, so that an empty bucket has the least."""
        (words := KeyWords()).add(row, leading)
        return row.kernel.let("ulong", f"~({words.words[0] if words.words else '0UL'})", "merit")

    def require(row: Row) -> None:
        for each in computed:  # for their errors
            row.value(each)
        bests = row.kernel.reads(buffer, "ulong", "bests")
        cutoff = row.kernel.once("cutoff", "ulong", lambda: f"{bests}[{BUCKETS}]")
        row.kernel.code.add(f"if ({merit(row)} < {cutoff}) continue;")

    buffer = WorkBuffer(BUCKETS + 1, 8, zeroed=True)
    row = replace(stream, steps=tuple(step for step in stream.steps if not step.counts)).open()
    _keep_bests(row, merit(row), buffer)
    program.launch("", ["cutoff"], [buffer], [min(keep, MOST_ROWS)], BUCKETS)
    estimate = min(stream.estimate, _EXPECTED_ROWS) if keep <= BUCKETS else stream.estimate
    return stream.thinned(Step(require), estimate).counted(), keys


def _is_ordered_by_words(form: Form) -> bool:
    return not form.is_text or codes_ascend(form)


def _keep_bests(row: Row, merit: str, buffer: WorkBuffer) -> None:
    kernel = row.kernel
    flush = f"global_merge(MERGE_MAX, {kernel.writes(buffer, 'ulong', 'bests')} + bucket % {BUCKETS}, best);"
    kernel.setup.add("ulong best = 0;", f"uint bucket = {kernel.item};")
    if not kernel.program.on_gpu:  # which has too few work-items to fill the buckets
        with kernel.code.block(f"if ({row.index} / {_ROWS_OF_A_RUN} != bucket)"):
            kernel.code.add(flush, f"best = 0, bucket = {row.index} / {_ROWS_OF_A_RUN};")
    kernel.code.add(f"best = max(best, {merit});")
    kernel.finish.add(flush)
    kernel.launch()
