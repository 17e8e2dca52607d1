"""From a schedule's state to a first program: checks, stages in order, and sizes read from data."""

from collections.abc import Callable, Iterator
from typing import cast

from tedsl.arith import simplify
from tedsl.ir import (
    NOTHING,
    TRUE,
    ZERO,
    Allocate,
    Binary,
    Buffer,
    Check,
    Compare,
    DataSize,
    Expr,
    Failure,
    Let,
    Load,
    Node,
    Program,
    Stmt,
    Var,
    block,
    find,
    new_var,
    walk,
)
from tedsl.ir.traverse import N
from tedsl.lang import Operation
from tedsl.lowering.arguments import bind_sizes
from tedsl.lowering.assemble import Assembly
from tedsl.lowering.bounds import BoundsProver
from tedsl.lowering.inline import inline
from tedsl.schedule.state import State, producer


def make_program(state: State, params: tuple[Buffer | Var, ...], name: str) -> Program:
    """The loops just as the schedule gives them, with a guard wherever one may be needed."""
    outputs = tuple(p for p in params if isinstance(p, Buffer) and producer(p).definition)
    definitions, checks = {}, {}
    for op, stage in state.stages.items():
        prover = BoundsProver(op.name)
        definitions[op] = prover.definition(stage.definition)
        checks[op] = [*op.requirements, *_nonnegative_sizes(op), *prover.checks]
    formulas = {
        write.target.buffer: write
        for op, stage in state.stages.items()
        for write in (definitions[op].writes if stage.inlined else ())
    }
    kept = {
        op: inline(d, formulas) for op, d in definitions.items() if not state.stages[op].inlined
    }
    assembly = Assembly(state, kept, outputs)

    # Each entry is a statement, or a `Let` or `Allocate` whose body is all that follows.
    requirements: dict[Check, None] = {}
    sequence: list[Stmt] = []

    def size_value(size: DataSize) -> Expr:
        prover = BoundsProver("a size")
        value = assembly.in_storage(inline(prover.expr(size.value), formulas))
        for check in prover.checks:
            sequence.append(sizes.resolved(check))
        return value

    sizes = _DataSizes(sequence, size_value)
    for op in state.stages:
        for check in checks[op]:
            if find(DataSize, check):
                sequence.append(sizes.resolved(check))
            else:
                requirements[check] = None
        if (stmt := assembly.root_statement(op)) is not None:
            late = [b for b in op.buffers if b in outputs and find(DataSize, *b.shape)]
            for buffer in (*late, *assembly.root_scratch(stmt)):
                sequence.append(sizes.resolved(Allocate(buffer, buffer.shape, NOTHING)))
            sequence.append(sizes.resolved(stmt))

    body: Stmt = NOTHING
    for stmt in reversed(sequence):
        is_open = isinstance(stmt, Let | Allocate) and stmt.body is NOTHING
        body = stmt.replace(body=body) if is_open else block([stmt, body])
    needed = body.variables.union(*(check.variables for check in requirements))
    bindings = bind_sizes(params, needed)
    params = tuple(sizes.buffer(p) if isinstance(p, Buffer) else p for p in params)
    return Program(
        name, params, tuple(map(sizes.buffer, outputs)), bindings, tuple(requirements), body
    )


def _nonnegative_sizes(op: Operation) -> Iterator[Check]:
    assert op.definition
    sizes = [*op.buffers[0].shape, *(axis.stop for axis in op.definition.axes)]
    for size in dict.fromkeys(sizes):
        if size.variables and (fits := simplify(Compare("le", ZERO, size))) is not TRUE:
            message = (f"{op.name} would have the negative size {size} = ", size)
            yield Check(fits, Failure("ShapeError", message))


class _DataSizes:
    """Gives each size that is read from data a variable, bound just before its first use."""

    def __init__(self, sequence: list[Stmt], value_of: Callable[[DataSize], Expr]) -> None:
        self.sequence, self.value_of = sequence, value_of
        self.variables: dict[Node, Var] = {}
        self.buffers: dict[Buffer, Buffer] = {}

    def buffer(self, buffer: Buffer) -> Buffer:
        """The buffer, or if its shape depends on data, a twin with variables in its shape."""
        if buffer not in self.buffers:
            shape = tuple(map(self.resolved, buffer.shape))
            same = shape == buffer.shape
            self.buffers[buffer] = buffer if same else Buffer(buffer.name, shape, buffer.dtype)
        return self.buffers[buffer]

    def resolved(self, root: N) -> N:
        done: dict[Node, Node] = {}
        for node in walk(root, enter=lambda n: not isinstance(n, DataSize) or self._bind(n)):
            new = (
                node.map_children(lambda x: self.variables.get(x) or done.get(x, x))
                if any(c in done or c in self.variables for c in node.children)
                else node
            )
            if isinstance(new, Load | Allocate) and self.buffer(new.buffer) is not new.buffer:
                new = new.replace(buffer=self.buffer(new.buffer))
            if new is not node:
                done[node] = new
        return cast(N, self.variables.get(root) or done.get(root, root))

    def _bind(self, size: DataSize) -> bool:
        if size not in self.variables:
            value = self.resolved(self.value_of(size))
            self.variables[size] = var = new_var("size", "size")
            self.sequence.append(Let(var, Binary("max", value, ZERO), NOTHING))
        return False
