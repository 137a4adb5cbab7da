"""Resolves names by asking the session itself. One object serves for as long as the session's state is unchanged."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from strom_sqla.backends.postgresql import stamps
from strom_sqla.backends.postgresql.connection.channel import Channel, Refused
from strom_sqla.backends.postgresql.dialect.quoting import identifier, literal, oid_array
from strom_sqla.backends.postgresql.dialect.types import FIRST_USER_OID, builtin_type, opaque_type
from strom_sqla.backends.postgresql.routines import Routines
from strom_sqla.backends.postgresql.row_security import Policies, read_policies
from strom_sqla.backends.postgresql.tracking import change_log, publication
from strom_sqla.backends.routines import Stability, digest
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Computed, Formula, Table, TableColumn, View
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.reasons import Cause

MOST_MEMBERS = 2**15  # partitions of one table, whose numbers share a word with a ctid
DEFAULT_COLLATION = 'pg_catalog."default"'
_DEFAULT_COLLATION_OID = 100
_BYTE_ORDER_LOCALES = frozenset({"c", "posix", "c.utf-8", "c.utf8"})
_VIRTUAL = SqlType(Kind.UNSUPPORTED, name="generated column")  # computed at each read, under the reader's settings
_ROWS_PER_PAGE = 60  # a guess, for a table that has not been analyzed

_RELATION = """
    SELECT json_build_object(
        'oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'kind', c.relkind,
        'definition', CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
        'seal', CASE WHEN c.relhastriggers THEN {seal} END,
        'published', CASE WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid)
            THEN json_build_array({published}, {key}, {definition}) END,
        'columns', (
            SELECT json_agg(json_build_array(attname, atttypid::int8, atttypmod, attcollation::int8,
                attnotnull AND NOT EXISTS (
                    SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated),
                format_type(atttypid, atttypmod), attgenerated = 'v') ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        'members', tree.members
    )::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
        WITH RECURSIVE below(oid) AS (
            SELECT c.oid UNION
            SELECT inhrelid FROM pg_inherits, below WHERE inhparent = below.oid AND NOT inhdetachpending AND NOT {only})
        SELECT array_agg(m.oid), array_agg(m.oid) FILTER (WHERE m.relkind <> 'p'), json_agg(json_build_array(
            m.oid::int8, m.relkind, m.relpersistence, m.relhassubclass,
            pg_relation_filenode(m.oid)::int8, (SELECT amname FROM pg_am WHERE oid = m.relam),
            pg_relation_size(m.oid) / current_setting('block_size')::int8, m.reltuples::int8) ORDER BY m.oid)
        FROM below JOIN pg_class m USING (oid)) AS tree(oids, leaves, members)
    WHERE c.oid = to_regclass({name})
"""
_TRACKING = {
    "seal": change_log.seal_of("c.oid", "tree.leaves"),
    "published": publication.seal_of("c.oid", "tree.leaves"),
    "key": publication.key_of("c.oid"),
    "definition": stamps.definition("c.oid", "tree.oids"),
}
_TYPE = """
    SELECT json_build_array(typtype, typbasetype::int8, typtypmod, format_type(oid, NULL),
        (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid),
        EXISTS (SELECT FROM pg_opclass WHERE opcintype = t.oid AND opcdefault), typelem::int8)::text
    FROM pg_type t WHERE oid = {oid}
"""
# Whole rows, because the columns that hold a locale differ from version to version.
_COLLATION = """
    SELECT to_json(c)::text, n.nspname::text, c.xmin::text,
        (SELECT to_json(d)::text FROM pg_database d WHERE datname = current_database())
    FROM pg_collation c JOIN pg_namespace n ON n.oid = c.collnamespace WHERE c.oid = {oid}
"""
_TYPE_OF = """json_build_array(pg_typeof({0})::oid::int8,
    to_regcollation(pg_collation_for({0}::text))::oid::int8, format_type(pg_typeof({0}), NULL))::text"""
_USER_CASTS = f"""
    SELECT json_build_array(castsource::int8, casttarget::int8, s.typtype, t.typtype, castcontext = 'i')::text
    FROM pg_cast c, pg_type s, pg_type t WHERE c.oid >= {FIRST_USER_OID} AND s.oid = castsource AND t.oid = casttarget
"""
_USER_DEFINED = f"""
    SELECT proname::text FROM pg_proc WHERE oid >= {FIRST_USER_OID} AND pg_function_is_visible(oid)
    UNION SELECT oprname::text FROM pg_operator WHERE oid >= {FIRST_USER_OID} AND pg_operator_is_visible(oid)
    AND NOT EXISTS (
        SELECT FROM pg_type WHERE oid IN (oprleft, oprright) AND oid >= {FIRST_USER_OID} AND typtype IN ('b', 'c'))
