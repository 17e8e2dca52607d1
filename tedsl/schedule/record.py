"""A schedule's steps as Python source, and as plain data that can be stored and replayed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tedsl.errors import ScheduleError
from tedsl.ir import Names, Var
from tedsl.lang import Axis, Operation, Output, Tensor
from tedsl.schedule.stage import Stage

if TYPE_CHECKING:
    from tedsl.schedule.schedule import Schedule


def _items(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, tuple | list) else [result]


def tensors_in(result: Any) -> list[Tensor]:
    return [item for item in _items(result) if isinstance(item, Tensor)]


def _buffer_of(item: Tensor | Operation | Stage) -> Output:
    if isinstance(item, Tensor):
        return item.buffer
    return (item._op if isinstance(item, Stage) else item).buffers[0]


class _Numbering:
    """Numbers for tensors, and for each stage's axes, in order of appearance."""

    def __init__(self, schedule: Schedule) -> None:
        self.buffers = [buffer for op in schedule._originals for buffer in op.buffers]
        self.numbers = {buffer: n for n, buffer in enumerate(self.buffers)}
        self.axes: dict[Operation, list[Axis]] = {}

    def of(self, op: Operation) -> list[Axis]:
        return self.axes.setdefault(op, [*op.axis, *op.reduce_axis])

    def note(self, op: Operation, result: Any, reduce: tuple[Axis, ...]) -> None:
        """Number what a step on `op` returned, and the reduction axes that it left `op` with."""
        for item in _items(result):
            if isinstance(item, Axis):
                self.of(op).append(item)
            else:
                for buffer in item.op.buffers:
                    if self.numbers.setdefault(buffer, len(self.buffers)) == len(self.buffers):
                        self.buffers.append(buffer)
        if reduce:
            self.of(op).extend(reduce)


def _parties(method: str, op: Operation | None, arguments: Any) -> tuple[Operation, Operation]:
    """The operation that a step acts on, and the one whose axes are among its arguments."""
    if op and method not in ("compute_at", "store_at"):
        return op, op
    first = _buffer_of(_items(arguments[0])[0]).op
    return op or first, first


def to_data(schedule: Schedule) -> list[list[Any]]:
    """The steps as JSON values, `[method, tensor number or None, *arguments]` each.

    An argument is itself, a list, `{"tensor": number}` or `{"axis": number within its stage}`.
    """
    numbering, data = _Numbering(schedule), []
    for step in schedule._steps:
        subject, owner = _parties(step.method, step.op, step.arguments)
        known = [axis.span.var for axis in numbering.of(owner)]
        stage = numbering.numbers[step.op.buffers[0]] if step.op else None
        data.append([step.method, stage, *_encoded(step.arguments, numbering, known)])
        numbering.note(subject, step.result, step.reduce)
    return data


def _encoded(value: Any, numbering: _Numbering, axes: list[Var]) -> Any:
    if isinstance(value, tuple | list):
        return [_encoded(item, numbering, axes) for item in value]
    if isinstance(value, Axis):
        return {"axis": axes.index(value.span.var)}
    if isinstance(value, Tensor | Operation | Stage):
        return {"tensor": numbering.numbers[_buffer_of(value)]}
    return value.item() if isinstance(value, np.generic) else value


def replay(schedule: Schedule, data: list[list[Any]]) -> Schedule:
    """Take the steps of `to_data` on a new schedule of the same computation, proving each again."""
    numbering = _Numbering(schedule)

    def decoded(value: Any, owner: Operation | None) -> Any:
        if isinstance(value, list):
            return [decoded(item, owner) for item in value]
        if isinstance(value, dict) and "axis" in value:
            return numbering.of(owner)[value["axis"]] if owner else None
        return numbering.buffers[value["tensor"]].tensor if isinstance(value, dict) else value

    for entry in data:
        try:
            name, number, *arguments = entry
            op = None if number is None else numbering.buffers[number].op
            subject, owner = _parties(name, op, decoded(arguments, None))
            method = getattr(schedule[op] if op else schedule, name)
            if not method.is_step:
                raise AttributeError(name)
            result = method(*decoded(arguments, owner))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ScheduleError(f"{entry!r} is not a step of this computation") from None
        numbering.note(subject, result, schedule._steps[-1].reduce)
    return schedule


class _Source:
    """Python source in the making. A tensor or an axis is fetched when it is first used."""

    def __init__(self, schedule: Schedule) -> None:
        self.buffers = schedule._buffers()
        self.names = Names(reserved=["s", "te"])
        self.known: set[Any] = set()
        outputs = [self.bind(op.buffers[0], op.name) for op in schedule.outputs]
        listed = outputs[0] if len(outputs) == 1 else f"[{', '.join(outputs)}]"
        self.lines = [f"s = te.create_schedule({listed})"]

    def bind(self, thing: Any, name: str) -> str:
        self.known.add(thing)
        return self.names.of(thing, name)

    def tensor(self, item: Tensor | Operation | Stage) -> str:
        buffer = _buffer_of(item)
        if buffer not in self.known:
            occurrence = [b for b in self.buffers if b.name == buffer.name].index(buffer)
            lookup = f"{buffer.name!r}, {occurrence}" if occurrence else repr(buffer.name)
            self.lines.append(f"{self.bind(buffer, buffer.name)} = s.tensor({lookup})")
        return self.names.of(buffer, buffer.name)

    def fetch(self, op: Operation, attribute: str, axes: tuple[Axis, ...]) -> None:
        names = [self.bind((op, axis.span.var), axis.name) for axis in axes]
        left = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
        self.lines.append(f"{left} = s[{self.tensor(op)}].op.{attribute}")

    def argument(self, value: Any, owner: Operation, reduce: tuple[Axis, ...]) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join(self.argument(item, owner, reduce) for item in value)}]"
        if isinstance(value, Axis):
            if (owner, value.span.var) not in self.known:
                spatial = any(axis.span.var is value.span.var for axis in owner.axis)
                self.fetch(owner, *(("axis", owner.axis) if spatial else ("reduce_axis", reduce)))
            return self.names.of((owner, value.span.var), value.name)
        if isinstance(value, Tensor | Operation | Stage):
            return f"s[{self.tensor(value)}]" if isinstance(value, Stage) else self.tensor(value)
        return repr(value.item() if isinstance(value, np.generic) else value)


def as_python(schedule: Schedule) -> str:
    source = _Source(schedule)
    reduce_axes: dict[Operation, tuple[Axis, ...]] = {}
    for step in schedule._steps:
        subject, owner = _parties(step.method, step.op, step.arguments)
        reduce = reduce_axes.get(owner, owner.reduce_axis)
        texts = [source.argument(value, owner, reduce) for value in step.arguments]
        if step.method == "split":
            texts[1:] = [texts[1] if step.arguments[2] is None else f"nparts={texts[2]}"]
        target = f"s[{source.tensor(step.op)}]" if step.op else "s"
        results = [
            source.bind((subject, x.span.var) if isinstance(x, Axis) else x.buffer, x.name)
            for x in _items(step.result)
        ]
        left = ", ".join(results)
        left = f"[{left}]" if isinstance(step.result, list) else left
        source.lines.append(f"{left}{' = ' * bool(left)}{target}.{step.method}({', '.join(texts)})")
        if step.reduce:
            reduce_axes[subject] = step.reduce
    return "\n".join(source.lines)
