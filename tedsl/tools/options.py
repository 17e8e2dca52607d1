"""Checks of the numbers that the tools take as options."""

from numbers import Integral, Real
from typing import Any

from tedsl.errors import ArgumentError


def whole(value: Any, name: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 2**48:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, but got {value!r}")
    return int(value)


def check_seconds(value: Any, name: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1e8:
        raise ArgumentError(f"{name} must be a finite number above 0, but got {value!r}")


def check_amount(value: Any, name: str) -> None:
    """It may be None, for the default."""
    if value is not None and not (isinstance(value, Real) and float(value) >= 0):
        raise ArgumentError(f"{name} must be a number of at least 0, but got {value!r}")
