"""A database with a plain and an accelerated engine, and the assertions that most tests are made of."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy

import strom_sqla
from strom_sqla.backends.duckdb.dialect.settings import VERSION
from strom_sqla.router.verification import Answer, difference

_INVALID = re.compile(r"(Parser|Binder|Catalog)Exception|SyntaxError|GroupingError|Undefined\w+")


class Database:
    """`plain` is the oracle. `engine` is accelerated, in mode `always` unless `options` say otherwise."""

    def __init__(self, url, **options):
        self.url = url
        self._options = options
        self._engines = []
        self._by_schedule = {}
        self.plain = sqlalchemy.create_engine(url)
        self.backend = self.plain.dialect.name  # "duckdb" or "postgresql"

    @property
    def engine(self):
        """One for each schedule, since an engine keeps the device that it first opened."""
        schedule = os.environ.get("STROM_SCHEDULE")
        if schedule not in self._by_schedule:
            self._by_schedule[schedule] = self.accelerated(**self._options)
        return self._by_schedule[schedule]

    def accelerated(self, **options):
        """Another accelerated engine, disposed of with the database."""
        engine = sqlalchemy.create_engine(self.url, **{"strom_accelerate": True, "strom_mode": "always"} | options)
        self._engines.append(engine)
        return engine

    def run(self, *statements):
        """Runs and commits SQL, exactly as written, on the plain engine."""
        with self.plain.begin() as connection:
            for statement in statements:
                execute(connection, statement, None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for engine in self._engines:
            strom_sqla.clear_cache(engine)
            engine.dispose()
        self.plain.dispose()


class Failure(NamedTuple):
    error: type
    driver_error: type
    message: str


def assert_same(target, statement, parameters=None):
    """The device runs the statement and gives the database's names, rows, types and digits. Returns the rows.

    `target` is a Database, an accelerated engine, or one of its connections, to compare inside its transaction.
    `statement` is SQL exactly as the database takes it, SQL with `:name` and `parameters`, or a SQLAlchemy construct.
    """
    outcome, report = compare(target, statement, parameters)
    assert not isinstance(outcome, Failure), f"Both engines raise: {outcome.message}"
    assert report.route == "device", str(report)
    return outcome


def assert_same_error(target, statement, parameters=None):
    """The database raises an error on the statement's values, and the accelerated engine the same. Returns it.

    SQL that is simply invalid fails the test, so that a typing mistake cannot pass. Use `compare` for that.
    """
    outcome, report = compare(target, statement, parameters)
    assert isinstance(outcome, Failure), f"Neither engine raises: {report}"
    assert not _INVALID.fullmatch(outcome.driver_error.__name__), f"The test's SQL is invalid: {outcome.message}"
    assert report.route == "database", str(report)
    return outcome


def assert_declined(target, statement, reason, parameters=None):
    """The database runs the statement, for a reason that contains `reason` in any case. Returns the report."""
    _, report = compare(target, statement, parameters)
    assert report.route == "database", str(report)
    assert any(reason.lower() in given.lower() for given in report.reasons), str(report)
    return report


def compare(target, statement, parameters=None):
    """Asserts the same answer or error by whichever route, and returns it with the report. Errors roll back."""
    if isinstance(target, Database):
        with target.plain.connect() as plain, target.engine.connect() as accelerated:
            return _compare(plain, accelerated, statement, parameters)
    if isinstance(target, sqlalchemy.Engine):
        with target.connect() as connection:
            return compare(connection, statement, parameters)
    return _compare(target, target, statement, parameters)


def load_computed(connection, statement, parameters=None):
    """DuckDB 1.5 computes columns only for a transaction's first statement, which in a comparison is the plain one."""
    if connection.dialect.name == "duckdb" and VERSION < (2, 0):
        connection.rollback()
        with suppress(sqlalchemy.exc.DBAPIError):
            execute(connection, statement, parameters).all()
        connection.rollback()


def _compare(plain, accelerated, statement, parameters):
    unaccelerated = {"strom_accelerate": False}
    expected, context = _outcome(plain, statement, parameters, unaccelerated)
    before = strom_sqla.last_report(accelerated)
    actual, _ = _outcome(accelerated, statement, parameters, {})
    report = strom_sqla.last_report(accelerated)
    assert report != before
    if isinstance(expected, Failure) or isinstance(actual, Failure):
        assert actual == expected, str(report)
        return actual, report

    def ask(sql):
        if context.compiled is None:
            return execute(plain, sql, None, unaccelerated).fetchall()
        return plain.exec_driver_sql(sql, context.parameters[0] or None, unaccelerated).fetchall()

    found = difference(context.statement, expected, actual, ask)
    assert found is None, f"{found}\n{report}"
    return actual.rows, report


def _outcome(connection, statement, parameters, options):
    try:
        result = execute(connection, statement, parameters, options)
        return Answer(list(result.keys()), [tuple(row) for row in result]), result.context
    except sqlalchemy.exc.DBAPIError as error:
        connection.rollback()
        return Failure(type(error), type(error.orig), str(error.orig)), None


def execute(connection, statement, parameters, options=()):
    if isinstance(statement, str) and parameters is None:
        return connection.exec_driver_sql(statement, execution_options={"no_parameters": True, **dict(options)})
    if isinstance(statement, str):
        statement = sqlalchemy.text(statement)
    return connection.execute(statement, parameters, execution_options=dict(options))
