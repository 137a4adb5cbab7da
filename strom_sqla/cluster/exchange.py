"""Moves rows from worker to worker, over Dask's own connections between them."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from strom_sqla.cluster import wire
from strom_sqla.cluster.waiting import results_of
from strom_sqla.device import Pause
from strom_sqla.errors import TransientError
from strom_sqla.execution.stages.pieces import rows_before
from strom_sqla.plan.catalog import ColumnKey
from strom_sqla.plan.statistics import ColumnProfile
from strom_sqla.reasons import Cause
from strom_sqla.store import TableVersion
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.columns import concatenated, sliced
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn

columns: WeakValueDictionary[str, StoredColumn] = WeakValueDictionary()  # all that this process holds, by token


class Lost(Exception):
    """A worker no longer has the columns with these tokens."""


class PeerLost(TransientError):
    """A worker cannot reach another."""

    cause = Cause.CLUSTER


class KeyRange(NamedTuple):
    least: int
    greatest: int


class Slice(NamedTuple):
    """The rows of one worker's share: all of them, or those whose ascending key lies in a range."""

    address: str
    rows: int  # of the whole share
    tokens: Mapping[ColumnKey, str]
    key: tuple[str, KeyRange] | None = None  # with the token of the key's column


class Gathered(NamedTuple):
    """A table that a worker puts together from slices, of which there is at least one."""

    profiles: Mapping[ColumnKey, ColumnProfile]
    slices: Sequence[Slice]


class _Rows(NamedTuple):
    rows: int
    columns: Mapping[ColumnKey, Encoded]


class Exchange:
    """One worker's end. It answers the others from the moment it is made."""

    def __init__(self, dask_worker: Any) -> None:
        self._dask = dask_worker
        dask_worker.handlers["strom_rows"] = _answer

    def gather(self, wanted: Gathered, pause: Pause) -> tuple[TableVersion, int]:
        """Returns the table, in host memory, and the bytes that came from other workers."""
        far = [each for each in wanted.slices if each.address != self._dask.address]
        futures = [asyncio.run_coroutine_threadsafe(self._fetch(each), self._dask.loop.asyncio_loop) for each in far]
        try:
            fetched = results_of(futures, lambda: pause(0))
        finally:
            for future in futures:
                future.cancel()
        coming = (rows for rows, _ in fetched)
        slices = [_read(each) if each.address == self._dask.address else next(coming) for each in wanted.slices]
        made = {
            at: placement.keep(concatenated([each.columns[at] for each in slices], profile), None, False)
            for at, profile in wanted.profiles.items()
        }
        return TableVersion(sum(each.rows for each in slices), made), sum(nbytes for _, nbytes in fetched)

    async def _fetch(self, wanted: Slice, in_full: bool = False) -> tuple[_Rows, int]:
        try:
            content = await self._dask.rpc(wanted.address).strom_rows(message=wire.dumps((wanted, in_full), True))
        except Exception:  # The other's own errors come as replies, so this is Dask's.
            raise PeerLost("A worker of the cluster was lost, or the others cannot reach it.") from None
        try:
            rows, error = await asyncio.to_thread(pickle.loads, content)
        except wire.Unknown:
            return await self._fetch(wanted, in_full=True)
        if error:
            raise error
        return rows, len(content)


def on_host(token: str) -> Encoded:
    if (column := columns.get(token)) is None or not column.is_held:
        raise Lost(token)
    return placement.on_host(column)


async def _answer(message: bytes) -> bytes:
    """Has threads of its own, since those that run statements may all be waiting for another worker."""
    return await asyncio.to_thread(_reply, *pickle.loads(message))


def _reply(wanted: Slice, in_full: bool) -> bytes:
    try:
        return wire.dumps((_read(wanted), None), in_full)
    except Exception as error:  # for the asking worker to raise
        return wire.dumps((None, error), True)


def _read(wanted: Slice) -> _Rows:
    start, stop = 0, wanted.rows
    if wanted.key:
        token, (least, greatest) = wanted.key
        start, stop = rows_before(on_host(token), [least, greatest + 1])
    return _Rows(stop - start, {at: sliced(on_host(t), start, stop, padding=0) for at, t in wanted.tokens.items()})
