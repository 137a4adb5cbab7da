"""What all engines of the process have seen of one database, and what they may spend on looking further."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence

from strom_sqla.lru import LruCache
from strom_sqla.plan.catalog import Table
from strom_sqla.router.policy.history import SLOW_SECONDS, History
from strom_sqla.router.policy.tables import TableEvidence

PLANNING_SECONDS = 0.03  # about what binding, optimizing and generating take

_KEPT_HISTORIES, _KEPT_TABLES, _KEPT_ESTIMATES = 4096, 8192, 16
_PLANS_SKIPPED = 5
_UNTESTED_TRUST = 0.25  # the share of an estimate that counts before any has been compared with a time


class Allowance:
    """Seconds that may go to work that can come to nothing. It earns a share of the database's time."""

    def __init__(self, share: float, most: float) -> None:
        self._share, self._most = share, most
        self.left = most

    def earn(self, seconds: float) -> None:
        self.left = min(self.left + seconds * self._share, self._most)


class Workload:
    def __init__(self) -> None:
        self.planning = Allowance(0.05, 10 * PLANNING_SECONDS)  # in the background, of statements seen only once
        self.estimating = Allowance(0.02, 0.05)  # on the caller's thread, of statements never seen
        self.saved_seconds = 0.0
        self.orphans = 0  # preparations that ended with their engine or their caller's connection
        self._unplanned = 0.0  # spent by slow statements whose tables are not known
        self._histories: LruCache[History] = LruCache(_KEPT_HISTORIES)
        self._tables: LruCache[TableEvidence] = LruCache(_KEPT_TABLES)
        self._wanted: LruCache[bool] = LruCache(_KEPT_TABLES)  # computed columns
        self._ratios: deque[float] = deque(maxlen=_KEPT_ESTIMATES)  # of times to their estimates

    @property
    def has_brief_connections(self) -> bool:
        """Whether loads would never get done if they ended with the engine that began them."""
        return self.orphans >= 2

    def history(self, fingerprint: Hashable) -> History:
        key = hash(fingerprint)  # A collision costs only speed, and a long statement's pieces take much memory.
        return self._histories.get(key) or self._histories.put(key, History())

    def evidence(self, table: Table, is_followed: bool = False) -> TableEvidence:
        """Statements that can afford to follow a table's changes have a case of their own, which writes leave alone."""
        key = table.identity, is_followed
        return self._tables.get(key) or self._tables.put(key, TableEvidence())

    def ran_in_database(self, seen: History, seconds: float, is_slow: bool) -> bool:
        """Returns whether to plan the statement now, to learn which tables this time was spent on."""
        self.estimating.earn(seconds)
        if not is_slow or seen.tables is not None:
            return False
        self.planning.earn(seconds)
        self._unplanned += seconds
        # Of many statements that each cost little, one is planned now and then, and stands for all.
        is_wanted = seen.is_due or (seen.slow_runs == 1 and self._unplanned >= 25 * SLOW_SECONDS)
        if is_wanted and self.planning.left >= PLANNING_SECONDS:
            self.planning.left -= PLANNING_SECONDS
            return True
        return False

    def expect_resident_columns(self) -> None:
        """Statements seen only once are planned to find columns worth loading, so the next such plan can wait."""
        self.planning.left = min(self.planning.left, -_PLANS_SKIPPED * PLANNING_SECONDS)

    def planned(self, seen: History, tables: Iterable[Table]) -> None:
        evidence = [self.evidence(table, is_followed) for table in tables for is_followed in (False, True)]
        if seen.tables is None:
            spent = seen.spent if seen.spent >= SLOW_SECONDS else max(seen.spent, self._unplanned)
            self._unplanned = max(self._unplanned - spent, 0.0)
            for table in evidence:
                table.spent += spent
        seen.tables = evidence

    def may_compute(self, seen: History, keys: Sequence[Hashable]) -> bool:
        """A fingerprint gets its first computed columns at once. Those for other literals must be asked for twice."""
        are_known = [self._wanted.get(key) or not self._wanted.put(key, True) for key in map(hash, keys)]
        is_first, seen.has_computed = not seen.has_computed, seen.has_computed or bool(keys)
        return is_first or all(are_known)

    def record_versions(
        self, tokens: Mapping[Table, Hashable], max_staleness: float, is_followed: bool = False
    ) -> bool:
        """Returns whether any of these tables has changed."""
        changes = [
            self.evidence(table, is_followed).record_version(token, max_staleness) for table, token in tokens.items()
        ]
        return any(changes)

    def least_seconds(self, estimate: float) -> float:
        """Returns a time that the database will very likely need, given what it has needed for other estimates."""
        ratios = sorted(self._ratios)
        return estimate * (ratios[len(ratios) // 8] if len(ratios) >= 3 else min([_UNTESTED_TRUST, *ratios]))

    def compare(self, estimate: float, seconds: float) -> None:
        if estimate >= SLOW_SECONDS:
            self._ratios.append(seconds / estimate)
