"""Copies runs of an older buffer's items, and of added ones, into a new buffer on the device, or appends in place."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from strom_sqla.backends.changes import Edits
from strom_sqla.codegen.target import Schedule
from strom_sqla.device import Buffer, Device, Kernel
from strom_sqla.device.memory.transfers import as_bytes
from strom_sqla.plan.statistics import PADDING
from strom_sqla.store.arrays import Array

BITS = 0  # the width of a bitmap's items
_TILE_SLOTS = 4096
_APPENDED_AT_ONCE, _APPENDED_TILE_BYTES = 16, 4096  # as in kernels/append.cl
_APPEND = struct.Struct("<5q")
_SPARE_SHARE = 16  # A buffer gets one part in so many more, to be appended to.
_GROUP_SIZES = {Schedule.CPU: 1, Schedule.GPU: 256}


class Runs(NamedTuple):
    """In the order of the new buffer."""

    sources: Array  # among the old items, or among the added ones
    lengths: Array
    is_added: Array
    extends: bool = False  # The first run is all the old items, and the others are added.

    @classmethod
    def after(cls, edits: Edits, rows: int) -> "Runs":
        """Of the rows that a table of `rows` has after the edits."""
        sources, lengths = np.empty((2, 2 * len(edits.at) + 1), np.int64)
        sources[::2] = np.append(0, edits.at + edits.dropped)
        lengths[::2] = np.append(edits.at, rows) - sources[::2]
        sources[1::2], lengths[1::2] = np.cumsum(edits.added) - edits.added, edits.added
        [filled] = lengths.nonzero()
        extends = bool(rows and (edits.at == rows).all())
        return cls(sources[filled], lengths[filled], filled % 2 == 1, extends)

    @classmethod
    def of_old(cls, sources: Array, lengths: Array) -> "Runs":
        return cls(sources, lengths, np.zeros(len(sources), np.bool_))

    @property
    def items(self) -> int:
        return int(self.lengths.sum())

    @property
    def keeps_order(self) -> bool:
        """Whether the old items stay in their order, and all added ones follow them."""
        return bool(
            (np.diff(self.sources[~self.is_added]) > 0).all() and (np.diff(self.is_added.view("i1")) >= 0).all()
        )


class _Extensible(Buffer):
    """The start of a larger buffer. What is appended lies past the rows of all who read this one."""

    __slots__ = ("_is_last", "memory")

    def __init__(self, memory: Buffer, size: int) -> None:
        super().__init__(memory.handle, size, memory)
        self.memory, self._is_last = memory, [True]

    def extended(self, size: int) -> "_Extensible | None":
        """Only one caller gets the room."""
        with suppress(IndexError):
            if size <= self.memory.size and self._is_last.pop():
                return _Extensible(self.memory, size)
        return None


class Items(NamedTuple):
    buffer: Buffer | None
    width: int


def fixed_kernel(device: Device, name: str) -> Kernel:
    """Waits for its build."""
    return device.programs.request("", (name,), True, _GROUP_SIZES[device.traits.schedule]).kernel()


def send(device: Device, content: Array) -> Buffer:
    """Puts something on the device that only the next launch needs."""
    buffer = device.allocate(content.nbytes)
    device.write(buffer, content)
    return buffer


class Appends:
    """Extends buffers in place. One launch serves many, so what `add` returns is whole only after `flush`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._waiting: list[tuple[Buffer, int, bytes, bool]] = []
        self._in_use: list[object] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, old: Buffer | None, content: bytes, shares_byte: bool = False) -> Buffer | None:
        """Returns None if there is no room."""
        if not isinstance(old, _Extensible):
            return None
        at = old.size - PADDING - shares_byte
        if new := old.extended(at + len(content) + PADDING):
            self._waiting.append((new, at, content, shares_byte))
        return new

    def add_flags(self, old: Buffer | None, rows: int, flags: Array) -> Buffer | None:
        """To a bitmap of so many rows."""
        content = np.packbits(np.concatenate([np.zeros(rows % 8, np.bool_), flags]), bitorder="little")
        return self.add(old, content.tobytes(), rows % 8 > 0)

    def flush(self) -> None:
        """Queues the launches."""
        while batch := self._waiting[:_APPENDED_AT_ONCE]:
            heads, source, most = [], len(batch) * _APPEND.size, 0
            for _, at, content, shares_byte in batch:
                heads.append(_APPEND.pack(at, source, len(content), len(content) + PADDING, shares_byte))
                source, most = source + len(content), max(most, len(content) + PADDING)
            sent = send(self._device, np.frombuffer(b"".join([*heads, *(each[2] for each in batch)]), np.uint8))
            buffers = [sent, *(each[0] for each in batch), *[None] * (_APPENDED_AT_ONCE - len(batch))]
            self._in_use.append(buffers)
            groups = len(batch) * -(-most // _APPENDED_TILE_BYTES)
            self._device.launch(fixed_kernel(self._device, "append"), groups, len(batch), buffers)
            del self._waiting[: len(batch)]

    def finish(self) -> None:
        """Waits for what has been flushed."""
        if self._in_use:
            self._device.finish()
            self._in_use.clear()


def size_of(buffer: Buffer) -> int | None:
    """Returns the bytes of its items, if `splice` or `Appends` has made it."""
    return buffer.size - PADDING if isinstance(buffer, _Extensible) else None


def splice(
    device: Device,
    runs: Runs,
    old: Items,
    added: Array | None,
    width: int,
    addends: Array | int = 0,
    translation: Array | None = None,
    valid: Buffer | None = None,
) -> Buffer:
    """Each item gains its run's addend, and an old one is first looked up in `translation`. NULLs stay 0.

    For bitmaps, `added` has a byte for each item, and a missing `old.buffer` has all bits set.
    """
    items = runs.items
    slots = items + PADDING // width if width else -(-items // 8) + PADDING
    table = np.zeros((len(runs.sources) + 1, 4), np.int64)
    table[1:, 0] = np.cumsum(runs.lengths)
    table[:-1, 1], table[:-1, 2], table[:-1, 3] = runs.sources, addends, runs.is_added
    size = slots * (width or 1)
    target = _Extensible(device.allocate(size + size // _SPARE_SHARE), size)
    head = [items, slots, old.width, 0 if added is None else added.itemsize, width, len(runs.sources)]
    buffers = [
        send(device, np.concatenate([as_bytes(each) for each in (np.array(head), table, added) if each is not None])),
        old.buffer,
        None if translation is None else send(device, translation),
        valid,
        target,
    ]
    kernel = fixed_kernel(device, "splice")
    device.launch(kernel, -(-slots // _TILE_SLOTS), _TILE_SLOTS, buffers)
    device.finish()
    return target


def gather(device: Device, runs: Runs, old: Items) -> Array:
    """Brings runs of old items to the host, as uint64."""
    [content] = device.read((splice(device, runs, old, None, 8), 8 * runs.items))
    return content.view(np.uint64)
