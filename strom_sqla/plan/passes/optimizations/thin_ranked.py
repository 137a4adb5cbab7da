"""Drops most of the rows that cannot rank among a partition's first n, before they are sorted.

    Filter rank <= n                     ->    Filter rank <= n
      Window by k order by x desc                Window by k order by x desc
        t                                          Join inner on k, filled < n or x >= bar
                                                     t
                                                     Aggregate bar := min(best), filled := count(best) by k
                                                       Aggregate best := max(x) by k, hash(x) % buckets (t)

The best values of different buckets differ, so a row that is worse than all of them has that many values before it.
"""

import math
from collections.abc import Mapping

from strom_sqla.plan import expressions as ex
from strom_sqla.plan.analysis.conditions import MIRRORED, may_raise
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.buckets import bucket_of
from strom_sqla.plan.building import Copier, any_of, column_for, new_column, not_distinct, projected, share
from strom_sqla.plan.nodes import Aggregate, AggregateCall, Filter, Join, JoinKind, Landmark, Node, Reduction, Window
from strom_sqla.plan.trees import transform
from strom_sqla.plan.types import INT8, Kind, SqlType

LEAST_ROWS = 2**18
LEAST_SHRINKING = 4
_MOST_BUCKETS = 1024
_LOOK_BACK = {Landmark.ROW, Landmark.PARTITION_START, Landmark.PEERS_START, Landmark.PEER_GROUP}
_ORDERED_BY_A_NUMBER = (Kind.INTEGER, Kind.FLOAT, Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)

_Marks = Mapping[ex.Expression, object]  # what a window's calls compute, by their outputs


def thin_ranked(plan: Node, facts: Facts) -> Node:
    return transform(plan, lambda node: _thin(node, facts) if isinstance(node, Filter) else node)


def _thin(node: Filter, facts: Facts) -> Node:
    window = node.input
    if not isinstance(window, Window) or not window.order or not _suits(window.order[0].expression.type):
        return node
    marks: _Marks = {call.output: call.function for call in window.calls}
    if not _LOOK_BACK.issuperset(marks.values()) or any(may_raise(key.expression) for key in window.order[1:]):
        return node
    limit = next(filter(None, (_limit(condition, marks) for condition in node.conditions)), None)
    if limit is None:
        return node
    buckets = limit.value if isinstance(limit, ex.Constant) else facts.values[limit.index]
    if not isinstance(buckets, int) or not 0 < buckets <= _MOST_BUCKETS:
        return node
    left = facts.groups(window.input, window.partition) * buckets * (1 + math.log(buckets))
    if facts.rows(window.input) < max(LEAST_ROWS, LEAST_SHRINKING * left):
        return node
    thinned = _contenders(window, limit, buckets)
    return Filter(Window(thinned, window.partition, window.order, window.calls), node.conditions)


def _suits(type: SqlType) -> bool:
    return type.kind in _ORDERED_BY_A_NUMBER or (type.kind is Kind.NUMERIC and type.scale is not None)


def _limit(condition: ex.Expression, marks: _Marks) -> ex.Constant | ex.Parameter | None:
    """A rank past which the condition does not hold."""
    if not isinstance(condition, ex.Comparison):
        return None
    comparator, left, right = condition.comparator, condition.left, condition.right
    if (comparator, marks.get(left), marks.get(right)) == (ex.Comparator.EQUAL, Landmark.ROW, Landmark.PARTITION_START):
        return ex.Constant(1, INT8)
    if _is_rank(right, marks):
        comparator, left, right = MIRRORED.get(comparator, comparator), right, left
    while isinstance(right, ex.Cast) and right.type == INT8:
        right = right.operand
    is_bound = comparator in (ex.Comparator.LESS, ex.Comparator.LESS_EQUAL, ex.Comparator.EQUAL)
    if is_bound and _is_rank(left, marks) and isinstance(right, ex.Constant | ex.Parameter):
        return right if right.type.kind is Kind.INTEGER else None
    return None


def _is_rank(value: ex.Expression, marks: _Marks) -> bool:
    match value:
        case ex.Arithmetic(
            ex.Operator.ADD,
            ex.Arithmetic(ex.Operator.SUBTRACT, ex.Column() as place, ex.Column() as start),
            ex.Constant(1),
        ):
            is_place = marks.get(place) in (Landmark.ROW, Landmark.PEERS_START)
            return is_place and marks.get(start) is Landmark.PARTITION_START
    return marks.get(value) is Landmark.PEER_GROUP


def _contenders(window: Window, limit: ex.Expression, buckets: int) -> Node:
    """`limit` may be higher in a later execution, and then they are all the rows."""
    key, rows, again = window.order[0], share(window.input), Copier()
    other_rows, value = again.plan(rows), again.expression(key.expression)
    better, worse = (Reduction.MAX, Reduction.MIN) if key.descending else (Reduction.MIN, Reduction.MAX)

    fine, best = tuple(map(again.expression, window.partition)), column_for(value)
    if buckets > 1:
        fine += (ex.Arithmetic(ex.Operator.MODULO, bucket_of([value]), ex.Constant(buckets, INT8), INT8),)
    bests = Aggregate(other_rows, tuple(map(column_for, fine)), fine, (AggregateCall(best, better, (value,)),))

    coarse, bar, filled = bests.key_outputs[: len(window.partition)], column_for(value), new_column(INT8, "filled")
    calls = AggregateCall(bar, worse, (best,)), AggregateCall(filled, Reduction.COUNT, (best,))
    bars = Aggregate(bests, tuple(map(column_for, coarse)), coarse, calls)

    reaches = ex.Comparison(
        ex.Comparator.GREATER_EQUAL if key.descending else ex.Comparator.LESS_EQUAL, key.expression, bar
    )
    has_no_bar = ex.Comparison(ex.Comparator.LESS, filled, limit)
    may_rank = any_of([reaches, has_no_bar, *[ex.IsNull(key.expression)] * key.nulls_first])
    joined = Join(JoinKind.INNER, rows, bars, (*not_distinct(window.partition, bars.key_outputs), may_rank))
    return projected(joined, window.input.outputs)
