"""Binds a FROM clause."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count

from strom_sqla.errors import Declined
from strom_sqla.plan import expressions as ex
from strom_sqla.plan.nodes import Filter, Join, JoinKind, Landmark, Node, SortKey, ValueAt
from strom_sqla.plan.types import INT8, Kind
from strom_sqla.sql import syntax
from strom_sqla.sql.binder.pivots import bind_pivot, bind_unpivot
from strom_sqla.sql.binder.rechecks import bind_filter
from strom_sqla.sql.binder.scalars import ScalarBinder
from strom_sqla.sql.binder.scope import Binder, Environment, Field, OuterScope, Relation, each, find_field, projected
from strom_sqla.sql.binder.unnesting import unnested
from strom_sqla.sql.binder.windows import SortedRows
from strom_sqla.sql.rules import Rules
from strom_sqla.sql.syntax import Side
from strom_sqla.sql.typing.operators import integer

_COUNTED = (Kind.INTEGER, Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
_MIRRORED = {
    ex.Comparator.EQUAL: ex.Comparator.EQUAL,
    ex.Comparator.NOT_DISTINCT: ex.Comparator.NOT_DISTINCT,
    ex.Comparator.LESS: ex.Comparator.GREATER,
    ex.Comparator.LESS_EQUAL: ex.Comparator.GREATER_EQUAL,
    ex.Comparator.GREATER: ex.Comparator.LESS,
    ex.Comparator.GREATER_EQUAL: ex.Comparator.LESS_EQUAL,
}


def bind_source(source: syntax.Source, environment: Environment) -> Relation:
    environment = replace(environment, is_result=False)
    return _source(source, environment, environment)


def renamed(relation: Relation, table: tuple[str, ...], columns: Sequence[str], rules: Rules) -> Relation:
    if len(columns) > len(relation.fields):
        raise Declined("An alias names more columns than there are.")
    fields = [
        Field(name, field.value, table, reasons=field.reasons)
        for name, field in zip(columns, relation.fields, strict=False)
    ]
    fields += [replace(field, table=table) for field in relation.fields[len(columns) :]]
    return Relation(relation.node, tuple(_numbered(fields) if rules.numbers_duplicate_names else fields))


def _numbered(fields: Iterable[Field]) -> Iterator[Field]:
    taken = set()
    for field in fields:
        names = chain([field.name], (f"{field.name}_{number}" for number in count(1)))
        taken.add(name := field.name and next(each for each in names if each not in taken))
        yield replace(field, name=name)


def _function_rows(relation: Relation, table: tuple[str, ...], columns: Sequence[str], rules: Rules) -> Relation:
    """DuckDB has other ways to tell these columns apart."""
    names = [*columns, *(field.name for field in relation.fields[len(columns) :])]
    if rules.numbers_duplicate_names and len(set(names)) < len(names):
        raise Declined("Two columns of a table function have one name.")
    return renamed(relation, table, columns, rules)


def _source(source: syntax.Source, environment: Environment, lateral: Environment) -> Relation:
    """`lateral` also sees the tables to the left."""
    binder = environment.binder
    rules = binder.operators.rules
    match source:
        case syntax.Unsupported(reason):
            raise Declined(reason)
        case syntax.Join():
            return _join(source, environment, lateral)
        case syntax.Derived(query, alias, is_lateral):
            relation = projected(
                binder.query(query, lateral if is_lateral or rules.implicit_lateral else environment), binder
            )
            return renamed(relation, (alias.name,), alias.columns, rules)
        case syntax.Pivot() | syntax.Unpivot():
            rows = bind_source(source.source, environment)
            relation = (
                bind_pivot(source, rows, environment)
                if isinstance(source, syntax.Pivot)
                else bind_unpivot(source, rows, environment)
            )
            return renamed(relation, (source.alias.name,), source.alias.columns, rules)
        case syntax.TableFunction() if any(isinstance(part, syntax.Name) for part in syntax.walk(source.arguments)):
            if source.name in rules.lists.unnesting and len(source.arguments) == 1:
                return _unnest(source, lateral)
    written = source.parts if isinstance(source, syntax.TableName) else (source.name,)
    table = (source.alias.name,) if source.alias.name else tuple(rules.fold(p) for p in written if isinstance(p, str))
    name = renamed if isinstance(source, syntax.TableName) else _function_rows
    return name(binder.table(source, environment), table, source.alias.columns, rules)


def _unnest(call: syntax.TableFunction, lateral: Environment) -> Relation:
    """The one column takes the table's alias as its name, where the function has not named it."""
    scalars, alias = ScalarBinder(lateral), call.alias
    scalars.require_builtin(call.name)
    relation = unnested(scalars, call.name, call.arguments[0])
    element, number = relation.fields
    is_old_duckdb = scalars.operators.rules.has_members and scalars.operators.rules.version < (2, 0)
    name = "value" if "elements" in call.name else call.name if is_old_duckdb else alias.name or call.name
    if name != alias.name and not alias.columns and "elements" in call.name and alias.name:
        raise Declined(f"{call.name} with an alias is supported only with a name for its column.")
    fields = (replace(element, name=name), *[number] * call.with_ordinality)
    return _function_rows(
        Relation(relation.node, fields), (alias.name or call.name,), alias.columns, scalars.operators.rules
    )


def _refuse_lateral(_: ex.Expression) -> ex.Expression:
    raise Declined("A lateral subquery on the right of a RIGHT, FULL or ASOF join is not supported.")


