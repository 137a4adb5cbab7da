"""Rough bytes of device memory for the operators of a plan. Where they are too few, pieces are halved."""

from collections.abc import Iterable

from strom_sqla.plan.analysis.facts import Facts
from strom_sqla.plan.expressions import Column, Expression
from strom_sqla.plan.nodes import Aggregate, Filter, Join, Node, Project, Scan, Sort, Window
from strom_sqla.plan.types import Kind

_WORD = 8
_UNKNOWN_TEXT = 32
_ROW_SLACK = 2.2  # A buffer of rows has headroom, and is rounded up to a power of two.
_SLOT_SLACK = 3.0  # Likewise for a hash table.
_JOIN_ENTRY = 12
_SORT_ENTRY = 32


class Sizes:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._stored: dict[Column, float] = {}

    def scanned(self, scan: Scan) -> float:
        profile = self._facts.statistics[scan.table]
        for column, position in zip(scan.outputs, scan.positions, strict=True):
            self._stored[column] = profile.columns[position].plain_bytes
        return profile.nbytes(scan.positions)

    def written(self, node: Node, columns: Iterable[Expression]) -> float:
        return self._facts.rows(node) * _ROW_SLACK * max(self._width(columns), _WORD)

    def copied(self, node: Node, columns: Iterable[Column]) -> float:
        """As a stored table, with a join table over it."""
        return self._facts.rows(node) * (self._width(columns) + _JOIN_ENTRY)

    def join_table(self, build: Node) -> float:
        """It has an entry for each row of the pipeline's source, and stores what the pipeline adds to that row."""
        source = build
        while isinstance(source, Filter | Project | Join):
            source = source.left if isinstance(source, Join) else source.input
        payload = self._width(set(build.outputs).difference(source.outputs))
        slack = _SLOT_SLACK if isinstance(source, Aggregate) else 1
        return self._facts.rows(source) * slack * (_JOIN_ENTRY + (payload and payload + _WORD))

    def groups(self, node: Aggregate, count: float) -> float:
        distinct = self._facts.rows(node.input) * sum(call.distinct for call in node.calls)
        return _SLOT_SLACK * _WORD * (count * (len(node.keys) + len(node.calls) + 1) + 2 * distinct)

    def ordered(self, node: Sort | Window) -> float:
        calls = len(node.calls) if isinstance(node, Window) else 0
        extra = self._facts.rows(node.input) * _ROW_SLACK * (_SORT_ENTRY + _WORD + 2 * _WORD * calls)
        return self.written(node.input, node.input.outputs) + extra

    def _width(self, values: Iterable[Expression]) -> float:
        return sum(self._of(value) for value in values)

    def _of(self, value: Expression) -> float:
        if isinstance(value, Column) and value in self._stored:
            return self._stored[value]
        return _UNKNOWN_TEXT if value.type.kind in (Kind.TEXT, Kind.BYTES) else _WORD
