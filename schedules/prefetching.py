"""Prefetches, where the hardware's own cannot keep up, or cannot know what comes next."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping

from schedules import estimates
from schedules.contraction import Contraction, is_scattered
from schedules.nesting import Loop, Nest, long_loops
from schedules.structure import Work, is_linear
from tedsl import te
from tedsl.ir import Buffer, Load, dtypes
from tedsl.ir.stmt import CACHE_LINE
from tedsl.lang import Output
from tedsl.target import Target

_ROWS_AHEAD = 16
_PANEL_BYTES_AHEAD = 2048
_STREAM_BYTES_AHEAD = 8192
_MOST_ELEMENTS_AHEAD = 16384


class Prefetcher:
    """Adds prefetches to nests whose loops and sites are settled."""

    def __init__(self, nests: Mapping[Work, Nest], cpu: Target) -> None:
        self.nests, self.cpu = nests, cpu
        self.local = {b for work, nest in nests.items() if nest.path for b in work.buffers}

    def _distant(self, loads: list[Load], if_symbolic: bool = False) -> list[Load]:
        """Those that read a tensor too large to be waiting in L2, or if asked, one that may be."""
        plain = [
            x for x in loads if x.buffer not in self.local and not any(i.reads for i in x.indices)
        ]
        return [
            load
            for load in plain
            if 2 * _bytes(load) > self.cpu.l2_bytes
            or (if_symbolic and any(size.variables for size in load.buffer.shape))
        ]

    def next_panels(self, nest: Nest, product: Contraction) -> None:
        """While all rows pass over one block of a column operand, fetch the next block, and
        while some rows pass over it, the next rows."""
        if nest.blocks and nest.blocks is not long_loops(nest.outer)[-1]:
            for load in self._distant(product.operands):
                if not is_scattered(product.work, load):
                    _prefetch(nest, load, nest.blocks, 1)
        if nest.rows and nest.rows.static and len(product.work.long_steps) == 1:
            for load in self._distant(product.row_operands):
                if not is_scattered(product.work, load):
                    _prefetch(nest, load, nest.rows, 1)

    def next_steps(self, nest: Nest, product: Contraction) -> None:
        """Run ahead of a tile that takes several cache lines of its panel from L2 in each step."""
        step = product.panel_bytes // product.work.depth
        if nest.steps and step > CACHE_LINE and product.panel_bytes > self.cpu.l1_bytes:
            for load in product.operands:
                if isinstance(load.buffer, Output):
                    _prefetch(nest, load, nest.steps, -(-_PANEL_BYTES_AHEAD // step))

    def next_rows(self, packed: Container[te.Tensor]) -> None:
        """Fetch ahead for the copies that pack operands, and for passes along memory."""
        passes: dict[tuple[Work, Buffer], list[tuple[Nest, Load]]] = defaultdict(list)
        for work, nest in self.nests.items():
            for load in self._distant(work.loads, work.tensor in packed) if nest.vectors else ():
                if work.tensor not in packed:
                    passes[nest.path[0].host if nest.path else work, load.buffer] += [(nest, load)]
                elif nest.path and (rows := _rows_apart(nest, load)):
                    _prefetch(nest, load, rows, _ROWS_AHEAD)
        for readers in passes.values():
            streams = [(n, x) for n, x in readers if n.work.iterations * 2 >= _elements(x)]
            if len({nest.work for nest, _ in readers}) > 1 and len(streams) != 1:
                _during_slowest_pass(readers)
            elif len(streams) == 1:
                self._stream(*streams[0])

    def next_bands(self, nest: Nest) -> None:
        """The hardware loses track of neighbouring rows that are read side by side. Fetching the
        next ones pays if they come from memory, and costs if they stay in L3."""
        if nest.bands:
            for load in self._distant(nest.work.operands):
                moves = is_linear(load.indices) and nest.bands.origin in load.variables
                if moves and 2 * _bytes(load) >= self.cpu.l3_bytes:
                    _prefetch(nest, load, nest.bands, 1)

    def _stream(self, nest: Nest, load: Load) -> None:
        """Run ahead of a single pass. That pays from L3, but disturbs the hardware from memory."""
        assert nest.vectors
        vectors, lanes = nest.vectors
        in_l3 = 2 * self.cpu.l2_bytes < _bytes(load) <= self.cpu.l3_bytes
        if in_l3 and is_linear(load.indices) and nest.work.stride(load, lanes.origin) == 1:
            step = lanes.extent * dtypes.itemsize(load.dtype)
            _prefetch(nest, load, vectors, -(-_STREAM_BYTES_AHEAD // step))


def _rows_apart(nest: Nest, load: Load) -> Loop | None:
    """The innermost loop of a copy that jumps from one run of memory to another."""
    assert nest.vectors
    run = nest.vectors[1].origin
    if nest.work.stride(load, run) != 1:
        return None
    loops = long_loops(nest.outer)
    jumping = [loop for loop in loops if not nest.work.is_flat(loop.origin, run)]
    return next(reversed(jumping or loops), None)


def _elements(load: Load) -> int:
    return math.prod(estimates.shape(load.buffer))


def _bytes(load: Load) -> int:
    return _elements(load) * dtypes.itemsize(load.dtype)


def _during_slowest_pass(readers: list[tuple[Nest, Load]]) -> None:
    """Only the first pass over some rows waits for memory, so another fetches the next rows."""
    nest, load = max(readers, key=lambda reader: reader[0].work.cost)
    sites = [site for each, _ in readers for site in reversed(each.path)]
    box = next((site.boxes[nest.work] for site in sites if nest.work in site.boxes), None)
    assert nest.vectors
    vectors, lanes = nest.vectors
    if box and nest.work.stride(load, lanes.origin) == 1:
        elements = estimates.volume(estimates.footprint(load, box))
        if elements <= _MOST_ELEMENTS_AHEAD:
            _prefetch(nest, load, vectors, -(-elements // lanes.extent))
            # The last pass would wait for the lines that it writes.
            result = nest.path[0].host.tensor if nest.path else None
            if result is not None and result.buffer.shape == nest.work.tensor.buffer.shape:
                nest.stage.prefetch(result, vectors.axis, 0)


def _prefetch(nest: Nest, load: Load, loop: Loop, ahead: int) -> None:
    assert isinstance(load.buffer, Output)
    nest.stage.prefetch(load.buffer.tensor, loop.axis, ahead)
    nest.prefetching.add(loop)
