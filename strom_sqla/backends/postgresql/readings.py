"""The ways to read one table as branches of a fetch's statement, and to make sense of the rows that they give."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from strom_sqla.backends.changes import Change, Held
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql import change_log
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.channel import Channel
from strom_sqla.backends.postgresql.marks import Mark, Moment
from strom_sqla.backends.postgresql.packing import Packing
from strom_sqla.backends.postgresql.places import PLACES, Numbers, Places, are_among, read_places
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
        self.settings: dict[str, str] = {}  # that the branches need
        self.pieces: list[Piece] = []  # one for each branch, once the statement has run

    def _take_field(self) -> list[Any]:
        return [piece.fields.pop(0) for piece in self.pieces]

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
        fields = [PLACES] * (self._marks and source.has_places) + self._aggregates
        self.branches = [
            Branch("count(*)", fields, f"FROM {source.relation.sql} AS source WHERE {condition}")
            for condition in source.conditions()
        ]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def mark(self, moment: Moment) -> Mark | None:
        """Comes before `unpack`."""
        places = None
        if self._marks and self._source.has_places:
            places = Places(read_places(self._take_field()))
        if not self._marks or moment.definition is None:
            return None
        return Mark(self._source.lineage, moment, self.rows, places)


class Comparison(_Columns, ABC):
    """Finds what became of a held table's rows."""

    def __init__(self, channel: Channel, table: Table, source: Source, held: Held) -> None:
        assert isinstance(held.mark, Mark)
        super().__init__(channel, table, source, held.positions if source.has_places else ())
        self._held = held
        self._mark = held.mark
        self._rows = f"{source.relation.sql} AS source"
        self.branches = self._plan()

    @abstractmethod
    def _plan(self) -> list[Branch]: ...

    @abstractmethod
    def change(self, moment: Moment) -> tuple[Change, Mark] | None:
        """None if it cannot be told."""

    def _with_rows_at(self, places: str, first_field: str, found: str) -> Branch:
        """Reads the visible rows at an array of ctids, which comes from the subquery `found`."""
        named = "".join(f", {text} AS f{number}" for number, text in enumerate(self._aggregates))
        fields = [first_field, "added.places", *(f"added.f{number}" for number in range(len(self._aggregates)))]
        added = f"SELECT count(*) AS rows, {PLACES} AS places{named} FROM {self._rows} WHERE ctid = ANY ({places})"
        return Branch("added.rows", fields, f"FROM ({found}) AS found, LATERAL ({added}) AS added")

    def _replace(self, touched: Numbers, moment: Moment) -> tuple[Change, Mark] | None:
        """Drops the held rows at these places, and adds those that were read."""
        assert self._mark.places is not None
        added = read_places(self._take_field())
        if (added[1:] <= added[:-1]).any():
            return None
        edits, places = self._mark.places.replace(touched, added)
        change = Change(edits, dict(self.unpack()) if len(added) else dict.fromkeys(self._held.positions))
        return change, Mark(self._mark.lineage, moment, len(places), places)


class RowCounts(Comparison):
    """Can only prove that nothing changed."""

    def _plan(self) -> list[Branch]:
        recent = f"count(*) FILTER (WHERE {self._mark.is_recent})"
        return [
            Branch(recent, ["int8send(count(*))"], f"FROM {self._rows} WHERE {c}") for c in self._source.conditions()
        ]

    def change(self, moment: Moment) -> tuple[Change, Mark] | None:
        rows = sum(int.from_bytes(count, "big") for count in self._take_field())
        if not moment.follows(self._mark.moment) or rows != self._mark.rows or any(p.rows for p in self.pieces):
            return None
        return Change.nothing(self._held.positions), Mark(self._mark.lineage, moment, rows, None)


class RecentRows(Comparison):
    """Scans for rows that may be new. Lists the others only in the pieces that have lost some."""

    def _pieces(self) -> Iterator[tuple[int, int]]:
        """Where each starts and ends among the held rows."""
        assert self._mark.places is not None
        return itertools.pairwise([*self._mark.places.rank(np.array(self._source.starts) << 16), self._mark.rows])

    def _plan(self) -> list[Branch]:
        is_recent, branches = self._mark.is_recent, []
        for condition, (start, end) in zip(self._source.conditions(), self._pieces(), strict=True):
            piece = f"FROM {self._rows} WHERE {condition}"
            found = f"SELECT count(*) AS rows, array_agg(ctid) FILTER (WHERE {is_recent}) AS places {piece}"
            survivors = (
                f"CASE WHEN found.rows - added.rows <> {end - start} "
                f"THEN (SELECT coalesce({PLACES}, '') {piece} AND NOT {is_recent}) END"
            )
            branches.append(self._with_rows_at("found.places", survivors, found))
        return branches

    def change(self, moment: Moment) -> tuple[Change, Mark] | None:
        if not moment.follows(self._mark.moment):
            return None
        assert self._mark.places is not None
        held, gone = self._mark.places.listed(), [np.empty(0, np.int64)]
        for listed, (start, end) in zip(self._take_field(), self._pieces(), strict=True):
            if listed is not None:
                survivors, before = read_places([listed]), held[start:end]
                gone.append(before[~are_among(before, survivors)])
                if len(gone[-1]) + len(survivors) != len(before):
                    return None
        return self._replace(np.concatenate(gone), moment)


class LoggedRows(Comparison):
    """Reads the rows that the change log names, and no others."""

    def _plan(self) -> list[Branch]:
        # The numbers come as a setting, so that the statement stays the same and is planned once.
        oldest, following, running = self._mark.moment.transactions
        oid, is_only = self._source.relation.oid, self._source.relation.sql.startswith("ONLY ")
        name = f"strom.seen_{oid}{'_only' * is_only}"
        self.settings = {
            name: f"'{{{','.join(map(str, [self._held.most_changes + 1, oldest, following, *running]))}}}'"
        }
        numbers = f"(current_setting('{name}')::int8[])"
        limit = f"{numbers}[1]"
        entries = (
            f"SELECT old_place, new_place FROM {change_log.CHANGES} WHERE relation = {oid}::oid "
            f"AND writer >= (SELECT {numbers}[2]) "
            f"AND (writer >= (SELECT {numbers}[3]) OR writer = ANY ((SELECT {numbers}[4:])::int8[])) LIMIT {limit}"
        )
        both = "coalesce(tidsend(old_place), '') || coalesce(tidsend(new_place), '')"
        found = (
            f"SELECT CASE WHEN count(*) < {limit} THEN array_remove(array_agg(new_place), NULL) END AS places, "
            f"CASE WHEN count(*) < {limit} THEN coalesce(string_agg({both}, ''), '') END AS sent "
            f"FROM ({entries}) AS entries"
        )
        return [self._with_rows_at("found.places", "found.sent", found)]

    def change(self, moment: Moment) -> tuple[Change, Mark] | None:
        [touched] = self._take_field()
        is_logged = self._mark.is_logged_until(moment.seal, moment.transactions)
        if touched is None or not is_logged or not moment.follows(self._mark.moment):
            return None
        return self._replace(np.unique(read_places([touched])), moment)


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
