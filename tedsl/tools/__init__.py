"""Tools for everyday use, on top of the compiler, the operators and the default schedules."""

import os
import sys

BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def let_blas_choose() -> None:
    """For programs that race NumPy: drop the overrides, which OpenBLAS reads as NumPy loads."""
    if "numpy" not in sys.modules:
        for name in BLAS_OVERRIDES:
            os.environ.pop(name, None)
