"""A schedule's steps as plain data, which can be stored and replayed."""

from functools import cache
from typing import Any

import numpy as np

from tedsl.errors import ScheduleError
from tedsl.ir import Binary, Const, Expr, Intrinsic, Var
from tedsl.ir.serialize import from_json, to_json
from tedsl.lang import Axis, Operation, Tensor, Value
from tedsl.lang.value import size_value
from tedsl.schedule.history import SIZE_OPERATORS, Step, as_list, operation_of
from tedsl.schedule.schedule import Schedule
from tedsl.schedule.stage import Stage
from tedsl.schedule.state import RefusalError
from tedsl.target.instructions import is_shipped


class _Numbering:
    """Numbers for tensors, and for each stage's axes, in order of appearance."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.buffers = [buffer for op in schedule._originals for buffer in op.buffers]
        self.numbers = {buffer: n for n, buffer in enumerate(self.buffers)}
        self.dimensions, self.sizes = schedule._dimensions(), schedule._sizes
        self.axes: dict[Operation, list[Axis]] = {}
        self._intrinsic = cache(from_json)  # One that several steps use stays one.

    def of(self, op: Operation) -> list[Axis]:
        is_compute = op.definition and op.definition.kind == "compute"
        return self.axes.setdefault(op, [*op.axis, *(op.reduce_axis if is_compute else ())])

    def note(self, step: Step) -> None:
        """Number what a step made, and the new axes that it left its subject with."""
        axes = self.of(step.subject)
        axes += [item for item in as_list(step.result) if isinstance(item, Axis)]
        for buffer in (buffer for op in step.added for buffer in op.buffers):
            self.numbers[buffer] = len(self.buffers)
            self.buffers.append(buffer)
        if op := step.redefined:
            known = {axis.span.var for axis in axes}
            axes += [*op.reduce_axis, *(axis for axis in op.axis if axis.span.var not in known)]

    def encoded(self, value: Any, step: Step) -> Any:
        owner = step.owner
        if isinstance(value, tuple | list):
            return [self.encoded(item, step) for item in value]
        if isinstance(value, Axis):
            known = [axis.span.var for axis in self.of(owner)]
            if value.span.var in known:
                return {"axis": known.index(value.span.var)}
            if value.span.var in step.loops:
                return {"loop": step.loops.index(value.span.var)}
            return {"reduce_axis": [x.span.var for x in owner.reduce_axis].index(value.span.var)}
        if isinstance(value, Tensor):
            return {"tensor": self.numbers[value.buffer]}
        if isinstance(value, Operation | Stage):
            return {"tensor": self.numbers[operation_of(value).buffers[0]]}
        if isinstance(value, Intrinsic):
            return value.name if is_shipped(value) else {"intrinsic": to_json(value).decode()}
        if isinstance(value, Value):
            return {"size": self._encoded_size(value.expr)}
        return value.item() if isinstance(value, np.generic) else value

    def _encoded_size(self, size: Expr) -> Any:
        if size in self.dimensions:
            buffer, axis = self.dimensions[size]
            return ["shape", self.numbers[buffer], axis]
        if isinstance(size, Const):
            return size.value
        if isinstance(size, Var):
            return ["size", self.sizes().index(size)]
        assert isinstance(size, Binary)
        return [size.op, self._encoded_size(size.a), self._encoded_size(size.b)]

    def decoded(self, value: Any, owner: Operation | None) -> Any:
        match value:
            case list():
                return [self.decoded(item, owner) for item in value]
            case {"axis": number}:
                return owner and self.of(owner)[number]
            case {"loop": number}:
                return owner and self.schedule[owner].loops[number]
            case {"reduce_axis": number}:
                return owner and owner.reduce_axis[number]
            case {"size": size}:
                return size_value(self._decoded_size(size))
            case {"intrinsic": str(text)}:
                return self._intrinsic(text.encode())
            case dict():
                return self.buffers[value["tensor"]].tensor
        return value

    def _decoded_size(self, size: Any) -> Expr:
        match size:
            case ["shape", tensor, axis]:
                return self.buffers[tensor].shape[axis]
            case ["size", number]:
                return self.sizes()[number]
            case [op, a, b] if op in SIZE_OPERATORS:
                return Binary(op, self._decoded_size(a), self._decoded_size(b))
            case int() if 0 <= size < 2**48:
                return Const(size)
        raise ValueError(size)


def to_data(schedule: Schedule) -> list[list[Any]]:
    """The steps as JSON values, `[method, tensor number or None, *arguments]` each.

    An argument is itself, a list, `{"tensor": number}`, `{"axis": number within its stage}`,
    `{"loop": position}` for a loop that no step returned,
    `{"reduce_axis": number}` in a recurrence, `{"intrinsic": its IR as JSON text}`, or
    `{"size": size}`. A size is a number, `["shape", tensor number, axis]`,
    `["size", number among those that the formulas name]` or `[operator, size, size]`.
    """
    numbering, data = _Numbering(schedule), []
    for step in schedule._steps:
        stage = numbering.numbers[step.op.buffers[0]] if step.op else None
        data.append([step.method, stage, *numbering.encoded(step.arguments, step)])
        numbering.note(step)
    return data


def replay(schedule: Schedule, data: list[list[Any]]) -> Schedule:
    """Take the steps of `to_data` on a new schedule of the same computation, proving each again."""
    numbering = _Numbering(schedule)
    for entry in data:
        try:
            name, number, *arguments = entry
            op = None if number is None else numbering.buffers[number].op
            method = getattr(schedule[op] if op else schedule, name)
            if not method.is_step:
                raise AttributeError(name)
            _, owner = schedule._parties(name, op, numbering.decoded(arguments, None))
            method(*numbering.decoded(arguments, owner))
        except (AttributeError, LookupError, RefusalError, TypeError, ValueError):
            raise ScheduleError(f"{entry!r} is not a step of this computation") from None
        numbering.note(schedule._steps[-1])
    return schedule
