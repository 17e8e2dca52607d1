"""Prefetch hints for what a later iteration of a loop will read."""

from collections.abc import Sequence
from functools import reduce

from tedsl.arith import Facts, simplify
from tedsl.ir import (
    NOTHING,
    ONE,
    ZERO,
    Buffer,
    Expr,
    For,
    Load,
    Prefetch,
    Stmt,
    Var,
    dtypes,
    new_var,
    substitute,
)
from tedsl.lowering.nest import Loop
from tedsl.lowering.regions import Use, covering

_CACHE_LINE = 64


def prefetch(
    buffer: Buffer, uses: Sequence[Use], at: Facts, loop: Var, ahead: int, turns: Sequence[Loop]
) -> Stmt:
    """Touch each cache line of the box of `buffer` that `loop` reads `ahead` iterations on.

    Each iteration of the inner loops `turns` takes a share, since a burst would only stall.
    """
    # Where data decides an index, the box is the whole axis, far too much to fetch each time.
    inside = [x for x in uses if loop in x.facts.loops and not any(i.reads for i in x.indices)]
    if not inside:
        return NOTHING
    spans = [
        covering([(use.indices[n], use.facts) for use in inside], at, ZERO, size)
        for n, size in enumerate(buffer.shape)
    ]
    steps = [1] * (len(spans) - 1) + [_CACHE_LINE // dtypes.itemsize(buffer.dtype)]
    counts = [simplify((s.extent + (n - 1)) // n) for s, n in zip(spans, steps, strict=False)]
    turn: Expr = ZERO
    total: Expr = ONE
    for each in turns:
        turn, total = turn * each.stop + each.var, total * each.stop
    share = simplify((reduce(Expr.__mul__, [ONE, *counts]) + total - 1) // total)

    var = new_var("line")
    line = turn * share + var
    index = [substitute(span.start, {loop: loop + ahead}) for span in spans]
    long = [n for n, count in enumerate(counts) if count is not ONE]
    for n in reversed(long):
        index[n] += (line if n == long[0] else line % counts[n]) * steps[n]
        line //= counts[n]
    return For(var, ZERO, share, Prefetch(Load(buffer, tuple(index))))
