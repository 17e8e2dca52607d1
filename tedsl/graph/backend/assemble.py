"""From steps to programs: each phase is one native call over one arena.

    def graph(x, weight, result):
        check the requirements of every group
        arena = allocate(...)
        a, b = arena[0:], arena[4096:]
        conv2d + relu(x, weight, a)
        max_pool2d(a, b)
        ...

Each group is compiled alone, and linked with the programs that invoke it.
Python runs only between phases, to call a kernel whose output has a shape that depends on data.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from tedsl import ir
from tedsl.arith import simplify
from tedsl.constants import constants_in
from tedsl.driver import Callee, compile_program
from tedsl.graph.backend.compiling import Arguments, Options, compile_groups
from tedsl.graph.backend.dataflow import Dataflow, Step
from tedsl.graph.backend.groups import Group, placeholder_like
from tedsl.graph.backend.memory import (
    Lifetime,
    elements,
    padded_bytes,
    plan_arena,
)
from tedsl.graph.backend.progress import Progress
from tedsl.graph.runtime.region import FORMAT, Region
from tedsl.ir import ZERO, Allocate, Buffer, Check, Invoke, Program, Stmt, View, Views
from tedsl.ir.serialize import from_json
from tedsl.lang import Value
from tedsl.lang.nested import leaves
from tedsl.lowering.arguments import bindings_of
from tedsl.runtime import Kernel
from tedsl.runtime.aligned import ALIGNMENT, aligned_empty
from tedsl.runtime.stored import kernel_from_data

# Each argument of a kernel is checked at each call, so constants below this size share one.
_SMALL_BYTES = 16 << 10

Param = Buffer | ir.Var
T = TypeVar("T")


def assemble(flow: Dataflow, options: Options, progress: Progress | None = None) -> Region:
    """Compile the steps that the results need."""
    return _Assembler(flow, options).region(progress or Progress())


class _Assembler:
    def __init__(self, flow: Dataflow, options: Options) -> None:
        self.flow, self.options = flow, options
        self.arrays: dict[Buffer, Buffer] = {}
        """For each buffer that lives in an array and not in an arena, the array's own buffer."""
        self.offsets: dict[Buffer, ir.Expr] = {}
        self.programs: dict[Group, Program] = {}
        self.callees: dict[Program, Callee] = {}
        self.kernels: dict[Group, Kernel] = {}

        self.arrays.update({param: param for param in flow.params if isinstance(param, Buffer)})
        dynamic = [step for step in flow.steps if step.group.is_dynamic]
        late = {output: output for step in dynamic for output in step.outputs}
        self.arrays.update(late)
        # A result is new memory of its own: never an argument, a constant or another result.
        self.results = [
            late.pop(b) if b in late else self._exported(b) for b in leaves(flow.result)
        ]
        for n, result in enumerate(self.results):
            result.name = f"out[{n}]" if isinstance(flow.result, tuple) else "out"
        for step in dynamic:
            step.inputs = [self._readable(buffer) for buffer in step.inputs]
        self.steps = self._live_steps()
        self.constants = self._gather_constants()

    def _exported(self, buffer: Buffer) -> Buffer:
        """A new array with a buffer's values. Where it can, its step writes straight into it."""
        base = self.flow.base(buffer)
        taken = base in self.arrays or base in self.flow.constants
        if taken or elements(base.shape) is not elements(buffer.shape):
            base = buffer = self.flow.copy(buffer)
        self.arrays[base] = buffer
        return buffer

    def _readable(self, buffer: Buffer) -> Buffer:
        """An array with a buffer's values, for Python to pass to a kernel."""
        if buffer in self.flow.constants:
            self.arrays[buffer] = buffer
        is_array = self.arrays.get(self.flow.base(buffer)) is buffer
        return buffer if is_array else self._exported(buffer)

    def _live_steps(self) -> list[Step]:
        """The steps in the order in which they run, but for those of which only a shape is used."""
        needed, live = set(map(self.flow.base, self.results)), []
        for step in sorted(self.flow.steps, key=lambda s: (s.phase, s.group.is_dynamic))[::-1]:
            if step.group.is_dynamic or not needed.isdisjoint(step.outputs):
                needed.update(map(self.flow.base, step.reads))
                live.append(step)
        return live[::-1]

    def _gather_constants(self) -> dict[Buffer, np.ndarray]:
        """The arrays of the constants that are read: the large ones, and one for all the others."""
        read = dict.fromkeys(self.flow.base(b) for step in self.steps for b in step.reads)
        constants = {b: self.flow.constants[b] for b in read if b in self.flow.constants}
        small = [
            b for b in constants if constants[b].nbytes < _SMALL_BYTES and b not in self.arrays
        ]
        self.arrays.update({buffer: buffer for buffer in constants})
        if small:
            sizes = [-(-constants[buffer].nbytes // ALIGNMENT) * ALIGNMENT for buffer in small]
            pool = Buffer("constants", (ir.Const(sum(sizes)),), "uint8")
            constants[pool] = memory = aligned_empty([sum(sizes)], "uint8")
            memory[:] = start = 0
            for buffer, size in zip(small, sizes, strict=True):
                data = constants.pop(buffer)
                np.ndarray(data.shape, data.dtype, memory, start)[...] = data
                self.arrays[buffer], self.offsets[buffer] = pool, ir.Const(start)
                start += size
        return constants

    def _compile_groups(self, progress: Progress) -> None:
        inputs = {x.group: self._inputs_of(x) for step in self.steps for x in step.versions}
        for group, compiled in compile_groups(inputs, self.options, progress).items():
            if group.is_dynamic:
                self.kernels[group] = kernel_from_data(compiled)
                continue
            constants = constants_in(compiled["callee"][0])
            self.programs[group] = program = from_json(compiled["program"], constants)
            self.callees[program] = Callee(*compiled["callee"])
            if self.options.groups is not None:
                self.options.groups[program] = group

    def _inputs_of(self, step: Step) -> Arguments:
        """A kernel of its own has to learn its sizes as the whole graph does."""
        if not step.group.is_dynamic:
            return step.group.arguments
        origins = self._other_origins(step)
        more = [placeholder_like(x) if isinstance(x, Buffer) else Value(x) for x in origins]
        return [*step.group.inputs, *more]

    def _other_origins(self, step: Step) -> list[Param]:
        return [x for x in self._origins(step.inputs, step.sizes) if x not in step.inputs]

    def region(self, progress: Progress) -> Region:
        flow = self.flow
        self._compile_groups(progress)
        for step in (step for step in self.steps if not step.group.is_dynamic):
            flow.require(self._requirements(step))
            # What a later phase reads has to outlive the arena.
            for base in map(flow.base, step.reads):
                if base not in self.arrays and flow.phases[base] < step.phase:
                    self.arrays[base] = base

        calls = list(self._calls())
        given = [*flow.params, *self.constants]
        numbers = {b: n for n, b in enumerate([*given, *(b for *_, outs in calls for b in outs)])}
        plan = {
            "format": FORMAT,
            "arguments": len(flow.params),
            "calls": [[numbers[buffer] for buffer in inputs] for _, inputs, _ in calls],
            "results": [numbers[buffer] for buffer in self.results],
            "is_tuple": isinstance(flow.result, tuple),
            "groups": [step.group.label for step in self.steps],
        }
        return Region([kernel for kernel, *_ in calls], list(self.constants.values()), plan)

    def _calls(self) -> Iterable[tuple[Kernel, list[Param], list[Buffer]]]:
        """Each kernel to call, with the arguments that it takes and the arrays that it gives."""
        steps = _split(self.steps, lambda step: step.phase)
        checks = _split(self.flow.checks, self._phase_of)
        for phase in sorted({0, *steps, *checks}):
            by_kind = _split(steps.get(phase, []), lambda step: step.group.is_dynamic)
            # The first phase takes every argument, so that each is checked before any work is done.
            given = [*self.flow.params, *self.constants] if phase == 0 else []
            if phase == 0 or phase in checks or False in by_kind:
                yield self._phase(by_kind.get(False, []), checks.get(phase, []), given)
            for step in by_kind.get(True, []):
                inputs = [*step.inputs, *self._other_origins(step)]
                yield self.kernels[step.group], inputs, step.outputs

    def _phase_of(self, check: Check) -> int:
        origins = [self.flow.origins[var] for var in check.variables]
        return max((self.flow.phases.get(origin, 0) for origin in origins), default=0)

    def _origins(self, buffers: Sequence[Buffer], others: Iterable[ir.Node]) -> list[Param]:
        """The arguments from which to learn the sizes in some shapes and other nodes."""
        nodes = [*others, *(size for buffer in buffers for size in buffer.shape)]
        pending = ir.find(ir.Var, *nodes)
        found: dict[Param, None] = {}
        for var in pending:
            if (origin := self.flow.origins.get(var)) is not None and origin not in found:
                found[origin] = None
                pending += ir.find(ir.Var, *origin.shape) if isinstance(origin, Buffer) else []
        return list(found)

    def _phase(
        self, steps: list[Step], checks: list[Check], given: list[Param]
    ) -> tuple[Kernel, list[Param], list[Buffer]]:
        base = self.flow.base
        used = list(dict.fromkeys(b for step in steps for b in (*step.reads, *step.outputs)))
        written = [self.arrays[b] for step in steps for b in step.outputs if b in self.arrays]
        order = {buffer: n for n, buffer in enumerate(self.results)}
        outputs = sorted(written, key=lambda buffer: order.get(buffer, len(order)))
        arrays = [self.arrays[base(b)] for b in used if base(b) in self.arrays]
        origins = self._origins([*used, *arrays], [*checks, *(s for t in steps for s in t.sizes)])
        own = set(outputs)
        inputs = [b for b in dict.fromkeys([*given, *arrays, *origins]) if b not in own]

        offsets, size = self._plan_memory(steps)
        arena = Buffer("arena", (size,), "uint8")
        views = [
            View(buffer, arena, offsets[base(buffer)])
            if base(buffer) in offsets
            else View(buffer, self.arrays[base(buffer)], self.offsets.get(base(buffer), ZERO))
            for buffer in used
            if self.arrays.get(base(buffer)) is not buffer
        ]
        body: Stmt = ir.block(map(self._invocation, steps))
        body = Views(tuple(views), body) if views else body
        body = Allocate(arena, arena.shape, body) if offsets else body
        sizes = [x for x in inputs if isinstance(x, ir.Var)]
        bindings = bindings_of((x for x in inputs if isinstance(x, Buffer)), sizes)
        params = (*inputs, *outputs)
        program = Program("graph", params, tuple(outputs), bindings, tuple(checks), body)
        invoked = (self.programs[x.group] for step in steps for x in step.versions)
        callees = {callee: self.callees[callee] for callee in invoked}
        return compile_program(program, self.options.target, callees), inputs, outputs

    def _invocation(self, step: Step) -> Stmt:
        call = Invoke(self.programs[step.group], (*step.reads, *step.outputs), tuple(step.sizes))
        if step.special is None:
            return call
        condition, special = step.special
        needed = (check.condition for check in self._requirements(special))
        return ir.If(ir.all_of(condition, *needed), self._invocation(special), call)

    def _requirements(self, step: Step) -> list[Check]:
        program = self.programs[step.group]
        sizes = dict(zip(program.scalars, step.sizes, strict=True))
        return [simplify(ir.substitute(check, sizes)) for check in program.requirements]

    def _plan_memory(self, steps: list[Step]) -> tuple[dict[Buffer, ir.Expr], ir.Expr]:
        """Where in the arena each buffer that only this phase uses lies, and its whole size."""
        first = {b: n for n, step in enumerate(steps) for b in step.outputs if b not in self.arrays}
        last = {self.flow.base(b): n for n, step in enumerate(steps) for b in step.reads}
        lifetimes = [
            Lifetime(padded_bytes(buffer.shape, buffer.dtype), start, last.get(buffer, start))
            for buffer, start in first.items()
        ]
        offsets, size = plan_arena(lifetimes)
        return dict(zip(first, offsets, strict=True)), size


def _split(items: Iterable[T], key: Callable[[T], int]) -> dict[int, list[T]]:
    parts: dict[int, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return parts
