"""Statements as a product's dashboards send them to PostgreSQL (`saas`), and a notebook to DuckDB (`notebook`)."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy

SETS = {"postgresql": "saas", "duckdb": "notebook"}

_PART_ROWS, _MOST_CONNECTIONS = 500_000, 14  # for scripts that make the rows from {first} to {last}
_SETTLING_SECONDS = 2  # Columns of a file that is younger are not kept.


def _text(name: str) -> str:
    return files(__name__).joinpath(f"{name}.sql").read_text(encoding="utf-8")


def queries(database: str, *parts: str) -> dict[str, str]:
    """By name. Those on DuckDB need `register`, and the database's folder as the working directory."""
    text = "".join(_text(f"{SETS[database]}_{part}") for part in parts or ("queries", "more_queries"))
    named = (each.partition("\n") for each in f"\n{text}".split("\n-- ")[1:])
    return {name: sql.strip().removesuffix(";") for name, _, sql in named}


def load(engine: sqlalchemy.Engine, rows: int) -> None:
    folder = Path(engine.url.database or "").parent
    parts = [{"first": start + 1, "last": min(start + _PART_ROWS, rows)} for start in range(0, rows, _PART_ROWS)]

    def run(script: str, part: dict[str, int]) -> None:
        text = script.format(rows=rows, users=max(rows // 30, 10), folder=folder, **part)
        with engine.begin() as connection:
            connection.exec_driver_sql(text, execution_options={"no_parameters": True})

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_CONNECTIONS)) as threads:
        for script in _text(f"{SETS[engine.dialect.name]}_data").split("\n\n"):
            list(threads.map(partial(run, script), parts if "{first}" in script else [{}]))
    time.sleep(_SETTLING_SECONDS * (engine.dialect.name == "duckdb"))


def register(connection: sqlalchemy.Connection) -> None:
    if connection.dialect.name == "duckdb":
        driver, numbers = connection.connection.driver_connection, np.arange(200_000)
        assert driver
        driver.register("df", pd.DataFrame({"k": numbers % 10, "x": numbers * 0.5}))
        driver.register("targets", pd.DataFrame({"payment": ["card", "cash", "app"], "target": [20.0, 25.0, 30.0]}))
        connection.commit()
