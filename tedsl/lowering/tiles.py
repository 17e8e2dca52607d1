"""Separating full tiles, which need no guards, from the edges."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeGuard

from tedsl import poly
from tedsl.arith import Facts, Polynomial, at_least_zero, comparisons, lowest, simplify
from tedsl.ir import (
    FALSE,
    NOTHING,
    ONE,
    TRUE,
    Binary,
    Checked,
    Compare,
    Expr,
    For,
    If,
    Let,
    Load,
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
from tedsl.lowering.guards import FIXED, as_bound, slack
from tedsl.lowering.simplify import simplify_loops

_MOST_EDGES = 2  # An edge of an edge gets no fast version of its own beyond this depth.


@dataclass(frozen=True)
class _Full:
    """Under `condition` a guard equals `inside` for a whole tile. Elsewhere it equals `at_edge`."""

    condition: Expr
    at_edge: Expr
    inside: Expr = TRUE


def split_full_tiles(program: Stmt) -> Stmt:
    """Give the iterations in which every lane passes its guards a body of their own.

        for o in range((n + 7) // 8):           for o in range(n // 8):
            for i in vectorized(8):                 for i in vectorized(8): ...
                if o * 8 + i < n: ...   ->      for o in range(n // 8, (n + 7) // 8):
                                                    for i in vectorized(8):
                                                        if o * 8 + i < n: ...

    The conditions of selects and checks count as guards too, which peels padding off a stencil.
    So do the clamps of an index, which would make a gather of a vector.
    """
    return unwind(_visit(program, Facts(), 0))


def _visit(stmt: Stmt, facts: Facts, edges: int) -> Recursive[Stmt]:
    if isinstance(stmt, For):
        inner = walk(stmt, enter=lambda node: isinstance(node, Stmt))
        plain = any(isinstance(node, For) and node.kind not in FIXED for node in inner)
        return (yield _loop(stmt, facts, edges)) if plain else stmt
    done: dict[Node, Node] = {}
    decides = isinstance(stmt, If) and not stmt.condition.reads and stmt.then is not stmt.otherwise
    for child in stmt.children:
        if isinstance(child, Stmt):
            known = facts
            if decides and isinstance(stmt, If):
                known = facts.given(stmt.condition, child is stmt.then)
            done[child] = yield _visit(child, known, edges)
    return stmt.map_children(lambda child: done.get(child, child))


def _loop(loop: For, facts: Facts, edges: int) -> Recursive[Stmt]:
    inside = facts.inside(loop.var, loop.start, loop.stop)
    found = {} if edges >= _MOST_EDGES or loop.kind in FIXED else _full_tiles(loop, inside)
    by_size = {
        guard: full
        for guard, full in found.items()
        if all(var.kind != "index" for var in full.condition.variables)
    }
    own = {guard: full for guard, full in found.items() if loop.var in full.condition.variables}
    if by_size:
        return (yield _by_size(loop, by_size, facts, edges))
    if own:
        return (yield _by_iteration(loop, own, facts, edges))
    return loop.replace(body=(yield _visit(loop.body, inside, edges)))


def _unguarded(stmt: Stmt, guards: dict[Node, _Full]) -> Stmt:
    return rewrite(stmt, {guard: full.inside for guard, full in guards.items()}.get)


def _by_size(loop: For, guards: dict[Node, _Full], facts: Facts, edges: int) -> Recursive[Stmt]:
    """Two versions of a whole loop, between which the sizes choose."""
    condition = all_of(*dict.fromkeys(full.condition for full in guards.values()))
    known = facts.given(condition)
    fast = simplify_loops(_unguarded(loop, guards), known)
    fast = yield _visit(fast, known, edges)
    return fast if condition is TRUE else If(condition, fast, loop)


def _by_iteration(
    loop: For, guards: dict[Node, _Full], facts: Facts, edges: int
) -> Recursive[Stmt]:
    """Two versions of a loop's body: in two loops if the edge comes last, else under an `if`."""
    conditions = list(dict.fromkeys(full.condition for full in guards.values()))
    fast, slow = _unguarded(loop.body, guards), loop.body
    if len(conditions) == 1:
        slow = rewrite(slow, {guard: full.at_edge for guard, full in guards.items()}.get)

    limits = [as_bound(condition, loop.var, facts) for condition in conditions]
    stops = [limit[1] for limit in limits if limit and limit[0] == "stop"]
    middle = reduce(lambda a, b: Binary("min", a, b), stops, loop.stop)
    middle = simplify(Binary("max", middle, loop.start), facts)
    ends_in_edge = len(stops) == len(limits) and not middle.reads
    if ends_in_edge and loop.kind is LoopKind.SERIAL:
        first = yield _part(loop.replace(stop=middle, body=fast), facts, edges)
        return block(
            [first, (yield _part(loop.replace(start=middle, body=slow), facts, edges + 1))]
        )

    if ends_in_edge and simplify(loop.stop - middle, facts) is ONE:
        slow = substitute(slow, {loop.var: middle})
    condition, inside = all_of(*conditions), facts.inside(loop.var, loop.start, loop.stop)
    known, otherwise = inside.given(condition), inside.given(condition, False)
    fast = yield _visit(simplify_loops(fast, known), known, edges)
    slow = yield _visit(simplify_loops(slow, otherwise), otherwise, edges + 1)
    return loop.replace(body=If(condition, fast, slow))


def _part(loop: For, facts: Facts, edges: int) -> Recursive[Stmt]:
    """Go on within one part of a loop, which simplifying may replace by its body."""
    stmt = simplify_loops(loop, facts)
    if isinstance(stmt, For) and stmt.var is loop.var:
        body = yield _visit(stmt.body, facts.inside(stmt.var, stmt.start, stmt.stop), edges)
        return stmt.replace(body=body)
    return (yield _visit(stmt, facts, edges))


def _full_tiles(loop: For, facts: Facts) -> dict[Node, _Full]:
    """The costly guards in a loop that a condition at the loop's own level can settle."""
    found: dict[Node, _Full | None] = {}
    nothing = frozenset[Var]()
    pending: list[tuple[Node, Facts, frozenset[Var], frozenset[Var]]]
    pending = [(loop.body, facts, nothing, nothing)]
    while pending:
        stmt, known, plain, fixed = pending.pop()
        if isinstance(stmt, For):
            known = known.inside(stmt.var, stmt.start, stmt.stop)
        if isinstance(stmt, For) and stmt.kind in FIXED:
            fixed |= {stmt.var}
        elif isinstance(stmt, For | Let):
            plain |= {stmt.var}
        pending += [(x, known, plain, fixed) for x in stmt.children if isinstance(x, Stmt)]
        for guard in _costly_guards(stmt, fixed):
            # A guard belongs to the innermost plain loop that it depends on.
            here = guard.variables.isdisjoint(plain)
            settle = _when_full if isinstance(guard, Compare) else _when_unclamped
            full = settle(guard, plain | fixed, known, facts) if here else None
            found[guard] = full if found.get(guard, full) == full else None
    return {guard: full for guard, full in found.items() if full and full.condition is not FALSE}


def _costly_guards(stmt: Node, fixed: frozenset[Var]) -> Iterator[Any]:
    """A statement's comparisons and clamps that make masks, gathers, or unrolled branches."""

    def varies(node: Node) -> bool:
        return isinstance(node, Expr) and not fixed.isdisjoint(node.variables)

    tests = [stmt.condition] if isinstance(stmt, If) and stmt.otherwise is NOTHING else []
    tests = list(filter(varies, tests))
    for node in walk(*stmt.children, enter=varies):
        if isinstance(node, Select | Checked):
            if varies(node.condition) or node.dtype == dtypes.INDEX:
                tests.append(node.condition)
        elif isinstance(node, Load):
            yield from (x for x in node.indices[-1:] if _is_clamp(x) and varies(x) and not x.reads)
    for test in tests:
        yield from (
            part for part in conjuncts(test) if isinstance(part, Compare) and comparisons(part)
        )


def _is_clamp(index: Expr) -> TypeGuard[Binary]:
    return isinstance(index, Binary) and index.op in ("min", "max")


def _when_unclamped(
    clamped: Expr, running: frozenset[Var], inner: Facts, outer: Facts
) -> _Full | None:
    """When the limits on an index change nothing, for all values of the `running` variables."""
    index, limits = clamped, []
    while _is_clamp(index):
        limit, rest = sorted((index.a, index.b), key=lambda x: len(running & x.variables))
        limits.append((index.op, limit))
        index = rest
    tests = [Compare("le", *((index, x) if op == "min" else (x, index))) for op, x in limits]
    found = [full for test in tests if (full := _when_full(test, running, inner, outer))]
    if len(found) < len(tests):
        return None
    return _Full(simplify(all_of(*(full.condition for full in found))), clamped, index)


def _when_full(guard: Compare, running: frozenset[Var], inner: Facts, outer: Facts) -> _Full | None:
    """When `guard` holds for all values of the `running` variables."""
    if guard.reads or guard.op == "eq" or any(var.kind == "data" for var in guard.variables):
        return None
    if guard.op == "ne":
        return _Full(guard, FALSE) if running.isdisjoint(guard.variables) else None
    room = slack(guard)
    # A choice between values, such as the start of a sliding window, is no edge of a tile.
    if any(isinstance(a, Select) and a.variables & outer.loops.keys() for a in room.atoms()):
        return None
    least = lowest(room, running, inner)
    if least is None or not least.is_moderate:
        return None
    if not all(isinstance(atom, Var) for atom in room.atoms() if running & atom.variables):
        ranges = [within(var, *ends) for var, ends in inner.loops.items()]
        if not poly.is_possible([*ranges, *outer.conditions, Unary("not", guard)]):
            return _Full(TRUE, guard)
    return _Full(simplify(at_least_zero(least), outer), _at_edge(guard, running, least, inner))


def _at_edge(guard: Compare, running: frozenset[Var], least: Polynomial, facts: Facts) -> Expr:
    """The guard in a tile that is not full. With static sizes, what is left there is a constant.

    o * 8 + i < 21      ->      o * 8 < 21 and i < 5
    """
    room = slack(guard)
    terms = room.terms.items()
    start = Polynomial({m: c for m, c in terms if all(running.isdisjoint(a.variables) for a in m)})
    step, reach = math.gcd(*(c for m, c in start.terms.items() if m)), (start - least).value
    if reach is None or not 0 < reach <= step or not facts.nonnegative(start - room):
        return guard
    return all_of(at_least_zero(start), at_least_zero(room - start + start.constant % step))
