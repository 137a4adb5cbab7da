"""The Session of a DuckDB connection."""

import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import duckdb

from strom_sqla.backends.assumptions import Assumptions, RecordingCatalog
from strom_sqla.backends.duckdb import files, results
from strom_sqla.backends.duckdb.background import DuckDBBackgroundConnection
from strom_sqla.backends.duckdb.catalog import DuckDBNames, StoredTable
from strom_sqla.backends.duckdb.connection.instance import FileDatabase
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect.quoting import fold
from strom_sqla.backends.duckdb.dialect.rules import rules_for
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.backends.duckdb.dialect.types import sql_of
from strom_sqla.backends.duckdb.estimates import DuckDBEstimator
from strom_sqla.backends.duckdb.files import FileSource
from strom_sqla.backends.duckdb.freshness import WRITTEN, Observer, SessionState, Uncacheable
from strom_sqla.backends.duckdb.guard import Guard
from strom_sqla.backends.duckdb.load.fetch import tried
from strom_sqla.backends.duckdb.names import GuardedNames
from strom_sqla.backends.duckdb.snapshot import DuckDBSnapshot, list_files
from strom_sqla.backends.estimates import Speeds
from strom_sqla.backends.results import Description, Parameters
from strom_sqla.backends.session import BackgroundConnection, Session, TransactionLost
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.types import SqlType
from strom_sqla.reasons import Cause, Reason
from strom_sqla.sql.rules import Rules

_ATTACHED_LATER = Cause.CHANGED_MEANWHILE("A database was attached after the transaction began.")
_UNSETTLED = Cause.CHANGED_MEANWHILE("A file was modified in the last two seconds.")


class _Verdict(NamedTuple):
    """The outcome of a full check, which stands for as long as the session's state and these files do."""

    signatures: Mapping[FileSource, files.Signature]
    tokens: Mapping[Table, Hashable]
    reasons: tuple[Reason, ...]


class _Context(NamedTuple):
    """What has been worked out under one session state."""

    state: SessionState
    names: DuckDBNames
    rules: Rules
    verdicts: WeakKeyDictionary[Assumptions, _Verdict]


def open_session(watched: WatchedConnection) -> Session:
    return DuckDBSession(watched)


class DuckDBSession:
    @property
    def speeds(self) -> Speeds:
        return DuckDBEstimator.speeds

    def __init__(self, watched: WatchedConnection) -> None:
        self.database: Hashable = FileDatabase(watched.path) if watched.path else watched.instance.identity
        self.context: _Context | None = None
        self._watched, self._observer, self._identity = watched, Observer(watched), object()

    def statement(self, cursor: Any = None) -> "DuckDBStatement":
        return DuckDBStatement(self, Guard(self._watched, self._observer))

    def background_connection(self, has_result: bool) -> BackgroundConnection | None:
        """Any statement would discard a result. A connection that has set nothing has the settings of a new one."""
        watched, state = self._watched, self.context.state if self.context else None
        if not has_result:
            with self.statement() as context:
                state = context.state()
        elif watched.settings_made and (state is None or state.changes != watched.changes):
            return None
        return DuckDBBackgroundConnection(watched, state, DuckDBSession)

    def context_of(self, state: SessionState) -> _Context:
        if self.context is None or self.context.state != state:
            names = DuckDBNames(self._watched, state, self._identity)
            self.context = _Context(state, names, rules_for(VERSION, state.settings), WeakKeyDictionary())
        return self.context


