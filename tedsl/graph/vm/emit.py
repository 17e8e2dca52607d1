"""Routines as Python source. No text of a user's is in it: names and messages go in by reference.

Calling a function gives its result, or a generator that `machine.finish` turns into the result.
A function whose calls are all to simple ones is simple, and gives its result directly. Any other
is a generator that yields the calls that it waits for, and returns those in tail position unmade.
A tail call of a function to itself is a loop.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import GeneratorType
from typing import Any

from tedsl import ir
from tedsl.graph.errors import MatchError
from tedsl.graph.ir.expr import Function
from tedsl.graph.ir.patterns import Pattern, PatternConstructor, PatternVar
from tedsl.graph.typing.sizes import solved
from tedsl.graph.vm.boundary import ValueChecker
from tedsl.graph.vm.instructions import Block, Instruction, Routine, Slot
from tedsl.graph.vm.values import Data, PersistentList, is_list

_TALLEST_SIMPLE = 16
"""How many simple functions may be on Python's stack at once."""


def translate(main: Routine, compiled: Callable[[Function], Any]) -> tuple[str, Callable[..., Any]]:
    """The source of a program, and its main function. `compiled` gives the code of a region."""
    emitter = _Emitter(compiled)
    entry = emitter.routine(main)
    for routine in emitter.routines:
        emitter.define(routine)
    simple = {r for r in emitter.routines if r.native and not inspect.isgeneratorfunction(r.native)}
    for _ in range(_TALLEST_SIMPLE):
        simple |= {routine for routine, callees in emitter.callees.items() if callees <= simple}
    source = "\n".join(line for line, unless in emitter.lines if unless not in simple)
    exec(compile(source, "<tedsl graph>", "exec"), emitter.namespace)
    return source, emitter.namespace[entry]


def _checked(wanted: Any, variables: Sequence[ir.Var], values: Any, sizes: Any) -> None:
    ValueChecker(dict(zip(variables, sizes, strict=True))).values(values, *wanted)


def _no_match(routine: Routine, value: object) -> MatchError:
    def outline(part: object) -> str:
        if isinstance(part, tuple):
            return f"({', '.join(map(outline, part))})"
        if isinstance(part, PersistentList):
            return f"a list of length {part.length}"
        return str(part.constructor) if isinstance(part, Data) else "_"

    problem = f"no clause matches {outline(value)}"
    return MatchError(
        f"{routine.where}: {f'{routine.fails} ({problem})' if routine.fails else problem}"
    )


