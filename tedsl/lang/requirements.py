"""Constraints on sizes, and the computations that they guard."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tedsl import poly
from tedsl.arith import simplify
from tedsl.errors import DefinitionError, DTypeError, ShapeError
from tedsl.ir import ZERO, Cast, Check, Compare, DataSize, Expr, Failure, Node, Var, dtypes, walk
from tedsl.lang.definition import buffers_read, check_fixed
from tedsl.lang.tensor import Operation, Output, Tensor, producers_first
from tedsl.lang.value import as_value

_MOST_WAITING = 1000


class _Requirements(threading.local):
    def __init__(self) -> None:
        self.waiting: list[Check] = []
        self.collectors: list[tuple[str, list[Check]]] = []


_requirements = _Requirements()


def require(condition: Any, message: str, on: Tensor | Sequence[Tensor] | None = None) -> None:
    """State a constraint on sizes.

    It is dropped if it always holds, raises `ShapeError` now if it never does, and is otherwise
    checked at each call of a kernel that holds a tensor of `on`. Without `on`, it guards the next
    computation to use any of those sizes.

    >>> from tedsl import te
    >>> n = te.var("n")
    >>> x = te.placeholder((n,))
    >>> pairs = te.compute((n // 2,), lambda i: x[2 * i] + x[2 * i + 1])
    >>> te.require(n % 2 == 0, "the length must be even", on=pairs)
    """
    guarded = None if on is None else _operations(on)
    test = simplify(as_value(condition).to(dtypes.BOOL))
    check_fixed(test, "a requirement")
    truth = poly.decide(test)
    if truth is False:
        raise ShapeError(message)
    if truth:
        return
    failure = _failure(str(message), test)
    if test.reads:
        test = Compare("lt", ZERO, DataSize(Cast(test, dtypes.INDEX)))
    check = Check(test, failure)
    if guarded is not None:
        _guard(guarded, check)
        return
    _requirements.waiting = [*_requirements.waiting[-_MOST_WAITING:], check]
    for _, collected in _requirements.collectors:
        collected.append(check)


def _operations(on: object) -> list[Operation]:
    tensors: Sequence[Any] = on if isinstance(on, tuple | list) else [on]
    if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise DTypeError(f"on must be a tensor or a list of tensors, but got {on!r}")
    return [tensor.op for tensor in tensors]


def _guard(ops: Sequence[Operation], check: Check) -> None:
    read = producers_first(b.op for b in buffers_read(check) if isinstance(b, Output))
    for op in ops:
        if op in read or (read and not op.definition):
            raise DefinitionError(
                f"a requirement that reads tensors is checked before what it guards, so it cannot "
                f"be on {op.name}; put it on a tensor that is computed after those"
            )
    for op in ops:
        op.requirements = tuple(dict.fromkeys([*op.requirements, check]))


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
