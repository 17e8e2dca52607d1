"""Separating full tiles, which need no guards, from the edges, and making guards loop bounds."""

from collections.abc import Iterator
from functools import reduce

from tedsl import poly
from tedsl.arith import (
    Facts,
    Polynomial,
    at_least_zero,
    comparisons,
    exact,
    highest,
    lowest,
    simplify,
)
from tedsl.arith.division import divide
from tedsl.ir import (
    FALSE,
    NOTHING,
    TRUE,
    ZERO,
    Binary,
    Checked,
    Compare,
    Const,
    Expr,
    For,
    If,
    Let,
    LoopKind,
    Node,
    Recursive,
    Select,
    Stmt,
    Unary,
    Var,
    all_of,
    block,
    conjuncts,
    dtypes,
    rewrite,
    substitute,
    unwind,
    walk,
    within,
)
from tedsl.lowering.simplify import simplify_loops

_FIXED = (LoopKind.VECTOR, LoopKind.UNROLLED)
_MOST_EDGES = 2  # An edge of an edge gets no fast version of its own beyond this depth.


def split_full_tiles(program: Stmt) -> Stmt:
    """Give the iterations in which every lane passes its guards a body of their own.

        for o in range((n + 7) // 8):           for o in range(n // 8):
            for i in vectorized(8):                 for i in vectorized(8): ...
                if o * 8 + i < n: ...   ->      for o in range(n // 8, (n + 7) // 8):
                                                    for i in vectorized(8):
                                                        if o * 8 + i < n: ...

    The conditions of selects and checks count as guards too, which peels padding off a stencil.
    """
    return unwind(_visit(program, Facts(), 0))


def _visit(stmt: Node, facts: Facts, edges: int) -> Recursive[Stmt]:
    assert isinstance(stmt, Stmt)
    if isinstance(stmt, For):
        return (
            stmt
            if stmt.kind in _FIXED and not _has_plain_loop(stmt)
            else (yield _loop(stmt, facts, edges))
        )
    done: dict[Node, Node] = {}
    for child in stmt.children:
        if isinstance(child, Stmt):
            known = facts
            if (
                isinstance(stmt, If)
                and not stmt.condition.reads
                and stmt.then is not stmt.otherwise
            ):
                known = facts.given(stmt.condition, child is stmt.then)
            done[child] = yield _visit(child, known, edges)
    return stmt.map_children(lambda child: done.get(child, child))


def _statements(stmt: Stmt) -> Iterator[Node]:
    return walk(stmt, enter=lambda node: isinstance(node, Stmt))


def _has_plain_loop(stmt: Stmt) -> bool:
    return any(isinstance(node, For) and node.kind not in _FIXED for node in _statements(stmt))


def _loop(loop: For, facts: Facts, edges: int) -> Recursive[Stmt]:
    inside = facts.inside(loop.var, loop.start, loop.stop)
    full = {} if edges >= _MOST_EDGES or loop.kind in _FIXED else _full_conditions(loop, inside)
    fixed = {g: c for g, c in full.items() if not any(v.kind == "index" for v in c.variables)}
    if fixed:
        condition = all_of(*dict.fromkeys(fixed.values()))
        fast = simplify_loops(_passed(loop, fixed), known := facts.given(condition))
        fast = yield _visit(fast, known, edges)
        slow = loop if condition is TRUE else (yield _visit(loop, facts, _MOST_EDGES))
        return fast if condition is TRUE else If(condition, fast, slow)
    full = {
        guard: condition for guard, condition in full.items() if loop.var in condition.variables
    }
    if not full:
        return loop.replace(body=(yield _visit(loop.body, inside, edges)))

    fast = _passed(loop.body, full)
    conditions = list(dict.fromkeys(full.values()))
    limits = [_as_bound(condition, loop.var, facts) for condition in conditions]
    upper = [limit[1] for limit in limits if limit and limit[0] == "stop"]
    middle = reduce(lambda a, b: Binary("min", a, b), upper, loop.stop)
    middle = simplify(Binary("max", middle, loop.start), facts)
    if len(upper) == len(limits) and loop.kind is LoopKind.SERIAL and not middle.reads:
        parts = []
        for part, depth in (
            (loop.replace(stop=middle, body=fast), edges),
            (loop.replace(start=middle), edges + 1),
        ):
            parts.append((yield _inside(simplify_loops(part, facts), loop.var, facts, depth)))
        return block(parts)

    condition, slow = all_of(*conditions), loop.body
    if len(upper) == len(limits) and (exact(loop.stop) - exact(middle)).value == 1:
        slow = substitute(slow, {loop.var: middle})
    known, otherwise = inside.given(condition), inside.given(condition, False)
    fast = yield _visit(simplify_loops(fast, known), known, edges)
    slow = yield _visit(simplify_loops(slow, otherwise), otherwise, edges + 1)
    return loop.replace(body=If(condition, fast, slow))


def _inside(stmt: Stmt, var: Var, facts: Facts, edges: int) -> Recursive[Stmt]:
    """Go on within one part of the loop over `var`, which may have been simplified away."""
    if isinstance(stmt, For) and stmt.var is var:
        body = yield _visit(stmt.body, facts.inside(var, stmt.start, stmt.stop), edges)
        return stmt.replace(body=body)
    return (yield _visit(stmt, facts, edges))


