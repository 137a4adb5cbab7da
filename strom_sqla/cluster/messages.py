"""What a client asks of a worker, and what it gets back."""

import uuid
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from strom_sqla.cluster.exchange import Gathered, KeyRange
from strom_sqla.cluster.samples import KeySample
from strom_sqla.execution import Result
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.expressions import Call
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.statistics import ColumnProfile, Domain, Statistics
from strom_sqla.plan.types import Datum
from strom_sqla.store.encoding.codec import Encoded


def new_token() -> str:
    return uuid.uuid4().hex


class UnknownPlan(Exception):
    """The plan must be sent along."""


class NeedsAnswers(Exception):
    """The worker lacks the lookup table for a call and a domain."""


class Greeting(NamedTuple):
    device: str
    devices: int  # of its kind on the worker's machine, or 0 if it is a CPU
    room: int
    capacity: int
    bytes_per_second: float


class Shipped(NamedTuple):
    """Some rows of a table: each column's token, or else the column itself."""

    rows: int
    columns: Mapping[ColumnKey, str | Encoded]


class PlanSpec(NamedTuple):
    plan: Node
    statistics: Statistics
    values: Sequence[Datum]
    intervals_compare_by_length: bool
    optimize_kernels: bool


Input = Shipped | Gathered
Answers = Mapping[tuple[Call, Domain], Shipped]


class Keeping(NamedTuple):
    """A job's rows stay on its worker until the statement ends."""

    statement: str
    token: str
    is_ordered: bool  # by the last column

    def token_of(self, position: int) -> str:
        return f"{self.token}/{position}"


class Job(NamedTuple):
    """One worker's part of a task."""

    plan: str  # its token
    whole: Mapping[Table, Input]
    pieces: Sequence[tuple[Mapping[Table, Input], KeyRange]]  # The plan gets the range as its last two parameters.
    keeping: Keeping | None


class Kept(NamedTuple):
    rows: int
    profiles: Sequence[ColumnProfile]
    sample: KeySample | None


class Done(NamedTuple):
    result: Result  # without its rows, if they are kept
    sources: Sequence[str]  # of the kernels, the first time
    kept: Kept | None
