"""Each test has an empty cache of its own, so that none depends on what ran before it."""

import os
import shutil
import tempfile

import ml_dtypes  # noqa: F401  (With it, tests can give NumPy the name of every dtype.)
import pytest


def pytest_configure(config):
    """Whatever is built while tests are collected, or for a whole module, stays out of home too."""
    folder = tempfile.TemporaryDirectory(prefix="tedsl-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["TEDSL_CACHE_DIR"] = folder.name
    os.environ.pop("TEDSL_CACHE_MB", None)


@pytest.fixture(autouse=True)
def _own_cache():
    shared = os.environ["TEDSL_CACHE_DIR"]
    os.environ["TEDSL_CACHE_DIR"] = own = os.path.join(shared, "test")
    yield
    os.environ["TEDSL_CACHE_DIR"] = shared
    shutil.rmtree(own, ignore_errors=True)
