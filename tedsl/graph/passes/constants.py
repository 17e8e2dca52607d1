"""Which values of a graph are known before it runs, and which of those are better not stored."""

import math

import numpy as np

from tedsl.graph.backend.access import Kind
from tedsl.graph.ir.expr import (
    Call,
    Constant,
    Expr,
    Tuple,
    TupleGetItem,
    is_op_call,
)
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import TensorType, size_variables
from tedsl.graph.passes.common import only_moves, operands_of, pattern, typical_elements, widens
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.ir import dtypes

SMALL_CONSTANT = 4096
"""Up to this many elements, the size of a constant does not matter."""
_DECODING = ("cast", "nn.dequantize", "nn.unpack_bits")
_CHEAP = ("add", "subtract", "multiply", "divide", "concatenate")


def known_value(value: Expr) -> np.ndarray | None:
    """The array of a constant, also under another shape or in a wider dtype."""
    node = value
    while widens(node) or (only_moves(node) and pattern(node).view):
        node = node.args[0]
    if not isinstance(node, Constant):
        return None
    type = tensor_type(value)
    fits = type.is_static and math.prod(type.shape) == node.data.size
    return node.data.reshape(type.shape).astype(type.dtype) if fits else None


class Constants:
    """Tells which values can be worked out before the graph runs."""

    def __init__(self) -> None:
        self._known: dict[Expr, bool] = {}
        self._stored_bytes: dict[Expr, int] = {}

    def __contains__(self, value: Expr) -> bool:
        known = self._known
        for node in post_order(value, enter=lambda node: node not in known):
            computed = is_op_call(node) or isinstance(node, Tuple | TupleGetItem)
            known[node] = isinstance(node, Constant) or (
                computed and all(known[child] for child in node.children) and _is_fixed(node)
            )
            if known[node] and is_op_call(node) and (stored := self._narrow_bytes(node)):
                self._stored_bytes[node] = stored
        return known[value]

    def is_decoded(self, value: Expr) -> bool:
        """Whether it is a large constant in a wider form than the one that is stored.

        Such a value is not folded: it is cheaper to widen where it is used than to fetch.
        """
        return value in self and value in self._stored_bytes

    def _narrow_bytes(self, call: Call) -> int | None:
        source = max(operands_of(call), key=_static_bytes, default=call)
        if (
            source is call
            or not _static_bytes(source)
            or typical_elements(source) <= SMALL_CONSTANT
        ):
            return None
        if source in self._stored_bytes:
            stored = self._stored_bytes[source]
            is_cheap = call.op.name in _DECODING + _CHEAP or pattern(call).kind is Kind.MOVE
        else:
            stored, is_cheap = _static_bytes(source), call.op.name in _DECODING
        return stored if is_cheap and _static_bytes(call) >= 2 * stored else None


def _static_bytes(value: Expr) -> int:
    type = type_of(value)
    if not isinstance(type, TensorType) or not type.is_static:
        return 0
    return math.prod(type.shape) * dtypes.itemsize(type.dtype)


def _is_fixed(node: Expr) -> bool:
    """Whether no attribute has a symbolic size in it."""
    return not isinstance(node, Call) or not size_variables(*node.attrs.values())
