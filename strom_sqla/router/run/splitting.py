"""The route `split`: the device runs a part of a statement as one of its own, and the database runs the rest."""

import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from strom_sqla import sql
from strom_sqla.backends.assumptions import Assumptions
from strom_sqla.backends.results import ColumnType, Description, Parameters, Query
from strom_sqla.backends.session import StatementContext
from strom_sqla.backends.snapshot import Snapshot
from strom_sqla.errors import Declined, Unsupported
from strom_sqla.execution import Result
from strom_sqla.lru import LruCache
from strom_sqla.options import Mode
from strom_sqla.reasons import Reason
from strom_sqla.router.cache.descriptions import Descriptions
from strom_sqla.router.cache.prepared import Versions
from strom_sqla.router.reporting.report import Report
from strom_sqla.router.request import Patience, Request, Rows, Unprepared
from strom_sqla.sql.splitting import MOST_ROWS, Split, Template, splits
from strom_sqla.sql.text.statement import weight_of

Stage = TypeVar("Stage")

_KEPT_SHAPES = 512
_KEPT_VARIANTS = 64
_KEPT_REFUSALS = 64
_TRUST_FACTOR = 100  # Mode `auto` trusts a refusal for this many times as long as it took to reach.
_LEAST_CUT = 100  # Rows of the largest table for each that is handed over.


@dataclass(eq=False)
class _Variant:
    """What became of one shape, in one scope of one database."""

    scope: Hashable  # with the database
    reasons: tuple[Reason, ...]  # why the device cannot take all of it
    assumptions: Assumptions
    split: Split | None = None
    has_none: bool = False  # for as long as the assumptions hold
    types: Sequence[ColumnType] = ()
    descriptions: Descriptions = field(default_factory=Descriptions)
    # Mode `auto` leaves the shape to the database until then, so that trying again costs only noise.
    rests_until: float = 0.0
    refusal: tuple[str, ...] = ()
    too_large: LruCache[tuple[str, ...]] = field(default_factory=lambda: LruCache(_KEPT_REFUSALS))

    def rest(self, started: float, refusal: tuple[str, ...]) -> None:
        self.rests_until, self.refusal = started + (time.monotonic() - started) * _TRUST_FACTOR, refusal


_variants: LruCache[tuple[_Variant, ...]] = LruCache(_KEPT_SHAPES)


