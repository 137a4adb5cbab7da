"""Finds what became of a held table's rows by the keys that the write-ahead log names."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from strom_sqla.backends.changes import Change
from strom_sqla.backends.postgresql.connection.channel import Channel, Steps
from strom_sqla.backends.postgresql.dialect.quoting import identifier, literal
from strom_sqla.backends.postgresql.freshness import Bookmark, SessionState
from strom_sqla.backends.postgresql.load.comparisons import Comparison
from strom_sqla.backends.postgresql.load.key_index import hashes_of, read_hashes
from strom_sqla.backends.postgresql.load.statements import IN_ORDER, Told, as_one, receive, settings_for
from strom_sqla.backends.postgresql.load.sync_cursors import Moment, SyncCursor
from strom_sqla.backends.postgresql.load.table_scans import Branch, TableScan
from strom_sqla.backends.postgresql.load.tid_sets import Numbers, merged
from strom_sqla.backends.postgresql.tracking.pgoutput import Key
from strom_sqla.backends.postgresql.transactions import Transactions
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause

_NO_PLACES: Numbers = np.empty(0, np.int64)
_LOOKING_UP = {"enable_tidscan": "on", "enable_indexscan": "on", "enable_seqscan": "off", "jit": "off"}


class StreamBehind(Declined):
    cause = Cause.NO_STREAM

    def __init__(self) -> None:
        super().__init__("The stream of the write-ahead log has not given all of a table's changes in time.")


class TableWoken(StreamBehind):
    """A table that was given no branch has been written to."""


class StreamedRows(Comparison):
    """Reads the rows with the keys that the stream names, and those that lie where such rows may have lain.

    Its branch takes them from settings, which `find` makes once the statement's snapshot is known. A table for which
    the stream has no keys so far gets no branch, since planning one takes longer than all the rest.
    """

    _touched: Numbers | None = None

    @property
    def facts(self) -> tuple[str | None, str | None]:
        """What `Source.facts` gave at the check."""
        return self._source.relation.definition, self._source.relation.seal

    @property
    def known(self) -> Transactions:
        """Those that the held rows reflect."""
        return self._sync_cursor.moment.transactions

    def _plan(self) -> list[Branch]:
        if not self._keys(None):
            return []
        relation, numbering, reading = self._source.relation, self._numbering, self._reading
        self._setting = f"strom.written_{relation.oid}{'_only' * relation.sql.startswith('ONLY ')}"
        columns = ", ".join(f"{identifier(name)} {type_name}" for name, type_name, _ in relation.key)
        self._written = f"json_to_recordset(current_setting('{self._setting}')::json) AS written({columns})"
        self._hashing = self._channel.prepared(f"SELECT {hashes_of('written', relation.key)} FROM {self._written}")
        matches = " AND ".join(
            f"source.{identifier(column.name)} OPERATOR(pg_catalog.=) written.{identifier(column.name)}"
            for column in relation.key
        )
        matched = (
            f"{self._written}, LATERAL (SELECT tableoid, ctid FROM {reading.stored} WHERE {matches} OFFSET 0) AS m"
        )
        lists = [f"{self._setting}_{part}" for part in ("tables", "places")]
        self.settings |= dict.fromkeys(lists, "'{}'")  # The planner looks at them.
        tables, places = (f"current_setting('{name}')" for name in lists)
        if not numbering.has_members:
            condition = f"ctid = ANY ({places}::tid[] || ARRAY(SELECT m.ctid FROM {matched}))"
            fields = ["NULL::bytea", numbering.aggregate, *reading.aggregates]
            return [Branch("count(*)", fields, f"FROM {reading.rows} WHERE {condition}")]
        found = (
            f"SELECT array_agg(place) AS places, array_agg({numbering.sent('relation', 'place')}) AS written FROM ("
            f"SELECT * FROM unnest({tables}::oid[], {places}::tid[]) UNION ALL SELECT m.* FROM {matched}"
            ") AS entries(relation, place)"
        )
        return [self._with_listed_rows(found, "NULL::bytea")]

    def _keys(self, seen: Transactions | None) -> set[Key]:
        """Returns those of the transactions that the held rows may lack: of all so far, or of those that are seen."""
        relation, stream = self._source.relation, self._source.stream
        backlog = stream and stream.backlog_for(relation.seal)
        if not backlog or (keys := backlog.keys(relation.leaves, self.known, seen)) is None:
            raise StreamBehind
        return keys

    def find(self, steps: Steps | None, seen: Transactions, position: int, pause: Callable[[float], None]) -> str:
        """Waits for the stream to give all that is seen. Returns the commands that make the branch's settings."""
        relation, stream = self._source.relation, self._source.stream
        assert stream and self._sync_cursor.keys
        if not stream.wait_for(seen, position, self._held.patience, pause):
            raise StreamBehind
        keys, self._touched = self._keys(seen), _NO_PLACES
        if not (self.branches and steps):
            if keys:
                raise TableWoken
            return ""
        if not 0 < len(keys) <= self._held.most_changes:
            self._touched = None if keys else _NO_PLACES
            return f"SET LOCAL {self._setting} = '[]'"
        written = (dict(zip(*key, strict=True)) for key in keys)
        listed = [{column.name: row.get(column.name) for column in relation.key} for row in written]
        if any(None in row.values() for row in listed):
            raise StreamBehind  # The table had another replica identity for a while.
        text = literal(json.dumps(listed, default=bytes.decode, ensure_ascii=False))
        [(hashes,)] = steps.query(self._hashing, f"SET LOCAL {self._setting} = {text}")
        self._touched = self._sync_cursor.keys.find(read_hashes(hashes))
        places = self._touched.tolist()
        tables = ",".join(str(relation.members[place >> 48].oid) for place in places)
        tids = ",".join(f'"({place >> 16 & 0xFFFFFFFF},{place & 0xFFFF})"' for place in places)
        return f"SET LOCAL {self._setting}_tables = '{{{tables}}}'; SET LOCAL {self._setting}_places = '{{{tids}}}'"

    def change(self, moment: Moment) -> tuple[Change, SyncCursor] | None:
        held = self._sync_cursor
        if self._touched is None or moment.seal != self._source.relation.seal or not moment.follows(held.moment):
            return None
        if not self.branches:
            return Change.nothing(self._held.positions), SyncCursor(held.lineage, moment, held.places, held.keys)
        return self._replace(merged(self._touched, self._pieces[0].places), moment)


