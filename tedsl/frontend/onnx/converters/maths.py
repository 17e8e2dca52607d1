"""Element-wise operators: arithmetic, comparisons, casts and activations."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

from tedsl import graph
from tedsl.errors import DTypeError
from tedsl.frontend.onnx.files import BITS, dtype_from
from tedsl.frontend.onnx.folding import converted
from tedsl.frontend.onnx.precision import Precision
from tedsl.frontend.onnx.values import cast, dtype_of, rank_of, scalar
from tedsl.graph.ir.expr import Constant, Expr
from tedsl.ir import dtypes

_SAME_MEANING = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Add": "add",
    "And": "logical_and",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Equal": "equal",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Log1p": "log1p",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "nn.relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tan": "tan",
    "Tanh": "tanh",
    "Where": "where",
    "Xor": "logical_xor",
}


def _calling(name: str) -> Callable[..., Expr]:
    return lambda *inputs: graph.get_op(name)(*inputs)


def _cast_to(x: Expr, dtype: str, bits: int | None, precision: Precision) -> Expr:
    wide = precision.wide(x)
    if bits is None:
        # To its own dtype, it still rounds what earlier nodes kept in float32.
        return x if dtype == dtype_of(x) and x not in precision.unrounded else cast(wide, dtype)
    if not dtypes.is_float(dtype_of(x)):
        return precision.noted((cast(x, dtype) << (8 - bits)) >> (8 - bits), bits)
    # It rounds as in ONNX Runtime. Out of range it is undefined, and 0 as in the reference.
    whole = graph.trunc(wide + graph.copysign(0.5, wide))
    low, high = (limit >> (8 - bits) for limit in dtypes.limits(dtype))
    return precision.noted(
        cast(graph.where((whole >= low) & (whole <= high), whole, 0), dtype), bits
    )


def _cast(x: Expr, *, to: int, scope: Any, saturate: int = 1, round_mode: str = "up") -> Expr:
    """The last two attributes concern only 8-bit floats."""
    return _cast_to(x, dtype_from(to), BITS.get(to), scope.precision)


def _cast_like(
    x: Expr, like: Expr, *, scope: Any, saturate: int = 1, round_mode: str = "up"
) -> Expr:
    bits = scope.precision.bits.get(like)
    result = converted(x, dtype_of(like))
    return _cast_to(x, dtype_of(like), bits, scope.precision) if result is None else result


def _bit_cast(x: Expr, *, to: int, scope: Any) -> Expr:
    bits, dtype = BITS.get(to), dtype_from(to)
    if bits != scope.precision.bits.get(x):
        raise DTypeError("its input and its output must have the same number of bits")
    return _cast_to(x, dtype, bits, scope.precision) if bits else graph.reinterpret(x, dtype)


def _div(a: Expr, b: Expr) -> Expr:
    return a / b if dtypes.is_float(dtype_of(a)) else graph.trunc_divide(a, b)


def _mod(a: Expr, b: Expr, *, fmod: Literal[0, 1]) -> Expr:
    return graph.trunc_mod(a, b) if fmod else graph.mod(a, b)


def _pow(x: Expr, y: Expr) -> Expr:
    if isinstance(y, Constant) and y.data.size == 1 and y.data.ndim <= rank_of(x):
        if (exponent := y.data.item()) in (1, 2, 3):
            return reduce(graph.multiply, [x] * int(exponent))
        if exponent == 0.5 and dtypes.is_float(dtype_of(x)):
            # NumPy's power takes the square root, which differs from C's at -inf and -0.
            return graph.where(graph.isinf(x), abs(x), abs(graph.sqrt(x)))
        if dtypes.is_float(dtype_of(x)):
            return graph.power(x, exponent)
    return cast(graph.power(x, y), dtype_of(x))


def _shift(x: Expr, y: Expr, *, direction: Literal["LEFT", "RIGHT"]) -> Expr:
    return x << y if direction == "LEFT" else x >> y


def _is_inf(x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    if detect_negative and detect_positive:
        return graph.isinf(x)
    if detect_negative or detect_positive:
        return graph.equal(x, float("inf" if detect_positive else "-inf"))
    return graph.zeros_like(graph.isinf(x))


def _clip(x: Expr, min: Any = None, max: Any = None) -> Expr:
    """The bounds are inputs from opset 11, and attributes before."""
    for bound, limit in ((min, graph.maximum), (max, graph.minimum)):
        if isinstance(bound, Constant) and bound.data.size == 1:
            bound = bound.data.item()
        if bound is not None:
            x = limit(x, scalar(bound) if isinstance(bound, Expr) else bound)
    return x


def _elu(x: Expr, *, alpha: float) -> Expr:
    return graph.where(x < 0, alpha * graph.expm1(x), x)


def _hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return graph.clip(x * alpha + beta, 0.0, 1.0)


def _softplus(x: Expr) -> Expr:
    return graph.nn.relu(x) + graph.log1p(graph.exp(-abs(x)))


def _gelu(x: Expr, *, approximate: Literal["none", "tanh"]) -> Expr:
    return graph.nn.gelu(x, approximate)


TABLE: dict[str, Callable[..., Any]] = {
    **{theirs: _calling(ours) for theirs, ours in _SAME_MEANING.items()},
    "BitCast": _bit_cast,
    "BitShift": _shift,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Celu": lambda x, alpha: graph.where(x < 0, alpha * graph.expm1(x / alpha), x),
    "Clip": _clip,
    "Div": _div,
    "Elu": _elu,
    "Erf": lambda x: cast(graph.erf(x), dtype_of(x)),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "IsInf": _is_inf,
    "LeakyRelu": lambda x, alpha: graph.nn.leaky_relu(x, alpha),
    "Max": lambda *xs: reduce(graph.maximum, xs),
    "Mean": lambda *xs: reduce(graph.add, xs) / len(xs),
    "Min": lambda *xs: reduce(graph.minimum, xs),
    "Mod": _mod,
    "PRelu": lambda x, slope: graph.where(x < 0, x * slope, x),
    "Pow": _pow,
    "Reciprocal": lambda x: 1 / x,
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha=alpha),
    "Softplus": _softplus,
    "Sum": lambda *xs: reduce(graph.add, xs),
}
