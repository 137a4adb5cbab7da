"""The garbage collector rests while a large result's rows are made, and is left as it was."""

import gc
import os
from contextlib import contextmanager

import pytest
from sqlalchemy import Integer, TypeDecorator, text

from strom_sqla import last_report
from strom_sqla.adapters.sqlalchemy.many_rows import MANY_ROWS


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def numbers(request, make_database):
    with make_database(request.param) as database:
        database.run(f"CREATE TABLE t AS SELECT n FROM generate_series(1, {MANY_ROWS}) AS s (n)")
        yield database


@contextmanager
def result_of(database, rows, process):
    class Processed(TypeDecorator):
        impl, cache_ok = Integer, False

        def process_result_value(self, value, _):
            return process(value)

    with database.engine.connect() as connection:
        result = connection.execute(text(f"SELECT n FROM t WHERE n <= {rows}").columns(n=Processed))
        assert last_report(connection).route == "device"
        yield result


@pytest.mark.parametrize("method", ["all", "fetchall"])
@pytest.mark.parametrize(("rows", "collects"), [(MANY_ROWS - 1, True), (MANY_ROWS, False)])
def test_it_rests_only_for_many_rows(numbers, method, rows, collects):
    with result_of(numbers, rows, lambda n: (n, gc.isenabled())) as result:
        assert gc.isenabled()
        assert sorted(row.n for row in getattr(result, method)()) == [(n + 1, collects) for n in range(rows)]
    assert gc.isenabled()


def test_it_resumes_after_an_error(numbers):
    with result_of(numbers, MANY_ROWS, lambda n: n / 0) as result, pytest.raises(ZeroDivisionError):
        result.all()
    assert gc.isenabled()


def test_it_stays_off_for_a_program_that_switched_it_off(numbers):
    with result_of(numbers, MANY_ROWS, int) as result:
        gc.disable()
        try:
            assert len(result.all()) == MANY_ROWS and not gc.isenabled()
        finally:
            gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_resumes_in_a_child_that_is_forked_meanwhile(numbers):
    def collects_in_child():
        if not (child := os.fork()):
            os._exit(gc.isenabled())
        return bool(os.waitpid(child, 0)[1])

    with result_of(numbers, MANY_ROWS, lambda n: n == 1 and collects_in_child()) as result:
        assert sum(row.n for row in result.all()) == 1
