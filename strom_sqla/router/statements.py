"""The process's statement cache: what binding made of each shape, and for how long that holds."""

import re
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from strom_sqla import sql
from strom_sqla.backends.session import Assumptions, Description, Session, Snapshot
from strom_sqla.errors import Declined, Unsupported
from strom_sqla.options import Mode
from strom_sqla.router.link import Request
from strom_sqla.router.planned import Planned
from strom_sqla.router.recent import Recent
from strom_sqla.router.user_tables import reads_user_tables

SMALL_TABLE_ROWS = 100_000  # Below this, mode `auto` leaves a statement to the database.

_KEPT_SHAPES = 2048
_KEPT_VARIANTS = 16  # of one shape: other databases, other settings, or literals that the plan depends on
# Mode `auto` trusts a refusal for this many times as long as it took to reach, so looking again costs only noise.
TRUST_FACTOR = 1000
_CHANGES_CATALOG = re.compile(r"\s*(create|alter|drop|attach|detach|use|analyze|copy|refresh)\b", re.IGNORECASE)
_SMALL = f"Its tables have fewer than {SMALL_TABLE_ROWS:,} rows each, which mode auto leaves to the database."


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
    bound_at: float
    trusted_until: float


@dataclass(slots=True)
class Shape:
    """All that is known of the statements that differ only in their literals."""

    reads_user_tables: bool
    _variants: tuple[_Variant, ...] = ()  # the newest first; replaced whole, so threads need no lock

    def decline_as_before(self, database: Hashable, statement: sql.Statement) -> None:
        """For mode `auto`, at no round trip. A stale refusal costs speed, never an answer."""
        for variant in self._variants:
            if variant.database == database and variant.fits(statement):
                if _catalog_changed_at < variant.bound_at and time.monotonic() < variant.trusted_until:
                    _decline_if_unfit(variant.outcome, Mode.AUTO)
                return

    def check(self, session: Session, statement: sql.Statement, request: Request) -> Checked:
        """Finds the plan, binding the statement if none fits or the catalog has changed. Raises Declined."""
        database = session.database
        for variant in self._variants:
            if variant.database != database or not variant.fits(statement):
                continue
            is_checkable = variant.is_checkable and not _is_small(variant.outcome, request.mode)
            if is_checkable and (snapshot := session.check(variant.assumptions, request.sql, request.parameters)):
                planned = _decline_if_unfit(variant.outcome, request.mode)
                return Checked(planned, planned.describe(session, request), snapshot)
            self._forget(variant)
        return self._bind(session, statement, request)

    def _bind(self, session: Session, statement: sql.Statement, request: Request) -> Checked:
        started = time.monotonic()
        catalog = session.catalog()
        watched = _WatchedCatalog(catalog)
        fits: Callable[[sql.Statement], bool] = statement.__eq__

        def remember(outcome: Planned | tuple[str, ...], assumptions: Assumptions, is_checkable: bool) -> None:
            trusted_until = started + (time.monotonic() - started) * TRUST_FACTOR
            variant = _Variant(session.database, fits, assumptions, outcome, is_checkable, started, trusted_until)
            self._variants = (variant, *self._variants[: _KEPT_VARIANTS - 1])

        try:
            bound = sql.bind(statement, cast(sql.Catalog, watched), catalog.rules)
            fits, assumptions = bound.fits, catalog.assumptions()
            snapshot = session.check(assumptions, request.sql, request.parameters)
            if snapshot is None:
                raise Declined("The catalog changed while the statement was being planned.")
            planned = Planned(bound, max(map(session.estimate_rows, assumptions.tables), default=0))
            description = None if _is_small(planned, request.mode) else planned.describe(session, request)
        except sql.Unbindable as declined:
            fits = declined.fits
            remember(declined.reasons, catalog.assumptions(), not watched.has_declined)
            raise
        except Declined as declined:
            remember(declined.reasons, catalog.assumptions(), False)
            raise Unsupported(*declined.reasons) from declined
        remember(planned, assumptions, True)
        if description is None:
            raise Declined(_SMALL)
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
_catalog_changed_at = 0.0


def shape_of(statement: sql.Statement, request: Request) -> Shape:
    if statement.reasons:  # Such statements share one shape, whatever they read.
        return Shape(request.mode is not Mode.STRICT or reads_user_tables(request.sql))
    key = (request.link.style, statement.shape)
    return _shapes.get(key) or _shapes.put(key, Shape(reads_user_tables(request.sql)))


def notice(text: str) -> None:
    """Ends the trust in all refusals when a statement is likely to change what they rest on."""
    global _catalog_changed_at
    if _CHANGES_CATALOG.match(text):
        _catalog_changed_at = time.monotonic()


def _is_small(outcome: Planned | tuple[str, ...], mode: Mode) -> bool:
    return mode is Mode.AUTO and isinstance(outcome, Planned) and outcome.largest_table < SMALL_TABLE_ROWS


def _decline_if_unfit(outcome: Planned | tuple[str, ...], mode: Mode) -> Planned:
    if isinstance(outcome, tuple):
        raise Unsupported(*outcome)
    if _is_small(outcome, mode):
        raise Declined(_SMALL)
    return outcome
