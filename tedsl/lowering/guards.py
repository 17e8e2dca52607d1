"""Making guards into loop bounds."""

from tedsl.arith import Facts, Polynomial, at_least_zero, comparisons, exact, highest, simplify
from tedsl.arith.division import divide
from tedsl.ir import (
    NOTHING,
    ZERO,
    Binary,
    Compare,
    Const,
    Expr,
    For,
    If,
    LoopKind,
    Node,
    Stmt,
    Var,
    all_of,
    conjuncts,
    dtypes,
    rewrite,
    substitute,
)

FIXED = (LoopKind.VECTOR, LoopKind.UNROLLED)
"""The kinds of loop whose bounds must be constants."""
_LARGEST_DIVISOR = 1024  # A size times this still fits in int64.


def slack(guard: Compare) -> Polynomial:
    """What is nonnegative exactly when an inequality holds.

    A quotient of indices is multiplied out: `f // 3 - 1 >= 0` is `f - 3 >= 0`.
    """
    room = exact(guard.b) - exact(guard.a) - (guard.op == "lt")
    match [atom for atom in room.atoms() if _is_quotient_of_indices(atom)]:
        case [Binary(_, top, Const(divisor)) as quotient]:
            factor, rest = room.collect(quotient)
            if factor.value in (1, -1):
                whole = rest * divisor + factor * exact(top) + (divisor - 1) * (factor.value < 0)
                return whole if whole.is_moderate else room
    return room


def _is_quotient_of_indices(atom: Expr) -> bool:
    match atom:
        case Binary("floordiv", top, Const(divisor)) if 0 < divisor <= _LARGEST_DIVISOR:
            return not top.reads and any(var.kind == "index" for var in top.variables)
    return False


def as_bound(condition: Expr, var: Var, facts: Facts) -> tuple[str, Expr] | None:
    """A condition as the "start" or the "stop" of the values of `var` that satisfy it."""
    if not isinstance(condition, Compare) or condition.op not in ("lt", "le") or condition.reads:
        return None
    if condition.a.dtype != dtypes.INDEX or any(v.kind == "data" for v in condition.variables):
        return None
    factor, rest = slack(condition).collect(var)
    if not factor.value or any(var in atom.variables for atom in rest.atoms()):
        return None
    if not rest.is_moderate:
        return None
    whole = divide(rest, Polynomial.number(abs(factor.value)), facts)[0]
    return ("start", (-whole).expr()) if factor.value > 0 else ("stop", (whole + 1).expr())


def guards_to_bounds(program: Stmt) -> Stmt:
    """Shorten each loop to the iterations that its guard lets through.

        for i in range(8):                  ->      for i in range(min(n - o * 8, 8)):
            if o * 8 + i < n: ...                       ...

    A vector or unrolled loop takes constant bounds only; its other guards stay, as masks.
    """

    def rule(node: Node) -> Node | None:
        match node:
            case For(_, _, _, If(condition, then, otherwise)) if otherwise is NOTHING:
                loop = _absorbed(node, condition, then)
                return _without_idle_tiles(loop, loop.body) if loop.kind not in FIXED else loop
            case For(body=For(kind=kind) as tile) if kind in FIXED:
                return _without_idle_tiles(node, tile)
        return None

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


def _without_idle_tiles(loop: For, tile: Stmt) -> For:
    """Skip the tiles in which nothing runs: outside a triangle, or at the ends of a skewed loop."""
    facts, guards = Facts(), []
    while True:
        match tile:
            case For(var, start, stop, tile, kind) if kind in FIXED:
                facts = facts.inside(var, start, stop)
            case If(condition, tile, otherwise) if otherwise is NOTHING:
                guards += [guard for guard in comparisons(condition) if guard.op in ("lt", "le")]
            case _:
                break
    for guard in guards:
        most = None if guard.reads else highest(slack(guard), facts.loops.keys(), facts)
        if most and most.is_moderate:
            loop = _shortened(loop, at_least_zero(most)) or loop
    return loop


def _absorbed(loop: For, condition: Expr, body: Stmt) -> For:
    kept = []
    for guard in conjuncts(condition):
        if shorter := _shortened(loop, guard):
            loop = shorter
        else:
            kept.append(guard)
    body = If(all_of(*kept), body) if kept else body
    if loop.kind is LoopKind.VECTOR and loop.start is not ZERO:
        body = substitute(body, {loop.var: loop.var + loop.start})
        return For(loop.var, ZERO, simplify(loop.stop - loop.start), body, loop.kind)
    return loop.replace(body=body)


def _shortened(loop: For, guard: Expr) -> For | None:
    match as_bound(guard, loop.var, Facts()):
        case (end, bound) if isinstance(bound, Const) or loop.kind not in FIXED:
            tighter = Binary("max" if end == "start" else "min", getattr(loop, end), bound)
            return loop.replace(**{end: simplify(tighter)})
    return None
