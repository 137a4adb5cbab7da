"""Reads a compressed text. A LIKE whose only wildcard is % runs on its codes, and all else on a copy of the text."""

from __future__ import annotations

from typing import NamedTuple

from strom_sqla.codegen.buffers import ColumnBuffer, WorkBuffer
from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.forms import Value, boolean
from strom_sqla.codegen.program import Literal
from strom_sqla.codegen.values.literals import as_literal, literal_value
from strom_sqla.plan.expressions import Call, Column, Comparator, Comparison, Constant, DeviceFunction, Expression

_TABLE_ENTRIES = 256 * 256


class Like(NamedTuple):
    column: Column
    parts: tuple[Literal, ...]  # between the % signs
    has_prefix: bool
    has_suffix: bool
    is_negated: bool = False


def as_like(expression: Expression) -> Like | None:
    """Reads the pattern back from the chain of searches that sql/functions/patterns.py makes of it."""
    match expression:
        case Comparison(Comparator.GREATER_EQUAL, reached, Constant(value=0)):
            return _searches(reached)
        case Comparison(Comparator.LESS, reached, Constant(value=0)):
            like = _searches(reached)
            return like and like._replace(is_negated=True)
        case Call(DeviceFunction(name="text_ends_after"), (value, reached, suffix, Constant(value=0))):
            like = _followed(value, reached, suffix)
            return like and like._replace(has_suffix=True)
    return None


def _searches(reached: Expression) -> Like | None:
    match reached:
        case Call(DeviceFunction(name="text_after_prefix"), (Column() as column, prefix, Constant(value=0))):
            literal = as_literal(prefix)
            return Like(column, (literal,), has_prefix=True, has_suffix=False) if literal else None
        case Call(DeviceFunction(name="text_after_part"), (value, before, part, _, Constant(value=0))):
            return _followed(value, before, part)
    return None


def _followed(value: Expression, before: Expression, part: Expression) -> Like | None:
    if not isinstance(value, Column) or (literal := as_literal(part)) is None:
        return None
    if isinstance(before, Constant) and before.value == 0:
        return Like(value, (literal,), has_prefix=False, has_suffix=False)
    like = _searches(before)
    return like._replace(parts=(*like.parts, literal)) if like and like.column == value else None


def expanded(kernel: Kernel, symbols: ColumnBuffer, codes: str) -> str:
    kernel.use("symbols")
    kernel.use_scratch()
    return f"text_expanded(cx, {kernel.reads(symbols, 'ulong', 'symbols')}, {codes})"


def matches(kernel: Kernel, symbols: ColumnBuffer, codes: str, null: str, like: Like) -> Value:
    """An earlier launch makes the automaton's table."""
    table, filler = WorkBuffer(_TABLE_ENTRIES, 1), Kernel(kernel.program, _TABLE_ENTRIES)
    parts, length = _parts(filler, like)
    filler.code.add(f"const text parts[] = {{{', '.join(parts)}}};")
    pattern = f"(like_pattern){{parts, {len(parts)}, {int(like.has_prefix)}, {int(like.has_suffix)}}}"
    state = f"state_after(cx, {filler.reads(symbols, 'ulong', 'symbols')}, {pattern}, {length}, {ROW})"
    filler.code.add(f"{filler.writes(table, 'uchar', 'states')}[{ROW}] = {state};")
    filler.launch()

    states, (_, length) = kernel.reads(table, "uchar", "states"), _parts(kernel, like)
    holds = f"codes_match({states}, {codes}, {length}, {int(like.has_suffix)})"
    return boolean(kernel.let("bool", "!" * like.is_negated + holds), null)


def _parts(kernel: Kernel, like: Like) -> tuple[list[str], str]:
    """Also returns their bytes in all."""
    kernel.use("symbols")
    parts = [literal_value(kernel, each).code for each in like.parts]
    return parts, " + ".join(f"{each}.length" for each in parts)
