"""What the executor makes of a function: blocks of steps, each of which fills slots once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from tedsl import ir
from tedsl.graph.ir.expr import Constant
from tedsl.graph.ir.types import Type


@dataclass(eq=False)
class Slot:
    """A value, and what is known of it before the program runs. A size has no type."""

    type: Type | None
    name: str = "value"
    constant: Constant | None = None
    fields: list[Slot] | None = None
    routine: Routine | None = None
    is_global: bool = False
    """Whether it exists before the program runs, so that no step fills it."""


@dataclass(eq=False)
class Instruction:
    """One of these, with its `detail`:

    operator    (call, operands, result type), each operand a slot or nested tuples of slots
    region      the straight-line `Function` that many operators became
    tuple       none
    field       the index
    size        (axis, binding), for the variable that the input's size on that axis tells
    check       (types, names) that the inputs must have; the outputs are the inputs
    closure     the `Routine`, whose captured slots are the inputs
    call        none; the callee is the first input
    if          none; there is a block for each branch
    match       for each block, its pattern and the slots of the pattern's variables
    """

    kind: Literal[
        "operator", "region", "tuple", "field", "size", "check", "closure", "call", "if", "match"
    ]
    inputs: list[Slot]
    outputs: list[Slot]
    detail: Any = None
    blocks: list[Block] = field(default_factory=list)
    sizes: dict[ir.Var, Slot] = field(default_factory=dict)

    @property
    def uses(self) -> list[Slot]:
        inner = [slot for block in self.blocks for slot in block.free]
        return [*self.inputs, *self.sizes.values(), *inner]


@dataclass(eq=False)
class Block:
    """Steps in order, and their result. `free` are the slots that it needs from around it."""

    steps: list[Instruction]
    result: Slot
    free: list[Slot] = field(default_factory=list)

    def prune(self, bound: Iterable[Slot]) -> None:
        """Drop the steps that the result does not need, and find the free slots."""
        needed, kept = {self.result: None}, []
        for step in reversed(self.steps):
            if any(output in needed for output in step.outputs):
                kept.append(step)
                needed.update(dict.fromkeys(step.uses))
        self.steps = kept[::-1]
        own = {*bound, *(output for step in kept for output in step.outputs)}
        self.free = [slot for slot in needed if slot not in own and not slot.is_global]


@dataclass(eq=False)
class Routine:
    """A function: a `body` over `params` and the slots that it captures, or else `native` code.

    `where` names it in errors, and `fails` says what it means when a match in it fails.
    """

    where: str
    fails: str = ""
    native: Callable[..., Any] | None = None
    params: list[Slot] = field(default_factory=list)
    itself: Slot | None = None
    body: Block | None = None
