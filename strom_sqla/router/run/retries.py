"""Runs a statement to its result. Whenever a run falls short, the database supplies what it lacked, and it runs again.

| shortfall | the database |
|---|---|
| `Unranked` | orders the texts that the run met, by their collation |
| `KernelFault` | nothing yet: the statement is bound again, with more computed columns or with marks for rechecks |
| `Undecided` | decides those conditions for the few rows on which they faulted |
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from strom_sqla import sql
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.program import MOST_RANKED
from strom_sqla.errors import Declined
from strom_sqla.execution import OperatorRows, Ranks, Result, Unbuilt, Verdicts
from strom_sqla.execution.shortfalls import KernelFault, Shortfall, Undecided, Unranked
from strom_sqla.reasons import Cause
from strom_sqla.router.cache.prepared import UNBUILT, PreparedStatement
from strom_sqla.router.request import Unprepared
from strom_sqla.router.run.invocation import Invocation, invoke, literal_values, load, with_inputs
from strom_sqla.sql import lookup_tables

MOST_RECHECKS = 1000  # verdicts for one statement

_MOST_RUNS = 24  # Each may reach a condition or a text that the rows listed by the one before stood in front of.
_TOO_MANY = f"More than {MOST_RECHECKS:,} rows meet a value that the device cannot hold, too many to recheck."
_REFUSED = "Rows that the device cannot hold could not be rechecked."
_CHANGED = "The data changed before the database could recheck rows that the device cannot hold."
_TOO_DEEP = f"Rows or texts that only the database can judge were still turning up after {_MOST_RUNS} runs."


def run(invocation: Invocation, arrow_types: Sequence[Any] | None = None, is_timed: bool = False) -> Result:
    for _ in range(_MOST_RUNS):
        findings = invocation.executable.findings  # what earlier runs have shown
        found = (findings.get(_key(invocation)) if findings else None) or {}
        try:
            if found:
                invocation.require_database()
            if isinstance(found, Declined):
                raise copy(found)
            execution = invocation.execution(found, arrow_types, is_timed)
            result = invocation.executable.runnable.run(invocation.tables, execution)
            if invocation.is_presumed:  # Stages may never have waited here.
                invocation.confirm()
            return replace(result, operators=(*_counts(invocation, found), *result.operators)) if found else result
        except Unbuilt:
            raise Unprepared(UNBUILT) from None
        except Shortfall as shortfall:
            invocation.require_database()
            match shortfall:
                case Unranked():
                    _rank(invocation, shortfall)
                case KernelFault():
                    invocation.prepared.seek_alternative(invocation.statement)
                    invocation = _with_rechecks(invocation, _remember(invocation, shortfall))
                case Undecided() if not isinstance(found, Declined):
                    _recheck(invocation, found, shortfall.rows)
    raise _remember(invocation, Declined(Cause.OUTSIZED_VALUE(_TOO_DEEP)))


def _key(invocation: Invocation) -> Hashable:
    literals = repr([literal.value for literal in invocation.statement.literals])
    return literals, invocation.values, *[version.id for version in invocation.tables.values()]


def _remember(invocation: Invocation, ending: Declined) -> Declined:
    invocation.executable.findings.put(_key(invocation), copy(ending))  # without the traceback, which holds columns
    return ending


def _rank(invocation: Invocation, unranked: Unranked) -> None:
    executable, collation = invocation.executable, unranked.collation
    others = dict(executable.ranks)
    texts = unranked.texts.union(others.pop(collation, Ranks()).texts)
    if len(texts) > MOST_RANKED:
        executable.ranks = others  # Later versions may have fewer.
        reason = Cause.UNSUPPORTED(f"It orders too many computed texts by the collation {collation}.")
        invocation.prepared.refuse(invocation.device, invocation.tables, invocation.request, reason)
        raise Declined(reason)
    ranks = Ranks(lookup_tables.collate(sorted(texts), collation, invocation.context.catalog().ask))
    executable.ranks = {**executable.ranks, collation: ranks}


def _with_rechecks(invocation: Invocation, fault: Declined) -> Invocation:
    """Raises `fault` where no recheck can help."""
    context, statement, prepared = invocation.context, invocation.statement, invocation.prepared
    profiles = {table: version.profile.columns for table, version in invocation.tables.items()}
    layouts = {(table, key): profiles[table][key].layout for table, keys in prepared.columns.items() for key in keys}
    odd = frozenset(column for column, layout in layouts.items() if layout.has_odd_rows)
    # What is stored in place of an odd value may have caused a graver fault.
    may_help = odd or (isinstance(fault, KernelFault) and fault.kind is Fault.CANNOT_HOLD)
    if prepared.bound.row_conditions or not may_help:
        raise fault
    if (marked := prepared.with_rechecks.get(odd)) is None or not marked.bound.fits(statement):
        catalog = context.catalog()
        bound = sql.bind(statement, catalog, catalog.rules, odd, prepared.bound.prefers_database)
        marked = prepared.with_rechecks.put(odd, PreparedStatement(bound, prepared.samples))
    if not marked.bound.row_conditions:
        raise fault
    request, snapshot, device = invocation.request, invocation.snapshot, invocation.device
    values = literal_values(context, marked, statement)
    tables = with_inputs(snapshot, device, marked, statement, load(snapshot, device, marked, request.patience))
    return invoke(context, request, statement, marked, snapshot, device, tables, values, invocation.description)


def _recheck(invocation: Invocation, known: Verdicts, rows: set[tuple[int, int]]) -> None:
    if len(known) + len(rows) > MOST_RECHECKS:
        raise _remember(invocation, Declined(Cause.OUTSIZED_VALUE(_TOO_MANY)))
    try:
        found = _ask(invocation, rows)
    except Declined as declined:
        raise _remember(invocation, Declined(Cause.OUTSIZED_VALUE(f"{_REFUSED} {declined.reasons[0]}"))) from None
    if found.keys() != rows or not invocation.snapshot.is_current():
        raise Declined(Cause.CHANGED_MEANWHILE(_CHANGED))
    invocation.executable.findings.put(_key(invocation), {**known, **found})


def _ask(invocation: Invocation, rows: set[tuple[int, int]]) -> Verdicts:
    conditions, verdicts = invocation.prepared.bound.row_conditions, {}
    for number in sorted({number for number, _ in rows}):
        identities = sorted(identity for listed, identity in rows if listed == number)
        found = invocation.snapshot.recheck(conditions[number], invocation.statement.literals, identities)
        verdicts.update({(number, identity): verdict for identity, verdict in found.items()})
    return verdicts


def _counts(invocation: Invocation, verdicts: Verdicts) -> list[OperatorRows]:
    conditions, asked = invocation.prepared.bound.row_conditions, Counter(number for number, _ in verdicts)
    passed = Counter(number for (number, _), verdict in verdicts.items() if verdict)
    return [OperatorRows(f"recheck {conditions[n].table.name}", asked[n], passed[n]) for n in sorted(asked)]
