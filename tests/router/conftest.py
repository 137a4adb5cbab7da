import pytest

from tests.router.auto import Times


@pytest.fixture
def times(monkeypatch):
    """Replaces the times that mode `auto` observes, and lets it take tables of 30 rows."""
    return Times(monkeypatch)
