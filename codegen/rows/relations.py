"""Rows that a kernel can read by position: a resident table, or what an earlier kernel left."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from strom_sqla.codegen.buffers import Builtin, ColumnBuffer, Count, Size, WorkBuffer
from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.forms import Coding, Form, Value, varying
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.rows import compressed
from strom_sqla.codegen.rows.packing import unpack
from strom_sqla.codegen.rows.stored import UNSIGNED, Parts, load_stored
from strom_sqla.codegen.rows.zone_maps import ZoneMap
from strom_sqla.codegen.values import numbers
from strom_sqla.codegen.values.conversions import stored_text
from strom_sqla.plan.expressions import Column
from strom_sqla.plan.nodes import Scan
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, Encoding, Part, TableProfile
from strom_sqla.plan.types import INT8, Kind

_WIDEST_SPREAD = 0.25  # at which a zone map is worth testing


@dataclass(frozen=True, slots=True)
class Entries:
    """The texts that a column's rows share."""

    count: int
    number: Callable[[Kernel, str], Value]  # of the entry of the row at a position
    text: Callable[[Kernel, str], Value]  # of the entry whose number is the kernel's row, or NULL under a condition


@dataclass(frozen=True, slots=True)
class Reader:
    form: Form
    read: Callable[[Kernel, str], Value]  # at a position
    counts_rows: bool = False  # its value is `form.low` plus the position
    is_plain: bool = False  # reading it is one load, which cannot fail
    zone_map: ZoneMap | None = None  # where rows that are near each other have like values
    matches: Callable[[Kernel, str, compressed.Like], Value] | None = None  # where that costs less than reading it
    entries: Entries | None = None
    ascends: bool = False  # no value is less than the one before
    is_unique: bool = False

    def read_if(self, kernel: Kernel, index: str, condition: str) -> Value:
        """NULL, and no read, unless the condition holds."""
        code, null = kernel.variable(self.form.ctype.value, self.form.zero), kernel.variable("bool", "true", "null")
        with kernel.code.block(f"if ({condition})"):
            value = self.read(kernel, index)
            kernel.code.add(f"{code} = {value.code};", f"{null} = {value.null};")
        return Value(self.form.or_null(), code, null)

    def through(self, position: Callable[[Kernel, str], str]) -> Reader:
        return Reader(self.form, lambda kernel, index: self.read(kernel, position(kernel, index)))


@dataclass(frozen=True, slots=True)
class Relation:
    size: Size
    count: Count | None  # of the positions in use; None for all
    columns: Mapping[Column, Reader]
    tiled: bool = False  # whether its buffers are columns that can be loaded a tile at a time


def table_relation(scan: Scan, profile: TableProfile) -> Relation:
    columns = {
        column: _column_reader(column, profile.columns[position], partial(ColumnBuffer, scan.table, position), profile)
        for column, position in zip(scan.outputs, scan.positions, strict=True)
    }
    count = Count(profile.rows, table=scan.table if profile.may_have_fewer else None)
    return Relation(profile.rows, count, columns, tiled=True)


def _column_reader(column: Column, profile: ColumnProfile, part: Parts, table: TableProfile) -> Reader:
    type, (stored_as, known), encoding = column.type, profile, profile.layout.encoding
    if encoding in (Encoding.TEXT, Encoding.SHARED, Encoding.COMPRESSED):
        return _text_reader(column, stored_as, part, table)
    stored = Form(type, stored_as.nullable, known.minimum, known.maximum, stored_as.scale)
    if stored_as.dictionary is not None:
        coding = Coding(stored_as.dictionary, type.collation, part(Part.OFFSETS), part(Part.BYTES))
        stored = Form(type, stored.nullable, 0, max(len(stored_as.dictionary.values) - 1, 0), coding=coding)
    elif encoding is Encoding.VARYING:
        stored = varying(type, stored.nullable, stored.scale)
    form = varying(type, stored.nullable, stored.scale) if stored_as.scales_vary else stored

    def code(kernel: Kernel, index: str) -> str:
        values = part(Part.VALUES)
        match encoding:
            case Encoding.INTEGER:
                offset = load_stored(kernel, stored_as, part, index) if stored_as.width else "0"
                return f"{offset} + (ulong){kernel.word(stored_as.origin)}"
            case Encoding.CODED:
                return load_stored(kernel, stored_as, part, index)
            case Encoding.FLOAT:
                return kernel.load(values, stored.ctype.value, index)
            case Encoding.VARYING:
                words = kernel.let("long3", f"vload3({index}, {kernel.reads(values, 'long', 'column')})")
                return f"(numeric){{{{{words}.x, {words}.y}}, (int){words}.z}}"
            case _:
                pair = kernel.let("long2", f"{kernel.reads(values, 'long2', 'column')}[{index}]")
                if type.kind is Kind.INTERVAL:
                    return f"(interval){{{pair}.x, (int){pair}.y, (int)({pair}.y >> 32)}}"
                return f"{pair}.x" if stored.is_narrow else f"(numeric){{{{{pair}.x, {pair}.y}}, {stored.scale}}}"

    def read(kernel: Kernel, index: str) -> Value:
        null = _is_null(kernel, stored_as, part, index)
        if stored_as.has_odd_rows:
            kernel.fail_if(f"bit_is_set({kernel.reads(part(Part.ODD), 'uint', 'odd')}, {index})", Fault.CANNOT_HOLD)
        value = kernel.value(stored, code(kernel, index), null)
        if not stored_as.scales_vary:
            return value
        scale = kernel.load(part(Part.SCALES), "uchar", index)
        shown = f"numeric_rescale(cx, {numbers.as_numeric(kernel, value)}, {scale})"
        return numbers.from_numeric(kernel, form, shown, null)

    in_order = encoding is Encoding.INTEGER and known.unique and known.ascending and not stored_as.scales_vary
    is_plain = encoding in (Encoding.INTEGER, Encoding.CODED, Encoding.FLOAT)
    is_plain &= not (stored_as.scales_vary or stored_as.has_odd_rows)
    zone_map = None
    if is_plain and encoding is Encoding.INTEGER and known.spread <= _WIDEST_SPREAD and not table.is_piece:
        zone_map = ZoneMap(part(Part.ZONE_MAP), replace(stored, nullable=False), known.spread * stored.span)
    counts_rows = in_order and stored.span == table.rows and not table.may_have_fewer
    ascends = is_plain and encoding is Encoding.INTEGER and known.ascending
    return Reader(form, read, counts_rows, is_plain, zone_map, ascends=ascends, is_unique=known.unique)


