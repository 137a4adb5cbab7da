"""Reductions as words that start at 0 and merge in any order, in registers, local memory or global memory alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

from strom_sqla.codegen.emit.kernel import Kernel
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.forms import CType, Form, Value, counting, varying
from strom_sqla.codegen.rows.packing import TOP_BIT
from strom_sqla.codegen.values import numbers
from strom_sqla.codegen.values.comparisons import codes_ascend
from strom_sqla.codegen.values.conversions import cast
from strom_sqla.errors import Declined
from strom_sqla.plan.nodes import Reduction
from strom_sqla.plan.types import FLOAT8, INT8, NUMERIC, Kind, SqlType

_MOST_PIECES = 2**31  # 32-bit pieces that a word can add
_HALF_WORD = 2**32
_NAN_ORDER = "LONG_MAX - 1"  # above all other floats, and short of the end, which would make a word of 0
_SAFE_FLOAT_TERM = "1e289"  # no sum of terms below this overflows


class Merge(Enum):
    ADD = "MERGE_ADD"
    FLOAT_ADD = "MERGE_FLOAT_ADD"
    MAX = "MERGE_MAX"
    OR = "MERGE_OR"
    XOR = "MERGE_XOR"


@dataclass(frozen=True, slots=True)
class Term:
    """What the current row adds to a word. None leaves the word to the caller."""

    merge: Merge
    code: str | None


@dataclass(frozen=True, slots=True)
class _Total:
    """Where a sum is kept: in all of a word, or in half."""

    number: int
    extraction: str

    def __call__(self, word: Callable[[int], str]) -> str:
        return self.extraction.format(word(self.number))


# Gives a reduction's value from the C expressions of the merged words.
Finish = Callable[[Kernel, Callable[[int], str]], Value]


def fits_a_word(reduction: Reduction, form: Form) -> bool:
    """Whether a group's own words can hold this MIN, MAX or ANY."""
    if reduction is Reduction.ANY:
        return not form.varying and form.type.kind is not Kind.INTERVAL
    if reduction in (Reduction.MIN, Reduction.MAX):
        return codes_ascend(form) if form.is_text else form.is_narrow or form.type.kind is Kind.FLOAT
    return True


