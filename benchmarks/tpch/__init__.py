"""A workload derived from TPC-H. Its figures are not comparable to published TPC-H results."""

from benchmarks.tpch.data import load
from benchmarks.tpch.queries import NUMBERS, query

DATABASES = ("duckdb", "postgresql")

__all__ = ["DATABASES", "NUMBERS", "load", "query"]
