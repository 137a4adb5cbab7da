"""Chooses the symbols that compress a column's text: runs of up to seven bytes, each of which gets a code of one.

It follows FSST (Boncz, Neumann and Leis, 2020). Each generation cuts a sample into the symbols that it has, and keeps
those symbols, and joined neighbours, that cover the most bytes.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from strom_sqla.store.arrays import Array

ESCAPE = 255  # the code that is followed by a byte as it is
_LONGEST = 7  # bytes, which share a word with their number
_GENERATIONS = 6
_WORTH_OF_A_BYTE = 4  # A symbol of one byte covers little, but saves an escape.


def choose(sample: Sequence[bytes]) -> list[bytes]:
    """Returns them by code, the longest first."""
    symbols: list[bytes] = []
    for _ in range(_GENERATIONS):
        counts: Counter[bytes] = Counter()
        for cut in _cut(sample, symbols):
            counts.update(cut)
            counts.update((first + second)[:_LONGEST] for first, second in pairwise(cut) if len(first) < _LONGEST)
        gains = Counter({s: count * (len(s) if len(s) > 1 else _WORTH_OF_A_BYTE) for s, count in counts.items()})
        symbols = sorted((symbol for symbol, _ in gains.most_common(ESCAPE)), key=len, reverse=True)
    return symbols


def compressed_size(sample: Sequence[bytes], symbols: Sequence[bytes]) -> int:
    known = set(symbols)
    return sum(1 if each in known else 2 for cut in _cut(sample, symbols) for each in cut)


def as_words(symbols: Sequence[bytes]) -> Array:
    """Returns `Part.SYMBOLS`."""
    words = [int.from_bytes(each, "little") | len(each) << 8 * _LONGEST for each in symbols]
    return np.array(words + [0] * (ESCAPE + 1 - len(words)), np.uint64)


def search_chains(symbols: Sequence[bytes]) -> Array:
    """Returns the code to try after each that does not match, and then the first to try by a text's next two bytes."""
    following, first = np.full(256, ESCAPE, np.uint8), np.full((256, 256), ESCAPE, np.uint8)
    for code, symbol in reversed(list(enumerate(symbols))):
        if len(symbol) == 1:
            first[:, symbol[0]] = code
        else:
            following[code], first[symbol[1], symbol[0]] = first[symbol[1], symbol[0]], code
    return np.append(following, first)


def _cut(sample: Sequence[bytes], symbols: Sequence[bytes]) -> list[list[bytes]]:
    return list(map(re.compile(b"|".join([*map(re.escape, symbols), b"."]), re.DOTALL).findall, sample))
