"""Separating full tiles, which need no guards, from the edges."""

from collections.abc import Mapping
from functools import reduce

from tedsl.arith import Facts, exact, simplify
from tedsl.ir import (
    ONE,
    TRUE,
    ZERO,
    Allocate,
    Binary,
    Block,
    Compare,
    Const,
    Expr,
    For,
    If,
    LoopKind,
    Node,
    Recursive,
    Select,
    Stmt,
    all_of,
    block,
    conjuncts,
    new_var,
    rewrite,
    substitute,
    unwind,
    walk,
)
from tedsl.lowering.guards import FIXED, as_bound
from tedsl.lowering.interiors import find_interiors, inside_of
from tedsl.lowering.pieces import Interior, in_the_middle, is_long, is_short
from tedsl.lowering.simplify import simplify_loops, written_size

_MOST_EDGES = 2  # An edge of an edge gets no fast version of its own beyond this depth.
_SMALL_BODY = 1000  # A body of more operations gets two versions at most, and never a third.
_SMALL_SHARE = 150  # Two versions of a body repeat no more operations than this unchanged.
_MOST_PEELED = 3

Interiors = Mapping[Node, Interior]


def split_full_tiles(program: Stmt) -> Stmt:
    """Give the iterations in which every lane passes its guards a body of their own.

        for o in range((n + 7) // 8):           for o in range(n // 8):
            for i in vectorized(8):                 for i in vectorized(8): ...
                if o * 8 + i < n: ...   ->      for o in range(n // 8, (n + 7) // 8):
                                                    for i in vectorized(8):
                                                        if o * 8 + i < n: ...

    The conditions of selects and checks count as guards too, which peels padding off a stencil.
    So does an index that is clamped, mirrored or periodic, which would make a gather of a vector.
    """
    return unwind(_visit(program, Facts(), 0))


def _plain_loops(stmt: Stmt) -> list[For]:
    inner = walk(stmt, enter=lambda node: isinstance(node, Stmt))
    return [node for node in inner if isinstance(node, For) and node.kind not in FIXED]


def _visit(stmt: Stmt, facts: Facts, edges: int) -> Recursive[Stmt]:
    if isinstance(stmt, For):
        return (yield _loop(stmt, facts, edges)) if _plain_loops(stmt) else stmt
    done: dict[Node, Node] = {}
    decides = isinstance(stmt, If) and not stmt.condition.reads and stmt.then is not stmt.otherwise
    for child in stmt.children:
        if isinstance(child, Stmt):
            known = facts
            if decides and isinstance(stmt, If):
                known = facts.given(stmt.condition, child is stmt.then)
            done[child] = yield _visit(child, known, edges)
    return stmt.map_children(lambda child: done.get(child, child))


def _loop(loop: For, facts: Facts, edges: int, again: bool = False) -> Recursive[Stmt]:
    """With `again`, the loop is what an earlier split has left, and may have another interior."""
    inside = facts.inside(loop.var, loop.start, loop.stop)
    found = {} if edges >= _MOST_EDGES or loop.kind in FIXED else find_interiors(loop, inside)
    if again:
        found = {node: x for node, x in found.items() if in_the_middle(x.condition, inside)}
    own = {node: x for node, x in found.items() if loop.var in x.condition.variables}
    by_size = {
        node: interior
        for node, interior in found.items()
        if all(var.kind != "index" for var in interior.condition.variables)
    }
    # A node that sizes settle may appear only once its operands are those of the interior.
    if by_size and not again and inside_of(loop, by_size) is not inside_of(loop, {}):
        return (yield _by_size(loop, by_size, facts, edges))
    if own:
        own |= {node: x for node, x in by_size.items() if x.condition is TRUE}
        return (yield _by_iteration(loop, own, facts, edges))
    return loop.replace(body=(yield _visit(loop.body, inside, edges)))


def _conditions(interiors: Interiors) -> list[Expr]:
    return conjuncts(all_of(*(interior.condition for interior in interiors.values())))


def _by_size(loop: For, interiors: Interiors, facts: Facts, edges: int) -> Recursive[Stmt]:
    """Two versions of a whole loop, between which the sizes choose."""
    condition = all_of(*_conditions(interiors))
    known = facts.given(condition)
    fast = simplify_loops(inside_of(loop, interiors), known)
    fast = yield _visit(fast, known, edges)
    return fast if condition is TRUE else If(condition, fast, loop)


def _by_iteration(loop: For, interiors: Interiors, facts: Facts, edges: int) -> Recursive[Stmt]:
    """Two versions of a loop's body: in loops of their own if that pays, else under an `if`."""
    conditions = _conditions(interiors)
    fast, slow = inside_of(loop.body, interiors), loop.body
    if len(conditions) == 1:
        failed = {node: x.at_edge for node, x in interiors.items() if x.condition is not TRUE}
        slow = rewrite(slow, failed.get)

    condition, inside = all_of(*conditions), facts.inside(loop.var, loop.start, loop.stop)
    if _shared_size(fast, slow) > _SMALL_SHARE:
        return loop.replace(body=(yield _where_they_differ(condition, fast, slow, inside, edges)))
    if ends := _interior_range(loop, conditions, facts):
        low, high = ends
        middle = loop.replace(start=low, stop=high, body=fast)
        before, after = loop.replace(stop=low, body=slow), loop.replace(start=high, body=slow)
        if loop.kind is LoopKind.SERIAL:
            gathers = any(not isinstance(node, Compare) for node in interiors)
            if parts := (yield _in_parts(before, middle, after, gathers, facts, edges)):
                return parts
        elif low is loop.start and simplify(loop.stop - high, facts) is ONE:
            slow = substitute(slow, {loop.var: high})

    return loop.replace(body=(yield _either(condition, fast, slow, inside, edges)))


