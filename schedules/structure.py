"""A computation as the default schedules see it: which stages stay, and what each one reads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property

from schedules import estimates
from tedsl import te
from tedsl.arith import simplify
from tedsl.ir import (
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
from tedsl.lang.definition import buffers_read

_SLOW = {"div", "floordiv", "mod", "sqrt", "rsqrt", *APPROXIMATE}
_SLOW_COST = 12
_CHEAP_COST = 2
_MOST_CASES = 16
_MOST_COPIES = 32


@dataclass(eq=False)
class Work:
    """One stage. Unless it is inlined, `loads` and `cost` include all that is inlined into it."""

    stage: te.Stage
    is_output: bool
    inlined: bool = False
    loads: list[Load] = field(default_factory=list)
    readers: list[Work] = field(default_factory=list)
    tests: list[Expr] = field(default_factory=list)
    """The conditions on indices that choose between formulas."""
    cost: int = 0
    """Simple operations in one iteration."""
    scan: bool = False
    """Whether it is a step of a scan."""

    def __post_init__(self) -> None:
        op = self.stage.op
        assert op.definition
        self.definition = op.definition
        self.tensor = op.output(0)
        self.buffers = op.buffers
        self.axes, self.reduce = list(op.axis), list(op.reduce_axis)
        self.spans = {axis.span.var: axis.span for axis in (*self.axes, *self.reduce)}
        self.extents = {v: estimates.size(r.stop - r.start) for v, r in self.spans.items()}

    @property
    def iterations(self) -> int:
        return math.prod(self.extents.values())

    @property
    def long_axes(self) -> list[Var]:
        """The axes of the result that have more than one element."""
        return [axis.span.var for axis in self.axes if self.extents[axis.span.var] > 1]

    @property
    def depth(self) -> int:
        """The length of the reduction."""
        return math.prod(self.extents[axis.span.var] for axis in self.reduce)

    @cached_property
    def dtype(self) -> str:
        """The widest dtype that it reads or writes, which decides how many lanes fill a vector."""
        used = [buffer.dtype for buffer in self.buffers] if not self.reduce else []
        used += [load.dtype for load in self.loads if load.indices] or [self.tensor.dtype]
        return max(("float32" if d == "float16" else d for d in used), key=dtypes.itemsize)

    @cached_property
    def cases(self) -> list[Var]:
        """The short axes whose value chooses between formulas, which only unrolling makes cheap."""
        tests = [node.condition for node in find(Select, *self.definition.values)]
        chosen = {
            t.a for t in tests if isinstance(t, Compare) and t.op == "eq" and not t.b.variables
        }
        return [
            v
            for v in self.spans
            if v in chosen and self.extents[v] <= _MOST_CASES and self.is_static(v)
        ]

    @cached_property
    def divisors(self) -> dict[Var, int]:
        """For each axis that an index divides by a constant, that constant."""
        found = {}
        for node in find(Binary, *(index for load in self.loads for index in load.indices)):
            if node.op == "mod" and node.a in self.spans and isinstance(node.b, Const):
                assert isinstance(node.a, Var)
                found[node.a] = node.b.value
        return {var: n for var, n in found.items() if 1 < n < self.extents[var]}

    def is_static(self, axis: Var) -> bool:
        return not self.spans[axis].variables - {axis} and not self.spans[axis].reads

    def stride(self, load: Load, axis: Var) -> int | None:
        """How far a load moves with one step of an axis, away from the edges."""
        middle = {
            v: n // 2 // (step := self.divisors.get(v, 1)) * step for v, n in self.extents.items()
        }
        return estimates.stride(load, axis, middle)


def _cost(*roots: Node) -> int:
    """The arithmetic in an expression, leaving out that of indices."""
    operations = walk(*roots, enter=lambda node: not isinstance(node, Load))
    total = 0
    for node in operations:
        if isinstance(node, Binary | Unary) and (node.reads or node.dtype != dtypes.INDEX):
            total += _SLOW_COST if node.op in _SLOW else 1
        elif isinstance(node, Select):
            total += _CHEAP_COST + 1
        elif isinstance(node, Range):
            total += estimates.size(node.stop - node.start)
    return total


def _evaluations(reader: Work, load: Load) -> int:
    """How often a stage evaluates one of its loads."""
    own = load.variables - reader.spans.keys()
    inner = [v for v in own if v.kind == "index"]
    times = reader.iterations * estimates.TYPICAL_SIZE ** len(inner)
    reduces = any(axis.span.var in load.variables for axis in reader.reduce)
    return times if reduces or not reader.reduce else times // reader.depth


def _is_view(work: Work) -> bool:
    """Whether it only picks elements of another tensor, at indices that are sums and products."""
    value = work.definition.values[0]
    if len(work.buffers) > 1 or not isinstance(value, Load):
        return False
    operations = find(Binary, *(simplify(index) for index in value.indices))
    plain = all(node.op in ("add", "sub", "mul") for node in operations)
    return plain and not any(index.reads for index in value.indices)


def _should_inline(work: Work, reads: list[tuple[Work, Load]]) -> bool:
    """Inline what is evaluated once anyway, or is cheaper to redo than to store."""
    if work.is_output or work.definition.kind != "compute" or work.cases:
        return False
    if find(Reduction, *work.definition.values):
        return False
    if _is_view(work) or (
        not any(v.reads for v in work.definition.values) and work.cost <= _CHEAP_COST
    ):
        return True
    reuse = sum(_evaluations(reader, load) for reader, load in reads) / work.iterations
    if reuse <= 1.25:
        return True
    in_product = any(
        reader.reduce and _evaluations(reader, x) > 2 * work.iterations for reader, x in reads
    )
    few = len(reads) * len(loads(*work.definition.values)) <= _MOST_COPIES
    return (
        work.cost <= _CHEAP_COST
        and few
        and not in_product
        and len(loads(*work.definition.values)) <= 2
    )


def analyze(s: te.Schedule, kept: Container[te.Tensor] = ()) -> list[Work]:
    """Every stage, readers first, with the choice of what to inline made but not yet applied.

    The `kept` tensors are never inlined.
    """
    outputs = {buffer for op in s.outputs for buffer in op.buffers}
    works = [Work(stage, stage.op.buffers[0] in outputs) for stage in reversed(s.stages)]
    steps = {
        step for work in works if isinstance(work.tensor.op, Scan) for step in work.tensor.op.body
    }
    roots = [
        part
        for w in works
        for part in (w.definition, *w.buffers[0].shape, *w.tensor.op.requirements)
    ]
    sizes = set(buffers_read(*find(DataSize, *roots)))
    pending: dict[Buffer, dict[tuple[Work, Load], None]] = defaultdict(dict)

    def note(reader: Work, *values: Expr | Node) -> None:
        reader.tests += [s.condition for s in find(Select, *values) if not s.condition.reads]
        for load in loads(*values):
            pending[load.buffer][reader, load.map_children(simplify)] = None

    for work in works:
        definition = work.definition
        parts = [
            *definition.values,
            *(w.when for w in definition.writes),
            *(f.value for f in definition.fills),
        ]
        work.cost, work.scan = _cost(*_iteration(work)), work.tensor.op in steps
        reads = [entry for buffer in work.buffers for entry in pending[buffer]]
        free = work.tensor not in kept and sizes.isdisjoint(work.buffers)
        work.inlined = free and _should_inline(work, reads)
        if not work.inlined:
            work.is_output |= not sizes.isdisjoint(work.buffers)
            work.readers = list(dict.fromkeys(r for r, _ in reads if r is not work))
            note(work, *parts, *(i for write in definition.writes for i in write.target.indices))
            continue
        for reader, load in reads:
            del pending[load.buffer][reader, load]
            value = definition.values[work.buffers.index(load.buffer)]
            reader.cost += work.cost
            note(reader, substitute(value, dict(zip(work.spans, load.indices, strict=True))))
    for entries in pending.values():
        for reader, load in entries:
            reader.loads.append(load)
    return works


def _iteration(work: Work) -> list[Expr]:
    """What the innermost loop evaluates."""
    if not work.reduce:
        return list(work.definition.values)
    reduction = find(Reduction, *work.definition.values)[-1]
    return [*reduction.sources, *reduction.step]
