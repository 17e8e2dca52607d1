"""Adding steps to a block, with a check wherever a type claims more than inference proved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tedsl import ir
from tedsl.graph.ir.types import ANY, FuncType, Type, same_size, size_variables
from tedsl.graph.typing.rules import pass_arguments
from tedsl.graph.typing.unify import resized, resolved, size_pairs, with_sizes_of
from tedsl.graph.vm.instructions import Block, Instruction, Routine, Slot
from tedsl.graph.vm.segment import gather_regions


@dataclass(frozen=True)
class Builder:
    """Where steps are being added."""

    routine: Routine
    steps: list[Instruction]
    sizes: dict[ir.Var, Slot]
    depth: int = 0

    def add(self, kind: Any, inputs: list[Slot], output: Slot, detail: Any = None) -> Slot:
        self.steps.append(Instruction(kind, inputs, [output], detail))
        return output

    def sizes_in(self, *roots: object) -> dict[ir.Var, Slot]:
        return {v: self.sizes[v] for v in size_variables(*roots) if v in self.sizes}

    def finished(self, result: Slot, bound: list[Slot]) -> Block:
        block = Block(self.steps, result)
        block.prune(bound)
        gather_regions(block)
        block.prune(bound)
        return block


def _narrows(wanted: Sequence[Any], given: Sequence[Any]) -> bool:
    """Whether some types state a size that the others leave in doubt."""
    return any(a is not ANY and not same_size(a, b) for a, b in size_pairs(wanted, given))


def as_type(builder: Builder, slot: Slot, wanted: Type, name: str) -> Slot:
    """A slot of the wanted type with the same value, which is checked if it has to be."""
    if slot.type == wanted:
        return slot
    if isinstance(wanted, FuncType):
        return _as_function(builder, slot, wanted, name)
    is_checked = _narrows([wanted], [slot.type])
    check = ([wanted], [f"{name} of {builder.routine.where}"]) if is_checked else None
    result = builder.add("check", [slot], Slot(wanted, slot.name), check)
    builder.steps[-1].sizes = builder.sizes_in(wanted) if is_checked else {}
    return result


def _as_function(builder: Builder, slot: Any, wanted: FuncType, name: str) -> Slot:
    """The function, inside another that checks what it takes and gives if that is needed."""
    own: Any = with_sizes_of(slot.type, wanted.arg_types)
    if not _narrows([*own.arg_types, wanted.ret_type], [*wanted.arg_types, own.ret_type]):
        return slot
    routine = Routine(builder.routine.where, params=[Slot(type) for type in wanted.arg_types])
    inside = Builder(routine, [], {})
    result = call(inside, slot, routine.params, own.ret_type, [name] * len(wanted.parts))
    result = as_type(inside, result, wanted.ret_type, f"the result of {name}")
    routine.body = inside.finished(result, routine.params)
    return builder.add("closure", routine.body.free, Slot(wanted, routine=routine), routine)


def call(builder: Builder, callee: Any, args: list[Slot], result: Type, names: list[str]) -> Slot:
    """Call a function. `names` are those of the callee and the arguments, for errors."""
    formal, given = callee.type.arg_types, [slot.type for slot in args if slot.type]
    signature, bindings = pass_arguments(callee.type, given)
    args = [
        _as_function(builder, slot, wanted, name) if isinstance(wanted, FuncType) else slot
        for slot, wanted, name in zip(args, resolved(signature).parts, names[1:], strict=False)
    ]
    counts = Counter(v for size, _ in size_pairs(formal, formal) for v in size_variables(size))
    must_agree = any(size is ANY and counts[v] > 1 for v, size in bindings.items())
    if must_agree or _narrows([resized(type, bindings) for type in formal], given):
        labels = [f"argument {n} of {names[0]}" for n in range(len(args))]
        builder.steps.append(
            Instruction("check", args, [Slot(type) for type in given], (formal, labels))
        )
        args = builder.steps[-1].outputs
    return builder.add("call", [callee, *args], Slot(result, f"the result of {names[0]}"))
