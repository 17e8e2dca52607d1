"""`tvm.testing`."""

from typing import Any

import numpy as np

from tedsl.compat.missing import lacking


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's, but the shapes must be equal, and `atol` is not 0."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


__getattr__ = lacking("testing", "numpy.testing")
__all__ = ["assert_allclose"]
