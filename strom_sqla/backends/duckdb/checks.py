"""The statement of a connection's freshness check, in the cheapest form that gives what is wanted."""

from typing import Any, NamedTuple

import duckdb

from strom_sqla.backends.duckdb.connection.instance import QUERY_NUMBER, CounterReading
from strom_sqla.backends.duckdb.connection.watch import WatchedConnection
from strom_sqla.backends.duckdb.dialect import settings

# A pin takes the default database's snapshot, by its search for an unqualified name, and waits for a checkpoint that
# is under way. It gives each log's size and each database's oid, in rows that do not pair them.
_PIN_COLUMNS = ", sizes.database_name, wal_size, database_oid"
_PIN_SOURCE = " FROM pragma_database_size() AS sizes POSITIONAL JOIN system.main.duckdb_databases() AS attached"
# A union takes longer to plan than that join, and less to run. DuckDB binds the arguments anew each time, and the
# whole statement too if both branches name the same one.
_PREPARE_PIN = """PREPARE strom_sqla_check AS
    SELECT $1::UBIGINT AS id, database_name, wal_size, NULL::BIGINT AS oid, $3::UBIGINT AS pin
    FROM system.main.pragma_database_size()
    UNION ALL SELECT $2::UBIGINT, NULL, NULL, database_oid, NULL FROM system.main.duckdb_databases()"""
_EXECUTE_PIN = f"EXECUTE strom_sqla_check({'system.main.current_query_id(), ' * 2}current_query_id())"
_PINS_BEFORE_PREPARING = 3
_DATABASE_COLUMNS = "attached.database_name, path, type, internal"
_DATABASES = f"SELECT {_DATABASE_COLUMNS} FROM system.main.duckdb_databases() AS attached"


class Settings(NamedTuple):
    changed: dict[str, str]  # those that may bear on an answer and are not at their defaults
    default_database: str
    search_path: str


class Checked(NamedTuple):
    reading: CounterReading
    log_sizes: dict[str, str]  # by database; like the oids, only from a pin
    oids: set[int | None] | None  # which tell of any ATTACH or DETACH
    settings: Settings | None = None
    databases: list[Any] | None = None  # as `Checks.databases`


class Checks:
    def __init__(self, watched: WatchedConnection) -> None:
        self._watched = watched
        self._setting_names: tuple[str, ...] = ()
        self._queries: dict[tuple[bool, bool], Any] = {}  # parsed, by whether they pin and read the settings
        self._prepared_pin: Any = None
        self._pins = 0  # that could have been prepared
        # A prepared statement fails if it has been dropped unseen. Since 2.0 that aborts the caller's transaction.
        self._may_prepare = watched.exclusive or settings.VERSION < (2, 0)

    def renew(self) -> None:
        """Call when the connection may have changed something, such as by loading an extension, or by DEALLOCATE."""
        watched, self._prepared_pin, self._pins = self._watched, None, 0
        names = settings.watched_names(watched.ask) if watched.writes else settings.usual_names()
        if names != self._setting_names:
            self._setting_names, self._queries = names, {}

    def run(self, pin: bool, reads_settings: bool) -> Checked:
        if pin and not reads_settings and self._may_prepare:
            reading, rows = self._repeat_pin()
        else:
            reading, rows = self._watched.probe(self._query(pin, reads_settings))
        found = self._settings_in(rows[0]) if reads_settings else None
        if not pin:
            return Checked(reading, {}, None, found)
        _, names, sizes, oids, *_ = zip(*rows, strict=True)
        databases = [row[4:8] for row in rows] if reads_settings else None
        return Checked(reading, dict(zip(names, sizes, strict=True)), {None, *oids}, found, databases)

    def settings(self) -> Settings:
        return self._settings_in(self._watched.ask(self._query(pin=False, reads_settings=True))[0])

    def databases(self) -> list[Any]:
        """The name, path and type of each, and whether it is internal."""
        return self._watched.ask(self._watched.parsed(_DATABASES))

    def _repeat_pin(self) -> tuple[CounterReading, list[Any]]:
        watched = self._watched
        if self._prepared_pin is None:
            self._pins += 1
            if self._pins <= _PINS_BEFORE_PREPARING:
                return watched.probe(self._query(pin=True, reads_settings=False))
            watched.ask(_PREPARE_PIN)
            self._prepared_pin = watched.parsed(_EXECUTE_PIN)
        try:
            return watched.probe(self._prepared_pin)
        except duckdb.BinderException:
            self._prepared_pin, self._pins = None, 0
            return self._repeat_pin()

    def _settings_in(self, row: tuple[Any, ...]) -> Settings:
        default_database, search_path, *values = row[-2 - len(self._setting_names) :]
        return Settings(settings.changed(self._setting_names, values), default_database, search_path)

    def _query(self, pin: bool, reads_settings: bool) -> Any:
        """These are parsed once. Preparing them would fold the counter and the settings into constants."""
        if (pin, reads_settings) not in self._queries:
            values = settings.select_list(["search_path", *self._setting_names])
            more = f", {_DATABASE_COLUMNS}" * pin + f", system.main.current_database() AS name, {values}"
            text = QUERY_NUMBER + _PIN_COLUMNS * pin + more * reads_settings + _PIN_SOURCE * pin
            self._queries[pin, reads_settings] = self._watched.parsed(text)
        return self._queries[pin, reads_settings]
