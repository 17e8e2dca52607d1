"""Rough sizes, and the parts of tensors that loops read. None of it is a proof."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from tedsl.arith import simplify
from tedsl.ir import ZERO, Binary, Const, Expr, Load, Node, Range, Select, Var, dtypes, walk

Interval = tuple[int, int]
Box = Mapping[Var, Interval]

TYPICAL_SIZE = 256
"""What a symbolic size is taken to be, wherever a choice affects only speed or space."""
TYPICAL_RAGGED_ROW = 16
"""Likewise, the length of a range whose ends are read from data."""


def interval(expr: Expr, box: Box) -> Interval | None:
    """The lowest and highest value of an index over a box; None if data or other loops decide."""
    if expr.reads:
        return None
    if isinstance(expr, Const | Var):
        return _interval(expr, box, {})
    found: dict[Node, Interval | None] = {}
    for node in walk(expr, enter=lambda n: isinstance(n, Expr) and n.dtype == dtypes.INDEX):
        found[node] = _interval(node, box, found)
    return found[expr]


def _interval(node: Node, box: Box, found: Mapping[Node, Interval | None]) -> Interval | None:
    match node:
        case Const(value):
            return value, value
        case Var(kind="index"):
            return box.get(node)
        case Select(condition, a, b):
            left, right = found[a], found[b]
            if _is_fixed(condition):
                return left
            return (min(left[0], right[0]), max(left[1], right[1])) if left and right else None
        case Binary("mod", a, b) if not _is_digit(a) and (size := found[b]):
            return 0, size[1] - 1  # Lowering cannot tell where it wraps.
        case Binary("sub", a, b) if (
            b.variables and _is_fixed(node) and _cancels(found[a], found[b])
        ):
            return found[a]  # What is taken from a size, such as a window, is the smaller by far.
        case Binary(op, a, b):
            left, right = found[a], found[b]
            return _operation(op, left, right) if left and right else None
    return (TYPICAL_SIZE, TYPICAL_SIZE) if _is_fixed(node) else None


def _cancels(a: Interval | None, b: Interval | None) -> bool:
    return a is not None and b is not None and 2 * b[0] > a[1] >= TYPICAL_SIZE // 2


def _is_digit(node: Node) -> bool:
    while isinstance(node, Binary) and node.op == "floordiv":
        node = node.a
    return isinstance(node, Var) or _is_fixed(node)


def _is_fixed(node: Node) -> bool:
    return all(var.kind == "size" for var in node.variables)


def _operation(op: str, a: Interval, b: Interval) -> Interval | None:
    match op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            corners = [x * y for x in a for y in b]
            return min(corners), max(corners)
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "floordiv" if b[0] > 0:
            return a[0] // b[1], a[1] // b[0]
        case "mod" if b[0] > 0:
            wraps = a[0] // b[0] != a[1] // b[0]
            return (0, b[1] - 1) if wraps else (a[0] % b[0], a[1] % b[0])
    return None


@lru_cache(maxsize=1024)
def typical(size: Expr) -> int:
    """A size as a number: its value, or else a guess, which is at least 1."""
    if isinstance(size, Const):
        return int(size.value)
    return max((interval(size, {}) or (0, TYPICAL_SIZE))[1], 1)


def typical_shape(shape: Iterable[Expr]) -> list[int]:
    """Each size as a number of at least 1, so that an empty tensor has strides too."""
    return [max(typical(size), 1) for size in shape]


def typical_length(span: Range, box: Box) -> int:
    """The most values that a range has while the loops around it stay in a box; at least 1."""
    if span.start.reads or span.stop.reads:
        return TYPICAL_RAGGED_ROW
    found = interval(span.stop if span.start is ZERO else simplify(span.stop - span.start), box)
    return max(found[1], 1) if found else TYPICAL_SIZE


def footprint(load: Load, box: Box) -> list[Interval]:
    """The part of its buffer that a load reads over a box."""
    pairs = zip(load.indices, typical_shape(load.buffer.shape), strict=True)
    spans = [(interval(index, box) or (0, n - 1), n) for index, n in pairs]
    return [span if span[1] - span[0] < n else (0, n - 1) for span, n in spans]


def volume(intervals: Iterable[Interval]) -> int:
    return math.prod(high - low + 1 for low, high in intervals)
