"""Reads whole columns of several tables in one statement, and so in one snapshot at every isolation level."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from strom_sqla.backends.columns import Fetched, SourceColumn, Unfit
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.channel import Channel
from strom_sqla.backends.postgresql.freshness import SNAPSHOT
from strom_sqla.backends.postgresql.packing import Packing
from strom_sqla.backends.postgresql.quoting import identifier, literal
from strom_sqla.backends.postgresql.rechecks import identity_bytes
from strom_sqla.backends.session import Columns
from strom_sqla.plan.catalog import IDENTITY, Table

PIECE_PAGES = 2048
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


@dataclass(frozen=True, slots=True)
class Source:
    relation: Relation
    by_ranges: bool  # of ctid; otherwise the table is one piece


def fetch(channel: Channel, sources: Mapping[Table, Source], columns: Columns, snapshot: str) -> Fetched:
    packings = {table: [_packing(table, sources[table].relation, at) for at in columns[table]] for table in columns}
    pieces = [(table, condition) for table in columns for condition in _conditions(sources[table])]
    fields = {table: [text for packing in packings[table] for text in packing.aggregates] for table in columns}
    most_fields = max(map(len, fields.values()))
    branches = []
    for number, (table, condition) in enumerate(pieces):
        padding = ["NULL::bytea"] * (most_fields - len(fields[table]))
        selected = ", ".join([str(number), SNAPSHOT, "count(*)", *fields[table], *padding])
        branches.append(f"SELECT {selected} FROM {sources[table].relation.sql} AS source WHERE {condition}")

    # Under a parent, the planner gives workers to even the smallest scan.
    is_parallel = len(pieces) > len(columns) and channel.driver.version < _FIRST_VERSION_THAT_SHARES_RANGES
    is_parallel &= all(source.by_ranges and len(source.relation.members) == 1 for source in sources.values())
    settings = _SETTINGS | {"max_parallel_workers_per_gather": str(_WORKERS * is_parallel)}
    if not all(source.by_ranges for source in sources.values()):
        settings["enable_seqscan"] = "on"
    with channel.sandbox(";".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())) as driver:
        rows = sorted(driver.query_bytes(" UNION ALL ".join(branches)), key=lambda row: row[0])

    received: dict[Table, list[tuple[int, list[Any]]]] = {table: [] for table in columns}
    for (table, _), (_, _, count, *packed) in zip(pieces, rows, strict=True):
        received[table].append((count, packed))

    def unpack() -> Iterator[tuple[Table, int, SourceColumn | Unfit]]:
        for table, positions in columns.items():
            for position, packing in zip(positions, packings[table], strict=True):
                collation = table.column(position).type.collation
                own = [(count, [packed.pop(0) for _ in packing.aggregates]) for count, packed in received[table]]
                yield table, position, packing.unpack(own, partial(_collate, channel, collation) if collation else None)

    counts = {table: sum(count for count, _ in received[table]) for table in columns}
    return Fetched(counts, unpack(), in_snapshot=all(row[1] == snapshot for row in rows))


def _packing(table: Table, relation: Relation, position: int) -> Packing:
    column = table.column(position)
    if position == IDENTITY:
        return Packing.of_bytes(identity_bytes(relation))
    return Packing(f"source.{identifier(column.name)}", column.type, nullable=position not in relation.never_null)


def _conditions(source: Source) -> list[str]:
    if not source.by_ranges:
        return ["true"]
    pages = max(member.pages for member in source.relation.members)
    starts = [f"'({page},0)'::tid" for page in range(0, max(pages, 1), PIECE_PAGES)]
    bounded = [f"ctid >= {start} AND ctid < {end}" for start, end in itertools.pairwise(starts)]
    return [*bounded, f"ctid >= {starts[-1]}"]


def _collate(channel: Channel, collation: str, values: Sequence[bytes]) -> list[bytes]:
    texts = literal(json.dumps([value.decode() for value in values], ensure_ascii=False))
    [(order,)] = channel.query(
        f"SELECT string_agg(int4send(place::int4), ''::bytea ORDER BY value COLLATE {collation}) "
        f"FROM json_array_elements_text({texts}::json) WITH ORDINALITY AS listed(value, place)"
    )
    return [values[place - 1] for place in np.frombuffer(order or b"", ">i4").tolist()]
