"""Size variables, scalar arguments, shapes, and requirements on them."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tedsl import poly
from tedsl.arith import cancel, simplify
from tedsl.errors import DefinitionError, DTypeError, ShapeError
from tedsl.ir import (
    ZERO,
    Cast,
    Check,
    Compare,
    Const,
    DataSize,
    Expr,
    Failure,
    Node,
    Var,
    dtypes,
    new_var,
    walk,
)
from tedsl.lang.tensor import Operation
from tedsl.lang.value import Value, as_index, as_value, size_value

MOST_AXES = 32
_MOST_WAITING = 1000


def check_name(name: Any) -> str:
    if not isinstance(name, str):
        raise DTypeError(f"a name must be a string, but got {name!r}")
    return name


def var(name: str = "n") -> Value:
    """A nonnegative size, learnt at each call from the arrays' shapes or passed as an argument."""
    return Value(new_var(check_name(name), "size"), "index")


def scalar(name: str, dtype: Any = "float32") -> Value:
    """A number of any sign, to be listed among a kernel's arguments."""
    return Value(new_var(check_name(name), "data", dtypes.canonical(dtype)))


def _check_fixed(expr: Expr, role: str) -> None:
    if loops := sorted(v.name for v in expr.variables if v.kind == "index"):
        raise DefinitionError(f"{role} cannot depend on a loop index, but `{expr}` uses {loops[0]}")


def as_size(size: Any, role: str = "a size") -> Expr:
    """One entry of a shape, simplified."""
    expr = simplify(as_index(size, role))
    if isinstance(expr, Const) and expr.value < 0:
        raise ShapeError(f"{role} cannot be negative, but got {expr.value}")
    _check_fixed(expr, role)
    outside = walk(expr, enter=lambda node: not isinstance(node, DataSize))
    if expr.reads or any(isinstance(node, Var) and node.kind == "data" for node in outside):
        return DataSize(expr)
    return expr


def as_shape(shape: Any, name: str) -> tuple[Expr, ...]:
    """A shape as users give it, a lone size included."""
    sizes = shape if isinstance(shape, tuple | list | range) or np.ndim(shape) == 1 else [shape]
    if len(sizes) > MOST_AXES:
        raise ShapeError(f"{name} has {len(sizes)} axes, but the limit is {MOST_AXES}")
    return tuple(as_size(size, f"a size of {name}") for size in sizes)


def simplified(size: Any) -> Any:
    """An integer expression in its simplest form: a Python int if it is constant."""
    return size_value(simplify(as_index(size, "a size")))


def exact_quotient(total: Any, divisor: Any) -> Any:
    """`total // divisor` where it is known to divide, with common factors cancelled."""
    top, bottom = as_index(total, "a size"), as_index(divisor, "a size")
    return size_value(cancel(top, bottom) or simplify(top // bottom))


def decided(condition: Any) -> bool | None:
    """Whether a condition on sizes always holds (True), never does (False), or depends (None)."""
    return poly.decide(as_value(condition).to(dtypes.BOOL))


class _Requirements(threading.local):
    def __init__(self) -> None:
        self.waiting: list[Check] = []
        self.collectors: list[tuple[str, list[Check]]] = []


_requirements = _Requirements()


def require(condition: Any, message: str) -> None:
    """State a constraint on sizes, before the computation that relies on it.

    It is dropped if it always holds, raises `ShapeError` now if it never does, and is otherwise
    checked at each call of a kernel that holds the next computation to use any of those sizes.
    """
    test = simplify(as_value(condition).to(dtypes.BOOL))
    _check_fixed(test, "a requirement")
    truth = poly.decide(test)
    if truth is False:
        raise ShapeError(message)
    if truth:
        return
    failure = _failure(str(message), test)
    if test.reads:
        test = Compare("lt", ZERO, DataSize(Cast(test, dtypes.INDEX)))
    check = Check(test, failure)
    _requirements.waiting = [*_requirements.waiting[-_MOST_WAITING:], check]
    for _, collected in _requirements.collectors:
        collected.append(check)


def _failure(message: str, test: Expr) -> Failure:
    """The error of a requirement at a call, which tells whose it is and what the sizes were."""
    for name, _ in reversed(_requirements.collectors):
        if name and not message.startswith((f"{name}:", f"{name} ")):
            message = f"{name}: {message}"
    return Failure("ShapeError", (message, *sizes_text(test)))


def sizes_text(expr: Expr) -> list[str | Expr]:
    """The values of the sizes in an expression, as the end of a `Failure`'s message."""
    sizes = [node for node in walk(expr) if isinstance(node, Var) and node.kind == "size"]
    values = [part for size in sizes for part in (", ", f"{size.name} = ", size)]
    return [" (with ", *values[1:], ")"] if sizes else []


def _unknowns(*roots: Node) -> set[Any]:
    """What ties a requirement to a computation: sizes, scalars and the tensors read."""
    found: set[Any] = set()
    for node in walk(*roots):
        if isinstance(node, Var):
            found.add(node)
        elif (buffer := getattr(node, "buffer", None)) is not None:
            found.update([buffer], *(size.variables for size in buffer.shape))
    return found


def claim_requirements(ops: Iterable[Operation]) -> None:
    """Give each waiting requirement to the first of `ops` that shares a size with it."""
    for op in ops:
        if _requirements.waiting and op.definition:
            used = _unknowns(op.definition)
            mine = [c for c in _requirements.waiting if not used.isdisjoint(_unknowns(c.condition))]
            op.requirements += tuple(mine)
            _requirements.waiting = [c for c in _requirements.waiting if c not in mine]


@contextmanager
def requirements(name: str = "") -> Iterator[list[Check]]:
    """Collect what a function requires, so that the caller can attach it to all of its results."""
    collected: list[Check] = []
    _requirements.collectors.append((name, collected))
    try:
        yield collected
    finally:
        _requirements.collectors.pop()
        _requirements.waiting = [c for c in _requirements.waiting if c not in collected]
