"""Reads whole columns out of DuckDB as Arrow arrays."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, repeat, takewhile
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla import host
from strom_sqla.backends.columns import SourceColumn
from strom_sqla.backends.duckdb.catalog import StoredTable
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.dialect.quoting import identifier
from strom_sqla.backends.duckdb.files import FileSource, Signature
from strom_sqla.backends.duckdb.load.exporting import converted, exported, fixed_bytes, is_wide, narrowed
from strom_sqla.backends.snapshot import MOST_INPUT_ROWS, ComputationFailed, Input
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ROW_ID, ColumnKey, Table, with_formulas
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.reasons import Cause

ROW_NUMBER = "row_number() OVER ()"  # the identity of rows that have no rowid
BLOCK_BITS = 17  # of a rowid, which number the rows within a block
_BATCH_ROWS, _BATCH_BYTES = 2**20, 12 << 20
_SAMPLED_ROWS = 2048
_SLAB_ROWS_PER_CORE = 2**20
_SLABS_IN_ROOM, _UNCUT_SLABS_IN_ROOM = 16, 6
_FIRST_UNCOMMITTED_ROWID = 2**54  # or about twice that
LEAST_NARROWED_ROWS = 2**20


class Whole(NamedTuple):
    """Says that all of a table's rows are read."""

    rows: int
    room: int  # bytes of host memory


def count_rows(watched: WatchedConnection, table: Table) -> int:
    return int(watched.ask(f"SELECT system.main.count_star() FROM {source_of(table).sql}")[0][0])


def stream_columns(
    watched: WatchedConnection,
    table: Table,
    positions: Sequence[ColumnKey],
    keeps_order: bool,
    condition: str = "true",
    limit: str = "",
    whole: Whole | None = None,
) -> Iterator[tuple[ColumnKey, SourceColumn]]:
    """Yields each column in pieces, at least one. `keeps_order` says that a plain scan gives the rows in order.

    That is the order of their rowid, or of their file and their place in it.
    """
    source = source_of(table)
    require_identity(table, keeps_order)
    identity = "source.rowid" if has_rowid(table) else ROW_NUMBER
    order = "" if keeps_order else " ORDER BY source.rowid ASC"
    slabs = whole and _Slabs(watched, table, whole)
    # One column can be encoded while the next is fetched, but a CSV file would be parsed again for each.
    for group in [positions] if _is_parsed(table) and positions else [[position] for position in positions]:
        types = [table.column(at).type for at in group]
        values = ", ".join(f"{identity if at == ROW_ID else _value(table, at)} AS c{n}" for n, at in enumerate(group))
        tries = {number for number, at in enumerate(group) if with_formulas([at])}
        names = [f"c{n}" + ".value" * (n in tries) for n in range(len(group))]
        exports = [_selected(watched, table, at, name, whole) for at, name in zip(group, names, strict=True)]
        selected = [sql for sql, _ in exports] + [f"c{number} IS NULL" for number in tries]
        rows = f"SELECT {', '.join(selected)} FROM (SELECT {values} FROM {source.sql} AS source WHERE "
        query = _Query(rows, f"{order}{limit})")
        row_bytes = sum(nbytes for _, nbytes in exports) + _string_bytes(watched, query.where(condition), types)
        for piece in slabs.read(query, row_bytes) if slabs else _batches(watched, query.where(condition), row_bytes):
            if any(pc.any(failed).as_py() for failed in piece.columns[len(group) :]):
                raise ComputationFailed
            yield from zip(group, map(converted, piece.columns, types), strict=True)
            del piece


def _is_parsed(table: Table) -> bool:
    return isinstance(source := source_of(table), FileSource) and "parquet" not in source.sql.lower()


