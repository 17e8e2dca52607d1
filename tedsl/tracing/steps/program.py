"""One kernel that invokes the steps of a trace, over an arena in which their tensors take turns."""

from collections.abc import Iterator, Sequence

from tedsl import ir
from tedsl.arith import simplify
from tedsl.constants import constants_in
from tedsl.driver import Callee, compile_callee, compile_program
from tedsl.graph.backend.compiling import Arguments, Options, compile_groups
from tedsl.graph.backend.groups import Group
from tedsl.graph.backend.memory import Lifetime, padded_bytes, plan_arena
from tedsl.graph.backend.progress import Progress
from tedsl.ir import TRUE, Allocate, Buffer, Check, Invoke, Program, Stmt, View, Views
from tedsl.ir.serialize import from_json
from tedsl.lang import Output, Tensor, Value
from tedsl.lowering.arguments import bind_sizes
from tedsl.lowering.in_place import in_place
from tedsl.runtime import Kernel
from tedsl.target import Target
from tedsl.tracing.steps.cutting import written_over
from tedsl.tracing.steps.templates import Step, Template

Pairs = tuple[tuple[int, int], ...]
"""The places of inputs, each with that of the output that is written over it."""


def compile_steps(steps: list[Step], args: Sequence[Tensor], target: Target, name: str) -> Kernel:
    """The kernel that runs the steps in order."""
    return _Assembler(steps, [tensor.buffer for tensor in args], target, name).kernel()


class _Assembler:
    def __init__(self, steps: list[Step], params: list[Output], target: Target, name: str) -> None:
        self.name, self.steps, self.target = name, steps, target
        self.params: tuple[Buffer, ...] = tuple(params)
        self.results: tuple[Buffer, ...] = tuple(b for b in params if b.op.definition)
        self.made = {buffer: n for n, step in enumerate(steps) for buffer in step.outputs}
        self.last_read = {buffer: n for n, step in enumerate(steps) for buffer in step.inputs}
        self.callees: dict[Program, Callee] = {}
        self.programs: dict[tuple[Template, Pairs], tuple[Program, Pairs]] = {}
        self._compile(list(dict.fromkeys(step.template for step in steps)))

    def _compile(self, templates: Sequence[Template]) -> None:
        groups = {}
        for template in templates:
            inputs = [buffer.tensor for buffer in template.inputs]
            outputs = [buffer.tensor for buffer in template.outputs]
            groups[template] = Group(self.name, tuple(template.scalars), inputs, outputs)
        arguments: dict[Group, Arguments] = {
            group: [*group.inputs, *map(Value, group.sizes)] for group in groups.values()
        }
        compiled = compile_groups(arguments, Options(self.target), Progress())
        for template, group in groups.items():
            callee = Callee(*compiled[group]["callee"])
            program = from_json(compiled[group]["program"], constants_in(callee.code))
            self.programs[template, ()], self.callees[program] = (program, ()), callee

    def _variant(self, n: int, step: Step) -> tuple[Program, Pairs]:
        """The step's program, which if it can writes over inputs that it is the last to need."""
        wanted = tuple(
            (step.inputs.index(old), at)
            for at, new in enumerate(step.outputs)
            if isinstance(new, Output) and (old := written_over(new.op)) in step.inputs and old
            if old in self.made and old not in self.results and self.last_read[old] == n
        )
        if (step.template, wanted) not in self.programs:
            plain, _ = self.programs[step.template, ()]
            pairs = {(plain.buffers[i], plain.outputs[o]): (i, o) for i, o in wanted}
            program, safe = in_place(plain, dict(pairs.keys()))
            if safe:
                self.callees[program] = compile_callee(program, self.target)
            held = tuple(pairs[pair] for pair in safe.items())
            self.programs[step.template, wanted] = program if safe else plain, held
        return self.programs[step.template, wanted]

    def kernel(self) -> Kernel:
        variants = [self._variant(n, step) for n, step in enumerate(self.steps)]
        # A tensor that is written over lives where its successor does.
        homes: dict[Buffer, Buffer] = {}
        for step, (_, pairs) in zip(self.steps[::-1], variants[::-1], strict=True):
            for old, new in ((step.inputs[i], step.outputs[o]) for i, o in pairs):
                homes[old] = homes.get(new, new)
        calls = [
            Invoke(
                program, tuple(homes.get(b, b) for b in (*s.inputs, *s.outputs)), tuple(s.scalars)
            )
            for s, (program, _) in zip(self.steps, variants, strict=True)
        ]
        body = self._in_arena(calls)
        found = dict.fromkeys(check for call in calls for check in _requirements(call))
        # A read is out of bounds because shapes do not match, and so that is the error to give.
        checks = tuple(sorted(found, key=lambda check: check.failure.error != "ShapeError"))
        bindings = bind_sizes(self.params, body.variables.union(*(x.variables for x in checks)))
        program = Program(self.name, self.params, self.results, bindings, checks, body)
        return compile_program(
            program, self.target, {x.callee: self.callees[x.callee] for x in calls}
        )

    def _in_arena(self, calls: Sequence[Invoke]) -> Stmt:
        uses: dict[Buffer, list[int]] = {}
        for n, call in enumerate(calls):
            for buffer in call.buffers:
                if buffer in self.made and buffer not in self.results:
                    uses.setdefault(buffer, []).append(n)
        if not uses:
            return ir.block(calls)
        offsets, size = plan_arena(
            [Lifetime(padded_bytes(b.shape, b.dtype), at[0], at[-1]) for b, at in uses.items()]
        )
        arena = Buffer("arena", (size,), "uint8")
        views = tuple(View(buffer, arena, at) for buffer, at in zip(uses, offsets, strict=True))
        return Allocate(arena, arena.shape, Views(views, ir.block(calls)))


def _requirements(call: Invoke) -> Iterator[Check]:
    values = dict(zip(call.callee.scalars, call.scalars, strict=True))
    for check in call.callee.requirements:
        if (given := simplify(ir.substitute(check, values))).condition is not TRUE:
            yield given
