"""Has the device turn a large result's packed rows into Arrow's buffers, which the host then only has to copy.

Threads share out the chunks, each with a queue of its own, so that kernels, transfers and the host's copying overlap.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from strom_sqla.codegen.buffers import ColumnBuffer
from strom_sqla.codegen.forms import Form
from strom_sqla.codegen.layout import Field, Layout
from strom_sqla.device import Buffer, Device, Kernel, OutOfMemory, Queue
from strom_sqla.execution.binding import Extent
from strom_sqla.execution.context import Execution
from strom_sqla.execution.results.decoding import first_bias
from strom_sqla.execution.threads import at_once
from strom_sqla.host import cores
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.types import Kind
from strom_sqla.store.memory.placement import host

LEAST_ROWS = 2**16
MOST_CHUNK_ROWS = 2**20
THREADS = min(max(cores(), 2), 16)  # The host's copying is the slowest step.

_BYTES_LIKE_A_CHUNK = 2 << 20  # Copying so many takes as long as a chunk's calls, which threads cannot overlap.
_GUESSED_TEXT_BYTES = 16
_BATCH_ROWS = 32  # this and the tasks as in kernels/columns.cl
_BITS, _MEASURE, _TEXT = 0, -1, -2
_CPU_BATCHES_PER_ITEM = 256
_ALIGNMENT = 64
_MOST_TEXT_BYTES = 2**31 - 1  # in one of Arrow's arrays
_NEVER_NULL = Field(0, 0, 0)
_TYPES = {
    Kind.BOOL: pa.types.is_boolean,
    Kind.DATE: pa.date32().equals,
    Kind.TIMESTAMP: pa.timestamp("us").equals,
    Kind.TEXT: pa.types.is_string,
}


class _Column(NamedTuple):
    type: pa.DataType
    is_nullable: bool
    task: int
    place: tuple[int, ...]  # the kernel's words that say where a row has the value
    text: tuple[Buffer | None, Buffer | None]  # the bytes, and a dictionary's offsets


class _Place(NamedTuple):
    """Where an array's buffers start in its chunk, and where they end."""

    values: int
    validity: int
    text: int
    end: int


def can_unpack(layout: Layout, types: Sequence[pa.DataType | None]) -> bool:
    return all(wanted is not None and _holds(wanted, form) for form, wanted in zip(layout.forms, types, strict=True))


def _holds(wanted: pa.DataType, form: Form) -> bool:
    """Whether the device's bits, cut or extended to its width, are Arrow's."""
    match form.type.kind:
        case Kind.FLOAT:
            return bool(pa.types.is_floating(wanted) and wanted.bit_width == form.type.bits)
        case Kind.INTEGER | Kind.NUMERIC if pa.types.is_decimal128(wanted):
            return not form.varying and wanted.scale == form.scale
        case Kind.INTEGER:
            return bool(pa.types.is_integer(wanted) and wanted.bit_width == form.type.bits)
    return form.type.kind in _TYPES and not form.type.padded and _TYPES[form.type.kind](wanted)


