"""The ways to find what became of a held table's rows: by a scan, or by the triggers' log."""

from abc import ABC, abstractmethod

import numpy as np

from strom_sqla.backends.changes import Change, Held
from strom_sqla.backends.postgresql.connection.channel import Channel
from strom_sqla.backends.postgresql.dialect.quoting import oid_array
from strom_sqla.backends.postgresql.load import table_scans
from strom_sqla.backends.postgresql.load.sync_cursors import Moment, SyncCursor
from strom_sqla.backends.postgresql.load.table_scans import Branch, Source, TableScan
from strom_sqla.backends.postgresql.load.tid_sets import Numbers, are_among
from strom_sqla.backends.postgresql.tracking import change_log
from strom_sqla.plan.catalog import Table

SPAN_PAGES = 16


class Comparison(TableScan, ABC):
    """Finds what became of a held table's rows."""

    def __init__(self, channel: Channel, table: Table, source: Source, held: Held) -> None:
        assert isinstance(held.sync_cursor, SyncCursor)
        super().__init__(channel, table, source, held.positions, has_keys=True)
        self._held = held
        self._sync_cursor = held.sync_cursor
        self.branches = self._plan()

    @abstractmethod
    def _plan(self) -> list[Branch]: ...

    @abstractmethod
    def change(self, moment: Moment) -> tuple[Change, SyncCursor] | None:
        """None if it cannot be told."""

    def _with_rows_at(self, found: str, note: str, condition: str, rows: str = "added.rows") -> Branch:
        """Reads the visible rows at the ctids `places` of the subquery `found`. `condition` tells members apart."""
        named = "".join(f", {text} AS f{number}" for number, text in enumerate(self._reading.aggregates))
        fields = [note, "added.places", *(f"added.f{number}" for number in range(len(self._reading.aggregates)))]
        added = (
            f"SELECT count(*) AS rows, {self._numbering.aggregate} AS places{named} FROM {self._reading.rows} "
            f"WHERE ctid = ANY (found.places) AND {condition if self._numbering.has_members else 'true'}"
        )
        return Branch(rows, fields, f"FROM ({found}) AS found, LATERAL ({added}) AS added")

    def _with_listed_rows(self, found: str, note: str) -> Branch:
        """Among members, `found` also lists the places as `written`. IS TRUE keeps that a hashed test, and no join."""
        own = self._numbering.sent("source.tableoid", "source.ctid")
        return self._with_rows_at(found, note, f"({own} IN (SELECT unnest(found.written))) IS TRUE")

    def _replace(self, touched: Numbers, moment: Moment) -> tuple[Change, SyncCursor]:
        """Drops the held rows at these places, and adds those that were read."""
        added = self._arrange()
        edits, places = self._sync_cursor.places.replace(touched, added)
        change = Change(edits, dict(self.columns()) if len(added) else dict.fromkeys(self._held.positions))
        keys = self._sync_cursor.keys and self._sync_cursor.keys.replace(touched, self._hashes(), added)
        return change, SyncCursor(self._sync_cursor.lineage, moment, places, keys)


