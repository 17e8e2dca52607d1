"""The steps that were taken, and the state that they led to. A schedule and its stages share it."""

from dataclasses import dataclass
from typing import Any

from tedsl.errors import ScheduleError
from tedsl.ir import Const, Expr, Var, find, walk
from tedsl.lang import Operation, Output, Tensor, Value, producers_first
from tedsl.lang.requirements import claim_requirements
from tedsl.schedule.initial import initial_state
from tedsl.schedule.state import RefusalError

SIZE_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//"}
_PLACING = ("compute_at", "compute_with", "store_at")
"""The steps of one stage that name a loop of another."""


@dataclass(frozen=True)
class Step:
    """One call that succeeded, on the stage of `op`, or with no `op` on the schedule."""

    method: str
    op: Operation | None
    arguments: tuple[Any, ...]
    result: Any
    subject: Operation
    """The operation that it acts on."""
    owner: Operation
    """The operation whose axes are among its arguments."""
    redefined: Operation | None
    """The subject as the step left it, if that gave it other axes."""
    loops: tuple[Var, ...]
    """Those of the owner before the step."""
    added: tuple[Operation, ...]


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, tuple | list) else [items]


def operation_of(item: Any) -> Operation:
    """The operation behind a tensor, a stage, or a stand-in for the operation."""
    op = getattr(item, "_op", None) or getattr(item, "op", item)
    if not isinstance(op, Operation):
        raise ScheduleError(f"expected a tensor or its op, but got {item!r}")
    return op.buffers[0].op


class History:
    """What a schedule knows, without the steps that change it."""

    def __init__(self, outputs: Any) -> None:
        ops = tuple(dict.fromkeys(map(operation_of, as_list(outputs))))
        if not ops or any(op.definition is None for op in ops):
            raise ScheduleError(f"a schedule needs computed tensors, but got {outputs!r}")
        claim_requirements(producers_first(ops)[::-1])
        self._state = initial_state(ops)
        self._originals = producers_first(ops)
        self._steps: list[Step] = []
        self._in_step = False
        self._named_sizes: list[Var] | None = None

    def tensor(self, name: str, occurrence: int = 0) -> Tensor:
        """The tensor of this name, such as one inside an operator; of several, the one numbered."""
        named = [buffer.tensor for buffer in self._buffers() if buffer.name == name]
        if not 0 <= occurrence < len(named):
            names = ", ".join(buffer.name for buffer in self._buffers())
            raise ScheduleError(f"no tensor {name!r} number {occurrence} among: {names}")
        return named[occurrence]

    def _buffers(self) -> list[Output]:
        """Every tensor's buffer: those of the computation, then those that steps added."""
        added = [op for step in self._steps for op in step.added]
        return [b for op in dict.fromkeys([*self._originals, *added]) for b in op.buffers]

    def _buffer(self, tensor: Any) -> Output:
        if isinstance(tensor, Tensor) and (heir := self._heir(tensor.op)) is not tensor.op:
            return heir.buffers[0]
        if not isinstance(tensor, Tensor) or not (
            tensor.buffer in self._state.readers or tensor.op in self._state.stages
        ):
            raise RefusalError(f"{tensor!r} is not a tensor of this schedule")
        return tensor.buffer

    def _operation(self, item: Any) -> Operation:
        """The operation of the stage that a tensor, an op, a stage or a name stands for."""
        op = self._named(item) if isinstance(item, str) else operation_of(item)
        if op.definition is None:
            raise ScheduleError(f"{op.name} is a placeholder, so it has no loops to schedule")
        op = self._heir(op)
        if op not in self._state.stages and op in self._originals:
            raise ScheduleError(f"{op.name} has no stage, as s.stream has made it part of others")
        if op not in self._state.stages:
            outputs = ", ".join(output.name for output in self._state.outputs)
            raise ScheduleError(f"{op.name} is not part of this schedule, which computes {outputs}")
        return op

    def _heir(self, op: Operation) -> Operation:
        """The operation itself, or if it is gone, any that has taken over its work."""
        stages = self._state.stages
        return op if op in stages else next((x for x in stages if stages[x].replaces is op), op)

    def _named(self, name: str) -> Operation:
        ops = dict.fromkeys(b.op for b in self._buffers() if name in (b.name, b.op.name))
        found = [op for op in ops if op.definition] or list(ops)
        if not found:
            names = ", ".join(op.name for op in self._state.stages)
            raise ScheduleError(f"no stage is named {name!r}; the stages are: {names}")
        if len(found) > 1:
            raise ScheduleError(
                f"{len(found)} stages are named {name!r}; "
                f"s[s.tensor({name!r}, n)] is the one numbered n, from 0"
            )
        return found[0]

    def _parties(
        self, method: str, op: Operation | None, arguments: Any
    ) -> tuple[Operation, Operation]:
        """The `subject` and the `owner` of a step that is about to be taken."""
        if op and method not in _PLACING:
            return op, op
        first = next(iter(as_list(arguments[0])), arguments[0])
        if method == "cache_read":  # What it copies need not be a stage.
            return (self._buffer(first).op,) * 2
        return op or self._operation(first), self._operation(first)

    def _dimensions(self) -> dict[Expr, tuple[Output, int]]:
        """Each symbolic size of a tensor, with the first tensor and axis that has it."""
        found: dict[Expr, tuple[Output, int]] = {}
        for buffer in (buffer for op in self._originals for buffer in op.buffers):
            for axis, size in enumerate(buffer.shape):
                if not isinstance(size, Const):
                    found.setdefault(size, (buffer, axis))
        return found

    def _sizes(self) -> list[Var]:
        """The symbolic sizes that the formulas name, in order of appearance."""
        if self._named_sizes is None:
            definitions = filter(None, (op.definition for op in self._originals))
            self._named_sizes = [x for x in find(Var, *definitions) if x.kind == "size"]
        return self._named_sizes

    def size(self, name: str, occurrence: int = 0) -> Value:
        """The symbolic size of this name; of several, the one numbered."""
        named = [var for var in self._sizes() if var.name == name]
        if not 0 <= occurrence < len(named):
            names = ", ".join(var.name for var in self._sizes()) or "none"
            raise ScheduleError(f"no size {name!r} number {occurrence} among: {names}")
        return Value(named[occurrence])

    def _can_record(self, size: Expr) -> bool:
        """Whether a size is arithmetic on those of the computation, by which a log can name it."""
        known = {*self._dimensions(), *self._sizes()}
        parts = walk(size, enter=lambda node: node not in known)
        return all(isinstance(x, Const) or getattr(x, "op", None) in SIZE_OPERATORS for x in parts)
