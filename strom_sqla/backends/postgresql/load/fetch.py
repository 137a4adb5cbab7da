"""Reads columns and changes of several tables in one snapshot: by one statement, or over several connections."""

import json
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any

from strom_sqla.backends.changes import Fetched, Held, Way
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql.connection.channel import Channel, Deallocated
from strom_sqla.backends.postgresql.dialect.quoting import identifier
from strom_sqla.backends.postgresql.freshness import Bookmark, SessionState
from strom_sqla.backends.postgresql.load import loaders, table_scans
from strom_sqla.backends.postgresql.load.comparisons import Comparison, LoggedRows, RecentRows
from strom_sqla.backends.postgresql.load.statements import IN_ORDER, run_as_one, settings_for
from strom_sqla.backends.postgresql.load.streamed_rows import StreamBehind, StreamedRows, TableWoken, run_after_stream
from strom_sqla.backends.postgresql.load.sync_cursors import Moment
from strom_sqla.backends.postgresql.load.table_scans import Source, TableScan, WholeColumns
from strom_sqla.backends.postgresql.transactions import Transactions
from strom_sqla.backends.snapshot import Columns, LoadMemory
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Computed, Table
from strom_sqla.plan.types import Kind

_PAGE_BYTES, _SAMPLED_PAGES = 8192, 4
_PIECE_BYTES = 4 << 20
_MOST_BYTES_AT_ONCE = 16 << 20  # The driver holds a result several times over.


def fetch(
    channel: Channel,
    sources: Mapping[Table, Source],
    columns: Columns,
    held: Mapping[Table, Held],
    state: SessionState,
    bookmark: Bookmark | None,
    memory: LoadMemory,
    pause: Callable[[float], None],
) -> Fetched:
    """A load takes long, and other connections could not take part in it if it used the stream."""
    fetch_with = partial(_fetch, channel, sources, columns, held, state, memory, pause)
    for _ in range(0 if columns or not bookmark else len(held) + 2):  # Each table wakes only once.
        try:
            return fetch_with(bookmark)
        except (TableWoken, Deallocated):
            continue
        except StreamBehind:
            if not all(known.may_scan for known in held.values()):
                raise
            break
    return fetch_with(None)


