"""Bounds on the elements of constants, so that a pass can tell what would overflow or underflow."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tedsl.graph.ir.expr import Call, Constant, Expr, Literal, is_op_call
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.passes.common import only_moves
from tedsl.runtime.mapped import streamed

HEADROOM = 2.0**20
"""A rewrite may make partial results this much larger, and so keeps constants this far from inf."""


class Magnitudes(NamedTuple):
    """Each element is zero, or its absolute value lies between `least` and `most`."""

    least: float
    most: float
    has_zeros: bool

    def is_far_from_overflow(self, dtype: str) -> bool:
        return self.most * HEADROOM <= float(np.finfo(dtype).max)

    def is_normal(self, dtype: str) -> bool:
        return self.least >= float(np.finfo(dtype).smallest_normal)


_known: WeakKeyDictionary[Expr, Magnitudes | None] = WeakKeyDictionary()
_INFINITE = Magnitudes(0, math.inf, True)


def magnitudes(value: Expr) -> Magnitudes | None:
    """The bounds of a float constant, also through arithmetic and moves. None for other values."""
    for node in post_order(value, enter=lambda node: node not in _known):
        if isinstance(node, Constant):
            _known[node] = _of_constant(node)
        else:
            _known[node] = _of_call(node) if is_op_call(node) else None
    return _known[value]


def _of_constant(constant: Constant) -> Magnitudes | None:
    data = np.array(float(constant.number)) if isinstance(constant, Literal) else constant.data
    if data.dtype not in (np.float32, np.float64):
        return None
    least, most, has_zeros = math.inf, 0.0, False
    for chunk in streamed([data.reshape(-1).view("uint8")]):
        sizes = np.abs(np.frombuffer(chunk, data.dtype))
        if not math.isfinite(largest := sizes.max()):
            return _INFINITE
        if (smallest := sizes.min()) == 0:
            smallest, has_zeros = sizes.min(initial=math.inf, where=sizes > 0), True
        least, most = min(least, float(smallest)), max(most, float(largest))
    return Magnitudes(least, most, has_zeros)


def _of_call(call: Call) -> Magnitudes | None:
    match call.op.name, [_known[arg] for arg in call.args]:
        case "multiply", [Magnitudes() as a, Magnitudes() as b]:
            return _product(a, b)
        case "divide", [Magnitudes() as a, Magnitudes(least, most, has_zeros)]:
            inverse = _INFINITE if has_zeros or not most else Magnitudes(1 / most, 1 / least, False)
            return _product(a, inverse)
        case "add" | "subtract", [Magnitudes() as a, Magnitudes() as b]:
            return Magnitudes(0, a.most + b.most, True)
        case name, [Magnitudes() as a] if name == "negative" or only_moves(call):
            return a
    return None


def _product(a: Magnitudes, b: Magnitudes) -> Magnitudes:
    if math.inf in (a.most, b.most):
        return _INFINITE
    least = a.least * b.least if a.most and b.most else math.inf
    return Magnitudes(least, a.most * b.most, a.has_zeros or b.has_zeros)
