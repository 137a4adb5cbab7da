"""The Session of a PostgreSQL connection."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from strom_sqla.backends.assumptions import Assumptions, RecordingCatalog
from strom_sqla.backends.estimates import Speeds
from strom_sqla.backends.postgresql import freshness, row_security
from strom_sqla.backends.postgresql.background import PostgresBackgroundConnection
from strom_sqla.backends.postgresql.catalog import PostgresNames, Relation
from strom_sqla.backends.postgresql.connection.channel import Channel, Refused
from strom_sqla.backends.postgresql.connection.settings import Watched
from strom_sqla.backends.postgresql.connection.waiting import Waiting
from strom_sqla.backends.postgresql.dialect.rules import Server, rules_for
from strom_sqla.backends.postgresql.dialect.types import FIRST_USER_OID, builtin_type, opaque_type
from strom_sqla.backends.postgresql.drivers.choice import driver_for
from strom_sqla.backends.postgresql.drivers.protocol import Driver
from strom_sqla.backends.postgresql.estimates import PostgresEstimator
from strom_sqla.backends.postgresql.freshness import Bookmark, Checked, Queries, SessionState
from strom_sqla.backends.postgresql.load import table_scans
from strom_sqla.backends.postgresql.results import PostgresResults
from strom_sqla.backends.postgresql.row_security import Policies
from strom_sqla.backends.postgresql.snapshot import PostgresSnapshot
from strom_sqla.backends.postgresql.tracking.stream import Stream, stream_of
from strom_sqla.backends.results import Description, Parameters
from strom_sqla.backends.session import BackgroundConnection, Session
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table, View
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.reasons import Cause, Reason
from strom_sqla.sql.rules import Rules

OLDEST_VERSION = 14
_STAMPED = frozenset({"relation", "is_builtin"})  # the questions whose answers the stamps vouch for
_NOW = "SELECT EXTRACT(epoch FROM pg_catalog.now())::pg_catalog.text"


class _Context(NamedTuple):
    """What has been worked out under one session state."""

    state: SessionState
    names: PostgresNames
    rules: Rules


class _Verdict(NamedTuple):
    """The outcome of a full check."""

    queries: Queries
    checked: Checked
    can_stand: bool  # for as long as nothing commits and the session stays the same
    can_be_renewed: bool  # after commits too, if they leave the stamps alone
    bookmark: Bookmark | None
    context: _Context
    names: Sequence[tuple[tuple[str, ...], bool]]
    relations: Sequence[Relation]
    sources: dict[Table, table_scans.Source]
    tokens: Mapping[Table, Hashable]
    reasons: tuple[Reason, ...]
    is_tracked: bool


def open_session(connection: Any) -> Session:
    return PostgresSession(driver_for(connection))


class PostgresSession:
    """Keeps what earlier statements have found out, for as long as the server confirms it."""

    @property
    def speeds(self) -> Speeds:
        return PostgresEstimator.speeds

    def __init__(self, driver: Driver, must_give_way: bool = False) -> None:
        self.database: Hashable = "postgresql", driver.address
        self.channel = Channel(driver, must_give_way)
        self.incarnation: Hashable = None
        self.watched: Watched | None = None
        self.context: _Context | None = None
        self.snapshot: str | None = None  # of the last check
        self.is_busy = False  # That differed from the one before.
        self.answers: dict[str, Sequence[tuple[Any, ...]]] = {}
        self.verdicts: WeakKeyDictionary[Assumptions, _Verdict] = WeakKeyDictionary()

    @contextmanager
    def statement(self, cursor: Any = None) -> Iterator["PostgresStatement"]:
        waiting = Waiting(self.channel)
        try:
            yield PostgresStatement(self, waiting, cursor)
        finally:
            waiting.end()

    def background_connection(self, has_result: bool) -> BackgroundConnection:
        with self.statement() as context:
            return PostgresBackgroundConnection(
                self.channel, context.state(), partial(PostgresSession, must_give_way=True)
            )


class PostgresStatement:
    def __init__(self, session: PostgresSession, waiting: Waiting, cursor: Any) -> None:
        self.database = session.database
        self._session, self._channel, self._waiting, self._cursor = session, session.channel, waiting, cursor
        self._current: _Context | None = None  # once the server has confirmed it during this statement
        self._state: SessionState | None = None

    @property
    def estimator(self) -> PostgresEstimator:
        return PostgresEstimator(self._channel, lambda: self._look().names.estimates)

    @property
    def results(self) -> PostgresResults:
        state, names, _ = self._look()
        return PostgresResults(self._channel, self._cursor, state.settings, names.ask)

    def require_standard_parameters(self, parameters: Parameters) -> None:
        values = list(parameters.values() if isinstance(parameters, Mapping) else parameters or ())
        items = [item for value in values if isinstance(value, list | tuple) for item in value]
        if values and not self._channel.driver.has_standard_adapters(
            {*map(type, values), *map(type, items)}, self._cursor
        ):
            raise Declined(Cause.CONVERTER("A parameter has a type with an adapter of the user's own."))

    def catalog(self) -> RecordingCatalog:
        context = self._look()
        self._waiting.expect_delay()
        return RecordingCatalog(context.names, context.rules)

    def describe(self, sql: str, parameters: Parameters) -> Description:
        names = self._look().names
        columns = self._open(sql, parameters)
        types = []
        for column in columns:
            oid = column.type_code
            found = (
                builtin_type(oid)
                or opaque_type(oid, f"type {oid}")
                or (names.user_type(oid)[0] if oid >= FIRST_USER_OID else None)
            )
            types.append(found or SqlType(Kind.UNSUPPORTED, name=f"type {oid}"))
        return Description(tuple(column.name for column in columns), tuple(types), columns)

    def check(self, assumptions: Assumptions, sql: str, parameters: Parameters) -> Snapshot | None:
        earlier = self._session.verdicts.get(assumptions)
        checked = self._ask_again(earlier) if earlier and earlier.can_stand else None
        verdict = self._renewed(earlier, checked) if earlier and checked else None
        verdict = verdict or self._judge(assumptions, sql, parameters, earlier if checked else None, checked)
        if verdict is None:
            self._session.verdicts.pop(assumptions, None)
            return None
        if verdict is not earlier:
            self._session.verdicts[assumptions] = verdict
        if not verdict.context.state.is_read_committed:
            freshness.require_definitions_in_snapshot(self._channel, verdict.relations)
        verdict = self._with_scopes(verdict)
        self._current, state = verdict.context, verdict.context.state
        return PostgresSnapshot(
            self.database,
            verdict.tokens,
            verdict.reasons,
            verdict.is_tracked,
            self.estimator,
            self.pause,
            channel=self._channel,
            waiting=self._waiting,
            cursor=self._cursor,
            state=state,
            names=verdict.context.names,
            sources=verdict.sources,
            bookmark=verdict.bookmark,
        )

    def presume(self, assumptions: Assumptions) -> Snapshot | None:
        return None

    def now(self) -> int:
        return int(Decimal(self._channel.query_prepared(_NOW)[0][0]).scaleb(6))

    def evaluate(self, expressions: Sequence[tuple[str, SqlType]]) -> tuple[int, Sequence[str | None]]:
        """The check has confirmed their types."""
        try:
            [(now, *texts)] = self._channel.query(", ".join([_NOW, *(f"({sql})::text" for sql, _ in expressions)]))
        except Refused:
            if not self._channel.must_give_way:
                raise
            # The background gives no answer, and lacks the settings that the application has made up.
            return self.now(), [None] * len(expressions)
        return int(Decimal(now).scaleb(6)), texts

    def pause(self, seconds: float) -> None:
        self._waiting.pause(seconds)

    def scope(self) -> Hashable:
        state = self.state()
        return state.role, tuple(state.schemas), frozenset(state.plan_settings.items())

    def state(self) -> SessionState:
        """Unlike `_look`, it does not prepare to resolve names."""
        if self._state is None:
            self._state = self._current.state if self._current else freshness.read_state(*self._ask_state())
        return self._state

    def _open(self, sql: str, parameters: Parameters) -> Sequence[Any]:
        """Has the server plan the statement and check all its privileges, without reading a row."""
        with self._channel.sandbox() as driver:
            driver.execute(f"DECLARE strom NO SCROLL CURSOR FOR {sql}", parameters)
            return driver.execute("FETCH FORWARD 0 FROM strom")

    def _look(self) -> _Context:
        return self._current or self._adopt(*self._ask_state()[1:])

    def _ask_state(self) -> tuple[Watched, str, str]:
        if self._channel.driver.version < OLDEST_VERSION * 10_000:
            raise Declined(Cause.DATABASE_VERSION(f"PostgreSQL is older than version {OLDEST_VERSION}."))
        self._session.watched = self._session.watched or Watched.read(self._channel)
        try:
            [(snapshot, text)] = self._channel.query_prepared(freshness.state_query(self._session.watched))
        except Refused:  # The role may have changed to one that cannot read all those settings.
            self._session.watched = self._session.context = None
            self._session.verdicts.clear()
            raise
        return self._session.watched, snapshot, text

    def _adopt(self, snapshot: str, text: str) -> _Context:
        """Keeps what is known of names only if the session's state proves that it still holds."""
        context = self._session.context
        if (
            context is None
            or context.state[:2] != (snapshot, text)
            or (context.state.has_written and not self._current)
        ):
            assert self._session.watched
            state = freshness.read_state(self._session.watched, snapshot, text)
            names = PostgresNames(self._channel, self._session.answers, state.plan_settings)
            version = divmod(self._channel.driver.version, 10_000)
            server = Server(version, state.server_start, names.default_collation(), *names.user_casts())
            rules = rules_for(server, state.plan_settings)
            if context is None or context.rules is not rules:
                self._session.answers = names.answers = {}  # Verdicts under the earlier rules keep theirs.
            context = self._session.context = _Context(state, names, rules)
        self._current = context
        return context

    def _ask_again(self, verdict: _Verdict) -> Checked | None:
        """Asks for the stamps only if something is likely to have been committed."""
        session, checked = self._session, verdict.checked
        try:
            may_stand = not session.is_busy and session.snapshot == checked.snapshot
            if may_stand and self._channel.query_prepared(verdict.queries.short)[0] == checked.short:
                return checked
            return self._ask(verdict.queries)
        except Refused:  # a table may be gone, and its name mean another
            return None

    def _ask(self, queries: Queries) -> Checked:
        session, checked = self._session, Checked.of(self._channel.query_prepared(queries.long)[0])
        session.is_busy, session.snapshot = session.snapshot not in (None, checked.snapshot), checked.snapshot
        self._waiting.learn(checked.idle_timeout)
        return checked

    def _renewed(self, verdict: _Verdict, checked: Checked) -> _Verdict | None:
        """Returns the same verdict for what has now been checked, if it holds."""
        if checked is verdict.checked or checked.short == verdict.checked.short:
            return verdict
        if not verdict.can_be_renewed or checked.catalog != verdict.checked.catalog:
            return None
        (state, names, rules), sources = verdict.context, verdict.sources
        if (streams := {source.stream for source in sources.values()} - {None}) and streams != {self._stream(state)}:
            return None
        return verdict._replace(
            checked=checked,
            bookmark=_bookmark(verdict.queries, checked),
            context=_Context(state._replace(snapshot=checked.snapshot), names.keeping(verdict.names, sources), rules),
            tokens={table: (source.lineage, checked.snapshot) for table, source in sources.items()},
        )

    def _judge(
        self,
        assumptions: Assumptions,
        sql: str,
        parameters: Parameters,
        earlier: _Verdict | None,
        checked: Checked | None,
    ) -> _Verdict | None:
        """Starting from what the earlier verdict's query has just given saves resolving names twice."""
        context = self._adopt(checked.snapshot, checked.session) if checked else self._look()
        if not assumptions.holds(context.names, context.rules):
            return None
        self._waiting.expect_delay()
        names = assumptions.relation_names()
        queries = self._queries(context, names)
        if not (checked and earlier and earlier.queries == queries):
            checked = self._ask(queries)
        is_stamped = True  # The stamps cover these relations, and are no later than they.
        if (checked.snapshot, checked.session) != context.state[:2]:  # committed before the locks were taken
            context = self._adopt(checked.snapshot, checked.session)
            if not assumptions.holds(context.names, context.rules):
                return None
            is_stamped = queries == self._queries(context, names)
        relations = [context.names.details(name, only) for name, only in names]
        accesses = list(map(freshness.read_access, checked.accesses))
        if any(access.oid != relation.oid for access, relation in zip(accesses, relations, strict=True)):
            self._session.context = self._current = None
            raise Declined(Cause.CHANGED_MEANWHILE("A table was replaced after the transaction's snapshot was taken."))
        views = [relation.oid for relation in relations if isinstance(relation.meaning, View)]
        row_security.require_own_policies(self._channel, views, context.state.is_read_committed)
        # Planning the statement takes a busy server longer than all else here.
        is_plain = not views and all(access.may_read_all and not access.is_filtered for access in accesses)
        is_plain &= context.state.is_read_committed  # Otherwise the stamps are of the catalog as it was.
        if not (is_plain and earlier and earlier.checked.catalog == checked.catalog):
            self._open(sql, parameters)
        self._session.incarnation = self._session.incarnation or freshness.read_incarnation(self._channel)

        state = context.state
        sources, tokens, reasons, written = {}, {}, [], freshness.written_tables(self._channel, state)
        for relation, access in zip(relations, accesses, strict=True):
            if isinstance(table := relation.meaning, Table):
                lineage = policies = None
                reason = freshness.why_uncacheable(state, relation, access, written)
                if access.is_filtered and not reason:
                    policies, reason = self._policies(context, relation)
                    relation = replace(relation, seal=None, key=())  # The log shows such a role nothing.
                if reason:
                    reasons.append(reason)
                else:
                    lineage = self._lineage(state, relation, access)
                    tokens[table] = lineage, state.snapshot
                # Grants on single columns leave out ctid, and a scan of a ctid range takes no predicate lock.
                by_ranges = access.may_read_all and not state.is_serializable
                sources[table] = table_scans.Source(relation, by_ranges, lineage, policies)
                if relation.key and sources[table].can_follow:
                    sources[table] = replace(sources[table], stream=self._stream(state))
        # Grants on single columns are not in the row, and only under READ COMMITTED does the snapshot vouch for them.
        can_stand = not state.has_written and (state.is_read_committed or all(a.may_read_all for a in accesses))
        is_tracked = not reasons and all(source.relation.seal for source in sources.values())
        asked = {method for (method, _), _ in assumptions.answers}
        can_be_renewed = is_plain and is_stamped and not reasons and asked <= _STAMPED and not assumptions.has_refusal
        standing = queries, checked, can_stand, can_be_renewed, _bookmark(queries, checked) if is_stamped else None
        return _Verdict(
            *standing, context, names, relations, sources, tokens, tuple(dict.fromkeys(reasons)), is_tracked
        )

    def _queries(self, context: _Context, names: Sequence[tuple[tuple[str, ...], bool]]) -> Queries:
        assert self._session.watched
        relations = [(name, context.names.details(name, only)) for name, only in names]
        return freshness.check_queries(self._session.watched, relations)

    def _stream(self, state: SessionState) -> Stream:
        return stream_of(self._channel.driver, self.database, state.server_start)

    def _policies(self, context: _Context, relation: Relation) -> tuple[Policies | None, Reason | None]:
        name = relation.meaning.name
        if (policies := context.names.policies(relation.oid)) is None:
            return None, Cause.ROW_SECURITY(f"A policy of table {name} depends on more than settings and tables.")
        if policies.reads_tables and context.state.has_written:
            return None, Cause.OWN_WRITES(f"The transaction may have written to what a policy of table {name} reads.")
        return policies, None

    def _with_scopes(self, verdict: _Verdict) -> _Verdict:
        """An application's own settings are not in the check's row, so they are read for each statement."""
        filtered = {table: source.policies.scope_sql for table, source in verdict.sources.items() if source.policies}
        if not filtered:
            return verdict
        state = verdict.context.state
        # Not prepared, since a plan would keep the value of a function that claims to be immutable.
        [(snapshot, *scopes)] = self._channel.query(f"SELECT {', '.join([state.snapshot_sql, *filtered.values()])}")
        if None in scopes:
            raise Declined(table_scans.POLICIES_CHANGED)
        sources = {t: replace(verdict.sources[t], scope=scope) for t, scope in zip(filtered, scopes, strict=True)}
        # If these values are of a later snapshot, no resident rows are known to go with them.
        tokens = dict.fromkeys(filtered, object()) if snapshot != state.snapshot else {}
        return verdict._replace(sources=verdict.sources | sources, tokens={**verdict.tokens, **tokens})

    def _lineage(self, state: SessionState, relation: Relation, access: freshness.Access) -> Hashable:
        files = tuple((member.oid, member.file) for member in relation.members)
        # Where ctid is off limits, partitions come in the server's order instead of that of their places.
        order = access.may_read_all and len(files) > 1
        return state.server_start, self._session.incarnation, access.file, files, order, relation.key


def _bookmark(queries: Queries, checked: Checked) -> Bookmark | None:
    return Bookmark(queries.bookmark, int(checked.position), checked.tables) if checked.position else None
