"""Compares two answers by the rules of "the same answer" in docs/options.md."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from strom_sqla.router.verification.clauses import Outline

Row: TypeAlias = Sequence[Any]
Ask: TypeAlias = Callable[[str], Sequence[Row]]

_AGGREGATE_TOLERANCE = 1e-9
_TRANSCENDENTAL_TOLERANCE = 4 * 2.0**-52  # four units in the last place
_FIRST_MARGIN = 256  # rows past a LIMIT in which to look for ties, before looking further
_LARGEST_MARGIN = 10_000  # of those that are all fetched, where a filter can spare that


class Answer(NamedTuple):
    names: Sequence[str]
    rows: Sequence[Row]


def difference(sql: str, expected: Answer, actual: Answer, ask: Ask, *, aggregated: bool = False) -> str | None:
    """Says how `actual` differs from the database's `expected`, or gives None if the two are the same answer.

    `ask` runs a variant of `sql` in the database, with the same parameters and on the same data. It is called only
    where the rows are not identical, to learn which of them tie and how far a sum of floats may stray.
    `aggregated` says that the statement has aggregates that its text does not show, as in a view.
    """
    if list(expected.names) != list(actual.names):
        return f"The columns are named {list(actual.names)}, and the database's {list(expected.names)}."
    if len(expected.rows) != len(actual.rows):
        return f"There are {len(actual.rows)} rows, and the database has {len(expected.rows)}."
    wanted, got = [_fingerprint(row) for row in expected.rows], [_fingerprint(row) for row in actual.rows]
    if wanted == got:
        return None
    outline = Outline(sql)
    if not outline.is_ordered and Counter(wanted) == Counter(got):
        return None
    found = _Comparison(outline, expected, ask, aggregated).first_difference(actual.rows)
    if found and outline.has_inner_ties:
        found += " If rows tie in a window, a DISTINCT ON or an inner LIMIT, both may be right: add a sort key there."
    return found


class _Comparison:
    """Holds the database's rows, widened by their sort keys and by the rounding bounds of their sums."""

    def __init__(self, outline: Outline, expected: Answer, ask: Ask, aggregated: bool) -> None:
        self._outline, self._ask, self._width = outline, ask, len(expected.names)
        self._extra_columns: list[str] = []
        self._keys = [key if isinstance(key, int) else self._add(key) for key in outline.sort_keys(expected.names)]
        self._tolerance = _TRANSCENDENTAL_TOLERANCE if outline.has_transcendental else 0.0
        if aggregated or outline.has_aggregate:
            self._tolerance = _AGGREGATE_TOLERANCE
        self._tolerances: dict[int, float] = {}
        self._bounds: dict[int, int] = {}
        for column in range(self._width):
            is_float = any(type(row[column]) is float for row in expected.rows)
            if is_float and (bound := outline.rounding_bound(column, self._width)):
                self._bounds[column] = self._add(bound[1])
                if bound[0] == "sum" and not outline.has_transcendental and not outline.nests_aggregates:
                    self._tolerances[column] = 0.0
        self._rows = ask(outline.variant(self._extra_columns)) if self._extra_columns else expected.rows

    def first_difference(self, actual: Sequence[Row]) -> str | None:
        for start, end, keys in self._ties(actual, 0, len(actual), 0):
            stray = self._unmatched(actual[start:end], self._rows[start:end])
            if stray is not None and self._outline.is_limited and (start == 0 or end == len(actual)):
                stray = self._unmatched_beyond_limit(actual[start:end], self._rows[start], self._keys[:keys])
            if stray is not None:
                position = next(i for i in range(start, end) if actual[i] is stray)
                theirs = self._likeliest(stray, self._rows[start:end])
                return f"Row {position + 1} is {tuple(stray)!r}, where the database has {theirs!r}."
        return None

    def _add(self, expression: str) -> int:
        self._extra_columns.append(expression)
        return self._width + len(self._extra_columns) - 1

    def _ties(self, actual: Sequence[Row], start: int, end: int, depth: int) -> Iterator[tuple[int, int, int]]:
        """The ranges of positions within which order is open, each with the number of keys that its rows share."""
        if depth == len(self._keys):
            yield start, end, depth
            return
        key = self._keys[depth]
        for at in range(start + 1, end + 1):
            if at < end and self._agree(self._rows[at - 1], self._rows[at], key):
                continue
            rows = [*self._rows[start:at], *(actual[start:at] if key < self._width else ())]
            floats = {_exact(row[key]) for row in rows if type(row[key]) is float}
            if floats and self._tolerance and (len(floats) > 1 or key >= self._width):
                yield start, at, depth + 1  # Rounding may order these, so the later keys need not.
            else:
                yield from self._ties(actual, start, at, depth + 1)
            start = at

    def _unmatched_beyond_limit(self, actual: Sequence[Row], example: Row, keys: Sequence[int]) -> Row | None:
        margin = _FIRST_MARGIN
        while True:
            if margin > _LARGEST_MARGIN and (alike := self._with_integers_of(actual)):
                return self._unmatched(actual, self._tied(self._ask(alike), example, keys))
            rows = self._ask(self._outline.variant(self._extra_columns, margin))
            tied = self._tied(rows, example, keys)
            stray = self._unmatched(actual, tied)
            if stray is None or len(rows) < margin or (tied and tied[-1] is not rows[-1]):
                return stray
            margin *= 32

    def _tied(self, rows: Sequence[Row], example: Row, keys: Sequence[int]) -> list[Row]:
        return [row for row in rows if all(self._agree(example, row, key) for key in keys)]

    def _with_integers_of(self, actual: Sequence[Row]) -> str | None:
        """A query for those rows, of any number beyond the limit, that could be one of these by their integers."""
        columns = {at: values for at, values in enumerate(zip(*actual, strict=True)) if set(map(type, values)) == {int}}
        conditions = " AND ".join(f"c{at} IN ({', '.join(map(str, set(values)))})" for at, values in columns.items())
        names = ", ".join(f"c{at}" for at in range(self._width))
        if not columns:
            return None
        return f"SELECT * FROM ({self._outline.unlimited(self._extra_columns)}) AS v({names}) WHERE {conditions}"

    def _unmatched(self, actual: Sequence[Row], candidates: Sequence[Row]) -> Row | None:
        """Pairs each actual row with a candidate of its own, and returns the first that finds none."""
        pools: defaultdict[Hashable, list[Row]] = defaultdict(list)
        for row in sorted(candidates, key=self._floats, reverse=True):
            pools[self._without_floats(row)].append(row)
        for row in sorted(actual, key=self._floats):
            pool = pools[self._without_floats(row)]
            columns = [column for column, value in enumerate(row) if type(value) is float]
            fits = (i for i in reversed(range(len(pool))) if all(self._agree(pool[i], row, c) for c in columns))
            match = next(fits, None)
            if match is None:
                return row
            del pool[match]
        return None

    def _agree(self, reference: Row, other: Row, column: int) -> bool:
        a, b = reference[column], other[column]
        if a == b or (a != a and b != b):
            return True
        if type(a) is not float or type(b) is not float:
            return False
        bound = (reference[self._bounds[column]] or 0.0) if column in self._bounds else 0.0
        tolerance = self._tolerances.get(column, self._tolerance)
        return math.isclose(a, b, rel_tol=tolerance, abs_tol=bound if math.isfinite(bound) else 0.0)

    def _floats(self, row: Row) -> list[float]:
        return [math.inf if value != value else value for value in row[: self._width] if type(value) is float]

    def _without_floats(self, row: Row) -> Hashable:
        return tuple(float if type(value) is float else _exact(value) for value in row[: self._width])

    def _likeliest(self, row: Row, candidates: Sequence[Row]) -> tuple[Any, ...]:
        closest = max(candidates, key=lambda candidate: sum(a == b for a, b in zip(row, candidate, strict=False)))
        return tuple(closest[: self._width])


def _fingerprint(row: Row) -> Hashable:
    return tuple(map(_exact, row))


def _exact(value: object) -> tuple[type, str | bytes]:
    """Tells apart what `==` does not: 1 and True, Decimal("1.0") and Decimal("1.00"), one moment in two zones."""
    if isinstance(value, memoryview):
        return memoryview, value.tobytes()
    if type(value) is float:
        value += 0.0  # Which of the two zeros stands for a group depends on the order of its rows.
    return type(value), repr(value)
