"""Copies of kernels and graphs that time their own parts."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tedsl import ir
from tedsl.driver import compile_program, program_of, target_of
from tedsl.errors import DTypeError
from tedsl.graph.runtime.executable import Executable
from tedsl.graph.runtime.region import Region
from tedsl.graph.vm.machine import VirtualMachine
from tedsl.ir import Buffer, Invoke, Program, Stmt, Store, Timed
from tedsl.runtime import Kernel
from tedsl.tools.counts import Cost, Values, Visit, cost_of, execution_counts, integer, stores

# A stage inside another's loops is timed only if a run is long beside reading the clock.
_LEAST_OPERATIONS = 2000


@dataclass(eq=False)
class Part:
    """What one counter times: a fused group, a stage at the root, or one inside its `parent`."""

    number: int
    name: str
    parent: "Part | None" = None
    program: Program | None = None
    """A group's loops, and the `sizes` and output `shape` with which they last ran."""
    sizes: Values = field(default_factory=dict)
    shape: str = ""
    calls: float = 0
    cost: Cost = field(default_factory=Cost)


class _Timers:
    """Puts a `Timed` around each part of a program.

    A = empty(...)                  A = empty(...)
    for i in ...: A[i] = ...   ->   with timer(counters[0]): for i in ...: A[i] = ...
    for i in ...: B[i] = ...        with timer(counters[1]): for i in ...: B[i] = ...
    """

    def __init__(self, program: Program, whole: bool, nested: Collection[Hashable] | None) -> None:
        """`nested` are the keys of the inner stages to time too, or None for all of them."""
        self.parts: dict[Hashable, Part] = {}
        self._name, self._whole, self._nested = program.name, whole, nested
        self._counters = Buffer("counters", (), "int64")
        body = ir.unwind(self._at_root(program.body))
        self._counters.shape = (ir.Const(len(self.parts)),)
        params = (self._counters, *program.params)
        self.program = dataclasses.replace(program, params=params, body=body)

    def _timed(self, part: Part, stmt: Stmt) -> Stmt:
        return Timed(ir.Load(self._counters, (ir.Const(part.number),)), stmt)

    def _part(self, key: Hashable, name: str, parent: Part | None = None) -> Part:
        return self.parts.setdefault(key, Part(len(self.parts), name, parent))

    def _stage(self, stmt: Stmt) -> str | None:
        """The stage of a statement's last store. Its earlier ones may be those of inner stages."""
        while not isinstance(stmt, Store):
            if isinstance(stmt, ir.CallIntrinsic):
                return stmt.stage
            inner = [c for c in stmt.children if isinstance(c, Stmt) and c is not ir.NOTHING]
            if not inner:
                return None
            stmt = inner[-1]
        return stmt.stage or stmt.targets[0].buffer.name  # Programs saved by 0.1 have no labels.

    def _at_root(self, stmt: Stmt) -> ir.Recursive[Stmt]:
        is_choice = isinstance(stmt, ir.If) and isinstance(stmt.then, Invoke)
        if is_choice or isinstance(stmt, ir.Block | ir.Let | ir.Allocate | ir.Views):
            return (yield _with_inner(stmt, self._at_root))
        if isinstance(stmt, Invoke):
            return self._timed(self._part((stmt.callee, stmt.scalars), stmt.callee.name), stmt)
        if (stage := self._stage(stmt)) is None:
            return stmt
        parent = self._part(None, self._name) if self._whole else self._part(stage, stage)
        if self._nested is None or self._nested:
            stmt = yield self._inside(stmt, stage, parent)
        return self._timed(parent, stmt)

    def _inside(self, stmt: Stmt, outer: str, parent: Part) -> ir.Recursive[Stmt]:
        stage = self._stage(stmt)
        if stage is None or getattr(stmt, "kind", None) is ir.LoopKind.VECTOR:
            return stmt
        if stage != outer and (self._nested is None or (outer, stage) in self._nested):
            return self._timed(self._part((outer, stage), stage, parent), stmt)
        return (yield _with_inner(stmt, lambda inner: self._inside(inner, outer, parent)))


def _with_inner(stmt: Stmt, change: Callable[[Stmt], ir.Recursive[Stmt]]) -> ir.Recursive[Stmt]:
    changed = {}
    for child in stmt.children:
        if isinstance(child, Stmt):
            changed[child] = yield change(child)
    return stmt.map_children(lambda child: changed.get(child, child))


