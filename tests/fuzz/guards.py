"""Running a kernel so that any access outside its arrays or its scratch shows."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tedsl.ir import (
    ONE,
    ZERO,
    Allocate,
    Binary,
    CallIntrinsic,
    Check,
    Checked,
    Const,
    Expr,
    Failure,
    For,
    Let,
    Load,
    LoopKind,
    Prefetch,
    Stmt,
    Store,
    block,
    new_var,
    rewrite_reads,
    within,
)

ZONE, POISON = 64, 0x5B


class Fenced:
    """A copy of an array, between two zones that nothing may write to."""

    def __init__(self, contents):
        self.whole = np.full(contents.size + 2 * ZONE, POISON, contents.dtype)
        self.array = self.whole[ZONE:-ZONE].reshape(contents.shape)
        self.array[...] = contents

    def is_intact(self):
        return (self.whole[:ZONE] == POISON).all() and (self.whole[-ZONE:] == POISON).all()


def suspicious(program):
    """A finalized program that checks each access against its allocation, poisons its scratch,
    and runs its parallel loops backwards, so that a dependence between iterations shows."""
    sizes = {buffer: _count(buffer.shape) for buffer in program.buffers}
    return replace(program, body=_instrumented(program.body, sizes))


def _count(shape):
    return reduce(Expr.__mul__, [Binary("max", size, ZERO) for size in shape], ONE)


def _instrumented(stmt, sizes):
    def check(load):
        (index,), size = load.indices, sizes[load.buffer]
        message = (f"wild access to {load.buffer.name}[", index, "] of ", size)
        return within(index, ZERO, size), Failure("BoundsError", message)

    def checked(node):
        if isinstance(node, Stmt):
            return _instrumented(node, sizes)
        return rewrite_reads(node, lambda x: Checked(*check(x), x) if isinstance(x, Load) else None)

    match stmt:
        case Prefetch(element):
            return Prefetch(element.map_children(checked))
        case CallIntrinsic(_, blocks):
            return block([*(Check(*check(first)) for first in blocks), stmt])
        case Store(targets, values):
            targets = tuple(target.map_children(checked) for target in targets)
            checks = [Check(*check(target)) for target in targets]
            return block([*checks, Store(targets, tuple(map(checked, values)))])
        case Allocate(buffer, shape, body):
            size, at = new_var("size", "size"), new_var("at")
            poison = Const(np.dtype(buffer.dtype).type(POISON).item(), buffer.dtype)
            fill = For(at, ZERO, size, Store((Load(buffer, (at,)),), (poison,)))
            body = block([fill, _instrumented(body, {**sizes, buffer: size})])
            return Allocate(buffer, shape, Let(size, _count(shape), body))
        case For(var, start, stop, body, LoopKind.PARALLEL):
            back = new_var("back")
            return For(back, start, stop, Let(var, start + stop - 1 - back, checked(body)))
    return stmt.map_children(checked)
