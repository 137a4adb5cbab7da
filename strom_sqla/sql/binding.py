"""A statement's plan, and which other statements of its shape the plan serves."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from itertools import filterfalse

from strom_sqla.errors import Declined, Unsupported
from strom_sqla.plan.nodes import Node, Scan
from strom_sqla.plan.trees import all_nodes
from strom_sqla.plan.types import Datum
from strom_sqla.reasons import Reason
from strom_sqla.sql import syntax
from strom_sqla.sql.binder.joins import bind_source
from strom_sqla.sql.binder.queries import QueryBinder
from strom_sqla.sql.binder.scope import Environment, Field, each, projected
from strom_sqla.sql.catalog import Catalog
from strom_sqla.sql.parser import parse
from strom_sqla.sql.row_conditions import OddColumns, Rechecks, RowCondition
from strom_sqla.sql.rules import Rules
from strom_sqla.sql.text.statement import Statement
from strom_sqla.sql.typing.magnitudes import settle_magnitudes
from strom_sqla.sql.typing.operators import Operators
from strom_sqla.sql.typing.parameters import Parameters, Recipe, Session


@dataclass(frozen=True, eq=False)
class BoundStatement:
    plan: Node  # its outputs are the result's columns
    _recipe: Recipe
    shown_slots: tuple[int, ...]  # of the literals that the names of the result's columns may show
    row_conditions: tuple[RowCondition, ...]  # by Rechecked.number
    intervals_compare_by_length: bool
    prefers_database: bool
    has_alternative: bool  # With `prefers_database`, it has a plan that may serve values which this one cannot.
    reads_beside: bool  # What the database evaluates for each execution may read tables.

    def fits(self, statement: Statement) -> bool:
        """Whether a statement of the same shape has this plan."""
        return self._recipe.fits(statement.literals)

    @property
    def parameter_kinds(self) -> Hashable:
        """Equal for two statements only if the values of one are valid values for the other, but for their size."""
        return tuple((step.type.kind, step.type.scale) for step in self._recipe.steps)

    @property
    def asks_database(self) -> bool:
        return bool(self._recipe.asked)

    def values(self, statement: Statement, session: Session) -> tuple[Datum, ...]:
        """By Parameter.index. Raises Declined for a literal that is not valid. `session` is asked only if needed."""
        return self._recipe.values(statement.literals, session)


class Unbindable(Unsupported):
    def __init__(self, reasons: tuple[str, ...], recipe: Recipe) -> None:
        super().__init__(*reasons)
        self._recipe = recipe

    def fits(self, statement: Statement) -> bool:
        """Whether a statement of the same shape is declined for the same reasons."""
        return self._recipe.fits(statement.literals)


def bind(
    statement: Statement, catalog: Catalog, rules: Rules, odd: OddColumns | None = None, prefers_database: bool = False
) -> BoundStatement:
    """Raises Unbindable. It does not prove the statement valid: only the database can.

    With `odd`, a scan's conditions that read those columns, or that compute, are marked for rechecks.
    With `prefers_database`, computed columns replace the kernels and lookup tables that may not serve all values.
    """
    parameters = Parameters(statement.literals)

    def binder_for(inlined: Collection[Hashable]) -> QueryBinder:
        rechecks = None if odd is None else Rechecks(odd)
        return QueryBinder(
            statement, catalog, Operators(rules, parameters, catalog), inlined, rechecks, prefers_database
        )

    try:
        query = parse(statement, rules)
        if rules.obstacles:
            raise Declined(*rules.obstacles)
        if replaced := next(filterfalse(catalog.is_builtin, rules.implied_functions), None):
            raise Declined(f"{replaced} may be a user's own function or operator, and SQL's own syntax calls it.")
        # Only binding shows how often a view or common table is used. Those used once are then bound in place.
        plan = _plan(query, statement, binder := binder_for(()))
        if used_once := {key for key, uses in binder.uses.items() if uses == 1}:
            parameters = Parameters(statement.literals)
            plan = _plan(query, statement, binder := binder_for(used_once))
        plan = settle_magnitudes(plan, parameters)
        shown = tuple(sorted(set(range(len(statement.literals))) - syntax.unshown_slots(query)))
        conditions = tuple(binder.rechecks.conditions if binder.rechecks else ())
        facts = prefers_database, binder.has_alternative and not prefers_database, binder.reads_beside
        return BoundStatement(plan, parameters.recipe, shown, conditions, rules.intervals_compare_by_length, *facts)
    except Declined as declined:
        reasons = declined.reasons
    except RecursionError:
        reasons = (Reason("The statement is nested too deeply."),)
    raise Unbindable(reasons, parameters.recipe)


def source_fields(statement: Statement, catalog: Catalog, rules: Rules) -> tuple[Field, ...]:
    """The columns that the FROM of a single SELECT offers. Raises Declined."""
    query = parse(statement, rules)
    if not isinstance(query.body, syntax.Select) or query.body.source is None:
        raise Declined("The statement has no FROM.")
    binder = QueryBinder(statement, catalog, Operators(rules, Parameters(statement.literals), catalog))
    environment = binder.with_common_tables(query.common_tables, Environment(binder, statement.literals))
    try:
        return bind_source(query.body.source, environment).fields
    except RecursionError:
        raise Declined("The statement is nested too deeply.") from None


def _plan(query: syntax.Query, statement: Statement, binder: QueryBinder) -> Node:
    relation = binder.query(query, Environment(binder, statement.literals, is_result=True))
    if not each(Field.carried, relation.fields):
        raise Declined("A SELECT without outputs is not supported.")
    plan = binder.lineage.completed(projected(relation, binder).node)
    if not binder.reads_tables and any(isinstance(node, Scan) for node in all_nodes(plan)):
        raise Declined("It reads only table functions and recursive common tables, which the database runs.")
    return plan
