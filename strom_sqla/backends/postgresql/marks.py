"""Works out what became of held rows from their ctids and xmins. docs/freshness.md says why this is sound."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from strom_sqla.backends.changes import Edits
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.quoting import literal, oid_array

Places: TypeAlias = NDArray[np.int64]  # ctids in ascending order, each as its page << 16 | its place in the page

PLACES = "string_agg(tidsend(source.ctid), ''::bytea)"
_SENT_PLACE = np.dtype([("page", ">u4"), ("item", ">u2")])
_MOST_TRANSACTIONS = 2**30  # between two snapshots; the 32 bits in a row can be compared up to twice that
# All that can change a row's values without a new version of the row. NULL where row security filters them.
_DEFINITION = """
    CASE WHEN NOT row_security_active({name}::regclass) THEN encode(sha256(textsend(concat_ws(' ',
        {name}::regclass::oid,
        (SELECT string_agg(pg_relation_filenode(member)::text, ',' ORDER BY member) FROM unnest({members}) AS member),
        (SELECT string_agg(concat_ws(':', attrelid, attnum, xmin), ',' ORDER BY attrelid, attnum)
         FROM pg_attribute WHERE attrelid = ANY ({members})),
        (SELECT string_agg(concat_ws(':', inhrelid, xmin), ',' ORDER BY inhrelid, inhparent)
         FROM pg_inherits WHERE inhparent = ANY ({members}))))), 'hex') END
"""


class Transactions(NamedTuple):
    """Those that a snapshot sees: all below `oldest`, and all below `next` that are not `running`."""

    oldest: int
    next: int
    running: frozenset[int]

    @classmethod
    def of(cls, snapshot: str) -> "Transactions":
        oldest, following, running = snapshot.split(":")
        return cls(int(oldest), int(following), frozenset(map(int, filter(None, running.split(",")))))

    def follow(self, earlier: "Transactions") -> bool:
        """Whether these include all the earlier ones, and are near enough for their numbers to be compared."""
        still_running = {number for number in self.running if number < earlier.next}
        return earlier.next <= self.next < earlier.oldest + _MOST_TRANSACTIONS and still_running <= earlier.running


@dataclass(frozen=True, slots=True, eq=False)
class Mark:
    """Which rows a fetch saw."""

    lineage: Hashable  # the table's label, less the snapshot
    definition: str
    snapshot: str
    rows: int
    places: Places | None  # None with partitions or children, whose rows do not come in the order of their ctids

    @property
    def is_recent(self) -> str:
        """SQL that is false only of rows that were there for the fetch. Subtransactions rule out an exact test."""
        return f"age(source.xmin) <= (SELECT age('{Transactions.of(self.snapshot).oldest % 2**32}'::xid))"

    def leads_to(self, definition: str | None, snapshot: str) -> bool:
        return definition == self.definition and Transactions.of(snapshot).follow(Transactions.of(self.snapshot))


def definition_of(relation: Relation) -> str:
    members = oid_array(member.oid for member in relation.members)
    return _DEFINITION.format(name=literal(relation.sql.removeprefix("ONLY ")), members=members)


def read_places(pieces: Sequence[Any]) -> Places:
    """From the values of `PLACES`."""
    sent = np.frombuffer(b"".join(piece for piece in pieces if piece is not None), _SENT_PLACE)
    places: Places = sent["page"].astype(np.int64) << 16 | sent["item"]
    return places


def are_ascending(places: Places) -> bool:
    return bool((places[1:] > places[:-1]).all())


def find(held: Places, places: Places) -> NDArray[np.int64]:
    """The positions among the held rows of those places that are held."""
    at = np.searchsorted(held, places)
    is_within = at < len(held)
    found: NDArray[np.int64] = at[is_within][held[at[is_within]] == places[is_within]]
    return found


def merge(held: Places, dropped: NDArray[np.int64], added: Places) -> tuple[Edits, Places]:
    """Drops the rows at some positions, and puts each added one where its ctid belongs."""
    if not len(dropped) and not len(added):
        return Edits.of(), held
    before = np.searchsorted(held, added)
    at = np.union1d(dropped, before)
    counts = (np.bincount(np.searchsorted(at, positions), minlength=len(at)) for positions in (dropped, before))
    kept = np.delete(held, dropped) if len(dropped) else held
    return Edits(at, *counts), np.insert(kept, before - np.searchsorted(dropped, before), added)
