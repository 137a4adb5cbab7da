"""Takes a range of a column's rows, or all of them in another order, as they are encoded."""

from collections.abc import Mapping

import numpy as np

from strom_sqla.device import Buffer
from strom_sqla.device.transfers import as_bytes
from strom_sqla.plan.statistics import ColumnProfile, Encoding, Part
from strom_sqla.store.chunks import Array, Encoded
from strom_sqla.store.strings import parts_of, strings_of
from strom_sqla.store.version import PADDING, Window

BITMAPS = (Part.VALIDITY, Part.ODD)


def bits_per_row(profile: ColumnProfile, part: Part) -> int:
    """0 for a part that does not go by rows."""
    if part is Part.OFFSETS:
        return 8 * profile.width * (profile.encoding is Encoding.TEXT)
    return 1 if part in BITMAPS else {Part.VALUES: 8 * profile.width, Part.SCALES: 8, Part.BYTES: 0}[part]


def flags(bitmap: Array, start: int, stop: int) -> Array:
    return np.unpackbits(bitmap[start // 8 : -(-stop // 8)], bitorder="little")[start % 8 :][: stop - start]


def sliced(
    profile: ColumnProfile,
    arrays: Mapping[Part, Array],
    start: int,
    stop: int,
    padding: int = PADDING,
    padded: bool = True,
) -> dict[Part, Array]:
    """From bytes. They are not copied, but for the offsets of texts and a bitmap that starts within a byte."""
    parts = {}
    for part, array in arrays.items():
        if bits := bits_per_row(profile, part):
            parts[part] = array[start * bits // 8 : -(-stop * bits // 8) + padding]
        else:
            parts[part] = array[: len(array) - PADDING * padded + padding]
        if bits == 1 and start % 8:
            parts[part] = np.append(np.packbits(flags(array, start, stop), bitorder="little"), np.zeros(padding, "u1"))
    if profile.encoding is Encoding.TEXT:
        width = profile.width
        offsets = arrays[Part.OFFSETS][width * start : width * (stop + 1)].view(f"<u{width}")
        rebased = np.zeros(len(offsets) + padding // width, offsets.dtype)
        np.subtract(offsets, offsets[0], out=rebased[: len(offsets)])
        parts[Part.OFFSETS] = as_bytes(rebased)
        parts[Part.BYTES] = arrays[Part.BYTES][int(offsets[0]) : int(offsets[-1]) + padding]
    return parts


def within(profile: ColumnProfile, window: Window, start: int) -> dict[Part, Buffer]:
    """The window's buffers from an aligned row on."""
    rows = start - window.start
    return {part: buffer.rest(rows * bits_per_row(profile, part) // 8) for part, buffer in window.buffers.items()}


def reordered(encoded: Encoded, order: Array) -> Encoded:
    profile, parts = encoded.profile, dict(encoded.parts)
    for part, array in encoded.parts.items():
        if part in BITMAPS:
            parts[part] = np.packbits(flags(array, 0, len(order))[order], bitorder="little")
        elif part in (Part.VALUES, Part.SCALES):
            width = bits_per_row(profile, part) // 8
            parts[part] = as_bytes(array).view(f"u{width}" if width <= 8 else f"V{width}").take(order)
    if profile.encoding is Encoding.TEXT:
        parts |= parts_of(strings_of(parts, len(order), profile.width).take(order), profile.width)
    return Encoded(profile, parts)
