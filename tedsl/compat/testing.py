"""`tvm.testing`."""

from typing import Any, TypeVar

import numpy as np

from tedsl.compat import nd
from tedsl.compat.missing import lacking

F = TypeVar("F")


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's, which broadcasts, but `atol` is not 0."""
    actual, desired = np.broadcast_arrays(np.asarray(actual), np.asarray(desired))
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def enabled_targets() -> list[tuple[str, nd.Device]]:
    return [(name, nd.device(name)) for name in ("llvm", "cuda") if nd.is_enabled(name)]


def requires_llvm(test: F) -> F:
    return test


device_enabled, uses_gpu = nd.is_enabled, requires_llvm
__getattr__ = lacking("testing", "numpy.testing")
__all__ = ["assert_allclose", "device_enabled", "enabled_targets", "requires_llvm", "uses_gpu"]
