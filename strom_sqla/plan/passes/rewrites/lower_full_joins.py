"""Turns a full join into a left join and the right rows without a match.

Join full on c    ->    UnionAll
  l                       Join left on c (l, r)
  r                       Project NULL for l's columns
                            Join anti on c (r, l)
"""

from strom_sqla.plan.building import copy, padded, share
from strom_sqla.plan.nodes import Join, JoinKind, Node, UnionAll
from strom_sqla.plan.trees import transform


def lower_full_joins(plan: Node) -> Node:
    return transform(plan, _lower)


def _lower(node: Node) -> Node:
    if not isinstance(node, Join) or node.kind is not JoinKind.FULL:
        return node
    left, right = share(node.left), share(node.right)
    unmatched = padded(Join(JoinKind.ANTI, right, left, node.conditions), node.outputs)
    return UnionAll((copy(Join(JoinKind.LEFT, left, right, node.conditions)), copy(unmatched)), node.outputs)
