"""What vector loops want of their scratch: a lane beside each lane, and to know what it holds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tedsl.arith.ranges import Interval, Ranges, hull
from tedsl.ir import (
    Allocate,
    Binary,
    Block,
    Buffer,
    Check,
    Const,
    Expr,
    For,
    If,
    Let,
    Load,
    LoopKind,
    Node,
    Prefetch,
    Stmt,
    Store,
    Var,
    dtypes,
    find,
    rewrite,
    walk,
)

_REGISTER_BYTES = 4096


def _statements(program: Stmt) -> Iterator[Node]:
    return walk(program, enter=lambda node: isinstance(node, Stmt))


def _private_buffers(program: Stmt) -> set[Buffer]:
    """The scratch that only loads and stores touch, so that its form is free to change."""
    plain = Allocate | Block | Check | For | If | Let | Prefetch | Store
    buffers, data_sizes, shared = set[Buffer](), set[Var](), set[Node]()
    for stmt in _statements(program):
        if not isinstance(stmt, plain) or not shared.isdisjoint(stmt.children):
            shared.add(stmt)
        if isinstance(stmt, Let):
            data_sizes.add(stmt.var)
        elif isinstance(stmt, Allocate):
            buffers.add(stmt.buffer)
    buffers -= {stmt.buffer for stmt in shared if isinstance(stmt, Allocate)}
    # A buffer whose shape depends on data may be an output.
    return {x for x in buffers if all(data_sizes.isdisjoint(size.variables) for size in x.shape)}


def put_lanes_last(program: Stmt) -> Stmt:
    """Make the lanes' axis the last one of a small tile, which can then stay in registers.

    total = empty((16, 3))                  total = empty((3, 16))
    for i in vectorized(16):        ->      for i in vectorized(16):
        total[i, c] += ...                      total[c, i] += ...
    """
    tiles = set(filter(_is_tile, _private_buffers(program)))
    by_lane: dict[Buffer, set[int]] = defaultdict(set)
    for loop in _statements(program) if tiles else ():
        if isinstance(loop, For) and loop.kind is LoopKind.VECTOR:
            for load in (x for x in find(Load, loop) if x.buffer in tiles):
                by_lane[load.buffer] |= {
                    n for n, index in enumerate(load.indices) if loop.var in index.variables
                }
    axes = {x: min(n) for x, n in by_lane.items() if len(n) == 1 and min(n) < len(x.shape) - 1}

    def moved(parts: tuple[Expr, ...], n: int) -> tuple[Expr, ...]:
        return (*parts[:n], *parts[n + 1 :], parts[n])

    turned = {x: Buffer(x.name, moved(x.shape, n), x.dtype) for x, n in axes.items()}

    def rule(node: Node) -> Node | None:
        match node:
            case Load(buffer, indices) if buffer in turned:
                return Load(turned[buffer], moved(indices, axes[buffer]))
            case Allocate(buffer, _, body) if buffer in turned:
                return Allocate(turned[buffer], turned[buffer].shape, body)
        return None

    return rewrite(program, rule) if turned else program


def _is_tile(buffer: Buffer) -> bool:
    sizes = [size.value if isinstance(size, Const) else math.inf for size in buffer.shape]
    return len(sizes) > 1 and math.prod(sizes) * dtypes.itemsize(buffer.dtype) <= _REGISTER_BYTES


class _Write(NamedTuple):
    """A value that is stored, or added at most `times` times to one element."""

    value: Expr
    ranges: Ranges
    times: int | None


def scratch_ranges(program: Stmt) -> dict[Buffer, Interval]:
    """The range of the elements of each wide integer scratch buffer that a vector loop writes."""
    wide = {x for x in _private_buffers(program) if dtypes.is_integer(x.dtype)}
    wide = {x for x in wide if dtypes.itemsize(x.dtype) > 1}
    found: dict[Buffer, Interval] = {}
    writes: dict[Buffer, list[_Write]] = defaultdict(list)
    in_vectors: set[Buffer] = set()
    # With each statement, how often it may run in the life of each buffer.
    pending = [(program, Ranges(found.get), dict[Buffer, int](), False)] if wide else []
    while pending:
        stmt, ranges, times, has_lanes = pending.pop()
        match stmt:
            case Allocate(buffer) if buffer in wide:
                times = {**times, buffer: 1}
            case For(kind=LoopKind.VECTOR):
                ranges, has_lanes = ranges.inside(stmt), True
            case For(_, start, stop):
                count = max(ranges.of(stop)[1] - ranges.of(start)[0], 0)
                ranges, times = ranges.inside(stmt), {x: n * count for x, n in times.items()}
            case Store(targets, values):
                for target, value in zip(targets, values, strict=True):
                    if target.buffer in times:
                        writes[target.buffer].append(_write(target, value, ranges, times))
                        in_vectors.update([target.buffer] * has_lanes)
        inner = (child for child in reversed(stmt.children) if isinstance(child, Stmt))
        pending += [(child, ranges, times, has_lanes) for child in inner]
    # Producers come first. A buffer that has no range yet counts as holding anything.
    for buffer in (x for x in writes if x in in_vectors):
        if stored := [x.ranges.of(x.value) for x in writes[buffer] if x.times is None]:
            low, high = hull(*stored)
            for added in writes[buffer]:
                least, most = hull(added.ranges.of(added.value), (0, 0))
                low, high = low + least * (added.times or 0), high + most * (added.times or 0)
            found[buffer] = low, high
    return found


def _write(target: Load, value: Expr, ranges: Ranges, times: dict[Buffer, int]) -> _Write:
    match value:
        case Binary("add", a, b) if target in (a, b):
            return _Write(b if a is target else a, ranges, times[target.buffer])
    return _Write(value, ranges, None)
