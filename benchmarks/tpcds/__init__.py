"""A workload derived from TPC-DS. Its figures are not comparable to published TPC-DS results.

benchbox generates the query texts. It pins older libraries, so it gets an environment of its own. The texts are kept
in `.tools/tpcds`, and a machine without a network can use a copy of that folder.
"""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import sqlalchemy

from benchmarks import tpcgen

DATABASES = ("duckdb",)
NUMBERS = range(1, 100)

_TOOLS = Path(__file__).parents[2] / ".tools"


def load(engine: sqlalchemy.Engine, scale: float) -> None:
    with tpcgen.files("tpcds", "parquet", scale) as files, engine.begin() as connection:
        for table, path in files.items():
            connection.execute(sqlalchemy.text(f"CREATE TABLE {table} AS FROM read_parquet(:path)"), {"path": path})


def query(number: int, seed: int, scale: float) -> str:
    return _texts(seed, max(scale, 1))[number - 1]  # the query generator knows no smaller scale


@cache
def _texts(seed: int, scale: float) -> list[str]:
    path = _TOOLS / "tpcds" / f"scale-{scale:g}-seed-{seed}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("generate_queries.py")
        subprocess.run([_benchbox(), "-I", script, str(seed), str(scale), path], check=True, cwd=path.parent)
    return json.loads(path.read_text())


def _benchbox() -> Path:
    folder = _TOOLS / "benchbox"
    python = folder / "bin" / "python"
    if not (folder / "bin" / "benchbox").exists():
        print(f"Installing benchbox in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", "benchbox==0.4.2"], check=True)
    return python
