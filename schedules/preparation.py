"""The steps that add stages, before any is placed: for reductions, packing and transposes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from schedules import contraction, maps, reductions
from schedules.contraction import Contraction
from schedules.structure import Work, analyze
from tedsl import te
from tedsl.ir import Expr, Load, Var, dtypes, loads
from tedsl.lang import Output
from tedsl.lang.definition import buffers_read, outer_reductions
from tedsl.target import Target

_SUM_BLOCK = 4096  # With 32 lanes, each adds as long a run as NumPy's pairwise sum does.
_BANDS, _BAND_ROWS, _BAND_WORK = 8, 32, 32768
_PANELS_IN_L2 = 16
_PACKING_REUSE = 20  # From this many uses of each element, a copy pays for itself.


@dataclass
class Prepared:
    """The stages, readers first, and what the added ones are for."""

    s: te.Schedule
    cpu: Target
    works: list[Work]
    packed: dict[te.Tensor, Var] = field(default_factory=dict)
    """The operands that are laid out for a contraction, each with its contiguous axis."""
    tiles: set[te.Tensor] = field(default_factory=set)
    """The copies that hold one square tile of a transpose, in registers."""
    bands: set[te.Tensor] = field(default_factory=set)
    """The partial results of bands of rows, which are computed whole."""

    def each(self) -> Iterator[Work]:
        """The stages with loops to schedule. If any are added meanwhile, all are looked at anew."""
        yield from (work for work in self.works if not work.inlined and not work.scan)
        if len(self.s.stages) > len(self.works):
            self.works = analyze(self.s, self.packed.keys() | self.tiles)

    def owner(self, load: Load) -> Work | None:
        return next((work for work in self.works if load.buffer in work.buffers), None)


def prepare(s: te.Schedule, cpu: Target) -> Prepared:
    for stage in s.stages:
        _extract_reductions(s, stage)
    done = Prepared(s, cpu, analyze(s))
    for work in done.each():
        if product := contraction.as_contraction(work, cpu):
            _multiply_in_blocks(s, product, cpu)
        elif work.reduce:
            _reduce_in_parts(done, work, cpu)
    for work in done.each():
        if product := contraction.as_contraction(work, cpu):
            _pack_operands(done, product)
    for work in done.each():
        _stage_transpose(done, work)
    return done


def _extract_reductions(s: te.Schedule, stage: te.Stage) -> None:
    """Give reductions their own stages, unless there is one, and it differs for each element."""
    op = stage.op
    assert op.definition
    found = outer_reductions(*op.definition.values, conditional=False)
    if op.definition.kind != "compute" or not found or not all(each.operands for each in found):
        return
    long = [a.span.var for a in op.axis if not (isinstance(a.extent, int) and a.extent <= 1)]
    if not op.reduce_axis or not found[0].variables.issuperset(long):
        s.extract_reductions(op.output(0))


def _multiply_in_blocks(s: te.Schedule, product: Contraction, cpu: Target) -> None:
    """Cut a product whose panels crowd L2 into partial ones, with several panels in L2 at once."""
    work = product.work
    crowded = product.panel_bytes >= cpu.l2_bytes // 2 and len(work.reduce) == 1
    if crowded and contraction.reuse(work, product.operands) >= _PACKING_REUSE:
        blocks = -(-product.panel_bytes * _PANELS_IN_L2 // cpu.l2_bytes)
        s.rfactor(work.tensor, work.stage.split(work.reduce[0], nparts=blocks)[0])


def _reduce_in_parts(done: Prepared, work: Work, cpu: Target) -> None:
    if not work.is_rectangular:
        return
    if reductions.along_reduction(work, cpu):
        _sum_in_blocks(done.s, work)
    elif len(work.long_axes) == 1 and work.is_static(first := work.reduce[0].span.var):
        # Threads take bands of whole rows, since parts of rows stream more slowly.
        if work.extents[first] >= _BANDS * _BAND_ROWS and work.iterations >= _BANDS * _BAND_WORK:
            band = work.stage.split(work.reduce[0], nparts=_BANDS)[0]
            partials = done.s.rfactor(work.tensor, band)
            done.bands.add(partials[0] if isinstance(partials, tuple | list) else partials)


def _sum_in_blocks(s: te.Schedule, work: Work) -> None:
    """Cut a long reduction into partial ones: for the accuracy of float sums, and for threads."""
    axes, (first, *others) = [axis.span.var for axis in work.reduce], work.reduction.state
    rounds = (
        dtypes.is_float(first.dtype) and not others and work.reduction.name not in ("min", "max")
    )
    few_results = work.iterations < 4 * work.depth
    long = work.depth > 2 * _SUM_BLOCK or not all(map(work.is_static, axes))
    if not (long and (rounds or few_results)):
        return
    flat = len(axes) - 1
    while flat and work.is_flat(axes[flat - 1], axes[flat]):
        flat -= 1
    stage = work.stage
    if flat and work.depth > 64 * work.extents[axes[0]] > 64:
        across = work.reduce[0]
    else:
        across = stage.split(stage.fuse(*work.reduce[flat:]), _SUM_BLOCK)[0]
    s.rfactor(work.tensor, across, -1)
    if work.depth > 2 * _SUM_BLOCK**2:
        s.rfactor(work.tensor, stage.split(stage.op.reduce_axis[0], _SUM_BLOCK)[0], -1)


def _pack_operands(done: Prepared, product: Contraction) -> None:
    """Lay out the operands that tiles cannot stream through as they are."""
    work, column, step = product.work, product.column, product.work.long_steps[-1]

    def scattered(operands: list[Load]) -> bool:
        worth = contraction.reuse(work, operands) >= _PACKING_REUSE
        return worth and any(contraction.is_scattered(work, load) for load in operands)

    strided = any(work.stride(load, column) != 1 for load in product.operands)
    for reader, load in _operand_reads(done, work, work, work.reduction.sources):
        if column in load.variables:
            slides = any(
                column in i.variables and i.variables & {*work.long_steps} for i in load.indices
            )
            if (strided or scattered(product.operands)) and not slides:
                _pack(done, work, reader, load, column, product.width)
        elif len(work.long_steps) == 1 and work.extents[column] > 8 * product.width:
            if scattered(product.row_operands) and step in load.variables:
                _pack(done, work, reader, load, step)


def _operand_reads(
    done: Prepared, work: Work, reader: Work, values: Sequence[Expr]
) -> Iterator[tuple[Work, Load]]:
    """The reads of single operands, each with its reader: an inlined stage may combine several."""
    for load in loads(*values):
        owner, axes = done.owner(load), load.variables & {*work.long_axes}
        if not (owner and owner.inlined) or any(axes <= x.variables for x in work.loads):
            yield reader, load
        else:
            yield from _operand_reads(done, work, owner, [owner.value_of(load)])


def _pack(
    done: Prepared, work: Work, reader: Work, load: Load, axis: Var, panel: int | None = None
) -> None:
    """Make an operand contiguous along the dimension that `axis` indexes, in a copy if need be."""
    dimensions = [n for n, index in enumerate(load.indices) if axis in index.variables]
    reads = sum(other.buffer is load.buffer for other in loads(*reader.definition.values))
    if len(dimensions) > 1 or reads > 1 or any(index.reads for index in load.indices):
        return
    assert isinstance(load.buffer, Output)
    tensor, owner = load.buffer.tensor, done.owner(load)
    if not (owner and owner.is_plain and not owner.inlined and owner.readers == [work]):
        tensor = done.s.cache_read(tensor, "packed", [reader.tensor])
    axes = list(done.s[tensor].op.axis)
    ranks = [
        (axis in index.variables, not index.variables.isdisjoint(work.long_steps))
        for index in load.indices
    ]
    order = sorted(range(len(axes)), key=ranks.__getitem__)
    axes = [axes[n] for n in order]
    if order != sorted(order):
        done.s[tensor].reorder_storage(*axes)
    if panel and work.extents[axis] > panel:
        done.s[tensor].block_storage(axes[-1], panel)
    elif panel and len(axes) > 1 and panel % (lanes := done.cpu.lanes(work.dtype)):
        done.s[tensor].storage_align(axes[-2], lanes, 0)
    done.packed[tensor] = axes[-1].span.var


def _stage_transpose(done: Prepared, work: Work) -> None:
    """Give a transposed operand a copy, through which rows become columns by shuffles."""
    last = done.packed.get(work.tensor) or next(reversed(work.long_axes), None)
    crossing = maps.transposed_load(work, last) if last and not work.cases else None
    if not crossing or dtypes.itemsize(crossing[0].dtype) != dtypes.itemsize(work.dtype):
        return
    source, owner = crossing[0].buffer, done.owner(crossing[0])
    alone = sum(load.buffer is source for each in done.works for load in each.loads) == 1
    if alone and isinstance(source, Output) and not (owner and (owner.scan or owner.cases)):
        others = [each for each in done.works if each is not owner]
        readers = [each.tensor for each in others if source in buffers_read(each.definition)]
        done.tiles.add(done.s.cache_read(source.tensor, "tile", readers))
