"""Which stage of a schedule each statement and buffer of its loops belongs to."""

import math
from collections import Counter, defaultdict
from typing import Any

from tedsl import ir
from tedsl.ir import dtypes
from tedsl.lang import Operation, Output
from tedsl.schedule.state import State
from tedsl.target import Target
from tedsl.tools.census import (
    Values,
    Visit,
    elements,
    owners,
    stores,
)


class Survey:
    """A lowered schedule's statements, each traced back to its stage."""

    def __init__(
        self, schedule: Any, visits: list[Visit], sizes: Values, cpu: Target, threads: int
    ) -> None:
        self.schedule, self.visits, self.sizes = schedule, visits, sizes
        self.cpu, self.threads, self.stages = cpu, threads, schedule._state.stages
        self.stores = stores(visits)
        self.work = max(1, sum(v.runs * contents.operations for v, contents in self.stores))
        self.recomputed: dict[Operation, float] = {}
        self.plain_work: dict[Operation, float] = defaultdict(float)
        self.plain_flops: dict[Operation, float] = defaultdict(float)
        self.names, taken = dict[Operation, str](), Counter[str]()
        for op in self.stages:
            taken[op.name] += 1
            self.names[op] = op.name + f" #{taken[op.name]}" * (taken[op.name] > 1)
        self._stage_of = self._stages_of_buffers()
        self._of_visit: dict[int, Operation] = {}
        op = schedule.outputs[0]
        for visit, _ in self.stores:
            # A store with no target is a reduction inside the one before.
            targets = [target.buffer for target in visit.stmt.targets]  # type: ignore[attr-defined]
            op = self._of_visit[id(visit)] = self._stage_of.get(targets[0], op) if targets else op
        self.scratch: dict[Operation, float] = {}
        self.allocated_in: dict[ir.Buffer, set[ir.Var]] = {}
        """For each scratch buffer, the loops whose iterations each have one of their own."""
        largest: dict[ir.Buffer, float] = defaultdict(float)
        for visit in visits:
            if isinstance(stmt := visit.stmt, ir.Allocate) and stmt.buffer in self._stage_of:
                self.allocated_in[stmt.buffer] = {loop.stmt.var for loop in visit.loops}
                size = elements(stmt.shape, visit.values) * dtypes.itemsize(stmt.buffer.dtype)
                largest[stmt.buffer] = max(largest[stmt.buffer], size if size < math.inf else 0)
        for buffer, size in largest.items():
            op = self._stage_of[buffer]
            self.scratch[op] = self.scratch.get(op, 0) + size

    def _stages_of_buffers(self) -> dict[ir.Buffer, Operation]:
        """Scratch has its tensor's name. Several with one name are told apart by their order."""
        owner = owners(self.visits[0].stmt)
        waiting: dict[str, list[Operation]] = defaultdict(list)
        for op in _as_finished(self.schedule._state):
            for output in op.buffers:
                waiting[output.name] += [op] * (output not in owner)
        found: dict[ir.Buffer, Operation] = {b: b.op for b in owner if isinstance(b, Output)}
        for buffer in owner:
            if buffer not in found and waiting[buffer.name]:
                found[buffer] = waiting[buffer.name].pop(0)
        return {b: stage for b in owner if (stage := found.get(b) or found.get(owner[b]))}

    def stage_of(self, store: Visit) -> Operation:
        return self._of_visit[id(store)]

    def free_loops(self, op: Operation) -> list[str]:
        """The stage's loops that may run as lanes or on threads, outermost first."""
        return [axis.name for axis in self.schedule.dependences(op).free]


def _as_finished(state: State) -> list[Operation]:
    """The stored stages in the order of their last stores: guests come before their host."""
    numbers = {op: n for n, op in enumerate(state.stages)}

    def place(op: Operation) -> tuple[float, ...]:
        site = state.site(state.stages[op])
        if site.op is None or site.loop is None:
            return (numbers[op],)
        return (*place(site.op), state.stages[site.op].loops.index(site.loop), numbers[op])

    stored = (op for op, stage in state.stages.items() if not stage.inlined)
    return sorted(stored, key=lambda op: (*place(op), math.inf))