class Accumulators:
    def __init__(self, kernel: Kernel, most_rows: int, may_be_empty: bool) -> None:
        self.terms: list[Term] = []
        self._kernel = kernel
        self._most_rows = min(max(most_rows, 1), 2**62)  # so that a sum's bounds hold each of its terms
        self._may_be_empty = may_be_empty
        self._halves: dict[str, _Total] = {}  # by their terms
        self._half_empty: int | None = None  # a word whose upper half is free
        # By a condition for NULL: what any row that does not meet it makes other than 0, and no other row does.
        self._signs: dict[str, _Total] = {}

    def word(self, merge: Merge, code: str | None) -> int:
        if code is None or Term(merge, code) not in self.terms:
            self.terms.append(Term(merge, code))
            return len(self.terms) - 1
        return self.terms.index(Term(merge, code))

    def witness(self) -> int:
        """A word that any row makes other than 0. Ask for it last, since one of the reductions' words may do."""
        return self._sign("false").number

    def _sign(self, null: str) -> _Total:
        return self._signs.get(null) or self._count(null)

    def _count(self, null: str) -> _Total:
        return self._add(Value(Form(INT8, null != "false", 1, 1), "1", null))

    def _add(self, value: Value) -> _Total:
        """For a value whose sum fits a word. Two small sums share one, and so one atomic."""
        code, low, high = value.unless_null(f"(ulong){value.code}"), value.form.low, value.form.high
        if code in self._halves:
            return self._halves[code]
        if low < 0 or high * self._most_rows >= _HALF_WORD:
            total = _Total(self.word(Merge.ADD, code), "{}")
        elif self._half_empty is None:
            self._half_empty = len(self.terms)
            self.terms.append(Term(Merge.ADD, f"(ulong)(uint){code}"))
            total = self._halves[code] = _Total(self._half_empty, "({} & 0xFFFFFFFFUL)")
        else:
            number, self._half_empty = self._half_empty, None
            self.terms[number] = Term(Merge.ADD, f"({self.terms[number].code} | (ulong){code} << 32)")
            total = self._halves[code] = _Total(number, "({} >> 32)")
        if low > 0:
            self._signs[value.null] = total
        return total

    def reduce(self, reduction: Reduction, value: Value | None, type: SqlType) -> Finish:
        if value is None or reduction is Reduction.COUNT:
            counted, most = self._count(value.null if value else "false"), self._most_rows
            return lambda kernel, word: cast(kernel, kernel.value(counting("", most).form, counted(word)), type)
        match reduction:
            case Reduction.SUM if value.form.type.kind is Kind.FLOAT:
                finish = self._float_sum(value)
            case Reduction.SUM if value.form.type.kind is not Kind.INTERVAL:
                finish = self._exact_sum(value)
            case Reduction.MIN | Reduction.MAX if fits_a_word(reduction, value.form):
                finish = self._extreme(value, "~" if reduction is Reduction.MIN else "")
            case Reduction.BIT_AND | Reduction.BIT_OR | Reduction.BIT_XOR if value.form.is_narrow:
                finish = self._bits(reduction, value)
            case _:
                raise Declined(f"The aggregate {reduction.value} of {value.form.type} is not supported here.")
        present = self._sign(value.null) if self._may_be_empty or value.form.nullable else None

        def finish_or_null(kernel: Kernel, word: Callable[[int], str]) -> Value:
            result = finish(kernel, word)
            null = "false" if present is None else kernel.let("bool", f"{present(word)} == 0", "null")
            return cast(kernel, Value(replace(result.form, nullable=present is not None), result.code, null), type)

        return finish_or_null

    def _float_sum(self, value: Value) -> Finish:
        term = f"(double){value.code}"
        self._kernel.fail_if(f"fabs({term}) > {_SAFE_FLOAT_TERM} && !isinf({term})", Fault.CANNOT_HOLD, value.null)
        total = self.word(Merge.FLOAT_ADD, value.unless_null(f"as_ulong({term})"))
        return lambda kernel, word: kernel.value(Form(FLOAT8), f"as_double({word(total)})")

    def _exact_sum(self, value: Value) -> Finish:
        """A sum that might outgrow a word is made of the sums of its terms' 32-bit pieces, which need no carries."""
        form = value.form
        if form.varying:
            return self._sum_of_varying_scales(value)
        low, high = min(form.low, 0) * self._most_rows, max(form.high, 0) * self._most_rows
        total = Form(NUMERIC, False, max(low, -(2**127)), min(high, 2**127 - 1), form.scale)
        if total.is_narrow:
            whole = self._add(value)
            return lambda kernel, word: kernel.value(total, whole(word))
        if form.is_narrow:
            codes = [f"(uint){value.code}", f"(long){value.code} >> 32"]
        else:
            bottom, top = f"{value.code}.digits.low", f"{value.code}.digits.high"
            codes = [f"(uint){bottom}", f"{bottom} >> 32", f"(uint){top}", f"{top} >> 32"]
        pieces = [self.word(Merge.ADD, value.unless_null(f"(ulong)({code})")) for code in codes]
        counted = self._count(value.null) if self._most_rows >= _MOST_PIECES else None

        def finish(kernel: Kernel, word: Callable[[int], str]) -> Value:
            kernel.use("wide")
            if counted is not None:
                kernel.fail_if(f"{counted(word)} >= {_MOST_PIECES}UL", Fault.CANNOT_HOLD)
            joined = f"int128_of_{len(pieces)}_pieces(cx, {', '.join(map(word, pieces))})"
            return kernel.value(total, f"(numeric){{{joined}, {total.scale}}}")

        return finish

    def _sum_of_varying_scales(self, value: Value) -> Finish:
        scale = value.form.scale
        self._kernel.fail_if(f"{value.code}.scale > {scale}", Fault.CANNOT_HOLD, value.null)
        shown = self.word(Merge.MAX, value.unless_null(f"(ulong){value.code}.scale"))
        add = self._exact_sum(numbers.rescale(self._kernel, value, scale))

        def finish(kernel: Kernel, word: Callable[[int], str]) -> Value:
            total = numbers.as_numeric(kernel, add(kernel, word))
            return kernel.value(varying(NUMERIC, False, scale), f"numeric_rescale(cx, {total}, {word(shown)})")

        return finish

    def _extreme(self, value: Value, invert: str) -> Finish:
        form = value.form
        is_float = form.ctype in (CType.FLOAT, CType.DOUBLE)
        order = (
            f"({value.code} != {value.code} ? {_NAN_ORDER} : double_order({value.code}))" if is_float else value.code
        )
        best = self.word(Merge.MAX, value.unless_null(f"{invert}((ulong){order} ^ {TOP_BIT})"))
        if is_float or -(2**63) < form.low <= form.high < 2**63 - 1:
            self._signs[value.null] = _Total(best, "{}")

        def finish(kernel: Kernel, word: Callable[[int], str]) -> Value:
            code = f"(long)({invert}{word(best)} ^ {TOP_BIT})"
            return kernel.value(form, f"double_of_order({code})" if is_float else code)

        return finish

    def _bits(self, reduction: Reduction, value: Value) -> Finish:
        invert = "~" if reduction is Reduction.BIT_AND else ""
        merge = Merge.XOR if reduction is Reduction.BIT_XOR else Merge.OR
        bits = self.word(merge, value.unless_null(f"{invert}(ulong){value.code}"))
        type = value.form.type
        form = Form(type, False, type.limits()[0], type.limits()[1])
        if not form.is_narrow:
            raise Declined(f"The aggregate {reduction.value} of {type} is not supported.")
        return lambda kernel, word: kernel.value(form, f"(long){invert}{word(bits)}")


def finished_form(kernel: Kernel, finish: Finish) -> Form:
    return finish(Kernel(kernel.program), str).form
