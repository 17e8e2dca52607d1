"""Keeping small the code for the edges of tiles, of which a nest may have several versions."""

from tedsl.ir import Buffer, For, If, LoopKind, Node, Stmt, Store, loads, rewrite, walk
from tedsl.lowering.guards import FIXED
from tedsl.lowering.pieces import is_short
from tedsl.lowering.simplify import written_size

_LARGE_STEP = 16  # Operations, beside which the control of a loop costs little.


def roll_edges(program: Stmt) -> Stmt:
    """Make serial the unrolled loops around guards: long ones, and those of a reduction's steps.

        for i in unrolled(32):          ->      for i in range(32):
            if o * 32 + i < n: ...                  if o * 32 + i < n: ...

    A loop that indexes a running sum stays, as only constant indices keep that in registers.
    """
    edges = [x for x in _statements(program) if isinstance(x, For) and _is_edge(x)]
    if not edges:
        return program
    stores = (x for x in _statements(program) if isinstance(x, Store))
    sums = {t.buffer for x in stores for t in set(x.targets).intersection(loads(*x.values))}
    rolled = {loop for loop in edges if _may_roll(loop, sums)}

    def rule(node: Node) -> Node | None:
        return node.replace(kind=LoopKind.SERIAL) if node in rolled else None

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


def _statements(root: Stmt) -> list[Node]:
    return list(walk(root, enter=lambda node: isinstance(node, Stmt)))


def _may_roll(loop: For, sums: set[Buffer]) -> bool:
    if used := [load for load in loads(loop) if load.buffer in sums]:
        guards = (x.condition for x in _statements(loop) if isinstance(x, If))
        is_step = all(loop.var not in x.variables for x in (*used, *guards))
        return is_step and written_size(loop.body) >= _LARGE_STEP
    return not is_short(loop)


def _is_edge(loop: For) -> bool:
    if loop.kind is not LoopKind.UNROLLED:
        return False
    inner = _statements(loop)
    fixed = {x.var for x in inner if isinstance(x, For) and x.kind in FIXED}
    return any(isinstance(x, If) and not x.condition.variables <= fixed for x in inner)
