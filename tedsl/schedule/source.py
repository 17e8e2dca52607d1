"""A schedule's steps as Python source."""

from typing import Any

import numpy as np

from tedsl.ir import Binary, Const, Expr, Intrinsic, Names, Var
from tedsl.lang import Axis, Operation, Tensor, Value
from tedsl.schedule.history import SIZE_OPERATORS, History, as_list, operation_of
from tedsl.schedule.stage import Stage
from tedsl.target.instructions import is_shipped


class _Source:
    """Python source in the making. A tensor or an axis is fetched when it is first used."""

    def __init__(self, history: History) -> None:
        self.buffers, self.dimensions = history._buffers(), history._dimensions()
        self.sizes = history._sizes()
        self.names = Names(reserved=["s", "te"])
        self.known: set[Any] = set()
        outputs = [self.bind(op.buffers[0], op.name) for op in history._state.outputs]
        listed = outputs[0] if len(outputs) == 1 else f"[{', '.join(outputs)}]"
        self.lines = [f"s = te.create_schedule({listed})"]

    def bind(self, thing: Any, name: str) -> str:
        self.known.add(thing)
        return self.names.of(thing, name)

    def tensor(self, item: Tensor | Operation | Stage) -> str:
        buffer = item.buffer if isinstance(item, Tensor) else operation_of(item).buffers[0]
        if buffer not in self.known:
            occurrence = [b for b in self.buffers if b.name == buffer.name].index(buffer)
            lookup = f"{buffer.name!r}, {occurrence}" if occurrence else repr(buffer.name)
            self.lines.append(f"{self.bind(buffer, buffer.name)} = s.tensor({lookup})")
        return self.names.of(buffer, buffer.name)

    def fetch(self, owner: Operation, loops: tuple[Var, ...], wanted: Var) -> None:
        op, lists = (
            operation_of(owner),
            {"op.axis": owner.axis, "op.reduce_axis": owner.reduce_axis},
        )
        groups = {name: tuple(axis.span.var for axis in axes) for name, axes in lists.items()}
        attribute, group = next((x for x in groups.items() if wanted in x[1]), ("loops", loops))
        names = [self.bind((op, var), var.name) for var in group]
        left = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
        self.lines.append(f"{left} = s[{self.tensor(op)}].{attribute}")

    def size(self, size: Expr) -> str:
        if size in self.dimensions:
            buffer, axis = self.dimensions[size]
            return f"{self.tensor(buffer.tensor)}.shape[{axis}]"
        if isinstance(size, Const):
            return repr(size.value)
        if isinstance(size, Var):
            occurrence = [var for var in self.sizes if var.name == size.name].index(size)
            return (
                f"s.size({size.name!r}, {occurrence})" if occurrence else f"s.size({size.name!r})"
            )
        assert isinstance(size, Binary)
        return f"({self.size(size.a)} {SIZE_OPERATORS[size.op]} {self.size(size.b)})"

    def argument(self, value: Any, owner: Operation, loops: tuple[Var, ...]) -> str:
        """`owner` is the operation whose axes the value may name, as earlier steps left it."""
        if isinstance(value, tuple | list):
            return f"[{', '.join(self.argument(item, owner, loops) for item in value)}]"
        if isinstance(value, Axis):
            op, var = operation_of(owner), value.span.var
            if (op, var) not in self.known:
                self.fetch(owner, loops, var)
            return self.names.of((op, var), value.name)
        if isinstance(value, Tensor | Operation | Stage):
            return f"s[{self.tensor(value)}]" if isinstance(value, Stage) else self.tensor(value)
        if isinstance(value, Intrinsic):
            return repr(value.name) if is_shipped(value) else self.names.of(value, value.name)
        if isinstance(value, Value):
            return self.size(value.expr)
        return repr(value.item() if isinstance(value, np.generic) else value)


def as_python(history: History) -> str:
    """The calls that rebuild a schedule as `s`."""
    source = _Source(history)
    redefined: dict[Operation, Operation] = {}
    for step in history._steps:
        owner = redefined.get(step.owner, step.owner)
        texts = [source.argument(value, owner, step.loops) for value in step.arguments]
        if step.method == "split" and step.arguments[1] is None:
            texts[1:] = [f"nparts={texts[2]}"]
        target = f"s[{source.tensor(step.op)}]" if step.op else "s"
        results = [
            source.bind((step.subject, x.span.var) if isinstance(x, Axis) else x.buffer, x.name)
            for x in as_list(step.result)
        ]
        left = ", ".join(results)
        left = f"[{left}]" if isinstance(step.result, list) else left
        source.lines.append(f"{left}{' = ' * bool(left)}{target}.{step.method}({', '.join(texts)})")
        if step.redefined:
            redefined[step.subject] = step.redefined
    return "\n".join(source.lines)
