"""The case for loading a table, to which every slow statement that reads it adds."""

from collections.abc import Hashable
from dataclasses import dataclass
from statistics import median_low

EAGERNESS = 200  # With idle cores and memory, a load starts once statements have cost one part in so many of it.
_MOST_PATIENCE = 8
_KEPT_SCANS = 5
_RESCAN_FACTOR = 50  # The time of a scan is forgotten once statements have spent so many times that without one.


@dataclass(eq=False, slots=True)
class TableEvidence:
    spent: float = 0.0  # seconds in the database, since the table last changed or columns of it were loaded
    has_changed: bool = False  # since columns of it were loaded
    _token: Hashable = None
    _load_seconds: float = 0.0  # of the last load
    _unrepaid: float = 0.0
    _patience: int = 0  # how many times its cost the next load must wait for, after changes that left loads unrepaid
    _scans: tuple[float, ...] = ()  # the seconds of the latest scans for its changes
    _spent_at_scan: float = 0.0

    def scan_seconds(self, estimate: float) -> float:
        if self._scans and self.spent - self._spent_at_scan > _RESCAN_FACTOR * self._scans[-1]:
            self._scans = ()
        return median_low(self._scans) if self._scans else estimate

    def scanned(self, seconds: float) -> None:
        self._scans, self._spent_at_scan = (*self._scans[1 - _KEPT_SCANS :], seconds), self.spent

    def price(self, load_seconds: float, is_idle: bool) -> float:
        """Returns how much must be spent before a load."""
        return load_seconds * (self._patience or (1 / EAGERNESS if is_idle else 1))

    def record_version(self, token: Hashable, max_staleness: float) -> bool:
        """Takes the version token while its columns are not loaded. Returns whether the table has changed."""
        if max_staleness > self._load_seconds:  # A load stays usable, whatever changes.
            return False
        has_changed, self._token = self._token not in (None, token), token
        if has_changed:
            self.lose_columns()
        return has_changed

    def lose_columns(self) -> None:
        doubled = min(2 * max(self._patience, 1), _MOST_PATIENCE)
        self._patience = doubled if self._unrepaid > 0 else max(self._patience, 1)
        self.spent = self._unrepaid = 0.0
        self.has_changed = True

    def loaded(self, seconds: float) -> None:
        self._load_seconds, self._unrepaid = seconds, max(self._unrepaid, 0) + seconds
        self.spent, self.has_changed = max(self.spent - seconds, 0.0), False

    def saved(self, seconds: float) -> None:
        self._unrepaid -= seconds
        if self._unrepaid <= 0:
            self._patience = 0