def _passed(stmt: Stmt, guards: dict[Node, Expr]) -> Stmt:
    return rewrite(stmt, lambda node: TRUE if node in guards else None)


def _full_conditions(loop: For, facts: Facts) -> dict[Node, Expr]:
    """For each costly guard in a loop, a condition at the loop's own level that implies it."""
    found: dict[Node, Expr] = {}
    pending: list[tuple[Node, Facts, frozenset[Var], frozenset[Var]]] = [
        (loop.body, facts, frozenset(), frozenset())
    ]
    while pending:
        stmt, known, running, fixed = pending.pop()
        if isinstance(stmt, For):
            known, running = known.inside(stmt.var, stmt.start, stmt.stop), running | {stmt.var}
            fixed = fixed | {stmt.var} if stmt.kind in _FIXED else fixed
        elif isinstance(stmt, Let):
            running = running | {stmt.var}
        pending += [
            (child, known, running, fixed) for child in stmt.children if isinstance(child, Stmt)
        ]
        for guard in _costly_guards(stmt, fixed):
            # A guard belongs to the innermost plain loop that it depends on.
            deeper = not guard.variables.isdisjoint(running - fixed)
            condition = FALSE if deeper else _for_all(guard, running, known, facts)
            found[guard] = condition if found.get(guard, condition) is condition else FALSE
    return {guard: condition for guard, condition in found.items() if condition is not FALSE}


def _costly_guards(stmt: Node, fixed: frozenset[Var]) -> Iterator[Compare]:
    """The comparisons in one statement that make masks, gathers, or branches in unrolled code."""
    if not fixed:
        return
    tests = (
        [(stmt.condition, stmt.condition)]
        if isinstance(stmt, If) and stmt.otherwise is NOTHING
        else []
    )
    parts = [child for child in stmt.children if isinstance(child, Expr)]
    for node in walk(
        *parts, enter=lambda n: isinstance(n, Expr) and not fixed.isdisjoint(n.variables)
    ):
        if isinstance(node, Select | Checked):
            tests.append((node.condition, node if node.dtype == dtypes.INDEX else node.condition))
    for condition, affected in tests:
        if not fixed.isdisjoint(affected.variables):
            yield from (
                c for c in conjuncts(condition) if isinstance(c, Compare) and comparisons(c)
            )


def _for_all(guard: Compare, running: frozenset[Var], inner: Facts, outer: Facts) -> Expr:
    """A condition under which `guard` holds for all values of the `running` variables."""
    if guard.reads or guard.op == "eq":
        return FALSE
    if guard.op == "ne":
        return guard if running.isdisjoint(guard.variables) else FALSE
    # A choice between values, such as the start of a sliding window, is no edge of a tile.
    slack = _slack(guard)
    least = (
        None
        if any(isinstance(a, Select) and a.variables & outer.loops.keys() for a in slack.atoms())
        else lowest(slack, running, inner)
    )
    if least is None:
        return FALSE
    condition = simplify(at_least_zero(least), outer)
    if not all(isinstance(atom, Var) for atom in slack.atoms() if running & atom.variables):
        ranges = [within(var, *ends) for var, ends in inner.loops.items()]
        if not poly.is_possible([*ranges, *outer.conditions, Unary("not", guard)]):
            return TRUE
    return condition


def _slack(guard: Compare) -> Polynomial:
    """What is nonnegative exactly when the inequality holds."""
    return exact(guard.b) - exact(guard.a) - (guard.op == "lt")


def _as_bound(condition: Expr, var: Var, facts: Facts) -> tuple[str, Expr] | None:
    """A condition as the "start" or the "stop" of the values of `var` that satisfy it."""
    if not isinstance(condition, Compare) or condition.op not in ("lt", "le") or condition.reads:
        return None
    if condition.a.dtype != dtypes.INDEX or any(v.kind == "data" for v in condition.variables):
        return None
    factor, rest = _slack(condition).collect(var)
    if not factor.value or any(var in atom.variables for atom in rest.atoms()):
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
            case For(var, _, _, If(condition, then, otherwise)) if otherwise is NOTHING:
                loop, kept = node, []
                for guard in conjuncts(condition):
                    shorter = _shortened(loop, guard)
                    loop, kept = shorter or loop, kept if shorter else [*kept, guard]
                loop = loop.replace(body=If(all_of(*kept), then) if kept else then)
                if loop.kind is LoopKind.VECTOR and loop.start is not ZERO:
                    body = substitute(loop.body, {var: var + loop.start})
                    return For(var, ZERO, simplify(loop.stop - loop.start), body, loop.kind)
                return loop
            case For(_, _, _, For(lane, start, stop, If(condition, _, otherwise), LoopKind.VECTOR)):
                # Skip the vectors in which no lane is active, as at the ends of a skewed loop.
                lanes = Facts().inside(lane, start, stop)
                for guard in comparisons(condition) if otherwise is NOTHING else ():
                    if guard.op in ("lt", "le") and (most := highest(_slack(guard), {lane}, lanes)):
                        node = _shortened(node, at_least_zero(most)) or node
                return node
        return None

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


def _shortened(loop: For, guard: Expr) -> For | None:
    match _as_bound(guard, loop.var, Facts()):
        case (end, bound) if isinstance(bound, Const) or loop.kind not in _FIXED:
            tighter = Binary("max" if end == "start" else "min", getattr(loop, end), bound)
            return loop.replace(**{end: simplify(tighter)})
    return None
