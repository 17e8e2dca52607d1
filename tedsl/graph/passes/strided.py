"""Moves that are only other strides. To fold one takes a copy, and no compilation."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tedsl.arith import Facts, simplify
from tedsl.arith.polynomial import polynomial
from tedsl.graph.backend.access import Kind
from tedsl.graph.ir.expr import Call, Expr, is_op_call
from tedsl.graph.ir.types import TensorType
from tedsl.graph.ops.relation import TracedCall
from tedsl.graph.passes.common import pattern, traced
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.ir import Load


def peeled(value: Expr) -> tuple[Expr, list[Call]]:
    """What a value is a strided view of, and the calls that lead from there to it."""
    moves: list[Call] = []
    while is_op_call(value) and _is_strided(value):
        moves.insert(0, value)
        value = value.args[0]
    return value, moves


def viewed(array: np.ndarray, moves: list[Call]) -> np.ndarray:
    """The result of the calls, on the array's own memory where that can be."""
    for call in moves:
        shape = tensor_type(call).shape
        if (matrix := _index_matrix(traced(call))) is None:
            array = array.reshape(shape)
        else:
            corner = array[tuple(slice(start, None) for start in matrix[:, -1])]
            array = as_strided(corner, shape, np.array(array.strides, int) @ matrix[:, :-1])
    return array


def _is_strided(call: Call) -> bool:
    types = [type_of(x) for x in (call, *call.args)]
    sizes = [math.prod(x.shape) for x in types if isinstance(x, TensorType) and x.is_static]
    if len(types) != 2 or len(sizes) != 2 or not all(sizes) or pattern(call).kind is not Kind.MOVE:
        return False
    return (pattern(call).view and sizes[0] == sizes[1]) or _index_matrix(traced(call)) is not None


@lru_cache(maxsize=256)
def _index_matrix(trace: TracedCall) -> np.ndarray | None:
    """What takes an index of the result, followed by a 1, to the operand's index in bounds."""
    op, (operand,) = trace.result.op, trace.operands
    if not op.definition or op.requirements:
        return None
    axes = op.definition.axes
    load = simplify(op.definition.values[0], Facts.of(axes))
    if not isinstance(load, Load) or load.buffer is not getattr(operand, "buffer", None):
        return None
    columns = [*((axis.var,) for axis in axes), ()]
    rows = [polynomial(index).terms for index in load.indices]
    if not all(set(row) <= set(columns) for row in rows):
        return None
    matrix = np.array([[row.get(x, 0) for x in columns] for row in rows], int).reshape(
        -1, len(columns)
    )
    reach = matrix[:, :-1] * (np.array(trace.result.shape, int) - 1)
    low, high = (matrix[:, -1] + pick(reach, 0).sum(1) for pick in (np.minimum, np.maximum))
    return matrix if (low >= 0).all() and (high < operand.shape).all() else None
