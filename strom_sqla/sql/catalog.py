"""What the binder asks a database session about names."""

from collections.abc import Sequence
from typing import Any, Protocol

from strom_sqla.plan.catalog import Table, View
from strom_sqla.plan.types import SqlType


class Catalog(Protocol):
    """Names come without quotes. Unquoted ones are in lower case unless `Rules.names_ignore_case`."""

    def relation(self, name: tuple[str, ...], only: bool) -> Table | View:
        """`name` has one to three parts, and `only` is PostgreSQL's ONLY. Raises Declined if it cannot be read."""
        ...

    def is_builtin(self, function: str) -> bool:
        """False if a user's function or macro may stand behind this lower-case name, or this operator's symbol."""
        ...

    def named_type(self, name: tuple[str, ...]) -> SqlType:
        """A type that is not built in, such as an enum. Raises Declined if it is not supported."""
        ...

    def file(self, sql: str) -> Table:
        """The rows of a call such as `read_parquet('a*.parquet')`. Raises Declined if it cannot be read."""
        ...

    def ask(self, sql: str) -> Sequence[tuple[Any, ...]]:
        """The rows of a SELECT that reads no table. Raises Declined if it fails."""
        ...
