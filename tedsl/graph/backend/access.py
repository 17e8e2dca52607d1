"""How a computation reads its inputs, worked out from its indices and never from its name."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tedsl.analysis import Box, Interval, footprint, typical_length, volume
from tedsl.arith import Facts, simplify
from tedsl.graph.backend.memory import elements
from tedsl.ir import (
    ONE,
    ZERO,
    Buffer,
    Compare,
    Const,
    DataSize,
    Expr,
    Load,
    Node,
    Range,
    Reduction,
    Select,
    Var,
    find,
    substitute,
    walk,
)
from tedsl.lang import Tensor, producers_first
from tedsl.lang.definition import Definition

# Padding and ragged last tiles add reads without adding reuse.
_ABOUT_ONCE = 1.5


class Indexing(enum.IntEnum):
    """How the elements of an input are read. Along a chain of stages, the largest counts."""

    SHAPE = 0
    """Not at all."""
    ELEMENTWISE = 1
    """Each by the output element with the same index."""
    INJECTIVE = 2
    """Each about once, from somewhere else: a transpose, a slice, a sum."""
    BROADCAST = 3
    """Each by all output elements along some axes."""
    REUSED = 4
    """Each several times: a stencil, or an operand of a product of matrices."""


class Kind(enum.IntEnum):
    """What sort of loops a computation needs. Of several stages, the largest counts."""

    MOVE = 0
    """It copies one input, with other indices or a constant border."""
    MAP = 1
    """It has arithmetic, but no loop of its own for an element."""
    REDUCTION = 2
    CONTRACTION = 3
    """A reduction that reads an operand many times, such as a matmul, convolution or window."""
    OPAQUE = 4
    """It writes in an order of its own, or its sizes depend on data."""


@dataclass(frozen=True)
class OpPattern:
    """What fusion and layouts need to know about a computation."""

    kind: Kind
    uses: tuple[Indexing, ...]
    rows: frozenset[tuple[int, int]] = frozenset()
    """The typical number and length of the rows of each reduction."""
    view: bool = False
    """Whether the output is the first input's memory under another shape."""
    keeps_rows: bool = False
    """Whether it only permutes the outer axes of its input."""
    pads: bool = False
    """Whether some elements are constants instead of copies, if it only moves."""
    separable: bool = False
    """Whether it has several outputs that share no work."""
    joins: bool = False
    """Whether an output's size is a choice between sizes, as when two unknown ones broadcast."""


