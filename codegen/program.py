"""The generator's output: kernels in launch order, the buffers that they use, and the words that they are given.

A program holds no device handle. Every launch takes the parameter buffer, the offset of its own block of words in it,
and the status buffer, whose words are the two below and then the counters. On a GPU the block's first words follow
the offset as part of the argument. There they are constants, while words that are loaded take registers, and so leave
room for fewer work-items.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from strom_sqla.plan.catalog import Table
from strom_sqla.plan.expressions import Constant, Parameter
from strom_sqla.plan.nodes import Node
from strom_sqla.plan.statistics import Dictionary, Part

if TYPE_CHECKING:
    from strom_sqla.codegen.layout import Layout

FAULT_WORD = 0  # the gravest fault times 2**32, plus the block of a launch that met it
FULL_WORD = 1  # the complement of the block of the first launch that ran out of room, or 0
FIRST_COUNTER = 2
MOST_RANKED = 20_000  # computed texts, under one collation
LISTED_ROWS = 1024  # that one run can list for the database to recheck
ANY_SIZE = range(2**63 - 1)


class Unit(Enum):
    ROWS = "rows"  # when full, the kernel suspends and resumes in a larger buffer
    SLOTS = "slots"  # of a hash table; when full, the statement starts again with a larger one
    BYTES = "bytes"  # of text; likewise


@dataclass(frozen=True, eq=False)
class Capacity:
    """A size that only running the statement can settle. Always a power of two."""

    unit: Unit
    initial: int
    limit: int  # enough for any values of the parameters
    counter: int  # the status word that says how much is used


Size = int | Capacity


@dataclass(frozen=True, slots=True)
class Count:
    """A number of rows: a status word less `skip`, held to 0..`most`. Without a counter, `most` itself.

    With `table`, its rows in the version that is run take the status word's place. The count is then a word.
    """

    most: int
    counter: int | None = None
    skip: int = 0
    table: Table | None = None

    @property
    def limit(self) -> int | Count:
        """The word that stands for `most`."""
        return self.most if self.table is None else self

    def of(self, rows: int) -> int:
        return min(max(rows - self.skip, 0), self.most)


@dataclass(frozen=True, slots=True)
class FirstRow:
    """As a word, how many of a piece's first rows are not its own."""

    table: Table


@dataclass(frozen=True, eq=False)
class WorkBuffer:
    size: Size
    item_bytes: int
    zeroed: bool = False


@dataclass(frozen=True, slots=True)
class ColumnBuffer:
    table: Table
    position: int
    part: Part


class Builtin(Enum):
    PARAMETERS = "parameters"
    SCRATCH = "scratch"


BufferName = WorkBuffer | ColumnBuffer | Builtin
Literal = Constant | Parameter


@dataclass(frozen=True, slots=True)
class LiteralWord:
    """The low (0) or high (1) 64 bits of a number or interval, or the reference to a text in the parameter buffer."""

    literal: Literal
    half: int = 0


@dataclass(frozen=True, slots=True)
class DictionaryCode:
    """The code of a text, or -1."""

    dictionary: Dictionary
    literal: Literal


@dataclass(frozen=True, slots=True)
class CodeSet:
    """A bitmap of the texts' codes: the word itself for up to 64 codes, else its offset in the parameter buffer."""

    dictionary: Dictionary
    literals: tuple[Literal, ...]


@dataclass(frozen=True, slots=True)
class SortedList:
    """The offset of a length followed by that many sorted words: references to texts, or integers at `scale`."""

    literals: tuple[Literal, ...]
    scale: int


@dataclass(frozen=True, slots=True)
class Judged:
    """Like a SortedList, of the identities of the rows to which the database gave this verdict on a condition."""

    condition: int
    verdict: bool


@dataclass(frozen=True, eq=False)
class Ranking:
    """As a word, the offset of the texts that the database has ranked: see kernels/ranks.cl."""

    collation: str
    missing: WorkBuffer
    counter: int


class Resuming(Enum):
    FLAG = "flag"  # 1 if this launch continues a suspended one


Given = LiteralWord | DictionaryCode | CodeSet | SortedList | Judged | Ranking
Word = int | Count | FirstRow | Capacity | Given | Resuming


@dataclass(frozen=True, eq=False)
class Launch:
    source: str
    libraries: tuple[str, ...]
    buffers: tuple[BufferName, ...]  # the arguments after the status buffer
    block: int
    size: Size  # of its input
    items_per_work_item: int  # the least that is worth one
    needed_at: range = ANY_SIZE  # skipped where `size` is outside it
    fills: tuple[Capacity, ...] = ()  # what it can find full
    passed_words: int = 0  # the first of its block, which it takes by value


@dataclass(frozen=True, slots=True)
class OperatorCounts:
    name: str
    rows_in: Count
    rows_out: Count
    node: Node
    beneath: int  # how many of the operators before it feed it, directly or not


@dataclass(frozen=True, slots=True)
class Output:
    rows: WorkBuffer
    count: Count
    layout: Layout
    text: WorkBuffer | None  # the bytes of the result's text, other than dictionary codes


@dataclass(frozen=True, eq=False)
class Program:
    launches: tuple[Launch, ...]
    words: tuple[Word, ...]
    status_words: int
    capacities: tuple[Capacity, ...]
    scratch: WorkBuffer
    output: Output
    operators: tuple[OperatorCounts, ...]
    group_size: int
    most_work_items: int
    recheck_list: int | None  # where it starts among the status words; see kernels/rechecks.cl
    rankings: tuple[Ranking, ...]
    may_explode: bool  # its work is not bounded by the size of its input


# How a text is named in one word: its heap, its offset there, and its length. See `text` in kernels/types.cl.
TEXT_OFFSET_BITS = 34
TEXT_LENGTH_BITS = 21
TEXT_REFERENCE_BITS = 62
SCRATCH_HEAP = 0
PARAMETER_HEAP = 1


def power_of_two(least: float) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()
