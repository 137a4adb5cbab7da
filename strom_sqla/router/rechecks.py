"""Runs a statement again after a fault, with the database deciding the few rows on which a scan's condition faults."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from strom_sqla import sql
from strom_sqla.backends.session import Session, Snapshot
from strom_sqla.codegen.faults import Fault
from strom_sqla.errors import Declined
from strom_sqla.execution import Execution, KernelFault, OperatorRows, Processor, Result, Undecided, Verdicts
from strom_sqla.router.planned import Compiled, Planned, Versions, versions
from strom_sqla.sql.rechecks import RowCondition

MOST_RECHECKS = 1000  # verdicts for one statement

_MOST_RUNS = 16  # Each may reach a condition that the rows listed by the one before stood in front of.
_TOO_MANY = f"More than {MOST_RECHECKS:,} rows meet a value that the device cannot hold, too many to recheck."
_REFUSED = "Rows that the device cannot hold could not be rechecked."
_CHANGED = "The data changed before the database could recheck rows that the device cannot hold."
_TOO_DEEP = f"Rows that the device cannot hold were still turning up after {_MOST_RUNS} rounds of rechecks."


def plan_rechecks(
    session: Session, statement: sql.Statement, planned: Planned, tables: Versions, fault: KernelFault
) -> Planned:
    """The statement with its conditions marked. Raises `fault` where no recheck can help."""
    odd = frozenset(
        (table, position)
        for table, positions in planned.columns.items()
        for position in positions
        if tables[table].profile.columns[position].odd
    )
    # What is stored in place of an odd value may have caused a graver fault.
    if fault.kind is not Fault.CANNOT_HOLD and not odd:
        raise fault
    marked = planned.with_rechecks.get(odd)
    if marked is None:
        catalog = session.catalog()
        bound = sql.bind(statement, catalog, catalog.rules, odd)
        marked = planned.with_rechecks.put(odd, Planned(bound))
    if not marked.bound.row_conditions:
        raise fault
    return marked


def run_with_rechecks(
    session: Session,
    snapshot: Snapshot,
    statement: sql.Statement,
    planned: Planned,
    device: Processor,
    optimize_kernels: bool,
    execution: Execution,
) -> Result:
    waits = execution.waits
    tables = versions(session, snapshot, device, planned.columns, waits)
    values = planned.bound.values(statement, session.now)
    compiled = planned.compile(session, device, tables, values, optimize_kernels, waits, snapshot.is_tracked)
    conditions = planned.bound.row_conditions
    key = repr([literal.value for literal in statement.literals])
    verdicts = compiled.verdicts.get(key) or {}
    if isinstance(verdicts, str):
        raise Declined(verdicts)
    for _ in range(_MOST_RUNS):
        try:
            result = compiled.run_ranked(session, tables, execution._replace(values=values, verdicts=verdicts))
        except Undecided as undecided:
            if len(verdicts) + len(undecided.rows) > MOST_RECHECKS:
                raise _refusal(compiled, key, _TOO_MANY) from None
            try:
                found = _ask(session, statement, conditions, undecided.rows)
            except Declined as declined:
                raise _refusal(compiled, key, f"{_REFUSED} {declined.reasons[0]}") from None
            if found.keys() != undecided.rows or not session.still_sees(snapshot):
                raise Declined(_CHANGED) from None
            verdicts = {**verdicts, **found}
            compiled.verdicts.put(key, verdicts)
        else:
            return replace(result, operators=(*_counts(conditions, verdicts), *result.operators))
    raise _refusal(compiled, key, _TOO_DEEP)


def _refusal(compiled: Compiled, key: str, reason: str) -> Declined:
    compiled.verdicts.put(key, reason)
    return Declined(reason)


def _ask(
    session: Session, statement: sql.Statement, conditions: Sequence[RowCondition], rows: set[tuple[int, int]]
) -> Verdicts:
    verdicts: dict[tuple[int, int], bool] = {}
    for number in sorted({number for number, _ in rows}):
        identities = sorted(identity for listed, identity in rows if listed == number)
        found = session.recheck(conditions[number], statement.literals, identities)
        verdicts |= {(number, identity): verdict for identity, verdict in found.items()}
    return verdicts


def _counts(conditions: Sequence[RowCondition], verdicts: Verdicts) -> list[OperatorRows]:
    asked = Counter(number for number, _ in verdicts)
    passed = Counter(number for (number, _), verdict in verdicts.items() if verdict)
    return [OperatorRows(f"recheck {conditions[n].table.name}", asked[n], passed[n]) for n in sorted(asked)]
