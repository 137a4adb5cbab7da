"""The aggregate sink. Its table of groups is the source of the next pipeline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from strom_sqla.codegen.aggregate.accumulators import Accumulators, Finish, Merge, finished_form, fits_a_word
from strom_sqla.codegen.aggregate.group_tables import DirectTable, HashTable, pair_keys, word_address
from strom_sqla.codegen.aggregate.group_updates import update_groups
from strom_sqla.codegen.aggregate.prefetching import Keyed, prefetch
from strom_sqla.codegen.buffers import Builtin, Count, WorkBuffer
from strom_sqla.codegen.emit.code import either
from strom_sqla.codegen.emit.kernel import Kernel
from strom_sqla.codegen.forms import Form, Value
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.pipeline.row_sink import materialize
from strom_sqla.codegen.pipeline.streams import Row, Step, Stream
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.rows.relations import Reader, Relation, packed_readers, row_word
from strom_sqla.codegen.values.comparisons import compare, is_own_key, key_of
from strom_sqla.codegen.values.conversions import cast
from strom_sqla.plan.expressions import Column, Comparator, Expression, columns_of
from strom_sqla.plan.nodes import Aggregate, AggregateCall, Reduction

_BETTER = {Reduction.MIN: Comparator.LESS, Reduction.MAX: Comparator.GREATER}


def aggregate(stream: Stream, node: Aggregate, groups: float) -> Stream:
    stream, keys, calls = _prepare(stream, node)
    row = stream.open()
    kernel = row.kernel
    parts = {
        output: key_of(kernel, row.value(key, "group_key")) for output, key in zip(node.key_outputs, keys, strict=True)
    }
    key_values = [part for each in parts.values() for part in each]
    is_whole_table = stream.is_positional and stream.count is not None and stream.count.counter is None
    table: DirectTable | HashTable
    if DirectTable.suits(kernel, key_values, groups, is_whole_table):
        table = DirectTable(kernel, key_values)
    else:
        table = HashTable(kernel, key_values, groups, stream.most)

    state = Accumulators(kernel, stream.most, may_be_empty=not keys)
    finishes: dict[Column, Finish] = {}
    contests: list[tuple[AggregateCall, int]] = []
    carried: dict[Column, Expression] = {}
    distinct: dict[Value, Value] = {}
    pairs: list[Keyed] = []
    for call in calls:
        if call.reduction is Reduction.ANY and fits_a_word(call.reduction, stream.form(call.arguments[0])):
            carried[call.output] = call.arguments[0]
            continue
        value = row.value(call.arguments[0], "argument") if call.arguments else None
        if value is not None and not fits_a_word(call.reduction, value.form):
            contests.append((call, word := state.word(Merge.MAX, None)))
            finishes[call.output] = _winner(stream, call, word, value.form.nullable or not keys)
        else:
            if value is not None and call.distinct:
                if value not in distinct:
                    distinct[value], seen = _first_time(kernel, stream, table.slot, value)
                    pairs.append(Keyed(call.arguments, seen, seen.complete(kernel, 0)))
                value = distinct[value]
            finishes[call.output] = state.reduce(call.reduction, value, call.output.type)
    occupied = 0
    if keys and isinstance(table, DirectTable):
        occupied = state.word(Merge.MAX, None) if carried else state.witness()

    layout, first_carried = Layout(list(map(stream.form, carried.values()))), table.key_words + len(state.terms)
    buffer = table.complete(kernel, len(state.terms) + layout.words)
    if carried:
        is_first = table.is_new if isinstance(table, HashTable) else table.claim(kernel, buffer, occupied)
        with kernel.code.block(f"if ({is_first})"):
            values = list(map(row.nested().value, carried.values()))
            for number, code in enumerate(pack(layout, kernel, values), first_carried):
                kernel.code.add(f"*({word_address(kernel, buffer, table.slot, number)}) = {code};")
    is_ordered = all(key in stream.stored and stream.stored[key].ascends for key in keys)
    update_groups(kernel, table, buffer, state.terms, groups, stream.estimate, is_ordered)
    for call, word in contests:
        _compete(row, stream, call, buffer, table.slot, table.key_words + word)
    prefetch(kernel, stream, Keyed(keys, table, buffer), groups, pairs)
    kernel.launch()

    readers = iter(table.key_readers(buffer))
    # A key of several parts is not its own key, and gets a reader of its spelling below.
    columns = {output: next(readers) for output, each in parts.items() for _ in each}
    columns.update(zip(carried, packed_readers(buffer, layout, first_carried), strict=True))
    for output, finish in finishes.items():
        columns[output] = _state_reader(finished_form(kernel, finish), finish, buffer, table.key_words)
    if not keys:
        return Stream.over(stream.program, Relation(1, Count(1), columns), 1)

    slots = Stream.over(stream.program, Relation(table.size, None, columns), groups)
    step = Step(lambda row: row.kernel.code.add(f"if (!{row_word(row.kernel, buffer, row.index, occupied)}) continue;"))
    used = slots.thinned(step, groups)
    return replace(used, most=min(slots.most, stream.most)).counted()


def _prepare(stream: Stream, node: Aggregate) -> tuple[Stream, list[Column], list[AggregateCall]]:
    """Stores what work-items must read of each other's rows, since a kernel cannot rely on seeing its own writes."""
    stream, keys = stream.name(node.keys)
    # A key with several spellings is grouped by its canonical form, and shown as one of its rows spells it.
    spelled = [
        AggregateCall(output, Reduction.ANY, (key,))
        for output, key in zip(node.key_outputs, keys, strict=True)
        if not is_own_key(stream.forms[key])
    ]
    calls, compared = [], list(keys)
    contested: list[Column] = []
    for call in (*node.calls, *spelled):
        if call.reduction is Reduction.ANY and not keys:  # which may have no row to take it from
            call = replace(call, reduction=Reduction.MAX)
        if call.arguments and (call.distinct or not fits_a_word(call.reduction, stream.form(call.arguments[0]))):
            stream, (argument,) = stream.name(call.arguments)
            call = replace(call, arguments=(argument,))
            (compared if fits_a_word(call.reduction, stream.forms[argument]) else contested).append(argument)
        calls.append(call)
    fresh_text = [column for column in compared if Builtin.SCRATCH in stream.forms[column].heaps]
    if any(column not in stream.stored for column in fresh_text + contested):
        stream = materialize(stream, [*keys, *columns_of(*(each for call in calls for each in call.arguments))])
    return stream, keys, calls


