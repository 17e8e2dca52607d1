"""The statements, the scratch and the traffic of a lowered schedule, stage by stage."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tedsl import ir
from tedsl.analysis.footprints import TYPICAL_RAGGED_ROW
from tedsl.ir import dtypes
from tedsl.lang import Operation
from tedsl.lang.definition import Definition
from tedsl.lowering.narrowing import narrow_lanes
from tedsl.lowering.passes import flatten
from tedsl.schedule import Schedule
from tedsl.target import Target
from tedsl.tools.counts import (
    Contents,
    Values,
    Visit,
    elements,
    execution_counts,
    loops_over,
    stores,
)
from tedsl.tools.statements import Statement

LEVELS = ("L1", "L2", "L3", "DRAM")


def level_of(size: float, target: Target) -> str:
    """The nearest place that holds so many bytes."""
    return LEVELS[sum(size > n for n in (target.l1_bytes, target.l2_bytes, target.l3_bytes))]


@dataclass
class Pass:
    """An outermost loop nest, and the bytes that it touches of each buffer from outside it."""

    op: Operation
    """The stage whose loops are outermost."""
    touched: dict[ir.Buffer, float] = field(default_factory=dict)


class LoweredSchedule:
    """A schedule, with the execution counts of its loops at some sizes."""

    def __init__(
        self, schedule: Schedule, program: ir.Program, sizes: Values, target: Target, threads: int
    ) -> None:
        self.schedule, self.program, self.sizes = schedule, program, sizes
        self.target, self.threads, self.stages = target, threads, schedule._state.stages
        self.names = schedule._state.labels()
        visits, labelled = self._counts(program.body), {x: op for op, x in self.names.items()}
        self.allocated_in: dict[ir.Buffer, set[ir.Var]] = {}
        """For each scratch buffer, the loops whose iterations each have one of their own."""
        self.allocated: dict[ir.Buffer, float] = {}
        """Its most bytes."""
        for visit in visits:
            if isinstance(stmt := visit.stmt, ir.Allocate):
                self.allocated_in[stmt.buffer] = {loop.stmt.var for loop in visit.loops}
                size = elements(stmt.shape, visit.values) * dtypes.itemsize(stmt.buffer.dtype)
                size = size if size < math.inf else 0
                self.allocated[stmt.buffer] = max(self.allocated.get(stmt.buffer, 0), size)
        narrowed = stores(self._counts(narrow_lanes(flatten(program.body))))
        self.statements = [
            Statement(
                visit,
                contents,
                final,
                labelled[visit.stmt.stage],
                target,
                self.allocated_in,
                self.allocated,
            )
            for (visit, contents), (_, final) in zip(stores(visits), narrowed, strict=True)
        ]
        writers = {t.buffer: x.op for x in self.statements for t in x.targets}
        self.scratch: dict[Operation, float] = defaultdict(float)
        for buffer in self.allocated.keys() & writers.keys():
            self.scratch[writers[buffer]] += self.allocated[buffer]

    def _counts(self, body: ir.Stmt) -> list[Visit]:
        return execution_counts(body, self.sizes, TYPICAL_RAGGED_ROW, masks=True)

    def free_loops(self, op: Operation) -> list[str]:
        """The stage's loops that may run as lanes or on threads, outermost first."""
        return [axis.name for axis in self.schedule.dependences(op).free]

    def is_rim(self, statement: Statement) -> bool:
        """Whether it is the edge of a loop, whose interior runs far more often."""
        kind = statement.op, statement.is_reduction_step
        alike = (x for x in self.statements if (x.op, x.is_reduction_step) == kind)
        return any(x.visit.runs > 4 * statement.visit.runs for x in alike)

    def bytes_of(self, buffer: ir.Buffer) -> float:
        if buffer in self.allocated:
            return self.allocated[buffer]
        size = elements(buffer.shape, self.sizes)
        return size * dtypes.itemsize(buffer.dtype) if size < math.inf else 0

    @cached_property
    def passes(self) -> list[Pass]:
        found: dict[Visit[ir.For], Pass] = {}
        for x in (each for each in self.statements if each.loops):
            outermost = x.loops[0]
            nest = found.setdefault(outermost, Pass(x.op))
            nest.op = x.op
            for buffer in (load.buffer for load in x.contents.accesses):
                if outermost.stmt.var not in self.allocated_in.get(buffer, ()):
                    more = nest.touched.get(buffer, 0) + x.visit.runs * dtypes.itemsize(
                        buffer.dtype
                    )
                    nest.touched[buffer] = min(more, self.bytes_of(buffer))
        return list(found.values())

    @cached_property
    def stage_cycles(self) -> dict[Operation, float]:
        cycles: dict[Operation, float] = defaultdict(float)
        for statement in self.statements:
            cycles[statement.op] += statement.cycles
        return cycles

    @cached_property
    def cycles(self) -> float:
        return max(sum(self.stage_cycles.values()), 1)

    @cached_property
    def as_written(self) -> dict[Operation, list[tuple[Visit[ir.Store], Contents]]]:
        """What each stage would run, if it computed every element once, by its own formula."""
        return {
            op: stores(self._counts(ir.block(_plain_loops(stage.definition))))
            for op, stage in self.stages.items()
        }

    @cached_property
    def recomputed(self) -> dict[Operation, float]:
        """How many elements of each stage are computed, over how many it has.

        A stored one's are counted in the loops. An inlined one's are its readers' reads of it.
        """
        computed: dict[Operation, float] = defaultdict(float)
        for x in self.statements:
            written = [target.buffer.name for target in x.targets[:1]]
            if written == [x.op.buffers[0].name] and not x.is_reduction_step:
                computed[x.op] += x.visit.runs
        factors, reads = {}, defaultdict[ir.Buffer, float](float)
        for op, stage in reversed(list(self.stages.items())):
            size, factor = elements(op.buffers[0].shape, self.sizes), 1.0
            if stage.definition.kind != "scatter" and not stage.scan and 0 < size < math.inf:
                count = max(reads[b] for b in op.buffers) if stage.inlined else computed[op]
                factor = factors[op] = count / size
            for visit, contents in self.as_written[op]:
                for load in contents.accesses:
                    reads[load.buffer] += factor * visit.runs
        return factors


def _plain_loops(definition: Definition) -> Iterator[ir.Stmt]:
    yield loops_over(definition.axes, ir.Store((), definition.values))
    for fill in definition.fills:
        yield loops_over(fill.axes, ir.Store((), (fill.value,)))
