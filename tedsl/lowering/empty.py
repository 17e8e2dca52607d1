"""An array of no elements may still have an axis so long that a loop over it never ends."""

from tedsl.ir import (
    ZERO,
    Allocate,
    Block,
    Checked,
    Compare,
    For,
    If,
    Let,
    Node,
    Prefetch,
    Stmt,
    Store,
    all_of,
    any_of,
    rewrite,
    walk,
)


def skip_empty_nests(program: Stmt) -> Stmt:
    """Run a loop nest that cannot fail only if something that it writes has elements.

    for i in range(n):                      if 0 < n and 0 < m:
        for j in range(m):          ->          for i in range(n):
            B[i * m + j] = ...                      ...
    """

    def is_outside_loops(node: Node) -> bool:
        return isinstance(node, Stmt) and not isinstance(node, For)

    outside = [Block((program,)), *walk(program, enter=is_outside_loops)]
    guarded: dict[Node, Stmt] = {
        x: _guarded(x) for stmt in outside for x in stmt.children if isinstance(x, For)
    }

    def rule(node: Node) -> Node:
        return node.map_children(lambda child: guarded.get(child, child))

    return (
        guarded[program] if isinstance(program, For) else rewrite(program, rule, is_outside_loops)
    )


def _guarded(nest: For) -> Stmt:
    if not nest.variables:
        return nest
    nodes = list(walk(nest.body, enter=lambda node: isinstance(node, Stmt) or node.reads))
    plain = For, If, Block, Store, Allocate, Let, Prefetch
    if any(isinstance(x, Stmt | Checked) and not isinstance(x, plain) for x in nodes):
        return nest
    own = {x.buffer for x in nodes if isinstance(x, Allocate)}
    targets = (target.buffer for x in nodes if isinstance(x, Store) for target in x.targets)
    shapes = [
        [size for size in buffer.shape if size.variables and size.variables <= nest.variables]
        for buffer in dict.fromkeys(targets)
        if buffer not in own
    ]
    if not (shapes and all(shapes) and any(isinstance(x, For) and x.stop.variables for x in nodes)):
        return nest
    tests = (all_of(*(Compare("lt", ZERO, size) for size in shape)) for shape in shapes)
    return If(any_of(*dict.fromkeys(tests)), nest)
