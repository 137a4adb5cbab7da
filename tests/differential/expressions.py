"""The grammar of expressions: columns, literals, templates, aggregates and windows."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.differential import vocabulary
from tests.differential.choices import production
from tests.differential.columns import COLUMNS
from tests.differential.data import value_pool
from tests.differential.literals import NAMED, SQL_TYPES, Slot, alike, toward

# fmt: off
TYPES = {
    "int": 20, "small": 10, "decimal": 16, "float": 9, "text": 16, "bool": 5, "date": 7, "timestamp": 5,
    "timestamptz": 4, "time": 1.5, "interval": 2.5, "char": 2, "enum": 2, "uuid": 1, "bytes": 1,
}
# fmt: on
_COLUMN_CLASSES = {"@ratio": ["ratio"], "@exact": ["k", "price"], "@tame": ["k", "price", "ratio"]}
_HOLE = re.compile(r"\{([^{}]*)\}")
_FRAME_EDGES = ["UNBOUNDED PRECEDING", "{} PRECEDING", "CURRENT ROW", "{} FOLLOWING", "UNBOUNDED FOLLOWING"]
_RANGE_OFFSETS = {"int": "small", "small": "small", "decimal": "factor"}


class Term(NamedTuple):
    sql: str
    type: str
    origin: str | None = None  # the table's column, if the term is nothing else
    is_steady: bool = False

    def is_a(self, type):
        return self.type == type or (self.type, type) == ("small", "int")


@dataclass(frozen=True)
class Scope:
    terms: list[Term]
    level: int = 0  # of nesting, which gives aliases their letter
    keys: list[Term] = field(default_factory=list)  # rows that agree on all of these are alike in everything
    has_twins: bool = False  # whether there may be such rows
    rows: "Scope | None" = None  # what aggregates read, in a query that groups
    windows: list[str] | None = None  # where windows may stand, those so far that count rows

    def of(self, type):
        return [term for term in self.terms if term.is_a(type)]

    def offers(self, type):
        return bool(self.of(type) or (self.rows and type in vocabulary.AGGREGATES and self.rows.offers(type)))

    @property
    def types(self):
        return [type for type in TYPES if self.offers(type)] or ["int"]


class Expressions:
    def __init__(self, choices, backend, seed, family):
        self.choices, self.backend, self.seed, self.family = choices, backend, seed, family
        self.slots = []
        self.budget = 0  # operators that the query may still take; each costs a kernel or two

    def afford(self, label, probability, cost=1):
        taken = self.choices.chance(label, probability * (self.budget >= cost))
        self.budget -= cost * taken
        return taken

    def pick_type(self, types):
        return self.choices.pick("type", types, [TYPES[type] for type in types])

    def pick_term(self, terms):
        """It is recorded by its name without the level's letter, so that a subquery can move up when it shrinks."""
        names = [re.sub(r"\b[a-z](\d\.)|«\d+»", r"\1", term.sql) for term in terms]
        return terms[names.index(self.choices.pick("term", names))]

    @production
    def expression(self, scope, depth, type=None):
        type = self.pick_type([type] if type else scope.types)
        if self.choices.chance("computed", 0.6 * (depth > 0)):
            if type == "bool" and scope.terms and self.choices.chance("against a value", 0.4):
                return Term(self.comparison(scope), type)
            templates = vocabulary.SCALARS.get(type, [])
            if not templates or self.choices.chance("conditional", 0.15):
                return Term(self.expand(vocabulary.ANY_TYPE, scope, depth - 1, type), type)
            return Term(self.expand(templates, scope, depth - 1), type)
        if scope.windows is not None and self.choices.chance("window", 0.15):
            return self.window(scope, type)
        terms = scope.of(type)
        can_aggregate = scope.rows and type in vocabulary.AGGREGATES
        if can_aggregate and (self.choices.chance("aggregate", 0.75) or not terms):
            return self.aggregate(scope.rows, type)
        if type == "bool" and scope.terms and (self.choices.chance("against a value", 0.7) or not terms):
            return Term(self.comparison(scope), type)
        return self.pick_term(terms) if terms else Term(f"CAST({self.literal(type)} AS {SQL_TYPES[type]})", type)

    @production
    def literal(self, kind, origin=None, end=None):
        """Mostly a value that some column holds, so that equalities find rows."""
        if kind in NAMED and not origin:
            type, values = NAMED[kind]
        else:
            names = [column.name for column in COLUMNS if column.type == kind and column.postgresql]
            type, values = kind, value_pool(self.seed, self.family, origin or self.choices.pick("like", names))[:40]
            values = toward(type, values, end)
            values = alike(type, values, self.choices.pick("class", values))
        self.slots.append(Slot(type, values, self.choices.pick("salt", range(200))))
        return f"«{len(self.slots) - 1}»"

    @production
    def comparison(self, scope):
        type = self.pick_type([type for type in TYPES if scope.of(type)])
        term = self.pick_term(scope.of(type))
        form = self.choices.weighted("form", compare=6, between=1, among=2, null=1)
        if form == "null":
            return f"({term.sql} IS {self.choices.pick('test', ['NOT NULL', 'NULL'], [2, 1])})"
        if form == "compare":
            operator = self.choices.pick("operator", ["<>", "=", "<", "<=", ">", ">="])
            end = {"<": "high", "<=": "high", ">": "low", ">=": "low"}.get(operator)
            return f"({term.sql} {operator} {self.literal(term.type, term.origin, end)})"
        ends = ["low", "high"] if form == "between" else [None] * self.choices.pick("items", [1, 2, 3, 6])
        values = [self.literal(term.type, term.origin, end) for end in ends]
        negation = "NOT " * self.choices.chance("not", 0.4)
        test = f"BETWEEN {' AND '.join(values)}" if form == "between" else f"IN ({', '.join(values)})"
        return f"({term.sql} {negation}{test})"

    def steady(self, term):
        """The term in a form in which equal values look alike, since any of them may stand for a group."""
        if term.is_steady:
            return term
        if term.type == "decimal" and self.backend == "postgresql" and term.origin in (None, "amount"):
            return Term(f"round({term.sql}, 3)", term.type, is_steady=True)
        if term.type == "interval":  # 1 day equals 24 hours, until it is printed or added to an instant.
            start = "TIMESTAMP '2000-01-01 00:00:00'"
            return Term(f"({start} + {term.sql} - {start})", term.type, is_steady=True)
        return term._replace(is_steady=True)

    def expand(self, templates, scope, depth, type=None):
        """Picks a template that the scope has columns for, and fills its holes."""
        templates = [template for template in templates if template.backend in (None, self.backend)]
        templates = [template for template in templates if _suits(template.text, scope)] or templates
        text = self.choices.pick("template", templates, [template.weight for template in templates]).text
        if type is None and "T}" in text:
            type = self.choices.pick("T", scope.types, [TYPES[type] for type in scope.types])
        operands, is_aggregate = [], text.startswith("[")

        def filling(match):
            hole = re.sub(r"^([#=]?)T$", rf"\1{type}", match[1])
            if ";" in hole:
                return self.choices.pick("word", hole.split(";"))
            if hole == "?":
                return "DISTINCT " * (scope.windows is None and self.afford("distinct", 0.2))
            if hole in _COLUMN_CLASSES:
                terms = [term for term in scope.terms if term.origin in _COLUMN_CLASSES[hole]]
                return self.pick_term(terms).sql if terms else "CAST(1.5 AS FLOAT8)"
            if hole[0] == "#" or (operands and hole[0] != "=" and self.choices.chance("literal", 0.2)):
                return self.literal(hole.lstrip("#"))
            inner = replace(scope, windows=None) if is_aggregate else scope
            operands.append(self.expression(inner, depth, hole.lstrip("=")))
            return (self.steady(operands[-1]) if hole[0] == "=" else operands[-1]).sql

        return _HOLE.sub(filling, text)

    @production
    def aggregate(self, rows, type):
        """`type` None gives one whose last bits are open."""
        unwindowed = vocabulary.GROUP_AGGREGATES.get(type) if type else vocabulary.INEXACT_GROUP_AGGREGATES
        if unwindowed and self.afford("percentile", 0.06 if type else 0.25):
            return Term(self.expand(unwindowed, rows, 1), type)
        call = self.expand(vocabulary.AGGREGATES[type] if type else vocabulary.INEXACT_AGGREGATES, rows, 1)
        return Term(self._completed(call, rows), type)

    def _completed(self, call, rows, over=""):
        if self.choices.chance("filter", 0.12):
            over = f" FILTER (WHERE {self.expression(rows, 1, 'bool').sql}){over}"
        call, _, rest = call[1:].rpartition("]")
        return call + over + rest

    @production
    def window(self, scope, type):
        rows = replace(scope, windows=None)
        # Two windows might number a pair of twins in opposite ways.
        may_count = bool(scope.keys) and not (scope.has_twins and scope.windows)
        kind = self.choices.weighted(
            "kind",
            aggregate=4 * (type is None or type in vocabulary.AGGREGATES),
            rank=3 * (type in vocabulary.RANKS),
            position=3 * (may_count and type in vocabulary.POSITIONS),
            neighbour=2 * (may_count and type is not None),
            value=1.5 * (may_count and type is not None),
            none=1e-9,
        )
        if kind == "none":
            return self.expression(rows, 0, type)
        if kind == "aggregate":
            templates = vocabulary.AGGREGATES[type] if type else vocabulary.INEXACT_AGGREGATES
            call = self.expand(templates, scope, 1)
            frame = self.choices.weighted("frame", whole=3, running=2, range=1.5, rows=3 * may_count)
            return Term(self._completed(call, rows, self._over(scope, frame)), type)
        templates, frame = {
            "rank": (vocabulary.RANKS.get(type), "running"),
            "position": (vocabulary.POSITIONS.get(type), "counting"),
            "neighbour": (vocabulary.NEIGHBOURS, "counting"),
            "value": (vocabulary.FRAME_VALUES, self.choices.pick("frame", ["counting", "rows"])),
        }[kind]
        return Term(self.expand(templates, rows, 0, type) + self._over(scope, frame), type)

    def _over(self, scope, frame):
        rows, clauses, order = replace(scope, windows=None), [], []
        if count := self.choices.pick("partition keys", [0, 1, 2], [3, 6, 1]):
            clauses.append("PARTITION BY " + ", ".join(self.key(rows).sql for _ in range(count)))
        if frame != "whole":
            order = [self.expression(rows, 0)]
        counts = frame in ("counting", "rows")
        if counts:
            scope.windows.append(frame)
        if order:
            clauses.append(self.order_by([term.sql for term in order + scope.keys * counts]))
        if frame == "rows":
            clauses.append(f"ROWS {self._frame(lambda: self.literal('small'))}")
        elif frame == "range" and order[0].type in _RANGE_OFFSETS:
            clauses.append(f"RANGE {self._frame(lambda: self.literal(_RANGE_OFFSETS[order[0].type]))}")
        elif frame == "range" and order[0].type in ("date", "timestamp"):
            days = f"INTERVAL '{self.choices.pick('days', [30, 1, 200])} days'"
            clauses.append(f"RANGE {self._frame(lambda: days)}")
        elif frame == "range":
            clauses.append("RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING")
        return f" OVER ({' '.join(clauses)})"

    def _frame(self, offset):
        start = self.choices.pick("start", [0, 1, 2, 3], [2, 5, 2, 1])
        end = self.choices.pick("end", range(max(start, 1), 5))
        edges = (_FRAME_EDGES[edge].format(offset()) for edge in (start, end))
        return f"BETWEEN {' AND '.join(edges)}"

    @production
    def key(self, scope):
        """Something to group by."""
        few = [term for term in scope.terms if term.origin in ("k", "tier", "kind", "flag", "grade", "code")]
        if few and self.choices.chance("few values", 0.45):
            return self.steady(self.pick_term(few))
        return self.steady(self.expression(scope, self.choices.pick("depth", [0, 1])))

    @production
    def order_by(self, keys):
        directions, nulls = ["", " DESC", " ASC"], ["", " NULLS FIRST", " NULLS LAST"]
        return "ORDER BY " + ", ".join(
            key + self.choices.pick("direction", directions, [4, 4, 1]) + self.choices.pick("nulls", nulls, [6, 1, 1])
            for key in keys
        )


def _suits(template, scope):
    holes = [hole.lstrip("=") for hole in _HOLE.findall(template)]
    origins = {term.origin for term in scope.terms}
    if any(origins.isdisjoint(_COLUMN_CLASSES[hole]) for hole in holes if hole in _COLUMN_CLASSES):
        return False
    first = next((hole for hole in holes if hole in TYPES), "bool")
    return first == "bool" or scope.offers(first)
