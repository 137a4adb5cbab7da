"""Where rows lie, each as one number: its partition << 48 | its page << 16 | its place in the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from strom_sqla.backends.changes import Edits

Numbers: TypeAlias = NDArray[np.int64]

MOST_PENDING = 2**14
_SENT = np.dtype([("page", ">u4"), ("item", ">u2")])
_SENT_WITH_TABLE = np.dtype([("table", ">u4"), ("page", ">u4"), ("item", ">u2")])


class Numbering:
    """For a table with these members, in ascending order of oid."""

    def __init__(self, oids: Sequence[int]) -> None:
        self._oids = np.array(oids, np.int64)
        self.has_members = len(oids) > 1
        self.aggregate = f"string_agg({self.sent('source.tableoid', 'source.ctid')}, NULL)"

    def sent(self, table: str, ctid: str) -> str:
        """SQL for the bytes of one place."""
        return f"oidsend({table}) || tidsend({ctid})" if self.has_members else f"tidsend({ctid})"

    def read(self, content: Any) -> Numbers:
        """From those bytes, end to end. A row of a table that has become a member since gets -1."""
        sent = np.frombuffer(b"" if content is None else content, _SENT_WITH_TABLE if self.has_members else _SENT)
        places: Numbers = sent["page"].astype(np.int64) << 16 | sent["item"]
        if not self.has_members:
            return places
        tables = sent["table"].astype(np.int64)
        members = np.searchsorted(self._oids[:-1], tables)
        return np.where(self._oids[members] == tables, members << 48 | places, -1)

    def edges(self, pages: Sequence[int]) -> Numbers:
        """A row for each page, and one for the end. Each has the least place there for each member."""
        edges: Numbers = (np.array([*pages, 2**32 - 1])[:, None] << 16) + (np.arange(len(self._oids)) << 48)
        return edges


def are_among(places: Numbers, ascending: Numbers) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = np.searchsorted(ascending, places, "right") > np.searchsorted(ascending, places)
    return found


def positions_in(starts: Numbers, stops: Numbers) -> Numbers:
    """Returns the numbers of these ranges, end to end."""
    counts = stops - starts
    positions: Numbers = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    return positions


@dataclass(frozen=True, slots=True, eq=False)
class TidSet:
    """An ordered set. Changes wait in two short arrays, so that a small one does not copy the long array.

    All arrays, and all arguments, ascend.
    """

    _settled: Numbers
    _gone: Numbers = field(default_factory=lambda: np.empty(0, np.int64))  # of the settled ones
    _new: Numbers = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self._settled) - len(self._gone) + len(self._new)

    def listed(self) -> Numbers:
        places = self._settled
        if len(self._gone):
            places = np.delete(places, np.searchsorted(places, self._gone))
        return np.insert(places, np.searchsorted(places, self._new), self._new) if len(self._new) else places

    def between(self, starts: Numbers, stops: Numbers) -> Numbers:
        """Lists those in these ranges."""

        def within(places: Numbers) -> Numbers:
            return places[positions_in(np.searchsorted(places, starts), np.searchsorted(places, stops))]

        return TidSet(within(self._settled), within(self._gone), within(self._new)).listed()

    def rank(self, places: Numbers) -> Numbers:
        """How many are less than each of these."""
        settled, gone, new = (np.searchsorted(part, places) for part in (self._settled, self._gone, self._new))
        return settled - gone + new

    def replace(self, touched: Numbers, added: Numbers) -> tuple[Edits, "TidSet"]:
        """Drops those of `touched` that it has, and puts in the added ones, which it then must not have."""
        if not len(touched) and not len(added):
            return Edits.of(), self
        ranks = self.rank(touched)
        dropped, before = ranks[self.rank(touched + 1) > ranks], self.rank(added)
        at = merged(dropped, before)
        counts = (np.bincount(np.searchsorted(at, positions), minlength=len(at)) for positions in (dropped, before))
        gone = merged(self._gone, touched[are_among(touched, self._settled)])
        after = TidSet(self._settled, gone, merged(self._new[~are_among(self._new, touched)], added))
        return Edits(at, *counts), after if len(gone) + len(after._new) <= MOST_PENDING else TidSet(after.listed())


def merged(first: Numbers, second: Numbers) -> Numbers:
    """As `np.union1d`, but the stable sort takes advantage of their order."""
    both = np.sort(np.concatenate([first, second]), kind="stable")
    distinct: Numbers = both[np.diff(both, prepend=-1) > 0]
    return distinct
