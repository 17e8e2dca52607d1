"""Running a finalized program with an output on the very memory of an input.

That is safe if no element of the input is read after the output's element there has been written.
The proof is about the loops as they are scheduled, and giving up only costs a copy.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from tedsl import ir, poly
from tedsl.arith import Facts, simplify
from tedsl.ir import NOTHING, Buffer, Compare, Expr, For, If, Load, LoopKind, Node, Stmt, Store
from tedsl.lang.definition import accesses, same

_MOST_QUESTIONS = 4000  # Of isl, for one input.


class _UnknownStatementError(Exception):
    """Memory is reached in some way other than by loads and stores."""


@dataclass(frozen=True)
class _Context:
    """Where a statement stands."""

    path: tuple[tuple[Stmt, int], ...] = ()
    """Each statement around it, and which of its parts holds it. Parts run in that order."""
    conditions: tuple[Expr, ...] = ()
    bound: tuple[ir.Var, ...] = ()

    def within(self, stmt: Stmt, part: int, *conditions: Expr) -> "_Context":
        is_binding = isinstance(stmt, For | ir.Let) and part > 0 and stmt.var.kind != "size"
        bound = (*self.bound, stmt.var) if is_binding else self.bound  # type: ignore[attr-defined]
        # What is known about memory would not outlive a store.
        known = (x for each in conditions for x in ir.conjuncts(each) if not x.reads)
        return _Context((*self.path, (stmt, part)), (*self.conditions, *known), bound)


@dataclass(frozen=True)
class _Access:
    context: _Context
    address: tuple[Expr, ...]
    """The flat index, and functions of it that are linear where it is not."""


def in_place(
    program: ir.Program, aliases: Mapping[Buffer, Buffer]
) -> tuple[ir.Program, dict[Buffer, Buffer]]:
    """The program for calls in which each input of `aliases` is its output, with the same shape.

        for i in range(n):                  ->      B[j[0]] = v[0]
            B[i] = A[i]
        B[j[0]] = v[0]

    It holds for the aliases that are returned. Of those onto one output, that is all or none.
    """
    unsafe = {out for source, out in aliases.items() if not _is_safe(program, source, out)}
    safe = {source: out for source, out in aliases.items() if out not in unsafe}

    def rule(node: Node) -> Node | None:
        match node:
            case Load(buffer, indices) if buffer in safe:
                return Load(safe[buffer], indices)
            case Store(targets, values):
                kept = [
                    pair for pair in zip(targets, values, strict=True) if pair[0] is not pair[1]
                ]
                if not kept:
                    return NOTHING
                targets, values = zip(*kept, strict=True)
                return node.replace(targets=targets, values=values)
            case For(body=body) if _is_idle(body):
                return NOTHING
        return None

    return replace(program, body=ir.rewrite(program.body, rule)), safe


def _is_idle(stmt: Stmt) -> bool:
    harmless = ir.Block | If | ir.Let | ir.Prefetch
    return not any(
        isinstance(node, Stmt | ir.Checked) and not isinstance(node, harmless)
        for node in ir.walk(stmt)
    )


def _is_safe(program: ir.Program, source: Buffer, output: Buffer) -> bool:
    if source.dtype != output.dtype or len(source.shape) != len(output.shape):
        return False
    reads: list[_Access] = []
    writes: list[_Access] = []
    # Alternatives, as those of broadcasting are, would cost isl more than they tell it.
    checked = (x for check in program.requirements for x in ir.conjuncts(check.condition))
    required = (x for x in checked if isinstance(x, Compare))
    top = _Context().within(program.body, 0, same(source.shape, output.shape), *required)
    try:
        for load, context, stored in _accesses(program.body, top, (source, output)):
            if load.buffer is source:
                reads.append(_Access(context, _address(load, context)))
            elif stored is not None and stored is not Load(source, load.indices):
                writes.append(_Access(context, _address(load, context)))
    except _UnknownStatementError:
        return False
    questions = (q for write, read in product(writes, reads) for q in _overwritten(write, read))
    return not any(n >= _MOST_QUESTIONS or poly.is_possible(q) for n, q in enumerate(questions))


def _accesses(
    root: Stmt, top: _Context, buffers: tuple[Buffer, ...]
) -> Iterator[tuple[Load, _Context, Expr | None]]:
    """Each access to some buffers, with the value that is stored, if it is a write."""
    pending = [(root, top)]
    while pending:
        stmt, context = pending.pop()
        evaluated = [child for child in stmt.children if not isinstance(child, Stmt)]
        match stmt:
            case Store(targets, values):
                evaluated = [*values, *(index for target in targets for index in target.indices)]
                for target, value in zip(targets, values, strict=True):
                    if target.buffer in buffers:
                        yield target, context.within(stmt, 1), value
            case ir.Block(stmts):
                pending += [(each, context.within(stmt, n)) for n, each in enumerate(stmts)]
            case For(var, start, stop, body):
                pending.append((body, context.within(stmt, 1, ir.within(var, start, stop))))
            case If(condition, then, otherwise):
                pending.append((then, context.within(stmt, 1, condition)))
                pending.append((otherwise, context.within(stmt, 2, ir.Unary("not", condition))))
            case ir.Let(var, value, body):
                pending.append((body, context.within(stmt, 1, Compare("eq", var, value))))
            case ir.Allocate(body=body):
                pending.append((body, context.within(stmt, 1)))
            case ir.Prefetch(element):
                evaluated = list(element.indices)
            case ir.Check():
                pass
            case _:
                raise _UnknownStatementError
        for expr in evaluated:
            for each in accesses(expr, lambda load: load.buffer in buffers):
                inner = context.within(stmt, 0, *each.conditions)
                folds = ir.find(ir.Reduction, expr)
                bound = (*inner.bound, *(var for fold in folds for var in fold.bound))
                yield each.load, replace(inner, bound=bound), None


def _address(load: Load, context: _Context) -> tuple[Expr, ...]:
    """`i * n + j` is not linear, but its quotient and remainder by `n` are."""
    (rest,) = parts = list(load.indices)
    if any(size.variables for size in load.buffer.shape[1:]):
        facts = Facts.of(
            ir.Range(stmt.var, stmt.start, stmt.stop)
            for stmt, part in context.path
            if isinstance(stmt, For) and part and not (stmt.start.reads or stmt.stop.reads)
        )
        for condition in context.conditions:
            facts = facts.given(condition)
        for size in (simplify(size, facts) for size in load.buffer.shape[:0:-1]):
            parts += simplify(rest % size, facts), (rest := simplify(rest // size, facts))
    return tuple(parts)


def _overwritten(write: _Access, read: _Access) -> Iterator[list[Expr]]:
    """For each way in which the read may follow the write, when it is of the same element."""
    primed: dict[ir.Var, Expr] = {
        var: ir.new_var(var.name, var.kind, var.dtype, var.unbounded) for var in read.context.bound
    }
    known = [*write.context.conditions]
    known += [ir.substitute(condition, primed) for condition in read.context.conditions]
    known += [
        Compare("eq", a, ir.substitute(b, primed))
        for a, b in zip(write.address, read.address, strict=False)
        if not (a.reads or b.reads)
    ]
    paths = zip(write.context.path, read.context.path, strict=False)
    for (stmt, written_in), (_, read_in) in paths:
        if written_in != read_in:
            # The branches of an `If` exclude each other.
            if written_in < read_in and not isinstance(stmt, If):
                yield known
            return
        if isinstance(stmt, For):
            in_order = stmt.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
            yield [*known, Compare("lt" if in_order else "ne", stmt.var, primed[stmt.var])]
            known = [*known, Compare("eq", stmt.var, primed[stmt.var])]
