"""Fetches the texts of the first groups after the limit, so that those of all the others pass through no stage's table.

Limit (Sort (Aggregate sum(x), any(c.name) by c.id))
    ->    Sort (Join (Scan c, Limit (Sort (Aggregate sum(x) by c.id))))
"""

from dataclasses import replace
from typing import NamedTuple

from strom_sqla.plan.analysis.conditions import reads
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.building import column_for, projected
from strom_sqla.plan.catalog import ColumnKey
from strom_sqla.plan.expressions import Column, Comparator, Comparison, Expression
from strom_sqla.plan.nodes import Aggregate, Filter, Join, JoinKind, Limit, Node, Project, Reduction, Scan, Sort
from strom_sqla.plan.passes.optimizations.skip_deleted import skip_deleted
from strom_sqla.plan.passes.rewrites.prune_columns import prune_columns
from strom_sqla.plan.statistics import Encoding
from strom_sqla.plan.trees import expressions_of, transform
from strom_sqla.plan.types import Kind

_LEAST_GROUPS_PER_ROW = 8  # of the result


class _Origin(NamedTuple):
    scan: Scan
    position: ColumnKey
    is_carried: bool = False  # by an aggregate, for each of its groups


def defer_texts(plan: Node, facts: Facts) -> Node:
    return prune_columns(transform(plan, lambda node: _deferred(node, facts)))


def _deferred(node: Node, facts: Facts) -> Node:
    if not isinstance(node, Limit) or node.count is None or not isinstance(sort := node.input, Sort):
        return node
    if facts.rows(sort) < (node.offset + node.count) * _LEAST_GROUPS_PER_ROW:
        return node
    origins = {column: origin for column in sort.outputs if (origin := _origin(sort.input, column))}
    ordering = reads(*expressions_of(sort))
    for key, (scan, position, _) in origins.items():
        profiles = facts.statistics[scan.table].columns
        layout, known = profiles[position]
        if not known.unique or layout.encoding is not Encoding.INTEGER:
            continue
        texts = {
            column: origin.position
            for column, origin in origins.items()
            if origin.scan is scan and origin.is_carried and column not in ordering and column.type.kind is Kind.TEXT
            if not profiles[origin.position].layout.dictionary
        }
        if texts:
            own = {column: column_for(column) for column in (key, *texts)}
            table = skip_deleted(Scan(scan.table, tuple(own.values()), (position, *texts.values())), facts)
            join = Join(JoinKind.INNER, table, node, (Comparison(Comparator.EQUAL, own[key], key),))
            return projected(replace(sort, input=join), node.outputs, {column: own[column] for column in texts})
    return node


def _origin(node: Node, value: Expression) -> _Origin | None:
    """The column of a table that gives this value in every row."""
    if not isinstance(value, Column):
        return None
    match node:
        case Scan():
            return _Origin(node, node.positions[node.outputs.index(value)])
        case Filter():
            return _origin(node.input, value)
        case Project():
            return _origin(node.input, node.expressions[node.outputs.index(value)])
        case Join() if value in node.left.outputs:
            return _origin(node.left, value)
        case Join(kind=JoinKind.INNER):
            return _origin(node.right, value)
        case Aggregate() if value in node.key_outputs:
            return _origin(node.input, node.keys[node.key_outputs.index(value)])
        case Aggregate():
            [call] = (call for call in node.calls if call.output == value)
            is_kept = call.reduction is Reduction.ANY and node.keys
            origin = _origin(node.input, call.arguments[0]) if is_kept else None
            return origin and origin._replace(is_carried=True)
    return None
