"""Lookup tables: an expression over one text column, computed once for each of its dictionary's values or entries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.expressions.scalars import call_function
from strom_sqla.codegen.forms import Form, Value, counting
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.rows.relations import Entries, packed_readers, row_buffer, store_row
from strom_sqla.codegen.values.literals import as_literal
from strom_sqla.plan.expressions import Call, Column, Comparator, Comparison, DeviceFunction, Expression, walk

_MOST_FAULT = 255


def look_up(rows: float, kernel: Kernel, expression: Expression, column: Column, value: Value) -> Value | None:
    """The expression's value for this row, if a table pays among so many rows. A fault counts only when it is read."""
    coding, tuning = value.form.coding, kernel.program.tuning
    if coding is None or not any(_reads_text(part) for part in walk(expression)):
        return None
    count = len(coding.dictionary.values)
    if rows < max(tuning.least_lookup_rows, count * tuning.rows_per_lookup_entry):
        return None
    return _from_table(
        kernel, expression, column, count, value, lambda _, null: replace(value, code=f"(int){ROW}", null=null)
    )


def look_up_entry(
    rows: float, kernel: Kernel, expression: Expression, column: Column, entries: Entries, index: str
) -> Value | None:
    """As `look_up`, for the row at `index` of a shared column."""
    tuning = kernel.program.tuning
    if not any(_reads_text(part) and not _is_length(part) for part in walk(expression)):
        return None
    if rows < max(tuning.least_lookup_rows, entries.count * tuning.rows_per_shared_entry):
        return None
    return _from_table(kernel, expression, column, entries.count, entries.number(kernel, index), entries.text)


def _from_table(
    kernel: Kernel,
    expression: Expression,
    column: Column,
    count: int,
    number: Value,
    argument: Callable[[Kernel, str], Value],
) -> Value:
    """`argument` gives the value for the table's row, unless a condition makes it NULL. The last row is for NULL."""
    filler = Kernel(kernel.program, count + number.form.nullable)
    is_null = f"({ROW} == {filler.word(count)})" if number.form.nullable else "false"
    earlier_fault = filler.let("uint", "cx->fault")
    result = call_function(filler, "entry", expression, {column: argument(filler, is_null)}, None)
    fault = counting(filler.let("uint", "cx->fault"), _MOST_FAULT)
    filler.code.add(f"cx->fault = {earlier_fault};")
    forms: list[Form] = [result.form, fault.form]
    layout = Layout(forms)
    table = row_buffer(filler.size, layout.words)
    store_row(filler, table, ROW, pack(layout, filler, [result, fault]))
    filler.launch()

    entry = kernel.let("uint", number.unless_null(number.code, kernel.word(count)), "entry")
    read_result, read_fault = packed_readers(table, layout)
    kernel.code.add(f"kern_fail(cx, {read_fault.read(kernel, entry).code});")
    return read_result.read(kernel, entry)


def _reads_text(expression: Expression) -> bool:
    """Whether it needs more than the code."""
    if isinstance(expression, Comparison) and expression.comparator not in (Comparator.EQUAL, Comparator.NOT_EQUAL):
        return expression.left.type.collation is None and as_literal(expression.right) is not None
    return isinstance(expression, Call) and isinstance(expression.function, DeviceFunction)


def _is_length(expression: Expression) -> bool:
    """Whether it is the length in bytes, which the offsets give, or compares that."""
    call = expression.left if isinstance(expression, Comparison) else expression
    return isinstance(call, Call) and call.function.name == "text_octets"
