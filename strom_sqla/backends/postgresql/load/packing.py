"""For each type: the SQL that packs a column's values end to end on the server, and the way to unpack them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from strom_sqla.backends.columns import (
    WIDE_INTERVAL,
    Collate,
    SourceColumn,
    Unfit,
    array_of,
    raw_values,
    spread,
    uuid_words,
)
from strom_sqla.backends.postgresql.load.numerics import parse_numerics
from strom_sqla.plan.types import DAY_MICROSECONDS, INT8, Kind, SqlType

_EPOCH_DAYS = 10_957  # from 1970 to 2000, where PostgreSQL counts from
_SENT_INTERVAL = np.dtype([("microseconds", ">i8"), ("days", ">i4"), ("months", ">i4")])
_FIXED = {
    Kind.BOOL: ("boolsend", "u1"),
    Kind.DATE: ("date_send", ">i4"),
    Kind.TIME: ("time_send", ">i8"),
    Kind.TIMESTAMP: ("timestamp_send", ">i8"),
    Kind.TIMESTAMPTZ: ("timestamptz_send", ">i8"),
    Kind.UUID: ("uuid_send", "V16"),
    Kind.INTERVAL: ("interval_send", "V16"),
}
_BEYOND_18_DIGITS = 2**63 - 1
_ZERO = "decode('00', 'hex')"
_BYTES = pa.large_binary()
_FEW_BYTES = 1000  # Python splits fewer in the time that NumPy and Arrow take to begin.
NULL_FLAGS = 8  # columns that share a byte


def null_flags(columns: Sequence[str]) -> str:
    """An aggregate with a byte for each row, whose bits say which of these columns are NULL."""
    bits = " + ".join(f"CASE WHEN {column} IS NULL THEN {1 << bit} ELSE 0 END" for bit, column in enumerate(columns))
    has_any = " OR ".join(f"{column} IS NULL" for column in columns)
    return _joined(f"CASE WHEN {has_any} THEN set_byte({_ZERO}, 0, {bits}) ELSE {_ZERO} END")


class Packing:
    """One column's aggregates. They skip NULLs."""

    def __init__(self, column: str, sql_type: SqlType) -> None:
        self._type = sql_type
        self._dtype: np.dtype[Any] | None = None
        kind, width = sql_type.kind, sql_type.bits // 8
        self._separator = b"," if kind is Kind.NUMERIC else b"\0"
        self._is_short_numeric = kind is Kind.NUMERIC and sql_type.precision is not None and sql_type.precision <= 18
        if kind in _FIXED:
            self.aggregates = [self._fixed(column, *_FIXED[kind])]
        elif kind is Kind.INTEGER:
            self.aggregates = [self._fixed(column, f"int{width}send", f">i{width}")]
        elif kind is Kind.FLOAT:
            self.aggregates = [self._fixed(column, f"float{width}send", f">f{width}")]
        elif kind is Kind.BYTES:
            self.aggregates = [_joined(f"{column}::bytea"), _joined(f"int4send(length({column}::bytea))")]
        elif kind is Kind.NUMERIC:  # The server prints a numeric in half the time that it takes to scale it.
            self.aggregates = [f"textsend(string_agg({column}::text, ','))"]
        else:  # text holds no zero byte
            self.aggregates = [f"string_agg(textsend({column}::text), {_ZERO})"]

    @classmethod
    def of_bytes(cls, value: str) -> "Packing":
        """For an int8, given as SQL for the bytes that send it."""
        packing = cls(value, INT8)
        packing.aggregates = [_joined(value)]
        return packing

    def unpack(self, rows: int, fields: Sequence[Any], valid: NDArray[np.bool_] | None) -> pa.Array | None:
        """From what the aggregates made of some rows. None if a value cannot be read."""
        present = rows if valid is None else int(np.count_nonzero(valid))
        if present == rows:
            valid = None
        content = b"" if fields[0] is None else fields[0]
        if self._dtype is not None or self._is_short_numeric:
            numbers = (
                self._digits(content) if self._dtype is None else self._numbers(np.frombuffer(content, self._dtype))
            )
            return array_of(spread(numbers, valid), valid) if len(numbers) == present else None
        if self._type.kind is Kind.BYTES:
            lengths = np.frombuffer(b"" if fields[1] is None else fields[1], ">i4").astype(np.int64)
        elif valid is None and fields[0] is not None and len(content) < _FEW_BYTES:
            texts = bytes(content).split(self._separator)
            return pa.array(texts, _BYTES) if len(texts) == rows else None
        else:
            content, lengths = _split(content, self._separator)
            lengths = lengths[: 0 if fields[0] is None else None]
        return _strings(content, lengths, valid) if len(lengths) == present else None

    def column(
        self, chunks: Sequence[pa.Array | None], order: NDArray[np.intp] | None, collate: Collate | None
    ) -> SourceColumn | Unfit:
        """Puts together what was unpacked, and takes its rows in the given order."""
        sql_type = self._type
        if any(chunk is None for chunk in chunks):
            return Unfit("a value that cannot be read")
        values = pa.chunked_array(chunks or [self.unpack(0, [None, None], None)])
        if order is not None:
            values = values.take(order)
        if sql_type.kind is Kind.ENUM:
            codes = pc.index_in(values, value_set=pa.array(sql_type.labels, _BYTES))
            return SourceColumn(codes) if codes.null_count == values.null_count else Unfit("an unknown label")
        if sql_type.kind is Kind.NUMERIC and not self._is_short_numeric:
            return parse_numerics(values.cast(pa.large_string()), sql_type.scale)
        return SourceColumn(values, scale=sql_type.scale or 0, collate=collate)

    def _fixed(self, value: str, send: str, dtype: str) -> str:
        self._dtype = np.dtype(dtype)
        return _joined(f"{send}({value})")

    def _digits(self, content: Any) -> NDArray[Any]:
        """Every value is printed with the type's own scale, so without its point it is the number to store."""
        if not len(content):
            return np.empty(0, np.int64)
        texts = bytes(content).translate(None, b".").replace(b"NaN", b"%d" % _BEYOND_18_DIGITS)
        if len(texts) < _FEW_BYTES:
            return np.array([*map(int, texts.split(b","))], np.int64)
        return raw_values(_strings(*_split(texts, b","), None).cast(pa.int64()), np.int64)

    def _numbers(self, sent: NDArray[Any]) -> NDArray[Any]:
        match self._type.kind:
            case Kind.UUID:
                return uuid_words(sent)
            case Kind.INTERVAL:
                intervals = sent.view(_SENT_INTERVAL).astype(WIDE_INTERVAL)
                # Since version 17 an interval can be infinite, which is sent as the most months there can be.
                finite: NDArray[Any] = intervals[np.abs(intervals["months"].astype(np.int64)) < 2**31 - 1]
                return finite
            case Kind.DATE:
                return sent.astype(np.int64) + _EPOCH_DAYS
            case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
                # Infinity is the greatest number, and must stay out of range instead of wrapping around.
                return np.minimum(sent.astype(np.int64), 2**62) + _EPOCH_DAYS * DAY_MICROSECONDS
            case _:
                return sent.astype(sent.dtype.newbyteorder("<"))


def _joined(value: str) -> str:
    return f"string_agg({value}, NULL)"


def _split(content: Any, separator: bytes) -> tuple[bytes, NDArray[np.int64]]:
    """The bytes without the separators, and the length of each part."""
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord(separator))
    return bytes(content).translate(None, separator), np.diff(ends, prepend=-1, append=len(content)) - 1


def _strings(content: Any, lengths: NDArray[np.int64], valid: NDArray[np.bool_] | None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(spread(lengths, valid))])
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, buffers)
