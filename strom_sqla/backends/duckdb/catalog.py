"""Resolves names as a DuckDB session would. One object serves for as long as the session's state is unchanged."""

import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb

from strom_sqla.backends.duckdb import files, routines, scratch
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings
from strom_sqla.backends.duckdb.dialect.quoting import fold, identifier, literal
from strom_sqla.backends.duckdb.dialect.types import sql_type_of, unsupported
from strom_sqla.backends.duckdb.files import FileSource
from strom_sqla.backends.duckdb.freshness import SessionState
from strom_sqla.backends.duckdb.listing import SIDE_EFFECT, Entry, listing_for
from strom_sqla.backends.routines import Reach
from strom_sqla.backends.session import Perishable
from strom_sqla.errors import Declined
from strom_sqla.lru import LruCache
from strom_sqla.plan.catalog import Table, TableColumn, View
from strom_sqla.plan.types import Kind, SqlType
from strom_sqla.reasons import Cause
from strom_sqla.sql.printing import Fragment
from strom_sqla.sql.text.lexer import tokenize

_NAME = r'(?:"[^"]*")+|[^\s".,()]+'
_VIEW_HEAD = re.compile(r'CREATE (?:"[^"]*"|[^"])*? AS ')
_PYTHON_SCAN = re.compile(r"\b(?:pandas|arrow|numpy|python_\w+)_scan\(")
_PANDAS_VIEW = re.compile(r'CREATE (?:"[^"]*"|[^"])*? AS SELECT \* FROM pandas_scan\([^()]*\);?')
_KEPT_FILE_TABLES = 32
_BYTES_PER_FILE_ROW = 50  # a guess, for choosing a route


@dataclass(frozen=True, slots=True)
class StoredTable(Perishable):
    """The identity of one of DuckDB's own tables."""

    database: str
    schema: str
    name: str
    owner: Hashable  # the file's path, or for a temporary table its connection

    @property
    def sql(self) -> str:
        return identifier(self.database, self.schema, self.name)

    def has_ended(self) -> bool:
        return isinstance(self.owner, str) and not os.path.exists(self.owner)