class Unpacking:
    """Of a result for which `can_unpack` holds, and whose kernels have ended."""

    def __init__(
        self,
        device: Device,
        kernel: Kernel,
        layout: Layout,
        types: Sequence[pa.DataType],
        tables: Mapping[Table, Extent],
        rows: Buffer,
        text: Buffer | None,
    ) -> None:
        def buffer(name: ColumnBuffer) -> Buffer:
            return tables[name.table].columns[name.position][name.part]

        self._device, self._kernel, self._rows = device, kernel, rows
        self._fixed_words = layout.words, _CPU_BATCHES_PER_ITEM if kernel.group_size == 1 else 1
        self._columns: list[_Column] = []
        for form, parts, wanted in zip(layout.forms, layout.fields, types, strict=True):
            null, first, *low = [*[_NEVER_NULL] * (not form.nullable), *(field for (field,) in parts)]
            place = (*null[:2], null.mask, *first[:2], first.mask, first_bias(form), low[0].word if low else -1)
            task = _TEXT if form.is_text else _BITS if form.type.kind is Kind.BOOL else wanted.byte_width
            heap = (buffer(form.coding.bytes), buffer(form.coding.offsets)) if form.coding else (text, None)
            self._columns.append(_Column(wanted, form.nullable, task, place, heap))

    def arrays(self, count: int, execution: Execution) -> list[pa.ChunkedArray]:
        """Raises OutOfMemory where the device or the host has no room for them."""
        nbytes = count * sum(_GUESSED_TEXT_BYTES if column.task == _TEXT else column.task for column in self._columns)
        fastest = min(max(math.isqrt(nbytes // _BYTES_LIKE_A_CHUNK), 1), THREADS)  # number of chunks
        size = min(-(-count // fastest), MOST_CHUNK_ROWS)
        chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
        threads = min(THREADS, len(chunks))
        shares = at_once([partial(self._share, chunks[first::threads]) for first in range(threads)], execution)
        ordered = [shares[number % threads][number // threads] for number in range(len(chunks))]
        return [pa.chunked_array(column) for column in zip(*ordered, strict=True)]

    def _share(self, chunks: Sequence[range], execution: Execution) -> list[list[pa.Array]]:
        done = []
        with self._device.admission.further_queue() as queue:
            for rows in chunks:
                held: list[Buffer] = []
                try:
                    done.append(self._chunk(queue, rows, held))
                finally:
                    queue.abandon()
                    for buffer in held:
                        buffer.release()
                execution.pause(0)
        return done

    def _chunk(self, queue: Queue, rows: range, held: list[Buffer]) -> list[pa.Array]:
        batches = -(-len(rows) // _BATCH_ROWS)
        texts = [column for column in self._columns if column.task == _TEXT]
        held.append(batch_bytes := self._device.allocate(4 * batches * len(texts) + 4))
        lengths = iter(self._measure(queue, rows, texts, batch_bytes, held) if texts else ())
        places, end = [], 0
        for column in self._columns:
            width = 4 if column.task == _TEXT else column.task
            validity = end + _aligned(max(width * (len(rows) + 1), 4 * batches))
            text = validity + _aligned(4 * batches * column.is_nullable)
            places.append(_Place(end, validity, text, text + _aligned(next(lengths) if column.task == _TEXT else 0)))
            end = places[-1].end
        held.append(output := self._device.allocate(end))
        self._launch(queue, rows, self._columns, places, batch_bytes, output, held)
        host.charge(self, end)
        memory = pa.allocate_buffer(end)
        queue.read((output, end), into=[np.frombuffer(memory, np.uint8)])
        return [_array(column, len(rows), memory, place) for column, place in zip(self._columns, places, strict=True)]

    def _measure(
        self, queue: Queue, rows: range, texts: Sequence[_Column], batch_bytes: Buffer, held: list[Buffer]
    ) -> list[int]:
        """Gives each column's bytes, and leaves on the device where those of each batch start."""
        measured = [column._replace(task=_MEASURE) for column in texts]
        self._launch(queue, rows, measured, [_Place(0, 0, 0, 0)] * len(texts), batch_bytes, None, held)
        sizes = queue.read((batch_bytes, batch_bytes.size - 4))[0].view(np.uint32).reshape(len(texts), -1)
        ends = sizes.cumsum(1, np.int64)
        if ends[:, -1].max() > _MOST_TEXT_BYTES:
            raise OutOfMemory("A chunk of the result has more text than an array can hold.")
        queue.write(batch_bytes, (ends - sizes).astype(np.uint32))
        return list(map(int, ends[:, -1]))

    def _launch(
        self,
        queue: Queue,
        rows: range,
        columns: Sequence[_Column],
        places: Sequence[_Place],
        batch_bytes: Buffer,
        output: Buffer | None,
        held: list[Buffer],
    ) -> None:
        batches, blocks, texts = -(-len(rows) // _BATCH_ROWS), [], 0
        for column, place in zip(columns, places, strict=True):
            words = *self._fixed_words, rows.start, len(rows), column.task, *column.place, *place[:3], texts * batches
            blocks.append([word % 2**64 for word in words])
            texts += column.task < 0
        held.append(parameters := self._device.allocate(8 * len(blocks) * len(blocks[0])))
        queue.write(parameters, np.array(blocks, np.uint64))
        groups = -(-batches // (self._fixed_words[1] * self._kernel.group_size))
        for number, column in enumerate(columns):
            buffers = [parameters, self._rows, *column.text, batch_bytes, output]
            queue.launch(self._kernel, groups, number * len(blocks[0]), buffers)


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def _array(column: _Column, rows: int, memory: pa.Buffer, place: _Place) -> pa.Array:
    buffers = [
        memory[place.validity : place.text] if column.is_nullable else None,
        memory[place.values : place.validity],
    ]
    return pa.Array.from_buffers(column.type, rows, buffers + [memory[place.text : place.end]] * (column.task == _TEXT))
