"""Finds out, in one round trip, what a PostgreSQL statement would see. docs/soundness.md says why this is sound."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from strom_sqla.backends.postgresql import stamps
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.connection.channel import Channel
from strom_sqla.backends.postgresql.connection.settings import Watched
from strom_sqla.backends.postgresql.connection.waiting import IDLE_TIMEOUT
from strom_sqla.backends.postgresql.dialect.quoting import identifier, literal, oid_array
from strom_sqla.backends.postgresql.tracking.stream import POSITION
from strom_sqla.errors import Declined
from strom_sqla.reasons import Cause, Reason

# Names a snapshot. A standby's text leaves out the running transactions, so it gets a word that no other has.
_SNAPSHOT = """(
    SELECT taken::pg_catalog.text || CASE {own}
        WHEN pg_catalog.pg_is_in_recovery() AND pg_catalog.pg_snapshot_xmin(taken) <> pg_catalog.pg_snapshot_xmax(taken)
        THEN pg_catalog.concat(' ', pg_catalog.pg_backend_pid(), '@', EXTRACT(epoch FROM CASE
            WHEN pg_catalog.starts_with(pg_catalog.current_setting('transaction_isolation'), 'read ')
            THEN pg_catalog.statement_timestamp() ELSE pg_catalog.now() END))
        ELSE '' END
    FROM pg_catalog.pg_current_snapshot() AS taken)"""
_OWN = "pg_catalog.pg_current_xact_id_if_assigned()"
SNAPSHOT = _SNAPSHOT.format(own="")
_PRIMARYS_SNAPSHOT = "pg_catalog.pg_current_snapshot()::pg_catalog.text"  # which is planned sooner
# Any server's text leaves out the session's own transaction. A query that asks for that gets no parallel workers.
_WRITERS_SNAPSHOT = _SNAPSHOT.format(
    own=f"WHEN pg_catalog.pg_visible_in_snapshot({_OWN}, taken) THEN ',' || {_OWN}::pg_catalog.text"
)
SERVER_START = "pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())"
_OWN_SETTINGS = ("transaction_isolation", "server_encoding", "client_encoding", "row_security", "search_path")
_SESSION = (
    f"pg_catalog.json_build_array({_OWN} IS NOT NULL, pg_catalog.pg_is_in_recovery(), "
    f"{SERVER_START}, CURRENT_USER, pg_catalog.current_schemas(true), ARRAY[{{settings}}])::pg_catalog.text"
)
# Functions such as to_regclass answer from a cache, which a session updates when it parses a table's name or gets a new
# lock. A prepared check may do neither within a transaction. This briefly locks a relation that cannot exist.
_CATCH_UP = "pg_catalog.pg_relation_size(0::pg_catalog.regclass) IS NULL"
# Recovery from a crash keeps the start time and may give out transaction numbers again, but it resets statistics.
_INCARNATION = """
    SELECT concat_ws(' ', oid, (SELECT date_part('epoch', stats_reset) FROM pg_stat_get_archiver()))
    FROM pg_database WHERE datname = current_database()
"""
# A transaction keeps such a lock on each table that it has written to or altered, also through triggers and cascades.
_WRITTEN = """
    SELECT relation::pg_catalog.text FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid()
    AND locktype = 'relation' AND mode NOT IN ('AccessShareLock', 'RowShareLock')
"""
_REDEFINED = """
    SELECT 1 FROM (
        SELECT xmax FROM pg_class WHERE oid = ANY ({oids})
        UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = ANY ({oids})
        UNION ALL SELECT xmax FROM pg_rewrite WHERE ev_class = ANY ({oids})
        UNION ALL SELECT xmax FROM pg_enum
        UNION ALL SELECT xmax FROM pg_proc WHERE oid >= 16384
    ) AS definitions WHERE age(xmax) <= age(xid(pg_snapshot_xmin(pg_current_snapshot()))) LIMIT 1
"""


class SessionState(NamedTuple):
    """All that decides what a session's names mean and what its tables hold."""

    snapshot: str
    text: str  # the rest, as the server sent it
    has_written: bool
    is_standby: bool
    server_start: float
    role: str
    schemas: Sequence[str]
    settings: Mapping[str, str]
    plan_settings: Mapping[str, str]  # those of them that may bear on a plan

    @property
    def snapshot_sql(self) -> str:
        """Gives `snapshot` for as long as nothing commits."""
        return _WRITERS_SNAPSHOT if self.has_written else SNAPSHOT if self.is_standby else _PRIMARYS_SNAPSHOT

    @property
    def is_read_committed(self) -> bool:
        return self.settings["transaction_isolation"].startswith("read ")

    @property
    def is_serializable(self) -> bool:
        return self.settings["transaction_isolation"] == "serializable"


class Access(NamedTuple):
    """What the server says of one name in the statement."""

    oid: int | None
    may_read_all: bool  # and not only some columns
    is_filtered: bool  # by row security
    file: int | None


class Queries(NamedTuple):
    """The checks of one statement. The first two take its locks, as it would."""

    short: str  # gives the snapshot, the rest of the session's state, and each name's `Access`
    long: str  # gives a `Checked`
    bookmark: str  # gives the first three fields of that


