"""Parquet and CSV files that a statement reads as tables."""

import glob
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from strom_sqla.backends.duckdb.connection.signature import Stat, stat
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect.quoting import literal
from strom_sqla.backends.session import Perishable
from strom_sqla.errors import Declined

FILE_NAME = re.compile(r"\.(parquet|csv|tsv)(\.(gz|zst))?$", re.I)
SETTLING_NS = 2 * 10**9  # a file could change again within one tick of a coarse clock, and keep its signature
_NOT_A_PLAIN_PATH = re.compile(r"~|[a-z][\w+.-]+:|.*://", re.I)
_READERS = frozenset({"read_parquet", "parquet_scan", "read_csv", "read_csv_auto"})
_CONSTRUCTORS = frozenset({"list_value", "struct_pack", "row"})
# With these, which rows there are depends on which columns are read.
_LENIENT_OPTIONS = re.compile(r"ignore_errors|rejects", re.I)

Signature: TypeAlias = tuple[tuple[str, Stat], ...]  # each file's path and state


@dataclass(frozen=True, slots=True)
class FileSource(Perishable):
    """The identity of a table that is made of files."""

    sql: str  # as it stands in FROM
    patterns: tuple[str, ...]

    def __post_init__(self) -> None:
        if any(_NOT_A_PLAIN_PATH.match(pattern) for pattern in self.patterns):
            raise Declined("A file is remote, or named by a URL or from the home folder.")

    def has_ended(self) -> bool:
        return not any(os.path.exists(each) or next(glob.iglob(each, recursive=True), None) for each in self.patterns)

    def signature(self, watched: WatchedConnection) -> Signature:
        return signature_of(watched, self.patterns)


def signature_of(watched: WatchedConnection, patterns: Sequence[str]) -> Signature:
    """Has DuckDB list the files, by its own rules for patterns and access. An error aborts the transaction."""
    if any(map(os.path.isdir, patterns)):
        raise Declined("A folder is read without a pattern for its files.")
    listed = watched.ask(f"SELECT file FROM system.main.glob([{', '.join(map(literal, patterns))}])")
    if not all(os.path.isfile(path) for (path,) in listed):
        raise Declined("A path names a pipe or a device, which can be read only once.")
    return tuple((path, file) for (path,) in listed if (file := stat(path)))


def seems_unchanged(signature: Signature) -> bool:
    """Asks DuckDB nothing, and so misses new files."""
    return all(stat(path) == file for path, file in signature)


def is_settled(signature: Signature) -> bool:
    horizon = time.time_ns() - SETTLING_NS
    return all(file.modified_ns < horizon for _, file in signature)


def parse(watched: WatchedConnection, select: str) -> Any:
    """DuckDB's own syntax tree."""
    [(text,)] = watched.ask("SELECT system.main.json_serialize_sql($1::VARCHAR)", [select])
    tree = json.loads(text)
    if tree["error"] or len(tree["statements"]) != 1:
        raise Declined("DuckDB cannot parse the statement, or a view in it, as one SELECT.")
    return tree["statements"][0]["node"]


def walk(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from walk(child)


def source_of_call(watched: WatchedConnection, sql: str) -> FileSource:
    call = parse(watched, f"SELECT * FROM {sql}")["from_table"].get("function") or {}
    name = call.get("function_name", "").lower()
    arguments = call.get("arguments") or call.get("children")
    if name not in _READERS or not arguments:
        raise Declined(f"The table function {name} is not supported.")
    if _LENIENT_OPTIONS.search(sql):
        raise Declined(f"{name} is told to skip rows with errors.")
    for node in walk(arguments):
        is_computed = node.get("class") == "FUNCTION" and node["function_name"].lower() not in _CONSTRUCTORS
        if is_computed or node.get("class") in ("SUBQUERY", "PARAMETER"):
            raise Declined(f"An argument of {name} is computed.")
    patterns = []
    for node in walk(arguments[0]):
        if node.get("class") not in (None, "FUNCTION"):
            pattern = node.get("literal", {}).get("text") or node.get("value", {}).get("value")
            if not isinstance(pattern, str):
                raise Declined(f"The path given to {name} is not a string.")
            patterns.append(pattern)
    return FileSource(sql, tuple(patterns))
