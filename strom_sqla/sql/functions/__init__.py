"""Scalar functions, the operators beyond core arithmetic and comparison, and the casts that databases differ on."""

from strom_sqla.sql.functions.library import TABLE, Library
from strom_sqla.sql.functions.traits import Traits

__all__ = ["TABLE", "Library", "Traits"]
