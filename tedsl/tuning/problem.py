"""What is being tuned, in a form that another process can take without any of the user's code."""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tedsl import ir, te
from tedsl.driver import build
from tedsl.lang import Operation, Output, Tensor, Value, producers_first
from tedsl.runtime import Kernel
from tedsl.schedule.record import replay
from tedsl.tools.agreement import arrays_in


@dataclass
class Problem:
    """A computation, its kernel's parameters, the values of the inputs, and the right answer."""

    name: str
    results: Sequence[Output]
    params: Sequence[ir.Buffer | ir.Var]
    inputs: Sequence[Any]
    tolerance: float | None = None
    expected: Sequence[np.ndarray] = field(default_factory=list)

    @property
    def outputs(self) -> list[Tensor]:
        return [buffer.tensor for buffer in self.results]

    def schedule(self, steps: list[Any]) -> te.Schedule:
        return replay(te.create_schedule(self.outputs), steps)

    def kernel(self, steps: list[Any]) -> Kernel:
        args = [p.tensor if isinstance(p, Output) else Value(p) for p in self.params]  # type: ignore[arg-type]
        return build(self.schedule(steps), args, name=self.name)

    def call_of(self, kernel: Kernel) -> Callable[[], Any]:
        """A call on outputs made once. They start out wrong, so that a skipped element shows."""
        if any(param.kind == "late output" for param in kernel.signature.params):
            return partial(kernel, *self.inputs)
        for array, right in zip(self._buffers, self.expected, strict=True):
            array[...] = np.nan if array.dtype.kind == "f" else ~right
        return partial(kernel, *self.inputs, *self._buffers)

    @cached_property
    def _buffers(self) -> list[np.ndarray]:
        """All candidates fill the same arrays, since where one lies in memory affects the time."""
        return arrays_in(self.expected)

    def packed(self) -> bytes:
        file = io.BytesIO()
        pickler = _Pickler(file)
        ops = producers_first(buffer.op for buffer in self.results)
        # Children first, so that pickle never recurses deeply.
        pickler.dump(
            (list(ir.walk(*(op.definition for op in ops if op.definition))), replace(self))
        )
        while pickler.waiting:
            pickler.dump(pickler.waiting.pop())
        pickler.dump(None)
        return file.getvalue()

    @staticmethod
    def unpacked(data: bytes) -> "Problem":
        unpickler = pickle.Unpickler(io.BytesIO(data))
        problem: Problem = unpickler.load()[1]
        while (op := unpickler.load()) is not None:
            for buffer in op.buffers:
                buffer.op, buffer.tensor = op, Tensor(buffer)
        return problem


class _Pickler(pickle.Pickler):
    """Nodes are interned anew. A buffer's operation follows apart, since it may read the buffer."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.waiting: list[Operation] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, ir.Var):
            return ir.new_var, (item.name, item.kind, item.dtype)
        if isinstance(item, ir.Node):
            names: Sequence[str] = item.__match_args__
            return type(item), tuple(getattr(item, name) for name in names)
        if isinstance(item, Output):
            self.waiting.append(item.op)
            return Output, (item.name, item.shape, item.dtype)
        if isinstance(item, Operation):
            return object.__new__, (type(item),), {**vars(item), "attrs": {}}
        return NotImplemented
