"""`s[T]`: the primitives that act on one stage."""

from __future__ import annotations

from typing import Any

import numpy as np

from tedsl.errors import ScheduleError
from tedsl.ir import ZERO, Const, Expr, Intrinsic, LoopKind, Range, Reduction, Var, dtypes, find
from tedsl.lang import Axis, Operation, Value
from tedsl.schedule import fusion, recurrences, reshape_loops, tensorizing
from tedsl.schedule.binding import AXES
from tedsl.schedule.history import History
from tedsl.schedule.loops import whole_extents
from tedsl.schedule.state import ROOT, RefusalError, Site, StageState, State
from tedsl.schedule.steps import step

LARGEST_FACTOR = 2**31


def whole_number(value: Any, role: str, low: int, high: int = LARGEST_FACTOR) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not low <= value <= high
    ):
        raise RefusalError(f"{role} must be a whole number from {low} to {high}, but is {value!r}")
    return int(value)


class Stage:
    """How one operation is computed. Each method is a step of the schedule that it came from."""

    def __init__(self, schedule: History, op: Operation) -> None:
        self._schedule, self._op = schedule, op

    @property
    def _state(self) -> State:
        return self._schedule._state

    @property
    def _stage(self) -> StageState:
        if self._op not in self._state.stages:
            raise ScheduleError(
                f"s.stream has replaced {self.name}, so fetch s[{self.name!r}] anew"
            )
        return self._state.stages[self._op]

    @property
    def name(self) -> str:
        return self._op.name

    @property
    def op(self) -> Operation:
        """The operation as it now is: `cache_write` and `rfactor` change its `reduce_axis`."""
        return self._op.redefined(self._stage.definition)

    @property
    def loops(self) -> tuple[Axis, ...]:
        """The stage's loops, outermost first."""
        return self._axes(*self._stage.loops)

    def _axes(self, *loops: Var) -> tuple[Axis, ...]:
        extents = whole_extents(self._stage)
        return tuple(Axis(Range(loop, ZERO, extents[loop])) for loop in loops)

    def _loop(self, axis: Any) -> Var:
        stage = self._stage
        if isinstance(axis, Axis) and axis.span.var in stage.loops:
            return axis.span.var
        hint = f"its loops are: {', '.join(loop.name for loop in stage.loops) or 'none'}"
        if not isinstance(axis, Axis):
            raise RefusalError(f"{axis!r} is not an axis", hint)
        if axis.span.var in stage.descendants(*(span.var for span in stage.spans)):
            raise RefusalError(f"{axis.name} has already been split, fused or skewed", hint)
        if any(axis.span.var in r.bound for r in find(Reduction, stage.definition)):
            raise RefusalError(
                f"{axis.name} belongs to a reduction inside the expression of {self.name}",
                "s.extract_reductions gives such reductions stages of their own",
            )
        owners = [x.name for x in self._state.stages.values() if axis.span.var in x.loops]
        hint += f"; {axis.name} is one of {', '.join(owners)}" * bool(owners)
        raise RefusalError(f"{axis.name} is not a loop of {self.name}", hint)

    def _loops(self, *axes: Any) -> list[Var]:
        loops = [self._loop(axis) for axis in axes]
        if len(set(loops)) < len(loops):
            raise RefusalError("a loop is listed twice")
        return loops

    def _site(self, stage: Any, axis: Any) -> Site:
        other = Stage(self._schedule, self._schedule._operation(stage))
        return Site(other._op, other._loop(axis))

    def _set(self, state: State) -> None:
        self._schedule._state = state

    def _change(self, **changes: Any) -> None:
        self._set(self._state.with_stage(self._stage.but(**changes)))

    def _check_is_scratch(self) -> None:
        if self._op in self._state.outputs:
            raise RefusalError(
                f"{self.name} is an output, so all of it must be written to its array",
                "s.cache_write gives it a stage that can be placed and laid out freely",
            )

    def _factor(self, factor: Any) -> int | Expr:
        if not isinstance(factor, Value):
            return whole_number(factor, "factor", 1)
        size = factor.expr
        if size.dtype != dtypes.INDEX or size.reads or not self._schedule._can_record(size):
            raise RefusalError(
                f"factor must be a whole number, or made of the sizes of tensors, but is {factor!r}"
            )
        return whole_number(size.value, "factor", 1) if isinstance(size, Const) else size

    @step("split {self}'s loop {axis}")
    def split(
        self, axis: Axis, factor: int | Value | None = None, nparts: int | None = None
    ) -> tuple[Axis, ...]:
        """Make `(outer, inner)` of a loop: `factor` inner iterations, or `nparts` outer ones.

        The factor may be a symbolic size, which takes a flattened axis apart again.
        """
        if (factor is None) == (nparts is None):
            raise RefusalError("it takes either factor or nparts")
        by_factor = nparts is None
        count = self._factor(factor) if by_factor else whole_number(nparts, "nparts", 1)
        state, *made = reshape_loops.split(
            self._state, self._stage, self._loop(axis), count, by_factor
        )
        self._set(state)
        return self._axes(*made)

    @step("fuse {self}'s loops {axes}")
    def fuse(self, *axes: Axis) -> Axis:
        """Make one loop of neighbouring ones. Of none, make an outermost loop of one iteration."""
        state, fused = reshape_loops.fuse(self._state, self._stage, self._loops(*axes))
        self._set(state)
        return self._axes(fused)[0]

    @step("reorder {self}'s loops as {axes}")
    def reorder(self, *axes: Axis) -> None:
        """Put these loops in this order, outermost first. The others keep their places."""
        self._set(reshape_loops.reorder(self._state, self._stage, self._loops(*axes)))

    @step("tile {self}'s loops {x} and {y}")
    def tile(self, x: Axis, y: Axis, x_factor: int, y_factor: int) -> tuple[Axis, ...]:
        """Split two loops, and order them as the result: `(x_outer, y_outer, x_inner, y_inner)`."""
        (x_outer, x_inner), (y_outer, y_inner) = self.split(x, x_factor), self.split(y, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    @step("skew {self}'s loop {inner} by {outer}")
    def skew(self, outer: Axis, inner: Axis, factor: int = 1) -> tuple[Axis, ...]:
        """Return the loops `outer` and `inner + factor * outer`, which replaces `inner`."""
        factor = whole_number(factor, "factor", -1024, 1024)
        loops = self._loops(outer, inner)
        state, skewed = reshape_loops.skew(self._state, self._stage, loops[0], loops[1], factor)
        self._set(state)
        return self._axes(loops[0], skewed)

    @step("peel {self}'s loop {axis}")
    def peel(self, axis: Axis, factor: int) -> None:
        """End the loop of a recurrence's reduction after whole multiples of `factor` terms.

        The rest are added as each element is finished, so `factor` elements can share the loop.
        """
        factor = whole_number(factor, "factor", 1)
        self._set(self._state.with_stage(recurrences.peel(self._stage, self._loop(axis), factor)))

    def _mark(
        self, axis: Axis, kind: LoopKind, factor: int | None = None
    ) -> tuple[Axis, ...] | None:
        made = None if factor is None else self.split(axis, whole_number(factor, "factor", 1))
        loop = self._loop(made[1] if made else axis)
        self._set(fusion.mark(self._state, self._stage, loop, kind))
        return made

    @step("unroll {self}'s loop {axis}")
    def unroll(self, axis: Axis, factor: int | None = None) -> Any:
        """Write out each iteration. A loop of symbolic extent is unrolled four at a time.

        With a `factor`, split the loop, unroll the inner one, and return `(outer, inner)`.
        """
        return self._mark(axis, LoopKind.UNROLLED, factor)

    @step("vectorize {self}'s loop {axis}")
    def vectorize(self, axis: Axis, factor: int | None = None) -> Any:
        """Run the iterations as the lanes of vectors. A reduction keeps a result per lane.

        With a `factor`, split the loop, vectorize the inner one, and return `(outer, inner)`.
        """
        return self._mark(axis, LoopKind.VECTOR, factor)

    @step("run {self}'s loop {axis} in parallel")
    def parallel(self, axis: Axis) -> None:
        """Share the iterations among threads."""
        self._mark(axis, LoopKind.PARALLEL)

    @step("tensorize {self}'s loop {axis} with {intrinsic}")
    def tensorize(self, axis: Axis, intrinsic: Intrinsic | str) -> None:
        """Make the loops from `axis` inwards a call of an intrinsic that is proved to do the same.

        Where a tile is not full, the loops run as they are.
        """
        code = tensorizing.as_intrinsic(intrinsic)
        self._set(
            self._state.with_stage(tensorizing.tensorize(self._stage, self._loop(axis), code))
        )

    @step("sum {self} in blocks")
    def sum_in_blocks(self, terms: int = 4096) -> None:
        """Add at most `terms` terms in a row into any float accumulator, whatever the loops are.

        The blocks' totals are added with compensation, so the error does not grow with the length.
        """
        self._change(block_terms=whole_number(terms, "terms", 1, 2**24))

    @step("bind {self}'s loop {axis} to {thread}")
    def bind(self, axis: Axis, thread: str) -> None:
        """Run the iterations as the blocks or the threads of a GPU, along a `te.thread_axis`.

        Threads may share a reduction. In a scatter that adds, or takes a maximum or a minimum,
        iterations that may meet at an element update it atomically.
        """
        if not isinstance(thread, str) or thread not in AXES:
            raise RefusalError(f"{thread!r} is not a thread axis", f"those are: {', '.join(AXES)}")
        self._mark(axis, AXES[thread])

    @step("give {self} the scope {scope}")
    def set_scope(self, scope: str) -> None:
        """Inside a GPU's launch, keep it "shared" by a block's threads, or "local" to each."""
        self._check_is_scratch()
        if scope not in ("shared", "local", "global"):
            raise RefusalError('the scopes are "shared", "local" and "global"')
        self._change(scope=scope)

    @step("compute {self} at {stage}'s loop {axis}")
    def compute_at(self, stage: Stage, axis: Axis) -> None:
        """In each iteration of another stage's loop, compute just the part that it reads."""
        self._check_is_scratch()
        self._change(compute_at=self._site(stage, axis), compute_with=None, inlined=False)

    @step("compute {self} with {stage} down to its loop {axis}")
    def compute_with(self, stage: Stage, axis: Axis) -> None:
        """Share the outermost loops with another stage, down to its loop `axis`.

        Their extents may differ. This stage is then computed wherever the other is.
        """
        self._set(fusion.compute_with(self._state, self._stage, self._site(stage, axis)))

    @step("compute {self} at the root")
    def compute_root(self) -> None:
        """Compute the whole tensor before its readers start, as by default."""
        self._change(compute_at=ROOT, compute_with=None, store_at=None, inlined=False)

    @step("inline {self}")
    def compute_inline(self) -> None:
        """Store nothing, and put the expression in place of each read."""
        self._check_is_scratch()
        if (kind := self._stage.definition.kind) != "compute":
            raise RefusalError(
                f"{self.name} is a {kind}, so an element is not a formula of its indices alone",
                "compute_at keeps it near its reader",
            )
        self._change(compute_at=ROOT, compute_with=None, store_at=None, inlined=True)

    @step("store {self} at {stage}'s loop {axis}")
    def store_at(self, stage: Stage, axis: Axis) -> None:
        """Keep the storage across the loops between here and where the stage is computed.

        Elements that an earlier iteration computed are then reused, in a window that slides.
        """
        if self._stage.compute_at == ROOT and not self._stage.compute_with:
            self.compute_at(stage, axis)
        self._change(store_at=self._site(stage, axis))

    @step("store {self} at the root")
    def store_root(self) -> None:
        """`store_at`, outside all loops."""
        self._change(store_at=ROOT)

    def _dimension(self, axis: Any) -> int:
        definition = self._stage.definition
        index = definition.writes[0].target.indices
        if not isinstance(axis, Axis) or axis.span.var not in index:
            names = ", ".join(var.name for var in index if isinstance(var, Var))
            raise RefusalError(f"{axis!r} is not an axis of {self.name}", f"its axes are: {names}")
        return index.index(axis.span.var)

    @step("store {self} in the order {axes}")
    def reorder_storage(self, *axes: Axis) -> None:
        """Lay out the stage's storage with these axes in this order, the last one contiguous."""
        self._check_is_scratch()
        listed = [self._dimension(axis) for axis in axes]
        if len(set(listed)) < len(listed):
            raise RefusalError("an axis is listed twice")
        order = self._stage.storage_order or range(len(self._op.buffers[0].shape))
        remaining = iter(listed)
        self._change(storage_order=tuple(next(remaining) if n in listed else n for n in order))

    @step("store {self} in blocks along {axis}")
    def block_storage(self, axis: Axis, factor: int) -> None:
        """Store the stage as one whole array for each `factor` values of `axis`, as in panels.

        Blocks along a second axis lie inside those along the first.
        """
        self._check_is_scratch()
        blocks = {self._dimension(axis): whole_number(factor, "factor", 1, 2**16)}
        self._change(storage_blocks={**self._stage.storage_blocks, **blocks})

    @step("align {self}'s storage along {axis}")
    def storage_align(self, axis: Axis, factor: int, offset: int) -> None:
        """Pad storage so that the stride of `axis`, in elements, is `offset` modulo `factor`."""
        self._check_is_scratch()
        factor = whole_number(factor, "factor", 1, 2**16)
        rule = (factor, whole_number(offset, "offset", 0) % factor)
        self._change(alignments={**self._stage.alignments, self._dimension(axis): rule})

    @step("prefetch {tensor} in {self}'s loop {axis}")
    def prefetch(self, tensor: Any, axis: Axis, offset: int) -> None:
        """In each iteration, ask the cache for what `offset` iterations later reads of `tensor`."""
        buffer = self._schedule._buffer(tensor)
        entry = (buffer, self._loop(axis), whole_number(offset, "offset", 0, 2**20))
        self._change(prefetches=(*self._stage.prefetches, entry))

    def __repr__(self) -> str:
        return f"Stage({self.name!r}: {', '.join(loop.name for loop in self._stage.loops)})"
