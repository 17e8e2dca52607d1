"""When a test, or one piece of an index, holds throughout a tile.

However a border is spelled, its index is affine in pieces, and its tests are affine. The piece that
counts as the interior is the one that holds in the middle of the loops.
"""

import math
from dataclasses import dataclass, replace

from tedsl import poly
from tedsl.arith import Facts, Polynomial, at_least_zero, exact, highest, lowest, simplify
from tedsl.arith.facts import negated
from tedsl.ir import (
    FALSE,
    TRUE,
    ZERO,
    Binary,
    Compare,
    Const,
    Expr,
    For,
    LoopKind,
    Node,
    Range,
    Select,
    Unary,
    Var,
    all_of,
    rewrite,
    within,
)
from tedsl.ir.evaluate import fold
from tedsl.lowering.guards import FIXED, slack

SHORT_LOOP = 16
"""A serial loop of up to this many iterations, such as a window's, counts as part of a tile."""
LONG_LOOP = 4
"""From this many iterations, a loop has an interior that is worth a loop of its own."""
_LARGE_SIZE = 1024  # Stands for every size, where borders must be small beside the interior.
_BORDER = 32  # An index that leaves its period by no more than this only wraps at the rims.


@dataclass(frozen=True)
class Interior:
    """Under `condition` a node equals `inside` for a whole tile. Elsewhere it equals `at_edge`."""

    condition: Expr
    inside: Expr
    at_edge: Expr


