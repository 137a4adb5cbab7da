"""The workers that a cluster has at one time, and calls to them. A change of members makes a new pool."""

from __future__ import annotations

import asyncio
import itertools
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from distributed import Actor, Client
from distributed.actor import ProxyRPC

from strom_sqla.cluster import wire
from strom_sqla.cluster.messages import Greeting, new_token
from strom_sqla.cluster.waiting import results_of
from strom_sqla.cluster.worker import Worker
from strom_sqla.device import Pause
from strom_sqla.errors import TransientError
from strom_sqla.reasons import Cause

TIMEOUT_SECONDS = 10.0  # for the scheduler to answer
ROLL_CALL_SECONDS = 2.0

_numbers = itertools.count()


class ClusterFault(TransientError):
    """The scheduler or a worker is out of reach."""

    cause = Cause.CLUSTER


class Member:
    """One worker, for as long as it lives."""

    greeting: Greeting

    def __init__(self, client: Client, address: str) -> None:
        self.address = address
        self.released: deque[str] = deque()  # tokens, which go with the next call
        self._token = token = new_token()
        self._future = client.submit(Worker, token, actor=True, workers=[address], allow_other_workers=False)
        self._future.result(TIMEOUT_SECONDS * 6)  # The worker imports the package.
        with client.as_current():
            self.actor: Any = Actor(Worker, address, self._future.key)
        self._link = client.rpc(address) if client.direct_to_workers else ProxyRPC(client.scheduler, address)

    async def call(self, number: int, message: bytes) -> bytes:
        released = [self.released.popleft() for _ in range(len(self.released))]
        arguments = {"number": number, "message": wire.framed(message), "released": released}
        reply: bytes = await self._link.strom_call(callee=self._token, **arguments)
        return reply

    @property
    def name(self) -> str:
        return f"{self.greeting.device} at {self.address}"


class Request(NamedTuple):
    member: Member
    method: Callable[..., Any]  # of Worker
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    value: Any
    error: Exception | None
    seconds: float
    nbytes: int  # of the request and the reply


class WorkerPool:
    def __init__(self, client: Any, members: Sequence[Member], addresses: frozenset[str]) -> None:
        self.client = client
        self.members = tuple(members)
        self.is_retired = False
        self._addresses = addresses  # of all the cluster's workers, those that are of no use too
        self._called_at = time.monotonic()

    @property
    def is_confidential(self) -> bool:
        """Whether nobody on the network can read a call. One may travel by way of the scheduler."""
        return all(map(is_confidential, [self.client.scheduler.address, *(each.address for each in self.members)]))

    @property
    def is_due_for_roll_call(self) -> bool:
        return time.monotonic() - self._called_at > ROLL_CALL_SECONDS

    def roll_call(self) -> frozenset[str]:
        """Asks Dask who is there, and retires the pool if that has changed."""
        self._called_at = time.monotonic()
        try:
            present = workers_of(self.client)
        except ClusterFault:
            self.is_retired = True
            raise
        self.is_retired |= present != self._addresses
        return present

    def to_all(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
        return self.call([Request(member, method, arguments) for member in self.members], **options)

    def call(self, requests: Sequence[Request], **options: Any) -> list[Any]:
        replies = self.ask(requests, **options)
        for reply in replies:
            if reply.error:
                raise reply.error
        return [reply.value for reply in replies]

    def ask(
        self, requests: Sequence[Request], in_full: bool = False, names_arrays: bool = False, pause: Pause = time.sleep
    ) -> list[Reply]:
        """All at once. Unless they are sent `in_full`, they must bear being repeated."""
        numbers = [next(_numbers) for _ in requests]
        futures: list[Future[tuple[bytes, float, int]]] = []
        try:
            for number, request in zip(numbers, requests, strict=True):
                futures.append(self._start(request, number, in_full, names_arrays))
            replies = [_reply(*each) for each in results_of(futures, lambda: self._watch(pause))]
        finally:
            for number, request, future in zip(numbers, requests, futures, strict=False):
                if future.cancel():
                    with suppress(RuntimeError):
                        request.member.actor.cancel(number)
        for at, reply in enumerate(replies):
            if isinstance(reply.error, wire.Unknown) and not in_full:
                [replies[at]] = self.ask([requests[at]], True, names_arrays, pause)
        return replies

    def tell(self, request: Request) -> None:
        """Does not wait for a reply."""
        with suppress(ClusterFault):
            self._start(request, next(_numbers), True, False)

    def _watch(self, pause: Pause) -> None:
        pause(0)
        if self.is_due_for_roll_call and not self.roll_call() >= {each.address for each in self.members}:
            raise ClusterFault("A worker of the cluster was lost.")

    def _start(
        self, request: Request, number: int, in_full: bool, names_arrays: bool
    ) -> Future[tuple[bytes, float, int]]:
        """The future gives the reply, the seconds that it took, and the request's bytes."""
        member, method, arguments = request
        message = wire.dumps((method, arguments, in_full, names_arrays), in_full, names_arrays)

        async def call() -> tuple[bytes, float, int]:
            started = time.perf_counter()
            try:
                return await member.call(number, message), time.perf_counter() - started, len(message)
            except Exception:  # The worker's own errors come as replies, so this is Dask's.
                self.is_retired = True
                raise ClusterFault("A worker of the cluster was lost.") from None

        if self.client.status != "running":
            self.is_retired = True
            raise ClusterFault("The connection to the cluster's scheduler is closed.")
        return asyncio.run_coroutine_threadsafe(call(), self.client.loop.asyncio_loop)


def is_confidential(address: str) -> bool:
    """Whether the link to a Dask address is encrypted, or stays on this machine."""
    parts = urlsplit(address)
    return parts.scheme in ("tls", "wss", "inproc") or is_loopback(parts.hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:  # a name
        return host == "localhost"


def workers_of(client: Any) -> frozenset[str]:
    try:
        if client.status == "running":
            return frozenset(client.sync(client.scheduler.ncores, callback_timeout=TIMEOUT_SECONDS))
    except (OSError, RuntimeError):
        pass
    raise ClusterFault("The cluster's scheduler does not answer.")


def _reply(content: bytes, seconds: float, sent: int) -> Reply:
    try:
        value, error = pickle.loads(content)
    except wire.Unknown as unknown:
        value, error = None, wire.Unknown(*unknown.args)  # A traceback would keep the callers' columns in a cycle.
    return Reply(value, error, seconds, sent + len(content))
