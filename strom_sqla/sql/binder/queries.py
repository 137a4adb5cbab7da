"""Binds queries, and the tables, views and common table expressions that they name."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from decimal import Decimal
from functools import partial

from strom_sqla.errors import Declined
from strom_sqla.plan.catalog import Formula, Table, View
from strom_sqla.plan.expressions import Column, Expression, columns_of
from strom_sqla.plan.nodes import Scan, Shared
from strom_sqla.plan.types import INT8, TIMESTAMP_NS, SqlType
from strom_sqla.sql import syntax
from strom_sqla.sql.binder import inputs, ordering
from strom_sqla.sql.binder.joins import renamed
from strom_sqla.sql.binder.lineage import Lineage
from strom_sqla.sql.binder.scalars import ScalarBinder
from strom_sqla.sql.binder.scope import Environment, Field, Relation, all_steps, projected, with_columns
from strom_sqla.sql.binder.selects import bind_select
from strom_sqla.sql.binder.set_operations import bind_set_operation, bind_values
from strom_sqla.sql.catalog import Catalog
from strom_sqla.sql.parser import parse
from strom_sqla.sql.printing import identifier
from strom_sqla.sql.row_conditions import Rechecks
from strom_sqla.sql.text.lexer import WORD
from strom_sqla.sql.text.limits import MAX_QUERIES
from strom_sqla.sql.text.literals import Form, ParameterStyle
from strom_sqla.sql.text.statement import Statement, read_statement
from strom_sqla.sql.text.user_tables import FILE_FUNCTION
from strom_sqla.sql.typing.operators import Operators


class QueryBinder:
    """The `Binder` of sql/binder/scope.py. Views and common tables become Shared, but for those in `inlined`."""

    def __init__(
        self,
        statement: Statement,
        catalog: Catalog,
        operators: Operators,
        inlined: Collection[Hashable] = (),
        rechecks: Rechecks | None = None,
        prefers_database: bool = False,
    ) -> None:
        self.lineage = Lineage(self.column)
        self.prefers_database = prefers_database
        self.has_alternative = self.reads_beside = self.reads_tables = False
        self._texts = [*statement.pieces]
        self._defined_names: set[str] = set()
        self.rechecks = rechecks
        self.catalog = catalog
        self.operators = operators
        self.uses: Counter[Hashable] = Counter()  # of each Shared view or common table
        self._inlined = inlined
        self._next_id = 0
        self._oldest_read = 0  # the least id among the outer columns read
        self._queries = 0
        self._views: dict[View, Callable[[], Relation]] = {}
        self._open_views: list[View] = []

    def column(self, sql_type: SqlType, name: str = "") -> Column:
        self._next_id += 1
        return Column(self._next_id, sql_type, name)

    def spellings(self, name: str) -> set[str]:
        words = {word["word"] or word["quoted"] or "" for text in self._texts for word in WORD.finditer(text)}
        return {word for word in words | self._defined_names if self.operators.rules.fold(word) == name}

    def note_outer_read(self, value: Expression) -> None:
        self._oldest_read = min([self._oldest_read, *(column.id for column in columns_of(value))])

    def query(self, query: syntax.Query, environment: Environment) -> Relation:
        self._queries += 1
        if self._queries > MAX_QUERIES:
            raise Declined(f"The statement, with its views, has more than {MAX_QUERIES} queries.")
        environment = self.with_common_tables(query.common_tables, environment)
        relations: list[Relation] = []
        counts: list[int | None] = []

        def refuse() -> None:
            if query.reasons:
                raise Declined(*query.reasons)

        all_steps(
            refuse,
            lambda: relations.append(self._ordered_body(query, environment)),
            lambda: counts.extend(ordering.row_counts(query, environment)),
        )
        return ordering.limited(relations[0], *counts)

    def _ordered_body(self, query: syntax.Query, environment: Environment) -> Relation:
        match query.body:
            case syntax.Select() as select:
                return bind_select(select, query, environment)
            case _ if environment.is_result:
                return self._ordered_body(query, replace(environment, is_result=False))
            case syntax.Query() as inner if query.order and not (inner.order or inner.limit or inner.offset):
                return self.query(replace(inner, order=query.order, order_by_all=query.order_by_all), environment)
            case syntax.Query() as inner:
                relation = self.query(inner, environment)
            case syntax.Values() as values:
                relation = bind_values(values, environment)
            case operation:
                relation = bind_set_operation(operation, environment)
        bind_key = ordering.output_or(ScalarBinder(environment, relation.fields).bind, relation.fields, environment)
        keys = ordering.sort_keys(query, relation.fields, bind_key, self.operators.rules)
        return ordering.ordered(relation, keys, self)

    def with_common_tables(self, tables: tuple[syntax.CommonTable, ...], environment: Environment) -> Environment:
        def refuse() -> Relation:
            raise Declined("A common table that reads a later one is not supported.")

        def recursive(table: syntax.CommonTable) -> Relation:
            return self._scan(inputs.recursive_input(table, tables, environment))

        known = dict(environment.common_tables)
        known |= {table.alias.name: refuse for table in tables if table.recursive}
        for table in tables:
            seen = replace(environment, common_tables=dict(known), is_result=False)
            if inputs.is_recursive(table, environment):
                known[table.alias.name] = partial(recursive, table)
            else:
                known[table.alias.name] = self._reusable(table, table.query, table.alias.columns, seen)
        return replace(environment, common_tables=known)

    def _reusable(
        self, key: Hashable, query: syntax.Query, names: tuple[str, ...], environment: Environment
    ) -> Callable[[], Relation]:
        shared: list[Relation] = []

        def use() -> Relation:
            if not shared:
                first_id = self._next_id + 1
                outside, self._oldest_read = self._oldest_read, first_id
                relation = renamed(projected(self.query(query, environment), self), (), names, self.operators.rules)
                is_correlated = self._oldest_read < first_id
                self._oldest_read = min(outside, self._oldest_read)
                if is_correlated or key in self._inlined:
                    return relation
                shared.append(relation)
            self.uses[key] += 1
            plan = shared[0].node
            outputs = tuple(self.column(column.type, column.name) for column in plan.outputs)
            self.lineage.passed_on(node := Shared(plan.outputs[0].id, plan, outputs))
            return with_columns(shared[0], node)

        return use

    def select_from(self, select: syntax.Select, source: Relation, environment: Environment) -> Relation:
        return bind_select(select, syntax.Query(select), environment, source)

    def table(self, source: syntax.TableName | syntax.TableFunction, environment: Environment) -> Relation:
        fold = self.operators.rules.fold
        if isinstance(source, syntax.TableFunction):
            if not FILE_FUNCTION.fullmatch(source.name) or source.with_ordinality:
                return self._scan(inputs.function_input(source, environment))
            self.reads_tables = True
            arguments = " ".join(_token_text(token, environment) for token in source.tokens)
            return self._scan(self.catalog.file(f"{source.name}({arguments})"))
        name = tuple(part if isinstance(part, str) else str(environment.pinned(part)) for part in source.parts)
        if len(name) == 1 and fold(name[0]) in environment.common_tables:
            return environment.common_tables[fold(name[0])]()
        found, self.reads_tables = self.catalog.relation(name, source.only), True
        return self._scan(found) if isinstance(found, Table) else self._view(found)

    def _scan(self, table: Table) -> Relation:
        fold = self.operators.rules.fold
        columns = tuple(self.column(column.type, column.name) for column in table.columns)
        fields = tuple(Field(fold(column.name), column) for column in columns)
        scan = Scan(table, columns, tuple(range(len(columns))))
        self._defined_names.update(column.name for column in table.columns)
        if table.is_input:
            return Relation(scan, fields)
        self.lineage.scanned(scan)
        fields = tuple(map(self._with_nanoseconds, fields))
        return Relation(
            self.rechecks.identified(scan, self.column(INT8, "identity")) if self.rechecks else scan, fields
        )

    def _with_nanoseconds(self, field: Field) -> Field:
        """Where microseconds have proved too coarse for a column, it is carried as its text."""
        if field.value.type != TIMESTAMP_NS or (trace := self.lineage.trace(field.value)) is None:
            return field
        self.has_alternative = True
        if not self.prefers_database or not isinstance(trace.key, int):
            return field
        name = trace.table.columns[trace.key].name
        key = self.catalog.computed(trace.table, Formula(f"source.{identifier(name)}", (trace.key,), name))
        return replace(field, value=self.lineage.add(trace.table, trace.path, key)) if key else field

    def _view(self, view: View) -> Relation:
        rules = self.operators.rules
        if view in self._open_views:
            raise Declined(f"The view {view.name} reads itself.")
        if view not in self._views:
            statement = read_statement(view.sql, None, ParameterStyle.NATIVE)
            environment = Environment(self, statement.literals, in_view=True)
            self._texts += statement.pieces
            self._defined_names.update(view.column_names)
            names = tuple(map(rules.fold, view.column_names))
            self._views[view] = self._reusable(view, parse(statement, rules), names, environment)
        self._open_views.append(view)
        try:
            return self._views[view]()
        finally:
            self._open_views.pop()


def _token_text(token: str | syntax.Slot, environment: Environment) -> str:
    if isinstance(token, str):
        return token
    value = environment.pinned(token)
    if isinstance(value, str) and environment.literals[token.index].form is not Form.UNREADABLE:
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, int | Decimal):
        return str(value)
    raise Declined("A table function's argument is neither a string nor a number.")
