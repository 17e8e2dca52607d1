"""Simplifying statements with what the loops and conditions around them tell."""

import itertools
import math
from functools import cache
from typing import Any

from tedsl.arith import Facts, exact, simplify
from tedsl.errors import ScheduleError
from tedsl.ir import (
    NOTHING,
    TRUE,
    Allocate,
    Block,
    Buffer,
    Check,
    Const,
    Expr,
    For,
    If,
    Launch,
    Let,
    Load,
    LoopKind,
    Node,
    Recursive,
    Reduced,
    Reduction,
    Stmt,
    Unary,
    block,
    rewrite,
    rewrite_reads,
    substitute,
    unwind,
    walk,
)

MOST_COPIES = 16384
_MOST_STEPS, _MOST_WRITTEN_NODES = 16, 800
_LANES_PER_COPY = 8  # LLVM takes a wider vector apart, so it counts as several copies.


def simplify_loops(stmt: Stmt, facts: Facts | None = None) -> Stmt:
    """Simplify each expression, and drop decided branches and loops of no or one iteration.

    for i in range(1):          ->      B[0] = A[0]
        if i < 4:
            B[i] = A[i]
    """
    return unwind(_visit(stmt, facts or Facts(), 0))


def unroll_loops(stmt: Stmt) -> Stmt:
    """`simplify_loops`, also writing out each unrolled loop, whose bounds are constants.

    for i in unrolled(2):       ->      B[0] = A[0]
        B[i] = A[i]                     B[1] = A[1]
    """
    return unwind(_visit(stmt, Facts(), 1))


def write_out_short_reductions(program: Stmt) -> Stmt:
    """Replace a reduction of a few steps by those steps, which unrolled copies can then share.

    sum(x[i, k] for k in range(3))      ->      0 + x[i, 0] + x[i, 1] + x[i, 2]
    """

    @cache
    def results(reduction: Reduction) -> tuple[Expr, ...] | None:
        ends = [(span.start, span.stop) for span in reduction.ranges]
        spans = [range(a.value, b.value) for a, b in ends if type(a) is type(b) is Const]
        if len(spans) < len(ends) or not reduction.operands or reduction.where is not TRUE:
            return None
        steps = math.prod(max(span.stop - span.start, 1) for span in spans)
        if steps > _MOST_STEPS or steps * len(list(walk(reduction))) > _MOST_WRITTEN_NODES:
            return None
        state = reduction.init
        for point in itertools.product(*spans):
            at = {span.var: Const(n) for span, n in zip(reduction.ranges, point, strict=True)}
            items = [substitute(source, at) for source in reduction.sources]
            given = dict(
                zip((*reduction.state, *reduction.operands), (*state, *items), strict=True)
            )
            state = tuple(substitute(step, given) for step in reduction.step)
        return state

    def rule(node: Node) -> Node | None:
        written = results(node.reduction) if isinstance(node, Reduced) else None
        return written[node.index] if written and isinstance(node, Reduced) else None

    return rewrite_reads(program, rule)


def written_size(stmt: Stmt) -> int:
    """About how many operations a statement has once its unrolled loops are written out."""
    sizes: dict[Node, int] = {}
    for node in walk(stmt, enter=lambda node: isinstance(node, Stmt)):
        parts = [child for child in node.children if not isinstance(child, Stmt)]
        size = sum(part.reads for part in walk(*parts, enter=lambda part: part.reads))
        size += sum(sizes.get(child, 0) for child in node.children)
        if isinstance(node, For) and node.kind is LoopKind.UNROLLED:
            size *= (exact(node.stop) - exact(node.start)).value or 1
        sizes[node] = size
    return sizes[stmt]


def _visit(stmt: Any, facts: Facts, copies: int) -> Recursive[Stmt]:
    """`copies` is how often unrolling has multiplied this statement, or 0 to leave those loops."""
    match stmt:
        case Block(stmts):
            parts = []
            for each in stmts:
                parts.append((yield _visit(each, facts, copies)))
            return block(parts)
        case For():
            return (yield _loop(stmt, facts, copies))
        case If(condition, then, otherwise):
            condition = simplify(condition, facts)
            if isinstance(condition, Const):
                return (yield _visit(then if condition.value else otherwise, facts, copies))
            # A fact about memory would not outlive a store in the branch.
            known = [facts if condition.reads else facts.given(condition, x) for x in (True, False)]
            then = yield _visit(then, known[0], copies)
            otherwise = yield _visit(otherwise, known[1], copies)
            if then is NOTHING and not condition.reads:
                negation = simplify(Unary("not", condition))
                return NOTHING if otherwise is NOTHING else If(negation, otherwise)
            return If(condition, then, otherwise)
        case Let(var, value, body):
            return Let(var, simplify(value, facts), (yield _visit(body, facts, copies)))
        case Allocate(buffer, shape, body, scope):
            sizes = tuple(simplify(size, facts) for size in shape)
            return _allocation(buffer, sizes, (yield _visit(body, facts, copies)), scope)
        case Launch(body):
            return Launch((yield _visit(body, facts, copies)))
    stmt = simplify(stmt, facts)
    return NOTHING if isinstance(stmt, Check) and stmt.condition is TRUE else stmt


def _allocation(buffer: Buffer, sizes: tuple[Expr, ...], body: Stmt, scope: str) -> Stmt:
    """The buffer's own shape must follow `sizes` if it names a loop, as that loop may be gone."""
    in_loop = any(var.kind == "index" for size in buffer.shape for var in size.variables)
    if not in_loop or sizes == buffer.shape:
        return Allocate(buffer, sizes, body, scope)
    fitted = Buffer(buffer.name, sizes, buffer.dtype)

    def rule(node: Node) -> Node | None:
        is_access = isinstance(node, Load) and node.buffer is buffer
        return node.replace(buffer=fitted) if is_access else None

    return Allocate(fitted, sizes, rewrite(body, rule), scope)


def _loop(loop: For, facts: Facts, copies: int) -> Recursive[Stmt]:
    start, stop = simplify(loop.start, facts), simplify(loop.stop, facts)
    gap = exact(stop) - exact(start)
    if not start.reads and not stop.reads:
        if facts.nonnegative(-gap):
            return NOTHING
        if gap.value == 1:
            return (yield _visit(loop.body, facts.fixing(loop.var, start), copies))
    if loop.kind is LoopKind.VECTOR:
        copies = _multiplied(copies, max((gap.value or 0) // _LANES_PER_COPY, 1), loop)
    if copies and loop.kind is LoopKind.UNROLLED:
        assert isinstance(start, Const) and isinstance(stop, Const)
        copies = _multiplied(copies, stop.value - start.value, loop)
        parts = []
        for value in range(start.value, stop.value):
            parts.append((yield _visit(loop.body, facts.fixing(loop.var, Const(value)), copies)))
        return block(parts)
    body = yield _visit(loop.body, facts.inside(loop.var, start, stop), copies)
    return NOTHING if body is NOTHING else For(loop.var, start, stop, body, loop.kind)


def _multiplied(copies: int, factor: int, loop: For) -> int:
    if copies * factor > MOST_COPIES:
        raise ScheduleError(
            f"cannot write out the loop {loop.var.name}\n"
            f"  because: with the unrolled loops around it, that makes {copies * factor} copies of "
            f"its body, and the limit is {MOST_COPIES}\n"
            "  hint: unroll fewer or shorter loops"
        )
    return copies * factor
