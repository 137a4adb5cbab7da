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
    spread,
    uuid_words,
)
from strom_sqla.backends.postgresql.numerics import parse_numerics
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


class Packing:
    """One column's aggregates. They skip NULLs, so the last says which rows have a value, where some may not."""

    def __init__(self, column: str, sql_type: SqlType, nullable: bool) -> None:
        self._type = sql_type
        self._nullable = nullable
        self._dtype: np.dtype[Any] | None = None
        kind, width = sql_type.kind, sql_type.bits // 8
        if kind in _FIXED:
            self.aggregates = [self._fixed(column, *_FIXED[kind])]
        elif kind is Kind.INTEGER:
            self.aggregates = [self._fixed(column, f"int{width}send", f">i{width}")]
        elif kind is Kind.FLOAT:
            self.aggregates = [self._fixed(column, f"float{width}send", f">f{width}")]
        elif kind is Kind.NUMERIC and sql_type.precision is not None and sql_type.precision <= 18:
            digits = f"(nullif({column}::numeric, 'NaN') * {10 ** (sql_type.scale or 0)}::numeric)::int8"
            digits = f"coalesce({digits}, CASE WHEN {column} IS NOT NULL THEN {_BEYOND_18_DIGITS} END)"
            self.aggregates = [self._fixed(digits, "int8send", ">i8")]
        elif kind is Kind.BYTES:
            self.aggregates = [_joined(f"{column}::bytea"), _joined(f"int4send(length({column}::bytea))")]
        else:  # text holds no zero byte
            self.aggregates = [f"string_agg(textsend({column}::text), decode('00', 'hex'))"]
        if nullable:
            self.aggregates.append(_joined(f"boolsend({column} IS NOT NULL)"))

    @classmethod
    def of_bytes(cls, value: str) -> "Packing":
        """For an int8 that is never NULL, given as SQL for the bytes that send it."""
        packing = cls(value, INT8, nullable=False)
        packing.aggregates = [_joined(value)]
        return packing

    def unpack(self, pieces: Sequence[tuple[int, Sequence[Any]]], collate: Collate | None) -> SourceColumn | Unfit:
        """Each piece is a number of rows, and what the aggregates made of them."""
        sql_type = self._type
        chunks = [self._unpack_piece(rows, fields) for rows, fields in pieces if rows]
        if any(chunk is None for chunk in chunks):
            return Unfit("a value that cannot be read")
        values = pa.chunked_array(chunks, None if chunks else pa.large_binary())
        if sql_type.kind is Kind.ENUM:
            codes = pc.index_in(values, value_set=pa.array(sql_type.labels, pa.large_binary()))
            return SourceColumn(codes) if codes.null_count == values.null_count else Unfit("an unknown label")
        if sql_type.kind is Kind.NUMERIC and self._dtype is None:
            return parse_numerics(values.cast(pa.large_string()), sql_type.scale)
        return SourceColumn(values, scale=sql_type.scale or 0, collate=collate)

    def _fixed(self, value: str, send: str, dtype: str) -> str:
        self._dtype = np.dtype(dtype)
        return _joined(f"{send}({value})")

    def _unpack_piece(self, rows: int, fields: Sequence[Any]) -> pa.Array | None:
        valid: NDArray[np.bool_] | None = np.frombuffer(fields[-1], np.bool_) if self._nullable else None
        present = rows if valid is None else int(np.count_nonzero(valid))
        if present == rows:
            valid = None
        content = b"" if fields[0] is None else fields[0]
        if self._dtype is not None:
            numbers = self._numbers(np.frombuffer(content, self._dtype))
            return array_of(spread(numbers, valid), valid) if len(numbers) == present else None
        data = np.frombuffer(content, np.uint8)
        if self._type.kind is Kind.BYTES:
            lengths = np.frombuffer(b"" if fields[1] is None else fields[1], ">i4").astype(np.int64)
        else:
            lengths = np.diff(np.flatnonzero(data == 0), prepend=-1, append=len(data))[:present] - 1
            data = data[data != 0]
        if len(lengths) != present:
            return None
        offsets = np.concatenate([[0], np.cumsum(spread(lengths, valid))])
        bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
        return pa.Array.from_buffers(pa.large_binary(), rows, [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)])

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
    return f"string_agg({value}, ''::bytea)"
