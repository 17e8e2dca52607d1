"""Prefetches, where the hardware's own cannot keep up, or cannot know what comes next."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from schedules.cpu import blocking
from schedules.cpu.packing import is_scattered
from schedules.nests import PlannedLoop, long_loops
from schedules.plans import Plan
from tedsl import te
from tedsl.analysis import Access, volume
from tedsl.ir import Buffer, Load
from tedsl.ir.stmt import CACHE_LINE
from tedsl.lang import Output

_ROWS_AHEAD = 16
_PANEL_BYTES_AHEAD = 2048
_STREAM_BYTES_AHEAD = 8192
_MOST_ELEMENTS_AHEAD = 16384

_Read = tuple[Plan, Load, Access]


def prefetch(plans: Sequence[Plan], packed: Container[te.Tensor]) -> None:
    """Add prefetches to plans whose loops and sites are settled."""
    local = {buffer for plan in plans if plan.path for buffer in plan.stage.buffers}
    passes: dict[tuple[object, Buffer], list[_Read]] = defaultdict(list)
    for plan in plans:
        nest = plan.nest
        if nest.blocks or nest.rows:
            _next_panels(plan, local)
        if nest.features is not plan.features:
            continue
        if nest.last_step and plan.path and not nest.blocks:
            _next_site(plan, next(x for x in plans if x.stage is plan.path[-1].host), local)
        if nest.last_step:
            _next_steps(plan)
        if nest.bands:
            _next_band(plan, local)
        is_copy = plan.stage.tensor in packed
        if nest.vectors is None:
            continue
        run = nest.vectors.origin
        for load, access in plan.features.reads.items():
            if not _distant(plan, [access], local, is_copy) or access.stride(run) != 1:
                continue
            if not is_copy:
                if not access.variables.isdisjoint(nest.tile.factors):
                    continue  # The hardware follows the runs of several rows.
                whole = plan.path[0].nest if plan.path else nest
                passes[whole, load.buffer].append((plan, load, access))
            elif plan.path and (rows := _rows_apart(plan)):
                _ask(plan, access, rows, _ROWS_AHEAD)
    for reads in passes.values():
        streams = [
            x for x in reads if 2 * math.prod(x[0].stage.extents.values()) >= _elements(x[2])
        ]
        if len({plan for plan, _, _ in reads}) > 1 and len(streams) != 1:
            _during_slowest_pass(reads, plans)
        elif len(streams) == 1:
            _ahead_of_pass(*streams[0])


def _elements(access: Access) -> int:
    return math.prod(access.shape)


def _distant(
    plan: Plan, accesses: Iterable[Access], local: Container[Buffer], if_symbolic: bool = False
) -> list[Access]:
    """Those that read a tensor too large to be waiting in L2, or if asked, one that may be."""
    return [
        x
        for x in accesses
        if x.buffer not in local and not any(index.irregular for index in x.indices)
        if 2 * _elements(x) * x.itemsize > plan.features.target.l2_bytes
        or (if_symbolic and any(size.variables for size in x.buffer.shape))
    ]


def _next_panels(plan: Plan, local: Container[Buffer]) -> None:
    """While all rows pass over one block of a column operand, fetch the next block, and while some
    rows pass over it, the next rows."""
    nest, product = plan.nest, plan.nest.features
    operands = blocking.sides(product, nest.tile)
    assert operands
    wanted = []
    if nest.blocks and nest.blocks is not long_loops(nest.outer)[-1]:
        wanted += [(x, nest.blocks) for x in _distant(plan, operands.columns, local)]
    if nest.rows and nest.rows.static and len(product.long(product.steps)) == 1:
        wanted += [(x, nest.rows) for x in _distant(plan, operands.rows, local)]
    for access, loop in wanted:
        if not is_scattered(product, access):
            _ask(plan, access, loop, 1)


def _next_site(plan: Plan, host: Plan, local: Container[Buffer]) -> None:
    """The same for a product of which each iteration of another stage's loop takes one block."""
    operands, site = blocking.sides(plan.features, plan.nest.tile), plan.path[-1]
    if operands and host.nest.features is host.features and len(long_loops(plan.nest.axes)) > 0:
        for load, access in plan.features.reads.items():
            is_part = 2 * volume(site.part_read(plan.stage, load)) <= _elements(access)
            if access in _distant(plan, operands.columns, local) and is_part:
                if not is_scattered(plan.features, access):
                    _ask(host, access, site.loop, 1)


def _next_steps(plan: Plan) -> None:
    """Run ahead of a tile that takes several cache lines of its panel from L2 in each step."""
    features, nest = plan.features, plan.nest
    if (operands := blocking.sides(features, nest.tile)) and nest.last_step:
        step = operands.panel_bytes // features.depth
        if step > CACHE_LINE and operands.panel_bytes > features.target.l1_bytes:
            for access in operands.columns:
                _ask(plan, access, nest.last_step, -(-_PANEL_BYTES_AHEAD // step))


def _next_band(plan: Plan, local: Container[Buffer]) -> None:
    """The hardware loses track of neighbouring rows that are read side by side. Fetching the next
    ones pays if they come from memory, and costs if they stay in L3."""
    bands = plan.nest.bands
    assert bands
    for x in _distant(plan, plan.features.operands, local):
        if (
            bands.origin in x.variables
            and 2 * _elements(x) * x.itemsize >= plan.features.target.l3_bytes
        ):
            _ask(plan, x, bands, 1)


def _lanes(plan: Plan) -> int:
    return math.prod(loop.extent for loop in plan.nest.lanes)


def _ahead_of_pass(plan: Plan, load: Load, access: Access) -> None:
    """Run ahead of a single pass. That pays from L3, but disturbs the hardware from memory."""
    target, vectors = plan.features.target, plan.nest.vectors
    if vectors and 2 * target.l2_bytes < _elements(access) * access.itemsize <= target.l3_bytes:
        _ask(plan, access, vectors, -(-_STREAM_BYTES_AHEAD // (_lanes(plan) * access.itemsize)))


def _rows_apart(plan: Plan) -> PlannedLoop | None:
    """The innermost loop of a copy that jumps from one run of memory to another."""
    run, loops = plan.nest.tile.axis, long_loops(plan.nest.outer)
    jumping = [x for x in loops if run and not plan.features.is_flat(x.origin, run)]
    return next(reversed(jumping or loops), None)


def _during_slowest_pass(reads: list[_Read], plans: Sequence[Plan]) -> None:
    """Only the first pass over some rows waits for memory, so another fetches the next rows."""
    plan, load, access = max(reads, key=lambda read: sum(read[0].features.arithmetic.values()))
    sites = [site for each, _, _ in reads for site in reversed(each.path)]
    site = next((site for site in sites if plan.stage in site.boxes), None)
    elements = volume(site.part_read(plan.stage, load)) if site else math.inf
    if plan.nest.vectors and elements <= _MOST_ELEMENTS_AHEAD:
        _ask(plan, access, plan.nest.vectors, math.ceil(elements / _lanes(plan)))
        # The last pass would wait for the lines that it writes.
        result = plan.path[0].host.tensor if plan.path else None
        if result is not None and result.buffer.shape == plan.stage.tensor.buffer.shape:
            plan.prefetches.append((result, plan.nest.vectors, 0))


def _ask(plan: Plan, access: Access, loop: PlannedLoop, ahead: int) -> None:
    if isinstance(access.buffer, Output):
        if all(x[0] is not access.buffer.tensor or x[1] is not loop for x in plan.prefetches):
            plan.prefetches.append((access.buffer.tensor, loop, ahead))
            plan.nest.pin(loop)
