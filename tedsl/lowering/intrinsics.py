"""Putting a call of an intrinsic in place of tensorized loops."""

import math
from collections.abc import Sequence

from tedsl.arith import Facts, at_least_zero, lowest, simplify
from tedsl.ir import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    For,
    If,
    Intrinsic,
    Load,
    Range,
    Select,
    Stmt,
    Store,
    Var,
    all_of,
    conjuncts,
    dtypes,
    substitute,
)
from tedsl.lowering.guards import slack
from tedsl.lowering.operands import CallOnTiles
from tedsl.schedule.matching import Tile, match
from tedsl.schedule.state import RefusalError


def tensorized(nest: Stmt, intrinsic: Intrinsic, name: str) -> Stmt:
    """The intrinsic wherever all iterations pass their guards, and elsewhere the loops.

    for j in range(8):                  if o * 8 + 7 < n:
        if o * 8 + j < n: ...   ->          intrinsic(...)
                                        else:
                                            for j in range(8): ...
    """
    loops, guards, inner = list[Range](), list[Expr](), nest
    while isinstance(inner, For | If):
        if isinstance(inner, For):
            loops.append(Range(inner.var, inner.start, inner.stop))
        else:
            guards += conjuncts(inner.condition)
        inner = inner.body if isinstance(inner, For) else inner.then
    points = math.prod(x.stop.value if isinstance(x.stop, Const) else math.inf for x in loops)
    if not isinstance(inner, Store) or points < intrinsic.points:
        return nest  # `compute_at` has left no tile that is full.
    try:
        tiles = match(intrinsic, loops, inner.targets[0], inner.values[0])
    except RefusalError as refusal:
        raise refusal.for_step(f"tensorize {name} with {intrinsic.name}") from None
    call = CallOnTiles(intrinsic, tuple(tiles), (TRUE,) * len(tiles), inner.stage)
    full = all_of(*(_throughout(guard, loops) for guard in guards))
    return call if full is TRUE else If(full, call, _padded(call, loops, guards, inner) or nest)


def _throughout(guard: Expr, loops: Sequence[Range]) -> Expr:
    """A condition under which a guard holds in all iterations."""
    running = {span.var for span in loops}
    if running.isdisjoint(guard.variables):
        return guard
    match guard:
        case Compare("lt" | "le", a) if a.dtype == dtypes.INDEX and not guard.reads:
            least = lowest(slack(guard), running, Facts.of(loops))
            return at_least_zero(least) if least and least.is_moderate else FALSE
    return FALSE


def _padded(
    call: CallOnTiles, loops: Sequence[Range], guards: list[Expr], update: Store
) -> Stmt | None:
    """The end of a dot product is the instruction too: on zeros, and with some lanes unused."""
    depth, running = _dot_depth(call.intrinsic), {span.var for span in loops}
    tails = [guard for guard in guards if not running.isdisjoint(guard.variables)]
    if not depth or not all(_is_tail(guard, running) for guard in tails):
        return None
    origin: dict[Var, Expr] = dict.fromkeys(running, ZERO)
    long = [span.var for span in loops if span.stop is not ONE]
    term, lane = sorted(long, key=lambda var: var in update.targets[0].variables)
    used = all_of(*(guard for guard in tails if term not in guard.variables))
    summed = all_of(*(guard for guard in tails if term in guard.variables))

    output, *inputs = call.tiles
    tiles, wanted = [output], [substitute(used, origin | {lane: output.axes[0].var})]
    for tile in inputs:
        p, facts = tile.axes[0].var, Facts.of(tile.axes)
        at = origin | {lane: p // depth.value, term: p % depth.value}
        is_shared = simplify(substitute(tile.value, {p: at[term]}), facts) is tile.value
        zero = simplify(Cast(ZERO, tile.value.dtype))
        padded = tile.value if summed is TRUE else Select(substitute(summed, at), tile.value, zero)
        tiles.append(Tile(tile.axes, padded))
        wanted.append(TRUE if is_shared and lane not in summed.variables else substitute(used, at))
    starts = substitute(all_of(*guards), origin)
    return If(starts, call.replace(tiles=tuple(tiles), wanted=tuple(wanted)))


def _is_tail(guard: Expr, running: set[Var]) -> bool:
    """Whether it holds for the first iterations of the loops, and then no more."""
    if not (isinstance(guard, Compare) and guard.op in ("lt", "le")) or guard.reads:
        return False
    terms = slack(guard).terms.items() if guard.a.dtype == dtypes.INDEX else None
    moving = [(m, c) for m, c in terms or () if any(running & atom.variables for atom in m)]
    return bool(moving) and all(len(m) == 1 and m[0] in running and c < 0 for m, c in moving)


def _dot_depth(intrinsic: Intrinsic) -> Const | None:
    """`depth`, if it is `out[j] += a[depth * j + k] * b[depth * j + k]`, and takes zeros."""
    if any(ends and not ends[0] <= 0 <= ends[1] for ends in intrinsic.limits):
        return None
    match intrinsic.axes, intrinsic.reduce, intrinsic.value:
        case (lanes,), (terms,), Binary("add", intrinsic.target, Binary("mul", Cast(x), Cast(y))):
            index = simplify(lanes.var * terms.stop + terms.var)
            plain = all(isinstance(z, Load) and simplify(z).indices == (index,) for z in (x, y))
            if plain and isinstance(terms.stop, Const) and ONE not in (lanes.stop, terms.stop):
                return terms.stop
    return None
