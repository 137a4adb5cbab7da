"""A table's rows at one moment, as buffers on a device."""

from collections.abc import Mapping
from dataclasses import dataclass

from strom_sqla.device import Buffer
from strom_sqla.plan.statistics import ColumnProfile, Part, TableProfile

PADDING = 128  # readable bytes past the end of each buffer


@dataclass(frozen=True, slots=True)
class StoredColumn:
    profile: ColumnProfile
    buffers: Mapping[Part, Buffer]

    @property
    def nbytes(self) -> int:
        return sum(buffer.size for buffer in self.buffers.values())


class TableVersion:
    """Immutable. Versions with the same `stamp` hold the same rows, and share the columns that both have."""

    def __init__(self, stamp: int, rows: int, columns: Mapping[int, StoredColumn], is_spliced: bool = False) -> None:
        self.stamp = stamp
        self.is_spliced = is_spliced  # it comes from an earlier version, and not from a load
        self.columns = columns
        self.profile = TableProfile(rows, {position: column.profile for position, column in columns.items()})

    def buffer(self, position: int, part: Part) -> Buffer:
        return self.columns[position].buffers[part]

    def with_column(self, position: int, column: StoredColumn) -> "TableVersion":
        return TableVersion(self.stamp, self.profile.rows, {**self.columns, position: column}, self.is_spliced)
