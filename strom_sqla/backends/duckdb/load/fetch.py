"""Reads whole columns out of DuckDB as Arrow arrays."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import accumulate, islice, repeat, takewhile
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
from strom_sqla.backends.duckdb.catalog import StoredTable
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.dialect.quoting import identifier
from strom_sqla.backends.duckdb.files import FileSource, Signature
from strom_sqla.backends.snapshot import MOST_INPUT_ROWS, ComputationFailed, Input
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ROW_ID, ColumnKey, Table, with_formulas
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.reasons import Cause

ROW_NUMBER = "row_number() OVER ()"  # the identity of rows that have no rowid
BLOCK_BITS = 17  # of a rowid, which number the rows within a block
_BATCH_ROWS, _BATCH_BYTES = 2**20, 12 << 20
_SAMPLED_ROWS = 2048
_OUT_OF_RANGE = 2**62
_NARROW_TYPES = ("TINYINT", 8), ("SMALLINT", 16), ("INTEGER", 32)
_SIGNED_BY_WIDTH = {1: pa.int8(), 2: pa.int16(), 4: pa.int32(), 8: pa.int64(), 16: WIDE}


def count_rows(watched: WatchedConnection, table: Table) -> int:
    return int(watched.ask(f"SELECT system.main.count_star() FROM {source_of(table).sql}")[0][0])


def stream_columns(
    watched: WatchedConnection,
    table: Table,
    positions: Sequence[ColumnKey],
    keeps_order: bool,
    condition: str = "true",
    limit: str = "",
    narrows: bool = False,
) -> Iterator[tuple[ColumnKey, SourceColumn]]:
    """Yields each column in pieces, at least one. `keeps_order` says that a plain scan gives the rows in order.

    That is the order of their rowid, or of their file and their place in it. `narrows` spends one more scan of each
    wide number on its range.
    """
    source = source_of(table)
    require_identity(table, keeps_order)
    identity = "source.rowid" if has_rowid(table) else ROW_NUMBER
    order = "" if keeps_order else " ORDER BY source.rowid ASC"
    # One column can be encoded while the next is fetched, but a CSV file would be parsed again for each.
    is_parsed = isinstance(source, FileSource) and "parquet" not in source.sql.lower()
    for group in [positions] if is_parsed and positions else [[position] for position in positions]:
        types = [table.column(at).type for at in group]
        values = ", ".join(f"{identity if at == ROW_ID else _value(table, at)} AS c{n}" for n, at in enumerate(group))
        rows = f"(SELECT {values} FROM {source.sql} AS source WHERE {condition}{order}{limit})"
        tries = {number for number, at in enumerate(group) if with_formulas([at])}
        selected = [_exported(f"c{n}" + ".value" * (n in tries), sql_type) for n, sql_type in enumerate(types)]
        if narrows and not tries:
            selected = [_narrowed(watched, rows, *each) for each in zip(selected, types, strict=True)]
        query = f"SELECT {', '.join([*selected, *(f'c{number} IS NULL' for number in tries)])} FROM {rows}"
        for piece in _batches(watched, query, _batch_rows(watched, query, types)):
            if any(pc.any(failed).as_py() for failed in piece.columns[len(group) :]):
                raise ComputationFailed
            yield from zip(group, map(_convert, piece.columns, types), strict=True)


def read_input(watched: WatchedConnection, table: Table, sql: str, positions: Sequence[ColumnKey]) -> Input:
    names = ", ".join(f"c{at}" for at in range(len(table.columns)))
    selected = ", ".join([*(_exported(f"c{at}", table.column(at).type) for at in positions), "true"])
    query = f"SELECT {selected} FROM ({sql}) AS source({names}) LIMIT {MOST_INPUT_ROWS + 1}"
    rows = pa.concat_tables(_batches(watched, query, _BATCH_ROWS))
    return len(rows), {at: _convert(rows.column(n), table.column(at).type) for n, at in enumerate(positions)}


def tried(sql: str) -> str:
    """A struct with the expression's `value`, or NULL where it fails."""
    return f"TRY(system.main.struct_pack(value := {sql}))"


def read_columns(*arguments: Any, **keywords: Any) -> dict[ColumnKey, SourceColumn]:
    """As `stream_columns`, but returns each column in one piece."""
    pieces: defaultdict[ColumnKey, list[SourceColumn]] = defaultdict(list)
    for key, piece in stream_columns(*arguments, **keywords):
        pieces[key].append(piece)
    return {
        key: replace(
            first, values=pa.chunked_array([c for p in (first, *rest) for c in p.values.chunks], first.values.type)
        )
        for key, (first, *rest) in pieces.items()
    }


