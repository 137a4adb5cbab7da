"""The ways to read one table as branches of a fetch's statement, and to make sense of the rows that they give."""

import itertools
import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from strom_sqla.backends.changes import Way
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.connection.channel import Channel
from strom_sqla.backends.postgresql.dialect.quoting import identifier, literal
from strom_sqla.backends.postgresql.freshness import SessionState
from strom_sqla.backends.postgresql.load.key_index import Hashes, KeyIndex, hashes_of, read_hashes
from strom_sqla.backends.postgresql.load.packing import NULL_FLAGS, Packing, null_flags
from strom_sqla.backends.postgresql.load.rechecks import identity_bytes
from strom_sqla.backends.postgresql.load.sync_cursors import Moment, SyncCursor, facts_of
from strom_sqla.backends.postgresql.load.tid_sets import Numbering, Numbers, TidSet
from strom_sqla.backends.postgresql.row_security import Policies
from strom_sqla.backends.postgresql.tracking.stream import Stream
from strom_sqla.backends.postgresql.transactions import Transactions
from strom_sqla.backends.snapshot import LoadMemory
from strom_sqla.lru import LruCache
from strom_sqla.plan.catalog import ROW_ID, ColumnKey, Table, with_formulas
from strom_sqla.reasons import Cause

PIECE_PAGES = 2048
POLICIES_CHANGED = Cause.CHANGED_MEANWHILE("The policies of a table changed while it was being read.")
Spans = Sequence[tuple[int, int]]

_readings: LruCache["Reading"] = LruCache(256)


@dataclass(frozen=True, slots=True)
class Source:
    relation: Relation
    by_ranges: bool  # of ctid; otherwise the table is one piece
    lineage: Hashable  # its token, less the snapshot; None if it is uncacheable
    policies: Policies | None = None  # if it is cacheable under row security
    scope: str | None = None  # what their `scope_sql` gave this statement
    stream: Stream | None = None  # if it is published

    @property
    def is_numbered(self) -> bool:
        """Whether its rows are held in the order of their places."""
        return self.by_ranges and self.lineage is not None

    @property
    def is_shareable(self) -> bool:
        """Whether other connections of the role see the same rows in the same snapshot."""
        return self.is_numbered and not self.policies

    @property
    def can_follow(self) -> bool:
        """A policy that reads tables can show or hide a row that has not changed."""
        return self.is_numbered and not (self.policies and self.policies.reads_tables)

    @property
    def has_log(self) -> bool:
        is_working = self.stream is not None and not self.stream.failure if self.relation.key else True
        return self.relation.seal is not None and is_working

    def way_to_follow(self, sync_cursor: object, state: SessionState) -> Way | None:
        if not self.can_follow or not isinstance(sync_cursor, SyncCursor) or sync_cursor.lineage != self.lineage:
            return None
        seen, earlier, seal = Transactions.of(state.snapshot), sync_cursor.moment.transactions, self.relation.seal
        if not state.is_read_committed and not seen.follow(earlier):
            return None
        if not self.relation.key:
            return Way.LOG if sync_cursor.is_logged_until(seal, seen) else Way.SCAN
        backlog = self.stream and self.stream.backlog_for(seal)
        return Way.LOG if backlog and backlog.reaches(self.relation.leaves, earlier.oldest) else Way.SCAN

    def facts(self) -> str:
        """SQL for a `Moment`'s definition and seal."""
        guard = f"{self.policies.scope_sql} = {literal(self.scope or '')}" if self.policies else None
        return facts_of(self.relation, guard)

    def starts(self, pages: int) -> range:
        """The first page of each piece. The last piece has no end."""
        return range(0, max(1, *(member.pages for member in self.relation.members)), pages)

    def conditions(self, pages: int) -> list[str]:
        if not self.by_ranges:
            return ["true"]
        starts = [f"'({page},0)'::tid" for page in self.starts(pages)]
        bounded = [f"ctid >= {start} AND ctid < {end}" for start, end in itertools.pairwise(starts)]
        return [*bounded, f"ctid >= {starts[-1]}"]


