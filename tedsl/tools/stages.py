"""The statements and the scratch of a lowered schedule, stage by stage."""

import math
from collections import defaultdict

from tedsl import ir
from tedsl.ir import dtypes
from tedsl.lang import Operation
from tedsl.schedule import Schedule
from tedsl.target import Target
from tedsl.tools.counts import Values, Visit, elements, stores


class LoweredSchedule:
    """A schedule, with the execution counts of its loops at some sizes."""

    def __init__(
        self, schedule: Schedule, visits: list[Visit], sizes: Values, cpu: Target, threads: int
    ) -> None:
        self.schedule, self.visits, self.sizes = schedule, visits, sizes
        self.cpu, self.threads, self.stages = cpu, threads, schedule._state.stages
        self.stores = stores(visits)
        self.work = max(1, sum(v.runs * contents.operations for v, contents in self.stores))
        self.recomputed: dict[Operation, float] = {}
        self.plain_work: dict[Operation, float] = defaultdict(float)
        self.plain_flops: dict[Operation, float] = defaultdict(float)
        self.names = schedule._state.labels()
        self._labelled = {label: op for op, label in self.names.items()}
        writers = {t.buffer: self.stage_of(v) for v, _ in self.stores for t in v.stmt.targets}
        self.scratch: dict[Operation, float] = {}
        self.allocated_in: dict[ir.Buffer, set[ir.Var]] = {}
        """For each scratch buffer, the loops whose iterations each have one of their own."""
        largest: dict[ir.Buffer, float] = defaultdict(float)
        for visit in visits:
            if isinstance(stmt := visit.stmt, ir.Allocate) and stmt.buffer in writers:
                self.allocated_in[stmt.buffer] = {loop.stmt.var for loop in visit.loops}
                size = elements(stmt.shape, visit.values) * dtypes.itemsize(stmt.buffer.dtype)
                largest[stmt.buffer] = max(largest[stmt.buffer], size if size < math.inf else 0)
        for buffer, size in largest.items():
            self.scratch[writers[buffer]] = self.scratch.get(writers[buffer], 0) + size

    def stage_of(self, store: Visit[ir.Store]) -> Operation:
        return self._labelled[store.stmt.stage]

    def free_loops(self, op: Operation) -> list[str]:
        """The stage's loops that may run as lanes or on threads, outermost first."""
        return [axis.name for axis in self.schedule.dependences(op).free]
