"""Columns that are kept for later statements: their encodings, statistics, versions and places."""

from strom_sqla.store.answers import store_answers
from strom_sqla.store.homes import DeviceHome, Home
from strom_sqla.store.residence import ResidentColumn, cache_info, clear, followed, load, resident, source_of
from strom_sqla.store.version import TableVersion

__all__ = [
    "DeviceHome",
    "Home",
    "ResidentColumn",
    "TableVersion",
    "cache_info",
    "clear",
    "followed",
    "load",
    "resident",
    "source_of",
    "store_answers",
]
