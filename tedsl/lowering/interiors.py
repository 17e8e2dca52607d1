"""Finding the interior of a loop: the tiles in which masks and border rules change nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from tedsl.arith import Facts, simplify
from tedsl.ir import (
    FALSE,
    NOTHING,
    Binary,
    Checked,
    Compare,
    Const,
    Expr,
    For,
    If,
    Let,
    Load,
    Node,
    Reduction,
    Select,
    Stmt,
    Unary,
    all_of,
    conjuncts,
    dtypes,
    rewrite,
    walk,
)
from tedsl.ir.evaluate import fold
from tedsl.ir.traverse import N
from tedsl.lowering.pieces import Interior, TileLoops, interior_of, is_long
from tedsl.lowering.simplify import written_size
from tedsl.lowering.storage import row_major

_LARGE_BODY = 150  # Operations. A second version of more is not worth a constant number of tiles.


def inside_of(root: N, interiors: Mapping[Node, Interior]) -> N:
    """`root` where the conditions of all `interiors` hold."""
    return rewrite(root, lambda node: _resolved(node, interiors))


def _resolved(node: Node, interiors: Mapping[Node, Interior | None]) -> Node:
    """One step of `inside_of`, for a node whose operands have had theirs."""
    match node:
        case Select(Const(truth), a, b):
            return a if truth else b
        case Binary("and" | "or") | Unary("not") if node.dtype == dtypes.BOOL:
            return fold(node)
    found = interiors.get(node)
    return found.inside if found else node


def find_interiors(loop: For, facts: Facts) -> dict[Node, Interior]:
    """What makes masks, gathers or unrolled branches in a loop, and is settled at its own level.

    A key is a node as `inside_of` meets it, with its operands replaced already.
    """
    found: dict[Node, Interior | None] = {}
    guards: dict[Node, Interior | None] = {}
    long, is_large = is_long(loop, facts), written_size(loop.body) > _LARGE_BODY

    def belongs_here(node: Node, tile: TileLoops) -> bool:
        """A node belongs to the innermost plain loop that it depends on."""
        by_window = long and loop.var in node.variables and node.variables & tile.lanes
        if is_large and isinstance(node, Compare) and tile.is_stepped(node):
            return False
        return node.variables.isdisjoint(tile.plain if by_window else tile.plain | tile.short)

    pending: list[tuple[Node, TileLoops]] = [(loop.body, TileLoops(facts, facts))]
    while pending:
        stmt, tile = pending.pop()
        if isinstance(stmt, For):
            tile = tile.inside(stmt)
        elif isinstance(stmt, Let):
            tile = replace(tile, plain=tile.plain | {stmt.var})
        elif isinstance(stmt, Reduction):
            for span in stmt.ranges:
                tile = tile.inside(span)
        pending += [(x, tile) for x in stmt.children if isinstance(x, Stmt)]
        nodes = _varying(stmt, tile)
        pending += [(x, tile) for x in nodes if isinstance(x, Reduction)]
        costly, done = _costly(stmt, nodes, tile), dict[Node, Node]()
        for old in dict.fromkeys([*nodes, *costly]) if costly else ():
            node = old
            if any(child in done for child in old.children):
                node = old.map_children(partial(_done, done))
            if old in costly and isinstance(node, Expr):
                here = belongs_here(node, tile) and not node.reads and _is_index(node)
                interior = interior_of(node, costly[old], tile) if here else None
                interior = interior if interior and interior.condition is not FALSE else None
                if costly[old] and node not in guards:
                    guards[node] = found[node] = interior
                elif costly[old] or node not in guards:
                    found[node] = interior if found.get(node, interior) == interior else None
            if (node := _resolved(node, found)) is not old:
                done[old] = node
    # The work is where the guards hold, so a select's interior elsewhere is of no use.
    busy = facts.given(all_of(*(x.condition for x in guards.values() if x)))
    return {
        node: interior
        for node, interior in found.items()
        if interior and (node in guards or simplify(interior.condition, busy) is not FALSE)
    }


def _done(done: Mapping[Node, Node], node: Node) -> Node:
    return done.get(node, node)


def _is_index(node: Node) -> bool:
    return all(var.kind != "data" for var in node.variables)


def _varying(stmt: Node, tile: TileLoops) -> list[Node]:
    """A statement's expressions that differ within a tile, children first, and its reductions."""

    def varies(node: Node) -> bool:
        return isinstance(node, Expr) and not tile.fixed.isdisjoint(node.variables)

    nodes = list(walk(*stmt.children, enter=varies))
    inner = (child for node in nodes for child in node.children if isinstance(child, Reduction))
    return [*dict.fromkeys(inner), *nodes]


def _costly(stmt: Node, nodes: list[Node], tile: TileLoops) -> dict[Node, bool]:
    """The comparisons and the pieces of indices. True marks a guard, which must hold inside."""
    costly: dict[Node, bool] = {}
    guard = stmt.where if isinstance(stmt, Reduction) else None
    if isinstance(stmt, If) and stmt.otherwise is NOTHING:
        guard = stmt.condition
    guards = [guard] if guard in nodes else []
    divides = _divides_by_lane(nodes, tile)
    for node in nodes:
        match node:
            case Checked(condition) if condition.variables & tile.fixed:
                guards.append(condition)
            case Select(condition) if condition.variables & tile.fixed:
                costly.update(dict.fromkeys(_tests(condition), False))
            case Select(condition) if node.dtype == dtypes.INDEX:
                guards.append(condition)
            case Binary("min" | "max") | Unary("abs") if _is_by_lane(node, tile):
                costly[node] = False
            case _ if divides and _is_division(node, tile):
                costly[node] = False
    parts = (part for guard in guards for part in conjuncts(guard))
    return costly | dict.fromkeys(filter(_is_test, parts), True)


def _is_test(node: Node) -> bool:
    return isinstance(node, Compare) and node.a.dtype == dtypes.INDEX


def _tests(condition: Expr) -> Iterator[Node]:
    logic = walk(condition, enter=lambda x: isinstance(x, Expr) and x.dtype == dtypes.BOOL)
    return filter(_is_test, logic)


def _is_by_lane(node: Expr, tile: TileLoops) -> bool:
    return node.dtype == dtypes.INDEX and not tile.lanes.isdisjoint(node.variables)


def _is_division(node: Node, tile: TileLoops) -> TypeGuard[Binary]:
    return isinstance(node, Binary) and node.op in ("floordiv", "mod") and _is_by_lane(node, tile)


def _divides_by_lane(nodes: list[Node], tile: TileLoops) -> bool:
    """Whether some address needs a division. That of `x[f // n, f % n]` is just `f`."""
    if not any(_is_division(node, tile) for node in nodes):
        return False
    addresses = (row_major(x.indices, x.buffer.shape) for x in nodes if isinstance(x, Load))
    parts = walk(*(simplify(x, tile.facts) for x in addresses))
    return any(_is_division(part, tile) for part in parts)