def _by_counter(visits: Sequence[Visit]) -> dict[int, list[Visit]]:
    """The visits of each timer, and of all that it holds."""
    found = defaultdict(list)
    for visit in visits:
        for stmt in (each.stmt for each in (*visit.enclosing, visit)):
            if isinstance(stmt, Timed):
                found[stmt.counter.indices[0].value].append(visit)  # type: ignore[attr-defined]
    return found


def sizes_of(program: Program, args: Sequence[Any]) -> Values:
    """The sizes and scalars of a call with all of a program's arguments, or the inputs alone."""
    inputs = [param for param in program.params if param not in program.outputs]
    given = dict(zip(inputs if len(args) == len(inputs) else program.params, args, strict=True))
    sizes: dict[ir.Var, np.generic | int]
    sizes = {p: np.dtype(p.dtype).type(x) for p, x in given.items() if isinstance(p, ir.Var)}
    for each in program.bindings:
        extent = ir.Const(int(given[each.buffer].shape[each.axis]))
        sizes[each.var] = integer(each.value(extent), sizes)
    return sizes


class Probe:
    """Stands for a kernel, and adds the nanoseconds of each of its `parts` to `counters`.

    While `counting`, a call also adds its arithmetic and memory to each part's cost.
    """

    def __init__(
        self, kernel: Kernel, whole: bool = False, nested: Collection[Hashable] = ()
    ) -> None:
        timers = _Timers(program_of(kernel), whole, nested)
        self.parts, self._program = list(timers.parts.values()), timers.program
        self.counters = np.zeros(len(self.parts), "int64")
        self.counting = False
        self._kernel = compile_program(self._program, target_of(kernel))
        self._counts: dict[Hashable, list[tuple[Part, float, Cost]]] = {}

    def __call__(self, *args: Any) -> Any:
        if self.counting:
            sizes = sizes_of(self._program, (self.counters, *args))
            if (key := tuple(map(str, sizes.values()))) not in self._counts:
                held = _by_counter(execution_counts(self._program.body, sizes))
                self._counts[key] = [_count(self.parts[n], held[n]) for n in held]
            for part, calls, cost in self._counts[key]:
                part.calls += calls
                part.cost.add(cost)
        return self._kernel(self.counters, *args)


def _count(part: Part, visits: list[Visit]) -> tuple[Part, float, Cost]:
    invokes = [visit for visit in visits if isinstance(visit.stmt, Invoke)]
    if not invokes:
        return part, 1, cost_of(visits)
    # A group's own scratch is no traffic of the graph's, and every call does the same work.
    call = invokes[0].stmt
    given = [integer(scalar, invokes[0].values) for scalar in call.scalars]
    sizes = dict(zip(call.callee.scalars, given, strict=True))
    part.program, part.sizes = call.callee, sizes
    part.shape = "x".join(str(integer(size, sizes)) for size in call.callee.outputs[0].shape)
    each, total = cost_of(execution_counts(call.callee.body, sizes)), Cost()
    for _ in invokes:
        total.add(each)
    return part, len(invokes), total


def long_inner_stages(kernel: Kernel, args: Sequence[Any]) -> list[Hashable]:
    """The stages inside others' loops that can be timed without being slowed much."""
    program = program_of(kernel)
    timers = _Timers(program, False, None)
    held = _by_counter(execution_counts(timers.program.body, sizes_of(program, args)))

    def is_long(visits: list[Visit]) -> bool:
        runs = sum(visit.runs for visit in visits if isinstance(visit.stmt, Timed))
        operations = sum(visit.runs * contents.operations for visit, contents in stores(visits))
        return operations > _LEAST_OPERATIONS * runs

    return [key for key, part in timers.parts.items() if part.parent and is_long(held[part.number])]


def probed(fn: Kernel | Executable) -> tuple[Callable[..., Any], list[Probe]]:
    """A copy of a kernel or a built graph that runs on probes, and those probes."""
    if isinstance(fn, Kernel):
        probe = Probe(fn)
        return probe, [probe]
    if not isinstance(fn, Executable):
        raise DTypeError(
            f"profile takes a kernel, a jit function or a built graph, but got {type(fn).__name__}"
            "; give it to tedsl.build, tedsl.jit or graph.build first"
        )
    probes: list[Probe] = []

    def region(old: Region) -> Region:
        kernels = [Probe(kernel, whole=True) for kernel in old.kernels]
        probes.extend(kernels)
        return Region(kernels, old.constants, old.plan)

    twin, run = copy.copy(fn), fn.run
    if isinstance(run, Region):
        twin.run = region(run)
    else:
        assert isinstance(run, VirtualMachine)
        regions = map(region, run.compiled)
        twin.run = VirtualMachine(run.mod, compile=lambda _: next(regions))
    return twin, probes
