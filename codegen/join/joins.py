"""Joins: the sink that builds a join table, and the step that probes it.

A match is a position in the build side's source, so that source's own columns are loaded only for rows that match.
Only what the build pipeline computes or joins in is stored, as a payload at the same position.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from strom_sqla.codegen.emit.kernel import ROW
from strom_sqla.codegen.faults import Fault
from strom_sqla.codegen.forms import Value, boolean, common_form
from strom_sqla.codegen.join.join_indexes import (
    AllRows,
    Candidates,
    DirectIndex,
    HashIndex,
    JoinIndex,
    Key,
    repays_folding,
)
from strom_sqla.codegen.join.range_index import range_index
from strom_sqla.codegen.layout import Layout
from strom_sqla.codegen.pipeline.row_sink import materialize
from strom_sqla.codegen.pipeline.streams import Row, Step, Stream
from strom_sqla.codegen.rows.packing import pack
from strom_sqla.codegen.rows.relations import Reader, packed_readers, row_buffer, store_row
from strom_sqla.plan.analysis.conditions import can_fail, sides
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.expressions import Column, Comparator, Comparison, Expression, columns_of
from strom_sqla.plan.nodes import Join, JoinKind

_ALWAYS_DIRECT = 2**16
_DIRECT_SLOTS_PER_ROW = 32  # of either side's source
_SHARE_OF_MEMORY = 16  # a direct array takes at most one part in this many
_LONGEST_DIRECT_CHAIN = 8  # on average, where other keys are left to compare


@dataclass(frozen=True, slots=True)
class _Table:
    index: JoinIndex
    columns: Mapping[Column, Reader]
    conditions: Sequence[Expression]  # what a candidate has yet to meet
    has_long_chains: bool  # one probing row may visit any number of candidates


def join(probe: Stream, build: Stream, node: Join, wanted: Sequence[Column], facts: Facts) -> Stream:
    """`wanted` are the build side's columns that are read above the join."""
    build, keys, conditions = _find_keys(probe, build, node)
    # A condition that reads only the probing row spares the search.
    gates = [c for c in conditions if set(columns_of(c)) <= probe.forms.keys() and not can_fail(c)]
    conditions = [condition for condition in conditions if condition not in gates]
    needed = _needed(probe, wanted, conditions)
    may_repeat = node.kind in (JoinKind.INNER, JoinKind.LEFT) and not facts.matches_once(node)
    most_matches = max(build.most, 1) if may_repeat else 1

    if not keys:
        build, index = range_index(probe, build, conditions, needed) or _all_rows(build, needed)
        table = _Table(index, {column: build.stored[column] for column in needed}, conditions, build.most > 1)
    else:
        table = _keyed_table(
            probe, materialize(build, needed) if build.expands else build, node, keys, conditions, wanted, facts
        )

    outer = node.kind in (JoinKind.LEFT, JoinKind.SINGLE)
    forms = {column: table.columns[column].form.or_null(outer) for column in wanted}
    if node.mark is not None:
        forms[node.mark] = boolean("").form
    step = Step(partial(_probe, table, gates, node, wanted, most_matches > 1), ends_sieve=True)
    needs_match = node.kind.needs_match
    if needs_match and isinstance(table.index, DirectIndex) and probe.can_sift(table.index.key.probe):
        step = replace(step, sift=table.index.sift, skip=table.index.skipping(probe))
    joined = probe.thinned(step, facts.rows(node))
    drops = probe.drops or needs_match or node.kind is JoinKind.ANTI
    expands = probe.expands or most_matches > 1
    return replace(joined, forms={**probe.forms, **forms}, most=probe.most * most_matches, drops=drops, expands=expands)


def _needed(probe: Stream, wanted: Sequence[Column], conditions: Sequence[Expression]) -> list[Column]:
    """The build side's columns that a probe reads."""
    return [column for column in columns_of(*wanted, *conditions) if column not in probe.forms]


def _find_keys(probe: Stream, build: Stream, node: Join) -> tuple[Stream, dict[Expression, Key], list[Expression]]:
    """Gives the build side of each equality a column. Returns the keys by their condition, and all the conditions."""
    keys: dict[Expression, Key] = {}
    others = []
    for condition in node.conditions:
        split = sides(condition, set(node.right.outputs))
        if split is None or not split.is_key:
            others.append(condition)
            continue
        comparator, mine, theirs = split
        build, (column,) = build.name([theirs])
        forms = [probe.form(mine), build.forms[column]]
        null_matches = comparator is Comparator.NOT_DISTINCT and all(form.nullable for form in forms)
        both = common_form(forms, mine.type, keep_scales=False)
        keys[Comparison(comparator, mine, column)] = Key(mine, column, both, null_matches)
    return build, keys, [*keys, *others]


def _all_rows(build: Stream, needed: Sequence[Column]) -> tuple[Stream, JoinIndex]:
    build = materialize(build, needed)
    assert build.source.count is not None
    return build, AllRows(build.source.count)


