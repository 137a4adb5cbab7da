"""Turns grouping sets into one grouping of each row repeated for each set, with the keys outside the set NULL.

    Aggregate sum(v) by a in sets (a), ()    ->    Aggregate sum(part) by set, CASE WHEN set IN (0) THEN a END
      t                                              Join inner
                                                       Aggregate part := sum(v) by a (t)
                                                       Series set of 2

The first grouping is left out where the calls cannot be merged.
"""

from dataclasses import replace

from strom_sqla.plan import building, nodes
from strom_sqla.plan.expressions import FALSE, TRUE, Column, Constant, Expression, InList
from strom_sqla.plan.trees import transform


def lower_grouping_sets(plan: nodes.Node) -> nodes.Node:
    return transform(plan, _lower)


def _lower(node: nodes.Node) -> nodes.Node:
    if not isinstance(node, nodes.GroupingSets):
        return node
    grouping = building.over_columns(node.aggregate)
    counts: dict[Column, Expression] = {}
    if grouping.keys and (steps := building.in_two_steps(grouping.calls)):
        parts, merges, counts = steps
        keys = tuple(map(building.column_for, grouping.keys))
        grouping = nodes.Aggregate(
            nodes.Aggregate(grouping.input, keys, grouping.keys, parts), grouping.key_outputs, keys, merges
        )

    number = building.column_for(node.set_number)
    rows: nodes.Node = nodes.Join(nodes.JoinKind.INNER, grouping.input, nodes.Series(len(node.sets), number), ())
    masked = tuple(
        building.only_if(_among(number, [at for at, members in enumerate(node.sets) if position in members]), key)
        for position, key in enumerate(grouping.keys)
    )
    result = nodes.Aggregate(rows, (node.set_number, *grouping.key_outputs), (number, *masked), grouping.calls)
    if totals := [at for at, members in enumerate(node.sets) if not members]:
        result = _with_totals(result, number, totals)
    return building.projected(result, node.outputs, counts)


def _among(number: Column, sets: list[int]) -> Expression:
    return InList(number, tuple(Constant(at, number.type) for at in sets)) if sets else FALSE


def _with_totals(grouping: nodes.Aggregate, number: Column, totals: list[int]) -> nodes.Aggregate:
    """Adds a row of NULLs, which all calls skip, to each empty set, so that it has a group even without input."""
    columns: dict[Expression, Column] = {key: building.column_for(key) for key in grouping.keys}
    calls = []
    for call in grouping.calls:
        arguments = call.arguments or (TRUE,)
        values = arguments[:1] if call.reduction in building.PERCENTILES else arguments
        named = tuple(columns.setdefault(value, building.column_for(value)) for value in values)
        calls.append(replace(call, arguments=named + arguments[len(named) :]))
    real = nodes.Project(grouping.input, tuple(map(building.column_for, columns)), tuple(columns))
    numbers = nodes.Filter(nodes.Series(max(totals) + 1, number), (_among(number, totals),))
    blanks = tuple(number if value == number else building.null(value.type) for value in columns)
    union = nodes.UnionAll((real, building.copy(nodes.Project(numbers, real.outputs, blanks))), tuple(columns.values()))
    return nodes.Aggregate(union, grouping.key_outputs, tuple(columns[key] for key in grouping.keys), tuple(calls))
