import json

import pytest
import sqlalchemy
from click.testing import CliRunner

from strom_sqla.cli import main


@pytest.fixture
def strom():
    """Runs the command, checks its status, and gives what it printed: parsed, with `--json`."""

    def run(*arguments, status=0, **keywords):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **keywords)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


@pytest.fixture
def url(database):
    """Of a database with a table `t`, that nothing has open."""
    database.run("CREATE TABLE t AS SELECT i, mod(i, 3) AS k FROM generate_series(1, 100) AS s(i)")
    database.plain.dispose()
    return sqlalchemy.make_url(database.url).render_as_string(hide_password=False)
