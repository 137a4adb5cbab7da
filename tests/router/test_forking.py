"""An engine that a process inherits works, whether or not its parent has used the device."""

import subprocess
import sys

from tests.sales import create_sales

SCRIPT = """
import faulthandler, os, sys, sqlalchemy, strom_sqla
faulthandler.enable()
engine = sqlalchemy.create_engine(sys.argv[1], strom_mode="always", poolclass=sqlalchemy.NullPool)

def ask():
    with engine.connect() as connection:
        count = connection.exec_driver_sql("SELECT count(*) FROM sales WHERE quantity < 9").scalar()
    report = strom_sqla.last_report(engine)
    print(count, report.route, any("forked" in reason for reason in report.reasons), flush=True)

for _ in range(2):
    if (child := os.fork()) == 0:
        ask()
        strom_sqla.clear_cache(engine)
        sys.exit()
    assert (status := os.waitpid(child, 0)[1]) == 0, status
    ask()
"""


def test_children_forked_before_and_after_the_first_use(postgres_database):
    command = [sys.executable, "-c", SCRIPT, create_sales(postgres_database).url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    expected = ["40 device False", "40 device False", "40 database True", "40 device False"]
    assert (done.stdout.splitlines(), done.returncode) == (expected, 0), done.stderr