class Checked(NamedTuple):
    snapshot: str
    position: str | None  # in the write-ahead log, if a table is published
    tables: str  # a stamp
    meanings: str  # another
    idle_timeout: str
    session: str
    accesses: tuple[str, ...]

    @classmethod
    def of(cls, row: Sequence[Any]) -> "Checked":
        return cls._make((*row[:6], tuple(row[6:])))

    @property
    def short(self) -> tuple[str, ...]:
        return self.snapshot, self.session, *self.accesses

    @property
    def catalog(self) -> tuple[str, ...]:
        """All that names and privileges depend on."""
        return self.tables, self.meanings, self.session, *self.accesses


class Bookmark(NamedTuple):
    """Where a check left off. While `query` gives the same stamp, its relations are as they were read."""

    query: str
    position: int
    stamp: str


def read_state(watched: Watched, snapshot: str, text: str) -> SessionState:
    has_written, is_standby, server_start, role, schemas, values = json.loads(text)
    named = zip((*_OWN_SETTINGS, *watched.defaults), values, strict=True)
    settings = {name: value for name, value in named if value is not None}
    of_plans = {name: value for name, value in settings.items() if watched.bears_on_plans(name, value)}
    state = SessionState(snapshot, text, has_written, is_standby, server_start, role, schemas, settings, of_plans)
    if settings["server_encoding"] != "UTF8" or settings["client_encoding"] != "UTF8":
        raise Declined(Cause.SETTING("The encoding of the database or of the client is not UTF8."))
    if next(schema for schema in schemas if not schema.startswith("pg_temp_")) != "pg_catalog":
        raise Declined(Cause.SETTING("The setting search_path puts a schema before pg_catalog."))
    return state


def state_query(watched: Watched) -> str:
    return f"SELECT {_WRITERS_SNAPSHOT}, {_session(watched)} WHERE {_CATCH_UP}"


def check_queries(watched: Watched, relations: Sequence[tuple[tuple[str, ...], Relation]]) -> Queries:
    accesses = [
        f"pg_catalog.json_build_array(pg_catalog.to_regclass({literal(identifier(*name))})::oid::int8, "
        f"pg_catalog.has_table_privilege({relation.oid}::oid, 'SELECT'), "
        f"pg_catalog.row_security_active({relation.oid}::oid), "
        f"pg_catalog.pg_relation_filenode({relation.oid})::int8)::pg_catalog.text"
        for name, relation in relations
    ]
    locks = [f"NOT EXISTS (SELECT FROM {relation.sql} LIMIT 0)" for _, relation in relations]
    rest = f"{', '.join([_session(watched), *accesses])} WHERE {' AND '.join([*locks, _CATCH_UP])}"
    members = sorted({member.oid for _, relation in relations for member in relation.members})
    names = {own.oid: literal(own.sql.removeprefix("ONLY ")) for _, own in relations}
    tables = stamps.of_tables(members, (f"to_regclass({names[oid]})::oid, row_security_active({oid})" for oid in names))
    meanings = stamps.of_meanings(members, dict.fromkeys(each for _, own in relations for each in own.witnesses))
    position = f"{POSITION}::text" if any(relation.key for _, relation in relations) else "NULL"
    bookmark = f"SELECT {_WRITERS_SNAPSHOT}, {position}, {tables}"
    return Queries(f"SELECT {_WRITERS_SNAPSHOT}, {rest}", f"{bookmark}, {meanings}, {IDLE_TIMEOUT}, {rest}", bookmark)


def _session(watched: Watched) -> str:
    values = (f"pg_catalog.current_setting({literal(name)}, true)" for name in (*_OWN_SETTINGS, *watched.defaults))
    return _SESSION.format(settings=", ".join(values))


def read_access(text: str) -> Access:
    return Access._make(json.loads(text))


def read_incarnation(channel: Channel) -> Hashable:
    incarnation: str = channel.query(_INCARNATION)[0][0]
    return incarnation


def written_tables(channel: Channel, state: SessionState) -> frozenset[int]:
    return frozenset(int(oid) for (oid,) in channel.query_prepared(_WRITTEN)) if state.has_written else frozenset()


def require_definitions_in_snapshot(channel: Channel, relations: Sequence[Relation]) -> None:
    """Under one snapshot for the transaction we read the catalog as it was, but the server reads it as it is."""
    if channel.query_prepared(_REDEFINED.format(oids=oid_array(relation.oid for relation in relations))):
        raise Declined(
            Cause.CHANGED_MEANWHILE("A table or a function was altered after the transaction's snapshot was taken.")
        )


def why_uncacheable(state: SessionState, relation: Relation, access: Access, written: frozenset[int]) -> Reason | None:
    name = relation.meaning.name
    if state.is_serializable:
        return Cause.SERIALIZABLE("A SERIALIZABLE transaction must read tables itself, to take their predicate locks.")
    if access.is_filtered and not state.is_read_committed:
        return Cause.ROW_SECURITY(f"Table {name} may have other row security than in the transaction's snapshot.")
    if any(member.persistence != "p" for member in relation.members):
        return Cause.TEMPORARY_TABLE(f"Table {name} is temporary or unlogged.")
    if not state.is_read_committed and any(member.has_children for member in relation.members):
        return Cause.CHANGED_MEANWHILE(f"Table {name} may have other partitions than in the transaction's snapshot.")
    if any(member.oid in written for member in relation.members):
        return Cause.OWN_WRITES(f"The transaction has written to table {name}.")
    return None
