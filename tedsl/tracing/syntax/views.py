"""Assignment, on tensors that never change: a name moves on to a new one, and its views follow.

y = x + 1       # y names the tensor "add"
v = y[1:]       # a view: y, and how to read and write that part of it
v[0] = 5        # y now names "assign"
y.sum()         # reads "assign"; so does v, when it is next used
"""

from collections.abc import Callable

import numpy as np

import topi
from tedsl.errors import ArgumentError, DefinitionError, DTypeError
from tedsl.lang import Output, Tensor, Value, as_value, decided
from tedsl.tracing.syntax.operands import Array, ArrayLike, array, is_graph_value, is_traced

Read = Callable[[Tensor], Tensor]
"""From a tensor to the part of it that a view shows."""
Write = Callable[[Tensor, Tensor], Tensor]
"""From a tensor and new contents for that part to the new whole."""


class View(Tensor):
    """A part of `base`, or another arrangement of it, that sees what is assigned to `base`."""

    def __init__(
        self, base: Tensor, read: Read, write: Write | None, contiguous: bool = False
    ) -> None:
        """Without `write`, it is read-only. `contiguous` says that NumPy's would be C-ordered."""
        self.base, self.read, self.write, self.contiguous = base, read, write, contiguous
        self._source = base.buffer
        self._buffer = read(snapshot(base)).buffer

    @property
    def buffer(self) -> Output:  # type: ignore[override]
        if self.base.buffer is not self._source:
            self._buffer, self._source = self.read(snapshot(self.base)).buffer, self.base.buffer
        return self._buffer


def view(base: Array, read: Read, write: Write | None = None, contiguous: bool = False) -> Array:
    """A `View` of a tensor. A graph value is never assigned to, so it needs none."""
    return read(base) if is_graph_value(base) else View(base, read, write, contiguous)


def owned(contents: Array, contiguous: bool = True) -> Array:
    """An array of its own, as `np.zeros` gives, that starts out with these contents."""
    if is_graph_value(contents):
        return contents
    return View(Tensor(contents.buffer), lambda whole: whole, lambda _, new: new, contiguous)


def perhaps_view(base: Array, read: Read, name: str) -> Array:
    """What NumPy makes a view or a copy, by a layout in memory that is not known here.

    The two are alike until either side is assigned to, so only that is refused.
    """
    if is_graph_value(base):
        return read(base)
    first = base.buffer

    def refuse(*_: Tensor) -> Tensor:
        raise DefinitionError(
            f"whether NumPy's {name} of {first.name} shares its memory depends on the layout, and "
            f"an assignment here would show the difference; call .copy() before {name} for a view "
            "of the copy, or after it for a tensor of its own"
        )

    return View(base, lambda whole: read(whole) if whole.buffer is first else refuse(), refuse)


def is_contiguous(x: Array) -> bool:
    """Whether it is sure that NumPy's array would be C-ordered."""
    if isinstance(x, View):
        return x.contiguous
    return not is_graph_value(x) and sum(decided(size == 1) is not True for size in x.shape) < 2


def snapshot(x: Tensor) -> Tensor:
    """The tensor that `x` names at present."""
    return x.buffer.tensor


def stored(value: ArrayLike, dtype: str) -> Tensor | Value:
    """A value as it is once assigned into an array of `dtype`, but for broadcasting."""
    if not is_traced(value):
        try:
            value = np.asarray(value, dtype)[()]
        except (OverflowError, TypeError, ValueError) as error:
            raise DTypeError(f"cannot assign {value!r} to a tensor of {dtype}: {error}") from None
    result = as_value(value) if isinstance(value, Value | np.generic) else array(value)
    if is_graph_value(result):
        raise DTypeError("cannot assign a graph value to a tensor")
    exact = result.dtype == dtype and not (isinstance(result, Value) and result.weak)
    return result if exact else result.astype(dtype)


def assign(target: Array, value: ArrayLike) -> None:
    """`target[...] = value`."""
    check_writable(target)
    new = stored(value, target.dtype)
    if isinstance(new, Value):
        new = topi.full(new, target.shape)
    while new.ndim > target.ndim and decided(new.shape[0] == 1):
        new = topi.squeeze(new, 0)
    if new.buffer.shape != target.buffer.shape:
        new = topi.broadcast_to(new, target.shape)
    rebind(target, new)


def check_writable(target: Array) -> None:
    if not isinstance(target, Tensor):
        what = "a graph value" if is_graph_value(target) else "a NumPy array while tracing"
        advice = (
            "build the new value with np.where or np.concatenate"
            if is_graph_value(target)
            else "make it with like=x, as in np.zeros(shape, like=x), where x is a tensor, "
            "or write a = a + b for a += b"
        )
        raise DTypeError(f"cannot assign to {what}; {advice}")
    while isinstance(target, View):
        if target.write is None:
            raise ArgumentError(f"{target.name} is read-only, as in NumPy; assign to a .copy()")
        target = target.base
    if target is snapshot(target) and not target.op.definition:
        raise DefinitionError(
            f"cannot assign into the argument {target.name}; assign to {target.name}.copy(), or "
            "use tedsl.jit(fn, inplace=True) to write into the caller's array"
        )


def rebind(target: Tensor, new: Tensor) -> None:
    """Let a writable tensor, and all that shares its memory, name new contents of its shape."""
    while isinstance(target, View):
        base, write = target.base, target.write
        assert write
        target, new = base, write(snapshot(base), new)
    if snapshot(target) is target:  # What has read the old contents must go on seeing them.
        target.buffer.tensor = Tensor(target.buffer)
    target.buffer = new.buffer