class DuckDBStatement:
    def __init__(self, session: DuckDBSession, guard: Guard) -> None:
        self.database, self.results = session.database, results.DuckDBResults(guard)
        self._session, self._guard, self.state = session, guard, guard.state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.end()

    @property
    def estimator(self) -> DuckDBEstimator:
        return DuckDBEstimator(self._guard, self._look().names.estimates)

    def require_standard_parameters(self, parameters: Parameters) -> None:
        """DuckDB has no adapters."""

    def catalog(self) -> RecordingCatalog:
        context = self._look()
        return RecordingCatalog(GuardedNames(self._guard, context.names), context.rules)

    def describe(self, sql: str, parameters: Parameters) -> Description:
        return results.describe(self._guard, sql, parameters)

    def check(self, assumptions: Assumptions, sql: str, parameters: Parameters) -> DuckDBSnapshot | None:
        context = self._look()
        sources = (table.identity for table in assumptions.tables if isinstance(table.identity, FileSource))
        signatures, verdict = list_files(self._guard, sources), context.verdicts.get(assumptions)
        if verdict is None or verdict.signatures != signatures:
            if not assumptions.holds(GuardedNames(self._guard, context.names), context.rules):
                return None
            found = {table: self._token_of(table, context.state, signatures) for table in assumptions.tables}
            tokens = {table: token for table, token in found.items() if not isinstance(token, Uncacheable)}
            reasons = dict.fromkeys(token.reason for token in found.values() if isinstance(token, Uncacheable))
            verdict = _Verdict(signatures, tokens, tuple(reasons))
            if not (signatures and reasons):
                context.verdicts[assumptions] = verdict
        return self._snapshot(context, verdict)

    def presume(self, assumptions: Assumptions) -> DuckDBSnapshot | None:
        context = self._session.context
        if context is None or (verdict := context.verdicts.get(assumptions)) is None:
            return None
        if verdict.reasons or not self._guard.observer.seems_to_have(context.state):
            return None
        are_unchanged = all(map(files.seems_unchanged, verdict.signatures.values()))
        return self._snapshot(context, verdict) if are_unchanged else None

    def now(self) -> int:
        return self.evaluate(())[0]

    def evaluate(self, expressions: Sequence[tuple[str, SqlType]]) -> tuple[int, Sequence[str | None]]:
        guard = self._guard
        guard.state()
        has_type = "system.main.typeof({}) = system.main.typeof(CAST(NULL AS {}))"
        texts = (
            f"CASE WHEN {has_type.format(sql, sql_of(type))} THEN {tried(f'({sql})::VARCHAR')} END"
            for sql, type in expressions
        )
        query = ", ".join(["SELECT system.main.epoch_us(system.main.get_current_timestamp())", *texts])
        if expressions and not guard.was_unused:
            results.describe(guard, query, None)  # where an error leaves the transaction alive
        with guard():
            [(now, *values)] = guard.watched.ask(query)
        if None in values:
            raise Declined(Cause.DATABASE_ERROR("An expression without columns fails, or its type has changed."))
        return int(now), [each["value"] for each in values]

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._guard.watched.is_interrupted:
            raise TransactionLost(duckdb.InterruptException("INTERRUPT Error: Interrupted!"))

    def scope(self) -> Hashable:
        state = self._guard.state()
        return state.default_database, frozenset(state.session_settings.items())

    def _look(self) -> _Context:
        return self._session.context_of(self._guard.state())

    def _snapshot(self, context: _Context, verdict: _Verdict) -> DuckDBSnapshot:
        guard, names = self._guard, context.names
        seen = self.database, verdict.tokens, verdict.reasons, False, DuckDBEstimator(guard, names.estimates)
        return DuckDBSnapshot(*seen, self.pause, guard, names, verdict.signatures, context.state)

    def _token_of(
        self, table: Table, state: SessionState, signatures: Mapping[FileSource, files.Signature]
    ) -> Hashable:
        source, transaction = table.identity, self._guard.watched.transaction
        assert transaction
        if isinstance(source, StoredTable):
            watched, name = self._guard.watched, fold(source.name)
            if name in state.written:
                return Uncacheable(WRITTEN, transaction)
            if source.database == "temp":  # which only this connection can change
                token = state.tokens.get("temp", watched.writes)
                return state.table_tokens.of(name, token) if watched.is_alone else token
            token = state.tokens.get(source.database, Uncacheable(_ATTACHED_LATER, transaction))
            return state.table_tokens.of(name, token)
        assert isinstance(source, FileSource)
        if not files.is_settled(signatures[source]):
            return Uncacheable(_UNSETTLED, transaction)
        return signatures[source], tuple(state.settings.items())