class Branch(NamedTuple):
    """A SELECT of one row, which has a count and then fields of type bytea: a note, places, and packed columns."""

    rows: str
    fields: list[str]
    rest: str  # from FROM on


class Piece(NamedTuple):
    """A branch's row, unpacked."""

    rows: int
    note: Any
    places: Numbers
    hashes: Hashes  # of the keys, where the stream names rows by them
    chunks: dict[ColumnKey, pa.Array | None]  # by position


class Reading:
    """The SQL that packs some columns of a table's rows."""

    def __init__(self, table: Table, relation: Relation, positions: Sequence[ColumnKey], has_keys: bool) -> None:
        self.has_keys = has_keys and bool(relation.key)
        self.numbering = Numbering([member.oid for member in relation.members])
        # A child that it gains meanwhile is left out, as it would be from a statement that was already planned.
        only = "" if self.numbering.has_members or relation.sql.startswith("ONLY ") else "ONLY "
        self.stored = self.rows = f"{only}{relation.sql} AS source"
        names = {position: f"source.{identifier(table.column(position).name)}" for position in positions}
        if computed := with_formulas(positions):  # OFFSET keeps the server from evaluating one for each use.
            names |= {key: f"computed.c{number}" for number, key in enumerate(computed)}
            selected = ", ".join(f"{key.formula.sql} AS c{number}" for number, key in enumerate(computed))
            self.rows += f", LATERAL (SELECT {selected} OFFSET 0) AS computed"
        self.packings = {
            at: Packing.of_bytes(identity_bytes(relation)) if at == ROW_ID else Packing(name, table.column(at).type)
            for at, name in names.items()
        }
        nullable = [position for position in positions if position != ROW_ID and position not in relation.never_null]
        self.flagged = [nullable[start : start + NULL_FLAGS] for start in range(0, len(nullable), NULL_FLAGS)]
        self.aggregates = [hashes_of("source", relation.key)] if self.has_keys else []
        self.aggregates += [null_flags([names[position] for position in group]) for group in self.flagged]
        self.aggregates += [text for packing in self.packings.values() for text in packing.aggregates]


class TableScan:
    def __init__(
        self, channel: Channel, table: Table, source: Source, positions: Sequence[ColumnKey], has_keys: bool = False
    ) -> None:
        key = table, source.relation, tuple(positions), has_keys
        self._reading = _readings.get(key) or _readings.put(key, Reading(*key))
        self._channel, self._table, self._source, self._numbering = channel, table, source, self._reading.numbering
        self._received: dict[int, Piece] = {}
        self._order: NDArray[np.intp] | None = None
        self.branches: list[Branch] = []
        self.settings: dict[str, str] = {}  # that the branches need

    def receive(self, branch: int, rows: int, row: Sequence[Any]) -> None:
        """Unpacks a branch's fields. From any thread, and in any order."""
        note, places, *packed = row
        fields, chunks = iter(packed), {}
        valid: dict[ColumnKey, NDArray[np.bool_]] = {}
        hashes = read_hashes(next(fields) if self._reading.has_keys else None)
        if rows > 0:
            for group in self._reading.flagged:
                if (flags := np.frombuffer(next(fields), np.uint8)).any():
                    valid |= {position: flags & (1 << bit) == 0 for bit, position in enumerate(group)}
            for position, packing in self._reading.packings.items():
                chunks[position] = packing.unpack(rows, [next(fields) for _ in packing.aggregates], valid.get(position))
        self._received[branch] = Piece(rows, note, self._numbering.read(places), hashes, chunks)

    def columns(self) -> Iterator[tuple[ColumnKey, SourceColumn | Unfit]]:
        """Comes after `_arrange`. Takes each column from the pieces, which frees it."""
        for position, packing in self._reading.packings.items():
            collation = self._table.column(position).type.collation
            chunks = [piece.chunks.pop(position) for piece in self._pieces if piece.rows]
            order = partial(collate, self._channel, collation) if collation else None
            yield position, packing.column(chunks, self._order, order)

    @property
    def _pieces(self) -> list[Piece]:
        return [self._received[branch] for branch in range(len(self.branches))]

    def _arrange(self) -> Numbers:
        """Puts the rows in the order of their places, which it returns. Those of unknown members are left out."""
        places = np.concatenate([piece.places for piece in self._pieces])
        if len(places) and (places[0] < 0 or (places[1:] < places[:-1]).any()):
            self._order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
            places = places[self._order]
        return places

    def _hashes(self) -> Hashes:
        """Comes after `_arrange`."""
        hashes = np.concatenate([piece.hashes for piece in self._pieces])
        return hashes if self._order is None else hashes[self._order]


