"""Constant folding, by compiling and running the constant part of a graph."""

import math
from itertools import accumulate
from typing import Any

from tedsl import graph
from tedsl.errors import TedslError
from tedsl.graph.backend.access import Indexing, Kind
from tedsl.graph.backend.assemble import assemble
from tedsl.graph.backend.compiling import Options
from tedsl.graph.backend.dataflow import Dataflow
from tedsl.graph.ir.arrays import copied
from tedsl.graph.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Tuple,
    Var,
    adopted,
    as_expr,
    is_op_call,
)
from tedsl.graph.ir.traverse import post_order, rewrite, substitute
from tedsl.graph.ir.types import ANY, TensorType, tensor_types, unpacked
from tedsl.graph.passes.common import GraphPass, operands_of, pattern, projected, with_operands
from tedsl.graph.passes.constants import SMALL_CONSTANT, Constants
from tedsl.graph.passes.fuse import fuse_ops
from tedsl.graph.passes.strided import peeled, viewed
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.lang.nested import map_leaves
from tedsl.runtime.aligned import aligned_empty
from tedsl.runtime.mapped import release
from tedsl.target import Target, parse_target

# A large result with this many times the elements of its operands is a fill or a broadcast:
# cheaper to compute where it is used than to fetch from memory.
_GROWTH = 16
_BATCH_BYTES, _MOST_BATCHES = 16 << 20, 8


@GraphPass
def fold_constants(function: Expr, target: str | Target = "llvm") -> Expr:
    """Replace each value that needs no argument by a constant.

        x * sqrt(const(4.0))        ->      x * const(2.0)
        shape_of(exp(x))            ->      const([2, 3])

    Large fills and broadcasts stay, and so does what only widens a large weight.

    They are computed by a few programs, in which a kernel serves weights of every size. They run
    on this machine, with the arithmetic of `target`. A transpose or change of layout is a copy.
    """
    function = rewrite(function, _without_kernel)
    host = Options(parse_target("llvm", parse_target(target).arithmetic))
    constants, wanted, values = Constants(), {function}, []
    for node in reversed(list(post_order(function))):
        if node not in wanted:
            continue
        computed = not isinstance(node, Constant | Tuple) and node in constants
        if computed and not _expands(node) and not constants.is_decoded(node):
            values.append(node)
        else:
            wanted.update(node.children)
    known: dict[Expr, Expr] = {}
    for batch in _batches(values[::-1]):
        known |= _folded(batch, host)
        for node in post_order(*batch):
            if isinstance(node, Constant):
                release(node.data)
    return substitute(function, known) if known else function


def _batches(values: list[Expr]) -> list[list[Expr]]:
    """Mapped weights are in memory only during their batch. Each batch costs a compilation."""
    seen: set[Expr] = set()
    sizes = []
    for value in values:
        nodes = list(post_order(value, enter=lambda node: node not in seen))
        seen.update(nodes)
        sizes.append(sum(x.data.nbytes for x in nodes if isinstance(x, Constant)))
    most = max(_BATCH_BYTES, sum(sizes) // _MOST_BATCHES + 1)
    batches: dict[int, list[Expr]] = {}
    for value, end in zip(values, accumulate(sizes), strict=True):
        batches.setdefault(end // most, []).append(value)
    return list(batches.values())


def _without_kernel(node: Any) -> Expr | None:
    """The folding that needs no code: a view of a constant, and an operand that is only a shape."""
    if not is_op_call(node):
        return projected(node)
    how, operands = pattern(node), operands_of(node)
    read = {
        operand
        for operand, use in zip(operands, how.uses, strict=True)
        if use is not Indexing.SHAPE
    }

    if how.view and isinstance(source := next(iter(read)), Constant):
        type = tensor_type(node)
        if type.is_static and math.prod(type.shape) == source.data.size:
            return adopted(source.data.reshape(type.shape))

    def shape_alone(operand: Expr) -> Expr:
        type = type_of(operand)
        if operand in read or isinstance(operand, Constant) or not isinstance(type, TensorType):
            return operand
        # A variable with a symbolic size stays, since that may be what tells the size.
        known = not any(size is ANY for size in type.shape) and not isinstance(operand, Var)
        return graph.zeros(type.shape, type.dtype) if known or type.is_static else operand

    unread = any(x not in read and not isinstance(x, Constant) for x in operands)
    return with_operands(node, shape_alone) if unread else None


def _is_static(type: Any) -> bool:
    return isinstance(type, TensorType) and type.is_static


def _expands(node: Expr) -> bool:
    if not isinstance(node, Call) or pattern(node).kind > Kind.MAP:
        return False

    def count(*values: Expr) -> int:
        types = tensor_types(type_of(Tuple(values)))
        return sum(math.prod(type.shape) for type in types if type.is_static)

    read = [x for x, use in zip(operands_of(node), pattern(node).uses, strict=True) if use]
    return count(node) > max(SMALL_CONSTANT, _GROWTH * count(*read))


def _folded(values: list[Expr], host: Options) -> dict[Expr, Expr]:
    """`_evaluated`, with no code for the moves at the end of each value."""
    parts = {value: peeled(value) for value in values}
    sources = dict.fromkeys(source for source, _ in parts.values())
    known = _evaluated([x for x in sources if not isinstance(x, Constant)], host)
    folded: dict[Expr, Expr] = {}
    for value, (source, moves) in parts.items():
        if moves and isinstance(constant := known.get(source, source), Constant):
            folded[value] = adopted(copied(viewed(constant.data, moves)))
        elif source in known:
            folded[value] = known[source]
    return folded


def _evaluated(values: list[Expr], host: Options) -> dict[Expr, Expr]:
    """The constant for each value. One that fails is left to fail if it is ever reached."""
    if not values:
        return {}
    types = [type_of(value) for value in values]
    try:
        flow = Dataflow(fuse_ops(Function([], Tuple(values))), runs_once=True)
        region, out = assemble(flow, host), None
        if all(map(_is_static, tensors := [t for type in types for t in tensor_types(type)])):
            out = [aligned_empty(type.shape, type.dtype) for type in tensors]
        arrays = iter(region(out=out))
    except TedslError:
        half = len(values) // 2
        return _evaluated(values[:half], host) | _evaluated(values[half:], host) if half else {}
    return {
        value: as_expr(map_leaves(lambda _: adopted(next(arrays)), unpacked(type)))
        for value, type in zip(values, types, strict=True)
    }