class RecentRows(Comparison):
    """Scans for rows that may be new, a span of pages at a time. Lists the others only in spans that have lost some.

    Each such list begins with the span's first place, where no row is. A piece with too many new rows counts -1.
    """

    def _plan(self) -> list[Branch]:
        is_recent, numbering, relation = self._sync_cursor.is_recent, self._numbering, self._source.relation
        step = min(SPAN_PAGES, table_scans.PIECE_PAGES)
        self._starts = np.array(self._source.starts(step))
        self._edges = numbering.edges(self._starts.tolist())
        counts = np.diff(self._sync_cursor.places.rank(self._edges), axis=0).sum(axis=1).tolist()
        tids = [f'"({page},0)"' for page in (*self._starts.tolist(), 2**32 - 1)]
        span = f"FROM {self._reading.stored} WHERE ctid >= span.start AND ctid < span.stop"
        recent = f"SELECT count(*) AS rows, array_agg(ctid) FILTER (WHERE {is_recent}) AS places {span}"
        start = numbering.sent(f"{relation.oid}::oid", "span.start")
        survivors = (
            f"CASE WHEN rows - coalesce(cardinality(places), 0) <> span.held THEN {start} "
            f"|| (SELECT coalesce({numbering.aggregate}, '') {span} AND NOT {is_recent}) END"
        )
        is_few = f"coalesce(sum(cardinality(places)), 0) <= {self._held.most_changes}"
        places = "string_to_array(string_agg(array_to_string(places, ' '), ' '), ' ')::tid[]"
        size, branches = table_scans.PIECE_PAGES // step, []
        for first in range(0, len(counts), size):
            own = counts[first : first + size]
            lists = tids[first : first + len(own)], tids[first + 1 : first + 1 + len(own)], map(str, own)
            starts, stops, held = (f"'{{{','.join(each)}}}'" for each in lists)
            found = (
                f"SELECT {is_few} AS is_few, CASE WHEN {is_few} THEN {places} END AS places, "
                f"string_agg({survivors}, NULL) AS survivors "
                f"FROM unnest({starts}::tid[], {stops}::tid[], {held}::int8[]) AS span(start, stop, held), "
                f"LATERAL ({recent}) AS recent"
            )
            count = "CASE WHEN found.is_few THEN added.rows ELSE -1 END"
            branches.append(
                self._with_rows_at(found, "CASE WHEN found.is_few THEN found.survivors END", is_recent, count)
            )
        return branches

    def change(self, moment: Moment) -> tuple[Change, SyncCursor] | None:
        if not moment.follows(self._sync_cursor.moment) or any(piece.rows < 0 for piece in self._pieces):
            return None
        listed = np.concatenate([self._numbering.read(piece.note) for piece in self._pieces])
        is_start = listed & 0xFFFF == 0
        spans = np.searchsorted(self._starts, listed[is_start] >> 16 & 0xFFFFFFFF)
        before = self._sync_cursor.places.between(*(np.sort(self._edges[at], axis=None) for at in (spans, spans + 1)))
        survivors = np.sort(listed[~is_start], kind="stable")
        gone = before[~are_among(before, survivors)]
        return self._replace(gone, moment) if len(gone) + len(survivors) == len(before) else None


class LoggedRows(Comparison):
    """Reads the rows that the change log names, and no others."""

    def _plan(self) -> list[Branch]:
        # The numbers come as a setting, so that the statement stays the same and is planned once.
        oldest, following, running, _ = self._sync_cursor.moment.transactions
        relation, numbering = self._source.relation, self._numbering
        name = f"strom.seen_{relation.oid}{'_only' * relation.sql.startswith('ONLY ')}"
        self.settings[name] = f"'{{{','.join(map(str, [self._held.most_changes + 1, oldest, following, *running]))}}}'"
        numbers = f"(current_setting('{name}')::int8[])"
        limit = f"{numbers}[1]"
        tables = f"ANY ({oid_array(relation.leaves)})" if numbering.has_members else f"{relation.oid}::oid"
        # An entry for a page also names the rows on it that are as they were.
        is_as_it_was = (
            f"old_place IS NULL AND EXISTS (SELECT FROM {self._reading.stored} WHERE ctid = logged.new_place "
            f"AND tableoid = logged.relation AND age(xmin) > (SELECT age(xid({numbers}[2]::text::xid8))) OFFSET 0)"
        )
        entries = (
            f"SELECT relation, old_place, new_place FROM {change_log.CHANGES} AS logged WHERE relation = {tables} "
            f"AND NOT ({is_as_it_was}) "
            f"AND writer >= (SELECT {numbers}[2]) "
            f"AND (writer >= (SELECT {numbers}[3]) OR writer = ANY ((SELECT {numbers}[4:])::int8[])) LIMIT {limit}"
        )
        old, new = (numbering.sent("relation", place) for place in ("old_place", "new_place"))
        both = f"coalesce({old}, '') || coalesce({new}, '')"
        found = (
            f"SELECT CASE WHEN count(*) < {limit} THEN array_remove(array_agg(new_place), NULL) END AS places, "
            f"CASE WHEN count(*) < {limit} THEN coalesce(string_agg({both}, ''), '') END AS sent"
            f"{f', array_agg({new}) AS written' * numbering.has_members} FROM ({entries}) AS entries"
        )
        return [self._with_listed_rows(found, "found.sent")]

    def change(self, moment: Moment) -> tuple[Change, SyncCursor] | None:
        [piece] = self._pieces
        is_logged = self._sync_cursor.is_logged_until(moment.seal, moment.transactions)
        if piece.note is None or not is_logged or not moment.follows(self._sync_cursor.moment):
            return None
        return self._replace(np.unique(self._numbering.read(piece.note)), moment)
