"""The keys of the rows that recent transactions wrote, within a limit of memory."""

import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from strom_sqla.backends.postgresql.tracking.pgoutput import Key
from strom_sqla.backends.postgresql.transactions import Transactions

MOST_BYTES = 32 << 20
_KEPT_XIDS = 1024


class _Commit(NamedTuple):
    xid: int
    highest: int  # among this and all earlier commits to the table
    keys: list[Key]
    nbytes: int


class Backlog:
    def __init__(self, first_xid: int) -> None:
        """It will be given every transaction from this one on."""
        self._first_xid = first_xid
        self._first_kept: dict[int, int] = {}  # of the tables that have lost commits
        self._commits: defaultdict[int, deque[_Commit]] = defaultdict(deque)
        self._nbytes: Counter[int] = Counter()
        self._latest: OrderedDict[int, None] = OrderedDict()  # the transactions that it was given last
        self._complete: Transactions | None = None  # a snapshot whose transactions it has all been given
        self._lock = threading.Lock()

    def add(self, xid: int, written: Mapping[int, list[Key]]) -> None:
        """The table that takes the most room gives up its oldest commits."""
        with self._lock:
            for table, keys in written.items():
                commits, nbytes = self._commits[table], sum([key.nbytes for key in keys])
                commits.append(_Commit(xid, max(xid, commits[-1].highest) if commits else xid, keys, nbytes))
                self._nbytes[table] += nbytes
            while self._nbytes.total() > MOST_BYTES:
                [(table, _)] = self._nbytes.most_common(1)
                dropped = self._commits[table].popleft()
                self._nbytes[table] -= dropped.nbytes
                self._first_kept[table] = max(self._first_kept.get(table, 0), dropped.xid + 1)
            self._latest[xid] = None
            if len(self._latest) > _KEPT_XIDS:
                self._latest.popitem(last=False)

    def accounts_for(self, seen: Transactions) -> bool:
        """Returns whether all that this snapshot sees beyond a complete one happen to be among those given last."""
        return self._complete is not None and all(map(self._latest.__contains__, seen.beyond(self._complete)))

    def note_complete(self, seen: Transactions) -> None:
        self._complete = seen

    def reaches(self, tables: Iterable[int], oldest: int) -> bool:
        """Returns whether it has kept all of these tables' transactions from `oldest` on."""
        return self._first_xid <= oldest and all(self._first_kept.get(table, 0) <= oldest for table in tables)

    def keys(self, tables: list[int], known: Transactions, seen: Transactions | None) -> set[Key] | None:
        """Returns those of the transactions that are not known, if it has them all. Those not `seen` are left out."""
        found: set[Key] = set()
        with self._lock:
            for table in tables:
                for commit in reversed(self._commits.get(table, ())):
                    if commit.highest < known.oldest:
                        break
                    if not known.surely_include(commit.xid) and (seen is None or seen.may_include(commit.xid)):
                        found.update(commit.keys)
            return found if self.reaches(tables, known.oldest) else None