def _selected(
    watched: WatchedConnection, table: Table, key: ColumnKey, value: str, whole: Whole | None
) -> tuple[str, int]:
    """Also gives its `fixed_bytes`."""
    source, sql_type = source_of(table), table.column(key).type
    has_bounds = isinstance(key, int) and not _is_parsed(table)
    if not (has_bounds and whole and whole.rows >= LEAST_NARROWED_ROWS and is_wide(sql_type)):
        return exported(value, sql_type), fixed_bytes(sql_type)
    own = _value(table, key)  # DuckDB mostly answers from its statistics.
    [bounds] = watched.ask(f"SELECT system.main.min({own}), system.main.max({own}) FROM {source.sql} AS source")
    return narrowed(value, sql_type, bounds)


class _Query(NamedTuple):
    before: str
    after: str

    def where(self, condition: str) -> str:
        return f"{self.before}{condition}{self.after}"


@dataclass
class _Slabs:
    """DuckDB makes a whole result on all its threads. A stream passes through one, which the others keep waking.

    Files are not cut, since DuckDB would read a Parquet file's whole footer for each slab.
    """

    watched: WatchedConnection
    table: Table
    whole: Whole

    def read(self, query: _Query, row_bytes: int) -> Iterator[pa.Table]:
        share = _SLABS_IN_ROOM if has_rowid(self.table) else _UNCUT_SLABS_IN_ROOM
        most_rows = max(max(self.whole.room // share, _BATCH_BYTES) // row_bytes, 1)
        if has_rowid(self.table):
            most_rows = min(most_rows, _SLAB_ROWS_PER_CORE * host.cores())
        if self.whole.rows <= most_rows:
            yield self._slab(query.where("true"))
        elif has_rowid(self.table):
            for start in (starts := range(0, self._committed_end, most_rows)):
                slab = query.where(f"source.rowid >= {start} AND source.rowid < {start + starts.step}")
                yield from filter(len, [self._slab(slab)])
            uncommitted = query.where(f"source.rowid >= {_FIRST_UNCOMMITTED_ROWID}")
            yield from filter(len, _batches(self.watched, uncommitted, row_bytes))
        else:
            yield from _batches(self.watched, query.where("true"), row_bytes)

    @cached_property
    def _committed_end(self) -> int:
        rows = f"{source_of(self.table).sql} WHERE rowid < {_FIRST_UNCOMMITTED_ROWID}"
        return int(self.watched.ask(f"SELECT system.main.max(rowid) FROM {rows}")[0][0] or 0) + 1

    def _slab(self, query: str) -> pa.Table:
        return self.watched.count(lambda: self.watched.raw.sql(query).to_arrow_table(_BATCH_ROWS))


def read_input(watched: WatchedConnection, table: Table, sql: str, positions: Sequence[ColumnKey]) -> Input:
    names = ", ".join(f"c{at}" for at in range(len(table.columns)))
    selected = ", ".join([*(exported(f"c{at}", table.column(at).type) for at in positions), "true"])
    query = f"SELECT {selected} FROM ({sql}) AS source({names}) LIMIT {MOST_INPUT_ROWS + 1}"
    rows = pa.concat_tables(_batches(watched, query, 1))
    return len(rows), {at: converted(rows.column(n), table.column(at).type) for n, at in enumerate(positions)}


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


def _string_bytes(watched: WatchedConnection, query: str, types: Sequence[SqlType]) -> int:
    """Of a row, going by the first ones."""
    names = [f"c{at}" for at in range(len(types))]
    sizes = {Kind.TEXT: "system.main.strlen({})", Kind.BYTES: "system.main.octet_length({})"}
    means = [
        f"system.main.avg({sizes[t.kind].format(name)})"
        for name, t in zip(names, types, strict=True)
        if t.kind in sizes
    ]
    sample = f"SELECT {', '.join(means)} FROM (FROM ({query}) LIMIT {_SAMPLED_ROWS}) AS sample({', '.join(names)})"
    return int(sum(filter(None, watched.ask(sample)[0]))) if means else 0


def _batches(watched: WatchedConnection, query: str, row_bytes: int) -> Iterator[pa.Table]:
    rows = max(min(_BATCH_ROWS, _BATCH_BYTES // row_bytes), 1)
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
