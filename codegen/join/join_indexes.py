"""Join tables: each finds, for the probing row, the positions in the build side's source that may match it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from strom_sqla.codegen.buffers import Capacity, Count, Size, WorkBuffer, power_of_two
from strom_sqla.codegen.emit.code import either
from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.forms import Form, Value
from strom_sqla.codegen.pipeline.streams import Row, Stream, Writer
from strom_sqla.codegen.values import numbers
from strom_sqla.codegen.values.comparisons import hash_of, key_of
from strom_sqla.codegen.values.conversions import convert
from strom_sqla.plan.expressions import Column, Expression

_ROWS_PER_BUCKET = 8  # at most, should the estimate of the build side be far too low
# The most bits of a bitmap that are looked at to spare one turn of a sieve.
_GPU_SCANNED_KEYS = 256
_CPU_SCANNED_KEYS = 4096
_FOLDED_WORDS = 4096
_FOLDED_BITS = 32 * _FOLDED_WORDS


@dataclass(frozen=True, slots=True)
class Key:
    probe: Expression
    build: Column
    form: Form  # holds both
    null_matches: bool


@dataclass(frozen=True, slots=True)
class Candidates:
    """`first` is a position plus one, or 0 for none. `after` gives the next from a position, if any can be."""

    first: str
    after: Callable[[str], str] | None = None


class JoinIndex(Protocol):
    def search(self, row: Row) -> Candidates: ...


class AllRows:
    """Every row of a positional build side."""

    def __init__(self, count: Count) -> None:
        self._count = count

    def search(self, row: Row) -> Candidates:
        rows = row.kernel.once(row.kernel.name("build_rows"), "uint", lambda: row.kernel.count(self._count))
        if self._count.most <= 1:
            return Candidates(rows)
        return Candidates(f"({rows} != 0)", lambda entry: f"({entry} + 1 < {rows} ? {entry} + 2 : 0)")


class _Chains:
    """A list of positions for each bucket. Adding to one is a single exchange, and it never fills up."""

    def __init__(self, buckets: Size, rows: Size) -> None:
        self._heads, self._links = WorkBuffer(buckets, 4, zeroed=True), WorkBuffer(rows, 4)

    def add(self, kernel: Kernel, bucket: str) -> None:
        heads, links = kernel.writes(self._heads, "uint", "heads"), kernel.writes(self._links, "uint", "links")
        kernel.code.add(f"{links}[{ROW}] = atomic_xchg({heads} + {bucket}, {ROW} + 1);")

    def of(self, kernel: Kernel, bucket: str, valid: str) -> Candidates:
        heads, links = kernel.reads(self._heads, "uint", "heads"), kernel.reads(self._links, "uint", "links")
        return Candidates(f"{valid} ? {heads}[{bucket}] : 0", lambda entry: f"{links}[{entry}]")


class HashIndex:
    """Chains by the keys' hash. The caller compares the keys."""

    def __init__(self, build: Stream, keys: Sequence[Key]) -> None:
        self._keys, rows = keys, build.source.size
        if isinstance(rows, Capacity):
            self._buckets: Size = rows
        else:
            self._buckets = min(power_of_two(max(2 * build.estimate, rows / _ROWS_PER_BUCKET)), 2**31)
        self._chains = _Chains(self._buckets, rows)

    def _bucket(self, row: Row, sides: Sequence[Expression]) -> tuple[str, str]:
        kernel = row.kernel
        values = [
            convert(kernel, row.value(side, "join_key"), key.form) for side, key in zip(sides, self._keys, strict=True)
        ]
        null = either(*(value.null for value, key in zip(values, self._keys, strict=True) if not key.null_matches))
        hashed = hash_of(kernel, [part for value in values for part in key_of(kernel, value)])
        return kernel.let("uint", f"{hashed} & ({kernel.word(self._buckets)} - 1)", "bucket"), null

    def insert(self, row: Row) -> None:
        bucket, null = self._bucket(row, [key.build for key in self._keys])
        row.kernel.code.add(f"if ({null}) continue;")
        self._chains.add(row.kernel, bucket)

    def search(self, row: Row) -> Candidates:
        bucket, null = self._bucket(row, [key.probe for key in self._keys])
        return self._chains.of(row.kernel, bucket, f"!{null}")


def repays_folding(probe: Stream, build: Stream, key: Key, distinct: float) -> bool:
    """Whether a GPU's sieve should first test a small bitmap in local memory, each of whose bits serves many keys."""
    tuning, reader = probe.program.tuning, probe.stored.get(key.probe) if isinstance(key.probe, Column) else None
    is_scattered = reader is not None and reader.zone_map is None
    is_large = probe.estimate >= tuning.least_folding_rows and build.forms[key.build].span >= tuning.least_folded_span
    return probe.program.on_gpu and is_scattered and is_large and distinct <= _FOLDED_BITS


def _set_bit(kernel: Kernel, buffer: WorkBuffer, position: str) -> None:
    bitmap, pending = kernel.writes(buffer, "uint", "bitmap"), kernel.name("pending_bits")
    kernel.setup.add(f"uint2 {pending} = 0;")
    kernel.code.add(f"bit_set_later({bitmap}, &{pending}, {position});")
    kernel.finish.add(f"bits_flush({bitmap}, {pending});")


