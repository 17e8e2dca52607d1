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


def slack(guard: Compare) -> Polynomial:
    """What is nonnegative exactly when an inequality holds."""
    return exact(guard.b) - exact(guard.a) - (guard.op == "lt")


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
                return _absorbed(node, condition, then)
            case For(_, _, _, For(lane, start, stop, If(condition, _, otherwise), LoopKind.VECTOR)):
                # Skip the vectors in which no lane is active, as at the ends of a skewed loop.
                lanes = Facts().inside(lane, start, stop)
                for guard in comparisons(condition) if otherwise is NOTHING else ():
                    most = guard.op in ("lt", "le") and highest(slack(guard), {lane}, lanes)
                    if most and most.is_moderate:
                        node = _shortened(node, at_least_zero(most)) or node
                return node
        return None

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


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
