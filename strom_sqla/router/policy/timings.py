"""How long the database takes for the statements of one fingerprint, by their literals."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from strom_sqla.lru import LruCache

_KEPT_TIMES, _RECENT_TIMES, _TIMES_PER_TEXT = 32, 7, 3
_KEPT_VALUES = 256
_WATCHED_SLOTS = 12
_ALIKE = 4  # Times that differ by less than this factor say nothing of the literals.
_SECONDS: Callable[["Observation"], float] = attrgetter("seconds")


@dataclass(slots=True)
class Observation:
    """It grows while rows are fetched."""

    seconds: float


class _Range(NamedTuple):
    least: Observation
    most: Observation
    runs: int


class Timings:
    """An expectation is the least of the times that speak to it, since cold caches and other work only ever add."""

    __slots__ = ("_by_literals", "_latest")

    def __init__(self) -> None:
        self._latest: tuple[Observation, ...] = ()
        # By the hash of all literals, and of one literal with its place. Made for the first slow statement.
        self._by_literals: tuple[LruCache[tuple[Observation, ...]], LruCache[_Range]] | None = None

    def __len__(self) -> int:
        return len(self._latest)

    def expected(self, literals: Sequence[Hashable]) -> float | None:
        if not (latest := list(map(_SECONDS, self._latest))):
            return None
        if self._by_literals:
            by_text, by_value = self._by_literals
            if same := by_text.get(hash(literals)):
                return min(map(_SECONDS, same))
            ranges = by_value.get_all(map(hash, enumerate(literals[:_WATCHED_SLOTS])))
            if telling := [each for each in ranges if each.most.seconds < _ALIKE * each.least.seconds]:
                return max(telling, key=attrgetter("runs")).least.seconds
        # New literals stay with the database if any good share of the others was quick there.
        return min(*latest[-_RECENT_TIMES:], sorted(latest)[len(latest) // 10])

    def has_timed(self, literals: Sequence[Hashable]) -> bool:
        return bool(self._by_literals and self._by_literals[0].get(hash(literals)))

    def add(self, seen: Observation, literals: Sequence[Hashable], is_slow: bool) -> None:
        """Literals are kept only from the first slow statement on."""
        self._latest = (*self._latest[1 - _KEPT_TIMES :], seen)
        if is_slow or self._by_literals:
            self.note_literals(seen, literals)

    def note_literals(self, seen: Observation, literals: Sequence[Hashable]) -> None:
        by_text, by_value = self._by_literals = self._by_literals or (LruCache(_KEPT_VALUES), LruCache(_KEPT_VALUES))
        earlier = by_text.get(key := hash(literals)) or ()
        if any(each is seen for each in earlier):
            return
        by_text.put(key, (*earlier[1 - _TIMES_PER_TEXT :], seen))
        for key in map(hash, enumerate(literals[:_WATCHED_SLOTS])):
            least, most, runs = by_value.get(key) or (seen, seen, 0)
            least, most = seen if seen.seconds < least.seconds else least, seen if seen.seconds > most.seconds else most
            by_value.put(key, _Range(least, most, runs + 1))
