"""Sort keys as words that compare, as unsigned numbers, in their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from strom_sqla.codegen.forms import CType, Value, boolean
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.pipeline.row_sink import copied
from strom_sqla.codegen.pipeline.streams import Row
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.values.comparisons import codes_ascend, in_plain_order, key_of
from strom_sqla.errors import Declined
from strom_sqla.plan.nodes import SortKey

_MOST_KEY_WORDS = 63
_ENTRY_KEY_BITS = 96


class KeyWords:
    """Text is compared through its reference."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.ends: list[int] = []
        self.text = 0
        self.descending_text = 0
        self._used: dict[int, int] = {}  # by word, the bits up to the end of its last field

    @property
    def fit_an_entry(self) -> bool:
        return not self.text and all(64 * word + bits <= _ENTRY_KEY_BITS for word, bits in self._used.items())

    @property
    def digits(self) -> list[tuple[int, int]]:
        """The word and the shift of each byte that a field touches, the least significant first."""
        return [(word, 56 - bits) for word, used in self._used.items() for bits in range(0, used, 8)][::-1]

    def add(self, row: Row, keys: Sequence[SortKey]) -> None:
        parts = [(part, descending) for key in keys for part, descending in _parts(row, key)]
        layout = Layout([part.form for part, _ in parts])
        inverted = [0] * layout.words
        for fields, (part, descending) in zip(layout.fields, parts, strict=True):
            for (field,) in fields:
                self._used[len(self.words) + field.word] = 64 - field.shift
                if part.form.ctype is CType.TEXT:
                    self.text |= 1 << len(self.words) + field.word
                    self.descending_text |= descending << len(self.words) + field.word
                elif descending:
                    inverted[field.word] |= field.mask << field.shift
        words = pack(layout, row.kernel, [part for part, _ in parts])
        self.words += [f"({word}) ^ {mask:#x}UL" if mask else word for word, mask in zip(words, inverted, strict=True)]
        self.ends.append(len(self.words))
        if len(self.words) > _MOST_KEY_WORDS:
            raise Declined(f"The keys of a sort take more than {_MOST_KEY_WORDS * 8} bytes.")


def _parts(row: Row, key: SortKey) -> list[tuple[Value, bool]]:
    """Values that are never NULL, each with whether it descends."""
    kernel, value = row.kernel, row.value(key.expression, "sort_key")
    if value.form.is_text and not codes_ascend(value.form):
        value = in_plain_order(kernel, value)
    if value.form.ctype is CType.TEXT:
        kernel.use_scratch()  # the fixed kernel reads one heap
        value = copied(row, value, "cx")
    parts = [(boolean(value.null), key.nulls_first)] if value.form.nullable else []
    for part in key_of(kernel, value):
        form = replace(part.form, nullable=False)
        parts.append((kernel.value(form, part.unless_null(part.code, form.zero)), key.descending))
    return parts
