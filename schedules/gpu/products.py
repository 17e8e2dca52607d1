"""Matrix products and convolutions: a tile of sums in each thread, and operands in shared memory.

for each block's tile:
    for each thread's tile:
        for each chunk of the reduction:
            all threads load the block's part of each operand
            each thread adds the chunk to its sums
        the stage that only finishes the sums, such as a bias, stores them
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product

from schedules.features import Features
from schedules.gpu import loops
from schedules.gpu.costs import BLOCK_THREADS, Candidate, Cycles, arithmetic_cycles, is_aligned
from schedules.stages import StageInfo
from tedsl import te
from tedsl.analysis import footprint, volume
from tedsl.arith import polynomial
from tedsl.ir import Binary, Const, Expr, Load, Var, dtypes, loads
from tedsl.lang import Operation
from tedsl.schedule.extraction import is_rectangular
from tedsl.schedule.history import as_list
from tedsl.target.cuda import SECTOR_BYTES, WARP

_SHARED_BYTES = 32 << 10  # Two blocks then fit on any multiprocessor.
_SUM_BYTES = 128  # In the registers of one thread.
_CHUNK, _MOST_UNROLLED = 16, 32  # Terms.
_LARGE = 1024  # What a tile is chosen for, where a size is not known.
_ROUND_TRIP = 500  # Cycles from a barrier, through a load, to the next barrier.

Operands = dict[Load, Operation | None]
"""Each with the inlined stage that reads it, if the product itself does not."""


@dataclass(frozen=True)
class Tiling:
    threads: Mapping[Var, int]
    """How many threads lie along each tiled axis, outermost first."""
    each: Mapping[Var, int]
    """How many sums each of them has along it."""
    chunk: int
    """How many steps of the reduction's first long loop are loaded at once."""

    def length(self, var: Var) -> int:
        return self.threads.get(var, 1) * self.each.get(var, 1)


