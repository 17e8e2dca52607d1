"""Rough numbers for choosing a schedule: sizes, index ranges and strides. None is a proof."""

import math
from collections.abc import Iterable, Mapping

from tedsl.arith import Polynomial, exact
from tedsl.ir import Binary, Buffer, Const, Expr, Load, Node, Select, Var, dtypes, walk

Interval = tuple[int, int]
Box = Mapping[Var, Interval]
TYPICAL_SIZE = 256
"""What a symbolic size is taken to be."""


def interval(expr: Expr, box: Box) -> Interval | None:
    """The lowest and highest value of an index over a box; None if data or other loops decide."""
    if expr.reads:
        return None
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
        case Select(_, a, _):
            return found[a]
        case Binary(op, a, b):
            left, right = found[a], found[b]
            return _operation(op, left, right) if left and right else None
    fixed = all(var.kind == "size" for var in node.variables)
    return (TYPICAL_SIZE, TYPICAL_SIZE) if fixed else None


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


def size(expr: Expr) -> int:
    """A size or a loop's extent as a number, at least 1."""
    known = expr.value if isinstance(expr, Const) else (interval(expr, {}) or (0, TYPICAL_SIZE))[1]
    return max(known, 1)


def shape(buffer: Buffer) -> list[int]:
    return [size(extent) for extent in buffer.shape]


def footprint(load: Load, box: Box) -> list[Interval]:
    """The part of its buffer that a load reads over a box."""
    pairs = zip(load.indices, shape(load.buffer), strict=True)
    spans = [(interval(index, box) or (0, n - 1), n) for index, n in pairs]
    return [span if span[1] - span[0] < n else (0, n - 1) for span, n in spans]


def volume(intervals: Iterable[Interval]) -> int:
    return math.prod(high - low + 1 for low, high in intervals)


def stride(load: Load, axis: Var, point: Mapping[Var, int]) -> int | None:
    """How many elements a load moves as `axis` goes one step on from `point`."""
    if axis not in load.variables:
        return 0
    here = {var: (point.get(var, 0),) * 2 for var in load.variables}
    there = {**here, axis: (here[axis][0] + 1,) * 2}
    total = 0
    for index, extent in zip(load.indices, shape(load.buffer), strict=True):
        total *= extent
        if axis in index.variables:
            index = _without_offsets(index, axis)
            before, after = interval(index, here), interval(index, there)
            if before is None or after is None:
                return None
            total += after[0] - before[0]
    return total


def _without_offsets(index: Expr, axis: Var) -> Expr:
    """An index without the terms that come from data and stay the same along an axis."""
    if not index.reads:
        return index
    terms = {m: c for m, c in exact(index).terms.items() if any(axis in x.variables for x in m)}
    return Polynomial(terms).expr()
