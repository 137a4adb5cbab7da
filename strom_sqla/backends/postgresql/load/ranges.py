"""Reads a range of the rows that a fetch has marked: on the caller's connection, or in another process."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql.background import Connections
from strom_sqla.backends.postgresql.connection.channel import Channel
from strom_sqla.backends.postgresql.dialect.quoting import literal
from strom_sqla.backends.postgresql.freshness import SERVER_START, SNAPSHOT, SessionState
from strom_sqla.backends.postgresql.load.statements import run_as_one
from strom_sqla.backends.postgresql.load.sync_cursors import SyncCursor
from strom_sqla.backends.postgresql.load.table_scans import RowsBetween, Source, Spans
from strom_sqla.backends.session import TransactionLost
from strom_sqla.backends.snapshot import Exported, RemoteRead
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.reasons import Cause

_PIECE_ROWS = 2**17
_ISOLATION = "REPEATABLE READ"
_EXPORT = f"SELECT json_build_array(pg_export_snapshot(), {SNAPSHOT}, {SERVER_START})::text"


def spans_of(table: Table, sync_cursor: object, rows: range) -> Spans:
    """Cuts the rows into pieces of a size that the server can send."""
    if not isinstance(sync_cursor, SyncCursor):
        raise Declined(
            Cause.HOST_MEMORY(f"Host memory is short for table {table.name}, which cannot be read in parts.")
        )
    places = sync_cursor.places.listed()[rows.start : rows.stop]
    cuts = np.union1d(np.arange(0, len(places), _PIECE_ROWS), np.flatnonzero(np.diff(places >> 48)) + 1)
    return [(int(piece[0]), int(piece[-1]) + 1) for piece in np.split(places, cuts) if len(piece)] or [(0, 0)]


def read(
    channel: Channel, state: SessionState, table: Table, source: Source, positions: Sequence[ColumnKey], spans: Spans
) -> dict[ColumnKey, SourceColumn | Unfit]:
    scan = RowsBetween(channel, table, source, positions, spans)
    if run_as_one(channel, [source], [scan], f"SELECT {state.snapshot_sql}") != state.snapshot:
        raise Declined(Cause.CHANGED_MEANWHILE(f"The data changed while table {table.name} was being read in batches."))
    return dict(scan.columns())


@contextmanager
def export(
    channel: Channel, state: SessionState, table: Table, source: Source, sync_cursor: object
) -> Iterator[Exported | None]:
    """A connection of our own holds the snapshot, for the reasons in loaders.py."""
    exported: Exported | None = None
    lock = f"LOCK {source.relation.sql} IN ACCESS SHARE MODE NOWAIT"
    with ExitStack() as stack:
        connections = Connections(channel, state)
        with suppress(Declined, TransactionLost, channel.driver.error):
            driver = stack.enter_context(connections.open(_ISOLATION, lock))
            name, *seen = json.loads(driver.query(_EXPORT)[0][0])
            if seen == [state.snapshot, state.server_start] and isinstance(sync_cursor, SyncCursor):
                opening = f"{lock}; SET TRANSACTION SNAPSHOT {literal(name)}"
                elsewhere = partial(_read_elsewhere, connections, opening, state, table, replace(source, stream=None))

                def exported(positions: Sequence[ColumnKey], rows: range) -> RemoteRead:
                    return partial(elsewhere, positions, spans_of(table, sync_cursor, rows))

        yield exported


@contextmanager
def _read_elsewhere(
    connections: Connections,
    opening: str,
    state: SessionState,
    table: Table,
    source: Source,
    positions: Sequence[ColumnKey],
    spans: Spans,
) -> Iterator[dict[ColumnKey, SourceColumn | Unfit]]:
    try:
        with connections.open(_ISOLATION, opening) as driver:
            yield read(Channel(driver), state, table, source, positions, spans)
    except TransactionLost:
        raise Declined("A worker lost its connection to the database.") from None
