"""Reads columns and changes of several tables in one snapshot: by one statement, or over several connections."""

import json
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from strom_sqla.backends.changes import Fetched, Held, Way
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.backends.postgresql.connection.channel import Channel
from strom_sqla.backends.postgresql.dialect.quoting import identifier
from strom_sqla.backends.postgresql.freshness import SessionState
from strom_sqla.backends.postgresql.load import loaders, table_scans
from strom_sqla.backends.postgresql.load.comparisons import Comparison, LoggedRows, RecentRows
from strom_sqla.backends.postgresql.load.streamed_rows import StreamBehind, StreamedRows, TableWoken
from strom_sqla.backends.postgresql.load.sync_cursors import Moment, Transactions
from strom_sqla.backends.postgresql.load.table_scans import Source, TableScan, WholeColumns
from strom_sqla.backends.postgresql.tracking import stream
from strom_sqla.backends.snapshot import Columns, LoadMemory
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import ColumnKey, Computed, Table
from strom_sqla.plan.types import Kind

# Rows must come in the order of their ctid, so that a column that is read later lines up. So each piece is a plain
# scan of a range of pages. Workers may take whole pieces, but never share one.
_SETTINGS = {
    "enable_tidscan": "on",
    "enable_seqscan": "off",
    "enable_indexscan": "off",
    "enable_indexonlyscan": "off",
    "enable_bitmapscan": "off",
    "enable_partitionwise_aggregate": "off",
    "synchronize_seqscans": "off",
    "enable_memoize": "off",
    "jit": "off",
    "min_parallel_table_scan_size": "715827882",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
}
_WORKERS = 8
_PAGE_BYTES, _SAMPLED_PAGES = 8192, 4
_PIECE_BYTES = 4 << 20
_MOST_BYTES_AT_ONCE = 16 << 20  # The driver holds a result several times over.
_FIRST_VERSION_THAT_SHARES_RANGES = 190000


def fetch(
    channel: Channel,
    sources: Mapping[Table, Source],
    columns: Columns,
    held: Mapping[Table, Held],
    state: SessionState,
    memory: LoadMemory,
    pause: Callable[[float], None],
) -> Fetched:
    """A load takes long, and other connections could not take part in it if it used the stream."""
    while not columns:
        try:
            return _fetch(channel, sources, columns, held, state, memory, pause)
        except TableWoken:
            continue
        except StreamBehind:
            if not all(known.may_scan for known in held.values()):
                raise
            break
    return _fetch(channel, sources, columns, held, state, memory, None)