class DirectIndex:
    """Addressed by one integer key, so a candidate's key needs no comparing.

    Keys that repeat have chains. Otherwise a bitmap says which keys are there, and is all that has to be cleared; the
    position is in an array beside it, if it is wanted and is not the key itself. Where all rows are there and their
    keys rise, the array has only the first position of each word of the bitmap, from which the bits count on.
    """

    def __init__(self, build: Stream, key: Key, chained: bool, wants_position: bool, is_folded: bool) -> None:
        self.key, self._form = key, build.forms[key.build]
        span, reader = self._form.span, build.stored.get(key.build)
        key_is_position = reader is not None and reader.counts_rows
        self._chains = _Chains(span, build.source.size) if chained else None
        self._rising = reader if reader and reader.ascends and reader.is_unique and not build.drops else None
        positions = span // 32 + 1 if self._rising else span
        self._positions = WorkBuffer(positions, 4) if wants_position and not chained and not key_is_position else None
        complete = key_is_position and not build.drops
        self._bitmap = None if chained or complete else WorkBuffer(span // 32 + 1, 4, zeroed=True)
        self._folded = WorkBuffer(_FOLDED_WORDS, 4, zeroed=True) if is_folded else None

    @property
    def needs_building(self) -> bool:
        return bool(self._chains or self._bitmap or self._folded)

    def _offset(self, kernel: Kernel, value: Value) -> tuple[str, str]:
        value = numbers.rescale(kernel, value, self._form.scale)
        ctype = "uint" if value.form.fits(32) and self._form.fits(32) else "ulong"
        offset = kernel.let(ctype, f"({ctype}){value.code} - ({ctype}){kernel.word(self._form.low)}", "offset")
        return offset, f"(!{value.null} && {offset} < ({ctype}){kernel.word(self._form.span)})"

    def insert(self, row: Row) -> None:
        kernel, code = row.kernel, row.kernel.code
        offset, valid = self._offset(kernel, row.value(self.key.build, "join_key"))
        code.add(f"if (!{valid}) continue;")
        if self._chains is not None:
            self._chains.add(kernel, offset)
        if self._positions is not None:
            positions = kernel.writes(self._positions, "uint", "positions")
            if self._rising:
                before, _ = self._offset(kernel, self._rising.read(kernel, f"({ROW} - ({ROW} != 0))"))
                code.add(f"if ({ROW} == 0 || {before} / 32 != {offset} / 32) {positions}[{offset} / 32] = {ROW};")
            else:
                code.add(f"{positions}[{offset}] = {ROW};")
        if self._folded is not None:
            _set_bit(kernel, self._folded, f"{offset} % {_FOLDED_BITS}")
        if self._bitmap is not None:
            _set_bit(kernel, self._bitmap, offset)

    def search(self, row: Row) -> Candidates:
        kernel = row.kernel
        offset, valid = self._offset(kernel, row.value(self.key.probe, "join_key"))
        if self._chains is not None:
            return self._chains.of(kernel, offset, valid)
        position = offset
        if self._bitmap is not None:
            bitmap = kernel.reads(self._bitmap, "uint", "bitmap")
            valid = f"{valid} && bit_is_set({bitmap}, {offset})"
            if self._positions is not None:
                positions = kernel.reads(self._positions, "uint", "positions")
                position = f"bit_rank({bitmap}, {positions}, {offset})" if self._rising else f"{positions}[{offset}]"
        return Candidates(f"{valid} ? {position} + 1 : 0")

    def skipping(self, probe: Stream) -> Writer | None:
        """Rules out a zone in whose range of keys the bitmap has none."""
        key, bitmap = self.key.probe, self._bitmap
        zone_map = probe.stored[key].zone_map if isinstance(key, Column) else None
        most = _GPU_SCANNED_KEYS if probe.program.on_gpu else _CPU_SCANNED_KEYS
        if not (zone_map and bitmap) or zone_map.form.scale != self._form.scale or 4 * zone_map.span > most:
            return None

        def skip(row: Row) -> None:
            kernel = row.kernel
            with kernel.code.block(f"if ({zone_map.pointer(kernel)})"):
                least, greatest = (zone_map.bound(kernel, row.index, end).code for end in (False, True))
                keys = f"{kernel.reads(bitmap, 'uint', 'bitmap')}, {kernel.word(self._form.low)}"
                wanted = f"{kernel.word(self._form.high)}, {least}, {greatest}, {most}"
                kernel.code.add(f"if (!bits_may_hold({keys}, {wanted})) continue;")

        return skip

    def sift(self, row: Row) -> None:
        """Rules out a row whose key is absent. A row that is out already reads the first entry, which stays cached."""
        kernel = row.kernel
        offset, valid = self._offset(kernel, row.value(self.key.probe, "join_key"))
        kernel.code.add(f"passing &= {valid};")
        if self._folded is not None and kernel.free_local_bytes >= 2 * 4 * _FOLDED_WORDS:
            kernel.local_array("uint", folded := kernel.name("local_bits"), _FOLDED_WORDS)
            source = kernel.reads(self._folded, "uint", "folded")
            kernel.setup.add(f"{kernel.each_in_group('i', _FOLDED_WORDS)} {folded}[i] = {source}[i];")
            kernel.code.add(f"passing &= {folded}[{offset} / 32 % {_FOLDED_WORDS}] >> {offset} % 32 & 1;")
        entry = kernel.let("uint", f"passing ? {offset} : 0", "entry")
        if self._chains is not None:
            kernel.code.add(f"passing &= ({self._chains.of(kernel, entry, 'true').first}) != 0;")
        elif self._bitmap is not None:
            kernel.code.add(f"passing &= bit_is_set({kernel.reads(self._bitmap, 'uint', 'bitmap')}, {entry});")
