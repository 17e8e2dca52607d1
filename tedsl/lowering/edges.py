"""Keeping small the code for the edges of tiles, of which a nest may have several versions."""

from tedsl.ir import For, If, LoopKind, Node, Stmt, Store, loads, rewrite, walk
from tedsl.lowering.guards import FIXED
from tedsl.lowering.pieces import is_short


def roll_edges(program: Stmt) -> Stmt:
    """Make serial a long unrolled loop in which each copy would have a guard of its own.

        for i in unrolled(32):          ->      for i in range(32):
            if o * 32 + i < n: ...                  if o * 32 + i < n: ...

    A loop that touches a running sum stays, as only constant indices keep that in registers.
    """
    edges = [x for x in _statements(program) if isinstance(x, For) and _is_long_edge(x)]
    if not edges:
        return program
    stores = (x for x in _statements(program) if isinstance(x, Store))
    sums = {t.buffer for x in stores for t in set(x.targets).intersection(loads(*x.values))}
    rolled = {loop for loop in edges if sums.isdisjoint(x.buffer for x in loads(loop))}

    def rule(node: Node) -> Node | None:
        return node.replace(kind=LoopKind.SERIAL) if node in rolled else None

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


def _statements(root: Stmt) -> list[Node]:
    return list(walk(root, enter=lambda node: isinstance(node, Stmt)))


def _is_long_edge(loop: For) -> bool:
    if loop.kind is not LoopKind.UNROLLED or is_short(loop):
        return False
    inner = _statements(loop)
    fixed = {x.var for x in inner if isinstance(x, For) and x.kind in FIXED}
    return any(isinstance(x, If) and not x.condition.variables <= fixed for x in inner)
