"""Finds a group's slot from its keys: by arithmetic where their ranges are small, else in a hash table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from strom_sqla.codegen.buffers import Size, Unit, WorkBuffer
from strom_sqla.codegen.emit.builder import MOST_ROWS
from strom_sqla.codegen.emit.code import Code
from strom_sqla.codegen.emit.kernel import Kernel
from strom_sqla.codegen.forms import Form, Value, counting
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.rows.relations import Reader, packed_readers, row_buffer
from strom_sqla.codegen.values.comparisons import hash_of, key_of
from strom_sqla.codegen.values.conversions import referenced_text

_SLOTS_PER_GROUP = 2
_ALWAYS_DIRECT = 2**16
_DIRECT_SLOTS_PER_GROUP = 8  # past this, clearing and scanning the empty slots costs more than hashing
_DENSE_SLOTS_PER_GROUP = 5  # up to about here, the array is no larger than a hash table
_MOST_DIRECT_SLOTS = 2**30
_MEMORY_PER_DIRECT_SLOT = 128  # bytes, so that a sparser array takes only a share


def _radix(form: Form) -> int:
    return form.span + form.nullable


def pair_keys(kernel: Kernel, slot: str, value: Value) -> list[Value]:
    """Of the table that tells whether a group has had a value before."""
    return [counting(slot, MOST_ROWS - 1), *key_of(kernel, value)]


def word_address(kernel: Kernel, table: WorkBuffer, slot: str, word: int) -> str:
    return f"{kernel.writes(table, 'ulong', 'groups')} + (ulong){slot} * {table.item_bytes // 8} + {word}"


class DirectTable:
    """The slot is the keys read as the digits of one number. NULL is the digit after the greatest value."""

    key_words = 0

    def __init__(self, kernel: Kernel, keys: Sequence[Value]) -> None:
        self._forms = [key.form for key in keys]
        self.slots = prod(map(_radix, self._forms))
        self.size: Size = self.slots
        self.slot = self.slot_of(kernel, keys)
        if keys:
            kernel.code.add(f"if ({self.slot} >= (uint){kernel.word(self.slots)}) continue;  // only after a fault")

    def slot_of(self, kernel: Kernel, keys: Sequence[Value]) -> str:
        slot = "0"
        for key in keys:
            digit = f"(uint)({key.code} - {kernel.word(key.form.low)})"
            if key.form.nullable:
                digit = key.unless_null(digit, f"(uint){kernel.word(key.form.span)}")
            above = "" if slot == "0" else f"{slot} * (uint){kernel.word(_radix(key.form))} + "
            slot = kernel.let("uint", above + digit, "slot")
        return slot

    @staticmethod
    def suits(kernel: Kernel, keys: Sequence[Value], groups: float, is_whole_table: bool) -> bool:
        """Only of a whole table are the groups known well enough to give their array more than a share of memory."""
        if not keys:
            return True
        if not kernel.program.tuning.direct_addressing or not all(key.form.is_narrow for key in keys):
            return False
        room = kernel.program.target.memory // _MEMORY_PER_DIRECT_SLOT
        sparse = min(max(_ALWAYS_DIRECT, groups * _DIRECT_SLOTS_PER_GROUP), room)
        most = min(max(sparse, groups * _DENSE_SLOTS_PER_GROUP * is_whole_table), _MOST_DIRECT_SLOTS)
        return prod(_radix(key.form) for key in keys) <= most

    def complete(self, kernel: Kernel, state_words: int) -> WorkBuffer:
        return row_buffer(self.size, state_words, zeroed=True)

    def claim(self, kernel: Kernel, table: WorkBuffer, word: int) -> str:
        """Sets a word of the slot. Gives whether this row is the one that did."""
        is_new = kernel.variable("bool", "false", "is_new")
        kernel.code.add(f"key_claim({word_address(kernel, table, self.slot, word)}, KEY_PRESENT, &{is_new});")
        return is_new

    def key_readers(self, table: WorkBuffer) -> list[Reader]:
        return [Reader(form, partial(self._read_key, position)) for position, form in enumerate(self._forms)]

    def _read_key(self, position: int, kernel: Kernel, index: str) -> Value:
        form, digit = self._forms[position], index
        if later := self._forms[position + 1 :]:
            digit = f"{digit} / (uint){kernel.word(prod(map(_radix, later)))}"
        if position:
            digit = f"{digit} % (uint){kernel.word(_radix(form))}"
        digit = kernel.let("uint", digit, "digit")
        null = kernel.let("bool", f"{digit} == {kernel.word(form.span)}", "null") if form.nullable else "false"
        return kernel.value(form, f"{digit} + {kernel.word(form.low)}", null)


class HashTable:
    """Open addressing without locks: see `key_claim` in kernels/pipeline.cl. A slot starts with its key's words."""

    def __init__(self, kernel: Kernel, keys: Sequence[Value], groups: float, most_groups: int) -> None:
        most = min(max(most_groups, 1) * 2 * _SLOTS_PER_GROUP, MOST_ROWS)
        self._capacity = kernel.program.capacity(Unit.SLOTS, groups * _SLOTS_PER_GROUP, most)
        self._layout = Layout([key.form for key in keys], spare_top_bit=True)
        self.size: Size = self._capacity
        self.key_words = self._layout.words
        kernel.fills.append(self._capacity)
        self._words = [kernel.let("ulong", f"KEY_PRESENT | {word}", "key") for word in pack(self._layout, kernel, keys)]
        self._keys = keys
        self._mask = f"(uint)({kernel.word(self._capacity)} - 1)"
        self.slot = self.slot_of(kernel, keys)
        self.is_new = kernel.variable("bool", "false", "is_new")
        self._search: Code = kernel.code.place()

    def slot_of(self, kernel: Kernel, keys: Sequence[Value]) -> str:
        """Where the search for them starts."""
        return kernel.variable("uint", f"{hash_of(kernel, list(keys))} & {self._mask}", "slot")

    def complete(self, kernel: Kernel, state_words: int) -> WorkBuffer:
        """Writes the search, now that the size of a slot is known."""
        table = row_buffer(self.size, self.key_words + state_words, zeroed=True)
        slot, code = self.slot, self._search
        with kernel.writing(code), code.block(f"for (uint tries = 0;; tries++, {slot} = ({slot} + 1) & {self._mask})"):
            with code.block(f"if (tries > min({self._mask}, {kernel.program.tuning.probe_limit}U))"):
                kernel.stop_for_room()
            for number, word in enumerate(self._words):
                address = word_address(kernel, table, slot, number)
                held = kernel.let("ulong", f"key_claim({address}, {word}, &{self.is_new})", "held")
                differs = f"{held} != {word}"
                if (position := self._layout.text_words.get(number)) is not None:
                    heaps = self._keys[position].form.heaps
                    theirs, ours = (referenced_text(kernel, heaps, f"({each} ^ KEY_PRESENT)") for each in (held, word))
                    differs += f" && !text_equal({theirs}, {ours})"
                code.add(f"if ({differs}) continue;")
            code.add("break;")
        code.add(f"{kernel.tally(self._capacity.counter)} += {self.is_new};")
        return table

    def key_readers(self, table: WorkBuffer) -> list[Reader]:
        return packed_readers(table, self._layout)
