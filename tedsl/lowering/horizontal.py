"""Combining the lanes of several vectors at once, into one vector with a lane for each."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeAlias

from tedsl.ir import (
    ZERO,
    Buffer,
    Compare,
    Const,
    Expr,
    For,
    Load,
    LoopKind,
    Select,
    Stmt,
    Var,
    new_var,
    substitute,
)

_MOST_ROWS, _MOST_LANES = 64, 16

Combine: TypeAlias = Callable[[Sequence[Load], Sequence[Expr], Sequence[Expr]], Stmt]
"""Gives the statement `targets = step(totals, items)`."""


def is_worth_folding(rows: int, lanes: int) -> bool:
    return 2 < rows <= _MOST_ROWS and 2 < lanes <= _MOST_LANES and lanes.bit_count() == 1


def fold_rows(
    totals: Sequence[Load], row: Var, rows: int, lane: Var, lanes: int, combine: Combine
) -> tuple[list[Stmt], list[Buffer], list[Load]]:
    """The statements, their scratch, and each total's result for `row`.

    Each step halves two vectors into one, so a row costs about two shuffles and one addition:

        a0 a1 a2 a3, b0 b1 b2 b3    ->    a0+a2 a1+a3 b0+b2 b1+b3    ->    ...
    """
    stmts, scratch, half = list[Stmt](), list[Buffer](), lanes // 2
    place: Expr = ZERO
    left: Expr = row
    while half:
        pairs = (rows + 1) // 2
        halved = [Buffer(x.buffer.name, (Const(pairs), Const(lanes)), x.dtype) for x in totals]
        for pair in range(pairs):
            at = new_var("lane")
            first, second = Const(2 * pair), Const(min(2 * pair + 1, rows - 1))
            lower, is_first = at - at // half % 2 * half, Compare("eq", at // half % 2, ZERO)
            sides: list[list[Expr]] = [[], []]
            for (side, index), total in product(
                zip(sides, (lower, lower + half), strict=True), totals
            ):
                a, b = (substitute(total, {row: n, lane: index}) for n in (first, second))
                side.append(Select(is_first, a, b, eager=True))
            step = combine([Load(x, (Const(pair), at)) for x in halved], sides[0], sides[1])
            stmts.append(For(at, ZERO, Const(lanes), step, LoopKind.VECTOR))
        scratch += halved
        totals, rows = [Load(x, (row, lane)) for x in halved], pairs
        place, left, half = place + left % 2 * half, left // 2, half // 2
    return stmts, scratch, [substitute(x, {row: left, lane: place}) for x in totals]
