"""A program with the columns that it reads: all of a run but its working memory."""

from collections.abc import Mapping
from typing import NamedTuple

from strom_sqla.codegen.buffers import Count, FirstRow
from strom_sqla.codegen.program import Launch
from strom_sqla.device import Buffer
from strom_sqla.execution.context import Execution
from strom_sqla.execution.launches import Launches, Sizing
from strom_sqla.plan.catalog import ColumnKey, Table
from strom_sqla.plan.statistics import Part


class Extent(NamedTuple):
    """The rows of a table that one run reads."""

    rows: int
    columns: Mapping[ColumnKey, Mapping[Part, Buffer]]
    first: int = 0  # Those before it are there only so that the buffers are aligned.


class Binding:
    def __init__(self, launches: Launches, tables: Mapping[Table, Extent]) -> None:
        self.launches, self.tables = launches, tables
        self.columns: list[Buffer | None] = []  # in the order of their slots
        for name in launches.columns:
            parts = tables[name.table].columns[name.position]
            self.columns.append(parts.get(name.part) if name.part is Part.ZONE_MAP else parts[name.part])
        self.has_zone_maps = None not in self.columns  # all that it could use
        self._words = launches.layout.for_tables(self._known)
        self._last: tuple[object, object, object, bytes] = None, None, None, b""
        program = launches.program
        counts = [program.output.count, *(n for each in program.operators for n in (each.rows_in, each.rows_out))]
        self._counts = list(map(self._bounded, counts))

    def words(self, sizing: Sizing, execution: Execution, resumed: Launch | None) -> bytes:
        """The contents of the parameter buffer. A text that comes again has the very same values, and so words."""
        values, ranks, is_plain = execution.values, execution.ranks, not (resumed or execution.verdicts)
        last_sizing, last_values, last_ranks, words = self._last
        if not (is_plain and values is last_values and sizing is last_sizing and ranks is last_ranks):
            words = self.launches.layout.fill(self._words, sizing.sizes, values, execution.verdicts, ranks, resumed)
            if is_plain:
                self._last = sizing, values, ranks, words
        return words

    def counts(self, status: list[int]) -> list[int]:
        """Returns the rows of the result, and then those that went into and came out of each operator."""
        return [min(max(status[counter] - skip, least), most) for counter, skip, least, most in self._counts]

    def _bounded(self, count: Count) -> tuple[int, int, int, int]:
        """Returns its status word, what to take from that, and its bounds."""
        if count.table is None and count.counter is not None:
            return count.counter, count.skip, 0, count.most
        return 0, 0, (known := self._known(count)), known

    def _known(self, count: Count | FirstRow) -> int:
        if isinstance(count, FirstRow):
            return self.tables[count.table].first
        return count.most if count.table is None else count.of(self.tables[count.table].rows)
