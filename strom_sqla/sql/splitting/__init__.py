"""Cuts a statement in two: a part for the device, and the rest, which the database runs over that part's rows.

It works on the text, so that the rest stays as its author wrote it and may use syntax that the parser does not know.
"""

from strom_sqla.sql.splitting.search import MOST_ROWS, Split, splits
from strom_sqla.sql.splitting.templates import Template

__all__ = ["MOST_ROWS", "Split", "Template", "splits"]
