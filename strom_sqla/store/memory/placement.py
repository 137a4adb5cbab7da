"""Moves columns between devices and host memory. When either is short, the column of least worth gives way.

Worth is how often a column has been read, where a use counts half as much after each 500 further ones. Bringing a
column back costs the same for each byte, so size plays no part.
"""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Self

import numpy as np

from strom_sqla.device import Buffer, Device, OutOfMemory, note_owner
from strom_sqla.device.memory.limits import Limit, Tally
from strom_sqla.device.memory.pool import Memory
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.errors import TransientError
from strom_sqla.host import free_memory, total_memory
from strom_sqla.plan.statistics import PADDING, ColumnProfile, Part
from strom_sqla.reasons import Cause
from strom_sqla.store.arrays import Array
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.columns import sliced
from strom_sqla.store.memory.columns import HostParts, Segment, StoredColumn

SPARE_IN_TRANSIT = 32 << 20  # bytes that loads may take beyond the limit, so that a full host can still load
_HALF_LIFE = 500
_CLEAR_LEAD = 1.0  # in doublings of worth, by which a column must beat those that it displaces without need

_uses = itertools.count()
_lock, _reading_back = threading.RLock(), threading.Lock()
_columns: weakref.WeakSet[StoredColumn] = weakref.WeakSet()
_leases: set[Lease] = set()


class HostShortage(TransientError):
    """Host memory is short."""

    cause = Cause.HOST_MEMORY


class Overflow(HostShortage):
    """A load has to take less at a time."""