def _batch_rows(watched: WatchedConnection, query: str, types: Sequence[SqlType]) -> int:
    """Goes by the first rows' strings."""
    names = [f"c{at}" for at in range(len(types))]
    sizes = {Kind.TEXT: "system.main.strlen({})", Kind.BYTES: "system.main.octet_length({})"}
    means = [
        f"system.main.avg({sizes[t.kind].format(name)})"
        for name, t in zip(names, types, strict=True)
        if t.kind in sizes
    ]
    sample = f"SELECT {', '.join(means)} FROM (FROM ({query}) LIMIT {_SAMPLED_ROWS}) AS sample({', '.join(names)})"
    row_bytes = 8 * len(types) + (sum(filter(None, watched.ask(sample)[0])) if means else 0)
    return max(min(_BATCH_ROWS, int(_BATCH_BYTES // row_bytes)), 1)


def _batches(watched: WatchedConnection, query: str, rows: int) -> Iterator[pa.Table]:
    with watched.count(lambda: watched.raw.sql(query).to_arrow_reader(rows)) as reader:
        batches = takewhile(lambda batch: batch is not None, map(watched.read_batch, repeat(reader)))
        yield pa.Table.from_batches(islice(batches, 1), reader.schema)
        yield from (pa.Table.from_batches([batch]) for batch in batches if len(batch))


class RowidBlocks(NamedTuple):
    """Where to start reading for any row of a table, since an offset has to be counted from the start of a scan."""

    rowids: list[int]  # the first of each block that has rows
    starts: list[int]  # the rows before each


def rowid_blocks(watched: WatchedConnection, table: Table) -> RowidBlocks | None:
    if not has_rowid(table):
        return None
    found = watched.ask(
        f"SELECT system.main.min(rowid), system.main.count_star() FROM {source_of(table).sql} "
        f'GROUP BY system.main.">>"(rowid, {BLOCK_BITS}) ORDER BY 1 ASC'
    )
    return RowidBlocks([rowid for rowid, _ in found], list(accumulate((rows for _, rows in found[:-1]), initial=0)))


def read_rows(
    watched: WatchedConnection,
    table: Table,
    positions: Sequence[ColumnKey],
    keeps_order: bool,
    rows: range,
    blocks: RowidBlocks | None = None,
) -> dict[ColumnKey, SourceColumn]:
    condition, offset = "true", rows.start
    if blocks and blocks.rowids:
        first, after = bisect_right(blocks.starts, rows.start) - 1, bisect_left(blocks.starts, rows.stop)
        condition, offset = f"source.rowid >= {blocks.rowids[first]}", rows.start - blocks.starts[first]
        if after < len(blocks.rowids):
            condition += f" AND source.rowid < {blocks.rowids[after]}"
    return read_columns(watched, table, positions, keeps_order, condition, f" LIMIT {len(rows)} OFFSET {offset}")


@contextmanager
def read_elsewhere(
    table: Table, signature: Signature, changed_settings: Mapping[str, str], positions: Sequence[ColumnKey], rows: range
) -> Iterator[dict[ColumnKey, SourceColumn]]:
    """Reads files in another process. Another machine numbers devices in its own way, so those are not compared."""

    def require_same_files(watched: WatchedConnection) -> None:
        assert isinstance(table.identity, FileSource)
        signatures = table.identity.signature(watched), signature
        ours, theirs = ([(path, file[1:]) for path, file in each] for each in signatures)
        if ours != theirs:
            raise Declined("A worker does not see the same files.")

    try:
        with closing(WatchedConnection(duckdb.connect(), exclusive=True)) as watched:
            require_same_files(watched)
            settings.adopt(watched.ask, changed_settings)
            columns = read_rows(watched, table, positions, True, rows)
            require_same_files(watched)
    except duckdb.Error as error:
        raise Declined(f"A worker could not read the files: {type(error).__name__}.") from None
    yield columns


def has_rowid(table: Table) -> bool:
    return isinstance(table.identity, StoredTable) and all(column.name.lower() != "rowid" for column in table.columns)


def require_identity(table: Table, keeps_order: bool) -> None:
    if not keeps_order and not has_rowid(table):
        raise Declined(Cause.SETTING(f"Without preserve_insertion_order, the rows of {table.name} have no identity."))


def source_of(table: Table) -> StoredTable | FileSource:
    assert isinstance(table.identity, StoredTable | FileSource)
    return table.identity


def _value(table: Table, key: ColumnKey) -> str:
    return f"source.{identifier(table.columns[key].name)}" if isinstance(key, int) else tried(key.formula.sql)


def _exported(value: str, sql_type: SqlType) -> str:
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


def _narrowed(watched: WatchedConnection, rows: str, value: str, sql_type: SqlType) -> str:
    """Most of a fetch goes into first touching the memory for its values, so they come in as few bytes as hold them."""
    is_wide = 32 < sql_type.bits <= 64 if sql_type.kind is Kind.INTEGER else value.endswith("::BIGINT")
    if not is_wide:
        return value
    [bounds] = watched.ask(f"SELECT system.main.min({value}), system.main.max({value}) FROM {rows}")
    largest = max(abs(bound or 0) for bound in bounds)
    return next((f"{value}::{name}" for name, bits in _NARROW_TYPES if largest < 2 ** (bits - 1)), value)


def _convert(column: pa.ChunkedArray, sql_type: SqlType) -> SourceColumn:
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
