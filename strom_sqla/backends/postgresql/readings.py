"""The ways to read one table as branches of a fetch's statement, and to make sense of the rows that they give."""

import itertools
import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from strom_sqla.backends.changes import Change
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql import marks
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.channel import Channel
from strom_sqla.backends.postgresql.marks import Mark
from strom_sqla.backends.postgresql.packing import Packing
from strom_sqla.backends.postgresql.quoting import identifier, literal
from strom_sqla.backends.postgresql.rechecks import identity_bytes
from strom_sqla.plan.catalog import IDENTITY, Table

PIECE_PAGES = 2048


@dataclass(frozen=True, slots=True)
class Source:
    relation: Relation
    by_ranges: bool  # of ctid; otherwise the table is one piece
    lineage: Hashable  # its label, less the snapshot; None if it is private

    @property
    def has_places(self) -> bool:
        return len(self.relation.members) == 1

    @property
    def starts(self) -> range:
        """The first page of each piece. The last piece has no end."""
        return range(0, max(1, *(member.pages for member in self.relation.members)), PIECE_PAGES)

    def conditions(self) -> list[str]:
        if not self.by_ranges:
            return ["true"]
        starts = [f"'({page},0)'::tid" for page in self.starts]
        bounded = [f"ctid >= {start} AND ctid < {end}" for start, end in itertools.pairwise(starts)]
        return [*bounded, f"ctid >= {starts[-1]}"]


class Branch(NamedTuple):
    """A SELECT of one row, which has a count and then fields of type bytea."""

    rows: str
    fields: list[str]
    rest: str  # from FROM on


class Piece(NamedTuple):
    """A branch's row."""

    rows: int
    fields: list[Any]


class _Columns:
    def __init__(self, channel: Channel, table: Table, source: Source, positions: Sequence[int]) -> None:
        self._channel = channel
        self._table = table
        self._source = source
        self._packings = {position: _packing(table, source.relation, position) for position in positions}
        self._aggregates = [text for packing in self._packings.values() for text in packing.aggregates]
        self.branches: list[Branch] = []
        self.pieces: list[Piece] = []  # one for each branch, once the statement has run

    def unpack(self) -> Iterator[tuple[int, SourceColumn | Unfit]]:
        """Takes each column's fields from the front of the pieces, which frees them."""
        for position, packing in self._packings.items():
            collation = self._table.column(position).type.collation
            own = [(rows, [fields.pop(0) for _ in packing.aggregates]) for rows, fields in self.pieces]
            yield position, packing.unpack(own, partial(_collate, self._channel, collation) if collation else None)


class WholeColumns(_Columns):
    def __init__(
        self, channel: Channel, table: Table, source: Source, positions: Sequence[int], is_first: bool
    ) -> None:
        """The first fetch of a table is the one that marks it."""
        super().__init__(channel, table, source, positions)
        self._marks = is_first and source.by_ranges and source.lineage is not None
        fields = [marks.PLACES] * (self._marks and source.has_places) + self._aggregates
        self.branches = [
            Branch("count(*)", fields, f"FROM {source.relation.sql} AS source WHERE {condition}")
            for condition in source.conditions()
        ]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def mark(self, definition: str | None, snapshot: str) -> Mark | None:
        """Comes before `unpack`."""
        places = None
        if self._marks and self._source.has_places:
            places = marks.read_places([piece.fields.pop(0) for piece in self.pieces])
        if not self._marks or definition is None:
            return None
        return Mark(self._source.lineage, definition, snapshot, self.rows, places)


class RecentRows(_Columns):
    """Scans a held table for rows that may be new. Lists the others only in the pieces that have lost some."""

    def __init__(self, channel: Channel, table: Table, source: Source, positions: Sequence[int], mark: Mark) -> None:
        super().__init__(channel, table, source, positions if mark.places is not None else ())
        self._positions = positions
        self._mark = mark
        rows, is_recent = f"{source.relation.sql} AS source", mark.is_recent
        if mark.places is None:
            self.branches = [
                Branch(f"count(*) FILTER (WHERE {is_recent})", ["int8send(count(*))"], f"FROM {rows} WHERE {condition}")
                for condition in source.conditions()
            ]
            return
        self._edges = [*np.searchsorted(mark.places, [page << 16 for page in source.starts]).tolist(), mark.rows]
        named = ", ".join(f"{text} AS f{number}" for number, text in enumerate(self._aggregates))
        for condition, (start, end) in zip(source.conditions(), itertools.pairwise(self._edges), strict=True):
            survivors = (
                f"CASE WHEN scanned.rows - added.rows <> {end - start} THEN "
                f"(SELECT coalesce({marks.PLACES}, '') FROM {rows} WHERE {condition} AND NOT {is_recent}) END"
            )
            rest = (
                f"FROM (SELECT count(*) AS rows, array_agg(ctid) FILTER (WHERE {is_recent}) AS recent "
                f"FROM {rows} WHERE {condition}) AS scanned, "
                f"LATERAL (SELECT count(*) AS rows, {marks.PLACES} AS places{', ' * bool(named)}{named} "
                f"FROM {rows} WHERE source.ctid = ANY (scanned.recent)) AS added"
            )
            fields = [f"added.f{number}" for number in range(len(self._aggregates))]
            self.branches.append(Branch("added.rows", [survivors, "added.places", *fields], rest))

    def change(self, definition: str | None, snapshot: str) -> tuple[Change, Mark] | None:
        before, held = self._mark, self._mark.places
        if not before.leads_to(definition, snapshot):
            return None
        if held is None:
            rows = sum(int.from_bytes(piece.fields[0], "big") for piece in self.pieces)
            if rows != before.rows or any(piece.rows for piece in self.pieces):
                return None
            return Change.nothing(self._positions), Mark(before.lineage, before.definition, snapshot, rows, None)
        dropped = [np.empty(0, np.int64)]
        for piece, (start, end) in zip(self.pieces, itertools.pairwise(self._edges), strict=True):
            if (listed := piece.fields.pop(0)) is not None:
                survivors = marks.read_places([listed])
                kept = marks.find(held[start:end], survivors)
                if len(kept) != len(survivors):
                    return None
                dropped.append(np.delete(np.arange(start, end), kept))
        added = marks.read_places([piece.fields.pop(0) for piece in self.pieces])
        if not marks.are_ascending(added):
            return None
        edits, places = marks.merge(held, np.concatenate(dropped), added)
        change = Change(edits, dict(self.unpack()) if len(added) else dict.fromkeys(self._positions))
        return change, Mark(before.lineage, before.definition, snapshot, len(places), places)


def _packing(table: Table, relation: Relation, position: int) -> Packing:
    column = table.column(position)
    if position == IDENTITY:
        return Packing.of_bytes(identity_bytes(relation))
    return Packing(f"source.{identifier(column.name)}", column.type, nullable=position not in relation.never_null)


def _collate(channel: Channel, collation: str, values: Sequence[bytes]) -> list[bytes]:
    texts = literal(json.dumps([value.decode() for value in values], ensure_ascii=False))
    [(order,)] = channel.query(
        f"SELECT string_agg(int4send(place::int4), ''::bytea ORDER BY value COLLATE {collation}) "
        f"FROM json_array_elements_text({texts}::json) WITH ORDINALITY AS listed(value, place)"
    )
    return [values[place - 1] for place in np.frombuffer(order or b"", ">i4").tolist()]