def _text_reader(column: Column, layout: ColumnLayout, part: Parts, table: TableProfile) -> Reader:
    """Of text without a dictionary."""
    is_shared, is_compressed = layout.encoding is Encoding.SHARED, layout.encoding is Encoding.COMPRESSED
    form = Form(column.type, layout.nullable, heaps=(Builtin.SCRATCH if is_compressed else part(Part.BYTES),))

    def stored(kernel: Kernel, number: str) -> str:
        kernel.reads_text_at(number)
        return stored_text(kernel, part(Part.OFFSETS), part(Part.BYTES), number, UNSIGNED[layout.width])

    def number(kernel: Kernel, index: str) -> Value:
        code = kernel.let("uint", load_stored(kernel, layout, part, index), "entry") if is_shared else index
        return Value(Form(INT8, layout.nullable), code, _is_null(kernel, layout, part, index))

    def read(kernel: Kernel, index: str) -> Value:
        kernel.reads_text_at(index)
        code = stored(kernel, (own := number(kernel, index)).code)
        code = compressed.expanded(kernel, part(Part.SYMBOLS), code) if is_compressed else code
        return kernel.value(form, code, own.null)

    def matches(kernel: Kernel, index: str, like: compressed.Like) -> Value:
        null = _is_null(kernel, layout, part, index)
        return compressed.matches(kernel, part(Part.SYMBOLS), stored(kernel, index), null, like)

    def entry(kernel: Kernel, null: str) -> Value:
        return kernel.value(form, Value(form, "", null).unless_null(stored(kernel, ROW), form.zero), null)

    has_all_entries = is_shared and not (table.may_have_fewer or table.is_piece)
    entries = Entries(layout.entries, number, entry) if has_all_entries else None
    return Reader(form, read, matches=matches if is_compressed else None, entries=entries)


def _is_null(kernel: Kernel, layout: ColumnLayout, part: Parts, index: str) -> str:
    if not layout.nullable:
        return "false"
    return kernel.let("bool", f"!bit_is_set({kernel.reads(part(Part.VALIDITY), 'uint', 'valid')}, {index})", "null")


def packed_readers(buffer: WorkBuffer, layout: Layout, first_word: int = 0) -> list[Reader]:
    """Readers for a buffer of rows in which `layout` starts at `first_word`."""

    def read(position: int, kernel: Kernel, index: str) -> Value:
        return unpack(layout, kernel, position, lambda word: row_word(kernel, buffer, index, first_word + word))

    return [Reader(form, partial(read, position)) for position, form in enumerate(layout.forms)]


def row_word(kernel: Kernel, buffer: WorkBuffer, index: str, word: int) -> str:
    return f"{kernel.reads(buffer, 'ulong', 'rows')}[(ulong){index} * {buffer.item_bytes // 8} + {word}]"


def row_buffer(size: Size, words: int, zeroed: bool = False) -> WorkBuffer:
    return WorkBuffer(size, 8 * max(words, 1), zeroed)


def store_row(kernel: Kernel, buffer: WorkBuffer, index: str, words: Sequence[str]) -> None:
    start = f"{kernel.writes(buffer, 'ulong', 'output')} + (ulong){index} * {buffer.item_bytes // 8}"
    if kernel.program.on_gpu and buffer.item_bytes % 16 == len(words) % 2 == 0:  # Only we know that they are aligned.
        start = f"(global ulong2 *)({start})"
        words = [f"(ulong2)((ulong)({a}), (ulong)({b}))" for a, b in zip(words[::2], words[1::2], strict=True)]
    kernel.code.add(*(f"({start})[{number}] = {word};" for number, word in enumerate(words)))


def renamed(relation: Relation, old: Sequence[Column], new: Sequence[Column]) -> Relation:
    return replace(relation, columns={to: relation.columns[of] for of, to in zip(old, new, strict=True)})
