"""Columns that stay on the device: their encodings, statistics, versions and eviction."""

from strom_sqla.store.answers import store_answers
from strom_sqla.store.residence import ResidentColumn, cache_info, clear, evict, followed, load, resident
from strom_sqla.store.version import TableVersion

__all__ = [
    "ResidentColumn",
    "TableVersion",
    "cache_info",
    "clear",
    "evict",
    "followed",
    "load",
    "resident",
    "store_answers",
]
