"""Turns the words of a result into Python values, a column at a time.

All that depends only on the layout is settled once for a plan, and no loop over rows runs in the interpreter where
numpy, Arrow or `map` can run it.
"""

from __future__ import annotations

import decimal
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from operator import mul
from typing import Any, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from strom_sqla.codegen.buffers import TEXT_LENGTH_BITS
from strom_sqla.codegen.forms import CType, Form
from strom_sqla.codegen.layout import Field, bias
from strom_sqla.plan.statistics import Dictionary
from strom_sqla.plan.types import Interval, Kind

Words: TypeAlias = NDArray[np.uint64]
Integers: TypeAlias = NDArray[np.int64]
# Given all the fields, each a row of the array, and the text. Gives the values of one column.
Reader: TypeAlias = Callable[[Integers, bytes], list[Any]]

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FEW_TEXTS = 400  # Up to about here, a slice for each takes less time than Arrow's calls.
_ENTRIES_PER_ROW = 16  # A dictionary with more is not decoded whole.
_decoded: WeakKeyDictionary[Dictionary, dict[tuple[Kind, int], NDArray[np.object_]]] = WeakKeyDictionary()


class Decoder:
    """For some or all of a layout's values."""

    def __init__(self, forms: Sequence[Form], parts: Sequence[Sequence[tuple[Field, ...]]]) -> None:
        self.forms, self.parts = forms, parts
        fields: list[tuple[int, int, int, int]] = []
        self._readers: list[Reader] = []
        for form, its_parts in zip(forms, parts, strict=True):
            at = len(fields)
            read = _reader(form, 0 if form.nullable else at)
            self._readers.append(partial(_or_null, at, len(its_parts), read) if form.nullable else read)
            for number, (field,) in enumerate(its_parts):
                fields.append((field.word, field.shift, field.mask, first_bias(form) * (number == form.nullable)))
        words, self._shifts, self._masks, self._biases = np.array(fields, np.uint64).reshape(-1, 4).T[:, :, None].copy()
        self._words = words[:, 0].astype(np.intp)

    def by_value(self, rows: Words) -> Iterator[tuple[Form, Integers]]:
        """Each value's form, with a row of the array for each of its fields."""
        fields, start = self.fields(rows), 0
        for form, parts in zip(self.forms, self.parts, strict=True):
            yield form, fields[start : (start := start + len(parts))]

    def fields(self, rows: Words) -> Integers:
        """A row of the array for each field."""
        fields = rows.T.take(self._words, 0)
        fields >>= self._shifts
        fields &= self._masks
        fields -= self._biases
        signed: Integers = fields.view(np.int64)
        return signed

    def columns(self, rows: Words, text: bytes) -> list[list[Any]]:
        fields = self.fields(rows)
        return [read(fields, text) for read in self._readers]


def first_bias(form: Form) -> int:
    """What the layout adds to a value's first field."""
    return bias(form) if form.is_narrow else 2**63 if form.ctype is CType.NUMERIC else 0


def padded_length(form: Form) -> int:
    return (form.type.length or 0) if form.type.padded else 0


def _or_null(at: int, count: int, read: Reader, fields: Integers, text: bytes) -> list[Any]:
    nulls, parts = fields[at], fields[at + 1 : at + count]
    if not len(nulls.nonzero()[0]):
        return read(parts, text)
    values, is_present = np.full(len(nulls), None, object), nulls == 0
    values[is_present] = np.fromiter(present := read(parts.compress(is_present, 1), text), object, len(present))
    return cast("list[Any]", values.tolist())


