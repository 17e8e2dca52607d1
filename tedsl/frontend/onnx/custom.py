"""Nodes that the caller defines, with `operators=`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from tedsl import graph
from tedsl.errors import DTypeError
from tedsl.frontend.onnx.files import subgraphs
from tedsl.frontend.onnx.schemas import attribute_value, full_name
from tedsl.frontend.onnx.values import is_tensor
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import TupleType
from tedsl.graph.ops.op import Op
from tedsl.lang import Tensor

Operators = Mapping[str, Callable[..., Any]]


class CustomOperators:
    """The caller's functions of tensors by name, and the graph operators made of them."""

    def __init__(self, functions: Operators) -> None:
        if not isinstance(functions, Mapping):
            raise DTypeError(f"operators must be a dict, but got {type(functions).__name__}")
        self.functions: dict[str, Callable[..., Any]] = {}
        for name, function in functions.items():
            if not isinstance(name, str) or not callable(function):
                raise DTypeError(
                    f"operators must map names to functions, but has {name!r}: {function!r}"
                )
            plain = function.function if isinstance(function, Op) else function
            self.functions[name.removeprefix("ai.onnx.") if name.count(".") == 2 else name] = plain
        self._made: dict[tuple[Any, ...], Op] = {}

    def convert(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> list[Expr]:
        if subgraphs(node) or not all(x is None or is_tensor(x) for x in inputs):
            raise UnsupportedError(
                "a function in operators= for a node with subgraphs or sequences"
            )
        present = tuple(x is not None for x in inputs)
        # Nodes that are alike share an operator, and so their code.
        key = (full_name(node), present, *(a.SerializeToString() for a in node.attribute))
        if key not in self._made:
            self._made[key] = self._operator(node, present)
        call = self._made[key](*(x for x in inputs if x is not None))
        results: list[Expr] = list(call) if isinstance(graph.type_of(call), TupleType) else [call]
        if any(node.output[len(results) :]):
            raise DTypeError(
                f"it has {len(node.output)} outputs, but its function gives {len(results)}"
            )
        return results

    def _operator(self, node: onnx.NodeProto, present: Sequence[bool]) -> Op:
        function = self.functions[full_name(node)]
        attributes = {a.name: _plain(a) for a in node.attribute}
        try:
            inspect.signature(function).bind(*present, **attributes)
        except TypeError as error:
            raise DTypeError(
                f"its function in operators= must take {len(present)} inputs and the attributes "
                f"{list(attributes)}: {error}"
            ) from None

        def operator(*tensors: Tensor) -> Any:
            rest = iter(tensors)
            return function(*(next(rest) if given else None for given in present), **attributes)

        operator.__name__ = node.op_type
        return graph.register_op(operator)


def _plain(attribute: onnx.AttributeProto) -> Any:
    is_array = attribute.type == attribute.TENSOR
    return onnx.numpy_helper.to_array(attribute.t) if is_array else attribute_value(attribute)
