"""Prints a plan as a tree for people."""

from collections.abc import Iterable, Iterator, Mapping

from strom_sqla.plan import expressions as ex
from strom_sqla.plan import nodes
from strom_sqla.plan.trees import expressions_of, subqueries_of, window_operands
from strom_sqla.plan.types import Kind

_LONGEST_LIST = 8


def render(plan: nodes.Node, notes: Mapping[int, str] | None = None) -> str:
    """One line for each node, above its inputs. A join's probe side comes first. Columns read `name#id`.

    `notes`, by each node's `id`, stand in a column before the tree.
    """
    lines = [(notes.get(id(node), "") if notes else "", line) for node, line in _lines(plan, "", "", set())]
    width = max(len(note) for note, _ in lines)
    return "\n".join(f"{note:>{width}}  {line}" if width else line for note, line in lines)


def _lines(node: nodes.Node, first: str, rest: str, shown: set[int]) -> Iterator[tuple[nodes.Node, str]]:
    # Names are the user's text, and must not steer a terminal.
    yield node, first + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in _heading(node).rstrip())
    if isinstance(node, nodes.Shared):
        if node.key in shown:
            return
        shown.add(node.key)
    children = (*nodes.inputs(node), *(subquery.plan for subquery in subqueries_of(*expressions_of(node))))
    for number, child in enumerate(children, 1):
        branch, trunk = ("└─ ", "   ") if number == len(children) else ("├─ ", "│  ")
        yield from _lines(child, rest + branch, rest + trunk, shown)


def _heading(node: nodes.Node) -> str:
    match node:
        case nodes.Scan():
            return f"Scan {node.table.name} ({_list(node.outputs)})"
        case nodes.Series():
            return f"Series {_text(node.column)} of {node.count}"
        case nodes.Filter():
            return f"Filter {_list(node.conditions, ' AND ')}"
        case nodes.Project():
            return f"Project {_named(node.outputs, node.expressions)}"
        case nodes.Join():
            mark = f" {_text(node.mark)}" if node.mark else ""
            conditions = f" on {_list(node.conditions, ' AND ')}" if node.conditions else ""
            return f"Join {node.kind.value}{mark}{conditions}"
        case nodes.Aggregate():
            calls = ", ".join(
                f"{_text(call.output)} := {call.reduction.value}({'DISTINCT ' * call.distinct}{_list(call.arguments)})"
                for call in node.calls
            )
            keys = f"by {_named(node.key_outputs, node.keys)}" if node.keys else ""
            return " ".join(filter(None, ("Aggregate", calls, keys)))
        case nodes.GroupingSets():
            return f"{_heading(node.aggregate)} in sets {node.sets}"
        case nodes.Sort():
            return f"Sort {_order(node.keys)}"
        case nodes.Limit():
            return f"Limit {'all' if node.count is None else node.count}" + f" offset {node.offset}" * bool(node.offset)
        case nodes.Window():
            partition = f" partition by {_list(node.partition)}" if node.partition else ""
            order = f" order by {_order(node.order)}" if node.order else ""
            return f"Window {', '.join(map(_window_call, node.calls))}{partition}{order}"
        case nodes.UnionAll():
            return f"UnionAll ({_list(node.outputs)})"
        case nodes.Shared():
            return f"Shared {node.key} ({_list(node.outputs)})"


def _window_call(call: nodes.WindowCall) -> str:
    match call.function:
        case nodes.Landmark():
            name = call.function.value
        case nodes.RangeBound():
            name = "first_after" if call.function.after else "first_from"
        case nodes.ValueAt():
            name = "value_at"
        case nodes.FrameReduction():
            name = f"frame_{call.function.reduction.value}"
    return f"{_text(call.output)} := {name}({_list(window_operands(call))})"


def _order(keys: Iterable[nodes.SortKey]) -> str:
    return ", ".join(
        _text(key.expression) + " DESC" * key.descending + " NULLS FIRST" * key.nulls_first for key in keys
    )


def _named(outputs: Iterable[ex.Column], values: Iterable[ex.Expression]) -> str:
    pairs = zip(outputs, values, strict=True)
    return ", ".join(
        _text(value) if output == value else f"{_text(output)} := {_text(value)}" for output, value in pairs
    )


def _list(expressions: Iterable[ex.Expression], separator: str = ", ") -> str:
    return separator.join(map(_text, expressions))


def _text(expression: ex.Expression) -> str:
    match expression:
        case ex.Column():
            return f"{expression.name}#{expression.id}"
        case ex.Constant():
            return _constant(expression)
        case ex.Parameter():
            return f"${expression.index + 1}"
        case ex.Arithmetic():
            return f"({_text(expression.left)} {expression.operator.value} {_text(expression.right)})"
        case ex.Negate():
            return f"-{_text(expression.operand)}"
        case ex.Comparison():
            return f"{_text(expression.left)} {expression.comparator.value} {_text(expression.right)}"
        case ex.InList():
            more = ", ..." * (len(expression.items) > _LONGEST_LIST)
            return f"{_text(expression.operand)} IN ({_list(expression.items[:_LONGEST_LIST])}{more})"
        case ex.And():
            return f"({_list(expression.terms, ' AND ')})"
        case ex.Or():
            return f"({_list(expression.terms, ' OR ')})"
        case ex.Not():
            return f"NOT ({_text(expression.operand)})"
        case ex.IsNull():
            return f"({_text(expression.operand)} IS NULL)"
        case ex.Case():
            branches = " ".join(f"WHEN {_text(when)} THEN {_text(then)}" for when, then in expression.branches)
            return f"CASE {branches} ELSE {_text(expression.otherwise)} END"
        case ex.Coalesce():
            return f"coalesce({_list(expression.terms)})"
        case ex.Cast():
            return f"{_text(expression.operand)}::{expression.type}"
        case ex.Call():
            return f"{expression.function.name}({_list(expression.arguments)})"
        case ex.Rechecked():
            return f"recheck({_text(expression.condition)})"
        case ex.ScalarSubquery():
            return "(subquery)"
        case ex.Exists():
            return "EXISTS (subquery)"
        case ex.AnySubquery():
            return f"ANY (subquery, {_text(expression.test)})"


def _constant(constant: ex.Constant) -> str:
    match constant.value:
        case None:
            return "NULL"
        case bytes(value):
            return repr(value.decode(errors="backslashreplace"))
        case value if constant.type.kind is Kind.BOOL:
            return "true" if value else "false"
        case value:
            return f"{value}e-{constant.type.scale}" if constant.type.scale else str(value)
