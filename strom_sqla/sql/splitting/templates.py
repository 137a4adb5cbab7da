"""SQL made of parts of one statement, which takes its literals from any statement of that shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from strom_sqla.sql.splitting.terms import Terms
from strom_sqla.sql.text.literals import Literal, ParameterStyle
from strom_sqla.sql.text.statement import Placeholder, Statement

ROWS_SLOT = -1  # stands for the query that gives the device's rows


@dataclass(frozen=True, slots=True)
class Template:
    pieces: tuple[str, ...]
    slots: tuple[int, ...]  # one between each two pieces; past the statement's own literals come `extra`
    extra: tuple[Literal, ...] = ()  # integers

    @staticmethod
    def of(terms: Terms, extra: tuple[Literal, ...] = ()) -> "Template":
        pieces: list[list[str]] = [[]]
        slots = []

        def write(terms: Terms) -> None:
            for term in terms:
                pieces[-1].append(term.text)
                if term.slot is not None:
                    slots.append(term.slot)
                    pieces.append([])
                write(term.inside)
                pieces[-1].append(term.closer)

        write(terms)
        return Template(tuple(map("".join, pieces)), tuple(slots), extra)

    def statement(self, whole: Statement) -> Statement:
        literals = whole.literals + self.extra
        shape = "\0".join([whole.shape, str(self.slots), *self.pieces])
        spellings = tuple(map(self._spellings(whole).__getitem__, self.slots))
        return Statement(shape, True, tuple(literals[slot] for slot in self.slots), self.pieces, spellings=spellings)

    def _spellings(self, whole: Statement) -> list[str | Placeholder]:
        return [*whole.spellings, *(str(literal.value) for literal in self.extra)]

    def sql(
        self, whole: Statement, given: Any, style: ParameterStyle, rows: Sequence[str | tuple[str]] = ()
    ) -> tuple[str, Any]:
        """The text and the parameters for the driver. `given` are the whole statement's parameters.

        `rows` is SQL, with each of its own parameters' values in a tuple.
        """
        spellings = self._spellings(whole)
        parts: list[str | tuple[str] | Placeholder] = [self.pieces[0]]
        for slot, piece in zip(self.slots, self.pieces[1:], strict=True):
            parts += [*(rows if slot == ROWS_SLOT else [spellings[slot]]), piece]
        if all(isinstance(part, str) for part in parts):
            return "".join(map(str, parts)), None
        is_native = not style.has_percents
        numbers: dict[object, int] = {}  # PostgreSQL takes two uses of one parameter for the same expression
        values: list[Any] = []
        text = []
        for part in parts:
            if isinstance(part, str):
                text.append(part if is_native else part.replace("%", "%%"))
                continue
            key = part if isinstance(part, Placeholder) else len(values)
            if key not in numbers:
                values.append(given[part.key] if isinstance(part, Placeholder) else part[0])
                numbers[key] = len(values)
            text.append(f" ${numbers[key]} " if is_native else f" %(p{numbers[key]})s ")
        return "".join(text), values if is_native else {f"p{n}": value for n, value in enumerate(values, 1)}
