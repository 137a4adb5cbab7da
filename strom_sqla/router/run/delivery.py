"""Turns a device's result into what the driver would have given."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any

from strom_sqla.backends.results import Description, Query, ResultCodec, convert_column, convert_rows
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined
from strom_sqla.execution import Result
from strom_sqla.execution.results.arrays import to_arrays
from strom_sqla.plan.types import Kind
from strom_sqla.reasons import Cause
from strom_sqla.router.request import ArrowType, Rows
from strom_sqla.sql.splitting import MOST_ROWS

BATCH_ROWS = 10_000
RESTORED = Cause.NOT_FASTER("The device carries some values as text, and the database turns them back.")
_MAY_BE_OUT_OF_RANGE = (Kind.TIMESTAMPTZ, Kind.INTERVAL)


def deliver(codec: ResultCodec, description: Description, result: Result, arrow_types: Sequence[Any] | None) -> Rows:
    converters, count = codec.converters(description), result.row_count
    described, rowcount = description.cursor_description, codec.rowcount(count)
    replay = partial(_replay, codec, description, result)
    if arrow_types:
        arrays: list[Any] = to_arrays(result, arrow_types)
        for at, array in enumerate(arrays):
            arrays[at] = convert_column(result.values(at), converters[at]) if array is None else array
        return Rows(described, (), 0, rowcount, replay, arrays)
    if count <= BATCH_ROWS:
        return Rows(described, convert_rows(result.columns(), converters), count, rowcount, replay)
    # Once the caller has the first rows, it is too late to leave the statement to the database.
    if any(each.kind in _MAY_BE_OUT_OF_RANGE for each in description.types):
        for columns in result.batches(BATCH_ROWS):
            convert_rows(columns, converters)
    batches, started = (convert_rows(columns, converters) for columns in result.batches(BATCH_ROWS)), perf_counter()
    first = next(batches)
    later = (perf_counter() - started) * (count - len(first)) / len(first)
    return Rows(described, chain(first, chain.from_iterable(batches)), count, rowcount, replay, added_seconds=later)


def restore(codec: ResultCodec, snapshot: Snapshot, description: Description, result: Result) -> Rows:
    """For a result with opaque types, whose values only the database can make from their texts."""
    if result.row_count > MOST_ROWS:
        raise Declined(f"The result has a type that the device only carries, and over {MOST_ROWS:,} rows.")
    query = codec.replay_query(description, result.columns())
    rows = snapshot.finish(query, description, may_read=False)
    return Rows(description.cursor_description, rows, len(rows), codec.rowcount(len(rows)), lambda _: query)


def _replay(codec: ResultCodec, description: Description, result: Result, arrow_type: ArrowType) -> Query:
    arrays = to_arrays(result, list(map(arrow_type, description.cursor_description)))
    columns = [result.values(at) if array is None else array for at, array in enumerate(arrays)]
    return codec.replay_query(description, columns)
