"""Queries that provoke the faults of GPU query engines. The plain engine gives each one's right answer."""

import json
from pathlib import Path

import pytest

from tests.database import Failure, compare

FOLDER = Path(__file__).parent
CASES = json.loads((FOLDER / "cases.json").read_text())
# By backend and case, the queries that raise no error and yet go to the database.
IN_DATABASE = json.loads((FOLDER / "cases_in_database.json").read_text())


@pytest.mark.parametrize(
    ("case", "backend"),
    [pytest.param(case, backend, id=f"{case['name']}-{backend}") for case in CASES for backend in case["backends"]],
)
def test_answers_and_routes(case, backend, make_database):
    declined = {}
    with make_database(backend) as database, database.engine.connect() as connection:
        for statement in case["setup"]:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        connection.commit()
        for query in case["queries"]:
            outcome, report = compare(connection, query)
            if report.route == "database" and not isinstance(outcome, Failure):
                declined[query] = report.reasons
    assert list(declined) == IN_DATABASE[backend].get(case["name"], []), declined
