"""The manual's Python runs, and its links lead somewhere."""

import re
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase

import strom_sqla

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TABLES = [
    "CREATE TABLE customers AS SELECT i AS id, 'r' || i % 3 AS region FROM generate_series(1, 9) s(i)",
    "CREATE TABLE orders AS SELECT i AS id, i % 9 + 1 AS customer FROM generate_series(1, 99) s(i)",
    "CREATE TABLE line_items (id INTEGER PRIMARY KEY)",
]


class Base(DeclarativeBase):
    pass


class LineItem(Base):
    __table__ = sqlalchemy.Table(
        "line_items", Base.metadata, sqlalchemy.Column("id", sqlalchemy.Integer, primary_key=True)
    )


def code_of(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.fixture(scope="module")
def shops(postgres_server, tmp_path_factory):
    """The databases that the manual calls `shop`."""
    with psycopg.connect(postgres_server.dsn(), autocommit=True) as connection, pytest.MonkeyPatch.context() as patch:
        connection.execute("DROP DATABASE IF EXISTS shop WITH (FORCE)")
        connection.execute("CREATE DATABASE shop")
        for name, value in {"PGHOST": connection.info.host, "PGUSER": "postgres"}.items():
            patch.setenv(name, value)
        patch.chdir(tmp_path_factory.mktemp("manual"))
        for url in "duckdb:///shop.duckdb", "postgresql+psycopg:///shop":
            with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as filling:
                for statement in TABLES:
                    filling.execute(sqlalchemy.text(statement))
        yield url


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_the_code_runs(page, shops, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda: None)
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
    engine = sqlalchemy.create_engine(shops, strom_mode="always", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        names = {
            "strom_sqla": strom_sqla,
            "create_engine": sqlalchemy.create_engine,
            "url": shops,
            "engine": engine,
            "query": sqlalchemy.text("SELECT id, customer FROM orders"),
            "LineItem": LineItem,
            "op": SimpleNamespace(
                get_bind=lambda: connection, execute=lambda sql: connection.execute(sqlalchemy.text(sql))
            ),
        }
        for code in code_of(page):
            exec(compile(code, page.name, "exec"), names)
        names.get("upgrade", lambda: None)()
    names["engine"].dispose()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
