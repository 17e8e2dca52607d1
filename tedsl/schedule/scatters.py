"""`rfactor` on a scatter: a private copy for each iteration of a loop, and then their merging."""

import math

from tedsl.arith import simplify
from tedsl.ir import (
    TRUE,
    ZERO,
    Binary,
    Const,
    Expr,
    Load,
    Range,
    Reduced,
    Reduction,
    Var,
    all_of,
    dtypes,
    new_var,
    substitute,
)
from tedsl.lang import Operation, Output
from tedsl.lang.definition import Definition, Fill, Write
from tedsl.lang.rounding import widen_reductions
from tedsl.schedule.loops import check_is_size, resolve
from tedsl.schedule.new_stages import Added, guarded, with_new_stage
from tedsl.schedule.state import RefusalError, StageState, State


def privatize(state: State, stage: StageState, loop: Var, position: int) -> Added:
    """Scatter into copies that start empty, and leave the stage to merge those with its `init`.

    hist[x[o * 8 + i]] += 1     ->      hist.rf[o, x[o * 8 + i]] += 1
                                        hist[b] = init[b] + sum(hist.rf[o, b] for o in ...)
    """
    _check_can_merge(state, stage)
    loops, (fill,) = resolve(stage), stage.definition.fills
    write = substitute(stage.definition.writes[0], loops.values)
    factored = loops.ranges[stage.loops.index(loop)]
    check_is_size(loop, factored.stop)
    assert isinstance(write.value, Binary)
    op, item, dtype = write.value.op, write.value.b, write.target.dtype

    shape = _inserted(write.target.buffer.shape, position, factored.stop)
    copies = Output(f"{stage.name}.rf", shape, dtype)
    target = Load(copies, _inserted(write.target.indices, position, factored.var))
    axes = tuple(Range(new_var(f"i{n}"), ZERO, size) for n, size in enumerate(shape))
    empty = Fill(axes, Load(copies, tuple(axis.var for axis in axes)), _identity(op, dtype))
    when = guarded(simplify(all_of(*loops.guards)), write.when)
    private = Write(target, Binary(op, target, item), when)
    scatter = Definition("scatter", tuple(loops.ranges), (private,), (empty,), commutes=True)
    added = StageState.of(Operation(copies.name, [copies], scatter), scatter)

    across = factored.replace(var=new_var(loop.name))
    total, each = (new_var(name, "data", dtype) for name in ("total", "item"))
    source = Load(copies, _inserted(fill.target.indices, position, across.var))
    name, step = "sum" if op == "add" else op, Binary(op, total, each)
    merged = Reduction(name, (total,), (empty.value,), (across,), TRUE, (each,), (source,), (step,))
    value = widen_reductions(Binary(op, fill.value, Reduced(merged)))
    merging = StageState.of(
        stage.op, Definition("compute", fill.axes, (Write(fill.target, value),))
    )
    placed = merging.but(compute_at=stage.compute_at, store_at=stage.store_at)
    return with_new_stage(state, added, [placed])


def _check_can_merge(state: State, stage: StageState) -> None:
    if not stage.definition.commutes:
        raise RefusalError(
            f"the writes of {stage.name} to one element must come in order",
            'only a scatter that combines by "add", "max" or "min" can have private copies',
        )
    if stage.scan:
        raise RefusalError(f"{stage.name} is a step of {stage.scan.name}")
    sites = (x for s in state.stages.values() for x in (s.compute_at, s.compute_with, s.store_at))
    if stage.compute_with or any(site and site.op is stage.op for site in sites):
        raise RefusalError(
            f"another stage is computed in the loops of {stage.name}, which would go",
            "take this step first",
        )


def _inserted(items: tuple[Expr, ...], position: int, item: Expr) -> tuple[Expr, ...]:
    return (*items[:position], item, *items[position:])


def _identity(op: str, dtype: str) -> Expr:
    if dtype == dtypes.BOOL:
        return Const(op in ("min", "and"), dtype)
    if dtypes.is_float(dtype):
        return Const({"add": -0.0, "max": -math.inf, "min": math.inf}[op], dtype)
    low, high = dtypes.limits(dtype)
    return Const({"add": 0, "max": low, "min": high}[op], dtype)
