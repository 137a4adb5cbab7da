"""The tables, views and functions that a DuckDB session sees. Listing them is slow, so sessions share it."""

import re
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import duckdb

from strom_sqla.backends.duckdb.connection.effects import DEFINITIONS
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect.quoting import fold
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.backends.duckdb.freshness import SessionState, Uncacheable
from strom_sqla.lru import LruCache
from strom_sqla.plan.catalog import Table

SIDE_EFFECT = re.compile(r"\b(nextval|setval|setseed|write_log)\b", re.I)
_RELATIONS = """
    SELECT database_name, schema_name, table_name, false, internal, sql, schema_oid
    FROM system.main.duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, true, internal, sql, schema_oid FROM system.main.duckdb_views()
"""
_SIZES = "SELECT database_name, schema_name, table_name, estimated_size FROM system.main.duckdb_tables()"
_NESTED_SCHEMAS = "SELECT oid FROM system.main.duckdb_schemas() WHERE parent_schema IS NOT NULL"
_FUNCTIONS = """
    SELECT function_oid, function_name, parameter_types, internal, macro_definition, function_type, stability
    FROM system.main.duckdb_functions()
"""
_TYPES = "SELECT type_name FROM system.main.duckdb_types()"
_KEPT_LISTINGS = 32
_KEPT_SIZES = 4


class Entry(NamedTuple):
    database: str
    schema: str
    name: str
    is_view: bool
    is_internal: bool
    definition: str | None
    schema_oid: int

    @property
    def place(self) -> tuple[str, str]:
        return fold(self.database), fold(self.schema)


class Function(NamedTuple):
    oid: int
    name: str
    taken: list[str]  # the types of its parameters
    is_internal: bool
    body: str | None  # of a macro
    kind: str
    stability: str | None


class Listing:
    """Each part is read when it is first needed, through whichever connection needs it."""

    def __init__(self) -> None:
        self.tables: dict[Entry, Table] = {}  # those that have been described
        self._entries: dict[str, list[Entry]] | None = None
        self._sizes: LruCache[dict[tuple[str, ...], int | None]] = LruCache(_KEPT_SIZES)
        self._nested_schemas: frozenset[int] | None = None if VERSION >= (2, 0) else frozenset()
        self._functions: tuple[dict[str, list[Function]], dict[str, list[Function]]] | None = None

    def entries(self, watched: WatchedConnection) -> dict[str, list[Entry]]:
        if self._entries is None:
            entries: dict[str, list[Entry]] = {}
            for entry in map(Entry._make, watched.ask(_RELATIONS)):
                entries.setdefault(fold(entry.name), []).append(entry)
            self._entries = entries
        return self._entries

    def rows(self, watched: WatchedConnection, state: SessionState, table: Entry) -> int:
        """An estimate, and the only part that a write of rows outdates."""
        if (sizes := self._sizes.get(key := (state.changes, *state.tokens.values()))) is None:
            sizes = self._sizes.put(key, {row[:3]: row[3] for row in watched.ask(_SIZES)})
        return sizes.get(table[:3]) or 0

    def nested_schemas(self, watched: WatchedConnection) -> frozenset[int]:
        if self._nested_schemas is None:
            self._nested_schemas = frozenset(oid for (oid,) in watched.ask(_NESTED_SCHEMAS))
        return self._nested_schemas

    def user_functions(self, watched: WatchedConnection) -> dict[str, list[Function]]:
        return self._functions_of(watched)[0]

    def later_functions(self, watched: WatchedConnection, name: str) -> list[Function]:
        """Returns those of this name that a new database lacks: the user's, and those of extensions."""
        return [each for by_name in self._functions_of(watched) for each in by_name.get(name, ())]

    def _functions_of(self, watched: WatchedConnection) -> tuple[dict[str, list[Function]], dict[str, list[Function]]]:
        """Returns the user's functions, and the other ones that a new database lacks.

        DuckDB calls a Python function internal, and lets it overload one of its own. So any later overload for its
        own types counts as the user's.
        """
        if self._functions is None:
            builtins = _builtins()
            found: tuple[dict[str, list[Function]], dict[str, list[Function]]] = {}, {}
            rows = watched.ask(f"{_FUNCTIONS} WHERE NOT internal OR function_oid > {builtins.last_oid}")
            for each in map(Function._make, rows):
                is_new = (each.name, *each.taken) not in builtins.signatures
                is_users = not each.is_internal or (is_new and builtins.parameter_types.issuperset(each.taken))
                if is_users or is_new:
                    found[not is_users].setdefault(fold(each.name), []).append(each)
            self._functions = found
        return self._functions


class _Builtins(NamedTuple):
    last_oid: int
    functions: dict[str, list[Function]]
    signatures: frozenset[tuple[str, ...]]
    parameter_types: frozenset[str]
    type_names: frozenset[str]


@cache
def _builtins() -> _Builtins:
    with duckdb.connect(":memory:", config={"threads": 1}) as fresh:
        rows = list(map(Function._make, fresh.execute(_FUNCTIONS).fetchall()))
        type_names = frozenset(fold(name) for (name,) in fresh.execute(_TYPES).fetchall())
    functions: dict[str, list[Function]] = {}
    for row in rows:
        functions.setdefault(row.name, []).append(row)
    signatures, taken = (
        frozenset((row.name, *row.taken) for row in rows),
        frozenset(t for row in rows for t in row.taken),
    )
    # Macros get their oids when they are first needed, which may be after a user's function has got its own.
    return _Builtins(max(row.oid for row in rows if "macro" not in row.kind), functions, signatures, taken, type_names)


def builtin_functions(name: str) -> list[Function]:
    return _builtins().functions.get(name, [])


def is_builtin_type(name: str) -> bool:
    return fold(name) in _builtins().type_names


_listings: LruCache[Listing] = LruCache(_KEPT_LISTINGS)


def listing_for(watched: WatchedConnection, state: SessionState, connection_token: Hashable) -> Listing:
    """Only a write of more than rows changes it: a commit shows in the tokens, and a connection counts its own."""
    tokens = {name: state.table_tokens.of(DEFINITIONS, token) for name, token in state.tokens.items() if name != "temp"}
    if any(isinstance(token, Uncacheable) for token in tokens.values()):
        return Listing()
    are_files = all(path and is_native for path, is_native in state.databases.values())
    is_shared = are_files and watched.exclusive and not watched.redefinitions
    own = None if is_shared else (connection_token, watched.redefinitions)
    key = own, watched.instance.registration, *state.databases.items(), *tokens.items()
    return _listings.get(key) or _listings.put(key, Listing())
