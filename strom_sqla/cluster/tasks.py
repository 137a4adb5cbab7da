"""Has the workers run a plan's tasks. Only the rows of the last stage come to the client."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn
from weakref import WeakKeyDictionary

from strom_sqla.cluster.assignment import ALL_KEYS, Piece, Share, StageTable, assign, shipped, whole
from strom_sqla.cluster.columns import RemoteColumn, edges_of
from strom_sqla.cluster.exchange import KeyRange, Lost, PeerLost
from strom_sqla.cluster.messages import (
    Done,
    Input,
    Job,
    Keeping,
    NeedsAnswers,
    PlanSpec,
    Shipped,
    UnknownPlan,
    new_token,
)
from strom_sqla.cluster.worker import Worker
from strom_sqla.cluster.worker_pool import Member, Request, WorkerPool
from strom_sqla.errors import TransientError
from strom_sqla.execution import Execution, Result
from strom_sqla.execution.processors import KeptAnswers
from strom_sqla.execution.results.decoding import Decoder
from strom_sqla.execution.stages.staged import row_bound, together
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.expressions import Call, Comparator, Comparison, Parameter
from strom_sqla.plan.nodes import Filter, Node, Scan, scanned_columns
from strom_sqla.plan.stages import Stage, Task
from strom_sqla.plan.statistics import Domain
from strom_sqla.plan.trees import transform
from strom_sqla.plan.types import INT8
from strom_sqla.store import TableVersion
from strom_sqla.store.encoding.columns import merged_profile

Tables = Mapping[Table, TableVersion]


class _Sent(NamedTuple):
    """A task as the workers know it. Its tables go by number, since a backend's own keys may not survive pickling."""

    names: dict[Table, Table]
    columns: dict[Table, tuple[ColumnKey, ...]]
    plan: Node
    tokens: dict[Hashable, str]  # by the bounds on its pieces' rows


class _Finished(NamedTuple):
    member: Member
    keeping: Keeping | None
    done: Done


class SentTasks:
    """One plan's tasks. Each is sent whole once, and named by a token after that."""

    def __init__(self, pool: WorkerPool, facts: Facts, optimize_kernels: bool) -> None:
        self._pool, self._facts, self._optimize_kernels = pool, facts, optimize_kernels
        self._sent: WeakKeyDictionary[Task, _Sent] = WeakKeyDictionary()
        self._answers: dict[tuple[Call, Domain], Shipped] = {}
        self._decoders: set[Decoder] = set()  # For as long as they live, replies need only name them.
        self.lookup_tables = KeptAnswers()
        self.sources: dict[str, None] = {}

    def run(self, task: Task, tables: Tables, execution: Execution, keeping: Keeping | None) -> list[_Finished]:
        sent = self._sent.get(task) or self._sent.setdefault(task, self._neutral(task, tables))
        try:
            pieces = assign(self._pool, task, sent.columns, tables)
        except Lost as lost:
            _forget(lost, tables)
        bounds = {alias: row_bound(max(piece.most_rows[alias] for piece in pieces)) for alias in task.divided}
        is_new, token = (key := tuple(bounds.values())) not in sent.tokens, sent.tokens.setdefault(key, new_token())
        undivided = {name: whole(tables[t], sent.columns[t]) for t, name in sent.names.items() if t not in task.divided}
        jobs = {
            member: Job(token, undivided, [_named(piece, sent) for piece in pieces if piece.member is member], keeping)
            for member in dict.fromkeys(piece.member for piece in pieces)
        }
        wishes = Execution(
            execution.values, dict(execution.verdicts), dict(execution.ranks), execution.waits, execution.is_timed
        )
        finished: dict[Member, Done] = {}
        while waiting := [member for member in jobs if member not in finished]:
            spec, answers = (self._spec(task, sent, bounds), self._answers) if is_new else (None, {})
            requests = [Request(member, Worker.run, (jobs[member], spec, answers, wishes)) for member in waiting]
            for member, reply in zip(waiting, self._pool.ask(requests, pause=execution.pause), strict=True):
                if reply.error is None:
                    done: Done = reply.value
                    part = replace(
                        done.result.parts[0], device=member.name, seconds=reply.seconds, client_bytes=reply.nbytes
                    )
                    finished[member] = done._replace(result=replace(done.result, parts=(part,)))
                    self.sources |= dict.fromkeys(done.sources)
                    self._decoders.update(piece.decoder for piece in done.result.pieces)
                else:
                    self._recover(reply.error, tables, execution)
                    is_new = True
        return [_Finished(member, keeping, finished[member]) for member in jobs]

    def _recover(self, error: Exception, tables: Tables, execution: Execution) -> None:
        """Raises, unless sending the plan with its lookup tables will help."""
        if isinstance(error, NeedsAnswers):
            table = self.lookup_tables(execution.fetch_answers, *error.args)
            self._answers[error.args] = shipped(table, tuple(table.columns))
        elif isinstance(error, Lost):
            _forget(error, tables)
        elif not isinstance(error, UnknownPlan):
            if isinstance(error, PeerLost):
                self._pool.roll_call()
            raise error

    def _neutral(self, task: Task, tables: Tables) -> _Sent:
        read, first = scanned_columns(task.plan), len(self._facts.values)
        names = {table: Table(number, table.name, ()) for number, table in enumerate(read)}
        reads_in_place = any(edges_of(tables[each.source]) for each in task.divided.values())

        def neutral(node: Node) -> Node:
            if not isinstance(node, Scan):
                return node
            scan, divided = replace(node, table=names[node.table]), task.divided.get(node.table)
            if not reads_in_place or divided is None or divided.key is None:
                return scan
            key = scan.outputs[scan.positions.index(divided.key)]
            least = Comparison(Comparator.GREATER_EQUAL, key, Parameter(first, INT8))
            return Filter(scan, (least, Comparison(Comparator.LESS_EQUAL, key, Parameter(first + 1, INT8))))

        return _Sent(names, read, transform(task.plan, neutral), {})

    def _spec(self, task: Task, sent: _Sent, bounds: Mapping[Table, int]) -> PlanSpec:
        statistics = {**task.statistics, **{a: task.statistics[a].piece(rows) for a, rows in bounds.items()}}
        facts, renamed = self._facts, {name: statistics[table] for table, name in sent.names.items()}
        values = *facts.values, *ALL_KEYS
        return PlanSpec(sent.plan, renamed, values, facts.intervals_compare_by_length, self._optimize_kernels)


