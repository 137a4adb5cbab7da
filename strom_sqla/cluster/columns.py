"""A column on the workers, as the client knows it."""

import weakref
from collections.abc import Sequence
from itertools import pairwise

from strom_sqla.cluster.samples import KeySample
from strom_sqla.cluster.worker_pool import Member, WorkerPool
from strom_sqla.plan.statistics import ColumnProfile
from strom_sqla.store.memory.columns import StoredColumn
from strom_sqla.store.version import TableVersion

LEAST_SHARED_ROWS = 500_000  # A smaller table is kept whole on every worker.

Edges = tuple[int, ...] | None  # where each worker's rows start, and the last one's end; None for a copy on each


class RemoteColumn(StoredColumn):
    """The workers keep it for as long as this object lives."""

    def __init__(self, pool: WorkerPool, token: str, profile: ColumnProfile, rows: int, edges: Edges) -> None:
        super().__init__(profile, rows)
        self.token, self.edges = token, edges
        self.is_held = True  # until a worker is found to have dropped it
        self.samples: list[KeySample] | None = None  # of each share, once a task has been divided by this column
        weakref.finalize(self, release, pool.members, token).atexit = False


def release(members: Sequence[Member], token: str) -> None:
    for member in members:
        member.released.append(token)


def remote(column: StoredColumn) -> RemoteColumn:
    assert isinstance(column, RemoteColumn)
    return column


def edges_of(version: TableVersion) -> Edges:
    return next((column.edges for column in version.columns.values() if isinstance(column, RemoteColumn)), None)


def edges_for(pool: WorkerPool, version: TableVersion) -> Edges:
    """All of a version's columns are cut alike. The first is cut by how much each worker can hold."""
    for column in version.columns.values():
        return remote(column).edges
    rows, rooms = version.profile.rows, [member.greeting.room for member in pool.members]
    if rows < LEAST_SHARED_ROWS or len(rooms) == 1:
        return None
    return tuple(rows * sum(rooms[:count]) // sum(rooms) for count in range(len(rooms) + 1))


def shares(pool: WorkerPool, edges: Edges, rows: int) -> list[tuple[Member, range]]:
    ranges = [range(*pair) for pair in pairwise(edges)] if edges else [range(rows)] * len(pool.members)
    return list(zip(pool.members, ranges, strict=True))
