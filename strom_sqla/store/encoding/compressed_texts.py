"""Text in which each byte is the code of a symbol. Each row can be read, and searched, by itself."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from strom_sqla.device import Buffer, Device
from strom_sqla.plan.statistics import PADDING, ColumnLayout, ColumnProfile, Encoding, Part
from strom_sqla.store.arrays import Array
from strom_sqla.store.encoding import strings, symbols
from strom_sqla.store.encoding.codec import Encoded, Parts
from strom_sqla.store.encoding.strings import TEXTS, TextCodec
from strom_sqla.store.runs import fixed_kernel

_LEAST_LENGTH = 24  # bytes on average. Shorter texts are mostly keys, which are compared and hashed whole.
_MOST_KEPT = 0.55  # of the bytes
_SAMPLE_BYTES = 2**15
_MOST_SAMPLED_OF_A_ROW = 512
_BATCH_BYTES = 64 << 20
_BATCHES_IN_MEMORY = 16
_TILE_ROWS = 1024


class CompressedCodec(TextCodec):
    """It is cut as plain text is."""

    def pack(self, layout: ColumnLayout, values: pa.Array, present: Array | None) -> Parts:
        """Escapes every byte, which needs no device."""
        plain = super().pack(layout._replace(width=8), values, present)
        codes = np.full((len(plain[Part.BYTES]), 2), symbols.ESCAPE, np.uint8)
        codes[:, 1] = plain[Part.BYTES]
        strings.require_room(codes.size, layout.width)
        offsets = (2 * plain[Part.OFFSETS]).astype(f"<u{layout.width}")
        return {Part.OFFSETS: offsets, Part.BYTES: codes.ravel(), Part.SYMBOLS: symbols.as_words([])}


COMPRESSED = CompressedCodec()


def compressed(encoded: Encoded, device: Device, least_bytes: float) -> Encoded:
    """Returns it compressed, if it is a text of so many bytes for which that pays. The device does the work."""
    layout, known = encoded.profile
    if layout.encoding is not Encoding.TEXT or known.length < _LEAST_LENGTH:
        return encoded
    if encoded.rows * known.length < least_bytes:
        return encoded
    chosen, trial = symbols.choose(_sample(encoded, 0)), _sample(encoded, 1)
    if symbols.compressed_size(trial, chosen) > _MOST_KEPT * sum(map(len, trial)):
        return encoded
    words = symbols.as_words(chosen)
    tables = device.upload(words), device.upload(symbols.search_chains(chosen))
    pieces = [_compressed_batch(device, each, *tables) for each in _batches(encoded, device)]
    nbytes, plain_bytes = sum(len(codes) for _, codes in pieces), len(encoded.parts[Part.BYTES])
    if nbytes >= plain_bytes:
        return encoded
    layout = TEXTS.layout(nbytes, layout.nullable)._replace(encoding=Encoding.COMPRESSED)
    profile = ColumnProfile(layout, known._replace(shrinkage=nbytes / plain_bytes))
    parts = [
        {Part.OFFSETS: offsets.astype(f"<u{layout.width}", copy=False), Part.BYTES: codes} for offsets, codes in pieces
    ]
    whole = TEXTS.concatenate([Encoded(profile, each, len(each[Part.OFFSETS]) - 1) for each in parts])
    return Encoded(profile, {**encoded.parts, **whole, Part.SYMBOLS: words}, encoded.rows)


def _sample(encoded: Encoded, seed: int) -> list[bytes]:
    offsets, content = TEXTS.offsets(encoded), encoded.parts[Part.BYTES]
    count = _SAMPLE_BYTES // min(encoded.profile.statistics.length, _MOST_SAMPLED_OF_A_ROW)
    rows = np.random.default_rng(seed).integers(encoded.rows, size=count).tolist()
    return [content[offsets[row] : offsets[row + 1]][:_MOST_SAMPLED_OF_A_ROW].tobytes() for row in rows]


def _batches(encoded: Encoded, device: Device) -> Iterator[tuple[Array, Array]]:
    """Yields offsets and bytes."""
    offsets, start = TEXTS.offsets(encoded), 0
    most_bytes = min(_BATCH_BYTES, device.memory.limit // _BATCHES_IN_MEMORY)
    while start < encoded.rows:
        ahead = offsets[start : start + most_bytes // _LEAST_LENGTH + 2]
        end = ahead.dtype.type(min(int(ahead[0]) + most_bytes, int(ahead[-1])))
        own = ahead[: max(int(ahead.searchsorted(end, "right")), 2)]
        yield (own - own[0]).astype(np.uint32), encoded.parts[Part.BYTES][own[0] : own[-1]]
        start += len(own) - 1


def _compressed_batch(device: Device, batch: tuple[Array, Array], words: Buffer, chains: Buffer) -> tuple[Array, Array]:
    """One launch measures the rows, and another writes them."""
    kernel, rows = fixed_kernel(device, "compress"), len(batch[0]) - 1
    given = [
        device.upload(np.array([rows], np.int64)),
        *(device.upload(each, PADDING) for each in batch),
        words,
        chains,
    ]
    sizes = device.memory.allocate_exact(4 * rows)
    device.launch(kernel, -(-rows // _TILE_ROWS), _TILE_ROWS, [*given, sizes, None])
    offsets = np.zeros(rows + 1, np.uint32)
    np.cumsum(device.read((sizes, 4 * rows))[0].view(np.uint32), out=offsets[1:])
    codes = np.empty(int(offsets[-1]) + PADDING, np.uint8)
    starts, target = device.upload(offsets), device.memory.allocate_exact(len(codes))
    device.launch(kernel, -(-rows // _TILE_ROWS), _TILE_ROWS, [*given, starts, target])
    device.read((target, len(codes)), into=[codes])
    return offsets, codes[: offsets[-1]]
