"""The grammar of FROM and WHERE: tables, joins and subqueries."""

from dataclasses import replace

from tests.differential.choices import production
from tests.differential.columns import columns_of
from tests.differential.expressions import TYPES, Expressions, Scope, Term

SCHEMA = "§"  # stands for the data set's schema
_COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
_MIXED_KEYS = {"int": "decimal", "small": "float", "decimal": "int", "date": "timestamp", "char": "text"}


class Sources(Expressions):
    """A subclass supplies `query` and `select`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.common_tables = {}
        self._has_read_facts = False

    @production
    def source(self, level, position, left=None):
        """Its SQL and its scope. Only the first of a FROM may be large, which keeps joins small."""
        alias = f"{chr(ord('a') + level)}{position}"
        if self.common_tables and self.choices.chance("common table", 0.7):
            name = self.choices.pick("name", list(self.common_tables))
            return f"{name} AS {alias}", _derived(alias, self.common_tables[name], level)
        if self.afford("derived", 0.12 if left else 0.2):
            sql, columns = self.query(level + 1, is_small=bool(left))
            return f"({sql}) AS {alias}", _derived(alias, columns, level)
        if left and self.choices.chance("values", 0.04):
            rows = ", ".join(f"({self.literal('small')}, {self.literal('text', 'kind')})" for _ in range(3))
            columns = [Term("c1", "small"), Term("c2", "text")]
            return f"(VALUES {rows}, (NULL, NULL)) AS {alias}(c1, c2)", _derived(alias, columns, level)
        return self.table(alias, level, is_small=bool(left))

    def table(self, alias, level, is_small):
        is_small |= self.family.is_large and self._has_read_facts
        name = self.choices.weighted(
            "table", offers=3, items=3 if is_small else 1, facts=8 * (not is_small), recent=0.4
        )
        self._has_read_facts |= name == "facts"
        terms = [Term(f"{alias}.{column.name}", column.type, column.name) for column in columns_of(self.backend)]
        return f"{SCHEMA}.{name} AS {alias}", Scope(terms, level, keys=terms[:1])

    @production
    def joins(self, level, is_small):
        sql, scope = self.table(f"{chr(ord('a') + level)}1", level, True) if is_small else self.source(level, 1)
        for position, probability in ((2, 0.1 if level else 0.42), (3, 0.25), (4, 0.2)):
            if not self.afford("join", probability):
                break
            joined, scope = self.join(scope, position)
            sql += joined
        return sql, scope

    @production
    def join(self, left, position):
        is_duckdb, is_first = self.backend == "duckdb", position == 2
        weights = {"JOIN": 8, "LEFT JOIN": 6, "RIGHT JOIN": 2, "FULL JOIN": 2, "CROSS JOIN": 0.5 * is_first}
        weights |= {"LATERAL": 0.7, "SEMI JOIN": is_duckdb, "ANTI JOIN": is_duckdb, "ASOF": 1.5 * is_duckdb}
        kind = self.choices.weighted("kind", **weights)
        alias = f"{chr(ord('a') + left.level)}{position}"
        if kind == "LATERAL":
            sql, columns = self.select(left.level + 1, outer=left, is_small=True)
            form = self.choices.pick(
                "form", [" CROSS JOIN LATERAL ({}) AS {}", " LEFT JOIN LATERAL ({}) AS {} ON true"]
            )
            return form.format(sql, alias), _both(left, _derived(alias, columns, left.level))
        if kind == "ASOF":
            sql, right = self.table(alias, left.level, True)
            form = self.choices.pick("form", ["ASOF JOIN", "ASOF LEFT JOIN"])
            return f" {form} {sql} ON {self._nearest(left, right)}", _both(left, right)
        sql, right = self.source(left.level, position, left)
        scope = left if kind in ("SEMI JOIN", "ANTI JOIN") else _both(left, right)
        if kind == "CROSS JOIN":
            return f" {kind} {sql}", scope
        if self.choices.chance("using", 0.12 * (is_first and not left.has_twins and not right.has_twins)):
            names = self.choices.pick("names", ["k", "id", "kind", "k, kind", "day", "price"])
            merged = [term._replace(sql=term.origin) for term in left.terms if term.origin in names.split(", ")]
            return f" {kind} {sql} USING ({names})", replace(scope, terms=scope.terms + merged * 4)
        # PostgreSQL has no full join without an equality, and a later join without one gives too many rows.
        must_equal = not is_first or (kind == "FULL JOIN" and not is_duckdb)
        return f" {kind} {sql} ON {self.link(left, right, must_equal)}", scope

    def _nearest(self, left, right):
        """The right side's column is unique, or else the match would be open."""
        name, type = self.choices.pick("by", [("id", "int"), ("seen", "timestamp")])
        ours, theirs = self.expression(left, 0, type), next(term for term in right.terms if term.origin == name)
        nearest = f"{ours.sql} {self.choices.pick('operator', ['>=', '>', '<=', '<'])} {theirs.sql}"
        return f"{self.equality(left, right)} AND {nearest}" if self.choices.chance("keyed", 0.6) else nearest

    @production
    def pair(self, left, right, types=TYPES):
        """A term of each side, which are likely to have values in common."""
        shared = [type for type in types if left.of(type) and right.of(type)]
        type = self.pick_type(shared or ["int"])
        if not shared or self.choices.chance("computed", 0.12):
            return self.expression(left, 1, type), self.expression(right, 0, type)
        ours = self.pick_term(left.of(type))
        if type in _MIXED_KEYS and self.choices.chance("mixed", 0.1):
            return ours, self.expression(right, 0, _MIXED_KEYS[type])
        namesakes = [term for term in right.of(type) if term.origin == ours.origin]
        return ours, self.pick_term(right.of(type) if self.choices.chance("any", 0.25) or not namesakes else namesakes)

    def equality(self, left, right):
        ours, theirs = self.pair(left, right)
        return f"{ours.sql} = {theirs.sql}"

    @production
    def link(self, left, right, must_equal=False):
        """A condition between two sides."""
        other = not must_equal
        form = self.choices.weighted(
            "form", equal=12, composite=3, alike=other, range=2 * other, band=other, box=other, less=other, either=other
        )
        match form:
            case "equal" | "composite" | "either":
                equalities = [self.equality(left, right) for _ in range(1 if form == "equal" else 2)]
                condition = f"({' OR '.join(equalities)})" if form == "either" else " AND ".join(equalities)
            case "alike" | "less":
                ours, theirs = self.pair(left, right)
                operators = ["IS NOT DISTINCT FROM"] if form == "alike" else _COMPARISONS[1:]
                condition = f"{ours.sql} {self.choices.pick('operator', operators)} {theirs.sql}"
            case "range":
                ours, theirs = self.pair(left, right)
                condition = f"{ours.sql} BETWEEN {theirs.sql} AND {self.expression(right, 1, theirs.type).sql}"
            case _:
                condition = " AND ".join(self.band(left, right) for _ in range(1 if form == "band" else 2))
        if self.choices.chance("more", 0.25):
            side = {"both": _both(left, right), "left": left, "right": right}
            condition += f" AND {self.expression(side[self.choices.pick('side', list(side))], 1, 'bool').sql}"
        return condition

    @production
    def band(self, left, right):
        ours, theirs = self.pair(left, right, ["int", "small", "decimal", "float", "date", "timestamp"])
        if self.choices.chance("swapped", 0.4):
            ours, theirs = theirs, ours
        width = self.literal("period" if "timestamp" in (ours.type, theirs.type) else "rows")
        if theirs.type == "date" and ours.type == "timestamp":
            width = self.literal("rows")
        low, high = self.choices.pick("ends", [(">=", "<="), (">", "<"), (">=", "<")])
        return f"{ours.sql} {low} {theirs.sql} - {width} AND {ours.sql} {high} {theirs.sql} + {width}"

    @production
    def condition(self, scope):
        if not self.afford("subquery", 0.33):
            return self.expression(scope, self.choices.pick("depth", [0, 1, 2], [4, 4, 2]), "bool").sql
        test = self.subquery_test(scope)
        form = self.choices.weighted("form", alone=8, either=1, negated=1)
        if form == "either":
            return f"({test} OR {self.expression(scope, 0, 'bool').sql})"
        return f"NOT ({test})" if form == "negated" else test

    @production
    def subquery_test(self, scope):
        form = self.choices.weighted("form", exists=4, among=4, scalar=3, quantified=2, row=1)
        negation = "NOT " * self.choices.chance("not", 0.4)
        if form == "exists":
            return f"{negation}EXISTS ({self._subquery(scope, ['int'], 0.9)})"
        terms = [self.expression(scope, 0) for _ in range(2 if form == "row" else 1)]
        operand, operator = ", ".join(term.sql for term in terms), self.choices.pick("operator", _COMPARISONS)
        if form == "scalar":
            return f"{operand} {operator} {self.scalar_subquery(scope, terms[0].type).sql}"
        inner = self._subquery(scope, [term.type for term in terms], 0.3, [term.origin for term in terms])
        if form == "quantified":
            return f"{operand} {operator} {self.choices.pick('quantifier', ['ANY', 'ALL'])} ({inner})"
        return f"({operand}) {negation}IN ({inner})"

    @production
    def scalar_subquery(self, scope, type):
        return Term(f"({self._subquery(scope, [type], 0.55, role='scalar')})", type)

    def _subquery(self, scope, types, correlation, origins=(), role=None):
        # An unqualified name would mean the inner table's column.
        outer = replace(scope, terms=[term for term in scope.terms if term.origin and "." in term.sql], rows=None)
        outer = replace(outer, windows=None) if self.choices.chance("correlated", correlation) else None
        is_small = scope.level > 0 or (self.family.is_large and bool(outer))
        return self.select(scope.level + 1, types, outer, is_small, origins, role)[0]


def _derived(alias, columns, level):
    terms = [column._replace(sql=f"{alias}.{column.sql}") for column in columns]
    return Scope(terms, level, keys=terms * all(term.is_steady for term in terms), has_twins=True)


def _both(left, right):
    keys = left.keys + right.keys if left.keys and right.keys else []
    return Scope(left.terms + right.terms, left.level, keys, left.has_twins or right.has_twins)
