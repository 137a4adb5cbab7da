"""Runs a task's pieces on one device. Each piece's columns travel there while the piece before it runs."""

from collections.abc import Mapping, Sequence
from time import perf_counter

import numpy as np

from strom_sqla.device import Buffer, Device, Queue
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.execution.binding import Extent
from strom_sqla.execution.context import Execution
from strom_sqla.execution.prepared import PreparedPlan
from strom_sqla.execution.results.result import DevicePart, Result
from strom_sqla.execution.stages.pieces import Piece
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.stages import Task
from strom_sqla.plan.statistics import PADDING, Part
from strom_sqla.store import TableVersion
from strom_sqla.store.arrays import Array
from strom_sqla.store.encoding.columns import sliced, without_first
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import ALIGNED_ROWS, Segment

_SEGMENT_STEPS = 64  # in a table. A device's share is rounded to them, so that it also serves slightly different ones.


def aligned(rows: range) -> range:
    return range(rows.start // ALIGNED_ROWS * ALIGNED_ROWS, rows.stop)


class Stream:
    """`spare` bytes of the device's memory are kept free of resident columns."""

    def __init__(
        self,
        device: Device,
        prepared: PreparedPlan,
        task: Task,
        tables: Mapping[Table, TableVersion],
        pieces: Sequence[Piece],
        spare: int,
    ) -> None:
        self._device, self._prepared, self._task = device, prepared, task
        self._tables, self._pieces, self._spare = tables, pieces, spare
        self._segments: dict[tuple[Table, ColumnKey], Segment | None] = {}
        self._sent: list[list[Buffer]] = []  # for each piece that is under way

    def run(self, execution: Execution) -> tuple[list[Result], DevicePart]:
        started, pieces = perf_counter(), self._pieces
        results = self._device.run(
            lambda queue: self._run(queue, execution), execution.pause, execution.is_timed, alone=len(pieces) > 1
        )
        rows = sum(len(rows) for piece in pieces for rows in piece.values())
        return results, DevicePart(self._device.label, len(pieces), rows, perf_counter() - started)

    def _run(self, queue: Queue, execution: Execution) -> list[Result]:
        results = []
        with placement.Lease() as lease:
            try:
                placement.make_room(self._device, self._spare)
                self._find_segments(lease)
                whole, _ = self._prepared.whole(lease, queue, self._tables)
                coming = self._send(queue, self._pieces[0], execution)
                for following in (*self._pieces[1:], None):
                    queue.feeder.settle()
                    current, coming = coming, self._send(queue, following or {}, execution)
                    results.append(self._prepared.run(queue, self._prepared.bind(whole | current), execution))
                    for buffer in self._sent.pop(0):
                        buffer.release()
                    execution.pause(0)
            finally:
                queue.abandon()
                self._segments.clear()
                while self._sent:
                    for buffer in self._sent.pop():
                        buffer.release()
        return results

    def _find_segments(self, lease: placement.Lease) -> None:
        for alias, divided in self._task.divided.items():
            version = self._tables[divided.source]
            rows = version.profile.rows
            step = (rows // _SEGMENT_STEPS // ALIGNED_ROWS + 1) * ALIGNED_ROWS
            start, stop = self._pieces[0][alias].start // step * step, -(-self._pieces[-1][alias].stop // step) * step
            for at in self._prepared.columns[alias]:
                segment = lease.segment(version.columns[at], self._device, start, min(stop, rows), self._spare)
                self._segments[alias, at] = segment

    def _send(self, queue: Queue, piece: Piece, execution: Execution) -> dict[Table, Extent]:
        extents = {}
        self._sent.append([])
        for alias, own in piece.items():
            source, rows = self._task.divided[alias].source, aligned(own)
            version, positions = self._tables[source], self._prepared.columns[alias]
            columns: dict[ColumnKey, Mapping[Part, Buffer]] = {}
            for at in positions:
                column = version.columns[at]
                segment = self._segments[alias, at]
                if segment and (rows.start - segment.start) % (8 * self._device.alignment) == 0:  # a bitmap too
                    columns[at] = without_first(column.profile.layout, segment.buffers, rows.start - segment.start)
                elif column.is_held:
                    parts = sliced(placement.on_host(column), rows.start, rows.stop).parts
                    columns[at] = {part: self._feed(queue, array) for part, array in parts.items()}
            if absent := {at: version.profile.columns[at] for at in positions if at not in columns}:
                for at, read in execution.source_of(source, version).rows(absent, rows.start, rows.stop).items():
                    padded = {p: np.append(as_bytes(array), np.zeros(PADDING, "u1")) for p, array in read.parts.items()}
                    columns[at] = {part: self._feed(queue, array) for part, array in padded.items()}
            extents[alias] = Extent(len(rows), columns, own.start - rows.start)
        return extents

    def _feed(self, queue: Queue, array: Array) -> Buffer:
        self._sent[-1].append(buffer := self._device.allocate(array.nbytes))
        queue.feeder.feed(buffer, array)
        return buffer