def _either(condition: Expr, fast: Stmt, slow: Stmt, facts: Facts, edges: int) -> Recursive[Stmt]:
    known, otherwise = facts.given(condition), facts.given(condition, False)
    fast = yield _visit(simplify_loops(fast, known), known, edges)
    slow = yield _visit(simplify_loops(slow, otherwise), otherwise, edges + 1)
    return If(condition, fast, slow)


def _pairs(fast: Stmt, slow: Stmt) -> list[tuple[Stmt, Stmt]]:
    """The parts of two versions of a block, or of an allocation."""
    if isinstance(fast, Allocate) and isinstance(slow, Allocate) and fast.shape == slow.shape:
        return [(fast.body, slow.body)]
    if isinstance(fast, Block) and isinstance(slow, Block) and len(fast.stmts) == len(slow.stmts):
        return list(zip(fast.stmts, slow.stmts, strict=True))
    return []


def _shared_size(fast: Stmt, slow: Stmt) -> int:
    """How much two versions have in common, such as producers that an edge does not concern."""
    pending, size = [(fast, slow)], 0
    for one, other in pending:
        if one is not other:
            pending += _pairs(one, other)
        elif _plain_loops(one):
            size += written_size(one)
    return size


def _where_they_differ(
    condition: Expr, fast: Stmt, slow: Stmt, facts: Facts, edges: int
) -> Recursive[Stmt]:
    if fast is slow:
        return (yield _visit(slow, facts, edges))
    if not _shared_size(fast, slow):
        return (yield _either(condition, fast, slow, facts, edges))
    parts = []
    for one, other in _pairs(fast, slow):
        parts.append((yield _where_they_differ(condition, one, other, facts, edges)))
    return slow.replace(body=parts[0]) if isinstance(slow, Allocate) else block(parts)


def _interior_range(loop: For, conditions: list[Expr], facts: Facts) -> tuple[Expr, Expr] | None:
    """The start and stop, within the loop's own, of the iterations that meet the conditions."""
    limits = [limit for x in conditions if (limit := as_bound(x, loop.var, facts))]
    if len(limits) < len(conditions) or loop.start.reads or loop.stop.reads:
        return None

    def tightest(op: str, end: str, first: Expr) -> Expr:
        bounds = [bound for which, bound in limits if which == end]
        return simplify(reduce(lambda a, b: Binary(op, a, b), bounds, first), facts)

    low = loop.start
    if any(which == "start" for which, _ in limits):
        low = simplify(Binary("min", tightest("max", "start", low), loop.stop), facts)
    return low, simplify(Binary("max", tightest("min", "stop", loop.stop), low), facts)


def _in_parts(
    before: For, middle: For, after: For, gathers: bool, facts: Facts, edges: int
) -> Recursive[Stmt | None]:
    """The interior as a plain loop between its rims, unless an `if` in one loop is as good."""
    rims = [rim for rim in (before, after) if rim.start is not rim.stop]
    small = written_size(after.body) <= _SMALL_BODY
    innermost = all(map(is_short, _plain_loops(middle.body)))
    # In a rim of one constant iteration, the lanes' indices are constants: a load and a shuffle.
    constant = all(isinstance(end, Const) for rim in rims for end in (rim.start, rim.stop))
    few = constant and sum(map(_count, rims)) <= _MOST_PEELED
    long = is_long(middle, facts)
    peels = few and small and innermost and (gathers or (long and before in rims))
    if before in rims and not peels and not (innermost and long):
        return None

    interior = yield _part(middle, facts, edges)
    if len(rims) == 2 and not peels and not (small and any(is_long(x, facts) for x in rims)):
        return (yield _between_rims(before, interior, after, facts, edges + 1))
    sides: list[list[Stmt]] = [[], []]
    for side, rim in zip(sides, (before, after), strict=True):
        for part in _iterations(rim) if peels else [rim]:
            again = small and innermost and is_long(part, facts)
            side.append((yield _part(part, facts, edges + 1, again)))
    return block([*sides[0], interior, *sides[1]])


def _count(loop: For) -> int:
    return (exact(loop.stop) - exact(loop.start)).constant


def _iterations(loop: For) -> list[For]:
    starts = (loop.start + n for n in range(_count(loop)))
    return [loop.replace(start=start, stop=start + 1) for start in starts]


def _between_rims(
    before: For, interior: Stmt, after: For, facts: Facts, edges: int
) -> Recursive[Stmt]:
    """Both rims with one copy of their body, which is the longer one.

    for rim in range(2):
        for o in range(0 if rim == 0 else high, low if rim == 0 else stop): ...
        if rim == 0:
            for o in range(low, high): ...
    """
    inside = facts.inside(before.var, before.start, after.stop)
    body = yield _visit(simplify_loops(before.body, inside), inside, edges)
    first = Compare("eq", rim := new_var("rim"), ZERO)
    start, stop = Select(first, before.start, after.start), Select(first, before.stop, after.stop)
    both = For(before.var, start, stop, body)
    return For(rim, ZERO, Const(2), block([both, If(first, interior)]))


def _part(loop: For, facts: Facts, edges: int, again: bool = False) -> Recursive[Stmt]:
    """Go on within one part of a loop, which simplifying may replace by its body."""
    stmt = simplify_loops(loop, facts)
    if not isinstance(stmt, For) or stmt.var is not loop.var:
        return (yield _visit(stmt, facts, edges))
    if again:
        return (yield _loop(stmt, facts, edges, again))
    body = yield _visit(stmt.body, facts.inside(stmt.var, stmt.start, stmt.stop), edges)
    return stmt.replace(body=body)
