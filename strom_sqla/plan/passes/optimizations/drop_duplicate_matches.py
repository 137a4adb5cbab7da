"""Makes a semi-join of a join whose further matches would only repeat rows that are counted once anyway.

Aggregate by l.a             ->    Aggregate by l.a
  Join on l.k = r.k                  Join semi on l.k = r.k
"""

from collections.abc import Set
from dataclasses import replace

from strom_sqla.plan.analysis.conditions import may_raise, reads
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.expressions import Column
from strom_sqla.plan.nodes import Aggregate, Filter, Join, JoinKind, Node, Project, Reduction, Shared
from strom_sqla.plan.trees import expressions_of, map_inputs

_IDEMPOTENT = (Reduction.MIN, Reduction.MAX, Reduction.ANY, Reduction.BIT_AND, Reduction.BIT_OR)


def drop_duplicate_matches(plan: Node, facts: Facts) -> Node:
    """Only a whole walk shows that no use of a shared plan counts its duplicate rows. A second one acts on that."""
    first, uncounted = _walk(plan, facts, frozenset())
    return _walk(plan, facts, uncounted)[0] if uncounted else first


def _walk(plan: Node, facts: Facts, uncounted: Set[int]) -> tuple[Node, Set[int]]:
    """Takes the keys of the shared plans whose duplicates are known not to count, and gives those that it finds."""
    inputs: dict[int, Node] = {}
    counted: set[int] = set()

    def drop(node: Node, read: Set[Column] | None = None) -> Node:
        """`read` has the columns that are read above, or is None where duplicate rows count."""
        own = reads(*expressions_of(node))
        below = None if read is None else read | own
        match node:
            case Shared():
                if read is None:
                    counted.add(node.key)
                if node.key not in inputs:
                    inputs[node.key] = drop(node.input, set(node.input.outputs) if node.key in uncounted else None)
                return replace(node, input=inputs[node.key])
            case Aggregate() if all(call.distinct or call.reduction in _IDEMPOTENT for call in node.calls):
                return replace(node, input=drop(node.input, own))
            case Project() if read is not None:
                values = tuple(value for c, value in zip(node.outputs, node.expressions, strict=True) if c in read)
                return Project(drop(node.input, reads(*values)), tuple(c for c in node.outputs if c in read), values)
            case Filter() | Project():
                return replace(node, input=drop(node.input, below))
            case Join():
                only_repeats = node.kind is JoinKind.INNER and read is not None and read.isdisjoint(node.right.outputs)
                if only_repeats and not facts.matches_once(node) and not any(map(may_raise, node.conditions)):
                    node = replace(node, kind=JoinKind.SEMI)
                right = own if node.kind.only_tests else None if node.kind is JoinKind.SINGLE else below
                return replace(node, left=drop(node.left, below), right=drop(node.right, right))
        return map_inputs(node, drop)

    return drop(plan), inputs.keys() - counted
