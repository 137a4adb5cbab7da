"""Reads columns and changes of several tables in one statement, and so in one snapshot at every isolation level."""

import json
from collections.abc import Mapping, Sequence

from strom_sqla.backends.changes import Fetched, Held
from strom_sqla.backends.postgresql.channel import Channel
from strom_sqla.backends.postgresql.freshness import SNAPSHOT
from strom_sqla.backends.postgresql.marks import Mark, Moment, Transactions, facts_of
from strom_sqla.backends.postgresql.readings import (
    Comparison,
    LoggedRows,
    Piece,
    RecentRows,
    RowCounts,
    Source,
    WholeColumns,
)
from strom_sqla.backends.session import Columns
from strom_sqla.plan.catalog import Table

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
    "jit": "off",
    "min_parallel_table_scan_size": "715827882",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
}
_WORKERS = 8
_FIRST_VERSION_THAT_SHARES_RANGES = 190000


def fetch(
    channel: Channel, sources: Mapping[Table, Source], columns: Columns, held: Mapping[Table, Held], snapshot: str
) -> Fetched:
    comparisons = {
        table: way(channel, table, sources[table], known)
        for table, known in held.items()
        if not known.is_current and (way := _way_to_compare(sources[table], known, snapshot))
    }
    wholes = {
        table: WholeColumns(channel, table, sources[table], positions, is_first=table not in held)
        for table, positions in columns.items()
        if table not in held or held[table].is_current or table in comparisons
    }
    if not comparisons and not wholes:
        return Fetched({}, (), {}, {})
    sources = {table: sources[table] for table in (*comparisons, *wholes)}
    seen, moments = _run(channel, sources, [*comparisons.values(), *wholes.values()])

    rows = {table: whole.rows for table, whole in wholes.items()}
    marks = {table: mark for table, whole in wholes.items() if (mark := whole.mark(moments[table]))}
    changes = {}
    for table, comparison in comparisons.items():
        if found := comparison.change(moments[table]):
            changes[table], marks[table] = found
            rows.setdefault(table, marks[table].rows)
    unpacked = ((table, *column) for table, whole in wholes.items() for column in whole.unpack())
    return Fetched(rows, unpacked, changes, marks, in_snapshot=seen == snapshot)


def _way_to_compare(source: Source, held: Held, snapshot: str) -> type[Comparison] | None:
    mark = held.mark
    if not isinstance(mark, Mark) or mark.lineage != source.lineage or not source.by_ranges:
        return None
    if mark.is_logged_until(source.relation.seal, Transactions.of(snapshot)):
        return LoggedRows
    if not held.may_scan:
        return None
    return RecentRows if source.has_places else RowCounts


def _run(
    channel: Channel, sources: Mapping[Table, Source], readings: Sequence[Comparison | WholeColumns]
) -> tuple[str, dict[Table, Moment]]:
    """Gives each reading its pieces. Returns the statement's snapshot, and what it says of each table."""
    branches = [branch for reading in readings for branch in reading.branches]
    most_fields = max(len(branch.fields) for branch in branches)
    selects = [
        f"SELECT {', '.join([str(number), count, *fields, *['NULL::bytea'] * (most_fields - len(fields))])} {rest}"
        for number, (count, fields, rest) in enumerate(branches)
    ]
    facts = ", ".join([SNAPSHOT, *(facts_of(source.relation) for source in sources.values())])
    query = f"SELECT (SELECT to_json(ARRAY[{facts}])::text), pieces.* FROM ({' UNION ALL '.join(selects)}) AS pieces"

    # Under a parent, the planner gives workers to even the smallest scan.
    is_parallel = len(branches) > len(readings) and channel.driver.version < _FIRST_VERSION_THAT_SHARES_RANGES
    is_parallel &= all(source.by_ranges and len(source.relation.members) == 1 for source in sources.values())
    settings = _SETTINGS | {"max_parallel_workers_per_gather": str(_WORKERS * is_parallel)}
    if not all(source.by_ranges for source in sources.values()):
        settings["enable_seqscan"] = "on"
    reads_only_logs = all(isinstance(reading, LoggedRows) for reading in readings)
    if reads_only_logs:
        settings["enable_indexscan"] = "on"
    for reading in readings:
        settings |= reading.settings
    with channel.sandbox(";".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())) as driver:
        rows = channel.query_prepared(query) if reads_only_logs else driver.query_bytes(query)
    rows.sort(key=lambda row: row[1])

    pieces = (Piece(count, fields) for _, _, count, *fields in rows)
    for reading in readings:
        reading.pieces = [next(pieces) for _ in reading.branches]
    snapshot, *told = json.loads(rows[0][0])
    moments = [Moment(Transactions.of(snapshot), *pair) for pair in zip(told[::2], told[1::2], strict=True)]
    return snapshot, dict(zip(sources, moments, strict=True))
