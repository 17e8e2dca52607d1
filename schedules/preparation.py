"""The steps that add stages, before any is placed: for reductions, and for packing."""

from typing import Any

from schedules import contraction, sweeps
from schedules.structure import Work, analyze
from tedsl import te
from tedsl.codegen.target import Cpu
from tedsl.ir import Reduction, Var, dtypes, find
from tedsl.lang.definition import outer_reductions

_BLOCK = 4096  # Terms of a partial sum: with 32 lanes, as long a run as NumPy's pairwise sum has.


def prepare(s: te.Schedule, cpu: Cpu) -> dict[Any, Var]:
    """Add the stages. Returns the contiguous axis of each tensor whose storage was reordered."""
    for stage in s.stages:
        _extract_reductions(s, stage)
    works = analyze(s)
    by_tensor = {work.tensor: work for work in works}
    last_axes: dict[Any, Var] = {}
    for work in works:
        if work.inlined or work.scan:
            continue
        if product := contraction.as_contraction(work, cpu):
            last_axes.update(contraction.pack_operands(s, product, by_tensor))
        elif work.reduce:
            _sum_in_blocks(s, work, cpu)
    return last_axes


def _extract_reductions(s: te.Schedule, stage: te.Stage) -> None:
    """Give reductions their own stages, unless there is one, and it differs for each element."""
    op = stage.op
    assert op.definition
    found = outer_reductions(*op.definition.values, conditional=False)
    if op.definition.kind != "compute" or not found or not all(each.operands for each in found):
        return
    long = [a.span.var for a in op.axis if not (isinstance(a.extent, int) and a.extent <= 1)]
    repeated = not found[0].variables.issuperset(long)
    if repeated or not op.reduce_axis:
        s.extract_reductions(op)


def _sum_in_blocks(s: te.Schedule, work: Work, cpu: Cpu) -> None:
    """Cut a long reduction into partial ones: for the accuracy of float sums, and for threads."""
    reduction = find(Reduction, *work.definition.values)[-1]
    rounds = (
        reduction.name not in ("min", "max")
        and dtypes.is_float(reduction.state[0].dtype)
        and len(reduction.state) == 1
    )
    alone = work.iterations < 4 * work.depth
    axes = [axis.span.var for axis in work.reduce]
    long = work.depth > 2 * _BLOCK or not all(map(work.is_static, axes))
    fixed = all(
        not e.reads and all(v.kind == "size" for v in e.variables)
        for a in work.reduce
        for e in a.span.children[1:]
    )
    if not (long and fixed and (rounds or alone) and sweeps.along_reduction(work, cpu)):
        return
    first = len(axes) - 1
    while first and sweeps.is_flat(work, axes[first - 1], axes[first]):
        first -= 1
    stage = work.stage
    if first and work.depth > 64 * work.extents[axes[0]] > 64:
        across = work.reduce[0]
    else:
        across = stage.split(stage.fuse(*work.reduce[first:]), _BLOCK)[0]
    s.rfactor(work.tensor, across, -1)
    if work.depth > 2 * _BLOCK**2:
        s.rfactor(work.tensor, stage.split(stage.op.reduce_axis[0], _BLOCK)[0], -1)
