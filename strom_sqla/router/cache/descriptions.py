"""What the database says of the results of one shape's statements."""

import re
from collections.abc import Hashable, Sequence

from strom_sqla.backends.results import Description
from strom_sqla.backends.session import StatementContext
from strom_sqla.errors import Declined
from strom_sqla.lru import LruCache
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.types import TIMESTAMP_NS, SqlType
from strom_sqla.router.request import Request
from strom_sqla.sql import Statement

_KEPT_DESCRIPTIONS = 64
_MAY_SHOW_A_LITERAL = re.compile(r"'|(?<!\w)\d")


class Descriptions:
    """With a plan, a description whose types are not the plan's is declined."""

    def __init__(self, plan: Node | None = None, shown_slots: Sequence[int] | None = None) -> None:
        self._plan, self._shown_slots = plan, shown_slots
        self.has_opaque_types = plan is not None and any(column.type.is_opaque for column in plan.outputs)
        self._of_all: Description | None = None
        self._by_literals: LruCache[Description] = LruCache(_KEPT_DESCRIPTIONS)  # where names show some

    def known(self, statement: Statement) -> Description | None:
        return self._of_all or self._by_literals.get(self._shown(statement))

    def get(self, context: StatementContext, statement: Statement, request: Request) -> Description:
        description = self.known(statement)
        if description is None:
            description = context.describe(request.sql, request.parameters)
            if self._plan:
                _compare_types(self._plan, description)
            if any(map(_MAY_SHOW_A_LITERAL.search, description.names)):
                self._by_literals.put(self._shown(statement), description)
            else:
                self._of_all = description
        return description

    def _shown(self, statement: Statement) -> Hashable:
        spellings, slots = statement.spellings, self._shown_slots
        return spellings if slots is None else tuple(map(spellings.__getitem__, slots))


def _compare_types(plan: Node, description: Description) -> None:
    types = [column.type for column in plan.outputs]
    if len(types) != len(description.types):
        raise Declined(f"The database gives the result {len(description.types)} columns, and the plan {len(types)}.")
    reasons = [
        f"The database gives result column {number} the type {theirs}, and the plan {ours}."
        for number, (ours, theirs) in enumerate(zip(types, description.types, strict=True), 1)
        if not _agree(ours, theirs)
    ]
    if reasons:
        raise Declined(*reasons)


def _agree(ours: SqlType, theirs: SqlType) -> bool:
    """Where one side leaves a numeric unconstrained, its scale belongs to each value and not to the type."""
    constrained = ours.precision is not None and theirs.precision is not None
    if constrained and (ours.precision, ours.scale) != (theirs.precision, theirs.scale):
        return False
    if ours.is_opaque:
        return theirs.is_opaque or theirs == TIMESTAMP_NS
    return (ours.kind, ours.bits, ours.unsigned, False) == (theirs.kind, theirs.bits, theirs.unsigned, theirs.is_opaque)
