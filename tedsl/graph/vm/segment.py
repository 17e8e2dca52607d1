"""Gathering the operators of a block into straight-line regions."""

from collections import Counter
from itertools import groupby
from typing import Any

from tedsl.graph.backend.dataflow import SIZES
from tedsl.graph.ir.expr import Expr, Function, Tuple, TupleGetItem, Var
from tedsl.graph.ir.types import (
    ANY,
    TupleType,
    Type,
    map_sizes,
    size_key,
    size_variables,
)
from tedsl.graph.vm.instructions import Block, Instruction, Slot
from tedsl.lang import Value


def gather_regions(block: Block) -> None:
    """Replace the operators by regions, as few as the other steps between them allow.

        a = exp(x)                 b = f(y)
        b = f(y)           ->      c = region(x, b)
        c = add(a, b)

    Each step runs in the first round that it can: operators in odd rounds, the rest in even ones.
    """
    rounds: dict[Slot, int] = {}
    for step in block.steps:
        first = max((rounds.get(slot, 0) for slot in step.uses), default=0)
        first += first % 2 != (step.kind == "operator")
        rounds.update(dict.fromkeys(step.outputs, first))
    uses = Counter([block.result, *(slot for step in block.steps for slot in step.uses)])

    def round_of(step: Instruction) -> int:
        return rounds[step.outputs[0]]

    ordered, block.steps = sorted(block.steps, key=round_of), []
    for number, group in groupby(ordered, round_of):
        steps = list(group)
        block.steps += [_region(steps, uses)] if number % 2 else steps


def _region(steps: list[Instruction], uses: Counter[Slot]) -> Instruction:
    inside = Counter(slot for step in steps for slot in step.inputs)
    made = dict.fromkeys(slot for step in steps for slot in step.outputs)
    inputs = [slot for slot in inside if slot not in made and slot.constant is None]
    outputs = [slot for slot in made if uses[slot] > inside[slot]]

    # A size that no input shows plainly is passed as a number.
    shown = {size_key(size) for slot in inputs for size in slot.type.shape}  # type: ignore[union-attr]
    sizes = {v: slot for step in steps for v, slot in step.sizes.items() if v not in shown}
    unknown = set(size_variables(*(slot.type for slot in inputs))) - shown - sizes.keys()

    def known_type(slot: Any) -> Type:
        return map_sizes(slot.type, lambda size: ANY if size.raw.variables & unknown else size)

    params = [Var(slot.name, known_type(slot)) for slot in inputs]
    values: dict[Slot, Expr] = dict(zip(inputs, params, strict=True))

    def operand(slot: Slot) -> Expr:
        if isinstance(slot, tuple):
            return Tuple(map(operand, slot))
        return values[slot] if slot.constant is None else slot.constant

    for step in steps:
        call, operands, result = step.detail
        parts = _leaves(call.with_children([operand(slot) for slot in operands]), result)
        values.update(zip(step.outputs, parts, strict=True))
    body = values[outputs[0]] if len(outputs) == 1 else Tuple(values[slot] for slot in outputs)
    attrs = {SIZES: [Value(var, "index") for var in sizes]} if sizes else None
    return Instruction("region", inputs, outputs, Function(params, body, attrs=attrs), sizes=sizes)


def _leaves(value: Expr, type: Type) -> list[Expr]:
    if not isinstance(type, TupleType):
        return [value]
    return [x for n, part in enumerate(type.fields) for x in _leaves(TupleGetItem(value, n), part)]
