"""The form in which each type leaves DuckDB, and how that becomes a `SourceColumn`."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa

from strom_sqla.backends.columns import (
    WIDE,
    WIDE_INTERVAL,
    SourceColumn,
    array_of,
    raw_values,
    spread,
    uuid_words,
    validity,
)
from strom_sqla.plan.types import Kind, SqlType

_OUT_OF_RANGE = 2**62
_NARROW_TYPES = ("TINYINT", 8), ("SMALLINT", 16), ("INTEGER", 32)
_SIGNED_BY_WIDTH = {1: pa.int8(), 2: pa.int16(), 4: pa.int32(), 8: pa.int64(), 16: WIDE}


def exported(value: str, sql_type: SqlType) -> str:
    """Selects a value in the form that is cheapest to export. None of these can fail."""
    match sql_type.kind:
        case Kind.BOOL:
            return f"{value}::UTINYINT"
        case Kind.TEXT if sql_type.is_opaque:
            return f"{value}::VARCHAR"
        case Kind.ENUM:
            return f"system.main.enum_code({value})"
        case Kind.NUMERIC if sql_type.precision and (scale := sql_type.scale or 0) + sql_type.precision < 18:
            digits = f"system.main.multiply({value}, {10**scale}::DECIMAL({scale + 1}, 0))"
            return f"{digits}::{'INTEGER' if sql_type.precision < 10 else 'BIGINT'}"
        case Kind.UUID:
            return f"system.main.unhex(system.main.replace({value}::VARCHAR, '-', ''))"
        case Kind.INTERVAL:  # Arrow's own form counts nanoseconds, and overflows silently
            return f"system.main.date_part(['year', 'month', 'day', 'hour', 'minute', 'microseconds'], {value})"
        case _:
            return value


def is_wide(sql_type: SqlType) -> bool:
    """Whether `exported` gives it as an integer of eight bytes."""
    if sql_type.kind is Kind.NUMERIC:
        return 10 <= (sql_type.precision or 0) < 18 - (sql_type.scale or 0)
    return sql_type.kind is Kind.INTEGER and sql_type.bits == 64


def narrowed(value: str, sql_type: SqlType, bounds: Iterable[int | Decimal | None]) -> tuple[str, int]:
    """As `exported`, for a wide number, with its bytes. Much of a fetch goes into first touching their memory."""
    largest = max(abs(Fraction(bound or 0)) for bound in bounds) * 10 ** (sql_type.scale or 0)
    casts = ((f"::{name}", bits // 8) for name, bits in _NARROW_TYPES if largest < 2 ** (bits - 1))
    cast, nbytes = next(casts, ("", 8))
    return exported(value, sql_type) + cast, nbytes


def fixed_bytes(sql_type: SqlType) -> int:
    """About how many a row takes as `exported` gives it, apart from a string's content."""
    is_short = sql_type.kind in (Kind.INTEGER, Kind.FLOAT) and sql_type.bits <= 32
    return 4 if is_short or sql_type.kind in (Kind.BOOL, Kind.ENUM, Kind.DATE, Kind.TEXT, Kind.BYTES) else 8


def converted(column: pa.ChunkedArray, sql_type: SqlType) -> SourceColumn:
    if sql_type.kind in (Kind.TEXT, Kind.BYTES) and column.type in (pa.string(), pa.binary()):
        return SourceColumn(column.cast(pa.binary()))
    chunks = [chunk.storage if isinstance(chunk, pa.ExtensionArray) else chunk for chunk in column.chunks]
    chunks = [_convert_chunk(chunk, sql_type.kind) for chunk in chunks if len(chunk)]
    return SourceColumn(pa.chunked_array(chunks, None if chunks else pa.null()), scale=sql_type.scale or 0)


def _convert_chunk(chunk: pa.Array, kind: Kind) -> pa.Array:
    match kind:
        case Kind.TEXT | Kind.BYTES:
            return chunk.cast(pa.binary() if chunk.type in (pa.string(), pa.binary()) else pa.large_binary())
        case Kind.UUID:
            valid, present = validity(chunk), chunk.drop_null().cast(pa.large_binary()).cast(WIDE)
            return array_of(spread(uuid_words(raw_values(present, "V16")), valid), valid)
        case Kind.INTERVAL:
            years, months, days, hours, minutes, microseconds = (raw_values(part, np.int64) for part in chunk.flatten())
            intervals = np.empty(len(chunk), WIDE_INTERVAL)
            intervals["months"], intervals["days"] = 12 * years + months, days
            intervals["microseconds"] = (60 * hours + minutes) * 60_000_000 + microseconds
            return array_of(intervals, validity(chunk))
        case Kind.TIMESTAMP if chunk.type.unit == "ns":
            microseconds, rest = np.divmod(raw_values(chunk, np.int64), 1000)
            return array_of(np.where(rest == 0, microseconds, _OUT_OF_RANGE), validity(chunk))
        case _ if pa.types.is_integer(chunk.type) or pa.types.is_floating(chunk.type):
            return chunk
        case _:
            return chunk.view(_SIGNED_BY_WIDTH[chunk.type.byte_width])
