"""Lets the large right side of a left join stream past its small left side.

    Join left on c    ->    UnionAll
      l                       matched := Join inner on c (l with row numbers, r)
      r                       Project NULL for r's columns
                                Join anti on the number (l, matched)

Otherwise a few work-items would each follow one row of `l` through all its matches.
"""

from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.building import Copier, copy, new_column, padded, projected, share
from strom_sqla.plan.expressions import Comparator, Comparison
from strom_sqla.plan.nodes import Join, JoinKind, Landmark, Node, UnionAll, Window, WindowCall
from strom_sqla.plan.trees import transform
from strom_sqla.plan.types import INT8

MOST_LEFT_ROWS, LEAST_RIGHT_ROWS = 2**13, 2**18


def flip_left_joins(plan: Node, facts: Facts) -> Node:
    return transform(plan, lambda node: _flipped(node) if isinstance(node, Join) and _gains(node, facts) else node)


def _gains(join: Join, facts: Facts) -> bool:
    return (
        join.kind is JoinKind.LEFT
        and facts.rows(join.left) <= MOST_LEFT_ROWS
        and facts.rows(join.right) >= LEAST_RIGHT_ROWS
        and not facts.matches_once(join)
    )


def _flipped(join: Join) -> Node:
    number, again = new_column(INT8, "number"), Copier()
    left = share(Window(join.left, (), (), (WindowCall(number, Landmark.ROW),)))
    matched = share(Join(JoinKind.INNER, left, join.right, join.conditions))
    unmatched = Join(
        JoinKind.ANTI, left, again.plan(matched), (Comparison(Comparator.EQUAL, number, again.expression(number)),)
    )
    return UnionAll((copy(projected(matched, join.outputs)), copy(padded(unmatched, join.outputs))), join.outputs)
