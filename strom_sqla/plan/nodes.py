"""Relational operators. A node's `outputs` are the columns that its parent may read.

Only Sort fixes an order of rows, and only Project and Limit keep one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from strom_sqla.plan.catalog import ColumnKey, Table, in_table_order
from strom_sqla.plan.expressions import Column, Expression


@dataclass(frozen=True, slots=True)
class Scan:
    table: Table
    outputs: tuple[Column, ...]
    positions: tuple[ColumnKey, ...]  # of each output in `table.columns`


@dataclass(frozen=True, slots=True)
class Series:
    """The numbers 0 to `count` - 1. A SELECT without FROM, VALUES and grouping sets are built on it."""

    count: int
    column: Column

    @property
    def outputs(self) -> tuple[Column, ...]:
        return (self.column,)


@dataclass(frozen=True, slots=True)
class Filter:
    input: Node
    conditions: tuple[Expression, ...]  # a row stops at the first that is not true

    @property
    def outputs(self) -> tuple[Column, ...]:
        return self.input.outputs


@dataclass(frozen=True, slots=True)
class Project:
    """Gives only `outputs`. To pass a column through, name it as its own expression."""

    input: Node
    outputs: tuple[Column, ...]
    expressions: tuple[Expression, ...]


class JoinKind(Enum):
    INNER = "inner"
    LEFT = "left"
    SINGLE = "single"  # LEFT, where a second match is an error
    SEMI = "semi"
    ANTI = "anti"
    MARK = "mark"  # every left row, with `mark` saying whether it has a match (never NULL)
    FULL = "full"  # no optimized plan has it

    @property
    def only_tests(self) -> bool:
        """Whether all that counts of the right side is that a row has a match there."""
        return self in (JoinKind.SEMI, JoinKind.ANTI, JoinKind.MARK)

    @property
    def needs_match(self) -> bool:
        """Whether it drops the left rows that have none."""
        return self in (JoinKind.INNER, JoinKind.SEMI)


@dataclass(frozen=True, slots=True)
class Join:
    """In an optimized plan `right` is the build side and `left` probes it. Before that, `right` may read `left`."""

    kind: JoinKind
    left: Node
    right: Node
    conditions: tuple[Expression, ...]
    mark: Column | None = None

    @property
    def outputs(self) -> tuple[Column, ...]:
        if self.mark is not None:
            return *self.left.outputs, self.mark
        if self.kind in (JoinKind.SEMI, JoinKind.ANTI):
            return self.left.outputs
        return self.left.outputs + self.right.outputs


class Reduction(Enum):
    """The binder builds every other aggregate (averages, variances, bool_and) from these. All skip NULLs."""

    COUNT = "count"  # of rows, where there is no argument
    SUM = "sum"  # a numeric sum has the largest scale among its terms
    MIN = "min"
    MAX = "max"
    ANY = "any"  # of an argument that is the same in all rows of the group
    BIT_AND = "bit_and"
    BIT_OR = "bit_or"
    BIT_XOR = "bit_xor"
    # No optimized plan has the rest.
    CO_MOMENT = "co_moment"  # the sum of (x - mean x) * (y - mean y) over two float8 arguments that are NULL together
    # Arguments: x and a float8 fraction f that reads no column. Of the n values in order, counted from 0, these give
    # the ones at floor(f * (n - 1)), ceil(f * (n - 1)) and max(ceil(f * n) - 1, 0).
    PERCENTILE_BELOW = "percentile_below"
    PERCENTILE_ABOVE = "percentile_above"
    PERCENTILE_DISCRETE = "percentile_discrete"
    # Only the arguments of later calls read these, which so see in each row a value of its whole group.
    GROUP_MIN = "group_min"
    GROUP_MAX = "group_max"
    GROUP_COUNT = "group_count"  # of the group's rows that have this row's value


OVER_GROUP = {
    Reduction.GROUP_MIN: Reduction.MIN,
    Reduction.GROUP_MAX: Reduction.MAX,
    Reduction.GROUP_COUNT: Reduction.COUNT,
}


@dataclass(frozen=True, slots=True)
class AggregateCall:
    output: Column
    reduction: Reduction
    arguments: tuple[Expression, ...]  # FILTER is a CASE around them
    distinct: bool = False


@dataclass(frozen=True, slots=True)
class Aggregate:
    """Without keys it gives one row, even from none. Without calls it is DISTINCT."""

    input: Node
    key_outputs: tuple[Column, ...]
    keys: tuple[Expression, ...]
    calls: tuple[AggregateCall, ...]

    @property
    def outputs(self) -> tuple[Column, ...]:
        return self.key_outputs + tuple(call.output for call in self.calls)


@dataclass(frozen=True, slots=True)
class GroupingSets:
    """`aggregate` once for each set of positions in its keys, with the other keys NULL. No optimized plan has it."""

    aggregate: Aggregate
    sets: tuple[tuple[int, ...], ...]
    set_number: Column  # the position in `sets`

    @property
    def outputs(self) -> tuple[Column, ...]:
        return *self.aggregate.outputs, self.set_number


@dataclass(frozen=True, slots=True)
class SortKey:
    expression: Expression
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, slots=True)
class Sort:
    input: Node
    keys: tuple[SortKey, ...]

    @property
    def outputs(self) -> tuple[Column, ...]:
        return self.input.outputs


@dataclass(frozen=True, slots=True)
class Limit:
    input: Node
    count: int | None
    offset: int = 0

    @property
    def outputs(self) -> tuple[Column, ...]:
        return self.input.outputs


class Landmark(Enum):
    """A position in a window's sorted rows, as an int8 that is never NULL. An end is one past the last row."""

    ROW = "row"
    PARTITION_START = "partition_start"
    PARTITION_END = "partition_end"
    PEERS_START = "peers_start"
    PEERS_END = "peers_end"
    PEER_GROUP = "peer_group"  # not a position: the dense rank in the partition, from 1


