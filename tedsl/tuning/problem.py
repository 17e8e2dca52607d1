"""What is being tuned, in a form that another process can take without any of the user's code."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import schedules
from tedsl import ir, te
from tedsl.arrays import holds_floats
from tedsl.driver import build
from tedsl.lang import Output, Tensor, Value, serialize
from tedsl.runtime import Kernel
from tedsl.runtime.cuda.arrays import to_gpu
from tedsl.schedule.record import replay
from tedsl.target import Target, parse_target
from tedsl.target.cuda import Gpu
from tedsl.tools.agreement import arrays_in
from tedsl.tools.counts import integer


def sample(param: ir.Buffer | ir.Var, sizes: Mapping[ir.Var, int]) -> int | np.ndarray:
    """A value for a parameter. Floats are random, and integers are zeros, which suit as indices."""
    if isinstance(param, ir.Var):
        return int(sizes[param])
    shape = [integer(size, sizes) for size in param.shape]
    return np.random.default_rng([*param.name.encode()]).uniform(0.1, 1, shape).astype(param.dtype)


@dataclass
class Problem:
    """A computation, its kernel's parameters, the values of the inputs, and the right answer."""

    name: str
    results: Sequence[Output]
    params: Sequence[ir.Buffer | ir.Var]
    inputs: Sequence[Any]
    tolerance: float | None = None
    expected: Sequence[np.ndarray] = field(default_factory=list)
    target: Target = field(default_factory=parse_target)
    """For a GPU, the inputs are kept here, and copied there before anything is timed."""

    @property
    def outputs(self) -> list[Tensor]:
        return [buffer.tensor for buffer in self.results]

    def schedule(self, steps: list[Any]) -> te.Schedule:
        return replay(te.create_schedule(self.outputs), steps)

    def kernel(self, steps: list[Any] | None) -> Kernel:
        """Without steps, it has the default schedule."""
        s = schedules.auto(self.outputs, self.target) if steps is None else self.schedule(steps)
        args = [p.tensor if isinstance(p, Output) else Value(p) for p in self.params]  # type: ignore[arg-type]
        return build(s, args, self.target, self.name)

    def call_of(self, kernel: Kernel) -> Callable[[], Any]:
        """A call on outputs made once. They start out wrong, so that a skipped element shows."""
        given = [*self.inputs]
        if not any(param.kind == "late output" for param in kernel.signature.params):
            for array, right in zip(self._buffers, self.expected, strict=True):
                array[...] = np.nan if holds_floats(array) else ~right
            given += self._buffers
        if isinstance(self.target, Gpu):
            given = [to_gpu(x) if isinstance(x, np.ndarray) else x for x in given]
        return partial(kernel, *given)

    @cached_property
    def _buffers(self) -> list[np.ndarray]:
        """All candidates fill the same arrays, since where one lies in memory affects the time."""
        return arrays_in(self.expected)

    def packed(self) -> bytes:
        computation = serialize.pack((self.results, self.params))
        return pickle.dumps((computation, replace(self, results=(), params=())))

    @staticmethod
    def unpacked(data: bytes) -> "Problem":
        problem: Problem
        computation, problem = pickle.loads(data)
        problem.results, problem.params = serialize.unpack(computation)
        return problem
