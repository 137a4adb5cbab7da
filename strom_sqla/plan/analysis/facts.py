"""What statistics say about a plan's nodes: estimates to choose by, and proofs to rely on."""

from collections.abc import Hashable, Iterable, Sequence

from strom_sqla.plan.analysis.dependencies import DependencyProver, matches_once
from strom_sqla.plan.analysis.estimates import Estimator
from strom_sqla.plan.expressions import Column, Expression
from strom_sqla.plan.nodes import Join, Node
from strom_sqla.plan.statistics import Statistics
from strom_sqla.plan.types import Datum


class Facts:
    """`values` are one execution's parameters. They shape the estimates, and no proof depends on them."""

    def __init__(
        self, statistics: Statistics, values: Sequence[Datum], intervals_compare_by_length: bool = True
    ) -> None:
        self.intervals_compare_by_length = intervals_compare_by_length
        self.statistics = statistics
        self.values = values
        self._prover = DependencyProver(statistics)
        self._estimator = Estimator(statistics, values, self._prover)

    def rows(self, node: Node) -> float:
        """An estimate, of at least 1."""
        return self._estimator.of(node).rows

    def groups(self, node: Node, expressions: Iterable[Expression]) -> float:
        """An estimate of how many combinations of values the expressions take in the node's rows."""
        return self._estimator.groups(node, expressions)

    def selectivity(self, node: Node, conditions: Iterable[Expression]) -> float:
        """An estimate of the share of the node's rows that pass the conditions."""
        rows, spreads = self._estimator.of(node)
        return self._estimator.selectivity.narrow(conditions, dict(spreads), rows)

    def is_unique(self, node: Node, columns: Iterable[Column]) -> bool:
        """Whether it is proved that no two rows agree on these columns, NULLs counting as equal."""
        dependencies = self._prover.of(node)
        return dependencies.row in dependencies.closure(columns)

    def matches_once(self, join: Join) -> bool:
        """Whether it is proved that no left row has two matches."""
        return matches_once(join, self._prover.of(join.right))

    def determined(self, node: Node, columns: Iterable[Column]) -> set[Hashable]:
        """All on which it is proved that rows agree if they agree on `columns`."""
        return self._prover.of(node).closure(columns)
