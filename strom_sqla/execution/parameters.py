"""Fills the parameter buffer: each launch's block of words, and then the texts and lists that those point to."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from strom_sqla.codegen import program as p
from strom_sqla.codegen.buffers import PARAMETER_HEAP, TEXT_LENGTH_BITS, TEXT_OFFSET_BITS, Capacity, Count, FirstRow
from strom_sqla.errors import Declined
from strom_sqla.execution.rankings import NO_RANKS, Ranks
from strom_sqla.plan.expressions import Constant, Parameter
from strom_sqla.plan.statistics import LONGEST_TEXT
from strom_sqla.plan.types import Datum, Interval, Kind

Verdicts = Mapping[tuple[int, int], bool]  # the database's, by a condition's number and a row's identity

_WORD = 2**64 - 1
_NOT_INTEGERS = (Kind.FLOAT, Kind.INTERVAL, Kind.TEXT, Kind.BYTES)
_put = struct.Struct("<Q").pack_into


class ParameterLayout:
    """A program's words, split into those that never change, those that its tables settle, and those of each run."""

    def __init__(self, words: Sequence[p.Word]) -> None:
        self._fixed = struct.pack(f"<{len(words)}Q", *(w & _WORD if isinstance(w, int) else 0 for w in words))
        self._sizes = [(at, word) for at, word in enumerate(words) if isinstance(word, Capacity)]
        self._counts = [(at, word) for at, word in enumerate(words) if isinstance(word, Count | FirstRow)]
        self._integers: list[tuple[int, int, int]] = []  # each with its Parameter's index and its shift
        self._literals: list[tuple[int, p.Given]] = []
        for at, word in enumerate(words):
            match word:
                case p.LiteralWord(Parameter(index, type), half) if type.kind not in _NOT_INTEGERS:
                    self._integers.append((at, index, 64 * half))
                case _ if isinstance(word, p.Given):
                    self._literals.append((at, word))
        self._flags = [at for at, word in enumerate(words) if isinstance(word, p.Resuming)]

    def for_tables(self, rows: Callable[[Count | FirstRow], int]) -> bytes:
        words = bytearray(self._fixed)
        for at, count in self._counts:
            _put(words, 8 * at, rows(count))
        return bytes(words)

    def fill(
        self,
        settled: bytes,
        sizes: Mapping[Capacity, int],
        values: Sequence[Any],
        verdicts: Verdicts,
        ranks: Mapping[str, Ranks],
        resumed: p.Launch | None,
    ) -> bytes:
        """Completes what `for_tables` gave."""
        words = bytearray(settled)
        for at, capacity in self._sizes:
            _put(words, 8 * at, sizes[capacity])
        for at, index, shift in self._integers:
            _put(words, 8 * at, values[index] >> shift & _WORD)
        if resumed is not None:
            _put(words, 8 * min(at for at in self._flags if at >= resumed.block), 1)
        if self._literals:
            tail = _Tail(len(words) // 8, values, verdicts, ranks)
            for at, word in self._literals:
                _put(words, 8 * at, tail.word(word) & _WORD)
            words += tail.bytes
        return bytes(words)


class _Tail:
    def __init__(self, start: int, values: Sequence[Datum], verdicts: Verdicts, ranks: Mapping[str, Ranks]) -> None:
        self._ranks = ranks
        self.bytes = bytearray()
        self._start = start
        self._values = values
        self._verdicts = verdicts

    def word(self, word: p.Given) -> int:
        match word:
            case p.LiteralWord(literal, half):
                return self._bits(self._value(literal)) >> 64 * half
            case p.DictionaryCode(dictionary, literal):
                return dictionary.codes.get(self._text(literal), -1)
            case p.CodeSet(dictionary, literals):
                codes = {dictionary.codes.get(self._text(literal), -1) for literal in literals} - {-1}
                bits, size = sum(1 << code for code in codes), len(dictionary.values)
                return bits if size <= 64 else self._append(bits.to_bytes(size // 8 + 1, "little"))
            case p.SortedList():
                return self._list(self._sorted(word))
            case p.Ranking():
                return self._append(self._ranks.get(word.collation, NO_RANKS).packed)
            case p.Judged(condition, verdict):
                judged = self._verdicts.items()
                return self._list(sorted(row for (number, row), v in judged if number == condition and v == verdict))

    def _list(self, items: Sequence[int]) -> int:
        return self._append(struct.pack(f"<{len(items) + 1}q", len(items), *items))

    def _value(self, literal: p.Literal) -> Datum:
        return literal.value if isinstance(literal, Constant) else self._values[literal.index]

    def _text(self, literal: p.Literal) -> bytes:
        value = self._value(literal)
        assert isinstance(value, bytes)
        return value

    def _bits(self, value: Datum) -> int:
        match value:
            case int():
                return value
            case float():
                return int.from_bytes(struct.pack("<d", value), "little")
            case Interval(months, days, microseconds):
                return int.from_bytes(struct.pack("<qii", microseconds, days, months), "little")
        assert isinstance(value, bytes)
        if len(value) > LONGEST_TEXT:
            raise Declined(f"A text literal is longer than {LONGEST_TEXT} bytes.")
        place = PARAMETER_HEAP << TEXT_OFFSET_BITS | self._append(value) * 8
        return place << TEXT_LENGTH_BITS | len(value)

    def _sorted(self, word: p.SortedList) -> list[int]:
        """Leaves out the numbers that no 64-bit integer at the list's scale can equal."""
        if isinstance(self._value(word.literals[0]), bytes):
            return [self._bits(text) for text in sorted({self._text(literal) for literal in word.literals})]
        items = set()
        for literal in word.literals:
            number, rest = divmod(self._bits(self._value(literal)) * 10**word.scale, 10 ** (literal.type.scale or 0))
            if not rest and -(2**63) <= number < 2**63:
                items.add(number)
        return sorted(items)

    def _append(self, data: bytes) -> int:
        """Returns the word at which the data starts."""
        start = self._start + len(self.bytes) // 8
        self.bytes += data + bytes(8 - len(data) % 8)
        return start
