"""What a PEP 249 layer has to know of DuckDB's driver."""

import re
from typing import Any

import duckdb

NoResult = duckdb.InvalidInputException
TransactionError = duckdb.TransactionException
_NAMES = "Warning Error DatabaseError DataError OperationalError IntegrityError InternalError ProgrammingError"
ERRORS: dict[str, type[Exception]] = {
    **{name: getattr(duckdb, name) for name in _NAMES.split()},
    "NotSupportedError": duckdb.NotSupportedError,
    "InterfaceError": duckdb.ConnectionException,
}
_RETURNING = re.compile(rb"returning\b", re.I)


def gives_only_a_count(connection: Any, query: Any) -> bool:
    """Whether the result is the one that DuckDB makes up for a statement without rows."""
    names = [column[0] for column in connection.description or ()]
    if names not in (["Count"], ["Success"]) or not isinstance(query, str):
        return False
    last = connection.extract_statements(query)[-1]
    text = last.query.encode()
    return last.type != duckdb.StatementType.SELECT and not any(
        kind == duckdb.token_type.keyword and _RETURNING.match(text, at) for at, kind in duckdb.tokenize(last.query)
    )
