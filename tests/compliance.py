"""Runs SQLAlchemy's dialect compliance suite on PostgreSQL, plain and in mode `always`, and compares the outcomes.

Every optional requirement is claimed, so some tests fail on both. Arguments go to pytest.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import psycopg

from tests.postgres_server import PostgresServer

FILES = {
    "test_suite.py": "from sqlalchemy.testing.suite import *\n",
    "setup.cfg": "[tool:pytest]\npython_classes=*Test\n[sqla_testing]\nrequirement_cls=claims:Everything\n"
    "profile_file=profiles.txt\n[db]\n",
    "claims.py": """
from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

class Everything(SuiteRequirements):
    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        return exclusions.open() if isinstance(found, exclusions.compound) else found
""",
    "conftest.py": """
import pytest, sqlalchemy, strom_sqla
from strom_sqla import router
pytest.register_assert_rewrite("sqlalchemy.testing.assertions")
from sqlalchemy.testing.plugin.pytestplugin import *

router.RAISE_INTERNAL_ERRORS = True
routes = open("routes.txt", "w", buffering=1)
sqlalchemy.event.listen(sqlalchemy.Engine, "strom_report", lambda _, report: print(report.route, file=routes))
""",
}


def outcomes(server, folder, environment):
    name = server.create_database()
    with psycopg.connect(server.dsn(name)) as connection:
        connection.execute("CREATE SCHEMA test_schema; CREATE SCHEMA test_schema_2")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=no",
        "--disable-warnings",
        "-rN",
        "--junitxml=outcomes.xml",
        *sys.argv[1:],
    ]
    subprocess.run([*command, "--dburi", server.url("psycopg", name)], cwd=folder, env=os.environ | environment)
    return {
        f"{case.get('classname')}::{case.get('name')}": [(each.tag, each.get("message", "")[:200]) for each in case]
        for case in ElementTree.parse(folder / "outcomes.xml").iter("testcase")
    }


def main():
    with PostgresServer() as server, tempfile.TemporaryDirectory() as scratch:
        for name, text in FILES.items():
            Path(scratch, name).write_text(text)
        plain = outcomes(server, Path(scratch), {})
        accelerated = outcomes(server, Path(scratch), {"STROM_ACCELERATE": "true", "STROM_MODE": "always"})
        routes = Counter(Path(scratch, "routes.txt").read_text().split())
    kinds = [{name: [tag for tag, _ in found] for name, found in each.items()} for each in (plain, accelerated)]
    differing = [name for name in plain | accelerated if kinds[0].get(name) != kinds[1].get(name)]
    for name in differing:
        print(name, f"  plain: {plain.get(name)}", f"  accelerated: {accelerated.get(name)}", sep="\n")
    print(f"{len(differing)} of {len(plain):,} outcomes differ. Statements by route: {dict(routes)}")
    return 1 if differing or not routes["device"] else 0


if __name__ == "__main__":
    sys.exit(main())
