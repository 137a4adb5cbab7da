"""Statistics to plan against that stay the same through most changes of a table, so that the plan can be kept."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from strom_sqla.plan.catalog import Table
from strom_sqla.plan.statistics import ColumnProfile, Encoding, TableProfile
from strom_sqla.plan.types import SqlType

MOST_ROWS = 2**31 - 1
_SIGNIFICANT_BITS = 4  # so a bound is at most an eighth too high


def envelope(table: Table, profile: TableProfile, positions: Sequence[int], has_changed: bool) -> TableProfile:
    """Of these columns. A table that has changed is likely to change again, so its bounds are rounded up."""
    if not has_changed:
        return TableProfile(profile.rows, {position: profile.columns[position] for position in positions})
    columns = {position: _rounded(profile.columns[position], table.column(position).type) for position in positions}
    rows = min(rounded_up(max(profile.rows, 2**_SIGNIFICANT_BITS)), MOST_ROWS)
    return TableProfile(rows, columns, may_have_fewer=True)


def premises(profile: TableProfile) -> Hashable:
    """All that a plan may rely on. It holds for any table whose envelope has equal ones: the rest are estimates."""
    columns = [
        replace(each, distinct=0, length=0, spread=1.0, nulls=min(each.nulls, 1)) for each in profile.columns.values()
    ]
    return profile.rows, profile.may_have_fewer, *profile.columns, *columns


def _rounded(column: ColumnProfile, sql_type: SqlType) -> ColumnProfile:
    """The minimum is also the stored values' origin, so only the store can lower it."""
    if column.encoding is not Encoding.INTEGER:
        return column
    span = min(rounded_up(column.maximum - column.minimum), 256**column.width - 1)
    return replace(column, maximum=min(column.minimum + span, sql_type.limits()[1], 2**63 - 1))


def rounded_up(number: int, significant_bits: int = _SIGNIFICANT_BITS) -> int:
    step = 1 << max(number.bit_length() - significant_bits, 0)
    return -(-number // step) * step
