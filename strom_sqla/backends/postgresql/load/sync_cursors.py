"""Which rows a fetch saw, and whether a later one can build on that. docs/soundness.md says why this is sound."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from strom_sqla.backends.postgresql import stamps
from strom_sqla.backends.postgresql.catalog import Relation
from strom_sqla.backends.postgresql.dialect.quoting import literal, oid_array
from strom_sqla.backends.postgresql.load.key_index import KeyIndex
from strom_sqla.backends.postgresql.load.tid_sets import TidSet
from strom_sqla.backends.postgresql.tracking import change_log
from strom_sqla.backends.postgresql.tracking.methods import METHODS
from strom_sqla.backends.postgresql.transactions import Transactions


class Moment(NamedTuple):
    """What a statement says of one table, in its own snapshot."""

    transactions: Transactions
    is_new: bool  # The snapshot was taken for this statement, and so after all that came before.
    definition: str | None
    seal: str | None  # of its tracking

    def follows(self, earlier: "Moment") -> bool:
        return self.definition == earlier.definition and self.transactions.follow(earlier.transactions, self.is_new)


@dataclass(frozen=True, slots=True, eq=False)
class SyncCursor:
    lineage: Hashable  # the table's token, less the snapshot
    moment: Moment
    places: TidSet
    keys: KeyIndex | None  # if the table is published

    @property
    def is_recent(self) -> str:
        """SQL that is false only of rows that were there for the fetch. Subtransactions rule out an exact test."""
        return f"age(source.xmin) <= (SELECT age('{self.moment.transactions.oldest % 2**32}'::xid))"

    def is_logged_until(self, seal: str | None, transactions: Transactions) -> bool:
        """Whether a snapshot finds all writes since in the log. None of its writers can have pruned them."""
        is_unpruned = transactions.next - change_log.KEPT_TRANSACTIONS <= self.moment.transactions.oldest
        return seal is not None and seal == self.moment.seal and is_unpruned


def facts_of(relation: Relation, guard: str | None) -> str:
    """The definition is NULL unless the guard holds, or without one, where row security filters the rows."""
    members = oid_array(member.oid for member in relation.members)
    name = literal(relation.sql.removeprefix("ONLY "))
    guard = guard or f"NOT row_security_active({name}::regclass)"
    definition = f"CASE WHEN {guard} THEN {stamps.definition(f'{name}::regclass::oid', members)} END"
    seal = METHODS[relation.method].seal_of(f"{relation.oid}::oid", oid_array(relation.leaves))
    return f"{definition}, {seal if relation.seal else 'NULL'}"
