"""The state of a schedule before its first step."""

from typing import Any

from tedsl.errors import DefinitionError
from tedsl.ir import (
    Buffer,
    Range,
)
from tedsl.lang import Operation, Scan, producers_first
from tedsl.lang.definition import Definition
from tedsl.lang.rounding import widen_reductions
from tedsl.schedule.state import StageState, State, redirect


def initial_state(outputs: tuple[Operation, ...]) -> State:
    """Every stage at the root, with its loops as they are written."""
    ops = producers_first(outputs)
    scans = {step: op for op in ops if isinstance(op, Scan) for step in op.body}
    stages = []
    for op in ops:
        definition, scan = op.definition, scans.get(op)
        if definition is None:
            continue
        for other in [op] * (op in outputs) + [buffer.op for buffer in op.inputs]:
            if other in scans and (scans[other] not in (op, scan) or other is op):
                raise DefinitionError(
                    f"{other.name} is a step of {scans[other].name} and exists only inside it; "
                    "make it one of the scan's states to use it outside"
                )
        if scan and scan.definition:
            states = dict[Buffer, Buffer](zip(scan.states, scan.buffers, strict=True))
            definition = _as_step(redirect(definition, states), scan.definition.axes[0])
        stages.append(StageState.of(op, widen_reductions(definition), scan))
    return State.of(outputs, stages)


def _as_step(definition: Definition, steps: Range) -> Definition:
    """The definition for only the times at which the scan runs it."""

    def narrowed(part: Any) -> Any:
        return part.replace(axes=(steps.replace(var=part.axes[0].var), *part.axes[1:]))

    return narrowed(definition).replace(fills=tuple(map(narrowed, definition.fills)))
