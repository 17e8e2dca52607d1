"""The steps that most launches take, and the operands that a stage reads."""

from collections.abc import Iterator, Sequence

from schedules.gpu.costs import BLOCK_THREADS
from schedules.stages import StageInfo
from tedsl import te
from tedsl.ir import Load, Var, loads

BLOCKS = te.thread_axis("blockIdx.x")
THREADS, THREAD_ROWS = te.thread_axis("threadIdx.x"), te.thread_axis("threadIdx.y")


def axes_of(stage: te.Stage, variables: Sequence[Var]) -> list[te.Axis]:
    loops = {axis.span.var: axis for axis in stage.loops}
    return [loops[var] for var in variables]


def arrange(stage: te.Stage, axes: Sequence[te.Axis]) -> None:
    """Reorder only if that changes anything, so that a printed schedule stays short."""
    listed = [axis.span.var for axis in axes]
    if [x.span.var for x in stage.loops if x.span.var in listed] != listed:
        stage.reorder(*axes)


def fused(stage: te.Stage, axes: Sequence[te.Axis]) -> te.Axis:
    return axes[0] if len(axes) == 1 else stage.fuse(*axes)


def spread(
    stage: te.Stage, axes: Sequence[te.Axis], threads: int = BLOCK_THREADS, along: str = THREADS
) -> te.Axis:
    """Give each point of some neighbouring loops a thread, and return the loop over threads."""
    blocks, inner = stage.split(fused(stage, axes), threads)
    stage.bind(blocks, BLOCKS)
    stage.bind(inner, along)
    return inner


def take_turns(
    stage: te.Stage, axes: Sequence[te.Axis], threads: int, vector: int = 1, along: str = THREADS
) -> te.Axis:
    """Let a block's threads go through some loops side by side. Return the loop over turns."""
    *outer, last = axes
    if vector > 1:
        last, _ = stage.vectorize(last, vector)
    turns, inner = stage.split(fused(stage, [*outer, last]), threads)
    stage.bind(inner, along)
    return turns


def is_light(stage: StageInfo) -> bool:
    """Whether it is little more than a copy, such as a padded one, which a reader can redo."""
    is_short = len(stage.loads) <= 1 and len(stage.formula.operations) <= 3
    return stage.is_movable and is_short and not stage.formula.reductions


def operands(stage: StageInfo) -> list[Load]:
    """What a stage's own formula reads, be that stored or inlined."""
    return [load for load in loads(*stage.definition.values) if load.indices]


def stored_reads(stage: StageInfo, load: Load) -> Iterator[Load]:
    """The reads of memory that one of a stage's `operands` stands for."""
    pending, seen = [load], {load}
    while pending:
        if source := stage.sources.get((load := pending.pop()).buffer):
            pending += [x for x in loads(source.value_of(load)) if x not in seen]
            seen.update(pending)
        else:
            yield load


def tensor_of(load: Load) -> te.Tensor:
    return load.buffer.tensor  # type: ignore[attr-defined]