def pattern_of(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> OpPattern:
    """Classify the stages between placeholders and outputs."""
    stages = [op for op in producers_first(t.op for t in outputs) if op.definition]
    uses: dict[Buffer, Indexing] = {tensor.buffer: Indexing.ELEMENTWISE for tensor in outputs}
    kind, rows = Kind.MOVE, set()
    for op in reversed(stages):
        assert op.definition
        if op.definition.kind != "compute" or find(DataSize, op.definition, *op.requirements):
            kind = Kind.OPAQUE
        if kind is Kind.OPAQUE:
            uses.update(dict.fromkeys(op.inputs, Indexing.REUSED))
            continue
        own = max(uses.get(buffer, Indexing.SHAPE) for buffer in op.buffers)
        kind = max(kind, Kind.MOVE if all(map(_is_copy, op.definition.values)) else Kind.MAP)
        seen: dict[Buffer, tuple[Expr, ...]] = {}
        for load, ranges in _reads(op.definition):
            use = _use(load, op.definition.axes, ranges)
            if not ranges and seen.setdefault(load.buffer, load.indices) != load.indices:
                use = Indexing.REUSED
            if use is Indexing.REUSED and any(r.var in load.variables for r in ranges):
                kind = Kind.CONTRACTION
            uses[load.buffer] = max(uses.get(load.buffer, Indexing.SHAPE), use, own)
        for reduction in find(Reduction, op.definition):
            kind = max(kind, Kind.REDUCTION)
            rows.add((_volume(op.definition.axes), _volume(reduction.ranges)))

    found = tuple(uses.get(tensor.buffer, Indexing.SHAPE) for tensor in inputs)
    if kind is Kind.MOVE and sum(map(bool, found)) > 1:
        kind = Kind.MAP
    moves = kind is Kind.MOVE and len(outputs) == 1 and found[:1] > (Indexing.SHAPE,)
    definitions = [op.definition for op in stages if op.definition]
    apart = len(outputs) > 1 and len({t.op for t in outputs}) == len(outputs)
    return OpPattern(
        kind,
        found,
        frozenset(rows),
        view=moves and all(map(_is_view, definitions)),
        keeps_rows=moves and all(map(_keeps_rows, definitions)),
        pads=any(isinstance(x, Const) for d in definitions for x in _branches(*d.values)),
        separable=apart and kind <= Kind.MAP,
        joins=not _choices(outputs) <= _choices(inputs),
    )


def _choices(tensors: Sequence[Tensor]) -> set[Select]:
    return set(find(Select, *(size for tensor in tensors for size in tensor.buffer.shape)))


def _reads(definition: Definition) -> Iterator[tuple[Load, tuple[Range, ...]]]:
    """Each load, with the ranges of the reductions around it."""
    pending: list[tuple[Sequence[Node], tuple[Range, ...]]] = [(definition.values, ())]
    for roots, ranges in pending:
        inner: list[Reduction] = []

        def enter(node: Node, inner: list[Reduction] = inner) -> bool:
            if isinstance(node, Reduction):
                inner.append(node)
            return node.reads and not isinstance(node, Reduction)

        yield from ((n, ranges) for n in walk(*roots, enter=enter) if isinstance(n, Load))
        pending += [(reduction.children, ranges + reduction.ranges) for reduction in inner]


def _volume(ranges: Sequence[Range]) -> int:
    return volume(_box(ranges).values())


def _box(ranges: Sequence[Range]) -> Box:
    box: dict[Var, Interval] = {}
    for loop in ranges:
        box[loop.var] = 0, typical_length(loop, box) - 1
    return box


def _long(ranges: Sequence[Range]) -> list[Expr]:
    return [r.var for r in ranges if not (r.start is ZERO and r.stop is ONE)]


def _long_indices(load: Load) -> list[Expr]:
    return [i for i, size in zip(load.indices, load.buffer.shape, strict=True) if size is not ONE]


def _use(load: Load, axes: tuple[Range, ...], ranges: tuple[Range, ...]) -> Indexing:
    loops, indices = _long((*axes, *ranges)), _long_indices(load)
    sizes = [size for size in load.buffer.shape if size is not ONE]
    if indices == loops and sizes == [a.stop for a in axes if a.stop is not ONE]:
        return Indexing.ELEMENTWISE
    if not load.variables.issuperset(loops):
        in_reduction = any(r.var in load.variables for r in ranges)
        return Indexing.REUSED if in_reduction else Indexing.BROADCAST
    if not ranges:
        return Indexing.INJECTIVE
    box = _box((*axes, *ranges))
    once = volume(box.values()) <= _ABOUT_ONCE * volume(footprint(load, box))
    return Indexing.INJECTIVE if once else Indexing.REUSED


def _branches(*values: Expr) -> Iterator[Node]:
    """What the values are, once the conditions on indices alone are decided."""

    def is_choice(node: Node) -> bool:
        return isinstance(node, Select) and not node.condition.reads

    pending, seen = list[Node](values), set[Node]()
    for node in pending:
        if node not in seen:
            seen.add(node)
            if is_choice(node):
                pending += node.children[1:]
            else:
                yield node


def _is_copy(value: Expr) -> bool:
    """Whether a value is an element or a constant, chosen by the indices alone."""
    return all(
        isinstance(x, Const | Load) and not any(child.reads for child in x.children)
        for x in _branches(value)
    )


def _flat(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    position: Expr = ZERO
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def _is_view(definition: Definition) -> bool:
    """Whether every element of a stage is read from its own flat position."""
    (write, *others), facts = definition.writes, Facts()
    if others or not isinstance(write.value, Load):
        return False
    sizes = [elements(side.buffer.shape) for side in (write.value, write.target)]
    if sizes[0] is not sizes[1] and all(isinstance(size, Const) for size in sizes):
        return False
    for axis in definition.axes:
        facts = facts.inside(axis.var, axis.start, axis.stop)
    unit = {axis.var: ZERO for axis in definition.axes if axis.stop is ONE}
    source, target = (
        simplify(substitute(_flat(side.indices, side.buffer.shape), unit), facts)
        for side in (write.value, write.target)
    )
    return simplify(Compare("eq", source, target), facts) is Const(True, "bool")


def _keeps_rows(definition: Definition) -> bool:
    value, loops = definition.values[0], _long(definition.axes)
    if not isinstance(value, Load):
        return False
    indices = _long_indices(value)
    return len(indices) == len(loops) and set(indices) == set(loops) and indices[-1:] == loops[-1:]
