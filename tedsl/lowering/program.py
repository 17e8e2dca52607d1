"""From a schedule's state to a first program: checks, stages in order, and sizes read from data."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import cast

from tedsl.arith import Facts, simplify
from tedsl.errors import BoundsError
from tedsl.ir import (
    NOTHING,
    TRUE,
    ZERO,
    Allocate,
    Binary,
    Buffer,
    Check,
    Compare,
    Const,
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
    dtypes,
    find,
    new_var,
    walk,
)
from tedsl.ir.traverse import N
from tedsl.lang import Operation
from tedsl.lang.definition import Definition, Write
from tedsl.lang.rounding import fuse_products
from tedsl.lowering.arguments import bind_sizes
from tedsl.lowering.assemble import Assembly
from tedsl.lowering.bounds import BoundsProver
from tedsl.lowering.needed import NeededParts
from tedsl.lowering.overflow import overflow_checks, stage_checks
from tedsl.schedule.fusion import in_run_order
from tedsl.schedule.inline import inline
from tedsl.schedule.state import State, producer


def make_program(
    state: State, params: tuple[Buffer | Var, ...], name: str, assemble: type[Assembly] = Assembly
) -> Program:
    """The loops just as the schedule gives them, with a guard wherever one may be needed."""
    outputs = tuple(p for p in params if isinstance(p, Buffer) and producer(p).definition)
    state = in_run_order(state)
    proved = _within_bounds(state, outputs)
    definitions, checks, formulas = {}, {}, dict[Buffer, Write]()
    for op, stage in state.stages.items():
        definition, bounds_checks = proved[op]
        checks[op] = [*op.requirements, *_nonnegative_sizes(op), *bounds_checks]
        if stage.inlined:
            formulas.update((write.target.buffer, write) for write in definition.writes)
        else:
            definitions[op] = inline(definition, formulas, definition.axes)
    assembly = assemble(state, definitions, outputs)

    top = _TopLevel(lambda value: assembly.in_storage(inline(value, formulas)))
    for op, stage in state.stages.items():
        for check in (*stage_checks(stage, checks[op], assembly.nests.get(op)), *checks[op]):
            top.require(check)
        if (stmt := assembly.root_statement(op)) is not None:
            written = [b for each in state.group(stage) for b in each.op.buffers]
            late = [b for b in written if b in outputs and find(DataSize, *b.shape)]
            for buffer in (*late, *assembly.root_scratch(stmt)):
                top.add(Allocate(buffer, buffer.shape, NOTHING))
            top.add(stmt)

    body, requirements = top.body(), tuple(top.requirements)
    bindings = bind_sizes(params, body.variables.union(*(x.variables for x in requirements)))
    params = tuple(top.buffer(p) if isinstance(p, Buffer) else p for p in params)
    return Program(name, params, tuple(map(top.buffer, outputs)), bindings, requirements, body)


def _within_bounds(
    state: State, outputs: Collection[Buffer]
) -> dict[Operation, tuple[Definition, list[Check]]]:
    """Each definition with its accesses proved or guarded, and its checks of sizes.

    A stage that may go out of bounds is tried again without the margins that nothing reads.
    """

    def proof(op: Operation, definition: Definition) -> tuple[Definition, list[Check]]:
        prover = BoundsProver(op.name)
        return prover.definition(fuse_products(definition)), prover.checks

    needed, proved = NeededParts(state, outputs), {}
    for op, stage in state.stages.items():
        with suppress(BoundsError):
            proved[op] = proof(op, stage.definition)
        if op not in proved or proved[op][1]:
            needed.narrow(op)
    for op, stage in state.stages.items():
        definition = needed.narrowed.get(op, stage.definition)
        if op not in proved or definition is not stage.definition:
            proved[op] = proof(op, definition)
    return proved


def _nonnegative_sizes(op: Operation) -> Iterator[Check]:
    assert op.definition
    sizes = [*op.buffers[0].shape, *(axis.stop for axis in op.definition.axes)]
    for size in dict.fromkeys(sizes):
        if size.variables and (fits := simplify(Compare("le", ZERO, size))) is not TRUE:
            message = (f"{op.name} would have the negative size {size} = ", size)
            yield Check(fits, Failure("ShapeError", message))


class _TopLevel:
    """The outermost statements. A size read from data gets a variable just before its first use."""

    def __init__(self, lowered: Callable[[Expr], Expr]) -> None:
        self.requirements: dict[Check, None] = {}
        self._lowered = lowered
        # Each is a statement, or a `Let` or `Allocate` whose body is to be all that follows.
        self._sequence: list[Stmt] = []
        self._variables: dict[Node, Var] = {}
        self._buffers: dict[Buffer, Buffer] = {}

    def add(self, stmt: Stmt) -> None:
        stmt = self._resolved(stmt)
        self._sequence.append(stmt)

    def require(self, check: Check) -> None:
        """Check before the call if that is possible, and otherwise here."""
        if find(DataSize, check):
            self.add(check)
        else:
            self.requirements[check] = None

    def body(self) -> Stmt:
        body: Stmt = NOTHING
        for stmt in reversed(self._sequence):
            is_open = isinstance(stmt, Let | Allocate) and stmt.body is NOTHING
            body = stmt.replace(body=body) if is_open else block([stmt, body])
        return body

    def buffer(self, buffer: Buffer) -> Buffer:
        """The buffer, or if its shape depends on data, a twin with variables in its shape."""
        if buffer not in self._buffers:
            shape = tuple(map(self._resolved, buffer.shape))
            same = shape == buffer.shape
            self._buffers[buffer] = buffer if same else Buffer(buffer.name, shape, buffer.dtype)
        return self._buffers[buffer]

    def _resolved(self, root: N) -> N:
        done: dict[Node, Node] = {}
        for old in walk(root, enter=self._enters):
            new = old
            if any(child in done or child in self._variables for child in old.children):
                new = old.map_children(lambda x: self._variables.get(x) or done.get(x, x))
            if isinstance(new, Load | Allocate) and self.buffer(new.buffer) is not new.buffer:
                new = new.replace(buffer=self.buffer(new.buffer))
            if new is not old:
                done[old] = new
        return cast(N, self._variables.get(root) or done.get(root, root))

    def _enters(self, node: Node) -> bool:
        """Whether to look inside a node. A size is bound instead, if it is new."""
        if isinstance(node, DataSize) and node not in self._variables:
            prover = BoundsProver("a size")
            value = self._lowered(prover.expr(node.value))
            for check in (*overflow_checks([node.value], Facts(), "a size"), *prover.checks):
                self.add(check)
            var = new_var("size", "size")
            self.add(Let(var, Binary("max", value, ZERO), NOTHING))
            message = ("a size that is read from data must be below 2**48, but is ", var)
            fits = Compare("lt", var, Const(dtypes.SIZE_LIMIT))
            self.add(Check(fits, Failure("ShapeError", message)))
            self._variables[node] = var
        return not isinstance(node, DataSize)
