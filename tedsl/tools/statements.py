"""One store of a lowered schedule: its loops, its accesses, and the cycles that it takes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile

import numpy as np

from schedules.traffic import overlapped, streams_of, traffic_cycles
from tedsl import ir
from tedsl.analysis import TYPICAL_SIZE, Access
from tedsl.analysis.operations import name_of, widest_dtype
from tedsl.analysis.strides import linearized
from tedsl.ir import LoopKind, dtypes
from tedsl.lang import Operation
from tedsl.target import Target
from tedsl.tools.counts import Contents, Visit, evaluate, updates_itself

Loop = Visit[ir.For]
DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod")


@dataclass(frozen=True, eq=False)
class Statement:
    """`narrowed` is what the store holds once its lanes are as narrow as code generation gets."""

    visit: Visit[ir.Store]
    contents: Contents
    narrowed: Contents
    op: Operation
    target: Target
    allocated_in: Mapping[ir.Buffer, set[ir.Var]]
    allocated: Mapping[ir.Buffer, float]

    @property
    def targets(self) -> tuple[ir.Load, ...]:
        return self.visit.stmt.targets

    @cached_property
    def loops(self) -> list[Loop]:
        return self.visit.loops

    @cached_property
    def vector(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.stmt.kind is LoopKind.VECTOR), None)

    @cached_property
    def tile(self) -> list[Loop]:
        """The loops that are written out, as lanes or as copies."""
        return [x for x in self.loops if x.stmt.kind in (LoopKind.UNROLLED, LoopKind.VECTOR)]

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(round(loop.trips) for loop in self.tile)

    @cached_property
    def innermost(self) -> Loop | None:
        """The last loop that really loops."""
        return next((x for x in reversed(self.loops) if x not in self.tile), None)

    @cached_property
    def is_reduction_step(self) -> bool:
        return not self.targets or updates_itself(self.visit.stmt)

    @cached_property
    def busy_lanes(self) -> float:
        """The share of the lanes that conditions leave on, in the vectors that have any."""
        share = 1.0
        for outer, inner in pairwise((*self.visit.enclosing, self.visit)):
            if self.vector and isinstance(branch := outer.stmt, ir.If):
                lane, test = self.vector.stmt, branch.condition
                test = (
                    test
                    if math.isclose(inner.runs, outer.runs * outer.share(test))
                    else ir.Unary("not", test)
                )
                ends = (ir.substitute(test, {lane.var: x}) for x in (lane.start, lane.stop - 1))
                share *= outer.share(test) / max(outer.share(ir.any_of(test, *ends)), 1e-9)
        return share or 1.0

    def varies(self, node: ir.Node) -> bool:
        """Whether it differs from lane to lane."""
        return self.vector is not None and self._depends(node, self.vector)

    def _depends(self, node: ir.Node, loop: Loop) -> bool:
        is_state = not self.targets and any(x.kind == "data" for x in node.variables)
        return is_state or loop.stmt.var in node.variables

    def registers(self, dtype: str) -> int:
        """How many the lanes of one value fill."""
        return math.ceil(self.vector.trips / self.target.lanes(dtype)) if self.vector else 1

    def runs(self, node: ir.Node) -> float:
        """How often a node is evaluated, a whole vector at a time, and lifted out of loops."""
        count, is_lifted = self.visit.runs / self.busy_lanes, True
        for loop in reversed(self.loops):
            depends, in_tile = self._depends(node, loop), loop in self.tile
            is_lifted &= in_tile or not depends
            if loop is self.vector or (not depends and (in_tile or is_lifted)):
                count /= max(loop.trips, 1)
        return count

    @cached_property
    def accesses(self) -> dict[ir.Load, Access]:
        """How each load and target moves near the middle of the loops."""
        middle = {loop.stmt.var: int(loop.trips // 2) for loop in self.loops}
        middle |= {
            var: int(np.median(np.asarray(values))) for var, values in self.visit.values.items()
        }
        sizes = {var: ir.Const(n) for var, n in middle.items() if var.kind == "size"}

        def access(load: ir.Load) -> Access:
            point = {var: middle.get(var, 0) for var in load.variables if var.kind == "index"}
            indices = (linearized(ir.substitute(x, sizes), point) for x in load.indices)
            known = (evaluate(size, middle) for size in load.buffer.shape)
            shape = (TYPICAL_SIZE if n is None else max(int(n), 1) for n in known)
            return Access(load.buffer, tuple(indices), tuple(shape))

        return {load: access(load) for load in self.contents.accesses}

    def is_in_registers(self, load: ir.Load) -> bool:
        """Whether it is part of a tile of scratch, whose places are all constants."""
        written_out = {loop.stmt.var for loop in self.tile}
        is_fixed = all(x.variables <= written_out and not x.reads for x in load.indices)
        return is_fixed and load.buffer in self.allocated_in

    def scattered(self, load: ir.Load) -> str | None:
        """How an access's lanes lie, if that makes them move one by one."""
        if not self.vector or self.is_in_registers(load):
            return None
        lane, access = self.vector.stmt.var, self.accesses[load]
        if (stride := access.stride(lane)) is None:
            return "at indices from data"
        written_out = {loop.stmt.var for loop in self.tile}
        for node in ir.find(ir.Binary, *load.indices):
            is_uneven = node.op in ("min", "max", *DIVISIONS) and lane in node.variables
            if is_uneven and not node.variables <= written_out:
                return "at indices that are clamped or divided"
        # Whole vectors and shuffles serve a short stride, but only if a store leaves no gaps.
        steps = [abs(access.stride(var) or 0) for var in written_out]
        is_dense = load not in self.targets or 1 in steps
        if abs(stride) > (self.target.costs.shuffled_stride if is_dense else 1):
            return f"{abs(stride)} elements apart"
        return None

    @cached_property
    def operations(self) -> dict[ir.Expr, float]:
        """The cycles of each operation on data, and of each division of indices."""
        return dict(self._operations())

    def _operations(self) -> Iterator[tuple[ir.Expr, float]]:
        for node in self.narrowed.nodes:
            if not isinstance(node, ir.Expr) or not (
                name := name_of(node) or _index_division(node)
            ):
                continue
            dtype = widest_dtype(node) if name_of(node) else node.dtype
            each = self.registers(dtype) if self.varies(node) else 1
            if isinstance(node, ir.Binary) and name in DIVISIONS:
                if isinstance(node.b, ir.Const):
                    name = "mul"
                elif self.vector and self.varies(node) and node.reads:
                    each = round(self.vector.trips)  # No instruction divides a vector of integers.
            name = "mul" if name == "fused_mul" else name
            yield node, self.runs(node) * each * self.target.costs.throughput(name, dtype)

    def access_cycles(self, load: ir.Load) -> float:
        costs = self.target.costs
        if self.vector and self.scattered(load):
            return self.runs(load) * self.vector.trips * costs.gathered_lane
        each = self.registers(load.dtype) if self.varies(load) else 1
        return self.runs(load) * each * (costs.store if load in self.targets else costs.load)

    @cached_property
    def busy(self) -> float:
        """The cycles of its instructions, with everything in L1."""
        return sum(self.operations.values()) + sum(map(self.access_cycles, self.accesses))

    @cached_property
    def waiting(self) -> float:
        """The further cycles in which a step of a sum waits for the one before."""
        if not self.is_chain or not self.innermost:
            return 0
        steps = self.visit.runs / math.prod(loop.trips for loop in self.sums)
        return max(
            steps * self.target.costs.latency("add", self.contents.values[-1].dtype) - self.busy, 0
        )

    @cached_property
    def traffic(self) -> float:
        """The cycles of its cache misses."""
        moved = {x: each for x, each in self.accesses.items() if not self.is_in_registers(x)}
        reads = [access for load, access in moved.items() if load not in self.targets]
        writes = [moved[load] for load in self.targets if load in moved]
        loops = [(loop.stmt.var, loop.trips) for loop in self.loops]
        cycles = traffic_cycles(streams_of(reads, writes, self.allocated), loops, self.target)
        return cycles * self.visit.runs / math.prod(trips for _, trips in loops)

    @property
    def cycles(self) -> float:
        return overlapped(self.busy + self.waiting, self.traffic)

    @cached_property
    def sums(self) -> list[Loop]:
        """The loops of the tile whose sums advance side by side in the innermost loop."""
        inside = list(takewhile(lambda loop: loop is not self.innermost, reversed(self.loops)))
        own = self.targets[0].variables if self.targets else ()
        return [x for x in self.tile if x is self.vector or (x.stmt.var in own and x in inside)]

    @cached_property
    def is_chain(self) -> bool:
        """Whether each iteration of the innermost loop adds to the sums of the one before."""
        if not self.is_reduction_step or not self.innermost:
            return False
        if not self.targets:
            return True
        element = self.targets[0]
        apart = {*element.variables, *self.allocated_in.get(element.buffer, ())}
        return self.innermost.stmt.var not in apart


def _index_division(node: ir.Node) -> str | None:
    is_division = isinstance(node, ir.Binary) and node.op in DIVISIONS
    return node.op if is_division and dtypes.is_integer(node.dtype) else None  # type: ignore[attr-defined]
