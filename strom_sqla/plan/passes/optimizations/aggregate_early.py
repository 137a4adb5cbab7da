"""Groups the large right side of a left join before the join, where it is only counted or summed after it.

Aggregate count(r.x) by l.a    ->    Aggregate sum(n) by l.a
  Join left on l.k = r.k               Join left on l.k = r.k
    l                                    l
    r                                    Aggregate n := count(r.x) by r.k (r)
"""

from strom_sqla.plan.analysis.conditions import can_fail, nulled_by, reads, split_keys, underlying_column
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.building import column_for, in_two_steps, projected
from strom_sqla.plan.expressions import Comparison
from strom_sqla.plan.nodes import Aggregate, Join, JoinKind, Node
from strom_sqla.plan.trees import transform

_LEAST_SHRINKING = 2


def aggregate_early(plan: Node, facts: Facts) -> Node:
    return transform(plan, lambda node: _aggregate_early(node, facts) if isinstance(node, Aggregate) else node)


def _aggregate_early(node: Aggregate, facts: Facts) -> Node:
    join = node.input
    if not isinstance(join, Join) or join.kind is not JoinKind.LEFT:
        return node
    right = set(join.right.outputs)
    keys, rest = split_keys(join.conditions, right)
    if rest or not keys or reads(*node.keys) & right or not (steps := in_two_steps(node.calls)):
        return node
    # A row without a match must add nothing, and a right row without one must not fail.
    for call in node.calls:
        if not (call.arguments and reads(value := call.arguments[0]) <= right and nulled_by(value)) or can_fail(value):
            return node
    values = tuple(key.right for key in keys)
    groups = facts.groups(join.right, values)
    if not all(map(underlying_column, values)):  # A guess, which the left side's keys bound if they are alike.
        groups = min(groups, facts.rows(join.left))
    if facts.rows(join.right) < _LEAST_SHRINKING * groups:
        return node

    parts, merges, counts = steps
    outputs = tuple(map(column_for, values))
    conditions = tuple(Comparison(key.comparator, key.left, output) for key, output in zip(keys, outputs, strict=True))
    joined = Join(JoinKind.LEFT, join.left, Aggregate(join.right, outputs, values, parts), conditions)
    return projected(Aggregate(joined, node.key_outputs, node.keys, merges), node.outputs, counts)
