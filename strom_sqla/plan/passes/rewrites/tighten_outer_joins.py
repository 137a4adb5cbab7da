"""Turns a left join into an inner one where a later condition removes the rows without a match.

Filter r.x > 1        ->    Filter r.x > 1
  Join left (l, r)            Join inner (l, r)
"""

from collections.abc import Set

from strom_sqla.plan.analysis.conditions import nulled_by, required_by
from strom_sqla.plan.expressions import Column
from strom_sqla.plan.nodes import Filter, Join, JoinKind, Node, Project, Shared, Sort, UnionAll
from strom_sqla.plan.trees import SharedInputs, map_inputs


def tighten_outer_joins(plan: Node) -> Node:
    def tighten(node: Node, required: Set[Column] = frozenset()) -> Node:
        """Rows in which one of `required` is NULL are of no use."""
        match node:
            case Filter():
                return Filter(tighten(node.input, required | required_by(node.conditions)), node.conditions)
            case Project():
                pairs = zip(node.outputs, node.expressions, strict=True)
                below = {column for output, value in pairs if output in required for column in nulled_by(value)}
                return Project(tighten(node.input, below), node.outputs, node.expressions)
            case Sort():
                return Sort(tighten(node.input, required), node.keys)
            case UnionAll():
                positions = [at for at, output in enumerate(node.outputs) if output in required]
                branches = (tighten(branch, {branch.outputs[at] for at in positions}) for branch in node.inputs)
                return UnionAll(tuple(branches), node.outputs)
            case Join():
                kind, own = node.kind, required_by(node.conditions)
                if kind is JoinKind.LEFT and not required.isdisjoint(node.right.outputs):
                    kind = JoinKind.INNER
                left = tighten(node.left, required | own if kind.needs_match else required)
                right = tighten(node.right, required | own if kind is JoinKind.INNER else own)
                return Join(kind, left, right, node.conditions, node.mark)
            case Shared():
                return shared.rewritten(node)
        return map_inputs(node, tighten)

    shared = SharedInputs(tighten)
    return tighten(plan)
