"""Keeps what has been worked out from some objects, without keeping them."""

import weakref
from collections.abc import Iterable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Derived(Generic[Value]):
    """`value` becomes None as soon as one of its sources is freed. It must not refer to them."""

    def __init__(self, value: Value | None = None, sources: Iterable[object] = ()) -> None:
        self.value = value
        itself = weakref.ref(self)  # A circle would keep the value until the next collection.

        def forget(_: object) -> None:
            if derived := itself():
                derived.value = None

        self._watchers = [weakref.ref(source, forget) for source in sources]
