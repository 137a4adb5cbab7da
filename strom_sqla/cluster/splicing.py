"""Has each worker apply its part of a change to its share of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from strom_sqla.backends.changes import Change, Edits
from strom_sqla.backends.columns import SourceColumn, Unfit
from strom_sqla.cluster.columns import RemoteColumn, edges_for, release, remote, shares
from strom_sqla.cluster.exchange import Lost
from strom_sqla.cluster.messages import new_token
from strom_sqla.cluster.worker import Worker
from strom_sqla.cluster.worker_pool import Request, WorkerPool
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.statistics import ColumnProfile, Dictionary
from strom_sqla.store import TableVersion
from strom_sqla.store.encoding import strings
from strom_sqla.store.encoding.columns import merged_profile


def spliced(pool: WorkerPool, table: Table, version: TableVersion, change: Change) -> dict[ColumnKey, RemoteColumn]:
    edges, total = edges_for(pool, version), version.profile.rows
    added, dictionaries = _portable(version, change)
    own = shares(pool, edges, total)
    changes = [_within(change.edits, added, rows, rows.stop == total) for _, rows in own]
    counts = [
        len(rows) + int(c.edits.added.sum() - c.edits.dropped.sum()) for (_, rows), c in zip(own, changes, strict=True)
    ]
    if not added or not all(counts) or not all(rows for _, rows in own):
        return {}
    names = {at: (remote(version.columns[at]).token, version.profile.columns[at], new_token()) for at in added}
    made: dict[ColumnKey, RemoteColumn] = {}
    try:
        requests = [
            Request(m, Worker.splice, (table, len(rows), names, c)) for (m, rows), c in zip(own, changes, strict=True)
        ]
        found = pool.call(requests)
        rows = sum(counts) if edges else counts[0]
        unlike: dict[str, ColumnProfile] = {}
        for at, (_, before, token) in names.items():
            if all(at in each for each in found):
                pieces = [each[at] for each in found]
                profile = _joined(before, pieces, changes, dictionaries.get(at), rows) if edges else pieces[0]
                made[at] = RemoteColumn(pool, token, profile, rows, edges and (0, *accumulate(counts)))
                unlike |= {} if all(piece.layout == profile.layout for piece in pieces) else {token: profile}
        if unlike:
            pool.call([Request(m, Worker.settle, (unlike, n)) for m, n in zip(pool.members, counts, strict=True)])
        return made
    except Lost:
        return {}
    finally:
        for at in names.keys() - made.keys():
            release(pool.members, names[at][2])


def _portable(
    version: TableVersion, change: Change
) -> tuple[dict[ColumnKey, SourceColumn | None], dict[ColumnKey, Dictionary]]:
    """The added values, and each column's next dictionary. Only the client can ask the database for their order."""
    added: dict[ColumnKey, SourceColumn | None] = {}
    dictionaries = {}
    for at, values in change.columns.items():
        if at not in version.columns or isinstance(values, Unfit) or not version.columns[at].is_held:
            continue
        if values and (dictionary := version.profile.columns[at].layout.dictionary):
            texts = pc.unique(values.values.cast(pa.large_binary())).drop_null().to_pylist()
            if (extended := strings.extended(dictionary, texts, values.collate)) is None:
                continue
            dictionaries[at] = extended
        added[at] = values and replace(
            values, collate=partial(_in_order, dictionaries[at]) if at in dictionaries else None
        )
    return added, dictionaries


def _in_order(dictionary: Dictionary, values: Sequence[bytes]) -> list[bytes]:
    return sorted(values, key=dictionary.codes.__getitem__)


def _within(edits: Edits, added: Mapping[ColumnKey, SourceColumn | None], rows: range, is_last: bool) -> Change:
    starts, stops = np.clip(edits.at, rows.start, rows.stop), np.clip(edits.at + edits.dropped, rows.start, rows.stop)
    is_own = (edits.at >= rows.start) & (edits.at < rows.stop + is_last)
    counts = edits.added * is_own
    kept = (stops > starts) | (counts > 0)
    first, count = int(edits.added[edits.at < rows.start].sum()), int(counts.sum())
    columns = {at: _rows_of(values, first, count) if values and count else None for at, values in added.items()}
    return Change(Edits(starts[kept] - rows.start, (stops - starts)[kept], counts[kept]), columns)


def _rows_of(column: SourceColumn, first: int, count: int) -> SourceColumn:
    places = np.arange(first, first + count)  # A slice would be pickled with all that it is cut from.
    scales = None if column.scales is None else column.scales.take(places)
    return replace(column, values=column.values.take(places), scales=scales)


def _joined(
    before: ColumnProfile,
    pieces: Sequence[ColumnProfile],
    changes: Sequence[Change],
    dictionary: Dictionary | None,
    rows: int,
) -> ColumnProfile:
    """Each worker has judged its new rows against the whole column's old ones, but not against another's new ones."""
    grown = [bool(change.edits.added.sum()) for change in changes]
    dictionary = dictionary or before.layout.dictionary
    return merged_profile(pieces, rows, partial(_in_order, dictionary) if dictionary else None).with_statistics(
        nulls=min(max(piece.statistics.nulls for piece in pieces), rows),
        distinct=min(len(dictionary.values) if dictionary else before.statistics.distinct, rows),
        unique=all(piece.statistics.unique for piece in pieces) and sum(grown) <= 1,
        ascending=all(piece.statistics.ascending for piece in pieces) and not any(grown[:-1]),
    )
