"""Encodes columns while they are being fetched.

The caller's thread fetches and uploads. Others encode each chunk as it comes, and assemble the columns that are whole.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

from strom_sqla import host
from strom_sqla.backends.columns import Collate, SourceColumn, Unfit
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.types import SqlType
from strom_sqla.reasons import Cause
from strom_sqla.store.encoding import building
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.thresholds import PLAIN, Thresholds
from strom_sqla.store.memory import placement
from strom_sqla.store.version import TableVersion

_COPIES = 3  # of a column in host memory at once: its chunks, the whole, and the one that is kept there
_MOST_ASSEMBLED_AT_ONCE = 4


@dataclass(eq=False)
class _Column:
    """Its memory counts for as long as this object lives."""

    table: Table
    key: ColumnKey
    rows: int = 0
    chunks: list[Future[building.Chunk]] = field(default_factory=list)
    whole: Future[Encoded | Unfit] = field(default_factory=Future)

    @property
    def type(self) -> SqlType:
        return self.table.column(self.key).type

    def encode(self, source: SourceColumn) -> building.Chunk:
        chunk = building.encode_chunk(source, self.type)
        placement.host.reserve(self, _COPIES * building.size_of(chunk))
        return chunk

    def assemble(self, collate: Collate | None, is_settled: bool, thresholds: Thresholds) -> Encoded | Unfit:
        chunks, self.chunks = self.chunks, []
        least = thresholds.for_table(self.rows, len(self.table.columns)) if is_settled else PLAIN
        return building.assemble([chunk.result() for chunk in chunks], self.type, collate, is_settled, least)


def changed_while_read(table: Table) -> Declined:
    return Declined(Cause.CHANGED_MEANWHILE(f"Table {table.name} changed while it was being read."))


def encode_columns(
    pieces: Iterable[tuple[Table, ColumnKey, SourceColumn | Unfit]],
    versions: Mapping[Table, TableVersion],
    thresholds: Thresholds,
) -> Generator[tuple[Table, ColumnKey, Encoded | Unfit], None, None]:
    """Yields each column of these tables once all its rows have come. Raises Overflow where host memory is short."""
    coming: dict[tuple[Table, ColumnKey], _Column] = {}
    assembling: deque[_Column] = deque()
    encoding: deque[tuple[Future[building.Chunk], int]] = deque()
    most_waiting_bytes = max(placement.host.room_in_transit // 8, building.CHUNK_BYTES)

    def finished(most_left: int) -> Iterator[tuple[Table, ColumnKey, Encoded | Unfit]]:
        while assembling and (len(assembling) > most_left or assembling[0].whole.done()):
            column = assembling.popleft()
            yield column.table, column.key, column.whole.result()

    with ExitStack() as stack:
        encoders = ThreadPoolExecutor(host.cores(), "strom-encode")
        assemblers = ThreadPoolExecutor(_MOST_ASSEMBLED_AT_ONCE, "strom-assemble")
        for threads in assemblers, encoders:
            stack.callback(threads.shutdown, cancel_futures=True)
        for table, key, piece in pieces:
            if table not in versions:
                continue
            if isinstance(piece, Unfit):
                yield table, key, piece
                continue
            column, version = coming.setdefault((table, key), _Column(table, key)), versions[table]
            for source in building.cut(piece):
                column.chunks.append(encoders.submit(column.encode, source))
                encoding.append((column.chunks[-1], source.values.nbytes))
                while len(encoding) > 2 * host.cores() or sum(size for _, size in encoding) > most_waiting_bytes:
                    encoding.popleft()[0].result()
            column.rows += len(piece.values)
            if column.rows > version.profile.rows:
                raise changed_while_read(table)
            if column.rows == version.profile.rows:
                if piece.collate:  # It asks the database, which only this thread may do.
                    column.whole.set_result(column.assemble(piece.collate, not version.is_spliced, thresholds))
                else:
                    column.whole = assemblers.submit(column.assemble, None, not version.is_spliced, thresholds)
                assembling.append(coming.pop((table, key)))
            del piece, source, column
            has_room = placement.host.room_in_transit > 4 * most_waiting_bytes
            yield from finished(_MOST_ASSEMBLED_AT_ONCE if has_room else 0)
        yield from finished(0)
    for table, _ in coming:
        raise changed_while_read(table)
