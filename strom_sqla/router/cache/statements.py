"""The process's statement cache: what binding made of each shape, and the guard under which that holds."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from strom_sqla import sql
from strom_sqla.backends.assumptions import Assumptions
from strom_sqla.backends.session import StatementContext
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined, Unsupported
from strom_sqla.lru import LruCache
from strom_sqla.options import Mode
from strom_sqla.reasons import Cause, Reason
from strom_sqla.router.cache.prepared import PreparedStatement, SampleValues
from strom_sqla.router.request import Patience, Request, Unprepared
from strom_sqla.sql.text.literals import without_magnitudes
from strom_sqla.sql.text.statement import weight_of
from strom_sqla.sql.text.user_tables import reads_user_tables

_KEPT_SHAPES = 2048  # or fewer, with long lists of literals
_KEPT_VARIANTS = 16  # of one shape in one scope, for literals that the plan depends on
_KEPT_IN_ALL_SCOPES = 256
_KEPT_SAMPLES = 4
_NO_PLAN = "It has no plan yet for these literals, names and settings, and mode auto does not wait for one."


class Variant(NamedTuple):
    """All but the outcome are its guard."""

    database: Hashable
    scope: Hashable
    fits: Callable[[sql.Statement], bool]
    assumptions: Assumptions | None  # None for a refusal that no check can confirm
    outcome: PreparedStatement | tuple[Reason, ...]  # or the reasons why there is no plan

    def prepared(self) -> PreparedStatement:
        if isinstance(self.outcome, tuple):
            raise Unsupported(*self.outcome)
        return self.outcome


@dataclass(slots=True)
class Shape:
    """All that is known of the statements that differ only in their literals."""

    reads_user_tables: bool
    _samples: SampleValues = field(default_factory=partial(LruCache, _KEPT_SAMPLES))
    _variants: tuple[Variant, ...] = ()  # the newest first; replaced whole, so threads need no lock
    # Whose plan has failed on their values. What is bound for one of them serves all statements that it fits.
    _replanned: tuple[sql.Statement, ...] = ()

    def presume(self, context: StatementContext, statement: sql.Statement) -> tuple[PreparedStatement, Snapshot] | None:
        """Guesses what `prepare` will return, without asking the database."""
        for database, _, fits, assumptions, outcome in self._variants:
            if database == context.database and assumptions and fits(statement):
                if isinstance(outcome, PreparedStatement) and outcome.may_run_ahead:
                    snapshot = context.presume(assumptions)
                    return (outcome, snapshot) if snapshot else None
                break
        return None

    def prepare(
        self, context: StatementContext, statement: sql.Statement, request: Request
    ) -> tuple[PreparedStatement, Snapshot]:
        """Returns the plan whose guard holds, binding the statement if there is none, and what the statement sees."""
        unconfirmed = None
        if statement in self._replanned:
            if request.patience < Patience.PLAN:
                raise Unprepared(_NO_PLAN)
            self._replanned = tuple(each for each in self._replanned if each != statement)
            return self._bind(context, statement, request, prefers_database=True)
        for variant in self._fitting(context, statement):
            if variant.assumptions is None:
                unconfirmed = unconfirmed or variant
            elif snapshot := context.check(variant.assumptions, request.sql, request.parameters):
                return variant.prepared(), snapshot
            if request.patience >= Patience.PLAN and variant.scope == context.scope():
                self._variants = tuple(kept for kept in self._variants if kept is not variant)
        if request.patience >= Patience.PLAN:
            return self._bind(context, statement, request)
        if unconfirmed:  # A stale refusal costs speed, never an answer.
            unconfirmed.prepared()
        raise Unprepared(_NO_PLAN)

    def _fitting(self, context: StatementContext, statement: sql.Statement) -> Iterator[Variant]:
        """The session is asked for its scope only where the variants have several."""
        own = [each for each in self._variants if each.database == context.database]
        if any(each.scope != own[0].scope for each in own):
            scope = context.scope()
            own = [each for each in own if each.scope == scope]
        return (each for each in own if each.fits(statement))

    def _bind(
        self, context: StatementContext, statement: sql.Statement, request: Request, prefers_database: bool = False
    ) -> tuple[PreparedStatement, Snapshot]:
        catalog = context.catalog()
        variant = partial(Variant, context.database, context.scope())
        fits: Callable[[sql.Statement], bool] = statement.__eq__
        try:
            bound = sql.bind(statement, catalog, catalog.rules, None, prefers_database)
            fits, assumptions = bound.fits, catalog.assumptions()
            snapshot = context.check(assumptions, request.sql, request.parameters)
            if snapshot is None:
                raise Declined(Cause.CHANGED_MEANWHILE("The catalog changed while the statement was being planned."))
            prepared = PreparedStatement(bound, self._samples, self._replan)
            prepared.descriptions.get(context, statement, request)
        except sql.Unbindable as declined:
            asked = catalog.assumptions()
            self._keep(variant(declined.fits, None if asked.has_refusal else asked, declined.reasons))
            raise
        except Declined as declined:
            self._keep(variant(fits, None, declined.reasons))
            raise Unsupported(*declined.reasons) from declined
        self._keep(variant(fits, assumptions, prepared))
        return prepared, snapshot

    def _replan(self, statement: sql.Statement) -> None:
        self._replanned = (statement, *self._replanned[:_KEPT_VARIANTS])

    def _keep(self, variant: Variant) -> None:
        alike = [each for each in self._variants if each[:2] == variant[:2]]
        dropped = alike[-1] if len(alike) >= _KEPT_VARIANTS else None
        self._variants = (variant, *(each for each in self._variants[: _KEPT_IN_ALL_SCOPES - 1] if each is not dropped))


_shapes: LruCache[Shape] = LruCache(_KEPT_SHAPES)
_samples: LruCache[SampleValues] = LruCache(_KEPT_SHAPES)  # by the text around the literals


def shape_of(statement: sql.Statement, request: Request) -> Shape:
    if statement.reasons:  # Such statements share one shape, whatever they read.
        return Shape(request.options.mode is not Mode.STRICT or reads_user_tables(request.sql))
    key = (request.adapter.style, without_magnitudes(statement.shape))
    if (shape := _shapes.get(key)) is None:
        if (samples := _samples.get(statement.pieces)) is None:
            samples = _samples.put(statement.pieces, LruCache(_KEPT_SAMPLES), weight_of(statement))
        shape = _shapes.put(key, Shape(reads_user_tables(request.sql), samples), weight_of(statement))
    return shape