class WholeColumns(TableScan):
    def __init__(
        self,
        channel: Channel,
        table: Table,
        source: Source,
        positions: Sequence[ColumnKey],
        is_first: bool,
        pages: int,
        memory: LoadMemory,
    ) -> None:
        """The first fetch of a table makes its sync cursor. A piece has so many pages."""
        self._makes_cursor = is_first and source.is_numbered
        super().__init__(channel, table, source, positions, has_keys=self._makes_cursor)
        self._memory = memory
        self._has_places = self._makes_cursor or (source.is_numbered and self._numbering.has_members)
        fields = [
            "NULL::bytea",
            self._numbering.aggregate if self._has_places else "NULL::bytea",
            *self._reading.aggregates,
        ]
        self.branches = [
            Branch("count(*)", fields, f"FROM {self._reading.rows} WHERE {condition}")
            for condition in source.conditions(pages)
        ]

    def receive(self, branch: int, rows: int, row: Sequence[Any]) -> None:
        super().receive(branch, rows, row)
        for chunk in filter(None, self._received[branch].chunks.values()):
            self._memory.reserve(chunk, chunk.nbytes)

    def outcome(self, moment: Moment) -> tuple[int, SyncCursor | None]:
        """Returns the number of rows, and their sync cursor."""
        if not self._has_places:
            return sum(piece.rows for piece in self._pieces), None
        places = self._arrange()
        if not self._makes_cursor or moment.definition is None:
            return len(places), None
        keys = KeyIndex.of(self._hashes(), places) if self._reading.has_keys else None
        return len(places), SyncCursor(self._source.lineage, moment, TidSet(places), keys)


class RowsBetween(TableScan):
    """Each span is its first place and the one past its last, both of one member."""

    def __init__(
        self, channel: Channel, table: Table, source: Source, positions: Sequence[ColumnKey], spans: Spans
    ) -> None:
        super().__init__(channel, table, source, positions)
        fields = ["NULL::bytea", "NULL::bytea", *self._reading.aggregates]
        for span in spans:
            start, end = (f"'({place >> 16 & 0xFFFFFFFF},{place & 0xFFFF})'::tid" for place in span)
            condition = f"ctid >= {start} AND ctid < {end} AND tableoid = {source.relation.members[span[0] >> 48].oid}"
            self.branches.append(Branch("count(*)", fields, f"FROM {self._reading.rows} WHERE {condition}"))


def collate(channel: Channel, collation: str, values: Sequence[bytes]) -> list[bytes]:
    texts = literal(json.dumps([value.decode() for value in values], ensure_ascii=False))
    [(order,)] = channel.query(
        f"SELECT string_agg(int4send(place::int4), ''::bytea ORDER BY value COLLATE {collation}) "
        f"FROM json_array_elements_text({texts}::json) WITH ORDINALITY AS listed(value, place)"
    )
    return [values[place - 1] for place in np.frombuffer(order or b"", ">i4").tolist()]
