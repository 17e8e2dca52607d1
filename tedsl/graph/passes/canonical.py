"""Rewriting operators in terms of plainer ones, which the later passes know more about."""

from tedsl import graph
from tedsl.errors import TedslError
from tedsl.graph.ir.expr import Call, Constant, Expr, Tuple, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.ir.types import TensorType, same_size, unpacked
from tedsl.graph.passes.common import GraphPass, projected
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.ir import dtypes
from topi.shapes import accumulator


@GraphPass
def canonicalize_ops(function: Expr) -> Expr:
    """Write operators in their plainest form. This holds for training too.

    nn.bias_add(x, b, axis)         ->      add(x, expand_dims(b, 1, rank - 1 - axis))
    power(x, 2)                     ->      multiply(x, x)
    reshape(x, const([2, 3]))       ->      reshape(x, (2, 3)), and so for any constant sizes
    """

    def rule(node: Expr) -> Expr | None:
        if is_op_call(node, "nn.bias_add"):
            return _plain_add(node)
        if is_op_call(node, "power"):
            return _square(node)
        return _with_fixed_sizes(node) if is_op_call(node) else None

    return rewrite(function, rule)


def _as(value: Expr, dtype: str) -> Expr:
    return value if tensor_type(value).dtype == dtype else graph.cast(value, dtype)


def _along(vector: Expr, data: TensorType, axis: int) -> Expr:
    """A vector with the axes that make it broadcast along `axis` of the data."""
    trailing = data.ndim - 1 - axis % data.ndim
    return graph.expand_dims(vector, 1, trailing) if trailing else vector


def _lie_along(vectors: list[Expr], data: TensorType, axis: int) -> bool:
    """Whether the sizes surely match. If not, a broadcast would accept a length of 1 as well."""
    return all(same_size(tensor_type(vector).shape[0], data.shape[axis]) for vector in vectors)


def _plain_add(call: Call) -> Expr | None:
    (data, bias), axis = call.args, call.attrs["axis"]
    type = tensor_type(data)
    if not _lie_along([bias], type, axis):
        return None
    return _as(graph.add(data, _along(bias, type, axis)), type.dtype)


def _square(call: Call) -> Expr | None:
    if len(call.args) < 2 or isinstance(base := call.args[0], Constant):
        return None
    power = call.args[1]
    is_two = isinstance(power, Constant) and power.data.size == 1 and power.data.item() == 2
    exact = is_two and getattr(power, "number", 2) == 2 and type_of(base) == type_of(call)
    return graph.multiply(base, base) if exact else None


def _with_fixed_sizes(call: Call) -> Expr | None:
    """The call with constant operands as attributes, so that its shape is known beforehand."""
    if not any(parameter.role == "dynamic" for parameter in call.op.parameters.values()):
        return None
    arguments = call.op.arguments(call.args, call.attrs)
    fixed = {
        name: value.data.tolist()
        for name, value in arguments.items()
        if call.op.parameters[name].role == "dynamic"
        and type(value) is Constant
        and dtypes.is_integer(value.data.dtype.name)
    }
    if not fixed:
        return None
    try:
        result = call.op(**arguments | fixed)
        old, new = (unpacked(type_of(each)) for each in (call, result))
    except TedslError:
        return None  # It fails if it ever runs, but may be in a branch that is not taken.
    return result if isinstance(old, TensorType) and old.dtype == new.dtype else None


@GraphPass
def simplify_inference(function: Expr) -> Expr:
    """Drop what matters only in training.

    nn.batch_norm(x, gamma, beta, mean, var)[0]     ->      (x - mean) * scale + beta
    nn.dropout(x)                                   ->      x
    """

    def rule(node: Expr) -> Expr | None:
        if is_op_call(node, "nn.batch_norm"):
            return _scale_and_shift(node)
        if is_op_call(node, "nn.dropout"):
            return node.args[0]
        if is_op_call(node, "nn.dropout_raw"):
            return Tuple([node.args[0], graph.ones_like(node.args[0])])
        return projected(node)

    return rewrite(function, rule)


def _scale_and_shift(call: Call) -> Expr | None:
    (data, *vectors), attrs = call.args, call.attrs
    type, axis = tensor_type(data), attrs["axis"]
    if not _lie_along(vectors, type, axis):
        return None
    dtype = accumulator(type.dtype)
    gamma, beta, mean, variance = (_as(vector, dtype) for vector in vectors)
    scale = (gamma if attrs["scale"] else 1) / graph.sqrt(variance + attrs["epsilon"])
    # As one product and one sum, an infinite scale or a large mean would give inf - inf.
    result = (_as(data, dtype) - _along(mean, type, axis)) * _along(scale, type, axis)
    result = result + _along(beta, type, axis) if attrs["center"] else result
    return Tuple([_as(result, type.dtype), *vectors[2:]])
