"""One computation for all the steps that are alike.

    y = x[0:1] * 0.5    y = x[0:2] * 0.25    ...     ->      y = x[0:t + 1] * scalar

Steps that differ in a few ways get code for each. Where the numbers change with every round, they
become parameters, and those that rise and fall together share one, so that bounds can be proved.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tedsl.arith import simplify
from tedsl.ir import Buffer, Const, Expr, Var, dtypes, new_var
from tedsl.lang import Operation, Output, Scan, Tensor
from tedsl.tracing.steps.forms import Form

_MOST_VARIANTS = 12  # Of one form. Up to here, code for each is worth the time that it takes.


@dataclass(eq=False)
class Template:
    """A computation from placeholders and `scalars` to `outputs`."""

    inputs: list[Output]
    scalars: list[Var]
    outputs: list[Output]


@dataclass
class Step:
    """A template, and the trace's own tensors and values for its parameters."""

    template: Template
    inputs: list[Buffer]
    scalars: list[Expr]
    outputs: list[Buffer]


class _Part:
    """The operations of one step."""

    def __init__(self, ops: Sequence[Operation], needed: set[Buffer]) -> None:
        self.form = Form(ops)
        self.buffers = list(self.form.buffers)
        own = {buffer for op in ops for buffer in op.buffers}
        states = {state for op in ops if isinstance(op, Scan) for state in op.states}
        self.inputs = [n for n, b in enumerate(self.buffers) if b not in own and b not in states]
        self.outputs = [n for n, b in enumerate(self.buffers) if b in own and b in needed]
        self.sizes = [x for x in self.form.nodes if isinstance(x, Var) and x.kind == "size"]
        self.key = self.form.key, tuple(self.outputs)


def steps_of(pieces: Sequence[Sequence[Operation]], outputs: Sequence[Tensor]) -> list[Step]:
    """A step for each piece of a trace."""
    needed: set[Buffer] = {tensor.buffer for tensor in outputs}
    parts: list[_Part] = []
    for ops in reversed(pieces):
        parts.append(_Part(ops, needed))
        needed.update(buffer for op in ops for buffer in op.inputs)
    alike: dict[Hashable, dict[tuple[Const, ...], list[_Part]]] = {}
    for part in reversed(parts):
        alike.setdefault(part.key, {}).setdefault(tuple(part.form.numbers), []).append(part)
    steps: dict[_Part, Step] = {}
    for variants in alike.values():
        groups = list(variants.values())
        for group in groups if len(groups) <= _MOST_VARIANTS else [[x for g in groups for x in g]]:
            steps.update(zip(group, _sharing(group), strict=True))
    return [steps[part] for part in reversed(parts)]


def _sharing(parts: Sequence[_Part]) -> Iterator[Step]:
    first, parameters = parts[0], _Parameters()
    columns = zip(*(part.form.numbers for part in parts), strict=True)
    numbers = [parameters.standing_for(column) for column in columns]
    # A constant that all share is compiled in.
    kept = {
        b
        for n, b in enumerate(first.buffers)
        if b.contents and all(x.buffers[n] is b for x in parts)
    }
    copies = first.form.filled(numbers, kept.__contains__)
    inputs = [n for n in first.inputs if first.buffers[n] not in kept]
    template = Template(
        [copies[first.buffers[n]] for n in inputs],
        [*first.sizes, *parameters.values],
        [copies[first.buffers[n]] for n in first.outputs],
    )
    for at, part in enumerate(parts):
        scalars = [*part.sizes, *(column[at] for column in parameters.values.values())]
        given, made = ([part.buffers[n] for n in places] for places in (inputs, first.outputs))
        yield Step(template, given, scalars, made)


class _Parameters:
    """The variables that stand for numbers which differ between steps, with their values."""

    def __init__(self) -> None:
        self.values: dict[Var, Sequence[Const]] = {}
        self._known: dict[Sequence[Const], Expr] = {}

    def standing_for(self, column: Sequence[Const]) -> Expr:
        if len(set(column)) == 1:
            return column[0]
        if column not in self._known:
            self._known[column] = self._related(column) or self._new(column)
        return self._known[column]

    def _related(self, column: Sequence[Const]) -> Expr | None:
        """The column as a whole multiple of a size, plus a constant."""
        for var, values in self.values.items():
            if var.kind == "size" and column[0].dtype == dtypes.INDEX:
                pairs = sorted({(x.value, y.value) for x, y in zip(values, column, strict=True)})
                (_, base), (far, end) = pairs[0], pairs[-1]
                slope = Fraction(end - base, far)
                if slope.denominator == 1 and all(y == base + slope * x for x, y in pairs):
                    return simplify(var * int(slope) + base)
        return None

    def _new(self, column: Sequence[Const]) -> Expr:
        dtype, numbers = column[0].dtype, [number.value for number in column]
        if dtype != dtypes.INDEX or max(map(abs, numbers)) >= dtypes.SIZE_LIMIT // 2:
            self.values[var := new_var("scalar", "data", dtype)] = column
            return var
        low = min(numbers)
        stride = math.gcd(*(number - low for number in numbers))
        self.values[var := new_var("step", "size")] = [Const((x - low) // stride) for x in numbers]
        return simplify(var * stride + low)
