"""A computation as the default schedules see it: which stages stay, and what each one reads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from schedules import estimates
from tedsl import te
from tedsl.arith import simplify
from tedsl.ir import (
    ONE,
    Binary,
    Buffer,
    Compare,
    Const,
    DataSize,
    Expr,
    Load,
    Node,
    Range,
    Reduction,
    Select,
    Unary,
    Var,
    dtypes,
    find,
    loads,
    substitute,
    walk,
)
from tedsl.ir.evaluate import APPROXIMATE
from tedsl.lang import Scan
from tedsl.lang.definition import buffers_read, main_reduction

_SLOW = {"div", "floordiv", "mod", "sqrt", "rsqrt", *APPROXIMATE}
_SLOW_COST = 12
_CHEAP_COST = 2
_MOST_CASES = 16
_MOST_COPIES = 32
_ONCE = 1.25


@dataclass(eq=False)
class Work:
    """One stage. Unless it is inlined, `loads`, `tests` and `cost` include all inlined into it."""

    stage: te.Stage
    is_output: bool
    """Whether all of it must be stored: for the caller, or for a size."""
    scan: bool
    """Whether it is a step of a scan."""
    inlined: bool = False
    loads: list[Load] = field(default_factory=list)
    readers: list[Work] = field(default_factory=list)
    tests: list[Expr] = field(default_factory=list)
    """The conditions on indices that choose between formulas."""
    cost: int = 0
    """Simple operations in one iteration."""
    upstream: int = 0
    """The most iterations of any stage that feeds it, directly or not."""

    def __post_init__(self) -> None:
        op = self.stage.op
        assert op.definition
        self.definition, self.tensor, self.buffers = op.definition, op.output(0), op.buffers
        self.axes = list(op.axis)
        self.reduce = list(op.reduce_axis) if op.definition.kind == "compute" else []
        self.spans = {axis.span.var: axis.span for axis in (*self.axes, *self.reduce)}
        self.extents = {v: estimates.size(r.stop - r.start) for v, r in self.spans.items()}
        self.long_axes, self.long_steps = (
            [axis.span.var for axis in axes if self.extents[axis.span.var] > 1]
            for axes in (self.axes, self.reduce)
        )
        self.iterations = math.prod(self.extents.values())
        self.depth = math.prod(self.extents[axis] for axis in self.long_steps)

    @cached_property
    def reduction(self) -> Reduction:
        found = main_reduction(self.definition)
        assert found
        return found

    @cached_property
    def operands(self) -> list[Load]:
        """The loads that move with the reduction."""
        return [load for load in self.loads if not load.variables.isdisjoint(self.long_steps)]

    @property
    def is_plain(self) -> bool:
        """Whether it is scratch with a formula for each element, and no reduction loops."""
        return self.definition.kind == "compute" and not (self.reduce or self.is_output)

    @property
    def is_rectangular(self) -> bool:
        """Whether the reduction's bounds depend on sizes alone."""
        ends = [end for axis in self.reduce for end in (axis.span.start, axis.span.stop)]
        return not any(e.reads or any(v.kind != "size" for v in e.variables) for e in ends)

    @cached_property
    def dtype(self) -> str:
        """The widest dtype that it streams, which decides how many lanes fill a vector."""
        used = [x.dtype for x in (self.operands if self.reduce else self.loads) if x.indices]
        used += [buffer.dtype for buffer in self.buffers] if not (self.reduce and used) else []
        return max(("float32" if d == "float16" else d for d in used), key=dtypes.itemsize)

    @cached_property
    def cases(self) -> list[Var]:
        """The short axes whose value picks a formula, which only unrolling makes cheap."""
        tests = [node.condition for node in find(Select, *self.definition.values)]
        equal = [test for test in tests if isinstance(test, Compare) and test.op == "eq"]
        chosen = {test.a for test in equal if isinstance(test.b, Const)}
        short = [v for v in self.spans if self.extents[v] <= _MOST_CASES and self.is_static(v)]
        return [axis for axis in short if axis in chosen]

    @cached_property
    def divisors(self) -> dict[Var, int]:
        """For each axis that an index divides by a constant, that constant."""
        found = {}
        for node in find(Binary, *(index for load in self.loads for index in load.indices)):
            match node:
                case Binary("mod", Var() as axis, Const(n)) if 1 < n < self.extents.get(axis, 0):
                    found[axis] = n
        return found

    def value_of(self, load: Load) -> Expr:
        """Its formula, for the element that a reader loads."""
        value = self.definition.values[self.buffers.index(load.buffer)]
        return substitute(value, dict(zip(self.spans, load.indices, strict=True)))

    def is_static(self, axis: Var) -> bool:
        return not self.spans[axis].variables - {axis} and not self.spans[axis].reads

    def stride(self, load: Load, axis: Var) -> int | None:
        """How far a load moves with one step of an axis, away from the edges."""
        steps = {var: self.divisors.get(var, 1) for var in self.extents}
        middle = {var: n // 2 // steps[var] * steps[var] for var, n in self.extents.items()}
        return estimates.stride(load, axis, middle)

    def is_flat(self, outer: Var, inner: Var) -> bool:
        """Whether two axes walk through every operand as one longer axis would."""
        if any({outer, inner} & test.variables for test in self.tests):
            return False
        for load in self.loads:
            places = [n for n, index in enumerate(load.indices) if {outer, inner} & index.variables]
            if not places:
                continue
            if [load.indices[n] for n in places] != [outer, inner]:
                return False
            *between, last = load.buffer.shape[places[0] + 1 : places[1] + 1]
            if last is not self.spans[inner].stop or any(size is not ONE for size in between):
                return False
        return True


Read = tuple[Work, Load]


def analyze(s: te.Schedule, kept: Container[te.Tensor] = ()) -> list[Work]:
    """Every stage, readers first, with the choice of what to inline made but not yet applied.

    The `kept` tensors are never inlined.
    """
    ops = [stage.op for stage in s.stages]
    steps = {step for op in ops if isinstance(op, Scan) for step in op.body}
    roots = [part for op in ops for part in (op.definition, *op.buffers[0].shape, *op.requirements)]
    whole = set(buffers_read(*find(DataSize, *filter(None, roots))))
    whole.update(buffer for op in s.outputs for buffer in op.buffers)
    pending: dict[Buffer, dict[Read, None]] = defaultdict(dict)

    def note(reader: Work, *values: Node) -> None:
        reader.tests += [x.condition for x in find(Select, *values) if not x.condition.reads]
        for load in loads(*values):
            pending[load.buffer][reader, load.map_children(simplify)] = None

    works = []
    for stage, op in zip(reversed(s.stages), reversed(ops), strict=True):
        works.append(
            work := Work(stage, not whole.isdisjoint(op.buffers), op.buffers[0].op in steps)
        )
        definition = work.definition
        inner = (
            (*work.reduction.sources, *work.reduction.step) if work.reduce else definition.values
        )
        work.cost = _cost(*inner)
        reads = [read for buffer in work.buffers for read in pending[buffer]]
        work.inlined = work.tensor not in kept and _should_inline(work, reads)
        if not work.inlined:
            work.readers = list(dict.fromkeys(r for r, _ in reads if r is not work))
            for write in definition.writes:
                note(work, write.value, write.when, *write.target.indices)
            note(work, *(fill.value for fill in definition.fills))
            continue
        for reader, load in reads:
            del pending[load.buffer][reader, load]
            note(reader, work.value_of(load))
            reader.cost += work.cost
    for remaining in pending.values():
        for reader, load in remaining:
            reader.loads.append(load)
    for work in reversed(works):
        for reader in work.readers:
            reader.upstream = max(reader.upstream, work.upstream, work.iterations)
    return works


def _cost(*roots: Node) -> int:
    """The arithmetic in an expression, leaving out that of indices."""
    total = 0
    for node in walk(*roots, enter=lambda node: not isinstance(node, Load)):
        if isinstance(node, Binary | Unary) and (node.reads or node.dtype != dtypes.INDEX):
            total += _SLOW_COST if node.op in _SLOW else 1
        elif isinstance(node, Select):
            total += _CHEAP_COST + 1
        elif isinstance(node, Range):
            total += estimates.size(node.stop - node.start)
    return total


def _evaluations(reader: Work, load: Load) -> int:
    """How often a stage evaluates one of its loads."""
    nested = [var for var in load.variables - reader.spans.keys() if var.kind == "index"]
    times = reader.iterations * estimates.TYPICAL_SIZE ** len(nested)
    return times // reader.depth if load.variables.isdisjoint(reader.long_steps) else times


def _is_view(work: Work) -> bool:
    """Whether it only picks elements of another tensor, at indices that are sums and products."""
    value, *others = work.definition.values
    if others or not isinstance(value, Load) or any(index.reads for index in value.indices):
        return False
    return is_linear(map(simplify, value.indices))


def is_linear(indices: Iterable[Expr]) -> bool:
    """Whether they are made by sums and products alone."""
    return all(node.op in ("add", "sub", "mul") for node in find(Binary, *indices))


def _should_inline(work: Work, reads: list[Read]) -> bool:
    """Inline what is evaluated once anyway, or is cheaper to redo than to store."""
    reductions = find(Reduction, *work.definition.values)
    if not work.is_plain or work.cases or reductions:
        return False
    own = len(loads(*work.definition.values))
    if _is_view(work) or (not own and work.cost <= _CHEAP_COST):
        return True
    times = [_evaluations(reader, load) / work.iterations for reader, load in reads]
    if sum(times) <= _ONCE:
        return True
    in_product = any(r.reduce and n > 2 for (r, _), n in zip(reads, times, strict=True))
    small = work.cost <= _CHEAP_COST and own <= 2 and own * len(reads) <= _MOST_COPIES
    return small and not in_product
