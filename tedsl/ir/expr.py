"""Expression nodes. Operands of one operation share a dtype; every conversion is a `Cast`."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tedsl.ir.dtypes import BOOL, INDEX
from tedsl.ir.node import Node

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """The elements of a constant buffer, as a read-only vector."""

    elements: np.ndarray

    @property
    def data(self) -> memoryview:
        return self.elements.view("uint8").data

    @property
    def is_small(self) -> bool:
        """Whether it is written out as text, where LLVM can see its values."""
        return self.elements.nbytes <= 4096

    @cached_property
    def limits(self) -> tuple[int, int] | None:
        """The lowest and the highest element, if they are integers."""
        values = self.elements
        has_limits = values.size and values.dtype.kind in "iu"
        return (int(values.min()), int(values.max())) if has_limits else None

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


@dataclass(eq=False, repr=False)
class Buffer:
    """A dense row-major array. Two buffers are the same only if they are one object.

    One with `contents` is compiled in, and so is neither a parameter nor allocated.
    """

    name: str
    shape: tuple[Expr, ...]
    dtype: str
    contents: Contents | None = None

    def __repr__(self) -> str:
        return f"Buffer({self.name!r})"


class Expr(Node):
    """A scalar value. The arithmetic operators build unsimplified nodes, for index maths."""

    if TYPE_CHECKING:

        @property
        def dtype(self) -> str: ...

    def _binary(self, op: str, other: Expr | int) -> Expr:
        return Binary(op, self, other if isinstance(other, Expr) else Const(other, self.dtype))

    def __add__(self, other: Expr | int) -> Expr:
        return self._binary("add", other)

    def __sub__(self, other: Expr | int) -> Expr:
        return self._binary("sub", other)

    def __mul__(self, other: Expr | int) -> Expr:
        return self._binary("mul", other)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return self._binary("floordiv", other)

    def __mod__(self, other: Expr | int) -> Expr:
        return self._binary("mod", other)


class Const(Expr):
    """A number: a Python bool, int or float to match `dtype`, and exactly representable in it."""

    value: Any
    dtype: str = INDEX


class Var(Expr):
    """A variable, told from others of its name by `serial`. Make one with `new_var`.

    A "size" is nonnegative and fixed for a whole call. An "index" counts a loop. Arithmetic on
    both is taken not to overflow, which lowering checks. "data" may hold any value of its dtype,
    and so may an `unbounded` index, which starts from int64 data.
    """

    name: str
    dtype: str
    kind: str
    serial: int
    unbounded: bool = False

    def _derived(self) -> dict[str, Any]:
        return {"variables": frozenset([self])}


def new_var(name: str, kind: str = "index", dtype: str = INDEX, unbounded: bool = False) -> Var:
    return Var(name, dtype, kind, next(_serials), unbounded)


class Cast(Expr):
    """NumPy's `astype`.

    NumPy leaves a float outside an integer dtype's range undefined. Here it goes to int64 (or
    uint64), saturating and with NaN as 0, and then wraps to the narrower dtype.
    """

    value: Expr
    dtype: str


class Reinterpret(Expr):
    """The bits of a float as another dtype of the same width, or the reverse: NumPy's `view`."""

    value: Expr
    dtype: str


class Binary(Expr):
    """`a op b` with the meaning of the NumPy ufunc in `evaluate.UFUNCS`; it never traps.

    add sub mul floordiv mod pow: any number.   min max: any dtype; NaN propagates.
    div atan2 hypot copysign: floats.           truncdiv truncmod: any number, rounding as C does.
    and or xor: bools and integers.             shl shr: integers.
    fused_mul: floats; a product that the sum directly around it takes unrounded, given an FMA.
    powi: floats; `pow` as products, for a `b` that is a small whole constant.

    Both sides are evaluated. An integer to a negative power is rounded towards zero.
    """

    op: str
    a: Expr
    b: Expr

    def _derived(self) -> dict[str, Any]:
        assert self.a.dtype == self.b.dtype, f"{self.op} of {self.a.dtype} and {self.b.dtype}"
        return {"dtype": self.a.dtype}