def _join(join: syntax.Join, environment: Environment, lateral: Environment) -> Relation:
    binder = environment.binder
    left = _source(join.left, environment, lateral)
    lift = _refuse_lateral if join.side in (Side.RIGHT, Side.FULL) or join.as_of else None
    right = _source(join.right, environment, replace(lateral, outer=OuterScope(left.fields, lateral.outer, lift)))
    using = join.using
    if join.natural:
        right_names = {field.name for field in right.fields if not field.needs_table}
        using = tuple(field.name for field in left.fields if not field.needs_table and field.name in right_names)
        if "" in using:
            raise Declined("NATURAL JOIN on columns without names is not supported.")
    fields, conditions = _using(left, right, using, join.side, binder)
    if join.on is not None:
        seen = lateral if binder.operators.rules.implicit_lateral else environment
        conditions += ex.conjuncts(bind_filter(ScalarBinder(seen, fields), join.on))
    for side, absent in ((Side.LEFT, right), (Side.RIGHT, left)):
        if join.side in (side, Side.FULL):
            binder.lineage.outer_joined(absent.node.outputs)
    right_node = right.node
    if join.as_of:
        if join.side not in (Side.INNER, Side.LEFT) or using:
            raise Declined("ASOF is supported only as an inner or left join with ON.")
        right_node, conditions = _as_of(right.node, conditions, binder)
    if join.side is Side.RIGHT:
        return Relation(Join(JoinKind.LEFT, right_node, left.node, tuple(conditions)), fields)
    node = Join(JoinKind[join.side.name], left.node, right_node, tuple(conditions))
    return Relation(node, left.fields if join.side in (Side.SEMI, Side.ANTI) else fields)


def _using(
    left: Relation, right: Relation, names: Sequence[str], side: Side, binder: Binder
) -> tuple[tuple[Field, ...], list[ex.Expression]]:
    operators = binder.operators
    columns_first = operators.rules.using_columns_first
    conditions = []
    merged: dict[int, Field] = {}  # by the id of the left field
    taken: set[int] = set()

    def merge(name: str) -> None:
        one, other = (find_field(relation.fields, (name,)) for relation in (left, right))
        if one is None or other is None:
            raise Declined(f"The USING column {name} is not on both sides.")
        values = [one.readable(), other.readable()]
        conditions.append(operators.compare(ex.Comparator.EQUAL, *values))
        value = values[side is Side.RIGHT]
        if side is Side.FULL or columns_first:
            values, common = operators.unify(values)
            value = ex.Coalesce(tuple(values), common) if side is Side.FULL else values[side is Side.RIGHT]
            # An inner join takes whichever side needs no conversion, and equal numerics may differ in scale.
            if side is Side.INNER and one.value.type != common == other.value.type:
                value = other.value
        merged[id(one)] = Field(name, value)
        taken.update((id(one), id(other)))

    each(merge, names)
    fields = list(merged.values()) if columns_first else []
    for field in (*left.fields, *right.fields):
        if id(field) in merged and not columns_first:
            fields.append(merged[id(field)])
        fields.append(replace(field, needs_table=True) if id(field) in taken else field)
    # A column that an earlier USING made has no table to be reached through.
    return tuple(field for field in fields if field.table or not field.needs_table), conditions


def _as_of(right: Node, conditions: list[ex.Expression], binder: Binder) -> tuple[Node, list[ex.Expression]]:
    """Each right row holds from its own time until the next one's, which makes this a range join."""
    own, anchor = set(right.outputs), binder.lineage.anchor
    oriented = []
    for condition in conditions:
        if isinstance(condition, ex.Comparison) and condition.comparator in _MIRRORED:
            mirrored = ex.Comparison(_MIRRORED[condition.comparator], condition.right, condition.left)
            for candidate in (condition, mirrored):
                probe, build = (set(map(anchor, ex.columns_of(side))) for side in (candidate.left, candidate.right))
                if probe and build and build <= own and not probe & own:
                    oriented.append(candidate)
    ranges = [c for c in oriented if _MIRRORED[c.comparator] is not c.comparator]
    if len(oriented) != len(conditions) or len(ranges) != 1:
        raise Declined("ASOF is supported only with equalities and one inequality between its two sides.")
    (reached,) = ranges
    descending = reached.comparator in (ex.Comparator.LESS, ex.Comparator.LESS_EQUAL)
    rows = SortedRows(binder, [c.right for c in oriented if c is not reached], [SortKey(reached.right, descending)])
    position = ex.Arithmetic(ex.Operator.ADD, rows.call(Landmark.ROW), integer(1), INT8)
    following = rows.call(ValueAt(reached.right, position), reached.right.type)
    opposite = {
        ex.Comparator.GREATER_EQUAL: ex.Comparator.LESS,
        ex.Comparator.GREATER: ex.Comparator.LESS_EQUAL,
        ex.Comparator.LESS_EQUAL: ex.Comparator.GREATER,
        ex.Comparator.LESS: ex.Comparator.GREATER_EQUAL,
    }[reached.comparator]
    not_passed = ex.Or((ex.IsNull(following), ex.Comparison(opposite, reached.left, following)))
    conditions = [*oriented, not_passed]
    if len(oriented) == 1 and reached.left.type == following.type and following.type.kind in _COUNTED:
        # The same, but for the last instant, and in a form by which the join can search.
        end = ex.Coalesce(
            (following, ex.Constant(following.type.limits()[not descending], following.type)), following.type
        )
        conditions.append(
            ex.Comparison(ex.Comparator.GREATER_EQUAL if descending else ex.Comparator.LESS_EQUAL, reached.left, end)
        )
    return rows.node(Filter(right, (ex.Not(ex.IsNull(reached.right)),))), conditions