def _first_time(kernel: Kernel, stream: Stream, slot: str, value: Value) -> tuple[Value, HashTable]:
    """The value, or NULL if its group has had it before; and the table that knows."""
    seen = HashTable(kernel, pair_keys(kernel, slot, value), min(stream.estimate, 2**24), stream.most)
    return Value(value.form.or_null(), value.code, either(value.null, f"(!{seen.is_new})")), seen


def _argument_reader(stream: Stream, call: AggregateCall) -> Reader:
    (argument,) = call.arguments
    assert isinstance(argument, Column)
    return stream.stored[argument]


def _compete(row: Row, stream: Stream, call: AggregateCall, buffer: WorkBuffer, slot: str, word: int) -> None:
    """For a value that no word can order, the group keeps the position of its best row, plus one."""
    kernel, code = row.kernel, row.kernel.code
    own = row.value(call.arguments[0])
    address = word_address(kernel, buffer, slot, word)
    with code.block(f"for (volatile global ulong *best = {address}; !{own.null};)"):
        held = kernel.let("ulong", "PEEK(best)", "held")
        with code.block(f"if ({held})"):
            better = "false"
            if call.reduction in _BETTER:
                other = _argument_reader(stream, call).read(kernel, f"(uint)({held} - 1)")
                better = compare(kernel, _BETTER[call.reduction], own, other).code
            code.add(f"if (!{better}) break;")
        code.add(f"if (atom_cmpxchg(best, {held}, (ulong){row.index} + 1) == {held}) break;")


def _winner(stream: Stream, call: AggregateCall, number: int, nullable: bool) -> Finish:
    reader = _argument_reader(stream, call)

    def finish(kernel: Kernel, word: Callable[[int], str]) -> Value:
        held = kernel.let("uint", word(number), "held")
        value = (
            reader.read_if(kernel, f"({held} - 1)", f"{held} != 0")
            if nullable
            else reader.read(kernel, f"({held} - 1)")
        )
        return cast(kernel, value, call.output.type)

    return finish


def _state_reader(form: Form, finish: Finish, buffer: WorkBuffer, first_word: int) -> Reader:
    def read(kernel: Kernel, index: str) -> Value:
        return finish(kernel, lambda word: row_word(kernel, buffer, index, first_word + word))

    return Reader(form, read)
