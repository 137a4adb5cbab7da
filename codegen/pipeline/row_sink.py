"""The sink that writes rows: intermediate results, the input of a sort, and the statement's result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from strom_sqla.codegen.buffers import Capacity, Count, Size, Unit, WorkBuffer
from strom_sqla.codegen.emit.builder import MOST_ROWS
from strom_sqla.codegen.emit.kernel import ROW, Kernel, Progress
from strom_sqla.codegen.forms import CType, Form, Value, common_form
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.pipeline.streams import Row, Stream
from strom_sqla.codegen.program import Output
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.rows.relations import Relation, packed_readers, row_buffer, store_row
from strom_sqla.codegen.values.conversions import convert
from strom_sqla.plan.expressions import Column

_HEADROOM = 1.5  # over the estimated number of rows
_BATCH_WORDS = 512


@dataclass(frozen=True, slots=True)
class Written:
    rows: WorkBuffer
    count: Count

    @property
    def size(self) -> Size:
        return self.rows.size


def write_rows(
    streams: Sequence[Stream], encode: Callable[[int, Row], list[str]], wanted: int | None = None
) -> Written:
    """Writes the words that `encode` gives for each row of each stream. With `wanted`, any so many rows are enough.

    A single positional stream keeps its order.
    """
    first, program = streams[0], streams[0].program
    if len(streams) == 1 and first.is_positional and first.source.count is not None and wanted is None:
        row = first.open()
        words = encode(0, row)
        store_row(row.kernel, rows := row_buffer(first.source.size, len(words)), ROW, words)
        row.kernel.launch()
        return Written(rows, first.source.count)

    most = min(sum(stream.most for stream in streams), MOST_ROWS)
    most = most if wanted is None else min(most, wanted)
    capacity = program.capacity(Unit.ROWS, min(sum(stream.estimate for stream in streams) * _HEADROOM, most), most)
    buffer = None
    for number, stream in enumerate(streams):
        row = stream.open()
        kernel = row.kernel
        kernel.fills.append(capacity)
        progress = kernel.suspend_point()
        words = encode(number, row)
        buffer = buffer or row_buffer(capacity, len(words))
        if program.on_gpu or wanted is not None:
            _append(kernel, progress, buffer, capacity, words, wanted)
        else:
            _append_in_batches(kernel, progress, buffer, capacity, words)
        kernel.launch()
    assert buffer is not None
    return Written(buffer, Count(most, capacity.counter))


def _append(
    kernel: Kernel, progress: Progress, buffer: WorkBuffer, capacity: Capacity, words: Sequence[str], wanted: int | None
) -> None:
    position = kernel.let("ulong", f"atom_inc(&{kernel.counter(capacity.counter)})", "position")
    if wanted is not None:
        # While the buffer is too small, positions past its end are handed out again after it has grown.
        enough = kernel.word(wanted)
        kernel.code.add(f"if ({position} >= {enough} && {enough} <= {kernel.word(capacity)}) goto done;")
    with kernel.code.block(f"if ({position} >= {kernel.word(capacity)})"):
        kernel.suspend(progress)
    store_row(kernel, buffer, position, words)


def _append_in_batches(
    kernel: Kernel, progress: Progress, buffer: WorkBuffer, capacity: Capacity, words: Sequence[str]
) -> None:
    """Cores that share a counter wait for each other, so a work-item gathers rows before it takes places for them."""
    width = buffer.item_bytes // 8
    size = max(_BATCH_WORDS // width, 1)
    first = Progress("first_turn", "first_written", tuple(kernel.name("first_tally") for _ in progress.tallies))
    marks = [(first.turn, progress.turn), (first.written, progress.written)]
    marks += zip(first.tallies, progress.tallies, strict=True)

    def flush() -> None:
        position = kernel.let("ulong", f"atom_add(&{kernel.counter(capacity.counter)}, gathered)", "position")
        room = f"sub_sat((ulong){kernel.word(capacity)}, {position})"
        fitting = kernel.let("uint", f"min((ulong)gathered, {room})", "fitting")
        target = f"{kernel.writes(buffer, 'ulong', 'output')}[{position} * {width} + i]"
        kernel.code.add(f"for (uint i = 0; i < {fitting} * {width}; i++) {target} = batch[i];")
        with kernel.code.block(f"if ({fitting} < gathered)"):
            kernel.suspend(first._replace(written=f"{first.written} + {fitting}"))
        kernel.code.add("gathered = 0;")

    kernel.local_array("ulong", "batch", size * width)
    kernel.setup.add("uint gathered = 0;", *(f"uint {name} = 0;" for name, _ in marks))
    with kernel.code.block("if (gathered == 0)"):
        kernel.code.add(*(f"{name} = {value};" for name, value in marks))
    kernel.code.add(*(f"batch[gathered * {width} + {number}] = {word};" for number, word in enumerate(words)))
    with kernel.code.block(f"if (++gathered == {size})"):
        flush()
    with kernel.writing(kernel.after_loop), kernel.code.block("if (gathered)"):
        flush()


def union(streams: Sequence[Stream], inputs: Sequence[Sequence[Column]], outputs: Sequence[Column]) -> Relation:
    forms = [
        common_form(
            [stream.forms[columns[position]] for stream, columns in zip(streams, inputs, strict=True)], out.type
        )
        for position, out in enumerate(outputs)
    ]
    layout = Layout(forms)

    def encode(number: int, row: Row) -> list[str]:
        values = [convert(row.kernel, row.value(c), form) for c, form in zip(inputs[number], forms, strict=True)]
        return pack(layout, row.kernel, values)

    return _relation(write_rows(streams, encode), layout, outputs)


def materialize(stream: Stream, columns: Sequence[Column], wanted: int | None = None) -> Stream:
    """The same rows, read from a buffer. Then they are positional, and all the columns are stored."""
    columns = list(dict.fromkeys(columns))
    if stream.is_positional and stream.source.count is not None and all(c in stream.stored for c in columns):
        source = replace(stream.source, columns={column: stream.stored[column] for column in columns})
        return Stream.over(stream.program, source, stream.estimate)
    layout = Layout([stream.forms[column] for column in columns])
    written = write_rows([stream], lambda _, row: pack(layout, row.kernel, [row.value(c) for c in columns]), wanted)
    return Stream.over(stream.program, _relation(written, layout, columns), stream.estimate)


def _relation(written: Written, layout: Layout, columns: Sequence[Column]) -> Relation:
    return Relation(written.size, written.count, dict(zip(columns, packed_readers(written.rows, layout), strict=True)))


def sliced(stream: Stream, skip: int, most: int | None) -> Stream:
    """A range of a positional stream's rows."""
    source, count = stream.source, stream.source.count
    assert count is not None and stream.is_positional
    left = max(count.most - skip, 0)
    left = left if most is None else min(left, most)
    skip = min(skip, count.most)
    size = source.size if isinstance(source.size, Capacity) and left > source.size.initial else left
    if skip == 0:
        shifted, stored = source.columns, stream.stored
    else:
        shifted, stored = (
            {c: r.through(lambda kernel, i: f"({i} + (uint){kernel.word(skip)})") for c, r in readers.items()}
            for readers in (source.columns, stream.stored)
        )
    count = replace(count, most=left, skip=count.skip + skip)
    relation = Relation(size, count, shifted)
    stored = {column: replace(reader, counts_rows=False) for column, reader in stored.items()}
    return replace(stream, source=relation, stored=stored, most=left, estimate=min(stream.estimate, left), count=count)


