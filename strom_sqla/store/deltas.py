"""Applies changes to a large table at a cost that goes by their size.

New rows are appended to the columns in place, and deleted ones are only cleared in a bitmap, the column `UNDELETED`.
Compaction drops those, and restores the order in which the database gives the rows.
"""

from contextlib import suppress

import numpy as np

from strom_sqla.backends.changes import Change, Edits
from strom_sqla.device import Device, OutOfMemory
from strom_sqla.plan.catalog import UNDELETED, Table
from strom_sqla.plan.statistics import ColumnLayout, ColumnProfile, ColumnStatistics, Encoding, Part
from strom_sqla.store.arrays import Array
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.runs import BITS, Items, Runs, splice
from strom_sqla.store.splicing import Splicer
from strom_sqla.store.version import Delta, Journal, TableVersion

LEAST_ROWS = 2**18  # Copying fewer costs no more.
MOST_RUNS = 2**14
_MOST_DELETED = 1 / 16
_OVERDUE = 8  # times as many runs, at which a statement does not wait for the background
_BITMAP = ColumnLayout(Encoding.INTEGER, width=0, nullable=True)
_NO_ROWS = Runs.of_old(np.empty(0, np.int64), np.empty(0, np.int64))


def suits(version: TableVersion) -> bool:
    return UNDELETED in version.columns or bool(version.delta) or version.profile.rows >= LEAST_ROWS


def is_due(version: TableVersion) -> bool:
    """For compaction."""
    if version.delta is None:
        return False
    return len(version.delta.order.sources) > MOST_RUNS or version.rows < version.profile.rows * (1 - _MOST_DELETED)


def applied(device: Device, table: Table, version: TableVersion, change: Change) -> TableVersion:
    """Keeps the columns that can follow the change."""
    edits, added = change.edits, int(change.edits.added.sum())
    if version.delta and len(version.delta.order.sources) > MOST_RUNS * _OVERDUE:
        version = compacted(table, version)
    stored, delta = version.profile.rows, version.delta
    order = delta.order if delta else Runs.of_old(np.array([0]), np.array([stored]))
    order = Runs.of_old(np.append(order.sources, stored), np.append(order.lengths, added))
    after = Runs.after(edits, version.rows)
    new_order = _through(order, after.sources + version.rows * after.is_added, after.lengths)
    dropped = _through(order, edits.at[edits.dropped > 0], edits.dropped[edits.dropped > 0])
    splicer = Splicer(device, version, Runs.after(Edits.of((stored, 0, added)), stored), dropped)
    columns = splicer.columns(table, change.columns)
    if UNDELETED in version.columns or dropped.items:
        try:
            columns[UNDELETED] = _undeleted(device, version, dropped, added)
        except OutOfMemory:
            return TableVersion(new_order.items, {}, is_spliced=True)
    is_compact = new_order.items == splicer.rows and len(new_order.sources) <= 1
    journal = delta.journal if delta else Journal()
    new = TableVersion(splicer.rows, columns, True, delta=None if is_compact else Delta(new_order, device, journal))
    if journal.steps is not None:
        journal.steps[new.id] = version.id, change
    return new


def compacted(table: Table, version: TableVersion, worker: Device | None = None) -> TableVersion:
    """Returns the same rows without a delta. `UNDELETED` stays, so that their plans do. Others may find no room."""
    if version.delta is None:
        return version
    order, device, _ = version.delta
    keys = dict.fromkeys(version.columns.keys() - {UNDELETED})
    columns = Splicer(device, version, order, _NO_ROWS, worker).columns(table, keys)
    if UNDELETED in version.columns:
        with suppress(OutOfMemory):
            columns[UNDELETED] = _undeleted(device, TableVersion(version.rows, {}), _NO_ROWS, 0, worker)
    return TableVersion(version.rows, columns, is_spliced=True)


def _through(order: Runs, starts: Array, lengths: Array) -> Runs:
    """Returns the runs of stored rows that these ranges of the order's items are."""
    edges = np.append(0, np.cumsum(order.lengths))
    firsts = np.searchsorted(edges, starts, "right") - 1
    counts = np.searchsorted(edges, starts + lengths) - firsts
    runs = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    low = np.maximum(np.repeat(starts, counts), edges[runs])
    lengths = np.minimum(np.repeat(starts + lengths, counts), edges[runs + 1]) - low
    sources = order.sources[runs] + low - edges[runs]
    [heads] = (sources != np.append(-1, sources + lengths)[:-1]).nonzero()
    return Runs.of_old(sources[heads], np.add.reduceat(lengths, heads) if len(heads) else lengths)


def _undeleted(
    device: Device, version: TableVersion, dropped: Runs, added: int, worker: Device | None = None
) -> StoredColumn:
    stored, old, by_place = version.profile.rows, version.columns.get(UNDELETED), np.argsort(dropped.sources)
    at, cleared = np.append(dropped.sources[by_place], stored), dropped.lengths[by_place]
    runs = Runs.after(Edits(at, np.append(cleared, 0), np.append(cleared, added)), stored)
    flags = np.repeat([False, True], [dropped.items, added])
    with placement.Lease() as lease:
        before = lease.whole(old, device).buffers[Part.VALIDITY] if old else None
        bitmap = splice(worker or device, runs, Items(before, BITS), flags if len(flags) else None, BITS)
    profile = ColumnProfile(_BITMAP, ColumnStatistics(nulls=stored - version.rows + dropped.items, distinct=1))
    return placement.on_device(profile, stored + added, device, {Part.VALIDITY: bitmap}, can_be_read_again=False)