"""


@dataclass(frozen=True, slots=True)
class TableKey:
    oid: int
    only: bool


class Member(NamedTuple):
    """A relation itself, or one of its partitions or children."""

    oid: int
    kind: str
    persistence: str
    has_children: bool
    file: int | None
    access_method: str | None
    pages: int
    rows: int


@dataclass(frozen=True, slots=True, eq=False)
class Relation:
    oid: int
    sql: str  # its qualified name, after ONLY where that applies
    meaning: Table | View
    members: tuple[Member, ...]
    never_null: frozenset[int]  # positions
    witnesses: tuple[str, ...]  # SQL for all that it depends on beyond its members' own rows in the catalog
    seal: str | None  # if it is tracked by a method that the session can use
    key: tuple[publication.KeyColumn, ...] = ()  # if that is the write-ahead log
    definition: str | None = None  # likewise

    @property
    def method(self) -> str:
        return "wal" if self.key else "triggers"

    @property
    def leaves(self) -> list[int]:
        """The oids of the members that can hold rows."""
        return [member.oid for member in self.members if member.kind != "p"]


class PostgresNames:
    def __init__(
        self, channel: Channel, answers: dict[str, Sequence[tuple[Any, ...]]], settings: Mapping[str, str]
    ) -> None:
        """`answers` remembers what `ask` was told, and may outlive this object."""
        self._channel = channel
        self.answers, self._settings = answers, settings
        self._relations: dict[tuple[tuple[str, ...], bool], Relation] = {}
        self._types: dict[int, tuple[SqlType | None, bool]] = {}
        self._beneath: dict[int, int] = {}  # a domain's base type, or an array's element
        self._policies: dict[int, Policies | None] = {}
        self._collations: dict[int, tuple[str | None, bool]] = {}
        self._user_defined: frozenset[str] | None = None
        self._described: dict[str, tuple[SqlType, ...] | None] = {}
        self._routines = Routines(channel)
        self.estimates: dict[Hashable, int] = {}

    def keeping(self, names: Iterable[tuple[tuple[str, ...], bool]], tables: Iterable[Table]) -> "PostgresNames":
        """Returns its successor for a later state, in which only these relations are known to be the same."""
        later = PostgresNames(self._channel, self.answers, self._settings)
        later._relations = {name: self._relations[name] for name in names}
        later.estimates = {table.identity: self.estimates[table.identity] for table in tables}
        return later

    def policies(self, oid: int) -> Policies | None:
        if oid not in self._policies:
            self._policies[oid] = read_policies(self._channel, oid)
        return self._policies[oid]

    def relation(self, name: tuple[str, ...], only: bool) -> Table | View:
        return self.details(name, only).meaning

    def details(self, name: tuple[str, ...], only: bool) -> Relation:
        if (name, only) not in self._relations:
            self._relations[name, only] = self._read_relation(name, only)
        return self._relations[name, only]

    def file(self, sql: str) -> Table:
        raise Declined("PostgreSQL has no function that reads files as tables.")

    def is_builtin(self, function: str) -> bool:
        # An operator on a user's own base type or row type cannot apply to the types that the device takes.
        if self._user_defined is None:
            self._user_defined = frozenset(name for (name,) in self._channel.query_prepared(_USER_DEFINED))
        return function not in self._user_defined

    def named_type(self, name: tuple[str, ...]) -> SqlType:
        [(oid,)] = self._channel.query(f"SELECT to_regtype({literal(identifier(*name))})::oid::text")
        # A cast to a domain would have to check its constraints.
        found, is_domain = self.user_type(int(oid)) if oid else (None, False)
        if found is None or is_domain or found.is_opaque:
            raise Declined(f"The type {'.'.join(name)} is not supported.")
        return found

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        if sql not in self.answers:
            if len(self.answers) >= 64:
                del self.answers[next(iter(self.answers))]
            self.answers[sql] = self._channel.query(sql)
        return self.answers[sql]

    def computed(self, table: Table, formula: Formula) -> Computed | None:
        reach = self._routines.reach(formula.sql)
        if reach.stability is not Stability.FIXED:
            return None
        rows = f"FROM {self._sql_of(table)} AS source WHERE ({formula.sql}) IS NULL"  # where no aggregate or set can be
        found = self._types_of(f"SELECT {formula.sql} {rows}", 1)
        settings = digest(sorted(map(repr, self._settings.items())))
        return Computed(formula.name, found[0], formula, settings, reach.definitions) if found else None

    def has_definitions_of(self, key: Computed) -> bool:
        """Unlike the other methods, it always asks the server."""
        return Routines(self._channel).reach(key.formula.sql).definitions == key.definitions

    def is_strict(self, table: Table, formula: Formula) -> bool:
        absent = f"(SELECT) AS one LEFT JOIN {self._sql_of(table)} AS source ON false"
        with suppress(Refused):
            return bool(self._channel.query(f"SELECT 1 FROM {absent} WHERE ({formula.sql}) IS NULL"))
        return False

    def stable_type(self, sql: str) -> SqlType | None:
        if self._routines.reach(sql).stability is Stability.VOLATILE:
            return None
        found = self._types_of(f"SELECT {sql} WHERE ({sql}) IS NULL", 1)
        return found[0] if found else None

    def input_columns(self, sql: str) -> tuple[TableColumn, ...] | None:
        if self._routines.reach(sql).stability is Stability.VOLATILE:
            return None
        try:
            with self._channel.sandbox() as driver:
                names = [column.name for column in driver.execute(f"SELECT * FROM ({sql}) AS input LIMIT 0")]
        except Refused:
            return None
        found = self._types_of(sql, len(names)) if names else None
        return tuple(map(TableColumn, names, found)) if found else None

    def is_scalar(self, sql: str) -> bool:
        reach = self._routines.reach(sql)
        return reach.is_scalar and reach.stability > Stability.VOLATILE

    def _sql_of(self, table: Table) -> str:
        for relation in self._relations.values():
            if relation.meaning == table:
                return relation.sql
        raise Declined(Cause.CHANGED_MEANWHILE(f"{table.name} changed while it was being read."))

    def _types_of(self, sql: str, count: int) -> tuple[SqlType, ...] | None:
        """Those of a query's outputs, or None if it is invalid. It reads no row."""
        if sql not in self._described:
            names = [f"c{number}" for number in range(count)]
            asked = ", ".join(_TYPE_OF.format(name) for name in names)
            try:
                [row] = self._channel.query(
                    f"SELECT {asked} FROM (SELECT) AS one LEFT JOIN ({sql}) AS given({', '.join(names)}) ON false"
                )
            except Refused:
                row = ()
            found = [json.loads(text) for text in row]
            is_known = found and all(collation is not None for _, collation, _ in found)
            types = (self._column_type(oid, -1, collation, name) for oid, collation, name in found)
            self._described[sql] = tuple(types) if is_known else None
        return self._described[sql]

    def default_collation(self) -> str | None:
        return self._collation(_DEFAULT_COLLATION_OID)[0]

    def user_casts(self) -> tuple[frozenset[tuple[Kind, Kind]], bool]:
        """The users' casts between types that the device takes, and whether one of built-in types is implicit."""

        def kind(oid: int, category: str) -> Kind | None:
            found = builtin_type(oid)
            return Kind.ENUM if category == "e" else found.kind if found else None

        pairs, has_implicit = set(), False
        for (text,) in self._channel.query_prepared(_USER_CASTS):
            source_oid, target_oid, source_category, target_category, is_implicit = json.loads(text)
            if (source := kind(source_oid, source_category)) and (target := kind(target_oid, target_category)):
                pairs.add((source, target))
                has_implicit |= is_implicit and Kind.ENUM not in (source, target)
        return frozenset(pairs), has_implicit

    def user_type(self, oid: int) -> tuple[SqlType | None, bool]:
        """An enum, an array of one, an extension's type, or the type beneath a domain; and whether it is a domain."""
        if oid not in self._types:
            [(text,)] = self._channel.query(_TYPE.format(oid=oid))
            category, base, modifier, name, labels, has_own_order, element = json.loads(text)
            found = None
            if category == "e" and not has_own_order:
                found = SqlType(Kind.ENUM, labels=tuple(labels or ()), name=name)
            elif category == "d":
                found = builtin_type(base, modifier) or opaque_type(base, name) or self.user_type(base)[0]
            elif category == "b" and oid >= FIRST_USER_OID:
                enum = self.user_type(element)[0] if element else None
                if not element or (enum and enum.kind is Kind.ENUM):  # A renamed label changes the texts.
                    found = SqlType(Kind.TEXT, name=name, labels=enum.labels if enum else (), equals_as_text=bool(enum))
            self._types[oid], self._beneath[oid] = (found, category == "d"), base or element
        return self._types[oid]

    def _read_relation(self, name: tuple[str, ...], only: bool) -> Relation:
        shown = ".".join(name)
        rows = self._channel.query_prepared(_RELATION.format(name=literal(identifier(*name)), only=only, **_TRACKING))
        if not rows:
            raise Declined(f"{shown} is not a table or a view of the database.")
        found = json.loads(rows[0][0])
        oid, columns = found["oid"], found["columns"] or []
        members = tuple(map(Member._make, found["members"]))
        if oid < FIRST_USER_OID:
            raise Declined(f"{shown} belongs to the system.")
        # The server's functions see a drop that the statement's snapshot does not.
        if any(member.pages is None for member in members) or (found["kind"] == "v" and not found["definition"]):
            raise Declined(Cause.CHANGED_MEANWHILE(f"{shown} changed while it was being read."))
        if len(members) >= MOST_MEMBERS:
            raise Declined(f"{shown} has {MOST_MEMBERS:,} partitions or more.")
        meaning: Table | View
        if found["kind"] == "v":
            # The server qualifies each name that the session's search path would not find.
            meaning = View(found["name"], found["definition"].strip().removesuffix(";"), tuple(c[0] for c in columns))
        elif all(member.kind == "p" or (member.kind in "rm" and member.access_method == "heap") for member in members):
            table_columns = tuple(
                TableColumn(
                    column, _VIRTUAL if is_virtual else self._column_type(type_oid, modifier, collation, type_name)
                )
                for column, type_oid, modifier, collation, _, type_name, is_virtual in columns
            )
            meaning = Table(TableKey(oid, only), found["name"], table_columns)
            self.estimates[meaning.identity] = sum(
                member.rows if member.rows > 0 else member.pages * _ROWS_PER_PAGE
                for member in members
                if member.kind != "p"
            )
        else:
            raise Declined(f"{shown} is, or includes, something other than an ordinary table, such as a foreign one.")
        never_null = frozenset(position for position, column in enumerate(columns) if column[4] and len(members) == 1)
        sql = "ONLY " * only + identifier(found["schema"], found["name"])
        witnesses = tuple(dict.fromkeys(each for column in columns for each in self._witnesses(column[1], column[3])))
        relation = Relation(oid, sql, meaning, members, never_null, witnesses, found["seal"])
        seal, key, definition = found["published"] or (None, None, None)
        if seal and key:
            return replace(relation, seal=seal, key=tuple(map(publication.KeyColumn._make, key)), definition=definition)
        if relation.seal:
            witnesses += (change_log.seal_of(f"{oid}::oid", oid_array(relation.leaves)),)
        return replace(relation, witnesses=witnesses)

    def _witnesses(self, type_oid: int, collation_oid: int) -> Iterator[str]:
        """Of one column."""
        while type_oid in self._beneath:
            yield f"({_TYPE.format(oid=type_oid)})"
            type_oid = self._beneath[type_oid]
        if collation_oid not in (0, _DEFAULT_COLLATION_OID):
            yield f"(SELECT xmin FROM pg_collation WHERE oid = {collation_oid})"

    def _column_type(self, oid: int, modifier: int, collation_oid: int, name: str) -> SqlType:
        found = builtin_type(oid, modifier) or opaque_type(oid, name)
        found = found or (self.user_type(oid)[0] if oid >= FIRST_USER_OID else None)
        has_own_collation = collation_oid not in (0, _DEFAULT_COLLATION_OID)
        # Without a length, char keeps trailing blanks that it compares without.
        if found is None or (found.padded and found.length is None) or (found.is_opaque and has_own_collation):
            return SqlType(Kind.UNSUPPORTED, name=name)
        if found.kind is not Kind.TEXT or found.is_opaque:
            return found
        collation, is_deterministic = self._collation(collation_oid)
        if not is_deterministic:
            return SqlType(Kind.UNSUPPORTED, name="text with a nondeterministic collation")
        return replace(found, collation=collation)

    def _collation(self, oid: int) -> tuple[str | None, bool]:
        """Its name, or None if it is the default and sorts by bytes; and whether only equal bytes are equal in it."""
        if oid not in self._collations:
            [(collation_text, schema, written_by, database_text)] = self._channel.query_prepared(
                _COLLATION.format(oid=oid)
            )
            collation, database = json.loads(collation_text), json.loads(database_text)
            # The comment tells it from an earlier one of that name, in every type and every query that is kept.
            name: str | None = f"{identifier(schema, collation['collname'])} /* {oid}.{int(written_by)} */"
            if oid == _DEFAULT_COLLATION_OID:
                provider = database.get("datlocprovider", "c")
                by_bytes = provider == "b" or (
                    provider == "c" and database["datcollate"].lower() in _BYTE_ORDER_LOCALES
                )
                name = None if by_bytes else DEFAULT_COLLATION
            self._collations[oid] = name, collation["collisdeterministic"]
        return self._collations[oid]
