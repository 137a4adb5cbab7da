"""Stops grouping by keys that the other keys determine, and stops grouping where each group is one row.

A text without a dictionary is slow to hash, and gives way to any integer that makes the same groups.

Aggregate sum(x) by c.id, c.name    ->    Aggregate sum(x), any(c.name) by c.id
"""

from dataclasses import replace

from strom_sqla.plan.analysis.conditions import has_one_form, reads, underlying_column
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.building import as_type, column_for, definitions, projected
from strom_sqla.plan.expressions import Case, Column, Constant, Expression, IsNull
from strom_sqla.plan.nodes import Aggregate, AggregateCall, Node, Project, Reduction, Scan
from strom_sqla.plan.trees import all_nodes, transform
from strom_sqla.plan.types import Kind

_NARROW = (Kind.INTEGER, Kind.DATE, Kind.ENUM, Kind.BOOL)


def drop_group_keys(plan: Node, facts: Facts) -> Node:
    return transform(plan, lambda node: _drop(node, facts) if isinstance(node, Aggregate) and node.keys else node)


def _drop(node: Aggregate, facts: Facts) -> Node:
    keys = dict(zip(node.key_outputs, node.keys, strict=True))
    if facts.is_unique(node.input, filter(None, map(underlying_column, node.keys))):
        values = definitions(node.outputs, (*node.keys, *map(_of_one_row, node.calls)))
        return projected(node.input, node.outputs, values)

    if texts := [
        key for key in node.keys if isinstance(key, Column) and _is_text_without_codes(node.input, key, facts)
    ]:
        node = replace(node, input=_unprojected(node.input))
    for text in texts:
        if (twin := _integer_twin(node.input, text, facts)) and twin not in keys.values():
            keys[column_for(twin)] = twin
    fetched = []
    widest_first = sorted(keys.items(), key=lambda item: (item[1].type.kind not in _NARROW, item[1].type.bits))[::-1]
    for output, key in widest_first:
        others = [underlying_column(other) for name, other in keys.items() if name != output]
        exact = isinstance(key, Column) or all(has_one_form(column.type) for column in reads(key))
        # One key stays, since without keys there would be a row even from no input.
        if others and exact and reads(key) <= facts.determined(node.input, filter(None, others)):
            fetched.append(AggregateCall(output, Reduction.ANY, (keys.pop(output),)))
    return projected(Aggregate(node.input, tuple(keys), tuple(keys.values()), (*node.calls, *fetched)), node.outputs)


def _unprojected(rows: Node) -> Node:
    """The same rows, with the columns that the last Projects leave out."""
    if not isinstance(rows, Project):
        return rows
    below = _unprojected(rows.input)
    others = tuple(column for column in dict.fromkeys(below.outputs) if column not in rows.outputs)
    return Project(below, rows.outputs + others, rows.expressions + others)


def _integer_twin(rows: Node, key: Column, facts: Facts) -> Column | None:
    determined = facts.determined(rows, [key])
    integers = (each for each in rows.outputs if each.type.kind is Kind.INTEGER and each in determined)
    return next((each for each in integers if key in facts.determined(rows, [each])), None)


def _is_text_without_codes(rows: Node, key: Column, facts: Facts) -> bool:
    if key.type.kind is not Kind.TEXT:
        return False
    value: Expression = key
    for node in reversed(list(all_nodes(rows))):
        if isinstance(node, Project) and value in node.outputs:
            value = node.expressions[node.outputs.index(value)]
        elif isinstance(node, Scan) and value in node.outputs:
            profile = facts.statistics[node.table].columns[node.positions[node.outputs.index(value)]]
            return profile.layout.dictionary is None
    return False


def _of_one_row(call: AggregateCall) -> Expression:
    type = call.output.type
    if call.reduction is not Reduction.COUNT:
        return as_type(call.arguments[0], type)
    if not call.arguments:
        return Constant(1, type)
    return Case(tuple((IsNull(argument), Constant(0, type)) for argument in call.arguments), Constant(1, type), type)