def _reader(form: Form, at: int) -> Reader:
    def viewed(dtype: str) -> Reader:
        known = np.dtype(dtype)
        return lambda fields, _: fields[at].view(known).tolist()

    if form.coding is not None:
        dictionary = form.coding.dictionary
        return lambda fields, _: _coded_texts(form, dictionary, fields[at])
    match form.type.kind:
        case Kind.TEXT | Kind.BYTES:
            return lambda fields, text: _referenced_texts(form, fields[at], text)
        case Kind.BOOL:
            return lambda fields, _: fields[at].astype(bool).tolist()
        case Kind.FLOAT if form.type.bits == 32:
            return lambda fields, _: fields[at].astype(np.uint32).view(np.float32).tolist()
        case Kind.FLOAT:
            return viewed("float64")
        case Kind.DATE:
            return viewed("datetime64[D]")
        case Kind.TIMESTAMP:
            return viewed("datetime64[us]")
        case Kind.TIMESTAMPTZ:
            return _mapped(_EPOCH.__add__, viewed("timedelta64[us]"))
        case Kind.TIME:
            return _mapped(datetime.time, viewed("datetime64[us]"))
        case Kind.INTERVAL:
            return lambda fields, _: list(
                map(Interval, *fields[at : at + 2].astype(np.int32).tolist(), fields[at + 2].tolist())
            )
    integers: Reader = (lambda fields, _: fields[at].tolist()) if form.is_narrow else partial(_wide_integers, at)
    match form.type.kind:
        case Kind.NUMERIC if form.varying:
            return lambda fields, text: list(map(_EXACT.scaleb, integers(fields, text), (-fields[at + 2]).tolist()))
        case Kind.NUMERIC:
            return partial(_decimals, integers, _EXACT.scaleb(1, -form.scale))
        case Kind.ENUM:
            return _mapped(form.type.labels.__getitem__, integers)
        case Kind.UUID:
            return _mapped(lambda number: uuid.UUID(int=number + 2**127), integers)
    return integers


def _mapped(convert: Callable[[Any], Any], read: Reader) -> Reader:
    return lambda fields, text: list(map(convert, read(fields, text)))


def _decimals(digits: Reader, unit: decimal.Decimal, fields: Integers, text: bytes) -> list[Any]:
    """The operator takes a third less time than the context's method, and a seventh of what Arrow does."""
    with decimal.localcontext(_EXACT):
        return list(map(mul, repeat(unit), digits(fields, text)))


def _wide_integers(at: int, fields: Integers, _: bytes) -> list[Any]:
    """Sums are wide because they might be, and seldom are."""
    highs, lows = fields[at], fields[at + 1]
    if highs.tobytes() == (lows >> 63).tobytes():
        narrow: list[int] = lows.tolist()
        return narrow
    return [high << 64 | low & 0xFFFF_FFFF_FFFF_FFFF for high, low in zip(highs.tolist(), lows.tolist(), strict=True)]


def _coded_texts(form: Form, dictionary: Dictionary, codes: Integers) -> list[Any]:
    by_type, key = _decoded.setdefault(dictionary, {}), (form.type.kind, padded_length(form))
    if (texts := by_type.get(key)) is None:
        if len(dictionary.values) > len(codes) * _ENTRIES_PER_ROW:
            return _texts(form, [dictionary.values[code] for code in codes.tolist()])
        texts = by_type[key] = np.fromiter(_texts(form, dictionary.values), object, len(dictionary.values))
    return cast("list[Any]", texts.take(codes).tolist())


def referenced_texts(references: Integers, text: bytes) -> pa.Array:
    """The texts do not overlap, so with the gaps between them they make an array to take from."""
    ordered, places = np.unique(references, return_inverse=True)
    offsets = np.repeat(ordered >> TEXT_LENGTH_BITS, 2)
    offsets[1::2] += ordered & 2**TEXT_LENGTH_BITS - 1
    buffers = [None, pa.py_buffer(np.append(offsets, len(text))), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets), buffers).take(2 * places)


def _referenced_texts(form: Form, references: Integers, text: bytes) -> list[Any]:
    if len(references) <= _FEW_TEXTS:
        starts = references >> TEXT_LENGTH_BITS
        ends = starts + (references & 2**TEXT_LENGTH_BITS - 1)
        return _texts(form, list(map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))))
    array = referenced_texts(references, text)
    if form.type.kind is Kind.BYTES or form.type.padded:
        return _texts(form, array.to_numpy(zero_copy_only=False).tolist())
    return cast("list[Any]", array.view(pa.large_string()).to_numpy(zero_copy_only=False).tolist())


def _texts(form: Form, values: Sequence[bytes]) -> list[Any]:
    if form.type.kind is Kind.BYTES:
        return list(values)
    texts = map(bytes.decode, values)
    return list(map(str.ljust, texts, repeat(length)) if (length := padded_length(form)) else texts)
