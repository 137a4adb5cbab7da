"""The functions that give the time at which the transaction began."""

from strom_sqla.plan import types
from strom_sqla.plan.types import SqlType

CLOCK_FUNCTIONS: dict[str, SqlType] = {
    "now": types.TIMESTAMPTZ,
    "current_timestamp": types.TIMESTAMPTZ,
    "transaction_timestamp": types.TIMESTAMPTZ,
    "get_current_timestamp": types.TIMESTAMPTZ,
    "localtimestamp": types.TIMESTAMP,
    "current_date": types.DATE,
    "today": types.DATE,
}
