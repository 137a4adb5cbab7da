"""Walks an optimized plan and cuts it into pipelines, one kernel each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from strom_sqla.codegen.aggregate import grouping
from strom_sqla.codegen.buffers import Count, FirstRow
from strom_sqla.codegen.emit.builder import Answerer, ProgramBuilder
from strom_sqla.codegen.forms import Form
from strom_sqla.codegen.join import joins
from strom_sqla.codegen.order import cutoffs, sorting, windows
from strom_sqla.codegen.pipeline import row_sink
from strom_sqla.codegen.pipeline.streams import Stream
from strom_sqla.codegen.program import OperatorCounts, Program
from strom_sqla.codegen.rows.relations import Reader, Relation, renamed, table_relation
from strom_sqla.codegen.target import Target
from strom_sqla.errors import Declined
from strom_sqla.plan import nodes
from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.expressions import Column, columns_of, walk
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.trees import all_nodes, expressions_of
from strom_sqla.plan.types import Kind


def generate(plan: Node, facts: Facts, target: Target, answers: Answerer) -> Program:
    if target.flushed_bits:
        _require_subnormals(plan, target)
    program = ProgramBuilder(target, answers, facts.intervals_compare_by_length)
    stream = _Walk(program, facts).stream(plan, set(plan.outputs))
    return program.finish(row_sink.write_result(stream, plan.outputs))


def _require_subnormals(plan: Node, target: Target) -> None:
    values = (part for node in all_nodes(plan) for top in (*node.outputs, *expressions_of(node)) for part in walk(top))
    if any(value.type.kind is Kind.FLOAT and value.type.bits in target.flushed_bits for value in values):
        raise Declined("The device takes the smallest floats for zero, so it cannot compute with their type.")


class _Walk:
    def __init__(self, program: ProgramBuilder, facts: Facts) -> None:
        self._program = program
        self._facts = facts
        self._shared: dict[int, tuple[Relation, tuple[Column, ...]]] = {}
        self._path: list[tuple[Node, int]] = []  # the open nodes, each with the number of operators before it

    def stream(self, node: Node, wanted: Collection[Column], keep: int | None = None) -> Stream:
        """The node's rows, with at least the `wanted` columns. Only the first `keep` rows of an order will be read."""
        self._path.append((node, len(self._program.operators)))
        stream = self._stream(node, wanted, keep)
        self._path.pop()
        return stream

    def _stream(self, node: Node, wanted: Collection[Column], keep: int | None) -> Stream:
        program, facts = self._program, self._facts
        match node:
            case nodes.Scan():
                profile = facts.statistics[node.table]
                stream = Stream.over(program, table_relation(node, profile), profile.rows)
                if profile.is_piece:
                    stream = stream.starting_at(FirstRow(node.table)).counted()
                return self._report(f"scan {node.table.name}", stream, stream)
            case nodes.Series(count, column):
                form = Form(column.type, False, 0, max(count - 1, 0))
                reader = Reader(form, lambda kernel, index: kernel.value(form, index), counts_rows=count > 0)
                return Stream.over(program, Relation(count, Count(count), {column: reader}), count)
            case nodes.Filter(input, conditions):
                stream = below = self.stream(input, {*wanted, *columns_of(*conditions)})
                for done, condition in enumerate(conditions, 1):
                    stream = stream.filter(condition, facts.rows(nodes.Filter(input, conditions[:done])))
                return self._report("filter", below, stream.counted())
            case nodes.Project(input, outputs, expressions):
                used = {column: each for column, each in zip(outputs, expressions, strict=True) if column in wanted}
                return self.stream(input, set(columns_of(*used.values())), keep).project(used, used.values())
            case nodes.Join():
                return self._join(node, wanted)
            case nodes.Aggregate():
                read = columns_of(*node.keys, *(argument for call in node.calls for argument in call.arguments))
                below = self.stream(node.input, set(read))
                return self._report("aggregate", below, grouping.aggregate(below, node, facts.rows(node)))
            case nodes.Sort(input, keys):
                below = self.stream(input, {*wanted, *columns_of(*(key.expression for key in keys))})
                columns = [column for column in node.outputs if column in wanted]
                order: Sequence[nodes.SortKey] = keys
                if keep and cutoffs.is_cheap_to_repeat(input):
                    below, order = cutoffs.cut_off(below, keys, columns, keep)
                return self._report("sort", below, sorting.sort(below, [order], columns, keep).stream)
            case nodes.Limit(input, count, offset):
                end = None if count is None else min(offset + count, 2**62)
                stream = below = self.stream(input, wanted, end)
                if not below.is_positional or below.depends_on_position:
                    stream = row_sink.materialize(below, [column for column in node.outputs if column in wanted], end)
                return self._report("limit", below, row_sink.sliced(stream, offset, count))
            case nodes.Window():
                below = self.stream(node.input, set(node.input.outputs))
                return self._report("window", below, replace(windows.window(below, node), depends_on_position=True))
            case nodes.UnionAll(inputs, outputs):
                used_at = [position for position, column in enumerate(outputs) if column in wanted]
                columns_in = [[each.outputs[position] for position in used_at] for each in inputs]
                streams = [self.stream(each, set(read)) for each, read in zip(inputs, columns_in, strict=True)]
                relation = row_sink.union(streams, columns_in, [outputs[position] for position in used_at])
                return Stream.over(program, relation, facts.rows(node))
            case nodes.Shared(key, input, outputs):
                if key not in self._shared:
                    stream = row_sink.materialize(self.stream(input, set(input.outputs)), input.outputs)
                    self._shared[key] = stream.source, input.outputs
                return Stream.over(program, renamed(*self._shared[key], outputs), facts.rows(node))
            case nodes.GroupingSets():
                raise Declined("Grouping sets in this position are not supported.")

    def _join(self, node: nodes.Join, wanted: Collection[Column]) -> Stream:
        read = {*wanted, *columns_of(*node.conditions)}
        build = self.stream(node.right, read.intersection(node.right.outputs))
        probe = self.stream(node.left, read.intersection(node.left.outputs))
        passed_on = [column for column in dict.fromkeys(node.right.outputs) if column in wanted]
        joined = joins.join(probe, build, node, passed_on, self._facts)
        return self._report(f"{node.kind.value} join", probe, joined if joined.is_positional else joined.counted())

    def _report(self, name: str, below: Stream, stream: Stream) -> Stream:
        assert below.count is not None and stream.count is not None
        operators, (node, first) = self._program.operators, self._path[-1]
        operators.append(OperatorCounts(name, below.count, stream.count, node, len(operators) - first))
        return stream