@dataclass(frozen=True, slots=True)
class RangeBound:
    """The position of the partition's first row whose one sort key does not come before `value`.

    With `after`, of the first that comes after it. NULL stands where the sort key puts it.
    """

    value: Expression
    after: bool


@dataclass(frozen=True, slots=True)
class ValueAt:
    """`argument` in the row at `position`. NULL where the position is NULL or outside the partition."""

    argument: Expression
    position: Expression


@dataclass(frozen=True, slots=True)
class FrameReduction:
    """A reduction over the partition's rows from position `start` up to, and without, `end`."""

    reduction: Reduction
    arguments: tuple[Expression, ...]
    start: Expression
    end: Expression


@dataclass(frozen=True, slots=True)
class WindowCall:
    """The binder builds SQL's window functions from these. Values and positions may read earlier calls' outputs."""

    output: Column
    function: Landmark | RangeBound | ValueAt | FrameReduction


@dataclass(frozen=True, slots=True)
class Window:
    input: Node
    partition: tuple[Expression, ...]
    order: tuple[SortKey, ...]
    calls: tuple[WindowCall, ...]

    @property
    def outputs(self) -> tuple[Column, ...]:
        return self.input.outputs + tuple(call.output for call in self.calls)


@dataclass(frozen=True, slots=True)
class UnionAll:
    """Matches columns by position. The binder builds the other set operations from this, Aggregate and Window."""

    inputs: tuple[Node, ...]
    outputs: tuple[Column, ...]


@dataclass(frozen=True, slots=True)
class Shared:
    """One use of a plan that is computed once for all the Shared nodes with this key. They all hold the same input."""

    key: int
    input: Node
    outputs: tuple[Column, ...]  # this use's own columns, matched to the input's by position


Node = Scan | Series | Filter | Project | Join | Aggregate | GroupingSets | Sort | Limit | Window | UnionAll | Shared


def inputs(node: Node) -> tuple[Node, ...]:
    match node:
        case Scan() | Series():
            return ()
        case Join():
            return node.left, node.right
        case UnionAll():
            return node.inputs
        case GroupingSets():
            return (node.aggregate.input,)
        case _:
            return (node.input,)


def descendants(node: Node) -> Iterator[Node]:
    """Yields `node` and all below it, parents first. It does not enter subqueries inside expressions."""
    yield node
    for child in inputs(node):
        yield from descendants(child)


def scanned_columns(plan: Node) -> dict[Table, tuple[ColumnKey, ...]]:
    positions: dict[Table, set[ColumnKey]] = {}
    for node in descendants(plan):
        if isinstance(node, Scan):
            positions.setdefault(node.table, set()).update(node.positions)
    return {table: tuple(in_table_order(used)) for table, used in positions.items()}
