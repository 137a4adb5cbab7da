"""The front end: a statement's text becomes a typed plan, or the reasons why it cannot."""

from strom_sqla.sql.catalog import Catalog
from strom_sqla.sql.literals import ParameterStyle
from strom_sqla.sql.rules import Rules
from strom_sqla.sql.statement import Statement, read_statement

__all__ = ["Catalog", "ParameterStyle", "Rules", "Statement", "read_statement"]