class Finishing(NamedTuple):
    """The database's part of one execution."""

    variant: _Variant
    split: Split
    statement: sql.Statement
    request: Request
    description: Description

    def text(self) -> str:
        """For people."""
        return " ".join(self._sql(self.split.outer, [" (the device's rows)"])[0].split())

    def run(
        self,
        context: StatementContext,
        snapshot: Snapshot,
        tables: Versions,
        on_device: Callable[[], Result],
        report: Report,
    ) -> Rows:
        started = time.monotonic()
        if self.split.calls_users_code and (self.request.adapter.may_replay or self.request.is_enclosed):
            raise Declined(*self.variant.reasons, "A user's function would run again if the result were replayed.")
        try:
            result = self.small_result(tables, on_device)
            ran_at = time.monotonic()
            query = self.over(context, self.split.outer, result.columns())
            rows = snapshot.finish(query, self.description, self.split.calls_users_code)
        except Unprepared:
            raise
        except Declined as declined:
            self.variant.rest(started, declined.reasons)
            self.variant.descriptions = Descriptions()  # A function may have changed its type.
            raise Declined(*self.variant.reasons, *declined.reasons) from None
        report.timings.update(run=ran_at - started, finish=time.monotonic() - ran_at)
        report.route, report.reasons, report.operators = "split", list(self.variant.reasons), result.operators
        report.parts, report.kernels = result.parts, result.kernels
        rowcount = context.results.rowcount(len(rows))
        return Rows(self.description.cursor_description, rows, len(rows), rowcount, lambda _: query)

    def over(self, context: StatementContext, query: Template, columns: Sequence[list[Any]]) -> Query:
        parts, variables = context.results.rows_query(self.split.columns, self.variant.types, columns)
        return Query(*self._sql(query, parts), variables)

    def _sql(self, query: Template, rows: Sequence[str | tuple[str]]) -> tuple[str, Parameters]:
        return query.sql(self.statement, self.request.parameters, self.request.adapter.style, rows)

    def small_result(self, tables: Versions, on_device: Callable[[], Result]) -> Result:
        must_cut = self.request.options.mode is Mode.AUTO or not self.split.joins_or_groups
        largest = max((version.profile.rows for version in tables.values()), default=0)
        most = min(MOST_ROWS, largest // _LEAST_CUT) if must_cut else MOST_ROWS
        key = (most, self.split.inner.statement(self.statement).literals, *[v.id for v in tables.values()])
        if reasons := self.variant.too_large.get(key):
            raise Declined(*reasons)
        result = on_device()
        if result.row_count > most:
            size = f"{MOST_ROWS:,} rows" if most == MOST_ROWS else "a hundredth of the largest table's rows"
            raise Declined(*self.variant.too_large.put(key, (f"The part that the device takes gives over {size}.",)))
        return result


@dataclass(frozen=True)
class Splitter(Generic[Stage]):
    """For one execution. `stage` readies a part for the device, as it does any statement."""

    context: StatementContext
    statement: sql.Statement
    request: Request
    reasons: tuple[Reason, ...]
    stage: Callable[[sql.Statement, Request], Stage]

    def split(self) -> tuple[Stage, Finishing]:
        """Declines with the whole statement's reasons, and any of its own."""
        try:
            return self._as_before() or self._search()
        except Unprepared:
            raise
        except Declined as declined:
            raise Declined(*dict.fromkeys((*self.reasons, *declined.reasons))) from None

    def _as_before(self) -> tuple[Stage, Finishing] | None:
        context, request = self.context, self.request
        for variant in self._known():
            split = variant.split
            if variant.reasons != self.reasons or variant.scope != (context.database, context.scope()):
                continue
            if split and not split.fits(self.statement):
                continue
            if request.options.mode is Mode.AUTO and time.monotonic() < variant.rests_until:
                raise Declined(*variant.refusal)
            started = time.monotonic()
            if (split or variant.has_none) and context.check(variant.assumptions, request.sql, request.parameters):
                if split is None:
                    variant.rest(started, ())
                    raise Declined()
                with suppress(Unsupported):
                    return self._stage(split)[0], self._finishing(variant, split)
            self._keep([kept for kept in self._known() if kept is not variant])
        return None

    def _search(self) -> tuple[Stage, Finishing]:
        if self.request.patience < Patience.LOAD:
            raise Unprepared("No part of it is planned for the device yet, and mode auto does not wait for that.")
        context, started = self.context, time.monotonic()
        catalog = context.catalog()
        variant = _Variant((context.database, context.scope()), self.reasons, catalog.assumptions())
        self._keep([variant, *self._known()])
        unanswered: set[Template] = set()  # Nothing tells when the database would accept these.

        @cache
        def names_of(query: Template) -> Sequence[str]:
            unanswered.add(query)
            names = context.describe(*self._sql(query)).names
            unanswered.remove(query)
            return names

        try:
            for split in splits(self.statement, catalog, catalog.rules, names_of):
                with suppress(Unsupported):
                    staged, part = self._stage(split)
                    variant.types, variant.assumptions = self._types(part), catalog.assumptions()
                    finishing = self._finishing(variant, split)
                    if self._is_faithful(finishing):
                        variant.split = split
                        return staged, finishing
            variant.has_none, variant.assumptions = not unanswered, catalog.assumptions()
            raise Declined()
        except Declined as declined:
            variant.rest(started, declined.reasons)
            raise

    def _stage(self, split: Split) -> tuple[Stage, Request]:
        text, parameters = self._sql(split.inner)
        part = self.request._replace(sql=text, parameters=parameters).with_options(max_staleness=0.0)
        return self.stage(split.inner.statement(self.statement), part), part

    def _types(self, part: Request) -> Sequence[ColumnType]:
        asked = part.sql, part.parameters
        return self.context.results.column_types(*asked, self.context.describe(*asked))

    def _finishing(self, variant: _Variant, split: Split) -> Finishing:
        description = variant.descriptions.get(self.context, self.statement, self.request)
        return Finishing(variant, split, self.statement, self.request, description)

    def _is_faithful(self, finishing: Finishing) -> bool:
        """Whether the database finds the rest valid, and gives it the whole statement's types."""
        context, split = self.context, finishing.split
        no_rows: list[list[Any]] = [[] for _ in split.columns]
        try:
            if split.proof:
                context.describe(*finishing.over(context, split.proof, no_rows)[:2])
            outer = context.describe(*finishing.over(context, split.outer, no_rows)[:2])
        except Declined:
            return False
        return finishing.description.has_types_of(outer.cursor_description)

    def _sql(self, query: Template) -> tuple[str, Parameters]:
        return query.sql(self.statement, self.request.parameters, self.request.adapter.style)

    def _known(self) -> tuple[_Variant, ...]:
        return _variants.get((self.request.adapter.style, self.statement.shape)) or ()

    def _keep(self, variants: list[_Variant]) -> None:
        _variants.put(
            (self.request.adapter.style, self.statement.shape),
            tuple(variants[:_KEPT_VARIANTS]),
            weight_of(self.statement),
        )
