"""A pipeline without its sink: a relation to scan, and the steps that each of its rows passes through."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as numbers_from
from itertools import takewhile

from strom_sqla.codegen.buffers import Count, FirstRow
from strom_sqla.codegen.emit.builder import ProgramBuilder, largest
from strom_sqla.codegen.emit.kernel import ROW, Kernel
from strom_sqla.codegen.expressions.lookups import look_up, look_up_entry
from strom_sqla.codegen.expressions.scalars import call_function, form_of
from strom_sqla.codegen.forms import Form, Value
from strom_sqla.codegen.pipeline.rechecks import rechecked
from strom_sqla.codegen.rows.compressed import as_like
from strom_sqla.codegen.rows.relations import Reader, Relation
from strom_sqla.codegen.rows.zone_maps import ZoneMap, possible
from strom_sqla.plan import expressions as ex
from strom_sqla.plan.analysis.conditions import can_fail, may_raise
from strom_sqla.plan.expressions import Column, Expression, Rechecked, columns_of, walk

# The share of rows that may pass a sieve, and the share at which it is cheaper to go on with the survivors alone.
_COARSEST_GPU_SIEVE = 0.3
_COARSEST_CPU_SIEVE = 0.7
_FINEST_SIEVE = 0.04
_SIFTABLE = (ex.Comparison, ex.InList, ex.And, ex.Or, ex.Not, ex.IsNull, ex.Cast)

_private_ids = numbers_from(-1, -1)  # the plan's own are not negative


class Row:
    """The columns of the current row. Each is loaded or computed where it is first needed, and only once."""

    def __init__(self, kernel: Kernel, index: str) -> None:
        self.kernel = kernel
        self.index = index
        self._definitions: dict[Column, Callable[[Row], Value]] = {}
        self._values: dict[Expression, Value] = {}
        self._shortcuts: dict[Column, tuple[Reader, str]] = {}  # with positions, where expressions may need no text

    def define(self, column: Column, definition: Callable[[Row], Value]) -> None:
        self._definitions[column] = definition
        self._shortcuts.pop(column, None)

    def read_from(self, readers: Mapping[Column, Reader], index: str) -> None:
        for column, reader in readers.items():
            self.define(column, partial(_read, reader, index))
            if reader.matches or reader.entries:
                self._shortcuts[column] = reader, index

    def nested(self) -> Row:
        """This row inside a block that will close, so that what is computed there is forgotten."""
        row = Row(self.kernel, self.index)
        row._definitions, row._values = dict(self._definitions), dict(self._values)
        row._shortcuts = dict(self._shortcuts)
        return row

    def value(self, expression: Expression, role: str = "expression") -> Value:
        if expression not in self._values:
            if isinstance(expression, Column):
                value = self._definitions[expression](self)
            elif isinstance(expression, Rechecked):
                value = rechecked(self.kernel, lambda each, name: self.nested().value(each, name), expression, role)
            else:
                rest = self._shortened(expression, is_whole=True) if self._shortcuts else expression
                columns = {column: self.value(column) for column in columns_of(rest)}
                value = call_function(self.kernel, role, rest, columns, partial(look_up, self._expected_rows))
            self._values[expression] = value
        return self._values[expression]

    @property
    def _expected_rows(self) -> float:
        return largest(self.kernel.size) * self.kernel.survival

    def _shortened(self, expression: Expression, is_whole: bool = False) -> Expression:
        """Puts a column in the place of each part that has a shortcut. All are computed, so a part may not fail."""
        if (value := self._by_shortcut(expression) if is_whole or not may_raise(expression) else None) is None:
            return ex.map_operands(expression, self._shortened)
        self._values[column := private_column(expression)] = value
        return column

    def _by_shortcut(self, expression: Expression) -> Value | None:
        columns = columns_of(expression)
        if len(columns) != 1 or columns[0] not in self._shortcuts:
            return None
        reader, index = self._shortcuts[columns[0]]
        if reader.entries:
            return look_up_entry(self._expected_rows, self.kernel, expression, columns[0], reader.entries, index)
        like = as_like(expression)
        return reader.matches(self.kernel, index, like) if like and reader.matches else None

    def require(self, condition: Expression, role: str) -> None:
        self.kernel.code.add(f"if (!{self.value(condition, role).is_true}) continue;")


def _read(reader: Reader, index: str, row: Row) -> Value:
    return reader.read(row.kernel, index)


def _bound(zone_map: ZoneMap, is_greatest: bool, row: Row) -> Value:
    return zone_map.bound(row.kernel, row.index, is_greatest)


Writer = Callable[[Row], None]


@dataclass(frozen=True, slots=True)
class Step:
    """A step may also take part in a sieve (see loops.py), where it must neither branch nor fail."""

    write: Writer
    share: float = 1.0  # of the rows that reach it, those estimated to go on
    sift: Writer | None = None
    settled: bool = False  # `sift` leaves nothing for `write` to do
    ends_sieve: bool = False  # `sift` only rules rows out, so later steps would see others than they should
    skip: Writer | None = None  # passes over a turn of the sieve, from `row.index` on, in which no row can pass
    counts: bool = False  # the rows that reach it, so a later step may skip none


@dataclass(frozen=True, slots=True)
class Stream:
    program: ProgramBuilder
    source: Relation
    steps: tuple[Step, ...]
    forms: Mapping[Column, Form]
    stored: Mapping[Column, Reader]  # the columns that are the source's own, under any name
    most: int  # a bound on the number of rows
    estimate: float
    count: Count | None  # where a run leaves the number of rows
    drops: bool = False  # whether a source row may give none
    expands: bool = False  # or several
    depends_on_position: bool = False  # whether a step reads other rows by their distance from this one

    @classmethod
    def over(cls, program: ProgramBuilder, source: Relation, estimate: float) -> Stream:
        forms = {column: reader.form for column, reader in source.columns.items()}
        most = largest(source.size) if source.count is None else source.count.most
        return cls(program, source, (), forms, source.columns, most, min(estimate, most), source.count)

    @property
    def is_positional(self) -> bool:
        """Whether its rows are its source's, one for one."""
        return not self.drops and not self.expands

    def form(self, expression: Expression) -> Form:
        return form_of(self.program, expression, self.forms)

    def then(self, step: Step, forms: Mapping[Column, Form] | None = None) -> Stream:
        return replace(self, steps=(*self.steps, step), forms={**self.forms, **(forms or {})})

    def define(self, column: Column, form: Form, definition: Callable[[Row], Value]) -> Stream:
        return self.then(Step(lambda row: row.define(column, definition)), {column: form})

    def project(self, columns: Iterable[Column], expressions: Iterable[Expression]) -> Stream:
        named = {column: each for column, each in zip(columns, expressions, strict=True) if column != each}

        def step(row: Row) -> None:
            for column, expression in named.items():
                row.define(column, partial(Row.value, expression=expression))

        aliases = {c: self.stored[e] for c, e in named.items() if isinstance(e, Column) and e in self.stored}
        stream = self.then(
            Step(step, sift=step), {column: self.form(expression) for column, expression in named.items()}
        )
        return replace(stream, stored={**self.stored, **aliases})

    def name(self, expressions: Sequence[Expression]) -> tuple[Stream, list[Column]]:
        """Gives each expression a column."""
        columns = [each if isinstance(each, Column) else private_column(each) for each in expressions]
        return self.project(columns, expressions), columns

    def thinned(self, step: Step, estimate: float) -> Stream:
        """Adds a step that may drop rows."""
        share = estimate / max(self.estimate, 1e-9)
        return replace(self.then(replace(step, share=share)), estimate=estimate, drops=True)

    def can_sift(self, expression: Expression) -> bool:
        """Whether it only compares plain columns, so that it is cheap and safe for any row."""
        return not can_fail(expression) and all(
            part in self.stored and self.stored[part].is_plain
            if isinstance(part, Column)
            else isinstance(part, _SIFTABLE) or not columns_of(part)
            for part in walk(expression)
        )

    def filter(self, condition: Expression, estimate: float) -> Stream:
        def sift(row: Row) -> None:
            row.kernel.code.add(f"passing &= {row.value(condition, 'filter').is_true};")

        write = partial(Row.require, condition=condition, role="filter")
        if not self.can_sift(condition):
            return self.thinned(Step(write, settled=True), estimate)
        return self.thinned(Step(write, sift=sift, settled=True, skip=self._skipping(condition)), estimate)

    def _skipping(self, condition: Expression) -> Writer | None:
        mapped = {c: zone_map for c in columns_of(condition) if (zone_map := self.stored[c].zone_map)}
        bounds: dict[tuple[Column, bool], Column] = {}
        test = possible(condition, mapped, lambda *bound: bounds.setdefault(bound, private_column(bound[0])))
        if test is None:
            return None

        def skip(row: Row) -> None:
            kernel = row.kernel
            with kernel.code.block(f"if ({' && '.join(each.pointer(kernel) for each in mapped.values())})"):
                for (column, is_greatest), name in bounds.items():
                    row.define(name, partial(_bound, mapped[column], is_greatest))
                row.require(test, "zone_filter")

        return skip

    def starting_at(self, first: FirstRow) -> Stream:
        def write(form: str, row: Row) -> None:
            row.kernel.code.add(form.format(f"({row.index} >= (uint){row.kernel.word(first)})"))

        step = Step(partial(write, "if (!{}) continue;"), sift=partial(write, "passing &= {};"), settled=True)
        return self.thinned(step, self.estimate)

    def counted(self) -> Stream:
        counter = self.program.counter()

        def add(amount: str, row: Row) -> None:
            row.kernel.code.add(f"{row.kernel.tally(counter)} += {amount};")

        stream = self.then(Step(partial(add, "1"), sift=partial(add, "passing"), settled=True, counts=True))
        return replace(stream, count=Count(min(self.most, 2**62), counter))

    def at(self, kernel: Kernel, index: str, steps: Sequence[Step] | None = None) -> Row:
        """Writes the steps for the source row at `index`."""
        row = Row(kernel, index)
        row.read_from(self.source.columns, index)
        for step in self.steps if steps is None else steps:
            step.write(row)
            kernel.survival *= step.share
        return row

    def open(self) -> Row:
        """Starts the pipeline's kernel. The caller adds the sink and launches it."""
        kernel = Kernel(self.program, self.source.size, self.source.count, self.source.tiled)
        sifted = self._sieve()
        if sifted:
            with kernel.skipping() as first:
                for step in takewhile(lambda step: not step.counts, self.steps):
                    if step.skip:
                        step.skip(Row(kernel, first))
            with kernel.sifting():
                self.at(kernel, ROW, [Step(step.sift, step.share) for step in sifted if step.sift])
        unsettled = [Step(step.write) for step in sifted if not step.settled]
        return self.at(kernel, ROW, [*unsettled, *self.steps[len(sifted) :]])

    def _sieve(self) -> Sequence[Step]:
        """The first steps, if they can form a sieve that pays."""
        length, share = 0, 1.0
        for step in self.steps:
            if step.sift is None or (share < _FINEST_SIEVE and step.share < 1):
                break
            length, share = length + 1, share * min(step.share, 1)
            if step.ends_sieve:
                break
        coarsest = _COARSEST_GPU_SIEVE if self.program.on_gpu else _COARSEST_CPU_SIEVE
        is_large = largest(self.source.size) >= self.program.tuning.least_sifted_rows
        return self.steps[:length] if self.source.tiled and is_large and share <= coarsest else ()


def private_column(like: Expression) -> Column:
    return Column(next(_private_ids), like.type)
