"""The map from characters to their other case, as the database gives it, in the form of `kernels/letter_case.cl`."""

import struct
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache

from strom_sqla.plan.expressions import Constant
from strom_sqla.plan.types import BYTES
from strom_sqla.sql.functions.records import Site

# The parts of Unicode that hold letters with a case, and room for more.
_CASED = (
    (0x80, 0x2DFF),
    (0xA640, 0xABFF),
    (0xFB00, 0xFFEF),
    (0x10400, 0x10DFF),
    (0x11800, 0x118FF),
    (0x16E00, 0x16EFF),
    (0x1DF00, 0x1DFFF),
    (0x1E900, 0x1E9FF),
)
_UNSURE = 0
# Turkish, Lithuanian and Greek rules show in how these come out.
_ASCII_SAMPLE = "Ii"
_CONTEXT_SAMPLES = "I\u0301", "i\u0307", "άι", "ή"
_FINAL_SIGMA = "ΑΣ"
_OWN_RULES = "follows a language's own rules for case"


def case_map(site: Site, name: str, collation: str | None) -> Constant:
    """`name` is `upper` or `lower`."""
    if collation is None and site.typing.has_met_collate:
        if any(site.typing.ask("SELECT 1 WHERE lower('I') || upper('i') <> 'iI'")):
            site.decline(_OWN_RULES)
        # This may be "C", which changes the case of ASCII only, or a default that changes that of everything.
        return Constant(_all_unsure(name), BYTES)
    collate = f" COLLATE {collation}" if collation else ""
    codes = " UNION ALL ".join(f"SELECT i FROM generate_series({first}, {last}) AS s(i)" for first, last in _CASED)
    samples = _ASCII_SAMPLE, _FINAL_SIGMA, *_CONTEXT_SAMPLES
    texts = "".join(f" UNION ALL SELECT '{sample}'" for sample in samples)
    changed = dict(
        site.typing.ask(
            f"SELECT t, {name}(t{collate}) FROM (SELECT chr(CAST(i AS INTEGER)) AS t FROM ({codes}) AS c{texts}) AS t"
            f" WHERE t <> {name}(t{collate})"
        )
    )

    def goes_by_character(sample: str) -> bool:
        mapped = (
            getattr(character, name)() if character.isascii() else changed.get(character, character)
            for character in sample
        )
        return bool(changed.get(sample, sample) == "".join(mapped))

    if not all(map(goes_by_character, (_ASCII_SAMPLE, *_CONTEXT_SAMPLES))):
        site.decline(_OWN_RULES)
    changes = {
        ord(old): ord(new) - ord(old) if len(new) == 1 else _UNSURE for old, new in changed.items() if len(old) == 1
    }
    if not goes_by_character(_FINAL_SIGMA):
        changes[ord("Σ")] = _UNSURE
    return Constant(_pack(changes), BYTES)


@cache
def _all_unsure(name: str) -> bytes:
    change: Callable[[str], str] = getattr(str, name)
    # The database may know letters, and partners of old letters, that this Python does not.
    partnerless = "Ll" if name == "upper" else "Lu"
    characters = (chr(code) for first, last in _CASED for code in range(first, last + 1))
    return _pack(
        {ord(c): _UNSURE for c in characters if change(c) != c or unicodedata.category(c) in ("Cn", partnerless)}
    )


def _pack(changes: Mapping[int, int]) -> bytes:
    runs: list[list[int]] = []  # first, last, step, change
    for code, change in sorted(changes.items()):
        if runs and runs[-1][3] == change:
            first, last, step, _ = runs[-1]
            if code - last == step or (first == last and code - last == 2):
                runs[-1][1:3] = code, code - last
                continue
        runs.append([code, code, 1, change])
    return b"".join(struct.pack("<3i", first, 2 * last + step - 1, change) for first, last, step, change in runs)