def _fetch(
    channel: Channel,
    sources: Mapping[Table, Source],
    columns: Columns,
    held: Mapping[Table, Held],
    state: SessionState,
    memory: LoadMemory,
    pause: Callable[[float], None] | None,
) -> Fetched:
    """Without a way to `pause`, it does not wait for the stream."""
    ways = {
        table: way
        for table, known in held.items()
        if not known.is_current and (way := _way_to_compare(sources[table], known, state, may_stream=bool(pause)))
    }
    wanted = [table for table in columns if table not in held or held[table].is_current or table in ways]
    if not ways and not wanted:
        return Fetched({}, _columns_of({}), {}, {})
    sources = {table: sources[table] for table in (*ways, *wanted)}
    facts = ", ".join([state.snapshot_sql, *(source.facts() for source in sources.values())])
    facts = f"SELECT to_json(ARRAY[{facts}])::text"

    sizes = {table: _bytes_per_page(channel, table, sources[table], columns[table]) for table in wanted}

    def plan(most_pages: int) -> tuple[dict[Table, Comparison], dict[Table, WholeColumns], list[TableScan]]:
        comparisons = {table: way(channel, table, sources[table], held[table]) for table, way in ways.items()}
        pages = {table: max(min(most_pages, _PIECE_BYTES // size), 1) for table, size in sizes.items()}
        wholes = {t: WholeColumns(channel, t, sources[t], columns[t], t not in held, pages[t], memory) for t in wanted}
        return comparisons, wholes, [*comparisons.values(), *wholes.values()]

    told = None
    scanned = [sources[table] for table, way in ways.items() if way is RecentRows]
    connections = loaders.worth_opening(list(sources.values()), [sources[table] for table in wanted], scanned)
    if pause and StreamedRows in ways.values():
        comparisons, wholes, scans = plan(table_scans.PIECE_PAGES)
        told = _run_after_stream(channel, scans, facts, state, pause)
    elif connections and not state.has_written:  # Other connections lack the types that it has defined.
        comparisons, wholes, scans = plan(loaders.PIECE_PAGES)
        settings = _settings(scans, {"max_parallel_workers_per_gather": "0"})
        load = loaders.Load(channel, state, [source.relation for source in sources.values()], settings, facts)
        told = load.run(_jobs(scans), connections)
    if told is None:  # With new scans, since a loader that is slow to stop may still write to the others.
        comparisons, wholes, scans = plan(table_scans.PIECE_PAGES)
        nbytes = sum(size * member.pages for t, size in sizes.items() for member in sources[t].relation.members)
        in_steps = nbytes > _MOST_BYTES_AT_ONCE or channel.must_give_way
        told = run_as_one(channel, list(sources.values()), scans, facts, in_steps)

    seen, *pairs = json.loads(told)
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


def _settings(scans: Sequence[TableScan], others: Mapping[str, str]) -> str:
    settings = {**_SETTINGS, **others}
    for scan in scans:
        settings |= scan.settings
    return ";".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())


def _jobs(scans: Sequence[TableScan]) -> list[loaders.Job]:
    def receive(scan: TableScan, branch: int, row: Sequence[Any]) -> None:
        scan.receive(branch, row[0], row[1:])

    return [
        loaders.Job(f"SELECT {', '.join([count, *fields])} {rest}", partial(receive, scan, number))
        for scan in scans
        for number, (count, fields, rest) in enumerate(scan.branches)
    ]


def run_as_one(
    channel: Channel, sources: Sequence[Source], scans: Sequence[TableScan], facts: str, in_steps: bool = False
) -> str:
    """One statement has one snapshot at every isolation level. Gives each scan its rows, and returns the facts.

    `in_steps` fetches a piece at a time from a cursor, which the server runs without workers.
    """
    selects, count = _selects(scans), sum(len(scan.branches) for scan in scans)
    query = f"SELECT ({facts}), pieces.* FROM ({' UNION ALL '.join(selects)}) AS pieces"

    # Under a parent, the planner gives workers to even the smallest scan.
    is_parallel = count > len(scans) and channel.driver.version < _FIRST_VERSION_THAT_SHARES_RANGES
    is_parallel &= all(source.by_ranges and len(source.relation.members) == 1 for source in sources)
    settings = {"max_parallel_workers_per_gather": str(_WORKERS * is_parallel)}
    if not all(source.by_ranges for source in sources):
        settings["enable_seqscan"] = "on"
    reads_only_logs = all(isinstance(scan, LoggedRows) for scan in scans)
    if reads_only_logs:
        settings["enable_indexscan"] = "on"
    with channel.sandbox(_settings(scans, settings)) as driver:
        if reads_only_logs or not in_steps:
            rows: Iterable[Any] = channel.query_prepared(query) if reads_only_logs else driver.query_bytes(query)
        else:
            driver.execute(f"DECLARE strom NO SCROLL CURSOR FOR {query}")
            rows = (row for _ in range(count) for row in driver.query_bytes("FETCH 1 FROM strom"))
        return _receive(scans, rows)


def _run_after_stream(
    channel: Channel, scans: Sequence[TableScan], facts: str, state: SessionState, pause: Callable[[float], None]
) -> str:
    """As `run_as_one`. A cursor holds the snapshot while the stream reaches the place that its first row gives."""
    streamed = [scan for scan in scans if isinstance(scan, StreamedRows)]
    if not any(scan.branches for scan in scans):
        [(told, position)] = channel.query_prepared(f"SELECT ({facts}), {stream.POSITION}::text")
        for scan in streamed:
            scan.find(channel.driver, int(position), pause)
        return str(told)
    # A cursor cannot be prepared. A published table's facts never return to what they were, so later ones will do.
    asks_later = len(streamed) == len(scans)
    first = f"SELECT -1, {stream.POSITION}{', NULL::bytea' * _most_fields(scans)}"
    pieces = " UNION ALL ".join([first, *_selects(scans)])
    query = f"SELECT {state.snapshot_sql if asks_later else f'({facts})'}, pieces.* FROM ({pieces}) AS pieces"
    settings = _settings(scans, {"enable_indexscan": "on"})
    with channel.sandbox(f"{settings}; DECLARE strom NO SCROLL CURSOR FOR {query}") as driver:
        [(_, _, position, *_)] = driver.query("FETCH 1 FROM strom")
        found = [scan.find(driver, position, pause) for scan in streamed]
        told = _receive(scans, driver.query("FETCH ALL FROM strom", before=";".join(found)))
    return json.dumps([told, *json.loads(channel.query_prepared(facts)[0][0])[1:]]) if asks_later else told


def _most_fields(scans: Sequence[TableScan]) -> int:
    return max(len(branch.fields) for scan in scans for branch in scan.branches)


def _selects(scans: Sequence[TableScan]) -> list[str]:
    """Each branch with its number, and with as many fields as any."""
    most = _most_fields(scans)
    return [
        f"SELECT {', '.join([str(number), count, *fields, *['NULL::bytea'] * (most - len(fields))])} {rest}"
        for number, (count, fields, rest) in enumerate(branch for scan in scans for branch in scan.branches)
    ]


def _receive(scans: Sequence[TableScan], rows: Iterable[Any]) -> str:
    owners, told = [(scan, number) for scan in scans for number in range(len(scan.branches))], ""
    for told, branch, count, *fields in rows:  # noqa: B007
        scan, number = owners[branch]
        scan.receive(number, count, fields)
    return told
