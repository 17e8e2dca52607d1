"""From a nest with bound loops anywhere in it to the program of one thread.

    for i in threadIdx.x(8):                    for i in threadIdx.x(32):
        if i < n:                                   part[i] = x[i]
            part = empty((32,))         ->          barrier()
            for j in threadIdx.x(32):               if i < 8 and i < n:
                part[j] = x[j]                          y[i] = part[i] + part[i + 24]
            y[i] = part[i] + part[i + 24]

Every thread must reach every barrier, so a condition that differs among threads moves inwards.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import groupby

from tedsl.arith import Facts, exact, highest, simplify
from tedsl.ir import (
    ONE,
    ZERO,
    Allocate,
    Barrier,
    Binary,
    Block,
    Buffer,
    Compare,
    Const,
    Expr,
    For,
    If,
    Launch,
    Let,
    Load,
    LoopKind,
    Node,
    Select,
    Stmt,
    Store,
    Var,
    all_of,
    block,
    conjuncts,
    loads,
    new_var,
    rewrite,
    substitute,
    walk,
)
from tedsl.lowering.gpu.nodes import Cooperative, is_statement, zero
from tedsl.lowering.gpu.races import Races
from tedsl.lowering.gpu.warps import all_reduce
from tedsl.lowering.reductions import AllReduce
from tedsl.lowering.statements import only_if
from tedsl.schedule.binding import check_counts
from tedsl.schedule.state import RefusalError
from tedsl.target.cuda import MOST_ALONG


def as_launch(body: Stmt, shared: Collection[Buffer], owned: Collection[Buffer]) -> Launch:
    """`shared` has the storage of cooperative stages, and `owned` that of computes."""
    loops: dict[LoopKind, list[tuple[Var, Expr]]] = {kind: [] for kind in MOST_ALONG}
    sizes: dict[Buffer, Buffer] = {}
    for stmt, facts in _with_facts(body, Facts()):
        if isinstance(stmt, For) and stmt.kind.is_bound:
            what = f"the extent of the loop {stmt.var.name}"
            loops[stmt.kind].append((stmt.var, _at_most(stmt.stop, facts, body, what)))
        elif isinstance(stmt, Allocate):
            what, buffer = f"the size of {stmt.buffer.name}", stmt.buffer
            shape = tuple(_at_most(size, facts, body, what) for size in stmt.shape)
            sizes[buffer] = Buffer(buffer.name, shape, buffer.dtype)
    extents = {kind: _largest([ONE, *(x for _, x in found)]) for kind, found in loops.items()}
    extents = {kind: extent for kind, extent in extents.items() if extent is not ONE}
    check_counts({kind: x.value for kind, x in extents.items() if isinstance(x, Const)})

    private = sizes.keys() - shared
    races = Races(body, extents, private, owned)
    races.refuse_between_blocks(shared)
    axes = {kind: new_var(loops[kind][0][0].name) for kind in extents}
    thread = _Thread(axes, extents, private, [x for x in sizes if x in shared])
    stmt = thread.program(races.with_barriers, (), (), False)
    for kind in reversed(MOST_ALONG):
        for buffer in reversed(thread.shared) if kind is LoopKind.BLOCK_X else ():
            stmt = Allocate(buffer, buffer.shape, stmt, "shared")
        if kind in axes:
            stmt = For(axes[kind], ZERO, extents[kind], stmt, kind)

    def resized(node: Node) -> Node | None:
        if not isinstance(node, Load | Allocate) or node.buffer not in sizes:
            return None
        node = node.replace(buffer=sizes[node.buffer])
        return node.replace(shape=node.buffer.shape) if isinstance(node, Allocate) else node

    return Launch(rewrite(stmt, resized))


def _largest(sizes: Sequence[Expr]) -> Expr:
    return simplify(reduce(lambda a, b: Binary("max", a, b), sizes))


def _with_facts(stmt: Node, facts: Facts) -> Iterator[tuple[Node, Facts]]:
    yield stmt, facts
    if isinstance(stmt, For):
        facts = facts.inside(stmt.var, stmt.start, stmt.stop)
    for child in filter(is_statement, stmt.children):
        yield from _with_facts(child, facts)


def _at_most(size: Expr, facts: Facts, launch: Stmt, what: str) -> Expr:
    """A bound on a size that holds throughout a launch."""
    inner = size.variables.union(facts.loops, *(x[1].variables for x in facts.loops.values()))
    if (bound := highest(exact(size), inner - launch.variables, facts)) is None:
        raise RefusalError(
            f"{what}, {size}, is not known before the kernel is launched",
            "split the loop that it comes from by a constant factor",
        )
    return simplify(bound.expr())


def needs_all_threads(stmt: Stmt) -> bool:
    found = walk(stmt, enter=is_statement)
    return any(isinstance(node, Barrier | Cooperative | AllReduce) for node in found)


class _Thread:
    def __init__(
        self,
        axes: dict[LoopKind, Var],
        extents: dict[LoopKind, Expr],
        private: Collection[Buffer],
        shared: list[Buffer],
    ) -> None:
        self._axes, self._extents, self._private, self.shared = axes, extents, private, shared
        self._varying = {var for kind, var in axes.items() if kind.is_thread}

    def program(
        self, stmt: Stmt, guards: Sequence[Expr], bound: Sequence[LoopKind], repeats: bool
    ) -> Stmt:
        """`stmt` for the threads in which `guards` hold, inside loops over the `bound` axes."""
        if guards and not needs_all_threads(stmt):
            return only_if(guards, self.program(stmt, (), bound, repeats))
        match stmt:
            case Block(stmts):
                parts: list[Stmt] = []
                for is_collective, run in groupby(stmts, needs_all_threads):
                    own = guards if is_collective else ()
                    done = block([self.program(each, own, bound, repeats) for each in run])
                    parts.append(done if is_collective else only_if(guards, done))
                return block(parts)
            case Cooperative(body):
                return self.program(body, (), [x for x in bound if x.is_block], repeats)
            case AllReduce():
                threads = {x: (v, self._extents[x]) for x, v in self._axes.items() if x.is_thread}
                return all_reduce(stmt, all_of(*guards), threads, self.shared, repeats)
            case For(var, _, stop, body, kind) if kind.is_bound:
                index = self._axes.get(kind, ZERO)
                guarded = If(Compare("lt", index, stop), substitute(body, {var: index}))
                return self.program(guarded, guards, [*bound, kind], repeats)
            case For(var, start, stop, body, kind):
                if needs_all_threads(body) and (self._varies(start) or self._varies(stop)):
                    raise RefusalError(
                        f"threads must wait for each other inside the loop {var.name}, which may "
                        f"not run equally often in each: its extent is {stop}",
                        f"move the loops over threads outside {var.name}",
                    )
                kind = LoopKind.SERIAL if kind is LoopKind.PARALLEL else kind
                repeats = repeats or stop is not ONE
                return For(var, start, stop, self.program(body, guards, bound, repeats), kind)
            case If(condition, then) if not needs_all_threads(then):
                return If(condition, self.program(then, (), bound, repeats))
            case If(condition, then) if condition.reads:
                holds = new_var("holds", "data", "bool")
                return self.program(Let(holds, condition, If(holds, then)), guards, bound, repeats)
            case If(condition, then):
                varying = [part for part in conjuncts(condition) if self._varies(part)]
                uniform = [part for part in conjuncts(condition) if part not in varying]
                return only_if(uniform, self.program(then, [*guards, *varying], bound, repeats))
            case Let(var, value, body):
                if guards:
                    value = Select(all_of(*guards), value, zero(var.dtype))
                if self._varies(value) or var.kind == "data":
                    self._varying.add(var)
                return Let(var, value, self.program(body, guards, bound, repeats))
            case Allocate(buffer, _, body):
                body = self.program(body, guards, bound, repeats)
                return stmt.replace(body=body) if buffer in self._private else body
            case Store(targets) if (buffer := targets[0].buffer) not in self._private:
                # All who differ only along an axis with no loop would write the same element.
                idle = [x for x in self._axes if x not in bound]
                idle = [x for x in idle if x.is_thread or buffer not in self.shared]
                return only_if([Compare("eq", self._axes[x], ZERO) for x in idle], stmt)
        return stmt

    def _varies(self, value: Expr) -> bool:
        is_own = any(load.buffer in self._private for load in loads(value))
        return is_own or not value.variables.isdisjoint(self._varying)
