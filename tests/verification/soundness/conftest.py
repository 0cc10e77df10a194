from collections import deque

import pytest

from fuzzer.verification.finite import plan
from fuzzer.verification.networks import lowering


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    """A file that passed in one test must not be spared the error that another plants."""
    monkeypatch.setattr(lowering, "_CHECKED", deque(maxlen=0))


@pytest.fixture
def unguarded(monkeypatch):
    """Lets a wrong rule through, so that what comes after the checks can be tested."""

    def switch_off(patch=monkeypatch):
        for module, name in (lowering, "_check"), (lowering, "_compare"), (plan, "_check"):
            patch.setattr(module, name, lambda *_: None)

    return switch_off
