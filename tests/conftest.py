import importlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tinygrad_bp import manual_seed
from tinygrad_bp.engine.numpy_api import FUNCTIONS

# HYPOTHESIS_PROFILE=thorough or exhaustive searches longer, and from a new seed each time.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=25, **_common)
settings.register_profile("thorough", derandomize=False, max_examples=300, **_common)
settings.register_profile("exhaustive", derandomize=False, max_examples=2000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _seeded():
    manual_seed(0)


@pytest.fixture
def example(monkeypatch):
    """Imports a script of examples/ by its name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


@pytest.fixture
def own_table():
    """Forgets the NumPy functions that a test declares operations for."""
    before = dict(FUNCTIONS)
    yield
    FUNCTIONS.clear()
    FUNCTIONS.update(before)
