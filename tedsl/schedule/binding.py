"""Loops that are bound to a GPU's blocks and threads, and the loops that make up one launch."""

import math

from tedsl.errors import ArgumentError
from tedsl.ir import Const, LoopKind, Var
from tedsl.schedule.loops import whole_extents
from tedsl.schedule.state import RefusalError, StageState, State
from tedsl.target.cuda import MOST_ALONG, MOST_THREADS

AXES = {kind.value: kind for kind in reversed(MOST_ALONG)}


def thread_axis(name: str) -> str:
    """An axis of a GPU's blocks or threads, for `bind`: "blockIdx.x", "threadIdx.y" and so on."""
    if not isinstance(name, str) or name not in AXES:
        raise ArgumentError(f"a thread axis is one of {', '.join(AXES)}, but got {name!r}")
    return name


def bound_loops(stage: StageState) -> list[Var]:
    return [loop for loop in stage.loops if stage.kind(loop).is_bound]


def is_for_gpu(state: State) -> bool:
    return any(map(bound_loops, state.stages.values()))


def has_blocks(stage: StageState) -> bool:
    return any(stage.kind(loop).is_block for loop in stage.loops)


def check_bindings(state: State, old: StageState | None, stage: StageState) -> None:
    """Refuse to reshape a bound loop, to use an axis twice, or to ask for too many threads."""
    for loop in bound_loops(old) if old and old.definition is stage.definition else ():
        if old and loop not in stage.loops:
            raise RefusalError(
                f"{loop.name} is bound to {old.kind(loop).value}", "shape the loops, then bind them"
            )
    users: dict[LoopKind, Var] = {}
    for loop in bound_loops(stage):
        if (first := users.setdefault(stage.kind(loop), loop)) is not loop:
            raise RefusalError(
                f"{first.name} and {loop.name} would both be {stage.kind(loop).value}, so only "
                "the iterations in which they are equal would run",
                "use another axis, or fuse the two loops",
            )
    # The loops of any other stage may yet shrink, by `compute_at`.
    if users and stage.op in state.outputs:
        extents = whole_extents(stage)
        known = {kind: extents[loop] for kind, loop in users.items()}
        check_counts({kind: x.value for kind, x in known.items() if isinstance(x, Const)})


def check_counts(extents: dict[LoopKind, int]) -> None:
    hint = "split the loop, and bind its outer part to blockIdx.x or leave it serial"
    threads = {kind: n for kind, n in extents.items() if kind.is_thread}
    if (count := math.prod(threads.values())) > MOST_THREADS:
        parts = " by ".join(f"{n} along {kind.value}" for kind, n in threads.items())
        raise RefusalError(
            f"a block would have {count} threads, {parts}, and the limit is {MOST_THREADS}", hint
        )
    for kind, extent in extents.items():
        if extent > MOST_ALONG[kind]:
            because = f"{kind.value} would count to {extent}, and its limit is {MOST_ALONG[kind]}"
            raise RefusalError(because, hint)


def host_depth(state: State, stage: StageState) -> int:
    """How many of a stage's loops run on the host, if the stage is not inside a launch already.

    Blocks can wait for each other only between launches. So the loops of a recurrence, scan or
    scatter that lie around its blocks, or those of its steps, launch a kernel in each iteration.
    """
    if stage.definition.kind == "compute" or len(state.group(stage)) > 1:
        return 0
    if has_blocks(stage):
        return min(stage.loops.index(bound_loops(stage)[0]), stage.reduce_depth)
    steps = [step for step in state.stages.values() if step.scan is stage.op and not step.inlined]
    if any(map(has_blocks, steps)):
        first = [stage.loops.index(loop) for loop in bound_loops(stage)]
        return min([state.depth(state.outermost_site(steps[0])), *first])
    return 0


def is_in_launch(state: State, stage: StageState) -> bool:
    """Whether a stage is computed by the threads of another."""
    sites = state.path(state.site(stage))
    return any(x.op and state.depth(x) > host_depth(state, state.stages[x.op]) for x in sites)
