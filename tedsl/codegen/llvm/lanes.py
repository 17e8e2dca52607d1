"""How a value differs from lane to lane of a vector loop.

A uniform value is a scalar `Value`, and a varying one is a vector `Value`. Between them lies
`Linear`, the usual form of an index: it costs scalar arithmetic only, and tells loads and stores
how their elements lie in memory.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeGuard

from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, I32, I64, Value, const, const_vector

_MAX_OFFSET = 2**29
_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_LANE_FOLDS: dict[str, Callable[..., int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}
_PREDICATES = {"lt": "slt", "le": "sle", "eq": "eq", "ne": "ne"}
ALWAYS = const(I1, True)


class Linear(NamedTuple):
    """The int64 `base + scale * offsets[lane]`, with `base` and any `scale` uniform."""

    base: Value
    offsets: tuple[int, ...]
    scale: Value | None = None


Lanes: TypeAlias = Value | Linear


class Mask(NamedTuple):
    """The active lanes, whether there are any, and if a scalar test tells that, whether all are."""

    lanes: Value
    any: Value
    all: Value | None = None

    @property
    def may_be_empty(self) -> bool:
        return not self.any.known


def is_uniform(value: Lanes) -> TypeGuard[Value]:
    return isinstance(value, Value) and not value.type.lanes


def materialize(b: Builder, value: Lanes, lanes: int = 0) -> Value:
    """The value in a register. A uniform one stays scalar unless `lanes` is given."""
    if isinstance(value, Value):
        return b.splat(value, lanes)
    offsets = const_vector(I64, value.offsets)
    return b.op("add", value.base, b.op("mul", offsets, value.scale) if value.scale else offsets)


def scalar_op(b: Builder, op: str, x: Value, y: Value) -> Value:
    """add, sub or mul of uniform int64s. Constants stay known, as masks and accesses use them."""
    if x.known is not None and y.known is not None:
        return const(I64, _FOLDS[op](x.known, y.known))
    neutral = 1 if op == "mul" else 0
    if y.known == neutral or (op == "mul" and x.known == 0):
        return x
    if (x.known == neutral and op != "sub") or (op == "mul" and y.known == 0):
        return y
    return b.op(op, x, y)


def linear_op(b: Builder, op: str, x: Lanes, y: Lanes) -> Lanes | None:
    """`x op y` on int64s, if that can be done without vector arithmetic on int64s."""
    if any(isinstance(v, Value) and v.type.lanes for v in (x, y)):
        return None
    if isinstance(x, Value):
        if isinstance(y, Value):
            return scalar_op(b, op, x, y) if op in _FOLDS else None
        if op == "sub":
            return Linear(scalar_op(b, op, x, y.base), tuple(-o for o in y.offsets), y.scale)
        return linear_op(b, op, y, x) if op in ("add", "mul", "min", "max") else None
    if isinstance(y, Linear):
        return _add_linear(b, op, x, y) if op in ("add", "sub") else None
    if op in ("add", "sub"):
        return x._replace(base=scalar_op(b, op, x.base, y))
    if op == "mul":
        base = scalar_op(b, op, x.base, y)
        if y.known is not None and abs(y.known) * max(map(abs, x.offsets)) < _MAX_OFFSET:
            return _linear(b, base, [offset * int(y.known) for offset in x.offsets], x.scale)
        return Linear(base, x.offsets, scalar_op(b, op, x.scale, y) if x.scale else y)
    first, other = x.base.known, y.known
    if op not in _LANE_FOLDS or x.scale or first is None or other is None:
        return None
    if abs(first) >= _MAX_OFFSET or (other == 0 and op in ("floordiv", "mod")):
        return None
    results = [_LANE_FOLDS[op](first + offset, other) for offset in x.offsets]
    return _linear(b, const(I64, results[0]), [result - results[0] for result in results], None)


def _add_linear(b: Builder, op: str, x: Linear, y: Linear) -> Lanes | None:
    if x.scale == y.scale:
        offsets = list(map(_FOLDS[op], x.offsets, y.offsets))
        return _linear(b, scalar_op(b, op, x.base, y.base), offsets, x.scale)
    if x.offsets != y.offsets:
        return None
    scale = scalar_op(b, op, x.scale or const(I64, 1), y.scale or const(I64, 1))
    return Linear(scalar_op(b, op, x.base, y.base), x.offsets, scale)


def _linear(b: Builder, base: Value, offsets: list[int], scale: Value | None) -> Lanes:
    if not any(offsets):
        return base
    value = Linear(base, tuple(offsets), scale)
    return value if max(map(abs, offsets)) < _MAX_OFFSET else materialize(b, value)


def compare_linear(b: Builder, op: str, x: Lanes, y: Lanes, near: bool) -> Mask | None:
    """Compare indices in 32-bit lanes. A `Linear` must not overflow, nor if `near`, `y - x`.

    base + offsets < bound      ->      offsets < clamp(bound - base)
    """
    sides = [Linear(v, ()) if is_uniform(v) else v for v in (x, y)]
    left, right = sides
    if not isinstance(left, Linear) or not isinstance(right, Linear) or left.scale or right.scale:
        return None
    zeros = (0,) * len(left.offsets or right.offsets)
    offsets = list(map(operator.sub, left.offsets or zeros, right.offsets or zeros))
    low, high = min(offsets), max(offsets)
    if left.base.known is not None and right.base.known is not None:
        limit = right.base.known - left.base.known
        truths = [getattr(operator, op)(offset, limit) for offset in offsets]
        return Mask(const_vector(I1, truths), const(I1, any(truths)))
    bases = right.base, left.base
    gap = b.op("sub", *bases) if near else b.intrinsic("ssub.sat", *bases)
    clamped = b.intrinsic("smin", b.intrinsic("smax", gap, low - 1), high + 1)
    lanes = b.compare(_PREDICATES[op], const_vector(I32, offsets), b.resize(clamped, I32))
    if op not in ("lt", "le"):
        return Mask(lanes, b.any(lanes))
    return Mask(lanes, *(b.compare(_PREDICATES[op], end, gap) for end in (low, high)))
