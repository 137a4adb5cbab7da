"""An engine's options, read from keywords, URL query keys and environment variables."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

PREFIX = "strom_"


class Mode(Enum):
    AUTO = "auto"
    ALWAYS = "always"
    STRICT = "strict"


@dataclass(frozen=True, slots=True)
class Options:
    accelerate: bool = True
    mode: Mode = Mode.AUTO
    verify: bool = False
    max_staleness: float = 0.0  # seconds
    platform: int | str | None = None
    devices: tuple[int | str, ...] | None = None
    device_types: tuple[str, ...] | None = None
    memory_limit: int | float | None = None  # an int counts bytes, a float is a share of the device's memory
    host_memory_limit: int | float | None = None
    cluster: Any = None  # a cluster file's path, an address, "local", or a Dask client
    cache_dir: str | None = None
    program_cache_limit: int | None = None
    kernel_optimize: bool = True


def read_options(keywords: Mapping[str, object], query: Mapping[str, object]) -> Options:
    """A keyword overrides the URL, which overrides the environment. None and empty text leave an option unset."""
    values: dict[str, Any] = {}
    for given in (_environment(), query, keywords):
        for name, value in given.items():
            if is_option(name) and (read := read_option(name, value)) is not None:
                values[name.lower().removeprefix(PREFIX)] = read
    return Options(**values)


def is_option(name: object) -> bool:
    return isinstance(name, str) and name.lower().startswith(PREFIX)  # the ORM has keys of its own that are tuples


def read_option(name: str, value: object) -> Any:
    """Raises ValueError, naming the option and what it takes."""
    option = _OPTIONS.get(name.lower())
    if option is None:
        close = difflib.get_close_matches(name.lower(), _OPTIONS, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}, which takes {_OPTIONS[close[0]].takes}? " if close else ""
        raise ValueError(f"There is no option {name!r}. {hint}The options are {', '.join(_OPTIONS)}.")
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    try:
        return option.read(value)
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{name} takes {option.takes}, not {value!r}.") from None


def check_execution_options(options: Mapping[str, object]) -> None:
    for name in filter(is_option, options):
        read_option(name, options[name])
        if name not in EXECUTION_OPTIONS:
            raise ValueError(
                f"{name} is an option of the engine. Only {', '.join(EXECUTION_OPTIONS)} can change later."
            )


def with_execution_options(options: Options, given: Mapping[str, object]) -> Options:
    if not any(map(is_option, given)):
        return options
    check_execution_options(given)
    read = {name.removeprefix(PREFIX): read_option(name, given[name]) for name in EXECUTION_OPTIONS if name in given}
    return replace(options, **{name: value for name, value in read.items() if value is not None}) if read else options


def _environment() -> dict[str, str]:
    """Other programs may use the prefix too, so a variable counts only if it is, or nearly is, an option's name."""
    prefix = PREFIX.upper()
    names = (name for name in os.environ if name.startswith(prefix))
    return {name: os.environ[name] for name in names if _is_nearly_an_option(name.lower())}


@cache
def _is_nearly_an_option(name: str) -> bool:
    return bool(difflib.get_close_matches(name, _OPTIONS, cutoff=0.9))


def _word(value: object) -> str:
    return str(value).strip().lower()


_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def _index_or_name(value: object) -> int | str:
    text = str(value).strip()
    if isinstance(value, bool) or not isinstance(value, int | str) or not text or re.fullmatch(r"-\d+", text):
        raise ValueError
    return int(text) if text.isdecimal() else text


def _items(value: object) -> list[object]:
    if isinstance(value, list | tuple | set | frozenset):
        items = [item for part in value for item in _items(part)]
    else:
        items = [item for item in value.split(",") if item.strip()] if isinstance(value, str) else [value]
    if not items:
        raise ValueError
    return items


def _device_types(value: object) -> tuple[str, ...]:
    types = tuple(map(_word, _items(value)))
    if not {"gpu", "cpu", "accelerator", "any"}.issuperset(types):
        raise ValueError
    return types


_NUMBER = r"(\d[\d_]*\.?\d*(?:e\+?\d\d?)?|\.\d+)"


def read_size(value: object) -> int:
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(i?))?(?:b|bytes)?", _word(value))
    if match is None:
        raise ValueError
    number, prefix, binary = match.groups("")
    size = Decimal(number) * (1024 if binary else 1000) ** (" kmgt".index(prefix) if prefix else 0)
    if not prefix and size != int(size):
        raise ValueError
    return int(size)


def _memory_limit(value: object) -> int | float:
    percentage = re.fullmatch(rf"{_NUMBER}\s*%", _word(value))
    limit = float(percentage[1]) / 100 if percentage else read_size(value)
    if limit <= 0 or (percentage and limit > 1):
        raise ValueError
    return limit


def _seconds(value: object) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else float(_word(value).removesuffix("s"))
    if not seconds >= 0:
        raise ValueError
    return seconds


def _folder(value: Any) -> str:
    path = os.path.abspath(os.path.expanduser(os.fsdecode(value)))
    if "\0" in path or (os.path.exists(path) and not os.path.isdir(path)):
        raise ValueError
    return path


def _cluster(value: object) -> object:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and value.strip().endswith(".json")):
        return Path(os.fsdecode(value).strip()).expanduser().absolute()
    if not isinstance(value, str):
        if "distributed.client.Client" not in [f"{base.__module__}.{base.__name__}" for base in type(value).__mro__]:
            raise ValueError
        return value
    if _word(value) != "local" and not re.fullmatch(r"(\w+://)?[^\s/]+:\d{1,5}/?", value.strip()):
        raise ValueError
    return "local" if _word(value) == "local" else value.strip().rstrip("/")


class _Option(NamedTuple):
    read: Callable[[Any], object]
    takes: str


_FLAG = _Option(lambda value: _FLAGS[_word(value)], "true or false")
_LIMIT = _Option(_memory_limit, "a positive number of bytes, a size like '8GB' or a share like '50%'")
_OPTIONS = {
    "strom_accelerate": _FLAG,
    "strom_mode": _Option(lambda v: v if isinstance(v, Mode) else Mode(_word(v)), "'auto', 'always' or 'strict'"),
    "strom_verify": _FLAG,
    "strom_max_staleness": _Option(_seconds, "a number of seconds, 0 or more"),
    "strom_platform": _Option(_index_or_name, "a platform's index or a part of its name"),
    "strom_devices": _Option(
        lambda value: tuple(map(_index_or_name, _items(value))), "devices' indexes or parts of their names"
    ),
    "strom_device_types": _Option(_device_types, "one or more of 'gpu', 'cpu', 'accelerator' and 'any'"),
    "strom_memory_limit": _LIMIT,
    "strom_host_memory_limit": _LIMIT,
    "strom_cluster": _Option(_cluster, "a cluster file, a Dask scheduler's address, a distributed.Client, or 'local'"),
    "strom_cache_dir": _Option(_folder, "the path of a folder"),
    "strom_program_cache_limit": _Option(read_size, "a number of bytes or a size like '256MB'"),
    "strom_kernel_optimize": _FLAG,
}
OPTION_NAMES = tuple(_OPTIONS)
EXECUTION_OPTIONS = ("strom_accelerate", "strom_mode", "strom_verify", "strom_max_staleness")
