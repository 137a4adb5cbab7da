"""A pipeline without its sink: a relation to scan, and the steps that each of its rows passes through."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as numbers_from

from strom_sqla.codegen.builder import ProgramBuilder, largest
from strom_sqla.codegen.forms import Form, Value
from strom_sqla.codegen.kernel import ROW, Kernel
from strom_sqla.codegen.lookups import look_up
from strom_sqla.codegen.program import Count
from strom_sqla.codegen.rechecks import rechecked
from strom_sqla.codegen.relations import Reader, Relation
from strom_sqla.codegen.scalars import call_function, form_of
from strom_sqla.plan.expressions import Column, Expression, Rechecked, columns_of

_private_ids = numbers_from(-1, -1)  # the plan's own are not negative


class Row:
    """The columns of the current row. Each is loaded or computed where it is first needed, and only once."""

    def __init__(self, kernel: Kernel, index: str) -> None:
        self.kernel = kernel
        self.index = index
        self._definitions: dict[Column, Callable[[Row], Value]] = {}
        self._values: dict[Expression, Value] = {}

    def define(self, column: Column, definition: Callable[[Row], Value]) -> None:
        self._definitions[column] = definition

    def read_from(self, readers: Mapping[Column, Reader], index: str) -> None:
        for column, reader in readers.items():
            self.define(column, partial(_read, reader, index))

    def nested(self) -> Row:
        """This row inside a block that will close, so that what is computed there is forgotten."""
        row = Row(self.kernel, self.index)
        row._definitions, row._values = dict(self._definitions), dict(self._values)
        return row

    def value(self, expression: Expression, role: str = "expression") -> Value:
        if expression not in self._values:
            if isinstance(expression, Column):
                value = self._definitions[expression](self)
            elif isinstance(expression, Rechecked):
                value = rechecked(self, expression, role)
            else:
                columns = {column: self.value(column) for column in columns_of(expression)}
                lookup = partial(look_up, largest(self.kernel.size) * self.kernel.survival)
                value = call_function(self.kernel, role, expression, columns, lookup)
            self._values[expression] = value
        return self._values[expression]

    def require(self, condition: Expression, role: str) -> None:
        self.kernel.code.add(f"if (!{self.value(condition, role).is_true}) continue;")


def _read(reader: Reader, index: str, row: Row) -> Value:
    return reader.read(row.kernel, index)


Step = Callable[[Row], None]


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
        return self.then(lambda row: row.define(column, definition), {column: form})

    def project(self, columns: Iterable[Column], expressions: Iterable[Expression]) -> Stream:
        named = {column: each for column, each in zip(columns, expressions, strict=True) if column != each}

        def step(row: Row) -> None:
            for column, expression in named.items():
                row.define(column, partial(Row.value, expression=expression))

        aliases = {c: self.stored[e] for c, e in named.items() if isinstance(e, Column) and e in self.stored}
        stream = self.then(step, {column: self.form(expression) for column, expression in named.items()})
        return replace(stream, stored={**self.stored, **aliases})

    def name(self, expressions: Sequence[Expression]) -> tuple[Stream, list[Column]]:
        """Gives each expression a column."""
        columns = [each if isinstance(each, Column) else private_column(each) for each in expressions]
        return self.project(columns, expressions), columns

    def thinned(self, step: Step, estimate: float) -> Stream:
        """Adds a step that may drop rows."""
        share = estimate / max(self.estimate, 1e-9)

        def thin(row: Row) -> None:
            step(row)
            row.kernel.survival *= share

        return replace(self.then(thin), estimate=estimate, drops=True)

    def filter(self, condition: Expression, estimate: float) -> Stream:
        return self.thinned(lambda row: row.require(condition, "filter"), estimate)

    def counted(self) -> Stream:
        counter = self.program.counter()
        stream = self.then(lambda row: row.kernel.code.add(f"{row.kernel.tally(counter)}++;"))
        return replace(stream, count=Count(min(self.most, 2**62), counter))

    def at(self, kernel: Kernel, index: str) -> Row:
        """Writes the steps for the source row at `index`."""
        row = Row(kernel, index)
        row.read_from(self.source.columns, index)
        for step in self.steps:
            step(row)
        return row

    def open(self) -> Row:
        """Starts the pipeline's kernel. The caller adds the sink and launches it."""
        return self.at(Kernel(self.program, self.source.size, self.source.count, self.source.tiled), ROW)


def private_column(like: Expression) -> Column:
    return Column(next(_private_ids), like.type)
