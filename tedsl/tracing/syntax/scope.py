"""What NumPy's syntax remembers while one function is traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from tedsl.lang import Output


@dataclass(frozen=True)
class Scope:
    in_place: bool = False
    """Whether `x += y` writes into `x`. Otherwise it rebinds the name."""
    constants: dict[tuple[object, ...], Output] = field(default_factory=dict)
    """By its contents, each captured array, so that a loop does not copy it at every step."""
    coordinates: dict[Output, Output] = field(default_factory=dict)
    """Where each mask is true, so that all that it selects has one size."""
    selections: dict[Output, tuple[Output, Output]] = field(default_factory=dict)
    """For each `x[mask]` whose mask covers the first axes, the `x` and the `mask`."""


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def scope() -> Scope:
    """That of the function being traced. Outside one, nothing is remembered."""
    return _current.get() or Scope()


@contextmanager
def tracing(in_place: bool) -> Iterator[None]:
    token = _current.set(replace(scope(), in_place=in_place))
    try:
        yield
    finally:
        _current.reset(token)
