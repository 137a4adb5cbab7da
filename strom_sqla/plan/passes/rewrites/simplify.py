"""Simplifies expressions, removes inputs that plainly have no rows, and brings each Limit next to its Sort.

Filter NOT (a < 1 OR false), (k = 1 AND b) OR (k = 1 AND c)    ->    Filter a >= 1, k = 1, b OR c
"""

from dataclasses import replace

from strom_sqla.plan.analysis.logic import simplified, simplified_conditions
from strom_sqla.plan.building import definitions, extended, filtered, null, projected
from strom_sqla.plan.expressions import FALSE
from strom_sqla.plan.nodes import Aggregate, Filter, Join, Limit, Node, Project, Sort, UnionAll
from strom_sqla.plan.trees import map_expressions, transform


def simplify(plan: Node) -> Node:
    return transform(plan, _simplify)


def _simplify(node: Node) -> Node:
    match node:
        case Filter():
            return filtered(node.input, simplified_conditions(node.conditions))
        case Join():
            return _join(replace(node, conditions=simplified_conditions(node.conditions)))
        case Limit():
            return _limit(node)
        case UnionAll():
            branches = tuple(branch for branch in node.inputs if not _is_empty(branch)) or node.inputs[:1]
            if len(branches) > 1:
                return UnionAll(branches, node.outputs)
            return projected(branches[0], node.outputs, definitions(node.outputs, branches[0].outputs))
        case _:
            return map_expressions(node, simplified)


def _join(node: Join) -> Node:
    if node.kind.needs_match or not (FALSE in node.conditions or _is_empty(node.right)):
        return node
    added = node.outputs[len(node.left.outputs) :]
    return extended(node.left, {column: FALSE if column == node.mark else null(column.type) for column in added})


def _limit(node: Limit) -> Node:
    match node.input:
        case _ if node.count is None and not node.offset:
            return node.input
        case Project() as project:
            return replace(project, input=_limit(replace(node, input=project.input)))
        case Limit(input, count, offset):
            counts = (node.count, None if count is None else max(count - node.offset, 0))
            return Limit(input, min((each for each in counts if each is not None), default=None), offset + node.offset)
    return node


def _is_empty(node: Node) -> bool:
    match node:
        case Filter():
            return FALSE in node.conditions or _is_empty(node.input)
        case Project() | Sort():
            return _is_empty(node.input)
        case Aggregate():
            return bool(node.keys) and _is_empty(node.input)
        case Join():
            return _is_empty(node.left)
    return False
