"""The steps that add stages, before any is placed: for reductions, packing and transposes."""

from collections.abc import Iterator
from dataclasses import dataclass

from schedules import contraction, sweeps
from schedules.structure import Work, analyze
from tedsl import te
from tedsl.codegen.target import Cpu
from tedsl.ir import Reduction, Var, dtypes, find
from tedsl.lang import Output
from tedsl.lang.definition import buffers_read, outer_reductions

_BLOCK = 4096  # Terms of a partial sum: with 32 lanes, as long a run as NumPy's pairwise sum has.


@dataclass
class Prepared:
    """The stages, readers first, and what the added ones are for."""

    works: list[Work]
    packed: dict[te.Tensor, Var]
    """The operands that are laid out for a contraction, each with its contiguous axis."""
    tiles: set[te.Tensor]
    """The copies that hold one square tile of a transpose, in registers."""


def prepare(s: te.Schedule, cpu: Cpu) -> Prepared:
    for stage in s.stages:
        _extract_reductions(s, stage)
    done = Prepared(analyze(s), {}, set())

    def stages() -> Iterator[Work]:
        yield from (work for work in done.works if not work.inlined and not work.scan)
        if len(s.stages) > len(done.works):
            done.works = analyze(s, done.packed.keys() | done.tiles)

    by_tensor = {work.tensor: work for work in done.works}
    for work in stages():
        if product := contraction.as_contraction(work, cpu):
            done.packed.update(contraction.pack_operands(s, product, by_tensor))
        elif work.reduce:
            _sum_in_blocks(s, work, cpu)
    for work in stages():
        _stage_transpose(s, work, done)
    return done


def _stage_transpose(s: te.Schedule, work: Work, done: Prepared) -> None:
    """Give a transposed operand a copy, through which rows become columns by shuffles."""
    last = done.packed.get(work.tensor) or next(reversed(work.long_axes), None)
    crossing = last and not work.cases and sweeps.transposed_load(work, last)
    if not crossing or dtypes.itemsize(crossing[0].dtype) != dtypes.itemsize(work.dtype):
        return
    source = crossing[0].buffer
    owner = next((w for w in done.works if source in w.buffers), None)
    alone = sum(load.buffer is source for each in done.works for load in each.loads) == 1
    if alone and isinstance(source, Output) and not (owner and (owner.scan or owner.cases)):
        others = [w for w in done.works if w is not owner]
        readers = [w.tensor for w in others if source in buffers_read(w.definition)]
        done.tiles.add(s.cache_read(source.tensor, "tile", readers))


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
