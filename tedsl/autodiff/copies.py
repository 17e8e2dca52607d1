"""Copies of operations, with other loops and other tensors."""

from collections.abc import Callable, Mapping

from tedsl.autodiff.marks import STAND_IN
from tedsl.ir import Buffer, Expr, Load, Node, Range, Var, new_var, rewrite_reads, substitute
from tedsl.ir.traverse import N
from tedsl.lang import Operation, Output
from tedsl.lang.definition import Definition, Fill, Write

Change = Callable[
    [tuple[Range, ...], tuple[Write, ...]], tuple[tuple[Range, ...], tuple[Write, ...]]
]
"""From one loop nest of a definition to that of its copy."""


def _with_own_loops(definition: Definition) -> Definition:
    """The same definition, with loops that no other has."""
    nests = (definition.axes, *(fill.axes for fill in definition.fills))
    fresh: dict[Var, Expr] = {a.var: new_var(a.var.name) for axes in nests for a in axes}
    return substitute(definition, fresh)


def defined(buffer: Output, definition: Definition) -> Output:
    Operation(buffer.name, [buffer], _with_own_loops(definition))
    return buffer


def with_loads(root: N, change: Callable[[Load], Expr | None]) -> N:
    def rule(node: Node) -> Node | None:
        return change(node) if isinstance(node, Load) else None

    return rewrite_reads(root, rule)


def copied(op: Operation, buffers: Mapping[Buffer, Output], change: Change) -> Operation:
    """An operation that defines the `buffers` that stand for its own, by changed loop nests."""
    assert op.definition
    definition, fills = _with_own_loops(op.definition), []
    for fill in definition.fills:
        axes, (write,) = change(fill.axes, (Write(fill.target, fill.value),))
        fills.append(Fill(axes, write.target, write.value))
    axes, writes = change(definition.axes, definition.writes)
    definition = definition.replace(axes=axes, writes=writes, fills=tuple(fills))
    # A stand-in reads the original's inputs.
    attrs = {key: value for key, value in op.attrs.items() if key != STAND_IN}
    return type(op)(op.name, [buffers[b] for b in op.buffers], definition, op.tag, attrs)


def readers_of(sources: set[Buffer], ops: list[Operation]) -> list[Operation]:
    """Those of `ops`, which are in order, that depend on `sources`."""
    reached, found = set(sources), []
    for op in ops:
        if op.definition and not reached.isdisjoint(op.inputs):
            reached.update(op.buffers)
            found.append(op)
    return found
