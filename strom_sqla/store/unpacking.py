"""Gives a packed, shared or compressed column its plain form on the device, in which it can follow changes."""

import numpy as np

from strom_sqla.device import Buffer, Device, OutOfMemory
from strom_sqla.plan.statistics import PADDING, ColumnProfile, Encoding, Part
from strom_sqla.store.encoding import strings
from strom_sqla.store.encoding.codec import OnDevice
from strom_sqla.store.runs import fixed_kernel, send

_TILE_ROWS = 4096
_MEASURED_ROWS = 2**22  # at a time, since their lengths pass through host memory


def unpacked(device: Device, column: OnDevice, rows: int) -> OnDevice:
    """Raises OutOfMemory if the plain form is too large."""
    layout, known = column.profile
    if layout.encoding in (Encoding.SHARED, Encoding.COMPRESSED):
        return _expanded(device, column, rows)
    if layout.packing is None:
        return column
    buffers, values = dict(column.buffers), device.memory.allocate_exact(rows * layout.width + PADDING)
    given = buffers[Part.VALUES], buffers.pop(Part.BASES, None), values
    _launch(device, "unpack", rows, [layout.width, *layout.packing], *given)
    return OnDevice(ColumnProfile(layout._replace(packing=None), known), buffers | {Part.VALUES: values})


def _expanded(device: Device, column: OnDevice, rows: int) -> OnDevice:
    layout, known = column.profile
    most_bytes = rows * (known.length + 1)
    if most_bytes > strings.MOST_BYTES:
        raise OutOfMemory("A column has too much text for its plain form.")
    plain = strings.TEXTS.layout(most_bytes, layout.nullable)
    sources = [column.buffers.get(part) for part in (Part.VALUES, Part.BASES, Part.OFFSETS, Part.BYTES, Part.SYMBOLS)]
    offsets, nbytes = device.memory.allocate_exact((rows + 1) * plain.width + PADDING), 0
    words = [layout.width, plain.width, *(layout.packing or (0, 0, 0))]
    for start in range(0, rows, _MEASURED_ROWS):
        count = min(rows - start, _MEASURED_ROWS)
        _launch(device, "expand", count, [start, *words], *sources, lengths := device.allocate(4 * count), None)
        ends = np.full(count + 1, nbytes, f"<u{plain.width}")
        ends[1:] += np.cumsum(device.read((lengths, 4 * count))[0].view(np.uint32), dtype=ends.dtype)
        device.copy(sent := send(device, ends), offsets, ends.nbytes, start * plain.width)
        device.finish()
        sent.release()
        nbytes = int(ends[-1])
    content = device.memory.allocate_exact(nbytes + PADDING)
    _launch(device, "expand", rows, [0, *words], *sources, offsets, content)
    valid = {Part.VALIDITY: column.buffers[Part.VALIDITY]} if layout.nullable else {}
    profile = ColumnProfile(plain, known._replace(shrinkage=1.0))
    return OnDevice(profile, {**valid, Part.OFFSETS: offsets, Part.BYTES: content})


def _launch(device: Device, name: str, rows: int, words: list[int], *buffers: Buffer | None) -> None:
    parameters = send(device, np.array([rows, *words], np.uint64))
    device.launch(fixed_kernel(device, name), -(-rows // _TILE_ROWS), _TILE_ROWS, [parameters, *buffers])
    device.finish()
