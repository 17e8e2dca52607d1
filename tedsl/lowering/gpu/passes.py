"""The passes that a program for a GPU needs, beside those that every program gets."""

from collections.abc import Iterator

from tedsl.arith import Facts, at_least_zero, lowest, simplify
from tedsl.ir import (
    FALSE,
    Barrier,
    Checked,
    Compare,
    Expr,
    For,
    If,
    Launch,
    LoopKind,
    Node,
    Select,
    Shuffle,
    Stmt,
    all_of,
    conjuncts,
    dtypes,
    rewrite,
    rewrite_reads,
    walk,
)
from tedsl.lowering.gpu.nodes import is_statement, zero
from tedsl.lowering.guards import FIXED, guards_to_bounds, slack
from tedsl.lowering.passes import Pass, flatten
from tedsl.lowering.pieces import is_short
from tedsl.lowering.simplify import simplify_loops, unroll_loops, write_out_short_reductions
from tedsl.lowering.statements import only_if


def _is_collective(node: Node) -> bool:
    is_bound = isinstance(node, For) and node.kind.is_bound
    return is_bound or isinstance(node, Launch | Barrier | Shuffle)


def settle_guards(program: Stmt) -> Stmt:
    """Wherever a thread may go its own way, make guards into bounds, and free full tiles of them.

    for v in vectorized(4):                 if o * 4 + 3 < n:
        if o * 4 + v < n: ...       ->          for v in vectorized(4): ...
                                            else: as before
    """
    return rewrite(program, lambda x: _settled(x) if isinstance(x, Launch) else None, is_statement)


def _settled(program: Stmt) -> Stmt:
    stmts = list(walk(program, enter=is_statement))
    if not any(map(_is_collective, stmts)):
        # A short loop is better left with its constant bounds, which let ptxas unroll it.
        is_long = any(isinstance(x, For) and not is_short(x) for x in stmts)
        return _with_full_tiles(guards_to_bounds(program) if is_long else program)
    return program.map_children(lambda x: _settled(x) if is_statement(x) else x)


def _with_full_tiles(stmt: Stmt) -> Stmt:
    if not isinstance(stmt, For) or stmt.kind not in FIXED:
        return stmt.map_children(lambda x: _with_full_tiles(x) if is_statement(x) else x)
    full = {
        guard: always
        for guard, always in _guards_in_tile(stmt, Facts())
        if always is not FALSE and always.variables <= stmt.variables
    }

    def rule(node: Node) -> Node | None:
        if not isinstance(node, If):
            return None
        return only_if([x for x in conjuncts(node.condition) if x not in full], node.then)

    return If(all_of(*full.values()), rewrite(stmt, rule, is_statement), stmt) if full else stmt


def _guards_in_tile(stmt: Node, facts: Facts) -> Iterator[tuple[Expr, Expr]]:
    """Each inequality among the guards, with a condition under which it holds in every copy."""
    if isinstance(stmt, For) and stmt.kind in FIXED:
        facts = facts.inside(stmt.var, stmt.start, stmt.stop)
    for guard in conjuncts(stmt.condition) if isinstance(stmt, If) else ():
        if (
            isinstance(guard, Compare)
            and guard.op in ("lt", "le")
            and guard.a.dtype == dtypes.INDEX
        ):
            least = None if guard.reads else lowest(slack(guard), facts.loops.keys(), facts)
            if least and least.is_moderate and slack(guard).is_moderate:
                yield guard, simplify(at_least_zero(least))
    for child in filter(is_statement, stmt.children):
        yield from _guards_in_tile(child, facts)


def unroll_vectors(program: Stmt) -> Stmt:
    """A thread has no lanes. LLVM joins the neighbouring accesses of the copies again."""

    def rule(node: Node) -> Node | None:
        is_vector = isinstance(node, For) and node.kind is LoopKind.VECTOR
        return node.replace(kind=LoopKind.UNROLLED) if is_vector else None

    return rewrite(program, rule, is_statement)


def go_on_after_failures(program: Stmt) -> Stmt:
    """A thread that fails must still reach its barriers, so it reports and takes a zero.

    checked(i < n, x[i])        ->      x[i] if i < n else checked(False, 0)
    """

    def check(node: Node) -> Node | None:
        if not isinstance(node, Checked):
            return None
        return Select(node.condition, node.value, Checked(FALSE, node.failure, zero(node.dtype)))

    def launch(node: Node) -> Node | None:
        return rewrite_reads(node, check) if isinstance(node, Launch) else None

    return rewrite(program, launch, is_statement)


READABLE: list[Pass] = [simplify_loops, settle_guards, simplify_loops]
FINAL: list[Pass] = [
    write_out_short_reductions,
    unroll_vectors,
    flatten,
    unroll_loops,
    go_on_after_failures,
]