def in_the_middle(expr: Expr, facts: Facts) -> int | None:
    """Its value halfway through every loop, if that depends on indices and sizes alone."""

    def rule(node: Node) -> Node | None:
        match node:
            case Var(kind="size"):
                return Const(_LARGE_SIZE)
            case Var() if node in facts.loops:
                start, stop = facts.loops[node]
                if (key := ("middle", node)) not in facts.memo:
                    facts.memo[key] = in_the_middle((start + stop - 1) // 2, facts)
                return None if facts.memo[key] is None else Const(facts.memo[key])
            case Select(Const(truth), a, b):
                return a if truth else b
        return fold(node) if isinstance(node, Expr) else None

    value = expr if expr.reads else rewrite(expr, rule)
    return value.value if isinstance(value, Const) else None


def is_short(span: For | Range) -> bool:
    count = (exact(span.stop) - exact(span.start)).value
    return count is not None and count <= SHORT_LOOP


def is_long(loop: For, facts: Facts) -> bool:
    return (in_the_middle(loop.stop - loop.start, facts) or 0) >= LONG_LOOP


@dataclass(frozen=True)
class TileLoops:
    """The loops between the one that is being split and some statement inside it."""

    outer: Facts
    facts: Facts
    lanes: frozenset[Var] = frozenset()
    fixed: frozenset[Var] = frozenset()
    """The variables of vector and unrolled loops."""
    short: frozenset[Var] = frozenset()
    plain: frozenset[Var] = frozenset()
    """All others."""

    @property
    def running(self) -> frozenset[Var]:
        return self.fixed | self.short | self.plain

    def is_stepped(self, test: Compare) -> bool:
        """Whether a short loop takes an inequality from one whole tile to the next."""
        if test.op not in ("lt", "le") or self.short.isdisjoint(test.variables):
            return False
        room = slack(test)
        first, last = (bound(room, self.fixed, self.facts) for bound in (lowest, highest))
        reach = (last - first).value if first and last else None
        steps = (room.collect(var)[0].value or 0 for var in self.short & test.variables)
        return reach is not None and all(0 < reach < abs(step) for step in steps)

    def inside(self, span: For | Range) -> "TileLoops":
        kind = span.kind if isinstance(span, For) else LoopKind.SERIAL
        tile = replace(self, facts=self.facts.inside(span.var, span.start, span.stop))
        if kind is LoopKind.VECTOR:
            tile = replace(tile, lanes=self.lanes | {span.var})
        if kind in FIXED:
            return replace(tile, fixed=self.fixed | {span.var})
        if is_short(span):
            return replace(tile, short=self.short | {span.var})
        return replace(tile, plain=self.plain | {span.var})


def interior_of(node: Expr, is_guard: bool, tile: TileLoops) -> Interior | None:
    match node:
        case Compare():
            return _of_test(node, is_guard, tile)
        case Binary("min" | "max" as op, a, b):
            low, high = (b, a) if in_the_middle(Compare("lt", b, a), tile.facts) else (a, b)
            return _of_piece(node, low if op == "min" else high, [Compare("le", low, high)], tile)
        case Unary("abs", a) if in_the_middle(Compare("lt", a, ZERO), tile.facts):
            return _of_piece(node, ZERO - a, [Compare("le", a, ZERO)], tile)
        case Unary("abs", a):
            return _of_piece(node, a, [Compare("le", ZERO, a)], tile)
        case Binary(_, _, period) if tile.running.isdisjoint(period.variables):
            return _of_one_period(node, tile) or _of_any_period(node, tile)
    return None


def _of_piece(node: Expr, piece: Expr, tests: list[Compare], tile: TileLoops) -> Interior | None:
    conditions = [_throughout(test, tile) for test in tests]
    found = [condition for condition in conditions if condition]
    return Interior(all_of(*found), piece, node) if len(found) == len(tests) else None


def _of_one_period(node: Binary, tile: TileLoops) -> Interior | None:
    """A periodic border, where an index passes the ends of its period only by a little.

    (j - 1) % n     ->      j - 1, if 0 <= j - 1 < n
    """
    periods, period = in_the_middle(node.a // node.b, tile.facts) or 0, exact(node.b)
    index = exact(node.a) - period * periods
    first, last = (bound(index, tile.facts.loops.keys(), tile.facts) for bound in (lowest, highest))
    if not first or not last or not index.is_moderate:
        return None
    # The last tile may end a whole vector past the last index.
    overhang = sum(exact(tile.facts.loops[var][1]).value or 0 for var in tile.lanes)
    ends = -first, last - period - overhang
    border = Polynomial.number(_BORDER if period.value is None else period.value // 8)
    if not all(tile.facts.nonnegative(border - end) for end in ends):
        return None
    phase = index.expr()
    tests = [Compare("le", ZERO, phase), Compare("lt", phase, node.b)]
    return _of_piece(node, phase if node.op == "mod" else Const(periods), tests, tile)


def _of_any_period(node: Binary, tile: TileLoops) -> Interior | None:
    """The tiles that lie within one period need one scalar division.

    (o * 8 + i) % n     ->      o * 8 % n + i, if o * 8 % n + 7 < n
    """
    index, period = exact(node.a), exact(node.b)
    first, last = (bound(index, tile.running, tile.facts) for bound in (lowest, highest))
    reach = (last - first).value if first and last and index.is_moderate else None
    if not first or reach is None or (period.value is not None and period.value < 4 * (reach + 1)):
        return None
    phase = first.expr() % node.b
    inside = phase + (index - first).expr() if node.op == "mod" else first.expr() // node.b
    return Interior(simplify(Compare("lt", phase + reach, node.b), tile.outer), inside, node)


def _of_test(test: Compare, is_guard: bool, tile: TileLoops) -> Interior | None:
    if test.op in ("eq", "ne") and tile.running.isdisjoint(test.variables):
        differ = test if test.op == "ne" else negated(test)
        wanted = test.op == "ne" or not is_guard
        truths = (TRUE, FALSE) if test.op == "ne" else (FALSE, TRUE)
        return Interior(differ, *truths) if wanted else None
    if test.op in ("eq", "ne"):
        gap = in_the_middle(test.b - test.a, tile.facts)
        if not gap or (is_guard and test.op == "eq"):
            return None
        apart = Compare("lt", *((test.a, test.b) if gap > 0 else (test.b, test.a)))
        return _of_piece(test, TRUE if test.op == "ne" else FALSE, [apart], tile)
    if not is_guard and in_the_middle(test, tile.facts) is False:
        return _of_piece(test, FALSE, [negated(test)], tile)
    condition = _throughout(test, tile)
    return Interior(condition, TRUE, _at_edge(test, tile)) if condition else None


def _throughout(test: Compare, tile: TileLoops) -> Expr | None:
    """When an inequality holds in a whole tile."""
    room = slack(test)
    # A choice between values, such as the start of a sliding window, is no edge of a tile.
    if any(isinstance(a, Select) and a.variables & tile.outer.loops.keys() for a in room.atoms()):
        return None
    least = lowest(room, tile.running, tile.facts)
    if least is None or not least.is_moderate:
        return None
    if not all(isinstance(atom, Var) for atom in room.atoms() if tile.running & atom.variables):
        ranges = [within(var, *ends) for var, ends in tile.facts.loops.items()]
        if not poly.is_possible([*ranges, *tile.outer.conditions, Unary("not", test)]):
            return TRUE
    return simplify(at_least_zero(least), tile.outer)


def _at_edge(guard: Compare, tile: TileLoops) -> Expr:
    """The guard in a tile that is not full. With static sizes, what is left there is a constant.

    o * 8 + i < 21      ->      o * 8 < 21 and i < 5
    """
    room, running = slack(guard), tile.running
    terms, least = room.terms.items(), lowest(room, running, tile.facts)
    start = Polynomial({m: c for m, c in terms if all(running.isdisjoint(a.variables) for a in m)})
    step = math.gcd(*(c for m, c in start.terms.items() if m))
    reach = (start - least).value if least else None
    if reach is None or not 0 < reach <= step or not tile.facts.nonnegative(start - room):
        return guard
    return all_of(at_least_zero(start), at_least_zero(room - start + start.constant % step))
