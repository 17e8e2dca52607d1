"""The loops and conditions around an expression, and the tensors and sums that are made of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias

from tedsl.arith import Facts, exact, highest, lowest, simplify
from tedsl.ir import (
    FALSE,
    TRUE,
    ZERO,
    Binary,
    Compare,
    Const,
    DataSize,
    Expr,
    Load,
    Range,
    Reduced,
    Select,
    Unary,
    Var,
    all_of,
    new_var,
    substitute,
)
from tedsl.ir.evaluate import fold
from tedsl.ir.traverse import N
from tedsl.lang import Output, Value, const
from tedsl.lang import reduce as reducers
from tedsl.lang.compute import define_compute

Nest: TypeAlias = tuple[Range | Expr, ...]
"""Loops and conditions, outermost first. Each may be evaluated only inside those before it."""


def zero(dtype: str) -> Expr:
    return const(0, dtype).raw


def negation(condition: Expr) -> Expr:
    is_negated = isinstance(condition, Unary) and condition.op == "not"
    return condition.a if is_negated else fold(Unary("not", condition))  # type: ignore[attr-defined]


def and_then(first: Expr, second: Expr) -> Expr:
    """`first and second`, of which the second reads nothing unless the first holds."""
    return (
        Select(first, second, FALSE)
        if second.reads and first is not TRUE
        else all_of(first, second)
    )


def guarded(conditions: Iterable[Expr], value: Expr, otherwise: Expr | None = None) -> Expr:
    """`value` where all conditions hold, and else zero. Those on indices go first, as one."""
    conditions = list(conditions)
    tests = [all_of(*(c for c in conditions if not c.reads)), *(c for c in conditions if c.reads)]
    for test in reversed(tests):
        value = value if test is TRUE else Select(test, value, otherwise or zero(value.dtype))
    return value


def summed(nest: Nest, value: Expr, reducer: Callable[..., Value] = reducers.sum) -> Expr:
    """The sum of `value` over a nest, or another reduction of it."""
    empty = reducer(Value(value), axis=[]).raw
    assert isinstance(empty, Reduced)
    identity, entries = empty.reduction.init[0], list(nest)
    while entries:
        conditions: list[Expr] = []
        while entries and isinstance(test := entries[-1], Expr):
            conditions.insert(0, test)
            entries.pop()
        axes: list[reducers.ReduceAxis] = []
        while entries and isinstance(span := entries[-1], Range):
            axes.insert(0, reducers.ReduceAxis(span))
            entries.pop()
        if not axes:
            return guarded(conditions, value, identity)
        term = guarded((c for c in conditions if c.reads), value, identity)
        where = all_of(*(c for c in conditions if not c.reads))
        value = reducer(Value(term), axis=axes, where=Value(where)).raw
    return value


def new_axes(shape: Sequence[Expr], names: Sequence[str] = ()) -> tuple[Range, ...]:
    given = [*names, *(f"i{n}" for n in range(len(names), len(shape)))]
    return tuple(Range(new_var(name), ZERO, size) for name, size in zip(given, shape, strict=False))


def index_of(axes: Iterable[Range]) -> tuple[Var, ...]:
    return tuple(axis.var for axis in axes)


def tabulate(name: str, axes: Sequence[Range], value: Expr) -> Output:
    """The tensor that holds `value` at each point. It gets loops of its own."""
    own = new_axes([axis.stop for axis in axes], [axis.var.name for axis in axes])
    renamed = substitute(value, dict(zip(index_of(axes), index_of(own), strict=True)))
    return define_compute(name, own, [renamed]).buffers[0]


def filled(name: str, shape: Sequence[Expr], value: Expr) -> Output:
    return tabulate(name, new_axes(shape), value)


def is_data(expr: Expr) -> bool:
    return expr.reads or any(var.kind == "data" for var in expr.variables)


def flattened(axes: Sequence[Range]) -> tuple[Expr, Expr]:
    """The place of a point of a box in row-major order, and how many points there are."""
    place = reduce(lambda place, axis: place * axis.stop + axis.var, axes, ZERO + 0)
    return simplify(place), simplify(reduce(Expr.__mul__, (a.stop for a in axes), Const(1) + 0))


def unflattened(place: Expr, axes: Sequence[Range]) -> dict[Var, Expr]:
    """The inverse of `flattened`."""
    point = {}
    for axis in reversed(axes[1:]):
        point[axis.var], place = place % axis.stop, place // axis.stop
    return {**point, axes[0].var: place} if axes else {}


@dataclass
class Box:
    """A nest as loops from zero up to sizes, with all else as conditions inside them."""

    axes: list[Range] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)
    values: dict[Var, Expr] = field(default_factory=dict)
    """Each variable of the nest, in terms of the axes."""
    position: dict[Var, Expr] = field(default_factory=dict)
    """Each axis, in terms of the variables of the nest."""

    def of(self, node: N) -> N:
        return substitute(node, self.values)

    def add(self, nest: Nest) -> "Box":
        for entry in nest:
            if isinstance(entry, Range):
                self._add_loop(entry)
            else:
                self.conditions.append(self.of(entry))
        return self

    def _add_loop(self, span: Range) -> None:
        start, stop, var = self.of(span.start), self.of(span.stop), new_var(span.var.name)
        first, extent, running = span.start, simplify(stop - start), set(index_of(self.axes))
        length: Expr | None = None if is_data(extent) else extent
        if length and not running.isdisjoint(extent.variables):
            facts = Facts.of(self.axes)
            low, high = lowest(exact(start), running, facts), highest(exact(stop), running, facts)
            length = None
            if low and high and not is_data(start):
                first, length = low.expr(), (high - low).expr()
        value = simplify(self.of(first) + var)
        if length is not extent:
            length = length or self._longest(extent, span.var.name)
            self.conditions += [Compare("le", start, value)] * (first is not span.start)
            self.conditions.append(Compare("lt", value, stop))
        self.axes.append(Range(var, ZERO, simplify(Binary("max", length, ZERO))))
        self.values[span.var], self.position[var] = value, simplify(span.var - first)

    def _longest(self, extent: Expr, name: str) -> Expr:
        """The most iterations of a loop whose bounds are data."""
        most = summed((*self.axes, *self.conditions), extent, reducers.max)
        return DataSize(Load(tabulate(f"{name}.longest", (), most), ()))


def stored(name: str, nest: Nest, values: Sequence[Expr]) -> list[Expr]:
    """Loads that stand for `values` in a nest, from tensors that hold them once for all readers."""
    box = Box().add(nest)
    results = [restricted(box.conditions, box.of(value)) for value in values]
    used = frozenset().union(*(result.variables for result in results))
    axes = tuple(axis for axis in box.axes if axis.var in used)
    index = tuple(box.position[axis.var] for axis in axes)
    return [Load(buffer, index) for buffer in define_compute(name, axes, results).buffers]


def restricted(conditions: Sequence[Expr], value: Expr) -> Expr:
    """`value` where conditions hold, and anything elsewhere. A reduction stays one to schedule."""
    if isinstance(value, Reduced) and not any(c.reads for c in conditions):
        whole = value.reduction
        if not any(part.reads for part in (*whole.init, *whole.ranges, whole.where)):
            return value.replace(reduction=whole.replace(where=all_of(*conditions, whole.where)))
    return guarded(conditions, value)
