"""Drops most of the rows that cannot be among a sort's first, before they are written.

A sample of the rows is sorted first. Its n-th is the cutoff: n rows are at least as early, so no later row is among
the first n.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from strom_sqla.codegen.emit.builder import MOST_ROWS, largest
from strom_sqla.codegen.emit.kernel import Kernel
from strom_sqla.codegen.forms import Form, Value, counting
from strom_sqla.codegen.order.sort_keys import KeyWords
from strom_sqla.codegen.order.sorting import sort
from strom_sqla.codegen.pipeline.streams import Row, Step, Stream, private_column
from strom_sqla.codegen.rows.packing import TOP_BIT
from strom_sqla.codegen.rows.relations import Relation
from strom_sqla.codegen.values.comparisons import codes_ascend, compare
from strom_sqla.plan import expressions as ex
from strom_sqla.plan import nodes
from strom_sqla.plan.trees import expressions_of
from strom_sqla.plan.types import INT8

_EXPECTED_ROWS = 2**13
_WORD = Form(INT8, False, *INT8.limits())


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
    tuning = stream.program.tuning
    if stream.estimate < tuning.least_cut_rows or not keys:
        return stream, keys
    computed = [each for each in (*columns, *(key.expression for key in keys)) if each not in stream.stored]
    form = counting("", max(largest(stream.source.size) - 1, 0)).form
    position = private_column(ex.Constant(0, form.type))
    stream = stream.define(position, form, lambda row: row.kernel.value(form, row.index))
    keys = [*keys, nodes.SortKey(position)]
    stream, column, key = _deciding_key(stream, keys)
    sample = sort(_sample(stream), [[key]], [column], keep).stream.source

    def require(row: Row) -> None:
        for each in computed:  # for their errors
            row.value(each)
        kernel, value = row.kernel, row.value(column)
        cutoff, is_known = _nth(kernel, sample, column, keep)
        kernel.code.add(f"if ({is_known} && {_is_later(kernel, key, value, cutoff)}) continue;")

    estimate = min(stream.estimate, max(_EXPECTED_ROWS, keep * tuning.rows_per_sample))
    return stream.thinned(Step(require), estimate).counted(), keys


def _deciding_key(stream: Stream, keys: Sequence[nodes.SortKey]) -> tuple[Stream, ex.Column, nodes.SortKey]:
    """One key that never contradicts them: their first word, or the first of them if that is a text."""
    leading = list(takewhile(lambda key: _is_ordered_by_words(stream.form(key.expression)), keys))
    if not leading:
        stream, (column,) = stream.name([keys[0].expression])
        return stream, column, replace(keys[0], expression=column)

    def first_word(row: Row) -> Value:
        (words := KeyWords()).add(row, leading)
        return row.kernel.value(_WORD, f"(long)(({words.words[0] if words.words else '0UL'}) ^ {TOP_BIT})")

    column = private_column(ex.Constant(0, INT8))
    return stream.define(column, _WORD, first_word), column, nodes.SortKey(column)


def _is_ordered_by_words(form: Form) -> bool:
    return not form.is_text or codes_ascend(form)


def _sample(stream: Stream) -> Stream:
    """It takes runs of rows, which are read together, at no regular distance."""
    step = stream.program.tuning.rows_per_sample

    def choose(row: Row) -> None:
        row.kernel.code.add(f"if (({row.index} / {step} * 0x9E3779B1U >> 16) % {step}) continue;")

    steps = Step(choose, 1 / step), *(each for each in stream.steps if not each.counts)
    return replace(stream, steps=steps, estimate=stream.estimate / step, count=None, drops=True)


def _nth(kernel: Kernel, ordered: Relation, column: ex.Column, n: int) -> tuple[Value, str]:
    """Reads it before the loop. Also gives whether there is one."""
    assert ordered.count
    with kernel.writing(kernel.setup):
        last = kernel.let("uint", f"{kernel.word(min(max(n, 1), MOST_ROWS))} - 1", "last")
        # A halted kernel has no rows, and the sort before it may not have run.
        is_known = kernel.let("bool", f"rows && {last} < {kernel.count(ordered.count)}", "is_known")
        value = ordered.columns[column].read_if(kernel, last, is_known)
    return value, is_known


def _is_later(kernel: Kernel, key: nodes.SortKey, value: Value, cutoff: Value) -> str:
    order = compare(kernel, ex.Comparator.LESS if key.descending else ex.Comparator.GREATER, value, cutoff)
    later, earlier = (cutoff, value) if key.nulls_first else (value, cutoff)
    return f"({order.null} ? {later.null} && !{earlier.null} : {order.code})"
