"""Runs a statement both ways, and says what came of it."""

import re
import traceback
from enum import Enum
from typing import NamedTuple

from sqlalchemy.exc import DataError

from tests.database import Database, Failure, compare, execute, load_computed

# Without any of these, the database must compute every expression for every row.
_MAY_SKIP = re.compile(
    r"\b(WHERE|JOIN|LIMIT|OFFSET|HAVING|QUALIFY|CASE|COALESCE|NULLIF|AND|OR|IN|IS|NULL|ON|OVER|ORDER|count)\b|.SELECT"
)


class Verdict(Enum):
    DEVICE = "the same answer, on the device"
    SPLIT = "the same answer, begun on the device and finished by the database"
    DATABASE = "the same answer, by the database's route"
    RAISED = "the database raises an error, and so does the accelerated engine"
    ERROR_ABSENT = "the database raises an error that depends on the order of evaluation"
    ORACLE_SPLIT = "DuckDB gives the device's answer only without its optimizer"
    DIFFERENCE = "difference"
    INTERNAL_ERROR = "internal error"

    @property
    def is_fault(self):
        return self in (Verdict.DIFFERENCE, Verdict.INTERNAL_ERROR)


class Outcome(NamedTuple):
    verdict: Verdict
    details: tuple[str, ...] = ()
    rows: int = 0


class Judge:
    def __init__(self, url):
        self._url = url
        self._open()

    def _open(self):
        self.database = Database(self._url)
        self._connection, self._zone = self.database.engine.connect(), None
        if self.database.backend == "duckdb":
            self._set("SET threads = 1")  # With more, the row that an error names is open.

    def close(self):
        self._connection.close()
        self.database.__exit__()

    def judge(self, statement, zone):
        if zone != self._zone:
            self._set(f"SET TimeZone = '{zone}'")
            self._zone = zone
        outcome = self._compare(statement)
        if any("INTERNAL Error" in detail or "invalidated" in detail for detail in outcome.details):
            self._connection.invalidate()  # DuckDB is of no use after an error of its own.
            self.close()
            self._open()
            return Outcome(Verdict.RAISED, ("DuckDB met an internal error.",))
        if outcome.verdict is Verdict.DIFFERENCE and self.database.backend == "duckdb":
            self._set("PRAGMA disable_optimizer")
            second_opinion = self._compare(statement)
            self._set("PRAGMA enable_optimizer")
            if second_opinion.verdict in (Verdict.DEVICE, Verdict.SPLIT):
                return outcome._replace(verdict=Verdict.ORACLE_SPLIT)
        return outcome

    def change(self, statements, is_local):
        """Commits them, on the connection of the judged statements or on another."""
        if is_local:
            for sql in statements:
                self._set(sql)
            self._zone = None if any("RESET TimeZone" in sql for sql in statements) else self._zone
        else:
            self.database.run(*statements)

    def _compare(self, statement):
        try:
            load_computed(self._connection, *statement)
            answer, report = compare(self._connection, *statement)
        except Exception as error:
            return self._explain(statement, error)
        finally:
            self._connection.rollback()
        if isinstance(answer, Failure):
            return Outcome(Verdict.RAISED, (answer.message.partition("\n")[0],))
        return Outcome(Verdict[report.route.upper()], tuple(report.reasons), len(answer))

    def _explain(self, statement, error):
        functions = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, DataError) and "_unmatched_beyond_limit" in functions:  # on a row that no answer has
            return Outcome(Verdict.ERROR_ABSENT, (str(error.orig).partition("\n")[0],))
        is_mismatch = functions[-1] == "_compare"
        theirs, ours = self._error(statement, False), self._error(statement, True)
        if theirs and ours and theirs.partition("\n")[0] == ours.partition("\n")[0]:
            return Outcome(Verdict.RAISED, (theirs.partition("\n")[0],))
        if not is_mismatch:
            return Outcome(Verdict.INTERNAL_ERROR, ("".join(traceback.format_exception(error, limit=-5)),))
        if theirs and not ours and _MAY_SKIP.search(statement.sql) and not re.match("Binder|Parser|Catalog", theirs):
            return Outcome(Verdict.ERROR_ABSENT, (theirs.partition("\n")[0],))
        if theirs or ours:
            return Outcome(Verdict.DIFFERENCE, (f"The database raises {theirs}, and the accelerated engine {ours}.",))
        return Outcome(Verdict.DIFFERENCE, (str(error).partition("\n")[0],))

    def _error(self, statement, accelerate):
        self._connection.rollback()
        try:
            options = {"strom_accelerate": accelerate}
            execute(self._connection, *statement, options).all()
        except Exception as error:
            return str(getattr(error, "orig", None) or repr(error))
        return None

    def _set(self, sql):
        self._connection.exec_driver_sql(sql)
        self._connection.commit()
