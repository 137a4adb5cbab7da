"""A wrapped connection of psycopg 3 or psycopg2."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial, wraps
from importlib import import_module
from time import perf_counter
from typing import Any, Self

from strom_sqla.adapters.dbapi.wrapping import MANY_SETS, Cursor, Wrapper
from strom_sqla.reasons import Cause
from strom_sqla.router.request import Request

_PLAIN_CURSORS = {"psycopg.Cursor", "psycopg.ClientCursor", "psycopg2.extensions.cursor"}
_OWN_WAYS = ("callproc", "copy", "stream", "copy_from", "copy_to", "copy_expert")
_OWN_WAY = Cause.CURSOR("The result is wanted through one of the driver's own methods.")


class PostgresCursor(Cursor):
    def __init__(self, native: Any, connection: "PostgresConnection") -> None:
        super().__init__(native, connection._adapter, connection._routing)
        self._connection = connection

    @property
    def connection(self) -> "PostgresConnection":
        return self._connection

    def execute(self, query: Any, params: Any = None, **keywords: Any) -> Self | None:
        params = keywords.pop("vars", params)  # psycopg2's name
        self._send(query, params, self._obstacle(keywords), partial(self._native.execute, query, params, **keywords))
        return self if hasattr(self._native, "pgresult") else None  # Only psycopg 3 returns the cursor.

    def executemany(self, query: Any, *arguments: Any, **keywords: Any) -> None:
        self._send(query, None, MANY_SETS, partial(self._native.executemany, query, *arguments, **keywords))

    def fetchmany(self, size: int | None = None) -> Any:
        is_default = size is None or (size == 0 and hasattr(self._native, "pgresult"))
        return self._source.fetchmany(self._native.arraysize if is_default else size)

    def __getattr__(self, name: str) -> Any:
        attribute = super().__getattr__(name)
        return partial(self._in_own_way, attribute) if name in _OWN_WAYS else attribute

    def __iter__(self) -> Iterator[Any]:
        """A named cursor fetches many rows at a time only through its own iterator."""
        return iter(self._native) if self._source is self._native else self

    def __next__(self) -> Any:
        return next(self._native if self._source is self._native else iter(self._source))

    def _in_own_way(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        query = arguments[0] if arguments else keywords.get("query", "")
        params = keywords.get("params", arguments[1] if arguments[1:] and method.__name__ == "stream" else None)
        return self._send(query, params, _OWN_WAY, partial(method, *arguments, **keywords))

    def _send(self, query: Any, params: Any, obstacle: str | None, run: Callable[[], Any]) -> Any:
        if self._native.closed or self._connection.closed:
            self._source = self._native
            return run()
        if hasattr(query, "as_string"):
            query = query.as_string(self._native)
        elif isinstance(query, bytes) and query.isascii():  # which reads the same in every encoding
            query = query.decode()
        elif isinstance(query, bytes):
            query, obstacle = query.decode(errors="replace"), "The statement is given as bytes."
        return self._route_unless_quick(query if isinstance(query, str) else "", params, obstacle, run)

    def _route_unless_quick(self, sql: str, params: Any, obstacle: str | None, run: Callable[[], Any]) -> Any:
        """A text that mode `auto` has found quick, or that is no query, costs only its report."""
        router = self._routing.router
        if (reasons := router.bypassing.get(sql)) is None or obstacle or self._is_streamed:
            outcome = self._route(request := self._request(sql, params, obstacle), run)
            router.bypass_as(sql, request.sql)
            return outcome
        self._source, started = self._native, perf_counter()
        try:
            outcome = run()
        finally:
            self._routing.record(bypass := (sql, reasons, perf_counter() - started))
        if router.is_no_longer_quick(bypass):
            router.reconsider(self._request(sql, params), bypass)
        return outcome

    @property
    def _is_streamed(self) -> bool:
        return bool(getattr(self._native, "name", None))

    @property
    def _pastes(self) -> bool:
        """Whether the router is to get the text with its parameters in it, as psycopg's client-side cursors send it."""
        return hasattr(self._native, "pgresult") and hasattr(self._native, "mogrify")

    def _request(self, sql: str, parameters: Any, obstacle: str | None = None) -> Request:
        request = super()._request(sql, parameters, obstacle)
        if self._pastes and parameters is not None and request.fingerprint.is_select and not obstacle:
            try:
                text = self._native.mogrify(sql, parameters)
                request = super()._request(text.decode() if isinstance(text, bytes) else text, None)
            except Exception:  # The driver is about to raise it again.
                request = super()._request(sql, parameters, "The driver cannot paste the parameters into the text.")
        return request._replace(is_streamed=self._is_streamed)

    def _obstacle(self, keywords: Mapping[str, Any]) -> str | None:
        native = self._native
        if self._is_streamed:
            return Cause.CURSOR("The result is wanted through a server-side cursor.")
        factories = (getattr(each, "row_factory", None) for each in (native, self._connection._native))
        has_tuples = all(factory is None or getattr(factory, "__name__", "") == "tuple_row" for factory in factories)
        is_plain = f"{type(native).__module__}.{type(native).__qualname__}" in _PLAIN_CURSORS
        if not is_plain or not has_tuples or keywords.get("binary") or getattr(native, "format", 0):
            return Cause.CURSOR("The result is wanted through a cursor class, a row factory or a format of your own.")
        return None


class PostgresConnection(Wrapper):
    def cursor(self, *arguments: Any, **keywords: Any) -> PostgresCursor:
        return PostgresCursor(self._native.cursor(*arguments, **keywords), self)

    def execute(self, query: Any, params: Any = None, **keywords: Any) -> PostgresCursor:
        cursor = self.cursor()
        cursor.execute(query, params, **keywords)
        return cursor

    def close(self) -> None:
        self._routing.router.dispose()
        self._native.close()

    def __enter__(self) -> Self:
        self._native.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._native.__exit__(*exception)  # psycopg closes the connection, and psycopg2 only ends the transaction
        if self._native.closed:
            self._routing.router.dispose()


@cache
def let_psycopg2_take_wrappers() -> None:
    """Three of its functions pass a connection or a cursor to C, which nothing but the driver's own class satisfies.

    From now on they unwrap their arguments first, under whichever name a module has imported them.
    """
    extensions, literal = import_module("psycopg2.extensions"), import_module("psycopg2.sql").Literal
    literal.as_string = _unwrapping(literal.as_string)
    for name in "register_type", "quote_ident":
        function = getattr(extensions, name)
        replacement = _unwrapping(function)
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is function:
                setattr(module, name, replacement)


def _unwrapping(function: Callable[..., Any]) -> Callable[..., Any]:
    def native(value: Any) -> Any:
        while isinstance(value, Wrapper):
            value = value._native
        return value

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(native, arguments), **{name: native(value) for name, value in keywords.items()})

    return call