def run_after_stream(
    channel: Channel,
    scans: Sequence[TableScan],
    facts: Callable[[], str],
    state: SessionState,
    bookmark: Bookmark,
    pause: Callable[[float], None],
) -> Told:
    """As `run_as_one`. A cursor holds the snapshot while the stream catches up with it."""
    streamed = [scan for scan in scans if isinstance(scan, StreamedRows)]
    known = [each for scan in streamed for each in scan.facts]
    if not any(scan.branches for scan in scans):
        seen, position = state.snapshot, bookmark.position
        if not all(Transactions.of(seen).follow(scan.known) for scan in streamed):  # Others have gone further.
            seen, position = _later(bookmark, channel.query_prepared(bookmark.query))
        for scan in streamed:
            scan.find(None, Transactions.of(seen), position, pause)
        return [seen, *known]
    # A cursor cannot be prepared, so it asks for as little as it can. What the next query says is no earlier.
    is_known = len(streamed) == len(scans)
    query = as_one(scans, state.snapshot_sql if is_known else facts())
    settings = settings_for(scans, _LOOKING_UP if is_known else IN_ORDER | {"enable_indexscan": "on"})
    later = channel.prepared(bookmark.query)
    with channel.steps() as steps:
        opening = f"{settings}; DECLARE strom NO SCROLL CURSOR FOR {query}"
        seen, position = _later(bookmark, steps.query(later, opening))
        found = [scan.find(steps, Transactions.of(seen), position, pause) for scan in streamed]
        told = receive(scans, steps.query("FETCH ALL FROM strom", ";".join(filter(None, found)), is_last=True))
    return [told, *known] if is_known else json.loads(told)


def _later(bookmark: Bookmark, rows: Sequence[Any]) -> tuple[str, int]:
    """Takes what the bookmark's query has given, and returns the snapshot and the place in the log."""
    [(seen, position, stamp)] = rows
    if stamp != bookmark.stamp:
        raise StreamBehind
    return seen, int(position)
