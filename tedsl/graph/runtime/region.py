"""A compiled straight-line function: kernels, constants, and a plan of how to call them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tedsl.errors import DTypeError, FileError, ShapeError
from tedsl.ir import Invoke, Program, find
from tedsl.runtime import Kernel
from tedsl.runtime.aligned import aligned
from tedsl.runtime.arguments import as_array
from tedsl.runtime.signature import Param

FORMAT = 1
"""The version of the plan."""
KernelMaker = Callable[[dict[str, Any]], Kernel]


class Region:
    """Call it with an array for each parameter. It gives a new array, or a tuple of them.

    The plan is JSON data. Arrays are numbered: the arguments, then the constants, then whatever
    the kernels return, in order. There is one kernel unless some shape depends on data.

        format      FORMAT
        arguments   how many there are
        calls       for each kernel, the numbers of its inputs
        results     the numbers of the results
        is_tuple    whether they are returned as a tuple
        groups      the label of each group that runs, in order
    """

    def __init__(
        self,
        kernels: Sequence[Any],
        constants: Sequence[np.ndarray],
        plan: Mapping[str, Any],
    ) -> None:
        if plan["format"] != FORMAT:
            raise FileError(
                f"this graph has format {plan['format']}, and this release of tedsl reads format "
                f"{FORMAT}; build it again"
            )
        self.kernels, self.plan = tuple(kernels), plan
        self.constants = tuple(map(aligned, constants))
        self._resident = tuple(map(getattr(kernels[0], "resident", np.asarray), self.constants))
        given, count = plan["arguments"] + len(constants), len(plan["results"])
        self._is_one_call = (
            plan["calls"] == [list(range(given))]
            and plan["results"] == list(range(given, given + count))
            and count > 0
        )
        self._wraps = plan["is_tuple"] and count == 1

    def __call__(self, *arrays: object, out: Sequence[object] | None = None) -> Any:
        """`out` has an array to fill for each result."""
        if len(arrays) != self.plan["arguments"]:
            raise DTypeError(f"expected {self.plan['arguments']} arrays, but got {len(arrays)}")
        if self._is_one_call:
            result = self.kernels[0](*arrays, *self._resident, *(out or ()))
            return (result,) if self._wraps else result
        values = [*arrays, *self._resident]
        for kernel, inputs in zip(self.kernels, self.plan["calls"], strict=True):
            result = kernel(*[values[number] for number in inputs])
            values += result or () if isinstance(result, tuple | None) else [result]
        results = [values[number] for number in self.plan["results"]]
        if out is not None:
            results = fill(out, results)
        return tuple(results) if self.plan["is_tuple"] else results[0]

    @cached_property
    def programs(self) -> tuple[Program, ...]:
        """The loops of each version of each group. One with data-dependent shapes is a kernel."""
        from tedsl.driver import program_of  # Running a saved graph needs no compiler.

        found: list[Program] = []
        for program in map(program_of, self.kernels):
            callees = [call.callee for call in find(Invoke, program.body)]
            found += callees if callees or not program.outputs else [program]
        return tuple(found)

    def as_data(self) -> dict[str, Any]:
        kernels = [kernel.as_data() for kernel in self.kernels]
        return {"plan": self.plan, "kernels": kernels, "constants": self.constants}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], make_kernel: KernelMaker) -> Self:
        return cls(list(map(make_kernel, data["kernels"])), data["constants"], data["plan"])


def fill(out: Sequence[object], results: Sequence[np.ndarray]) -> list[Any]:
    """Copy the results into the caller's arrays, once it is sure that all of them fit."""
    targets = [
        as_array(Param("out", result.dtype.name, "output"), given, f"out[{n}]")
        for n, (given, result) in enumerate(zip(out, results, strict=True))
    ]
    for n, (target, result) in enumerate(zip(targets, results, strict=True)):
        if target.shape != result.shape:
            raise ShapeError(
                f"out[{n}] has shape {target.shape}, but the result has shape {result.shape}"
            )
    for target, result in zip(targets, results, strict=True):
        target[...] = result
    return list(out)
