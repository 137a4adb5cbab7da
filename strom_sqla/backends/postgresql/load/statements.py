"""Makes one statement of the branches of several scans, and gives each scan its rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from strom_sqla.backends.postgresql.connection.channel import Channel
from strom_sqla.backends.postgresql.load.comparisons import LoggedRows
from strom_sqla.backends.postgresql.load.table_scans import Source, TableScan

Told: TypeAlias = list[Any]  # the snapshot, and then each table's facts

# Rows must come in the order of their ctid, so that a column that is read later lines up. So each piece is a plain
# scan of a range of pages. Workers may take whole pieces, but never share one.
IN_ORDER = {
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
_FIRST_VERSION_THAT_SHARES_RANGES = 190000


def run_as_one(
    channel: Channel, sources: Sequence[Source], scans: Sequence[TableScan], facts: str, in_steps: bool = False
) -> str:
    """One statement has one snapshot at every isolation level. Gives each scan its rows, and returns the facts.

    `in_steps` fetches a piece at a time from a cursor, which the server runs without workers.
    """
    query, count = as_one(scans, facts), sum(len(scan.branches) for scan in scans)

    # Under a parent, the planner gives workers to even the smallest scan.
    is_parallel = count > len(scans) and channel.driver.version < _FIRST_VERSION_THAT_SHARES_RANGES
    is_parallel &= all(source.by_ranges and len(source.relation.members) == 1 for source in sources)
    settings = {"max_parallel_workers_per_gather": str(_WORKERS * is_parallel)}
    if not all(source.by_ranges for source in sources):
        settings["enable_seqscan"] = "on"
    reads_only_logs = all(isinstance(scan, LoggedRows) for scan in scans)
    if reads_only_logs:
        settings["enable_indexscan"] = "on"
    with channel.sandbox(settings_for(scans, IN_ORDER | settings)) as driver:
        if reads_only_logs or not in_steps:
            rows: Iterable[Any] = channel.query_prepared(query) if reads_only_logs else driver.query_bytes(query)
        else:
            driver.execute(f"DECLARE strom NO SCROLL CURSOR FOR {query}")
            rows = (row for _ in range(count) for row in driver.query_bytes("FETCH 1 FROM strom"))
        return receive(scans, rows)


def settings_for(scans: Sequence[TableScan], others: Mapping[str, str]) -> str:
    settings = dict(others)
    for scan in scans:
        settings |= scan.settings
    return ";".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())


def as_one(scans: Sequence[TableScan], facts: str) -> str:
    """Each branch's row follows the facts and its number, and has as many fields as any."""
    branches = [branch for scan in scans for branch in scan.branches]
    most = max(len(branch.fields) for branch in branches)
    selects = (
        f"SELECT {', '.join([str(number), count, *fields, *['NULL::bytea'] * (most - len(fields))])} {rest}"
        for number, (count, fields, rest) in enumerate(branches)
    )
    return f"SELECT ({facts}), pieces.* FROM ({' UNION ALL '.join(selects)}) AS pieces"


def receive(scans: Sequence[TableScan], rows: Iterable[Any]) -> str:
    """Returns the facts."""
    owners, told = [(scan, number) for scan in scans for number in range(len(scan.branches))], ""
    for told, branch, count, *fields in rows:  # noqa: B007
        scan, number = owners[branch]
        scan.receive(number, count, fields)
    return told
