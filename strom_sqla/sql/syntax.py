"""The syntax that the binder accepts. Names are folded, so that equal names are equal strings."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from enum import Enum
from typing import Any


@dataclass(frozen=True)
class Slot:
    index: int  # in the statement's literals


Tokens = tuple[str | Slot, ...]  # for SQL that only the database reads


@dataclass(frozen=True)
class Keyword:
    value: bool | None  # TRUE, FALSE or NULL


@dataclass(frozen=True)
class Name:
    parts: tuple[str, ...]


@dataclass(frozen=True)
class Star:
    qualifier: tuple[str, ...] = ()
    exclude: tuple[Name, ...] = ()
    replace: tuple[Item, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Columns:
    """The expression around it stands once for each column that it selects."""

    selector: Scalar  # a Star, a pattern or a list of names


@dataclass(frozen=True)
class Operation:
    """An operator, named by its symbol or by its keywords in lower case."""

    name: str
    arguments: tuple[Scalar, ...]


@dataclass(frozen=True)
class Row:
    items: tuple[Scalar, ...]


@dataclass(frozen=True)
class Array:
    items: tuple[Scalar, ...]


@dataclass(frozen=True)
class Function:
    name: str
    arguments: tuple[Scalar, ...]
    distinct: bool = False
    filter: Scalar | None = None
    within_group: tuple[Ordering, ...] = ()
    over: WindowSpec | None = None
    order: tuple[Ordering, ...] = ()  # among an aggregate's arguments
    ignores_nulls: bool = False
    qualifier: tuple[str, ...] = ()  # a schema, or the first argument of a chained call

    @property
    def is_plain(self) -> bool:
        """Whether it has none of the clauses of an aggregate or a window function."""
        return not (self.distinct or self.filter or self.within_group or self.over or self.order or self.ignores_nulls)


@dataclass(frozen=True)
class NamedArgument:
    name: str
    value: Scalar


@dataclass(frozen=True)
class Lambda:
    parameters: tuple[str, ...]
    body: Scalar


@dataclass(frozen=True)
class Subscript:
    operand: Scalar
    bounds: tuple[Scalar | None, ...]  # an index, or a slice's start, end and perhaps step


@dataclass(frozen=True)
class Text:
    """A quoted literal that the binder has written."""

    value: str


@dataclass(frozen=True)
class Member:
    operand: Scalar
    name: str


@dataclass(frozen=True)
class SessionValue:
    keyword: str  # such as CURRENT_USER


@dataclass(frozen=True)
class TypeName:
    parts: tuple[str, ...]
    modifiers: tuple[Slot, ...] = ()
    is_array: bool = False


@dataclass(frozen=True)
class Cast:
    operand: Scalar
    target: TypeName
    gives_null: bool = False  # where it fails: TRY_CAST


@dataclass(frozen=True)
class IntervalOf:
    amount: Scalar
    unit: str


@dataclass(frozen=True)
class Collate:
    operand: Scalar
    collation: str


@dataclass(frozen=True)
class Case:
    subject: Scalar | None
    branches: tuple[tuple[Scalar, Scalar], ...]
    otherwise: Scalar


@dataclass(frozen=True)
class Subquery:
    query: Query


@dataclass(frozen=True)
class Exists:
    query: Query


@dataclass(frozen=True)
class In:
    operand: Scalar
    items: Scalar  # a Row, a Subquery, an Array or a parameter


@dataclass(frozen=True)
class Quantified:
    operator: str
    operand: Scalar
    items: Scalar
    every: bool  # ALL, as against ANY


@dataclass(frozen=True)
class Unsupported:
    reason: str


Scalar = (
    Slot
    | Keyword
    | Name
    | Star
    | Columns
    | NamedArgument
    | Lambda
    | Subscript
    | Member
    | Text
    | SessionValue
    | Operation
    | Row
    | Array
    | Function
    | Cast
    | IntervalOf
    | Collate
    | Case
    | Subquery
    | Exists
    | In
    | Quantified
    | Unsupported
)


@dataclass(frozen=True)
class Item:
    value: Scalar
    alias: str | None = None
    shown: str = ""  # its name, where it has no alias


@dataclass(frozen=True)
class Ordering:
    value: Scalar
    descending: bool | None = None
    nulls_first: bool | None = None


@dataclass(frozen=True)
class FrameBound:
    direction: int  # -1 for PRECEDING, 0 for CURRENT ROW, 1 for FOLLOWING
    offset: Scalar | None = None  # None is UNBOUNDED


@dataclass(frozen=True)
class Frame:
    counts_rows: bool = False  # ROWS, as against RANGE
    start: FrameBound = FrameBound(-1)
    end: FrameBound = FrameBound(0)


@dataclass(frozen=True)
class WindowSpec:
    base: str | None = None
    partition: tuple[Scalar, ...] = ()
    order: tuple[Ordering, ...] = ()
    frame: Frame | None = None


@dataclass(frozen=True)
class Alias:
    name: str = ""
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableName:
    parts: tuple[str | Slot, ...]  # as written where names ignore case, since one may be a file's
    alias: Alias
    only: bool = False


@dataclass(frozen=True)
class TableFunction:
    name: str
    tokens: Tokens  # between its parentheses
    arguments: tuple[Scalar, ...]
    alias: Alias = Alias()
    with_ordinality: bool = False


@dataclass(frozen=True)
class Derived:
    query: Query
    alias: Alias
    lateral: bool = False


class Side(Enum):
    INNER = "INNER"
    LEFT = "LEFT"
    RIGHT = "RIGHT"
    FULL = "FULL"
    SEMI = "SEMI"
    ANTI = "ANTI"


@dataclass(frozen=True)
class Join:
    side: Side
    left: Source
    right: Source
    on: Scalar | None = None
    using: tuple[str, ...] = ()
    natural: bool = False
    as_of: bool = False


@dataclass(frozen=True)
class Pivot:
    source: Source
    aggregates: tuple[Item, ...]
    subject: Scalar
    values: tuple[Item, ...]
    group: tuple[Scalar, ...] | None  # None for all the columns that the rest does not read
    alias: Alias = Alias()


@dataclass(frozen=True)
class Unpivot:
    source: Source
    columns: tuple[tuple[Scalar, Slot | None], ...]  # each with its label, if that is not its name
    name_column: str = "name"
    value_column: str = "value"
    keeps_nulls: bool = False
    alias: Alias = Alias()


Source = TableName | TableFunction | Derived | Join | Pivot | Unpivot | Unsupported


@dataclass(frozen=True)
class Select:
    items: tuple[Item, ...]
    source: Source | None
    where: Scalar | None = None
    group: tuple[Scalar, ...] | None = None
    group_by_all: bool = False
    having: Scalar | None = None
    windows: tuple[tuple[str, WindowSpec], ...] = ()
    qualify: Scalar | None = None
    distinct: bool = False
    distinct_on: tuple[Scalar, ...] = ()


@dataclass(frozen=True)
class Values:
    rows: tuple[tuple[Scalar, ...], ...]


class SetOperator(Enum):
    UNION = "UNION"
    INTERSECT = "INTERSECT"
    EXCEPT = "EXCEPT"


@dataclass(frozen=True)
class SetOperation:
    operator: SetOperator
    keeps_duplicates: bool
    operands: tuple[Query, ...]  # more than two only in a UNION
    by_name: bool = False


@dataclass(frozen=True, eq=False)
class CommonTable:
    alias: Alias
    query: Query
    recursive: bool
    tokens: Tokens  # of its whole definition


@dataclass(frozen=True)
class Query:
    body: Select | Values | SetOperation | Query
    common_tables: tuple[CommonTable, ...] = ()
    order: tuple[Ordering, ...] = ()
    order_by_all: bool = False  # then the one Ordering gives the direction
    limit: Scalar | None = None
    offset: Scalar | None = None
    reasons: tuple[str, ...] = ()  # clauses that are not supported


def walk(node: object, enter_queries: bool = False) -> Iterator[object]:
    """Yields `node` and all syntax below it."""
    pending = [node]
    while pending:
        current = pending.pop()
        if isinstance(current, tuple):
            pending.extend(current)
        elif is_dataclass(current) and (enter_queries or not isinstance(current, Query)):
            yield current
            pending.extend(vars(current).values())


def unshown_slots(node: object) -> set[int]:
    """Those that no column's name can show: of a query's conditions, limits and outputs with an alias."""
    unshown: object = None
    below: tuple[object, ...] = ()
    match node:
        case Query():
            unshown, below = (node.limit, node.offset), (node.body, *node.common_tables)
        case Select():
            named = tuple(item for item in node.items if item.alias)
            unshown, below = (node.where, node.having, node.qualify, named), (node.source,)
        case Join():
            unshown, below = node.on, (node.left, node.right)
        case SetOperation():
            below = node.operands
        case Derived() | CommonTable():
            below = (node.query,)
    own = {part.index for part in walk(unshown, enter_queries=True) if isinstance(part, Slot)}
    return own.union(*map(unshown_slots, below))


def spelling(node: object, literal_class: Callable[[int], Hashable]) -> Hashable:
    """A value that is equal for expressions that are written alike, but for the values of their literals."""
    if isinstance(node, Slot):
        return literal_class(node.index)
    if isinstance(node, tuple) or is_dataclass(node):
        parts = node if isinstance(node, tuple) else vars(node).values()
        return type(node).__name__, *(spelling(part, literal_class) for part in parts)
    return node


def substituted(node: Any, old: Scalar, new: Scalar) -> Any:
    """`node` with `new` wherever the very object `old` stands."""
    if node is old:
        return new
    if isinstance(node, tuple):
        return tuple(substituted(part, old, new) for part in node)
    if is_dataclass(node) and not isinstance(node, type | Query):
        return replace(node, **{name: substituted(part, old, new) for name, part in vars(node).items()})
    return node