class _Host:
    def __init__(self) -> None:
        self.limit = Limit(total_memory(), free_memory() // 3)
        self._tally, self._in_transit = Tally(), Tally()

    @property
    def used(self) -> int:
        return self._tally.total

    def charge(self, owner: object, nbytes: int) -> None:
        """Counts so many bytes for as long as `owner` lives."""
        with _lock:
            while self.used + nbytes > self.limit.bytes:
                if nbytes > self.limit.bytes or not self._reclaim():
                    limit = self.limit.bytes
                    raise HostShortage(
                        f"Host memory is short: {nbytes:,} more bytes would pass the limit of {limit:,}."
                    )
            self._tally.add(owner, nbytes)

    @property
    def room_in_transit(self) -> int:
        """What a load may still take. It displaces no column."""
        return max(self.limit.bytes - self.used, 0) + SPARE_IN_TRANSIT - self._in_transit.total

    def reserve(self, owner: object, nbytes: int) -> None:
        """Counts so many bytes of a load for as long as `owner` lives."""
        with _lock:
            if nbytes > self.room_in_transit:
                raise Overflow("Host memory is short for loading a column whole.")
            self._in_transit.add(owner, nbytes)

    def _reclaim(self) -> bool:
        """A copy of what a device holds goes before a column's only one."""
        spare = [
            (not any(map(column.is_whole, column.segments.values())), column.worth, id(column), column)
            for column in _idle()
            if column.arrays is not None and column.can_be_read_again
        ]
        if spare:
            _put_on_host(min(spare)[-1], None)
        return bool(spare)


host = _Host()


class Lease:
    """Keeps columns where they are while a statement reads them."""

    def __init__(self, columns: Iterable[StoredColumn] = ()) -> None:
        self.columns = list(columns)

    def __enter__(self) -> Self:
        _leases.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _leases.discard(self)

    def whole(self, column: StoredColumn, device: Device) -> Segment:
        """Brings all of it to the device. Raises OutOfMemory if there is no room."""
        self.columns.append(column)
        segment = column.segments.get(device)
        return segment if segment and column.is_whole(segment) else _bring(column, device, 0, column.rows)

    def segment(self, column: StoredColumn, device: Device, start: int, stop: int, spare: int) -> Segment | None:
        """One with these rows, if the device has it or can take it and still have `spare` bytes free."""
        self.columns.append(column)
        segment = column.segments.get(device)
        if segment is None or start < segment.start or segment.stop < stop:
            if not column.is_held or not column.can_be_read_again:
                return None
            if segment and start <= segment.stop and segment.start <= stop:
                start, stop = min(start, segment.start), max(stop, segment.stop)
            sizes = [array.nbytes for array in on_host(column, device).parts.values()]
            nbytes = sum(sizes) * (stop - start) // max(column.rows, 1)
            is_possible = max(sizes) * (stop - start) < device.traits.max_allocation * column.rows
            if not is_possible or not make_room(device, nbytes + spare, column.worth - _CLEAR_LEAD):
                return None
            segment = _bring(column, device, start, stop)
        return segment


def touch(columns: Iterable[StoredColumn]) -> None:
    """Counts a use. Worth is kept as a logarithm, so that no column has to be aged."""
    now = next(_uses) / _HALF_LIFE
    for column in columns:
        column.worth = now + math.log2(1 + 2 ** min(column.worth - now, 64))


def on_device(
    profile: ColumnProfile, rows: int, device: Device, buffers: Mapping[Part, Buffer], can_be_read_again: bool = True
) -> StoredColumn:
    column = _new(profile, rows, can_be_read_again)
    _attach(column, device, Segment(0, rows, buffers))
    return column


def keep(encoded: Encoded, device: Device | None, can_be_read_again: bool = True) -> StoredColumn:
    """On the device if there is room, or else in host memory, or else nowhere. None asks for host memory."""
    column = _new(encoded.profile, encoded.rows, can_be_read_again)
    if device is not None:
        try:
            buffers = {part: device.upload(content, PADDING) for part, content in encoded.parts.items()}
            _attach(column, device, Segment(0, encoded.rows, buffers))
            return column
        except OutOfMemory:
            pass
    contents = {part: as_bytes(content) for part, content in encoded.parts.items()}
    try:
        arrays = _host_parts({part: len(content) + PADDING for part, content in contents.items()}, device)
    except HostShortage:
        if can_be_read_again:
            return column
        raise
    for part, content in contents.items():
        arrays[part][: len(content)], arrays[part][len(content) :] = content, 0
    _put_on_host(column, arrays)
    return column


def on_host(column: StoredColumn, pinning: Device | None = None) -> Encoded:
    """Returns it with each part padded, after reading it back from a device if need be."""
    if (arrays := column.arrays) is None:
        with _reading_back:  # Threads that are short of memory all choose the same column.
            arrays = column.arrays or _read_back(column, pinning)
    return Encoded(column.profile, arrays, column.rows)


def _read_back(column: StoredColumn, pinning: Device | None) -> HostParts:
    found = [(device, segment) for device, segment in column.segments.items() if column.is_whole(segment)]
    if not found:
        raise HostShortage("Host memory is short: a column was dropped just before it was needed.")
    device, segment = found[0]
    arrays = _host_parts({part: buffer.size for part, buffer in segment.buffers.items()}, pinning or device)
    with device.guard():
        device.read(*((buffer, buffer.size) for buffer in segment.buffers.values()), into=list(arrays.values()))
    _put_on_host(column, arrays)
    return arrays


def make_room(device: Device, nbytes: int, below: float = math.inf) -> bool:
    """Evicts columns worth less than `below` until so many bytes are free. With such a bound, all or none."""
    memory = device.memory
    if below < math.inf:
        evictable = sum(w.nbytes for column, _, w in _segments_in(memory) if column.worth < below)
        if memory.used - evictable + nbytes > memory.limit:
            return False
    while memory.used + nbytes > memory.limit:
        if not _reclaim(memory):
            return False
    return True


def _new(profile: ColumnProfile, rows: int, can_be_read_again: bool) -> StoredColumn:
    touch([column := StoredColumn(profile, rows, can_be_read_again)])
    with _lock:
        _columns.add(column)
    return column


def _host_parts(sizes: Mapping[Part, int], pinning: Device | None) -> HostParts:
    arrays = HostParts()
    host.charge(arrays, sum(sizes.values()))
    make: Callable[[int], Array] = pinning.host_array if pinning else partial(np.empty, dtype=np.uint8)
    arrays.update({part: make(nbytes) for part, nbytes in sizes.items()})
    return arrays


def _bring(column: StoredColumn, device: Device, start: int, stop: int) -> Segment:
    whole = on_host(column)
    parts = (whole if stop - start == column.rows else sliced(whole, start, stop)).parts
    _detach(column, device)
    buffers = {part: device.restore(as_bytes(array)) for part, array in parts.items()}
    _attach(column, device, segment := Segment(start, stop, buffers))
    return segment


def _put_on_host(column: StoredColumn, arrays: HostParts | None) -> None:
    with _lock:
        column.place(column.segments, arrays)


def _attach(column: StoredColumn, device: Device, segment: Segment) -> None:
    for buffer in segment.buffers.values():
        note_owner(buffer)
    with _lock:
        column.place({**column.segments, device: segment}, column.arrays)
        device.memory.reclaim = partial(_reclaim, weakref.proxy(device.memory))


def _detach(column: StoredColumn, device: Device) -> None:
    with _lock:
        column.place({other: each for other, each in column.segments.items() if other is not device}, column.arrays)


def _idle() -> list[StoredColumn]:
    leased = {column for lease in list(_leases) for column in lease.columns}
    with _lock:
        return [column for column in _columns if column not in leased]


def _segments_in(memory: Memory) -> list[tuple[StoredColumn, Device, Segment]]:
    return [(c, device, segment) for c in _idle() for device, segment in c.segments.items() if device.memory == memory]


def _reclaim(memory: Memory) -> bool:
    for column, device, _ in sorted(_segments_in(memory), key=lambda found: found[0].worth):
        try:
            on_host(column)
        except HostShortage:
            if not column.can_be_read_again:
                continue
        _detach(column, device)
        return True
    return False
