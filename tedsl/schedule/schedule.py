"""The schedule, and the primitives that add stages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tedsl.ir.printer import highlighted
from tedsl.lang import Axis, Operation, Tensor
from tedsl.schedule import extraction, new_stages, streaming
from tedsl.schedule.dependences import dependences
from tedsl.schedule.history import History, as_list
from tedsl.schedule.legality import free_loops
from tedsl.schedule.precompute import precompute
from tedsl.schedule.scatters import privatize
from tedsl.schedule.source import as_python
from tedsl.schedule.stage import Stage, whole_number
from tedsl.schedule.state import RefusalError
from tedsl.schedule.steps import step


@dataclass(frozen=True, repr=False)
class Dependences:
    """A stage's dependences, each by its smallest example, and the loops that carry none."""

    name: str
    examples: tuple[str, ...]
    free: tuple[Axis, ...]

    def __repr__(self) -> str:
        lines = [f"{self.name} has {'these' if self.examples else 'no'} dependences"]
        free = ", ".join(axis.name for axis in self.free) or "none"
        return "\n  ".join([*lines, *self.examples]) + f"\nloops that carry no dependence: {free}"


def _results(op: Operation) -> Any:
    tensors = tuple(buffer.tensor for buffer in op.buffers)
    return tensors if len(tensors) > 1 else tensors[0]


class Schedule(History):
    """How some computations are to run. `s[T]` is the stage that computes the tensor `T`.

    Every step is proved not to change the result, or raises `ScheduleError` and changes nothing.
    """

    def __getitem__(self, tensor: Any) -> Stage:
        """The stage of a tensor or its op, or the stage of this name."""
        return Stage(self, self._operation(tensor))

    @property
    def outputs(self) -> list[Operation]:
        return list(self._state.outputs)

    @property
    def stages(self) -> list[Stage]:
        """All stages, producers first."""
        return [Stage(self, op) for op in self._state.stages]

    @step("cache the reads of {tensor}")
    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """Add a stage that copies `tensor`, and make `readers` read the copy, which is returned.

        On a CPU, `scope` only names the copy. For a GPU, see `Stage.set_scope`.
        """
        stages = [self[reader]._stage for reader in as_list(readers)]
        if not stages:
            raise RefusalError("no readers are given")
        self._state, op = new_stages.cache_read(
            self._state, self._buffer(tensor), str(scope), stages
        )
        return op.output(0)

    @step("cache the writes of {tensor}")
    def cache_write(self, tensor: Any, scope: str) -> Any:
        """Move the work of `tensor` to a new stage, which is returned, and leave it a copy."""
        stage = self[next(iter(as_list(tensor)), tensor)]._stage
        self._state, op = new_stages.cache_write(self._state, stage, str(scope))
        return _results(op)

    @step("factor {tensor}'s loop {axis} out of its reduction")
    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """Return a new stage of partial results, with the reduction's loop `axis` as its axis
        number `factor_axis`. `tensor` is left to combine them, over a new `reduce_axis`.

        A scatter that combines by "add", "max" or "min" gets a private copy for each iteration.
        """
        stage, rank = self[tensor], len(self[tensor].op.buffers[0].shape) + 1
        position = whole_number(factor_axis, "factor_axis", -rank, rank - 1) % rank
        factor = privatize if stage._stage.definition.kind == "scatter" else new_stages.rfactor
        self._state, op = factor(self._state, stage._stage, stage._loop(axis), position)
        return _results(op)

    @step("stream {tensor} along its loop {axis}")
    def stream(self, tensor: Tensor, axis: Axis) -> Tensor:
        """Make the chained reductions that `tensor` reads share `axis`, a loop of its reduction.

        Each iteration works on one block of terms, in new stages named `<name>.block`, and repairs
        the results so far. The tensor of `tensor`'s own blocks is returned.
        """
        stage = self[tensor]
        self._state, op = streaming.stream(self._state, stage._stage, stage._loop(axis))
        return op.output(0)

    @step("extract the reductions of {tensor}")
    def extract_reductions(self, tensor: Tensor, conditional: bool = False) -> list[Tensor]:
        """Give each reduction in the expression of `tensor` a stage, and return their tensors.

        A reduction inside another stays where it is. So does one in a branch of `if_then_else`,
        unless `conditional` is set and indices alone choose the branch.
        """
        stage = self[tensor]._stage
        self._state, ops = extraction.extract_reductions(self._state, stage, bool(conditional))
        return [op.output(0) for op in ops]

    @step("extract the reductions inside that of {tensor}")
    def extract_inner_reductions(self, tensor: Tensor) -> list[Tensor]:
        """The same for those in the terms of its own reduction, whose axes they then get too."""
        self._state, ops = extraction.extract_inner_reductions(self._state, self[tensor]._stage)
        return [op.output(0) for op in ops]

    @step("merge the nested reductions of {tensor}")
    def merge_reductions(self, tensor: Tensor) -> None:
        """Make a sum of sums one sum, over the axes of both. Likewise for any other reducer."""
        self._state = extraction.merge_reductions(self._state, self[tensor]._stage)

    @step("offset a factor of {tensor}")
    def offset_factor(self, tensor: Tensor, factor: int, offset: int) -> Tensor:
        """In an integer `sum(x * y)`, add `offset` to factor 0 or 1, so that it suits an intrinsic.

        Returns a new stage: the sums of the other factor, which make up for that.
        """
        numbers = whole_number(factor, "factor", 0, 1), whole_number(offset, "offset", -(2**31))
        self._state, (op,) = extraction.offset_factor(self._state, self[tensor]._stage, *numbers)
        return op.output(0)

    @step("precompute what {tensor} reads of {source}")
    def precompute(
        self,
        tensor: Tensor,
        source: Tensor,
        occurrence: int = 0,
        scope: str = "global",
        whole: bool = False,
        windows: bool = False,
    ) -> Tensor:
        """Copy one read of `source` to a new stage, with an axis for each loop that it depends on.

        `cache_read` keeps the source's shape, where this undoes the reader's index arithmetic.
        With `whole`, it takes along what is computed from the read in no other loops, as a cast is.
        With `windows`, the loops of `x[i + k]` share one axis, which gives a stencil a padded copy.
        """
        stage, number = self[tensor]._stage, whole_number(occurrence, "occurrence", 0)
        self._state, op = precompute(
            self._state, stage, self._buffer(source), number, str(scope), bool(whole), bool(windows)
        )
        return op.output(0)

    def dependences(self, tensor: Any) -> Dependences:
        """The dependences between a stage's iterations, and the loops that are free of them."""
        face = self[tensor]
        examples = [each.example() for each in dependences(self._state, face._stage)]
        free = face._axes(*free_loops(self._state, face._stage))
        return Dependences(face.name, tuple(dict.fromkeys(filter(None, examples))), free)

    def copy(self) -> Schedule:
        """A schedule with the same steps, which goes its own way from here."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _steps=list(self._steps))
        return twin

    def __deepcopy__(self, memo: Any = None) -> Schedule:
        return self.copy()

    __copy__ = __deepcopy__

    def as_python(self) -> str:
        """The calls that rebuild this schedule as `s`, given `te` and the outputs by name."""
        return as_python(self)

    def __repr__(self) -> str:
        return self.as_python()

    def _repr_html_(self) -> str:
        return highlighted(self.as_python())


def create_schedule(outputs: Any) -> Schedule:
    """The plain schedule of a tensor, an op, or a list of either: each stage whole, in turn."""
    return Schedule(outputs)
