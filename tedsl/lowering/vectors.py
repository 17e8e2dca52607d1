"""Bringing vector and parallel loops into the form that code generation takes."""

from tedsl.ir import (
    Allocate,
    Buffer,
    CallIntrinsic,
    Checked,
    Compare,
    For,
    Load,
    LoopKind,
    Node,
    Reduction,
    Select,
    Stmt,
    Store,
    rewrite,
    rewrite_reads,
    walk,
)
from tedsl.lang.definition import compares_indices


def _is_statement(node: Node) -> bool:
    return isinstance(node, Stmt)


def settle_loop_kinds(program: Stmt) -> Stmt:
    """Of nested vector loops keep the innermost, and of nested parallel loops the outermost.

    A vector loop also becomes serial if it holds a parallel one, an intrinsic, or scratch that
    differs by lane.
    """

    def serial(node: Node) -> Node | None:
        is_parallel = isinstance(node, For) and node.kind is LoopKind.PARALLEL
        return node.replace(kind=LoopKind.SERIAL) if is_parallel else None

    def blocks_lanes(node: Node, loop: For) -> bool:
        if isinstance(node, Allocate):
            return any(not size.variables <= loop.variables for size in node.shape)
        if isinstance(node, For):
            return node.kind in (LoopKind.VECTOR, LoopKind.PARALLEL)
        return isinstance(node, CallIntrinsic)

    def rule(node: Node) -> Node | None:
        match node:
            case For(body=body, kind=LoopKind.PARALLEL):
                return node.replace(body=rewrite(body, serial, _is_statement))
            case For(body=body, kind=LoopKind.VECTOR):
                if any(blocks_lanes(inner, node) for inner in walk(body, enter=_is_statement)):
                    return node.replace(kind=LoopKind.SERIAL)
        return None

    return rewrite(program, rule, _is_statement)


def widen_scratch(program: Stmt) -> Stmt:
    """Move scratch out of vector loops, with a last axis that gives each lane its own.

    for i in vectorized(8):             t = empty((4, 8))
        t = empty((4,))         ->      for i in vectorized(8):
        t[0] = ...                          t[0, i] = ...
    """

    def rule(loop: Node) -> Node | None:
        if not isinstance(loop, For) or loop.kind is not LoopKind.VECTOR:
            return None
        inner = [
            node for node in walk(loop.body, enter=_is_statement) if isinstance(node, Allocate)
        ]
        wide = {
            a.buffer: Buffer(a.buffer.name, (*a.buffer.shape, loop.stop), a.buffer.dtype)
            for a in inner
        }

        def move(node: Node) -> Node | None:
            if isinstance(node, Load) and node.buffer in wide:
                return Load(wide[node.buffer], (*node.indices, loop.var))
            return node.body if isinstance(node, Allocate) else None

        stmt: Stmt = rewrite(loop, move) if wide else loop
        for buffer in wide.values():
            stmt = Allocate(buffer, buffer.shape, stmt)
        return stmt

    return rewrite(program, rule, _is_statement)


def branch_on_broadcasts(program: Stmt) -> Stmt:
    """Choose between two loads, where the sizes choose between two indices: each is one vector.

    A[j if n != 1 else 0]       ->      A[j] if n != 1 else A[0]
    """

    def split(node: Node) -> Node | None:
        match node:
            case Load(buffer, (*rest, Select(Compare() as test, a, b))) if not test.reads:
                if compares_indices(test) and all(var.kind == "size" for var in test.variables):
                    return Select(test, Load(buffer, (*rest, a)), Load(buffer, (*rest, b)))
        return None

    def rule(node: Node) -> Node | None:
        if isinstance(node, Store):
            return node.replace(values=tuple(rewrite_reads(x, split) for x in node.values))
        return None

    return rewrite(program, rule, _is_statement)


def allow_eager_selects(program: Stmt) -> Stmt:
    """Let a select on data evaluate both branches, where neither can fail.

    Only a comparison of int64s can be what keeps an unchecked load in bounds.
    """
    risky: set[Node] = set()

    def rule(node: Node) -> Node | None:
        if isinstance(node, Checked | Reduction) or not risky.isdisjoint(node.children):
            risky.add(node)
        elif isinstance(node, Select) and not compares_indices(node.condition):
            return node.replace(eager=True)
        return None

    return rewrite_reads(program, rule)
