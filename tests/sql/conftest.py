import pytest

from tests.sql.specimens import SETUP, front_end


@pytest.fixture(scope="module", params=["duckdb", "postgresql"])
def specimens(request, make_database):
    with make_database(request.param, strom_kernel_optimize=False) as database:
        database.run(*SETUP)
        yield database


@pytest.fixture(scope="module")
def front(specimens):
    with front_end(specimens) as made:
        yield made