class StatementRunner:
    """One execution's stages. The workers keep their rows until it is closed."""

    def __init__(self, pool: WorkerPool, tasks: SentTasks) -> None:
        self._pool, self._tasks = pool, tasks
        self._token: str | None = None

    def run(self, task: Task, tables: Tables, execution: Execution) -> Result:
        return _joined(self._tasks.run(task, tables, execution, None))

    def store(self, stage: Stage, tables: Tables, execution: Execution) -> tuple[list[Result], TableVersion]:
        self._token = token = self._token or new_token()
        keepings = (Keeping(token, new_token(), stage.buckets is not None) for _ in stage.tasks)
        each = [self._tasks.run(task, tables, execution, k) for task, k in zip(stage.tasks, keepings, strict=True)]
        return list(map(_joined, each)), _as_table([one for finished in each for one in finished])

    def close(self) -> None:
        for member in self._pool.members if self._token else ():
            self._pool.tell(Request(member, Worker.end, (self._token,)))


def _named(piece: Piece, sent: _Sent) -> tuple[dict[Table, Input], KeyRange]:
    return {sent.names[alias]: given for alias, given in piece.inputs.items()}, piece.keys


def _joined(finished: Sequence[_Finished]) -> Result:
    return together([each.done.result for each in finished])


def _as_table(finished: Sequence[_Finished]) -> StageTable:
    made = [(member, keeping, done.kept) for member, keeping, done in finished if keeping and done.kept]
    made = [each for each in made if each[2].rows] or made[:1]
    rows = sum(kept.rows for _, _, kept in made)
    columns = list(zip(*(kept.profiles for _, _, kept in made), strict=True))
    shares = [
        Share(member, kept.rows, {at: keeping.token_of(at) for at in range(len(columns))}, kept.sample)
        for member, keeping, kept in made
    ]
    return StageTable(shares, {at: merged_profile(profiles, rows) for at, profiles in enumerate(columns)})


def _forget(lost: Lost, tables: Tables) -> NoReturn:
    for column in (column for version in tables.values() for column in version.columns.values()):
        if isinstance(column, RemoteColumn) and column.token in lost.args:
            column.is_held = False
    raise TransientError("Host memory is short on a worker, which has dropped a column.")
