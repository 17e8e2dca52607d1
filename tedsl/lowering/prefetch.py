"""Prefetch hints for what a later iteration of a loop will read."""

from collections.abc import Sequence
from functools import reduce

from tedsl.arith import Facts, simplify
from tedsl.ir import (
    NOTHING,
    ONE,
    ZERO,
    Binary,
    Buffer,
    Const,
    Expr,
    For,
    Load,
    LoopKind,
    Prefetch,
    Stmt,
    Var,
    dtypes,
    new_var,
    substitute,
)
from tedsl.ir.stmt import CACHE_LINE
from tedsl.lowering.loops import Loop
from tedsl.lowering.regions import Reference, covering
from tedsl.lowering.storage import row_major

_MOST_UNROLLED = 4
_FRACTION = 4096


def prefetch(
    buffer: Buffer,
    references: Sequence[Reference],
    at: Facts,
    loop: Var,
    ahead: int,
    turns: Sequence[Loop],
) -> Stmt:
    """Touch each cache line of the box of `buffer` that `loop` reads `ahead` iterations on.

    Each iteration of the inner loops `turns` takes a share, since a burst would only stall. If they
    outnumber the lines, several in a row ask for the same one.
    """
    # Where data decides an index, the box is the whole axis, far too much to fetch each time.
    inside = [
        x for x in references if loop in x.facts.loops and not any(i.reads for i in x.indices)
    ]
    # What stays in place is there already, and would stretch the box back to it.
    inside = [x for x in inside if any(loop in i.variables for i in x.indices)] or inside
    if not inside:
        return NOTHING
    index, extents = _box(buffer.shape, [(x.indices, x.facts) for x in inside], at)
    steps = [1] * (len(index) - 1) + [CACHE_LINE // dtypes.itemsize(buffer.dtype)]
    counts = [simplify((size + (n - 1)) // n) for size, n in zip(extents, steps, strict=False)]
    turn: Expr = ZERO
    total: Expr = ONE
    for each in turns:
        turn, total = turn * each.stop + each.var, total * each.stop
    lines = reduce(Expr.__mul__, [ONE, *counts])
    # A box may be mostly elements that are never read. No read needs more than one line.
    reads = simplify(sum((_repeats(reference, at) for reference in inside), ZERO))
    if isinstance(reads, Const):
        lines = simplify(Binary("min", lines, reads))
    share = simplify((lines + total - 1) // total)
    if not isinstance(share, Const) and any(each.reduces for each in turns):
        share = ONE  # A loop of unknown length would cost a reduction's step too much.

    var = new_var("line")
    line = turn * simplify((lines * _FRACTION + total - 1) // total) // _FRACTION + var
    index = [substitute(start, {loop: loop + ahead}) for start in index]
    long = [n for n, count in enumerate(counts) if count is not ONE]
    for n in reversed(long):
        index[n] += (line if n == long[0] else line % counts[n]) * steps[n]
        line //= counts[n]
    few = isinstance(share, Const) and share.value <= _MOST_UNROLLED
    kind = LoopKind.UNROLLED if few else LoopKind.SERIAL
    return For(var, ZERO, share, Prefetch(Load(buffer, tuple(index))), kind)


def _repeats(reference: Reference, at: Facts) -> Expr:
    """How often an access runs in the loops around it that lie inside `at`."""
    inner = [
        stop - start for var, (start, stop) in reference.facts.loops.items() if var not in at.loops
    ]
    return reduce(Expr.__mul__, [ONE, *inner])


def _box(
    shape: Sequence[Expr], reads: Sequence[tuple[Sequence[Expr], Facts]], at: Facts
) -> tuple[list[Expr], list[Expr]]:
    """The corner and the extents of what is read. The last axis may run on into later rows."""
    rank, ends = len(shape), [x for indices, _ in reads for x in indices[-1:]]
    if rank > 1 and any(isinstance(x, Binary) and x.op == "mod" for x in ends):
        # A fused loop reads a run of memory, which is no box.
        places = [(simplify(row_major(indices, shape), facts), facts) for indices, facts in reads]
        run = covering(places, at, ZERO, reduce(Expr.__mul__, shape))
        return [*[ZERO] * (rank - 1), run.start], [*[ONE] * (rank - 1), run.extent]
    spans = [
        covering([(indices[n], facts) for indices, facts in reads], at, ZERO, size)
        for n, size in enumerate(shape)
    ]
    extents = [span.extent for span in spans]
    for n in range(rank - 1, 0, -1):
        if spans[n].extent is not shape[n]:
            break
        extents[n - 1], extents[-1] = ONE, extents[n - 1] * extents[-1]
    return [span.start for span in spans], extents
