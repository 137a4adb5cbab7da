"""Writes the 99 TPC-DS queries as JSON: `generate_queries.py SEED SCALE PATH`, in benchbox's environment."""

import json
import sys
from pathlib import Path

from benchbox import TPCDS

seed, scale, path = sys.argv[1:]
workload = TPCDS(scale_factor=float(scale))
texts = [workload.get_query(number, seed=int(seed), dialect="duckdb") for number in range(1, 100)]
Path(path).write_text(json.dumps(texts, indent=1))