def _keyed_table(
    probe: Stream,
    build: Stream,
    node: Join,
    keys: Mapping[Expression, Key],
    conditions: Sequence[Expression],
    wanted: Sequence[Column],
    facts: Facts,
) -> _Table:
    is_only_tested = len(conditions) == 1 and not _needed(probe, wanted, ())
    direct, distinct = _direct_key(probe, build, node, keys, is_only_tested, facts)
    conditions = [condition for condition in conditions if condition is not direct]
    needed = _needed(probe, wanted, conditions)
    index: DirectIndex | HashIndex
    if direct is None:
        index = HashIndex(build, list(keys.values()))
    else:
        key = keys[direct]
        unique = key.build in node.right.outputs and facts.is_unique(node.right, (key.build,))
        presence_is_enough = node.kind.only_tests and not conditions
        is_folded = node.kind.needs_match and repays_folding(
            probe, build, key, build.estimate if distinct is None else distinct
        )
        index = DirectIndex(build, key, not unique and not presence_is_enough, bool(needed), is_folded)

    columns = {column: build.stored[column] for column in needed if column in build.stored}
    payload = [column for column in needed if column not in columns]
    if payload or isinstance(index, HashIndex) or index.needs_building:
        row = build.open()
        index.insert(row)
        if payload:
            layout = Layout([build.forms[column] for column in payload])
            rows = row_buffer(build.source.size, layout.words)
            store_row(row.kernel, rows, ROW, pack(layout, row.kernel, [row.value(column) for column in payload]))
            columns.update(zip(payload, packed_readers(rows, layout), strict=True))
        row.kernel.launch()
    has_long_chains = not facts.matches_once(node) or (direct is not None and len(keys) > 1)
    return _Table(index, columns, conditions, has_long_chains and build.most > 1)


def _direct_key(
    probe: Stream, build: Stream, node: Join, keys: Mapping[Expression, Key], is_only_tested: bool, facts: Facts
) -> tuple[Expression | None, float | None]:
    """The condition whose key can address an array, and tells the rows apart well enough by itself.

    Also gives that key's number of distinct values, where it is known.
    """
    program = build.program
    if not program.tuning.direct_addressing:
        return None, None
    rows = max(size if isinstance(size, int) else size.initial for size in (build.source.size, probe.source.size))
    room = min(program.target.max_allocation, program.target.memory // _SHARE_OF_MEMORY) // 4
    if is_only_tested and (node.kind.only_tests or facts.matches_once(node)):
        room *= 32  # for a bitmap
    most = min(max(_ALWAYS_DIRECT, rows * _DIRECT_SLOTS_PER_ROW), room, 2**31)
    distinct = {}
    for condition, key in keys.items():
        form = build.forms[key.build]
        if key.form.is_narrow and form.scale == key.form.scale and form.span <= most and not key.null_matches:
            known = key.build in node.right.outputs
            distinct[condition] = facts.groups(node.right, (key.build,)) if known else None
    chains = {condition: build.estimate / max(count or 1, 1) for condition, count in distinct.items()}
    best = min(chains, key=chains.__getitem__, default=None)
    if best is None or (len(keys) > 1 and chains[best] > _LONGEST_DIRECT_CHAIN):
        return None, None
    return best, distinct[best]


def _probe(
    table: _Table, gates: Sequence[Expression], node: Join, wanted: Sequence[Column], repeats: bool, row: Row
) -> None:
    kernel, code, kind = row.kernel, row.kernel.code, node.kind
    candidates = table.index.search(row)
    passes = " && ".join(row.value(gate, "join_condition").is_true for gate in gates)
    following = kernel.variable("uint", f"{passes} ? {candidates.first} : 0" if gates else candidates.first, "next")
    if repeats:
        first = kernel.name("first")
        kernel.open_loop(f"for (bool {first} = true; {first} || {following}; {first} = false)")
    entry = _next_match(table, candidates, following, row)
    if kind is JoinKind.SINGLE and candidates.after is not None:
        kernel.fail_if(f"{_next_match(table, candidates, following, row)} != 0", Fault.TOO_MANY_ROWS)

    if kind.needs_match:
        code.add(f"if (!{entry}) continue;")
        row.read_from({column: table.columns[column] for column in wanted}, f"({entry} - 1)")
    elif kind is JoinKind.ANTI:
        code.add(f"if ({entry}) continue;")
    elif node.mark is not None:
        row.define(node.mark, lambda _: boolean(f"({entry} != 0)"))
    else:
        if repeats:
            code.add(f"if (!{entry} && !{first}) continue;")
        for column in wanted:
            row.define(column, partial(_read_or_null, table.columns[column], entry))


def _next_match(table: _Table, candidates: Candidates, following: str, row: Row) -> str:
    """Advances `following` past the next match. Returns that match's position plus one, or 0."""
    kernel, code = row.kernel, row.kernel.code
    if candidates.after is None and not table.conditions:
        match = kernel.let("uint", following, "match")
        code.add(f"{following} = 0;")
        return match
    match = kernel.variable("uint", "0", "match")
    with code.block(f"while ({following})"):
        if table.has_long_chains:
            kernel.stop_point()
        position = kernel.let("uint", f"{following} - 1", "position")
        code.add(f"{following} = {candidates.after(position) if candidates.after else 0};")
        pair = row.nested()
        pair.read_from(table.columns, position)
        for condition in table.conditions:
            pair.require(condition, "join_condition")
        code.add(f"{match} = {position} + 1;", "break;")
    return match


def _read_or_null(reader: Reader, match: str, row: Row) -> Value:
    return reader.read_if(row.kernel, f"({match} - 1)", match)