class _Emitter:
    def __init__(self, compiled: Callable[[Function], Any]) -> None:
        self.compiled = compiled
        self.namespace: dict[str, Any] = {"partial": partial, "Waiting": GeneratorType}
        self.names: dict[Slot | Routine, str] = {}
        self.routines: list[Routine] = []
        self.callees: dict[Routine, set[Routine | None]] = {}
        self.lines: list[tuple[str, Routine | None]] = []
        """Each line, and a routine that makes it needless by being simple."""

    def refer(self, value: object) -> str:
        name = f"k{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def routine(self, routine: Routine) -> str:
        if routine not in self.names:
            self.names[routine] = (
                self.refer(routine.native) if routine.native else f"f{len(self.routines)}"
            )
            self.routines.append(routine)
        return self.names[routine]

    def name(self, slot: Slot) -> str:
        if slot.is_global and slot.routine:
            return self.routine(slot.routine)
        if slot not in self.names:
            self.names[slot] = (
                f"v{len(self.names)}" if slot.constant is None else self.refer(slot.constant.data)
            )
        return self.names[slot]

    def listed(self, slots: Sequence[Slot]) -> str:
        return "".join(f"{self.name(slot)}, " for slot in slots)

    def line(self, depth: int, text: str, unless: Routine | None = None) -> None:
        self.lines.append(("    " * depth + text, unless))

    def define(self, routine: Routine) -> None:
        if routine.body is None:
            return
        self.current, self.callees[routine] = routine, set()
        self.line(
            0, f"def {self.names[routine]}({self.listed([*routine.body.free, *routine.params])}):"
        )
        if routine.itself and not routine.itself.is_global:
            self.line(1, f"{self.name(routine.itself)} = {self._closure(routine)}")
        self.line(1, "while True:")
        self._block(routine.body, None, 2)
        self.line(1, "yield", unless=routine)

    def _closure(self, routine: Routine) -> str:
        captured = self.listed(routine.body.free if routine.body else [])
        return (
            f"partial({self.routine(routine)}, {captured})" if captured else self.routine(routine)
        )

    def _block(self, block: Block, target: str | None, depth: int) -> None:
        """The block's result goes to the variable `target` or, with None, is the function's."""
        last = block.steps[-1] if block.steps else None
        for step in block.steps:
            if step.kind not in ("call", "if", "match"):
                self._assignment(step, depth)
                continue
            is_last = step is last and step.outputs[0] is block.result
            write = self._call if step.kind == "call" else self._choice
            write(step, target if is_last else self.name(step.outputs[0]), depth)
            if is_last:
                return
        self.line(depth, f"{f'{target} =' if target else 'return'} {self.name(block.result)}")

    def _assignment(self, step: Instruction, depth: int) -> None:
        inputs, sizes = self.listed(step.inputs), list(step.sizes.values())
        value = f"({inputs})"
        if step.kind == "region":
            value = f"{self.refer(self.compiled(step.detail))}({inputs}{self.listed(sizes)})"
        elif step.kind == "field":
            value = f"{self.name(step.inputs[0])}[{step.detail}]"
        elif step.kind == "size":
            axis, binding = step.detail
            value = f"{self.name(step.inputs[0])}.shape[{axis}]"
            if binding.buffer.shape[binding.axis] is not binding.var:
                known = "".join(f"{self.refer(v)}: {self.name(s)}, " for v, s in step.sizes.items())
                value = f"{self.refer(partial(solved, binding))}({value}, {{{known}}})"
        elif step.kind == "closure":
            value = self._closure(step.detail)
        elif step.kind == "check":
            if step.detail:
                check = self.refer(partial(_checked, step.detail, list(step.sizes)))
                self.line(depth, f"{check}({value}, ({self.listed(sizes)}))")
            value = ", ".join(map(self.name, step.inputs))
        self.line(depth, f"{', '.join(map(self.name, step.outputs))} = {value}")

    def _call(self, step: Instruction, target: str | None, depth: int) -> None:
        callee, args = step.inputs[0], self.listed(step.inputs[1:])
        if target is None and callee is self.current.itself:
            self.line(depth, f"({self.listed(self.current.params)}) = ({args})")
            self.line(depth, "continue")
            return
        self.callees[self.current].add(callee.routine)
        self.line(depth, f"{f'{target} =' if target else 'return'} {self.name(callee)}({args})")
        if target:
            wait = f"if type({target}) is Waiting: {target} = yield {target}"
            self.line(depth, wait, unless=callee.routine)

    def _choice(self, step: Instruction, target: str | None, depth: int) -> None:
        value = self.name(step.inputs[0])
        if step.kind == "if":
            for head, block in zip((f"if {value}:", "else:"), step.blocks, strict=True):
                self.line(depth, head)
                self._block(block, target, depth + 1)
            return
        self.line(depth, "match None:")  # Unlike a chain of elif, any number of cases compiles.
        for (pattern, slots), block in zip(step.detail, step.blocks, strict=True):
            tests: list[str] = []
            parts: list[str] = []
            self._pattern(pattern, value, tests, parts)
            self.line(depth + 1, f"case _ if {' and '.join(tests) or True}:")
            for slot, part in zip(slots, parts, strict=True):
                self.line(depth + 2, f"{self.name(slot)} = {part}")
            self._block(block, target, depth + 2)
        self.line(
            depth + 1, f"case _: raise {self.refer(partial(_no_match, self.current))}({value})"
        )

    def _pattern(self, pattern: Pattern, value: str, tests: list[str], parts: list[str]) -> None:
        """Add the tests that a value must pass, and where its parts for the variables are."""
        fields = [f"{value}[{n}]" for n in range(len(pattern.patterns))]
        if isinstance(pattern, PatternVar):
            parts.append(value)
        elif isinstance(pattern, PatternConstructor) and is_list(pattern.constructor.data):
            tests.append(f"{value}.length" if fields else f"not {value}.length")
            fields = [f"{value}.get(0)", f"{value}.tail()"]
        elif isinstance(pattern, PatternConstructor):
            tests.append(f"{value}.constructor == {self.refer(pattern.constructor.name)}")
            fields = [f"{value}.fields[{n}]" for n in range(len(fields))]
        for inner, field in zip(pattern.patterns, fields, strict=False):
            self._pattern(inner, field, tests, parts)
