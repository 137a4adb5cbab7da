"""Proves which columns determine which: rows that agree on the first, NULLs counting as equal, agree on the second.

Beside columns, the rules speak of tokens: values that no plan computes, such as the identity of a table's row.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from strom_sqla.plan import nodes
from strom_sqla.plan.analysis.conditions import has_one_form, join_keys, reads, required_by, underlying_column
from strom_sqla.plan.expressions import Column, Comparator, Comparison, Expression
from strom_sqla.plan.statistics import Statistics
from strom_sqla.plan.trees import defined_by, once_per_node

Rule = tuple[frozenset[Hashable], frozenset[Hashable]]


def _rule(given: Iterable[Hashable], determined: Iterable[Hashable]) -> Rule:
    return frozenset(given), frozenset(determined)


@dataclass(frozen=True, slots=True)
class Dependencies:
    row: Hashable  # the token that differs between any two rows
    rules: tuple[Rule, ...]

    def closure(self, columns: Iterable[Hashable]) -> set[Hashable]:
        known = set(columns)
        pending = list(self.rules)
        while True:
            waiting = []
            for rule in pending:
                if rule[0] <= known:
                    known |= rule[1]
                else:
                    waiting.append(rule)
            if len(waiting) == len(pending):
                return known
            pending = waiting


def matches_once(join: nodes.Join, right: Dependencies) -> bool:
    return right.row in right.closure(underlying_column(key.right) for key in join_keys(join))


class DependencyProver:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self.of = once_per_node(self._derive)
        self._summary = once_per_node(self._summarize)

    def _derive(self, node: nodes.Node) -> Dependencies:
        row = object()
        match node:
            case nodes.Scan():
                profile = self._statistics[node.table]
                pairs = zip(node.outputs, node.positions, strict=True)
                rules = [_rule([column], [row]) for column, at in pairs if profile.columns[at].statistics.unique]
                if profile.rows <= 1:
                    rules.append(_rule([], [row]))
            case nodes.Series():
                rules = [_rule(node.outputs if node.count > 1 else [], [row])]
            case nodes.Filter():
                below = self.of(node.input)
                return Dependencies(below.row, (*below.rules, *_equalities(node.conditions)))
            case nodes.Project():
                below = self.of(node.input)
                row, rules = below.row, [*below.rules, *_computed(node.outputs, node.expressions)]
            case nodes.Sort() | nodes.Window() | nodes.Limit():
                below = self.of(node.input)
                row, rules = below.row, list(below.rules)
                if isinstance(node, nodes.Limit) and node.count is not None and node.count <= 1:
                    rules.append(_rule([], [row]))
            case nodes.Aggregate():
                # The input's rules hold among rows picked one from each group.
                below = self.of(node.input)
                rules = [*below.rules, *_computed(node.key_outputs, node.keys), _rule(node.key_outputs, [row])]
                for call in node.calls:
                    if call.reduction is nodes.Reduction.ANY:
                        rules += _equal(call.output, call.arguments[0])
            case nodes.Join():
                return self._join(node)
            case nodes.Shared():
                own = [*node.outputs, row]
                rules = [
                    _rule((own[at] for at in given), (own[at] for at in determined))
                    for given, determined in self._summary(node.input)
                ]
            case _:
                rules = []
        return Dependencies(row, (*rules, _rule([row], defined_by(node))))

    def _summarize(self, node: nodes.Node) -> list[tuple[list[int], list[int]]]:
        """The main rules among the outputs, by position, with the row last. All of them would double at each use."""
        known = self.of(node)
        names = [*node.outputs, known.row]
        key = list(range(len(node.outputs)))
        singles = [[at] for at in key]
        for dropped in reversed(range(len(key))):
            if known.row in known.closure(names[at] for at in key if at != dropped):
                key.remove(dropped)
        closures = ((given, known.closure(names[at] for at in given)) for given in ([], *singles, key))
        return [(given, [at for at, name in enumerate(names) if name in found]) for given, found in closures]

    def _join(self, node: nodes.Join) -> Dependencies:
        left = self.of(node.left)
        if node.kind.only_tests:
            return Dependencies(left.row, (*left.rules, _rule([left.row], defined_by(node))))
        right, row = self.of(node.right), object()
        rules = [*left.rules, _rule([left.row, right.row], [row]), _rule([row], [left.row, right.row])]
        among_matches = (*right.rules, *_equalities(node.conditions))
        if node.kind is nodes.JoinKind.INNER:
            return Dependencies(row, (*rules, *among_matches))

        # Rows without a match agree on all of the right side, so a rule holds once `matched` is known.
        matched = object()
        right_columns = set(node.right.outputs)
        left_columns = set(node.left.outputs)
        rules += [(given | {matched}, found) for given, found in among_matches if found.isdisjoint(left_columns)]
        witnesses = (left.row, right.row, *(required_by(node.conditions) & right_columns))
        rules += [_rule([witness], [matched]) for witness in witnesses]
        compared = reads(*node.conditions) & left_columns
        if all(has_one_form(column.type) for column in compared):
            rules.append(_rule(compared, [matched]))
        if node.kind is nodes.JoinKind.SINGLE:
            rules.append(_rule([left.row], [right.row]))
        return Dependencies(row, tuple(rules))


def _equal(first: Expression, second: Expression) -> Iterable[Rule]:
    for source, target in ((first, second), (second, first)):
        if (column := underlying_column(target)) is not None:
            given = reads(source)
            if isinstance(source, Column) or all(has_one_form(each.type) for each in given):
                yield _rule(given, [column])


def _equalities(conditions: Iterable[Expression]) -> Iterable[Rule]:
    for condition in conditions:
        if isinstance(condition, Comparison) and condition.comparator in (Comparator.EQUAL, Comparator.NOT_DISTINCT):
            yield from _equal(condition.left, condition.right)


def _computed(outputs: Iterable[Column], values: Iterable[Expression]) -> Iterable[Rule]:
    for output, value in zip(outputs, values, strict=True):
        if output != value:
            yield from _equal(output, value)
