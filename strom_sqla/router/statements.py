"""The process's statement cache: what binding made of each shape, and for how long that holds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from strom_sqla import sql
from strom_sqla.backends.session import Assumptions, Description, Session, Snapshot
from strom_sqla.errors import Declined, Unsupported
from strom_sqla.options import Mode
from strom_sqla.recent import Recent
from strom_sqla.router.link import Request, Unprepared
from strom_sqla.router.planned import Planned
from strom_sqla.router.user_tables import reads_user_tables

_KEPT_SHAPES = 2048
_KEPT_VARIANTS = 16  # of one shape: other databases, other settings, or literals that the plan depends on
_NO_PLAN = "It has no plan yet for these literals, names and settings, and mode auto does not wait for one."


class Checked(NamedTuple):
    """A plan that holds for the session as it is now."""

    planned: Planned
    description: Description
    snapshot: Snapshot


@dataclass(frozen=True, slots=True)
class _Variant:
    database: Hashable
    fits: Callable[[sql.Statement], bool]
    assumptions: Assumptions
    outcome: Planned | tuple[str, ...]  # or the reasons why there is no plan
    is_checkable: bool  # `assumptions` are all that the outcome rests on


@dataclass(slots=True)
class Shape:
    """All that is known of the statements that differ only in their literals."""

    reads_user_tables: bool
    _variants: tuple[_Variant, ...] = ()  # the newest first; replaced whole, so threads need no lock

    def check(self, session: Session, statement: sql.Statement, request: Request) -> Checked:
        """Finds the plan, binding the statement if none fits or the catalog has changed. Raises Declined."""
        database, unchecked = session.database, None
        for variant in self._variants:
            if variant.database != database or not variant.fits(statement):
                continue
            if not variant.is_checkable:
                unchecked = unchecked or variant
            elif snapshot := session.check(variant.assumptions, request.sql, request.parameters):
                planned = _planned(variant)
                return Checked(planned, planned.describe(session, request), snapshot)
            if request.waits:
                self._forget(variant)
        if request.waits:
            return self._bind(session, statement, request)
        if unchecked:  # A stale refusal costs speed, never an answer.
            _planned(unchecked)
        raise Unprepared(_NO_PLAN)

    def presume(
        self, session: Session, statement: sql.Statement, request: Request
    ) -> tuple[Checked, Callable[[], bool]] | None:
        """What `check` will probably find, and the question to the database that confirms it."""
        fitting = (v for v in self._variants if v.database == session.database and v.is_checkable and v.fits(statement))
        if (variant := next(fitting, None)) is None or isinstance(planned := variant.outcome, tuple):
            return None
        snapshot, description = session.presume(variant.assumptions), planned.descriptions.known(request)
        if snapshot is None or description is None:
            return None

        def confirm() -> bool:
            return session.check(variant.assumptions, request.sql, request.parameters) is snapshot

        return Checked(planned, description, snapshot), confirm

    def _bind(self, session: Session, statement: sql.Statement, request: Request) -> Checked:
        catalog = session.catalog()
        watched = _WatchedCatalog(catalog)
        fits: Callable[[sql.Statement], bool] = statement.__eq__

        def remember(outcome: Planned | tuple[str, ...], assumptions: Assumptions, is_checkable: bool) -> None:
            variant = _Variant(session.database, fits, assumptions, outcome, is_checkable)
            self._variants = (variant, *self._variants[: _KEPT_VARIANTS - 1])

        try:
            bound = sql.bind(statement, cast(sql.Catalog, watched), catalog.rules)
            fits, assumptions = bound.fits, catalog.assumptions()
            snapshot = session.check(assumptions, request.sql, request.parameters)
            if snapshot is None:
                raise Declined("The catalog changed while the statement was being planned.")
            planned = Planned(bound)
            description = planned.describe(session, request)
        except sql.Unbindable as declined:
            fits = declined.fits
            remember(declined.reasons, catalog.assumptions(), not watched.has_declined)
            raise
        except Declined as declined:
            remember(declined.reasons, catalog.assumptions(), False)
            raise Unsupported(*declined.reasons) from declined
        remember(planned, assumptions, True)
        return Checked(planned, description, snapshot)

    def _forget(self, variant: _Variant) -> None:
        self._variants = tuple(kept for kept in self._variants if kept is not variant)


class _WatchedCatalog:
    """Notes whether a name failed to resolve. No assumption says when such a name gains a meaning."""

    def __init__(self, catalog: sql.Catalog) -> None:
        self._catalog = catalog
        self.has_declined = False

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return getattr(self._catalog, method)(*arguments, **keywords)
            except Declined:
                self.has_declined = True
                raise

        return call


_shapes: Recent[Shape] = Recent(_KEPT_SHAPES)


def shape_of(statement: sql.Statement, request: Request) -> Shape:
    if statement.reasons:  # Such statements share one shape, whatever they read.
        return Shape(request.mode is not Mode.STRICT or reads_user_tables(request.sql))
    key = (request.link.style, statement.shape)
    return _shapes.get(key) or _shapes.put(key, Shape(reads_user_tables(request.sql)))


def _planned(variant: _Variant) -> Planned:
    if isinstance(variant.outcome, tuple):
        raise Unsupported(*variant.outcome)
    return variant.outcome
