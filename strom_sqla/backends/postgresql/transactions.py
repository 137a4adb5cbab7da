"""Which transactions a snapshot sees."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_MOST_TRANSACTIONS = 2**30  # between two snapshots; the 32 bits in a row can be compared up to twice that


class Transactions(NamedTuple):
    """Those that a snapshot sees: all below `oldest`, and all below `next` that are not `running`."""

    oldest: int
    next: int
    running: frozenset[int]
    unlisted: str  # if `running` is not known, as on a standby: what tells this snapshot from all others

    @staticmethod
    @lru_cache(maxsize=16)
    def of(snapshot: str) -> "Transactions":
        numbers, _, unlisted = snapshot.partition(" ")
        oldest, following, running = numbers.split(":")
        listed = frozenset(map(int, filter(None, running.split(","))))
        return Transactions(int(oldest), int(following), listed, unlisted)

    def surely_include(self, xid: int) -> bool:
        return xid < self.oldest or (not self.unlisted and xid < self.next and xid not in self.running)

    def may_include(self, xid: int) -> bool:
        return xid < self.next and xid not in self.running

    def beyond(self, earlier: "Transactions") -> Iterator[int]:
        """Yields all that these may include and the earlier ones may not."""
        yield from filter(self.may_include, earlier.running)
        yield from filter(self.may_include, range(earlier.oldest if earlier.unlisted else earlier.next, self.next))

    def follow(self, earlier: "Transactions", is_later: bool = False) -> bool:
        """Whether these include all the earlier ones, and are near enough for their numbers to be compared."""
        if self.unlisted:
            includes = is_later or self.oldest >= earlier.next or self == earlier
        else:
            includes = {number for number in self.running if number < earlier.next} <= earlier.running
        return includes and earlier.next <= self.next < earlier.oldest + _MOST_TRANSACTIONS
