"""What runs on a worker: one `Worker` for each client, over columns that all of the process's clients share."""

from __future__ import annotations

import asyncio
import pickle
import threading
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
from distributed import get_worker

from strom_sqla.backends.changes import Change
from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.snapshot import RemoteRead
from strom_sqla.cluster import exchange, wire
from strom_sqla.cluster.exchange import Exchange, Gathered, Lost
from strom_sqla.cluster.messages import (
    Answers,
    Done,
    Greeting,
    Input,
    Job,
    Keeping,
    Kept,
    NeedsAnswers,
    PlanSpec,
    Shipped,
    UnknownPlan,
)
from strom_sqla.cluster.samples import KeySample
from strom_sqla.device import DeviceChoice, NoDeviceError, Pause, ProgramInfo, open_devices, peer_gpus
from strom_sqla.errors import Declined, TransientError
from strom_sqla.execution import DevicePart, Devices, Execution, Result, Runnable
from strom_sqla.execution.stages.spilling import as_columns
from strom_sqla.execution.stages.staged import together
from strom_sqla.lru import LruCache
from strom_sqla.options import Options, read_options
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.statistics import ColumnProfile, Domain
from strom_sqla.reasons import Cause
from strom_sqla.store import TableVersion
from strom_sqla.store.encoding.building import encode
from strom_sqla.store.encoding.codec import Encoded
from strom_sqla.store.encoding.columns import conformed, reordered, sliced
from strom_sqla.store.encoding.numbers import INTEGERS
from strom_sqla.store.memory import placement
from strom_sqla.store.memory.columns import StoredColumn

_THREADS = 16
_KEPT_PLANS = 512
_KEPT_ENDINGS = 4096
_OWN_OPTIONS = ("platform", "devices", "device_types", "memory_limit", "host_memory_limit", "cache_dir")

_threads = ThreadPoolExecutor(_THREADS, "strom-worker")  # An actor's own thread would serve one client at a time.
_published: dict[Hashable, tuple[object, list[StoredColumn]]] = {}
_call = threading.local()
_workers: WeakValueDictionary[str, Worker] = WeakValueDictionary()


async def _answer(callee: str, number: int, message: bytes, released: Sequence[str]) -> object:
    """A handler of Dask's takes a fraction of the time that an actor's method does."""
    return wire.framed(await _workers[callee].call(number, message, released))


