"""Random joins, subqueries and groupings over small tables of integers, each with one right answer."""

import itertools

COLUMNS = ("id", "a", "b")
TABLES = ("t", "u", "v")


def random_tables(random):
    """`id` is unique. The others have duplicates, and NULLs in some tables."""
    tables = {}
    for name in TABLES:
        choices = [[0, 1, 2, 3, *[None] * random.randrange(3)] for _ in COLUMNS[1:]]
        tables[name] = [(number, *map(random.choice, choices)) for number in range(random.choice([0, 1, 3, 4, 5, 6]))]
    return tables


class Queries:
    def __init__(self, random):
        self._random = random
        self._aliases = (f"x{number}" for number in itertools.count())
        self._tables = TABLES

    def statement(self):
        if not self._chance(0.2):
            return self._query(2, [], 3)
        common = self._query(1, [], 3)
        self._tables = (*TABLES, "w", "w", "w")
        return f"WITH w (id, a, b) AS ({common}) {self._query(2, [], 3)}"

    def _chance(self, share):
        return self._random.random() < share

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _query(self, depth, outer, width):
        source, own = self._source(depth, outer, self._pick(1, 1, 2, 2, 3) if depth > 1 else self._pick(1, 1, 2))
        conditions = [self._condition(depth, own, outer) for _ in range(self._pick(0, 1, 1, 2))]
        if outer and self._chance(0.6):
            conditions.insert(0, f"{self._pick(*own)} = {self._pick(*outer)}")
        rest = f" FROM {source}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")
        if self._chance(0.35):
            text = self._grouped(own, outer, width, rest)
        else:
            items = [self._value(depth, own + outer * self._chance(0.2)) for _ in range(width)]
            text = f"SELECT {self._pick('', '', '', 'DISTINCT ')}{', '.join(items)}{rest}"
        if self._chance(0.1):
            return f"({text}) {self._pick('UNION ALL', 'UNION', 'EXCEPT')} ({self._query(0, outer, width)})"
        if self._chance(0.15):
            order = ", ".join(f"{position + 1} {self._pick('ASC', 'DESC')} NULLS LAST" for position in range(width))
            return f"{text} ORDER BY {order} LIMIT {self._pick(1, 2, 3)} OFFSET {self._pick(0, 0, 1)}"
        return text

    def _grouped(self, own, outer, width, rest):
        keys = self._random.sample(own, self._pick(0, 1, 1, 2))
        items = [self._pick(self._call(own), *keys) for _ in range(width - 1)] + [self._call(own)]
        grouping = self._pick("{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})").format(", ".join(keys))
        having = f" HAVING {self._pick(self._call(own), *keys)} {self._comparator()} {self._pick('1', *outer)}"
        return f"SELECT {', '.join(items)}{rest}{f' GROUP BY {grouping}' * bool(keys)}{having * self._chance(0.25)}"

    def _call(self, columns):
        call = self._pick("count(*)", "count({})", "sum({})", "min({})", "max({})", "count(DISTINCT {})")
        return call.format(self._pick(*columns))

    def _source(self, depth, outer, count):
        text, columns = self._relation(depth, outer)
        for _ in range(count - 1):
            kind = self._pick("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
            if kind in ("JOIN", "LEFT JOIN") and depth and self._chance(0.2):
                other, added = self._derived(depth, columns + outer)
                text += f" {kind} LATERAL {other} ON true"
            else:
                other, added = self._relation(depth, outer)
                text += f" {kind} {other} ON {self._pick(*columns)} = {self._pick(*added)}"
                if self._chance(0.3):
                    text += f" AND {self._condition(depth * (kind != 'FULL JOIN'), columns + added, [])}"
            columns = columns + added
        return text, columns

    def _relation(self, depth, outer):
        if depth and self._chance(0.2):
            return self._derived(depth, outer * self._chance(0.5))
        alias = next(self._aliases)
        return f"{self._pick(*self._tables)} AS {alias}", [f"{alias}.{column}" for column in COLUMNS]

    def _derived(self, depth, outer):
        alias = next(self._aliases)
        return f"({self._query(depth - 1, outer, 3)}) AS {alias} (id, a, b)", [f"{alias}.{name}" for name in COLUMNS]

    def _comparator(self):
        return self._pick("=", "=", "<>", "<", ">=")

    def _value(self, depth, columns):
        column = self._pick(*columns)
        if depth and self._chance(0.12):
            return self._pick(self._scalar(depth, columns), f"({self._subquery_test(depth, columns)})::int")
        return self._pick(*[column] * 6, f"{column} + 1", f"coalesce({column}, 2)", "1 + 0")

    def _scalar(self, depth, columns):
        return f"({self._query(depth - 1, columns * self._chance(0.8), 1)})"

    def _subquery_test(self, depth, columns):
        visible, column, negated = columns * self._chance(0.7), self._pick(*columns), self._pick("", "NOT ")
        subquery = self._query(depth - 1, visible, 1)
        return self._pick(
            f"{negated}EXISTS ({subquery})",
            f"{column} {negated}IN ({subquery})",
            f"{column} {self._comparator()} {self._pick('ANY', 'ALL')} ({subquery})",
            f"{column} {self._comparator()} ({subquery})",
        )

    def _condition(self, depth, own, outer):
        column, other = self._pick(*own), self._pick(*own, *outer, *outer)
        if depth and self._chance(0.4):
            return self._subquery_test(depth, own + outer)
        if self._chance(0.2):
            first, second, third = (self._condition(depth and depth - 1, own, outer) for _ in range(3))
            return self._pick(f"({first} OR {second})", f"NOT ({first})", f"({first} AND {second} OR {third})")
        return self._pick(
            f"{column} {self._comparator()} {other}",
            f"{other} {self._comparator()} {self._pick(0, 1, 2)}",
            f"{column} IS {self._pick('', 'NOT ')}NULL",
            f"{column} IS NOT DISTINCT FROM {other}",
            f"{column} IN (1, 3)",
        )
