"""A shape is one generated query. Its variants differ in their data and their literals."""

from random import Random
from typing import NamedTuple

from tests.differential.choices import Choices
from tests.differential.data import FAMILIES, VARIANTS, DataSet
from tests.differential.literals import fill
from tests.differential.queries import Queries
from tests.differential.sources import SCHEMA

BACKENDS = ("duckdb", "postgresql")


class Statement(NamedTuple):
    sql: str
    parameters: dict | None

    def __str__(self):
        return self.sql + (f"\n  with {self.parameters!r}" if self.parameters else "")


class Shape:
    """The same for the same seed and number. With `script` it follows those choices instead."""

    def __init__(self, seed, number, script=None):
        self.seed, self.number, self.backend = seed, number, BACKENDS[number % 2]
        random = Random(f"{seed} {number}")
        self.family = random.choices(FAMILIES, [family.weight for family in FAMILIES])[0]
        # Other statistics need other kernels, so only some shapes meet a second family, and only once.
        self._stranger = random.choice([family for family in FAMILIES if not family.is_large])
        self._strange_variant = random.randrange(1, 8 * VARIANTS)
        self.plays_large = random.random() < 0.4  # whether its tables get the kernels of large ones
        choices = Choices(random) if script is None else Choices(script=script)
        grammar = Queries(choices, self.backend, seed, self.family)
        self._is_bound = choices.chance("parameters", 0.25)
        self._template, self._slots, self.tree = grammar.statement(), grammar.slots, choices.tree

    def data_set(self, variant):
        family = self._stranger if variant == self._strange_variant else self.family
        return DataSet(self.seed, family, variant % VARIANTS)

    def statement(self, variant, schema=None):
        template = self._template.replace(SCHEMA, schema or self.data_set(variant).schema)
        return Statement(*fill(template, self._slots, variant, self._is_bound))
