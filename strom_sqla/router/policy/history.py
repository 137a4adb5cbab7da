"""What mode `auto` has seen of one fingerprint, and what it therefore does next.

Waiting is measured in the time that statements spend in the database. So whatever is spent on trying the device stays
in proportion to that, and a statement that stops coming costs nothing more.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto
from statistics import median_low
from typing import NamedTuple

from strom_sqla.reasons import Cause, Reason
from strom_sqla.router.policy.tables import TableEvidence
from strom_sqla.router.policy.timings import Observation, Timings

QUICK_SECONDS = 0.002  # The check of a snapshot alone takes a good part of this.
SLOW_SECONDS = 0.02  # which a fingerprint must have cost in all before it is planned
MARGIN = 0.9  # of the database's time, which the device must beat
RETRY_FACTOR = 50  # A try that may be in vain waits for this many times its cost.

_REST_FACTOR = 25  # Likewise for a look at whether the device is ready.
_CLEAR_LEAD = 5
_KEPT_TIMES = 7
_RUNS_BEFORE_RETIMING = 100
_RUNS_ON_AN_ESTIMATE = 10
# Where the rows that pass its filters vary by this factor, so many more sets of literals are timed in the database.
_VARIED, _SAMPLES = 30, 3

FIRST = Cause.NOT_READY("Mode auto leaves a statement to the database until the device would repay loading.")
QUICK = Cause.NOT_FASTER(f"The database answers it in under {QUICK_SECONDS * 1000:g} ms, so mode auto leaves it there.")
PREPARING = Cause.NOT_READY("Its columns and kernels are being prepared in the background.")
CHANGING = Cause.TABLES_CHANGE("Its tables have changed, and mode auto loads them once they have stayed the same.")
RETIMING = Cause.RETIMING("Mode auto times it in the database now and then, to see that the device is still faster.")


class Step(Enum):
    DATABASE = auto()
    PREPARE = auto()  # in the background, while the database answers
    DEVICE = auto()


class Choice(NamedTuple):
    step: Step
    reasons: tuple[Reason, ...]  # to give if the database answers
    database_seconds: float | None


class History:
    """Threads share it without a lock: a lost update costs a little speed, and never an answer."""

    def __init__(self) -> None:
        self.reasons: tuple[Reason, ...] = (FIRST,)  # for the database's route
        self.timings = Timings()
        self.spent = 0.0  # by slow runs in the database, since it was last prepared
        self.slow_runs = 0
        self.tables: Sequence[TableEvidence] | None = None  # once it has been planned
        self.has_computed = False  # columns were wanted for it
        self._due = SLOW_SECONDS  # no preparation starts before so much is spent
        self._prices: Mapping[TableEvidence, float] = {}  # nor before so much is spent on each of these
        self._rest = 0.0  # the device is not tried before so much more is spent
        self._refused_at = math.inf  # the database's time when a preparation was last turned down
        self._on_device: tuple[float, ...] = ()
        self.device_seconds: float | None = None  # the median of those
        self._estimate: float | None = None
        self._runs = 0  # on the device, since the database's last
        self._rows = (math.inf, 0.0)  # the fewest and the most that a run on the device has worked on
        self._samples = 0  # of those that have been taken

    @property
    def is_due(self) -> bool:
        prices = self._prices
        return self.spent >= self._due and all(table.spent >= prices.get(table, 0) for table in self.tables or ())

    def database_seconds(self, literals: Sequence[Hashable]) -> float | None:
        return self.timings.expected(literals) or self._estimate

    def lead(self, database_seconds: float | None) -> float:
        """Returns how much longer the device could take, and still be chosen."""
        return (database_seconds or 0.0) * MARGIN - (self.device_seconds or 0.0)

    def is_close(self, literals: Sequence[Hashable]) -> bool:
        """Whether the device would be chosen, by less than an estimate or a cold first run may be wrong."""
        database, device = self.database_seconds(literals) or 0.0, self.device_seconds or 0.0
        return len(self.timings) < 2 and max(device, QUICK_SECONDS) < database < device * _CLEAR_LEAD

    def choose(self, literals: Sequence[Hashable]) -> Choice:
        database, device = self.database_seconds(literals), self.device_seconds
        if database is None:
            return Choice(Step.DATABASE, self.reasons, None)
        if database < QUICK_SECONDS:
            return Choice(Step.DATABASE, (QUICK,), database)
        if device is None:
            is_due = self.is_due or database > 2 * self._refused_at
            return Choice(Step.PREPARE if is_due else Step.DATABASE, self.reasons, database)
        if device >= database * MARGIN:
            is_due = self.is_due and self.spent >= RETRY_FACTOR * device
            return Choice(Step.PREPARE if is_due else Step.DATABASE, (slower(device, database),), database)
        least_runs = _RUNS_BEFORE_RETIMING if self.timings else _RUNS_ON_AN_ESTIMATE
        if self._runs >= least_runs and self._runs * device >= RETRY_FACTOR * (database - device):
            return Choice(Step.DATABASE, (RETIMING,), database)
        is_varied = self._rows[1] > _VARIED * self._rows[0]
        if is_varied and self._samples < _SAMPLES and not self.timings.has_timed(literals):
            self._samples += 1
            return Choice(Step.DATABASE, (RETIMING,), database)
        return Choice(Step.DATABASE if self._rest > 0 else Step.DEVICE, self.reasons, database)

    def ran_in_database(self, literals: Sequence[Hashable], seconds: float, is_disturbed: bool = False) -> Observation:
        """A time that background work may have lengthened counts only if it is a new best, or far off."""
        seen, expected = Observation(seconds), self.timings.expected(literals) if is_disturbed else None
        if expected is None or not expected < seconds < _CLEAR_LEAD * expected:
            self.timings.add(seen, literals, seconds >= QUICK_SECONDS)
        self._runs = 0
        if seconds >= QUICK_SECONDS:
            self.slow_runs += 1
            self._spend(seconds)
        return seen

    def fetched(self, seen: Observation, literals: Sequence[Hashable], seconds: float) -> None:
        """For a database that does a part of its work while rows are fetched."""
        was_slow, seen.seconds = seen.seconds >= QUICK_SECONDS, seen.seconds + seconds
        if seen.seconds >= QUICK_SECONDS:
            if not was_slow:
                self.slow_runs += 1
                self.timings.note_literals(seen, literals)
            self._spend(seconds if was_slow else seen.seconds)

    def ran_on_device(self, seconds: float, saved: float, rows: int = 0) -> None:
        self._rows = min(self._rows[0], rows + 1), max(self._rows[1], rows)
        self._on_device = (*self._on_device[1 - _KEPT_TIMES :], seconds)
        self.device_seconds = median_low(self._on_device)
        self._runs += 1
        for table in self.tables or ():
            table.saved(saved)

    def missed(self, seconds: float, reasons: tuple[Reason, ...]) -> None:
        """A statement spent so long on the way to the device, and then went to the database."""
        self._rest, self.reasons = seconds * _REST_FACTOR, reasons

    def put_off(self, seconds: float, reasons: tuple[Reason, ...], prices: Mapping[TableEvidence, float]) -> None:
        """The next preparation waits until so much more is spent, and those tables have their prices."""
        self._due, self._prices, self._refused_at, self.reasons = self.spent + seconds, prices, math.inf, reasons

    def refused(self, seconds: float, reasons: tuple[Reason, ...], literals: Sequence[Hashable]) -> None:
        """A preparation took so long to find that the device should not, or cannot, take the statement."""
        self.put_off(seconds * RETRY_FACTOR, reasons, {})
        self._refused_at = self.database_seconds(literals) or math.inf

    def prepared(self, device_seconds: float, estimate: float | None = None) -> None:
        """`estimate` stands for the database's time until that has been seen."""
        self._on_device = (device_seconds,) * 3  # outweighs a connection's first check, which is slow
        self.device_seconds = device_seconds
        self._estimate, self._prices = estimate or self._estimate, {}
        self.spent = self._due = self._rest = 0.0

    def _spend(self, seconds: float) -> None:
        self.spent += seconds
        self._rest -= seconds
        for table in self.tables or ():
            table.spent += seconds


def slower(device: float, database: float) -> Reason:
    return Cause.NOT_FASTER(
        f"It takes about {device * 1000:.1f} ms on the device and {database * 1000:.1f} ms in the database, "
        "so mode auto leaves it there."
    )