class Compare(Expr):
    """`a op b` for op in lt, le, eq, ne. With a NaN, only ne is true."""

    op: str
    a: Expr
    b: Expr

    def _derived(self) -> dict[str, Any]:
        assert self.a.dtype == self.b.dtype, f"{self.op} of {self.a.dtype} and {self.b.dtype}"
        return {"dtype": BOOL}


class Unary(Expr):
    """`op(a)`, of `a`'s dtype.

    neg abs: any number.     not: bools and integers.     bit_length: integers, of |a|.
    popcount: integers, of their bits.
    floor ceil trunc round (halves to even) sqrt rsqrt, and `evaluate.APPROXIMATE`: floats.
    """

    op: str
    a: Expr

    def _derived(self) -> dict[str, Any]:
        return {"dtype": self.a.dtype}


class Select(Expr):
    """`a if condition else b`. The branch not taken reads nothing, unless `eager` allows it."""

    condition: Expr
    a: Expr
    b: Expr
    eager: bool = False

    def _derived(self) -> dict[str, Any]:
        assert self.condition.dtype == BOOL and self.a.dtype == self.b.dtype
        return {"dtype": self.a.dtype}


class Load(Expr):
    """An element of a buffer, by one int64 index per axis, or a single flat one once flattened."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    def _derived(self) -> dict[str, Any]:
        return {"dtype": self.buffer.dtype, "reads": True}


class DataSize(Expr):
    """A size read from tensors: `max(value, 0)`, fixed for a whole call. Lowering removes it."""

    value: Expr

    def _derived(self) -> dict[str, Any]:
        return {"dtype": INDEX, "reads": False}


class Failure(Node):
    """An error to raise: the name of a class in `tedsl.errors`, and text mixed with int64s."""

    error: str
    message: tuple[str | Expr, ...]


class Checked(Expr):
    """`value` if `condition` holds. Otherwise the kernel stops, without evaluating `value`."""

    condition: Expr
    failure: Failure
    value: Expr

    def _derived(self) -> dict[str, Any]:
        return {"dtype": self.value.dtype, "reads": True}


class Range(Node):
    """`var` runs from `start` up to, and not including, `stop`."""

    var: Var
    start: Expr
    stop: Expr


class Reduction(Node):
    """A loop nest that carries a tuple of values; `Reduced` picks one of its results.

        state = init
        for ranges, outermost first:
            if where:
                if until: return state
                operands = sources
                state = step
        return state

    With operands, `step` is an associative and commutative function of `state` and `operands`
    alone, so the iterations may run in any order. With none, it is a fold, whose order is fixed.
    Only a fold has a condition in `until`, and at most one.
    """

    name: str
    state: tuple[Var, ...]
    init: tuple[Expr, ...]
    ranges: tuple[Range, ...]
    where: Expr
    operands: tuple[Var, ...]
    sources: tuple[Expr, ...]
    step: tuple[Expr, ...]
    until: tuple[Expr, ...] = ()

    def _derived(self) -> dict[str, Any]:
        return {"variables": self.variables.difference(self.bound), "reads": True}

    @property
    def bound(self) -> tuple[Var, ...]:
        return (*self.state, *self.operands, *(r.var for r in self.ranges))


class Reduced(Expr):
    """Field `index` of a reduction's final state."""

    reduction: Reduction
    index: int = 0

    def _derived(self) -> dict[str, Any]:
        return {"dtype": self.reduction.state[self.index].dtype}


ZERO, ONE = Const(0), Const(1)
TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)


def all_of(*conditions: Expr) -> Expr:
    """The conjunction of the conditions."""
    result: Expr = TRUE
    for condition in conditions:
        if condition is not TRUE:
            result = condition if result is TRUE else Binary("and", result, condition)
    return result


def any_of(*conditions: Expr) -> Expr:
    """The disjunction of the conditions."""
    result: Expr = FALSE
    for condition in conditions:
        if condition is not FALSE:
            result = condition if result is FALSE else Binary("or", result, condition)
    return result


def conjuncts(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`, without repeats."""
    found, pending, seen = [], [condition], set()
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        match part:
            case Binary("and", a, b):
                pending += [b, a]
            case other if other is not TRUE:
                found.append(other)
    return found


def within(index: Expr, start: Expr, stop: Expr) -> Expr:
    """`start <= index < stop`."""
    return all_of(Compare("le", start, index), Compare("lt", index, stop))
