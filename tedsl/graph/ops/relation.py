"""The type relation of every operator: its function, run on placeholders."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tedsl import ir, lang
from tedsl.graph.errors import TypeCheckError
from tedsl.graph.ir.attrs import attr_key
from tedsl.graph.ir.expr import Call
from tedsl.graph.ir.types import ANY, TensorType, TupleType, Type, size_variables, unpacked
from tedsl.graph.ops.op import Op, with_literals
from tedsl.lang.nested import map_with_paths

_MOST_REMEMBERED = 4096
_MOST_CHOICES = 2


@dataclass(frozen=True, eq=False)
class TracedCall:
    """An operator's function, run on `operands`: placeholders, numbers and tuples of them."""

    operands: list[Any]
    result: Any
    type: Type


_traces: dict[Hashable, TracedCall] = {}


def result_type(call: Call, operands: Sequence[Type]) -> Type:
    """The type of a call to an operator, given those of its operands."""
    return trace_of(call, operands).type


def trace_of(call: Call, operands: Sequence[Type]) -> TracedCall:
    """What a call computes from operands of these types. Calls that are alike share one trace."""
    given = with_literals(call.args, list(map(unpacked, operands)))
    key = (call.op, attr_key(tuple(given)), attr_key(call.attrs))
    if (result := _traces.get(key)) is None:
        if len(_traces) > _MOST_REMEMBERED:
            _traces.clear()
        result = _traces[key] = _relate(call.op, given, call.attrs)
    return result


def _relate(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> TracedCall:
    known = set(size_variables(*operands, *attrs.values()))

    def stand_in(operand: object, name: str) -> Any:
        if not isinstance(operand, Type):
            return operand
        if not isinstance(operand, TensorType):
            raise TypeCheckError(f"an operator takes tensors, but got {operand}")
        shape = [lang.var("?") if size is ANY else size for size in operand.shape]
        return lang.placeholder(shape, operand.dtype, name)

    def type_of_result(result: Any) -> Type:
        if isinstance(result, tuple):
            return TupleType(map(type_of_result, result))
        pairs = zip(result.shape, result.buffer.shape, strict=True)
        return TensorType([s if _within(e, known) else ANY for s, e in pairs], result.dtype)

    names = op.operand_names(len(operands), attrs)
    placeholders = list(map(partial(map_with_paths, stand_in), operands, names))
    result = op.run(placeholders, attrs)
    return TracedCall(placeholders, result, type_of_result(result))


def _within(size: ir.Expr, known: set[ir.Var]) -> bool:
    """Whether a type can state a size. Each broadcast of unequal symbols would make it longer."""
    if ir.find(ir.DataSize, size) or len(ir.find(ir.Select, size)) > _MOST_CHOICES:
        return False
    return size.variables <= known