def _fetch(
    channel: Channel,
    sources: Mapping[Table, Source],
    columns: Columns,
    held: Mapping[Table, Held],
    state: SessionState,
    memory: LoadMemory,
    pause: Callable[[float], None],
    bookmark: Bookmark | None,
) -> Fetched:
    """Without a bookmark, it does not use the stream."""
    ways = {
        table: way
        for table, known in held.items()
        if not known.is_current and (way := _way_to_compare(sources[table], known, state, may_stream=bool(bookmark)))
    }
    wanted = [table for table in columns if table not in held or held[table].is_current or table in ways]
    if not ways and not wanted:
        return Fetched({}, _columns_of({}), {}, {})
    sources = {table: sources[table] for table in (*ways, *wanted)}

    def facts() -> str:
        return f"SELECT to_json(ARRAY[{', '.join([state.snapshot_sql, *map(Source.facts, sources.values())])}])::text"

    sizes = {table: _bytes_per_page(channel, table, sources[table], columns[table]) for table in wanted}

    def plan(most_pages: int) -> tuple[dict[Table, Comparison], dict[Table, WholeColumns], list[TableScan]]:
        comparisons = {table: way(channel, table, sources[table], held[table]) for table, way in ways.items()}
        pages = {table: max(min(most_pages, _PIECE_BYTES // size), 1) for table, size in sizes.items()}
        wholes = {t: WholeColumns(channel, t, sources[t], columns[t], t not in held, pages[t], memory) for t in wanted}
        return comparisons, wholes, [*comparisons.values(), *wholes.values()]

    told = None
    scanned = [sources[table] for table, way in ways.items() if way is RecentRows]
    connections = loaders.worth_opening(list(sources.values()), [sources[table] for table in wanted], scanned)
    if bookmark and StreamedRows in ways.values():
        comparisons, wholes, scans = plan(table_scans.PIECE_PAGES)
        told = run_after_stream(channel, scans, facts, state, bookmark, pause)
    elif connections and not state.has_written:  # Other connections lack the types that it has defined.
        comparisons, wholes, scans = plan(loaders.PIECE_PAGES)
        settings = settings_for(scans, IN_ORDER | {"max_parallel_workers_per_gather": "0"})
        load = loaders.Load(channel, state, [source.relation for source in sources.values()], settings, facts())
        told = json.loads(load.run(_jobs(scans), connections) or "null")
    if told is None:  # With new scans, since a loader that is slow to stop may still write to the others.
        comparisons, wholes, scans = plan(table_scans.PIECE_PAGES)
        nbytes = sum(size * member.pages for t, size in sizes.items() for member in sources[t].relation.members)
        in_steps = nbytes > _MOST_BYTES_AT_ONCE or channel.must_give_way
        told = json.loads(run_as_one(channel, list(sources.values()), scans, facts(), in_steps))

    seen, *pairs = told
    transactions, is_new = Transactions.of(seen), state.is_read_committed
    moments = {table: Moment(transactions, is_new, *pairs[2 * at : 2 * at + 2]) for at, table in enumerate(sources)}
    if any(source.policies and moments[table].definition is None for table, source in sources.items()):
        raise Declined(table_scans.POLICIES_CHANGED)
    rows, sync_cursors, changes = {}, {}, {}
    for table, whole in wholes.items():
        rows[table], sync_cursor = whole.outcome(moments[table])
        if sync_cursor:
            sync_cursors[table] = sync_cursor
    for table, comparison in comparisons.items():
        if found := comparison.change(moments[table]):
            changes[table], sync_cursors[table] = found
            rows.setdefault(table, len(sync_cursors[table].places))
    return Fetched(rows, _columns_of(wholes), changes, sync_cursors, in_snapshot=seen == state.snapshot)


def _columns_of(
    wholes: Mapping[Table, WholeColumns],
) -> Generator[tuple[Table, ColumnKey, SourceColumn | Unfit], None, None]:
    return ((table, *column) for table, whole in wholes.items() for column in whole.columns())


def _bytes_per_page(channel: Channel, table: Table, source: Source, keys: Sequence[ColumnKey]) -> int:
    """Returns about how much of these columns a page gives. Long strings lie compressed, or in other pages."""
    strings = [each for each in map(table.column, keys) if each.type.kind in (Kind.TEXT, Kind.BYTES)]
    if not strings or not source.by_ranges:
        return _PAGE_BYTES // 2
    values = (f"({each.formula.sql})" if isinstance(each, Computed) else identifier(each.name) for each in strings)
    names = (value + "::text" * (each.type.kind is Kind.TEXT) for value, each in zip(values, strings, strict=True))
    total = " + ".join(f"coalesce(sum(octet_length({name})), 0)" for name in names)
    with channel.sandbox("SET LOCAL enable_tidscan = on") as driver:
        [(found,)] = driver.query(
            f"SELECT ({total})::text FROM {source.relation.sql} AS source WHERE ctid < '({_SAMPLED_PAGES},0)'"
        )
    return _PAGE_BYTES // 2 + int(found) // _SAMPLED_PAGES // len(source.relation.members)


def _way_to_compare(source: Source, held: Held, state: SessionState, may_stream: bool) -> type[Comparison] | None:
    way = source.way_to_follow(held.sync_cursor, state)
    if way is Way.LOG and (may_stream or not source.stream):
        return StreamedRows if source.stream else LoggedRows
    return RecentRows if way and held.may_scan else None


def _jobs(scans: Sequence[TableScan]) -> list[loaders.Job]:
    def receive(scan: TableScan, branch: int, row: Sequence[Any]) -> None:
        scan.receive(branch, row[0], row[1:])

    return [
        loaders.Job(f"SELECT {', '.join([count, *fields])} {rest}", partial(receive, scan, number))
        for scan in scans
        for number, (count, fields, rest) in enumerate(scan.branches)
    ]
