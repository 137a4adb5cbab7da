"""The fixed device library: the `.cl` files of this folder, by name."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

_REQUIRES = re.compile(r"^// requires: (.+)$", re.MULTILINE)


@cache
def _text(name: str) -> str:
    return files(__name__).joinpath(f"{name}.cl").read_text(encoding="utf-8")


def library_source(names: Iterable[str]) -> str:
    """Joins the named libraries, each after those that its `// requires:` line lists."""
    ordered: dict[str, str] = {}

    def include(name: str) -> None:
        if name not in ordered:
            for line in _REQUIRES.findall(_text(name)):
                for required in line.split():
                    include(required)
            ordered[name] = _text(name)

    for name in names:
        include(name)
    return "\n".join(ordered.values())