def write_result(stream: Stream, columns: Sequence[Column]) -> Output:
    """The host has the dictionaries. Any other text is copied to a buffer that is read back with the rows."""
    forms: list[Form] = [stream.forms[column] for column in columns]
    layout = Layout(forms)
    capacity = stream.program.text_capacity() if any(form.ctype is CType.TEXT for form in forms) else None
    heap = WorkBuffer(capacity, 1) if capacity else None

    def encode(_: int, row: Row) -> list[str]:
        kernel = row.kernel
        values = [row.value(column) for column in columns]
        if heap is not None and capacity is not None:
            kernel.use("strings")
            place = kernel.room_for_text(heap, capacity, "text")
            kernel.setup.add(f"kern_context result_text = {{0, false, {place}}};")
            kernel.finish.add("kern_fail(cx, result_text.fault);")
            values = [copied(row, value, "&result_text") for value in values]
        return pack(layout, kernel, values)

    written = write_rows([stream], encode)
    return Output(written.rows, written.count, layout, heap)


def copied(row: Row, value: Value, context: str) -> Value:
    """With its text, if it has any, in the scratch buffer of that `kern_context`."""
    if value.form.ctype is not CType.TEXT:
        return value
    row.kernel.use("strings")
    copy = value.unless_null(f"text_duplicate({context}, {value.code})", value.form.zero)
    return row.kernel.value(value.form, copy, value.null)
