"""Kernels run in the interpreter. With TEDSL_TEST_GPU=real, as in `make gpu`, they run on a GPU."""

import pytest

from tests.gpu.rig.driver import IS_REAL, installed


@pytest.fixture
def fake():
    """The fake driver, for tests that look at what it is asked."""
    with installed() as driver:
        yield driver


@pytest.fixture
def gpu(request):
    """Somewhere for kernels to run."""
    if not IS_REAL:
        request.getfixturevalue("fake")
