"""Prefetch hints for what a later iteration of a loop will read."""

from collections.abc import Sequence

from tedsl.arith import Facts
from tedsl.ir import (
    NOTHING,
    ZERO,
    Buffer,
    For,
    Load,
    Prefetch,
    Stmt,
    Var,
    dtypes,
    new_var,
    substitute,
)
from tedsl.lowering.regions import Use, covering

_CACHE_LINE = 64


def prefetch(buffer: Buffer, uses: Sequence[Use], at: Facts, loop: Var, ahead: int) -> Stmt:
    """Touch each cache line of the box of `buffer` that `loop` reads `ahead` iterations on."""
    inside = [use for use in uses if loop in use.facts.loops]
    if not inside:
        return NOTHING
    index, loops = [], []
    for n, size in enumerate(buffer.shape):
        span = covering([(use.indices[n], use.facts) for use in inside], at, ZERO, size)
        step = _CACHE_LINE // dtypes.itemsize(buffer.dtype) if n + 1 == len(buffer.shape) else 1
        var = new_var(f"line{n}")
        index.append(substitute(span.start, {loop: loop + ahead}) + var * step)
        loops.append((var, (span.extent + (step - 1)) // step))
    stmt: Stmt = Prefetch(Load(buffer, tuple(index)))
    for var, stop in reversed(loops):
        stmt = For(var, ZERO, stop, stmt)
    return stmt
