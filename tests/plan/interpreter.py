"""Evaluates optimized plans over integers row by row, so that thousands can be checked without building kernels.

On the way it holds each node's rows against what Facts proves about them.
"""

import itertools
import operator

from strom_sqla.plan import expressions as ex
from strom_sqla.plan import nodes

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_REDUCTIONS = {"sum": sum, "min": min, "max": max}


class SecondRow(Exception):
    pass


class Interpreter:
    def __init__(self, tables, facts, parameters):
        self._tables, self._facts, self._parameters = tables, facts, parameters
        self._shared = {}

    def rows(self, node):
        rows = [{column.id: row[column.id] for column in node.outputs} for row in self._rows(node)]
        for columns in itertools.chain.from_iterable(itertools.combinations(node.outputs[:6], n) for n in range(3)):
            if len({tuple(row[column.id] for column in columns) for row in rows}) < len(rows):
                assert not self._facts.is_unique(node, columns)
        return rows

    def _rows(self, node):
        match node:
            case nodes.Scan():
                return [_row(node.outputs, (row[at] for at in node.positions)) for row in self._tables[node.table.name]]
            case nodes.Series():
                return [{node.column.id: number} for number in range(node.count)]
            case nodes.Filter():
                return [row for row in self.rows(node.input) if self._holds(node.conditions, row)]
            case nodes.Project():
                return [_row(node.outputs, self._values(node.expressions, row)) for row in self.rows(node.input)]
            case nodes.Join():
                right = self.rows(node.right)
                return [joined for row in self.rows(node.left) for joined in self._join(node, row, right)]
            case nodes.Aggregate():
                groups = self._groups(self.rows(node.input), node.keys) or ({} if node.keys else {(): []})
                return [
                    _row(node.outputs, (*key, *(self._reduce(call, rows) for call in node.calls)))
                    for key, rows in groups.items()
                ]
            case nodes.Sort():
                return self._sorted(self.rows(node.input), node.keys)
            case nodes.Limit():
                return self.rows(node.input)[node.offset :][: node.count]
            case nodes.Window():
                groups = self._groups(self._sorted(self.rows(node.input), node.order), node.partition).values()
                return [row | _landmarks(node, at) for rows in groups for at, row in enumerate(rows)]
            case nodes.UnionAll():
                return [row for input in node.inputs for row in self._renamed(input, node.outputs)]
            case nodes.Shared():
                assert self._shared.setdefault(node.key, node.input) == node.input
                return self._renamed(node.input, node.outputs)

    def _renamed(self, node, outputs):
        return [_row(outputs, self._values(node.outputs, row)) for row in self.rows(node)]

    def _join(self, node, row, right):
        matches = [row | other for other in right if self._holds(node.conditions, row | other)]
        match node.kind.value:
            case "inner":
                return matches
            case "single" if len(matches) > 1:
                raise SecondRow
            case "left" | "single":
                return matches or [row | {column.id: None for column in node.right.outputs}]
            case "semi" | "anti" as kind:
                return [row] if bool(matches) == (kind == "semi") else []
            case "mark":
                return [row | {node.mark.id: bool(matches)}]

    def _groups(self, rows, keys):
        groups = {}
        for row in rows:
            groups.setdefault(self._values(keys, row), []).append(row)
        return groups

    def _sorted(self, rows, keys):
        for key in reversed(keys):
            groups = self._groups(rows, [key.expression])
            nulls = groups.pop((None,), [])
            ordered = [row for value in sorted(groups, reverse=key.descending) for row in groups[value]]
            rows = nulls + ordered if key.nulls_first else ordered + nulls
        return rows

    def _reduce(self, call, rows):
        found = [self._value(call.arguments[0], row) if call.arguments else 1 for row in rows]
        if call.reduction is nodes.Reduction.ANY:
            (value,) = set(found)
            return value
        found = [value for value in (set(found) if call.distinct else found) if value is not None]
        if call.reduction is nodes.Reduction.COUNT:
            return len(found)
        return _REDUCTIONS[call.reduction.value](found) if found else None

    def _holds(self, conditions, row):
        return all(self._value(condition, row) for condition in conditions)

    def _values(self, expressions, row):
        return tuple(self._value(expression, row) for expression in expressions)

    def _value(self, expression, row):
        match expression:
            case ex.Column():
                return row[expression.id]
            case ex.Constant():
                return expression.value
            case ex.Parameter():
                return self._parameters[expression.index]
            case ex.Case():
                taken = (then for when, then in expression.branches if self._value(when, row))
                return self._value(next(taken, expression.otherwise), row)
        found = self._values(ex.operands(expression), row)
        match expression:
            case ex.And():
                return False if 0 in found else None if None in found else True
            case ex.Or():
                return True if 1 in found else None if None in found else False
            case ex.Coalesce():
                return next((value for value in found if value is not None), None)
            case ex.IsNull():
                return found[0] is None
            case ex.Comparison(ex.Comparator.NOT_DISTINCT):
                return found[0] == found[1]
            case _ if None in found:
                return None
            case ex.Comparison(symbol) | ex.Arithmetic(symbol):
                return _OPERATORS[symbol.value](*found)
            case ex.InList():
                return found[0] in found[1:]
            case ex.Not():
                return not found[0]
            case ex.Cast():
                return found[0]
        raise NotImplementedError(expression)


def _row(columns, values):
    return {column.id: value for column, value in zip(columns, values, strict=True)}


def _landmarks(window, position):
    known = {nodes.Landmark.ROW: position, nodes.Landmark.PARTITION_START: 0}
    return {call.output.id: known[call.function] for call in window.calls}
