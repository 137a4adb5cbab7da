"""What is derived lasts no longer than its sources."""

import weakref

from strom_sqla.derived import Derived


class Thing:
    pass


def test_the_value_is_freed_with_any_of_its_sources():
    sources = [Thing(), Thing()]
    derived = Derived(Thing(), sources)
    value = weakref.ref(derived.value)
    del sources[1]
    assert derived.value is None and value() is None


def test_the_value_is_freed_with_its_holder():
    source = Thing()
    value = weakref.ref(Derived(Thing(), [source]).value)
    assert value() is None
