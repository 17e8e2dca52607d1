"""How a load moves through memory as loops advance, away from clamps and other borders.

An index is differentiated at one point in the middle of the loops. So a mirrored or periodic
border, a flattened operand and a plain one all come out with the strides that they mostly have.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tedsl.analysis.footprints import TYPICAL_SIZE, typical_shape
from tedsl.ir import (
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Select,
    Unary,
    Var,
    dtypes,
    walk,
)

_TESTS: dict[str, Callable[[float, float], bool]] = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}


@dataclass(frozen=True)
class Index:
    """An index near one point: its value there, and how much it grows with each variable."""

    value: float
    slopes: Mapping[Var, float] = field(default_factory=dict)
    irregular: frozenset[Var] = frozenset()
    """The variables along which it follows no slope, mostly because data decides."""
    period: float = math.inf
    """How many values it takes before it wraps around."""

    def scaled(self, factor: float) -> Index:
        slopes = {var: slope * factor for var, slope in self.slopes.items() if factor}
        return Index(self.value * factor, slopes, self.irregular, self.period)

    def wrapped(self, period: float) -> Index:
        """Modulo `period`, whole multiples of which move it nowhere."""
        slopes = {var: slope for var, slope in self.slopes.items() if slope % period}
        return Index(self.value % period, slopes, self.irregular, period)

    def plus(self, other: Index) -> Index:
        slopes = dict(self.slopes)
        for var, slope in other.slopes.items():
            slopes[var] = slopes.get(var, 0) + slope
        periods = [each.period for each in (self, other) if each.slopes] or [math.inf]
        irregular = self.irregular | other.irregular
        return Index(self.value + other.value, slopes, irregular, max(periods))


def linearized(index: Expr, point: Mapping[Var, int]) -> Index:
    """An index near a point, which gives every loop a value."""
    if isinstance(index, Const | Var):
        return _near(index, point, {})
    found: dict[Node, Index] = {}

    def is_integer(node: Node) -> bool:
        return isinstance(node, Expr) and not dtypes.is_float(node.dtype)

    for node in walk(index, enter=lambda node: is_integer(node) and not isinstance(node, Load)):
        found[node] = _near(node, point, found)
    return found.get(index) or _unknown(index, point)


def _unknown(node: Node, point: Mapping[Var, int]) -> Index:
    # The state of a fold has seen every loop.
    carried = any(var.kind == "data" for var in node.variables)
    return Index(0, {}, frozenset(point) if carried else node.variables.intersection(point))


def _near(node: Node, point: Mapping[Var, int], found: Mapping[Node, Index]) -> Index:
    match node:
        case Const(value):
            return Index(value)
        case Var() if node in point:
            return Index(point[node], {node: 1})
        case Checked(value=value) | Cast(value=value) if value in found:
            return found[value]
        case Unary("neg" | "abs" as op, a) if a in found:
            return found[a].scaled(-1 if op == "neg" or found[a].value < 0 else 1)
        case Unary("not", a) if a in found:
            return replace(found[a], value=not found[a].value)
        case Select(test, a, b) if a in found and b in found and test in found:
            taken = found[a if found[test].value else b]
            return replace(taken, irregular=taken.irregular | found[test].irregular)
        case Compare(op, a, b) if a in found and b in found:
            truth = _TESTS[op](found[a].value, found[b].value)
            return Index(truth, {}, found[a].irregular | found[b].irregular)
        case Binary(op, a, b):
            left, right = (found.get(x) or _unknown(x, point) for x in (a, b))
            return _operation(op, left, right, node.dtype) or _unknown(node, point)
    if not node.reads and all(var.kind == "size" for var in node.variables):
        return Index(TYPICAL_SIZE)
    return _unknown(node, point)


def _operation(op: str, a: Index, b: Index, dtype: str) -> Index | None:
    irregular, is_constant = a.irregular | b.irregular, not (b.slopes or b.irregular)
    match op:
        case "add" | "sub":
            return a.plus(b if op == "add" else b.scaled(-1))
        case "mul":
            product = a.scaled(b.value).plus(b.scaled(a.value))
            return replace(product, value=a.value * b.value)
        case "min" | "max":
            # Of an index and its limit, the index is what holds away from the border.
            limited = bool(a.slopes) != bool(b.slopes)
            first = bool(a.slopes) if limited else (a.value <= b.value) == (op == "min")
            return replace(a if first else b, irregular=irregular)
        case "and" | "or" if dtype == dtypes.BOOL:
            return Index((min if op == "and" else max)(a.value, b.value), {}, irregular)
        case "floordiv" | "truncdiv" if is_constant and b.value > 0:
            return replace(a.scaled(1 / b.value), value=a.value // b.value)
        case "mod" | "truncmod" if is_constant and b.value > 0:
            return a.wrapped(b.value)
        case "shl" | "shr" if is_constant and 0 <= b.value < 48:
            return a.scaled(2 ** (b.value if op == "shl" else -b.value))
    return None


@dataclass(frozen=True, eq=False)
class Access:
    """A load or a store, with its indices and sizes in the order of storage."""

    buffer: Buffer
    indices: tuple[Index, ...]
    shape: tuple[int, ...]

    @staticmethod
    def of(load: Load, point: Mapping[Var, int]) -> Access:
        indices = tuple(linearized(index, point) for index in load.indices)
        return Access(load.buffer, indices, tuple(typical_shape(load.buffer.shape)))

    @cached_property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.buffer.dtype)

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(var for index in self.indices for var in (*index.slopes, *index.irregular))

    @cached_property
    def pitches(self) -> list[int]:
        """How many elements apart the neighbours along each dimension lie."""
        return [math.prod(self.shape[n + 1 :]) for n in range(len(self.shape))]

    @cached_property
    def strides(self) -> dict[Var, int | None]:
        """How many elements it moves in most steps of each variable; None if data decides."""
        found: dict[Var, int | None] = {}
        for index, pitch in zip(self.indices, self.pitches, strict=True):
            for var, slope in index.slopes.items():
                found[var] = (found.get(var) or 0) + int(slope) * pitch
        return found | {var: None for index in self.indices for var in index.irregular}

    def stride(self, var: Var) -> int | None:
        return self.strides.get(var, 0)

    def dimensions(self, var: Var) -> list[int]:
        """Those whose indices change with a variable."""
        pairs = enumerate(self.indices)
        return [n for n, index in pairs if var in index.slopes or var in index.irregular]

    def reordered(self, order: Sequence[int]) -> Access:
        """The same access to storage whose dimensions lie in another order."""
        indices, shape = (tuple(items[n] for n in order) for items in (self.indices, self.shape))
        return Access(self.buffer, indices, shape)  # type: ignore[arg-type]

    def in_blocks(self, dimension: int, length: int) -> Access:
        """The same access to storage with a whole array for each `length` of one dimension."""
        indices, shape = list(self.indices), list(self.shape)
        index, size = indices[dimension], shape[dimension]
        indices[dimension], shape[dimension] = index.wrapped(length), length
        return Access(
            self.buffer, (index.scaled(1 / length), *indices), (-(-size // length), *shape)
        )
