"""Pickles what clients and workers tell each other. Bulky values that both sides have travel as their digests."""

import hashlib
import io
import pickle
import weakref
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
from distributed.protocol.serialize import to_serialize

from strom_sqla.execution.results.decoding import Decoder
from strom_sqla.plan.statistics import Dictionary

_LEAST_NAMED_BYTES = 1 << 16
_LEAST_FRAMED_BYTES = 1 << 18

_by_digest: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_digests: dict[int, str] = {}  # by id, while the value lives
_pickled: weakref.WeakKeyDictionary[Decoder, bytes] = weakref.WeakKeyDictionary()


def _source_digest() -> str:
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in root, root / "codegen", root / "kernels":  # In a checkout, the last two are links.
        for path in sorted(folder.rglob("*")):
            is_linked = folder == root and path.relative_to(root).parts[0] in ("codegen", "kernels")
            if path.suffix in (".py", ".cl") and not is_linked:
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


VERSION = _source_digest()  # Plans and results are pickled, so both sides must have the same code.


class Unknown(Exception):
    """A digest names a value that this side does not have. The message must be sent in full."""


class _Pickler(pickle.Pickler):
    in_full = names_arrays = False

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Dictionary):
            return _named, (_digest(value), Dictionary, value.values if self.in_full else None)
        if isinstance(value, Decoder):  # It comes with each of a plan's results, and is slow to pickle and to make.
            return _named, (_digest(value), _decoder, _layout(value, self.in_full))
        if self.names_arrays and isinstance(value, np.ndarray) and value.nbytes >= _LEAST_NAMED_BYTES:
            return _named, (_digest(value), pickle.loads, pickle.dumps(value) if self.in_full else None)
        if isinstance(value, FunctionType) and value.__closure__:  # cloudpickle is too slow for whole messages.
            return pickle.loads, (cloudpickle.dumps(value),)
        return NotImplemented


def dumps(message: object, in_full: bool, names_arrays: bool = False) -> bytes:
    pickler = _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.in_full, pickler.names_arrays = in_full, names_arrays
    pickler.dump(message)
    return file.getvalue()


def framed(content: bytes) -> object:
    """Dask copies plain bytes, and sends wrapped ones as they are, after much ado."""
    return to_serialize(content) if len(content) >= _LEAST_FRAMED_BYTES else content


def _named(digest: str, make: Callable[[Any], object], content: object) -> object:
    if (value := _by_digest.get(digest)) is None:
        if content is None:
            raise Unknown
        _remember(value := make(content), digest)
    return value


def _layout(decoder: Decoder, in_full: bool) -> bytes:
    if in_full:
        return dumps((decoder.forms, decoder.parts), True)
    return _pickled.get(decoder) or _pickled.setdefault(decoder, dumps((decoder.forms, decoder.parts), False))


def _decoder(layout: bytes) -> Decoder:
    return Decoder(*pickle.loads(layout))


def _digest(value: Any) -> str:
    if (digest := _digests.get(id(value))) is None:
        if isinstance(value, Dictionary):
            content = np.array([len(value.values), *map(len, value.values)]).tobytes() + b"".join(value.values)
        elif isinstance(value, Decoder):
            content = _layout(value, False)
        else:
            content = f"{value.dtype}{value.shape}".encode() + value.tobytes()
        _remember(value, digest := hashlib.sha256(content).hexdigest())
    _by_digest.setdefault(digest, value)
    return digest


def _remember(value: object, digest: str) -> None:
    _by_digest.setdefault(digest, value)
    _digests[id(value)] = digest
    weakref.finalize(value, _digests.pop, id(value), None).atexit = False