class Product:
    """A reduction in which each of two operands serves all sums along an axis."""

    def __init__(
        self, features: Features, operands: Operands, row: Var, columns: list[Var]
    ) -> None:
        """`columns` ends with the axis along which the threads of a warp lie."""
        self.features, self.operands, self.row, self.columns = features, operands, row, columns
        self.first, *self.later = features.long(features.steps)
        self.extents = {
            v: n if v in features.static else _LARGE for v, n in features.extents.items()
        }

    @staticmethod
    def of(features: Features) -> "Product | None":
        stage, steps, axes = features.stage, features.long(features.steps), features.long_axes
        operands = {
            x: by for x, by in _factors(features).items() if not x.variables.isdisjoint(steps)
        }
        if len(axes) < 2 or len({x.buffer for x in operands}) < len(operands) or len(operands) < 2:
            return None
        plain = is_rectangular(axis.span for axis in stage.reduce) and not features.nested
        if stage.in_scan or not plain or not features.static.issuperset(steps[1:]):
            return None
        if not all(_is_regular(index) for operand in operands for index in operand.indices):
            return None
        along = [x for x in operands if axes[-1] in x.variables]
        across = [x for x in operands if x not in along]
        rows = [
            v
            for v in axes
            if not any(_walks(x, v) for x in along) and any(v in x.variables for x in across)
        ]
        if not along or not rows:
            return None
        columns = [var for var in axes if all(var not in x.variables for x in across)]
        columns = [var for var in columns if var not in rows][-2:]
        return Product(features, operands, max(rows, key=features.extents.__getitem__), columns)

    def nearest(self, operand: Load) -> int:
        """The dimension of an operand along which what it is made of is contiguous."""
        features = self.features
        reads = [features.access(x) for x in loops.stored_reads(features.stage, operand)]
        variables = sorted(operand.variables & features.extents.keys(), key=lambda var: var.serial)
        best = min(
            variables, key=lambda v: min((abs(x.stride(v) or 2**40) for x in reads), default=0)
        )
        return max(n for n, index in enumerate(operand.indices) if best in index.variables)

    def lanes_dimension(self, operand: Load) -> int | None:
        found = [
            n for n, index in enumerate(operand.indices) if self.columns[-1] in index.variables
        ]
        return found[-1] if found else None

    def is_transposed(self, operand: Load) -> bool:
        return self.lanes_dimension(operand) not in (None, self.nearest(operand))

    def part(self, operand: Load, tiling: Tiling) -> list[int]:
        """The shape of what a block needs of an operand for one chunk."""
        lengths = {var: tiling.length(var) for var in self.features.extents}
        lengths |= {var: self.features.extents[var] for var in self.later} | {
            self.first: tiling.chunk
        }
        box = {var: (0, length - 1) for var, length in lengths.items()}
        return [volume([span]) for span in footprint(operand, box)]

    def tilings(self) -> Iterator[Tiling]:
        features, (*others, last) = self.features, self.columns
        extents = self.extents
        assert features.reduction
        sum_bytes = sum(max(dtypes.itemsize(var.dtype), 4) for var in features.reduction.state)
        terms = math.prod(extents[var] for var in self.later)
        transposed = [x.dtype for x in self.operands if self.is_transposed(x)]
        chunk = (
            max(SECTOR_BYTES // dtypes.itemsize(x) for x in transposed) if transposed else _CHUNK
        )
        chunk = min(1 << max(round(chunk / terms), 1).bit_length() - 1, extents[self.first])
        for wide, tall, lanes, total in product(
            (4, 1), (8, 4, 2, 1), (16, 32), (BLOCK_THREADS, 64)
        ):
            ragged = last in features.static and extents[last] % wide
            if wide * tall * sum_bytes > _SUM_BYTES or tall > extents[self.row] or ragged:
                continue
            threads = {last: min(lanes, math.ceil(extents[last] / wide))}
            threads = {
                var: min(max(lanes // threads[last], 1), extents[var]) for var in others
            } | threads
            rows = min(total // math.prod(threads.values()), math.ceil(extents[self.row] / tall))
            tiling = Tiling({self.row: rows} | threads, {self.row: tall, last: wide}, chunk)
            if sum(self._most_bytes(operand, tiling) for operand in self.operands) <= _SHARED_BYTES:
                yield tiling

    def _most_bytes(self, operand: Load, tiling: Tiling) -> int:
        part = self.part(operand, tiling)
        if (lanes := self.lanes_dimension(operand)) is not None:
            part[lanes] += WARP  # Rows may be padded.
        return math.prod(part) * dtypes.itemsize(operand.dtype)

    def cycles(self, tiling: Tiling) -> float:
        features = self.features
        blocks = math.prod(math.ceil(self.extents[x] / tiling.length(x)) for x in features.axes)
        threads = math.prod(tiling.threads.values())
        chunks = math.ceil(features.extents[self.first] / tiling.chunk)
        terms = tiling.chunk * math.prod(features.extents[var] for var in self.later)
        reads = sum(max(count / 4, 0.5) + 0.5 for count in tiling.each.values())
        step = terms * (
            math.prod(tiling.each.values()) * min(arithmetic_cycles(features), 4) + reads
        )
        loaded = sum(math.prod(self.part(operand, tiling)) for operand in self.operands)
        busy = math.ceil(threads / WARP) * step + 4 * loaded / WARP
        waiting = _ROUND_TRIP + 4 * step + 20 * loaded / threads
        share = math.prod(features.extents[x] / max(self.extents[x], 1) for x in features.axes)
        return Cycles(busy * chunks * blocks, waiting * chunks).cycles(blocks, threads) * share


def _factors(features: Features) -> Operands:
    """What a stage reads, through any inlined stage that has a value for each term of each sum."""
    stage, found = features.stage, Operands()
    pending = list[tuple[Load, Operation | None]]((x, None) for x in loops.operands(stage))
    for load, reader in pending:
        source = stage.sources.get(load.buffer)
        if source and source.times_read == 1 and load.variables.issuperset(features.long_axes):
            pending += [(x, source.op) for x in loads(source.value_of(load)) if x.indices]
        else:
            found[load] = reader
    return found


def _is_regular(index: Expr) -> bool:
    """Whether a tile of the loops reads a range whose length is known."""
    for monomial in polynomial(index).terms:
        match [atom for atom in monomial if any(var.kind != "size" for var in atom.variables)]:
            case [] | [Var(kind="index") | Binary("floordiv", Var(), Const())] if (
                len(monomial) <= 1
            ):
                continue
        return False
    return not index.reads


def _walks(operand: Load, var: Var) -> bool:
    """A grouped convolution's data follows only the group of an output channel."""
    return any(var in polynomial(index).atoms() for index in operand.indices)


def candidates(
    s: te.Schedule, host: Features, features_of: Callable[[StageInfo], Features]
) -> Iterator[Candidate]:
    """For a product, or for a stage that only finishes one."""
    found = [(host, {var: var for var in host.axes})]
    for stage in host.stage.producers if not host.steps else ():
        reads = [load for load in host.stage.loads if load.buffer in stage.buffers]
        if (
            stage.is_movable
            and stage.readers == [host.stage]
            and len({x.indices for x in reads}) == 1
        ):
            pairs = zip((axis.span.var for axis in stage.axes), reads[0].indices, strict=True)
            roles = {
                var: index for var, index in pairs if isinstance(index, Var) and index in host.axes
            }
            features = features_of(stage)
            covers = roles.keys() >= set(features.long_axes) and set(roles.values()) >= set(
                host.long_axes
            )
            if covers and len(set(roles.values())) == len(roles):
                found.append((features, roles))
    for features, roles in found:
        if summed := Product.of(features):
            stages = list(dict.fromkeys([host.stage, features.stage]))
            for tiling in summed.tilings():
                apply = partial(_apply, s, host.stage, summed, roles, tiling)
                yield Candidate("tiles", summed.cycles(tiling), stages, apply)


def _apply(
    s: te.Schedule, host: StageInfo, summed: Product, roles: Mapping[Var, Var], tiling: Tiling
) -> list[StageInfo]:
    own = summed.features.stage
    stage = s[host.tensor]
    sums = s[as_list(s.cache_write(own.tensor, "local") if own is host else own.tensor)[0]]
    blocks = {axis.span.var: axis for axis in stage.loops}
    threads, tile = list[te.Axis](), list[te.Axis]()
    for var in tiling.threads:
        blocks[roles[var]], inner = stage.split(blocks[roles[var]], tiling.length(var))
        parts = stage.split(inner, tiling.each.get(var, 1))
        threads, tile = [*threads, parts[0]], [*tile, parts[1]]
    stage.reorder(*blocks.values(), *threads, *tile)
    stage.bind(stage.fuse(*blocks.values()), loops.BLOCKS)
    stage.bind(site := stage.fuse(*threads), loops.THREADS)
    stage.unroll(tile[0])
    stage.vectorize(tile[-1])

    sums.compute_at(stage, site)
    steps = dict(zip(summed.features.steps, sums.op.reduce_axis, strict=True))
    chunks, steps[summed.first] = sums.split(steps[summed.first], tiling.chunk)
    sums.reorder(chunks, *steps.values(), *sums.op.axis)
    terms = 1
    for var in reversed([summed.first, *summed.later]):
        terms *= tiling.chunk if var is summed.first else summed.features.extents[var]
        if terms <= _MOST_UNROLLED:
            sums.unroll(steps[var])
    for var, axis in zip(summed.features.axes, sums.op.axis, strict=True):
        if var in tiling.each:
            sums.unroll(axis)
    placed = [host, own]
    for operand, reader in summed.operands.items():
        source = next((x for x in own.producers if operand.buffer in x.buffers), None)
        if source and source.readers == [own] and loops.is_light(source):
            s[source.tensor].compute_inline()
            placed.append(source)
        copy = s[s.cache_read(loops.tensor_of(operand), "shared", [reader or sums])]
        copy.compute_at(sums, chunks)
        _load_together(copy, summed, operand, tiling, source in placed)
    return placed


def _load_together(
    copy: te.Stage, summed: Product, operand: Load, tiling: Tiling, is_made: bool
) -> None:
    """Neighbouring threads read neighbours in global memory, and write to different banks."""
    axes, nearest, part = list(copy.op.axis), summed.nearest(operand), summed.part(operand, tiling)
    order = [*axes[:nearest], *axes[nearest + 1 :], axes[nearest]]
    vector, stage = summed.features.target.lanes(operand.dtype), summed.features.stage
    index, lanes = operand.indices[nearest], summed.lanes_dimension(operand)
    is_plain = not is_made and operand.buffer not in stage.sources and isinstance(index, Var)
    if not (is_plain and is_aligned(operand, index, vector) and part[nearest] % vector == 0):  # type: ignore[arg-type]
        vector = 1
    if lanes is not None and summed.is_transposed(operand):
        rest = [axis for n, axis in enumerate(axes) if n not in (nearest, lanes)]
        copy.reorder_storage(*rest, axes[nearest], axes[lanes])
        copy.storage_align(axes[nearest], WARP, 4)
        vector = 1
    elif nearest != len(axes) - 1:
        copy.reorder_storage(*order)
    elif lanes and part[lanes] > (length := tiling.length(summed.columns[-1])):
        # Despite a halo, each row of threads starts at the bank where the one before ended.
        copy.storage_align(axes[lanes - 1], WARP, length)
    loops.arrange(copy, order)
    threads = math.prod(tiling.threads.values())
    turns = loops.take_turns(copy, order, threads, vector)
    if math.prod(part) <= 8 * threads * vector:
        copy.unroll(turns)