class DuckDBNames:
    def __init__(self, watched: WatchedConnection, state: SessionState, connection_token: Hashable) -> None:
        self._watched = watched
        self._state = state
        self._connection_token = connection_token
        self._listing = listing_for(watched, state, connection_token)
        self._files: LruCache[Table] = LruCache(_KEPT_FILE_TABLES)  # Describing one reads all its metadata.
        self.described: dict[str, tuple[TableColumn, ...] | None] = {}  # the outputs of queries of our own
        self.estimates: dict[Hashable, int] = {}

    def relation(self, name: tuple[str, ...], only: bool) -> Table | View:
        shown = ".".join(name)
        entry = self._resolve(name)
        if entry is None:
            if files.FILE_NAME.search(shown):
                return self._file_table(FileSource(literal(shown), (shown,)))
            raise Declined(f"{shown} is not a table or a view of the database.")
        database = self._state.databases.get(entry.database)
        if entry.is_internal or (database and not database.is_native):
            raise Declined(f"{shown} belongs to the system, or to an attached database of another kind.")
        if entry.is_view and self._is_frame(entry):
            query = f"SELECT * FROM {identifier(entry.database, entry.schema, entry.name)}"
            relation = self._watched.raw.sql(query)
            columns = tuple(map(TableColumn, relation.columns, map(sql_type_of, relation.types)))
            return Table(Fragment((query,), ()), entry.name, columns, is_input=True)
        if entry.is_view:  # it may read files, whose columns can change at any time
            return self._view(entry)
        if entry not in (tables := self._listing.tables):
            owner = database.path if database else self._connection_token
            tables[entry] = self._table(entry, StoredTable(entry.database, entry.schema, entry.name, owner))
        self.estimates[tables[entry].identity] = self._listing.rows(self._watched, self._state, entry)
        return tables[entry]

    def file(self, sql: str) -> Table:
        if not self.is_builtin(fold(sql.partition("(")[0].strip())):
            raise Declined("A macro has the name of a function that reads files.")
        return self._file_table(files.source_of_call(self._watched, sql))

    def is_builtin(self, function: str) -> bool:
        return function not in self._listing.user_functions(self._watched)

    def named_type(self, name: tuple[str, ...]) -> SqlType:
        try:
            found = sql_type_of(self._watched.raw.sql(f"SELECT NULL::{identifier(*name)}").types[0])
        except (duckdb.CatalogException, duckdb.BinderException, duckdb.ParserException):
            raise Declined(f"There is no type {'.'.join(name)}.") from None
        if found.kind is Kind.UNSUPPORTED or found.is_opaque:
            raise Declined(f"The type {'.'.join(name)} is not supported.")
        return found

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        followed = tuple(item for item in self._state.settings.items() if item[0] in settings.FOLLOWED)
        return scratch.evaluate(sql, followed)

    def reach(self, sql: str) -> Reach:
        return routines.reach(self._watched, self._listing, sql)

    @property
    def has_side_effects(self) -> bool:
        """Whether any function of the user's may have one: a macro that shows it, or any that is written in Python."""
        functions = self._listing.user_functions(self._watched).values()
        return any(each.body is None or SIDE_EFFECT.search(each.body) for named in functions for each in named)

    @cached_property
    def _set_path(self) -> list[tuple[str, str]]:
        """The setting's databases and schemas. A database that it leaves out is the empty string."""
        entries = re.findall(rf"(?:({_NAME})\.)?({_NAME})", self._state.search_path)
        return [(fold(_unquote(database)), fold(_unquote(schema))) for database, schema in entries]

    def _places(self, qualifiers: list[str]) -> list[tuple[str, str]]:
        """The databases and schemas in which a name is looked for, in order."""
        default = fold(self._state.default_database)
        written = [("temp", "main"), *self._set_path, ("", "main"), ("system", "main"), ("system", "pg_catalog")]
        path = [(database or default, schema) for database, schema in written]
        match qualifiers:
            case []:
                return path
            case [database] if database in ("temp", "system", *map(fold, self._state.databases)):
                return [place for place in written if place[0] == database] or [(database, "main")]
            case [schema]:
                places = [place for place in path if place[1] == schema]
                return [*places, (default, schema), ("system", schema)]
            case [database, schema]:
                return [(database, schema)]
            case _:
                return []

    def _resolve(self, name: tuple[str, ...]) -> Entry | None:
        *qualifiers, last = map(fold, name)
        entries, nested = (
            self._listing.entries(self._watched).get(last, ()),
            self._listing.nested_schemas(self._watched),
        )
        # The catalog shows only the last part of a nested schema's name, and a path spells one as it does a database.
        databases = {"", "temp", "system", *map(fold, self._state.databases)}
        has_nested_path = any(database not in databases for database, _ in self._set_path)
        if nested and (has_nested_path or any(entry.schema_oid in nested for entry in entries)):
            raise Declined(f"{'.'.join(name)} may lie in a nested schema.")
        by_place = {entry.place: entry for entry in entries}
        return next((by_place[place] for place in self._places(qualifiers) if place in by_place), None)

    def _table(self, entry: Entry, identity: StoredTable) -> Table:
        relation = self._watched.raw.sql(f"SELECT * FROM {identity.sql}")
        columns = []
        definitions = _column_definitions(entry.definition or "")
        for name, duckdb_type, words in zip(relation.columns, relation.types, definitions, strict=False):
            sql_type = sql_type_of(duckdb_type)
            if "COLLATE" in words:
                sql_type = unsupported("text with a collation")
            elif "GENERATED" in words:  # computed at each read, so it may fail or vary
                sql_type = unsupported("generated column")
            columns.append(TableColumn(name, sql_type))
        if len(columns) != len(relation.columns):
            raise Declined(f"The definition of table {entry.name} cannot be read.")
        return Table(identity, entry.name, tuple(columns))

    def _file_table(self, source: FileSource) -> Table:
        if "file_search_path" in self._state.settings:
            raise Declined(Cause.SETTING("The setting file_search_path is not supported."))
        with self._watched.side() as side:
            settings.adopt(side.ask, self._state.session_settings)
            if not (signature := source.signature(side)):
                raise Declined("No file matches a path in the statement.")
            if known := self._files.get((source, signature)):
                return known
            may_keep = files.is_settled(signature)
            relation = side.raw.sql(f"SELECT * FROM {source.sql}")
            columns = list(map(TableColumn, relation.columns, map(sql_type_of, relation.types)))
        self.estimates[source] = sum(file.size for _, file in signature) // _BYTES_PER_FILE_ROW
        table = Table(source, ", ".join(source.patterns), tuple(columns))
        return self._files.put((source, signature), table) if may_keep else table

    def _is_frame(self, view: Entry) -> bool:
        """Whether it stands for a Python object that, unlike a stream, can be read again."""
        is_known = self._watched.exclusive and view.database == "temp" and fold(view.name) in self._watched.frames
        is_pandas = bool(_PANDAS_VIEW.fullmatch(view.definition or ""))
        return is_pandas or (is_known and (not view.definition or bool(_PYTHON_SCAN.search(view.definition))))

    def _view(self, view: Entry) -> View:
        head = _VIEW_HEAD.match(view.definition or "")
        if not head:  # DuckDB 1.5 shows none for either.
            raise Declined(f"{view.name} has no definition in SQL: it is a Python object, or a relation's view.")
        if _PYTHON_SCAN.search(head.string):
            raise Declined(f"{view.name} is a Python object that may not bear being read twice.")
        body = head.string[head.end() :].rstrip().removesuffix(";")
        tree = files.parse(self._watched, body)
        qualified = self._qualify(body, tree, view)
        # To name the columns, DuckDB would read all the metadata of a Parquet file.
        if body.startswith("SELECT * FROM ") and "(" not in head[0] and _has_one_source(tree):
            return View(view.name, qualified, ())
        columns = self._watched.raw.sql(f"SELECT * FROM {identifier(view.database, view.schema, view.name)}").columns
        return View(view.name, qualified, tuple(columns))

    def _qualify(self, body: str, tree: Any, view: Entry) -> str:
        """Spells out the names that the view finds in its own schema, where the session would not look."""
        nodes = list(files.walk(tree))
        common_tables = {fold(item["key"]) for node in nodes if "cte_map" in node for item in node["cte_map"]["map"]}
        text = bytearray(body.encode())
        tables = [node for node in nodes if node.get("type") == "BASE_TABLE"]
        for node in sorted(tables, key=lambda node: -node["query_location"]):
            name = tuple(filter(None, (node["catalog_name"], node["schema_name"], node["table_name"])))
            places = {entry.place for entry in self._listing.entries(self._watched).get(fold(name[-1]), ())}
            is_neighbour = len(name) == 1 and view.place in places and ("temp", "main") not in places
            found = self._resolve(name)
            if is_neighbour and fold(name[0]) not in common_tables and (not found or found.place != view.place):
                start = node["query_location"]
                text[start:start] = f"{identifier(view.database, view.schema)}.".encode()
            elif not self._means_the_same(name, view):
                raise Declined(f"In view {view.name}, {name[-1]} may name another table than it does outside.")
        return text.decode()

    def _means_the_same(self, name: tuple[str, ...], view: Entry) -> bool:
        """A view looks in its own schema and database before it looks where the session does."""
        *qualifiers, last = map(fold, name)
        candidates = [
            entry for entry in self._listing.entries(self._watched).get(last, ()) if set(qualifiers) <= set(entry.place)
        ]
        found = self._resolve(name)
        return len(candidates) <= 1 or (found is not None and found.place == view.place)


def _has_one_source(select: Any) -> bool:
    return select["type"] == "SELECT_NODE" and select["from_table"]["type"] in ("BASE_TABLE", "TABLE_FUNCTION")


def _unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def _column_definitions(create_table: str) -> list[list[str]]:
    """The words of each column's definition, after its name and outside brackets."""
    definitions: list[list[str]] = [[]]
    depth = 0
    for token in (create_table[start:end] for _, start, end in tokenize(create_table)):
        if token in "([{":
            depth += 1
        elif token in ")]}":
            depth -= 1
        elif depth == 1 and token == ",":
            definitions.append([])
        elif depth == 1 or token == "COLLATE":
            definitions[-1].append(token)
    return [words[1:] for words in definitions]
