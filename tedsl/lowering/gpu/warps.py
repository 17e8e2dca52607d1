"""Reductions across threads: by shuffles within a warp, and through shared memory between warps."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile

from tedsl.arith import simplify
from tedsl.ir import (
    ONE,
    ZERO,
    Allocate,
    Barrier,
    Buffer,
    Compare,
    Const,
    Expr,
    For,
    Load,
    LoopKind,
    Select,
    Shuffle,
    Stmt,
    Store,
    Var,
    block,
    new_var,
    replace_nodes,
    substitute,
)
from tedsl.lowering.gpu.nodes import zero
from tedsl.lowering.reductions import AllReduce
from tedsl.lowering.statements import only_if
from tedsl.lowering.storage import row_major
from tedsl.target.cuda import WARP

Threads = Mapping[LoopKind, tuple[Var, Expr]]
"""The index and the extent of each axis of a block, outermost first."""


def all_reduce(
    reduction: AllReduce, active: Expr, threads: Threads, shared: list[Buffer], repeats: bool
) -> Stmt:
    """What every thread of the block runs, `active` or not. `shared` gains the memory it needs.

    for distance in (16, 8, 4, 2, 1): total += shuffle(total, distance)
    if tx % 32 == 0: partial[tx // 32, ty] = total
    barrier()
    total = partial[0, ty] + partial[1, ty] + ...
    """
    axes, label = [kind for kind in threads if kind in reduction.axes], reduction.stage
    mine, theirs = (
        tuple(Load(Buffer(f"{x.buffer.name}.{name}", (), x.dtype), ()) for x in reduction.totals)
        for name in ("all", "other")
    )

    def merge(items: Sequence[Expr]) -> Stmt:
        operands = dict(zip(reduction.operands, items, strict=True))
        totals = dict(zip(reduction.totals, mine, strict=True))
        steps = (substitute(replace_nodes(step, totals), operands) for step in reduction.step)
        return Store(mine, tuple(steps), label)

    given = (Select(active, total, zero(total.dtype)) for total in reduction.totals)
    stmts: list[Stmt] = [Store(mine, tuple(given), label)]
    lanes = _lanes(axes, threads)
    for distance in (lanes >> n for n in range(1, lanes.bit_length())):
        stmts += [
            *(Shuffle(*pair, distance) for pair in zip(theirs, mine, strict=True)),
            merge(theirs),
        ]

    others = [threads[kind] for kind in threads if kind not in axes]
    place = row_major([threads[x][0] for x in axes], [threads[x][1] for x in axes])
    parts = simplify(math.prod((threads[kind][1] for kind in axes), start=ONE) // lanes)
    if parts is not ONE:
        shape = (parts, *(extent for _, extent in others))
        buffers = [Buffer(f"{x.buffer.name}.partial", shape, x.dtype) for x in reduction.totals]
        shared += buffers

        def partial(part: Expr) -> tuple[Load, ...]:
            return tuple(Load(buffer, (part, *(var for var, _ in others))) for buffer in buffers)

        part, leads = new_var("part"), Compare("eq", place % lanes, ZERO)
        is_short = isinstance(parts, Const) and parts.value <= WARP
        kind = LoopKind.UNROLLED if is_short else LoopKind.SERIAL
        stmts += [Barrier()] * repeats  # The last turn's partial results may still be being read.
        stmts += [only_if([leads], Store(partial(place // lanes), mine, label)), Barrier()]
        stmts += [
            Store(mine, partial(ZERO), label),
            For(part, ONE, parts, merge(partial(part)), kind),
        ]
    stmt = block([*stmts, only_if([active], Store(reduction.totals, mine, label))])
    for element in (*mine, *theirs):
        stmt = Allocate(element.buffer, (), stmt)
    return stmt


def _lanes(axes: Sequence[LoopKind], threads: Threads) -> int:
    """How many neighbours in a warp are sure to belong to one reduction. Warps must be whole."""
    extents = {kind: extent for kind, (_, extent) in threads.items()}
    counts = {kind: x.value for kind, x in extents.items() if isinstance(x, Const)}
    if len(counts) < len(threads) or math.prod(counts.values()) % WARP:
        return 1
    innermost = takewhile(axes.__contains__, reversed(list(threads)))
    return math.gcd(math.prod(counts[kind] for kind in innermost), WARP)