class Worker:
    """A Dask actor. Dask drops it, and with it all that only its client used, when that client goes."""

    def __init__(self, token: str) -> None:
        self._choice = DeviceChoice()
        self._opened: Devices | None = None
        self._held: dict[str, StoredColumn] = {}
        self._read: dict[str, Encoded] = {}  # until they are settled
        self._versions_held: dict[Hashable, TableVersion] = {}  # A plan stays bound to the versions of its last run.
        self._plans: LruCache[Runnable] = LruCache(_KEPT_PLANS)
        self._cancellations: dict[int, threading.Event] = {}
        self._exchange = Exchange(get_worker())
        self._stages: dict[str, dict[str, StoredColumn]] = {}  # by statement and by token
        self._ended: LruCache[bool] = LruCache(_KEPT_ENDINGS)
        self._stages_lock = threading.Lock()
        _workers[token], get_worker().handlers["strom_call"] = self, _answer

    async def call(self, number: int, message: bytes, released: Sequence[str]) -> bytes:
        for token in released:
            self._held.pop(token, None)
            self._versions_held = {}
            self._read.pop(token, None)
        self._cancellations[number] = cancelled = threading.Event()
        try:
            return await asyncio.get_running_loop().run_in_executor(_threads, self._serve, message, cancelled)
        finally:
            del self._cancellations[number]

    async def cancel(self, number: int) -> None:
        if number in self._cancellations:
            self._cancellations[number].set()

    def _serve(self, message: bytes, cancelled: threading.Event) -> bytes:
        _call.cancelled, in_full, names_arrays = cancelled, False, False
        try:
            method, arguments, in_full, names_arrays = pickle.loads(message)
            return wire.dumps((method(self, *arguments), None), in_full, names_arrays)
        except Exception as error:  # for the client to raise
            return wire.dumps((None, error), in_full, names_arrays)

    @property
    def _devices(self) -> Devices:
        if self._opened is None or self._opened.is_retired:
            try:
                self._opened = Devices(*open_devices(self._choice))
            except NoDeviceError as error:
                raise TransientError(str(error)) from None
        return self._opened

    def greet(self, wishes: Options, number: int | None) -> Greeting:
        """The worker's own environment overrides the client's wishes. In a local cluster `number` picks its device."""
        own = read_options({}, {})
        options = replace(wishes, **{name: value for name in _OWN_OPTIONS if (value := getattr(own, name)) is not None})
        self._choice = choice = DeviceChoice.of(options)
        if options.host_memory_limit is not None:
            placement.host.limit.restrict(self, options.host_memory_limit)
        peers = []
        if number is not None and (peers := peer_gpus(choice)):
            own_device = peers[number % len(peers)]
            self._choice = replace(choice, platform=own_device.platform_index, devices=(own_device.index,))
        devices = self._devices
        return Greeting(devices.name, len(peers), devices.room, devices.storage.capacity, devices.bytes_per_second())

    def programs(self) -> list[ProgramInfo]:
        return self._devices.programs()

    def prepare_to_splice(self) -> None:
        self._devices.storage.prepare_to_splice()

    def hold(self, tokens: Sequence[str]) -> list[str]:
        """Gives those that it does not have."""
        found = {token: column for token in tokens if (column := exchange.columns.get(token))}
        self._held |= found
        return [token for token in tokens if token not in found]

    def keep(self, token: str, encoded: Encoded) -> None:
        with self._devices.devices[0].guard():
            self._register(token, placement.keep(encoded, self._devices.devices[0]))

    def read(
        self, tokens: Mapping[ColumnKey, str], table: Table, read: RemoteRead
    ) -> dict[ColumnKey, ColumnProfile | Unfit]:
        """Loads its share. `settle` follows, once the profiles of all shares are known."""
        profiles: dict[ColumnKey, ColumnProfile | Unfit] = {}
        with read() as columns:
            for at, source in columns.items():
                encoded = source if isinstance(source, Unfit) else encode(source, table.column(at).type)
                profiles[at] = encoded if isinstance(encoded, Unfit) else encoded.profile
                if not isinstance(encoded, Unfit):
                    self._read[tokens[at]] = encoded
        return profiles

    def settle(self, profiles: Mapping[str, ColumnProfile], rows: int) -> None:
        """Stores these columns in the form that all workers have agreed on."""
        for token, profile in profiles.items():
            if token in self._read:
                encoded = self._read.pop(token)
                if encoded.rows != rows:
                    raise Declined(Cause.CHANGED_MEANWHILE("A table changed while it was being read."))
            elif (column := self._column(token)).profile.layout == profile.layout:
                continue
            else:
                encoded = sliced(placement.on_host(column), 0, rows, padding=0)
            self.keep(token, conformed(encoded, profile))

    def splice(
        self, table: Table, rows: int, columns: Mapping[ColumnKey, tuple[str, ColumnProfile, str]], change: Change
    ) -> dict[ColumnKey, ColumnProfile]:
        """Each column comes with its token, the whole column's profile, and the token for its next version."""
        old = {at: self._column(token) for at, (token, _, _) in columns.items()}
        profiles = {at: profile for at, (_, profile, _) in columns.items()}
        with self._devices.devices[0].guard():
            version = TableVersion(rows, old, profiles=profiles)
            new = self._devices.storage.copied(table, version, change).columns if change.edits.size else old
        for at, column in new.items():
            self._register(columns[at][2], column)
        return {at: column.profile if change.edits.size else profiles[at] for at, column in new.items()}

    def publish(self, name: Hashable, manifest: object, tokens: Sequence[str]) -> None:
        """Keeps the columns for other clients, even after this one has gone."""
        _published[name] = manifest, [column for token in tokens if (column := exchange.columns.get(token))]

    def withdraw(self, names: Sequence[Hashable]) -> None:
        for name in names:
            _published.pop(name, None)

    def published(self, names: Sequence[Hashable]) -> list[Any]:
        return [_published[name][0] if name in _published else None for name in names]

    def sample(self, token: str) -> KeySample:
        return KeySample.of(exchange.on_host(token))

    def run(self, job: Job, spec: PlanSpec | None, answers: Answers, execution: Execution) -> Done:
        devices, fetch_answers = self._devices, partial(self._answers, answers)
        key = job.plan, devices, devices.room
        if (runnable := self._plans.get(key)) is None:
            if spec is None:
                raise UnknownPlan
            facts = Facts(spec.statistics, spec.values, spec.intervals_compare_by_length)
            runnable = self._plans.put(key, devices.prepare(spec.plan, facts, spec.optimize_kernels, fetch_answers))
        pause, results, rows = partial(_pause, _call.cancelled), [], 0
        execution = execution._replace(pause=pause, fetch_answers=fetch_answers, source_of=_short_of_memory)
        whole, received = self._versions(job.whole, pause)
        for inputs, keys in job.pieces:
            piece, nbytes = self._versions(inputs, pause)
            results.append(runnable.run(whole | piece, execution._replace(values=(*execution.values, *keys))))
            rows, received = rows + sum(version.rows for version in (piece or whole).values()), received + nbytes
        result = together(results)
        pieces = sum(max(sum(part.pieces for part in each.parts), 1) for each in results)
        result = replace(result, parts=(DevicePart(devices.name, pieces, rows, 0.0, received),))
        kept = self._keep_rows(result, job.keeping) if job.keeping else None
        return Done(replace(result, pieces=()) if kept else result, runnable.sources if spec else (), kept)

    def end(self, statement: str) -> None:
        """Drops its stages' rows, and those of any job that is still running."""
        with self._stages_lock:
            self._ended.put(statement, True)
            self._stages.pop(statement, None)

    def _keep_rows(self, result: Result, keeping: Keeping) -> Kept:
        rows, columns = as_columns(result.pieces)
        if keeping.is_ordered:
            order = np.argsort(INTEGERS.stored(columns[-1]), kind="stable")
            columns = [reordered(column, order) for column in columns]
        stored = {keeping.token_of(at): placement.keep(column, None, False) for at, column in enumerate(columns)}
        with self._stages_lock:
            if not self._ended.get(keeping.statement):
                self._stages.setdefault(keeping.statement, {}).update(stored)
                exchange.columns.update(stored)
        return Kept(rows, [each.profile for each in columns], KeySample.of(columns[-1]) if keeping.is_ordered else None)

    def _answers(self, answers: Answers, call: Call, domain: Domain) -> TableVersion:
        if (call, domain) not in answers:
            raise NeedsAnswers(call, domain)
        return self._version(answers[call, domain])

    def _versions(self, inputs: Mapping[Table, Input], pause: Pause) -> tuple[dict[Table, TableVersion], int]:
        """Also returns the bytes that came from other workers."""
        versions, received = {}, 0
        for table, given in inputs.items():
            if isinstance(given, Gathered):
                versions[table], nbytes = self._exchange.gather(given, pause)
                received += nbytes
            else:
                versions[table] = self._version(given)
        return versions, received

    def _version(self, shipped: Shipped) -> TableVersion:
        held = self._versions_held
        columns = {
            at: self._column(each) if isinstance(each, str) else placement.keep(each, None, False)
            for at, each in shipped.columns.items()
        }
        if not all(isinstance(each, str) for each in shipped.columns.values()):
            return TableVersion(shipped.rows, columns)
        key = shipped.rows, *columns.items()
        return held.get(key) or held.setdefault(key, TableVersion(shipped.rows, columns))

    def _column(self, token: str) -> StoredColumn:
        column = self._held.get(token)
        if column is None or not column.is_held:
            raise Lost(token)
        return column

    def _register(self, token: str, column: StoredColumn) -> None:
        self._held[token] = exchange.columns[token] = column
        self._versions_held = {}


def _pause(cancelled: threading.Event, seconds: float) -> None:
    if cancelled.wait(seconds):
        raise TransientError("The client has stopped waiting.")


def _short_of_memory(*_: object) -> NoReturn:
    raise TransientError("Host memory is short on a worker.")
