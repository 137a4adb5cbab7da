"""Columns that fit neither a device nor host memory. Only their profile is kept, and each run reads them again."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from strom_sqla.backends.columns import Unfit
from strom_sqla.backends.session import Session, Snapshot
from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.statistics import ColumnProfile
from strom_sqla.plan.types import Kind
from strom_sqla.store import placement
from strom_sqla.store.chunks import Encoded
from strom_sqla.store.encoding import encode
from strom_sqla.store.merging import conformed, merged_profile
from strom_sqla.store.version import ALIGNED_ROWS, StoredColumn, TableVersion

_TEXT_BYTES, _OTHER_BYTES = 8, 3  # a guess at an encoded value
_IN_TRANSIT = 16  # times as much host memory as it takes once encoded


class Source(NamedTuple):
    session: Session
    snapshot: Snapshot
    table: Table
    mark: object

    def encoded(self, positions: Sequence[int], start: int, stop: int) -> dict[int, Encoded | Unfit]:
        found = self.session.read_rows(self.snapshot, self.table, self.mark, positions, range(start, stop))
        if any(len(each.values) != stop - start for each in found.values() if not isinstance(each, Unfit)):
            raise Declined(f"Table {self.table.name} changed while it was being read.")
        return {
            at: each if isinstance(each, Unfit) else encode(each, self.table.column(at).type)
            for at, each in found.items()
        }

    def rows(self, version: TableVersion, positions: Sequence[int], start: int, stop: int) -> dict[int, Encoded]:
        """Under the version's profiles."""
        pieces = {}
        for at, piece in self.encoded(positions, start, stop).items():
            if isinstance(piece, Unfit):
                raise Declined(piece.sentence(self.table, at))
            pieces[at] = conformed(piece, stop - start, version.profile.columns[at])
        return pieces


def row_bytes(table: Table, positions: Sequence[int]) -> int:
    kinds = [table.column(position).type.kind for position in positions]
    return sum(_TEXT_BYTES if kind in (Kind.TEXT, Kind.BYTES) else _OTHER_BYTES for kind in kinds)


def batch_rows(table: Table, positions: Sequence[int]) -> int:
    return max(placement.host.limit.bytes // (_IN_TRANSIT * row_bytes(table, positions)), ALIGNED_ROWS)


def survey(source: Source, version: TableVersion, positions: Sequence[int]) -> dict[int, StoredColumn | Unfit]:
    """Reads the columns once, for their profiles."""
    rows, step = version.profile.rows, batch_rows(source.table, positions)
    found: dict[int, list[ColumnProfile | Unfit]] = {position: [] for position in positions}
    for start in range(0, max(rows, 1), step):
        for position, each in source.encoded(positions, start, min(start + step, rows)).items():
            found[position].append(each if isinstance(each, Unfit) else each.profile)
    profiles = {at: profile_of(source.session, source.table, at, each, rows) for at, each in found.items()}
    return {at: each if isinstance(each, Unfit) else StoredColumn(each, rows) for at, each in profiles.items()}


def profile_of(
    session: Session, table: Table, position: int, pieces: Sequence[ColumnProfile | Unfit], rows: int
) -> ColumnProfile | Unfit:
    profiles = [piece for piece in pieces if isinstance(piece, ColumnProfile)]
    if len(profiles) < len(pieces):
        return next(piece for piece in pieces if isinstance(piece, Unfit))
    collation = table.column(position).type.collation
    return merged_profile(profiles, rows, partial(session.collate, collation) if collation else sorted)
