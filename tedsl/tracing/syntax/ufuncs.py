"""NumPy's ufuncs, and their methods `outer`, `reduce`, `accumulate` and `at`."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value
from tedsl.tracing.syntax import products, reductions, subscripts
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    array,
    arrays,
    cast,
    each,
    is_graph_value,
    operands,
    ops,
)
from topi.shapes import normalize_axis, replaced
from topi.signature import Axes

Function = Callable[..., Array]

_SAME_NAMES = """
    add bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp exp2 expm1 floor
    floor_divide greater greater_equal hypot isfinite isinf isnan left_shift less less_equal log
    log10 log1p log2 logical_and logical_not logical_or logical_xor maximum minimum multiply
    negative not_equal power right_shift sign sin sinh sqrt subtract tan tanh trunc
""".split()  # noqa: SIM905
_OTHER_NAMES = {
    "absolute": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "conjugate": "copy",
    "erf": "erf",  # This and the next are SciPy's.
    "expit": "sigmoid",
    "fabs": "abs",
    "fmod": "trunc_mod",
    "invert": "bitwise_not",
    "positive": "copy",
    "remainder": "mod",
    "rint": "round",
}


def _logaddexp(a: Array, b: Array) -> Array:
    # Equal infinities have no difference.
    gap = each.where(each.equal(a, b), 0, each.abs(a - b))
    return each.maximum(a, b) + each.log1p(each.exp(-gap))


def _heaviside(x: Array, at_zero: Array) -> Array:
    return each.where(each.equal(x, 0), at_zero, each.maximum(each.sign(x), 0))


_FORMULAS: dict[str, Function] = {
    "bitwise_count": lambda x: cast(each.popcount(each.abs(x)), "uint8"),
    "cbrt": lambda x: each.copysign(each.abs(x) ** (1 / 3), x),
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "divmod": lambda a, b: (a // b, a % b),  # type: ignore[dict-item, return-value]
    "float_power": each.power,
    "fmax": lambda a, b: each.where((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: each.where((a <= b) | (b != b), a, b),
    "heaviside": _heaviside,
    "ldexp": lambda x, n: x * each.exp2(cast(n, x.dtype)),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "matmul": products.matmul,
    "matvec": lambda a, b: ops.einsum("...ij,...j->...i", a, b),
    "modf": lambda x: (x - each.trunc(x), each.trunc(x)),  # type: ignore[dict-item, return-value]
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "reciprocal": lambda x: cast(1 / x, x.dtype),
    "signbit": lambda x: each.copysign(1, x) < 0,
    "square": lambda x: x * x,
    "vecdot": lambda a, b: ops.einsum("...i,...i->...", a, b),
    "vecmat": lambda a, b: ops.einsum("...i,...ij->...j", a, b),
    # SciPy's.
    "log_expit": lambda x: each.minimum(x, 0) - each.log1p(each.exp(-each.abs(x))),
    "logit": lambda p: each.log(p / (1 - p)),
    "xlogy": lambda x, y: each.where(each.equal(x, 0) & ~each.isnan(y), 0, x * each.log(y)),
}
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(each, name) for name in _SAME_NAMES},
    **{name: getattr(each, ours) for name, ours in _OTHER_NAMES.items()},
    **_FORMULAS,
}
_REDUCTIONS: dict[str, Function] = {
    "add": reductions.sum,
    "logaddexp": lambda x, axis, keepdims: ops.logsumexp(x, axis, keepdims),
    "logical_and": reductions.all,
    "logical_or": reductions.any,
    "maximum": reductions.max,
    "minimum": reductions.min,
    "multiply": reductions.prod,
}
_ACCUMULATIONS: dict[str, Function] = {"add": reductions.cumsum, "multiply": reductions.cumprod}
_COMBINERS = {"add": "add", "maximum": "max", "minimum": "min"}


def _function(ufunc: np.ufunc) -> Function:
    if ufunc.__name__ not in _FUNCTIONS:
        raise DTypeError(
            f"the ufunc {ufunc.__name__} cannot be traced; write it from other functions, or as a "
            "formula with te.compute"
        )
    return _FUNCTIONS[ufunc.__name__]


def call(ufunc: np.ufunc, *inputs: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """`ufunc(*inputs)`."""
    function, given = _function(ufunc), operands(*inputs)
    if ufunc in (np.equal, np.not_equal) and isinstance(inputs[0], np.ndarray) and dtype is None:
        # `array == x` comes here, and may be a search of a list, which needs the operator's truth.
        return given[1] == given[0] if ufunc is np.equal else given[1] != given[0]
    if dtype is not None:
        return function(*(_in_dtype(x, np.dtype(dtype)) for x in given))
    if ufunc.__name__ in _FORMULAS or ufunc.__name__ in ("fabs", "rint"):
        # An operator promotes as NumPy does; a formula starts from the dtypes that NumPy picks.
        kinds = [_kind(x) for x in given]
        try:
            wanted = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
        except TypeError as error:
            raise DTypeError(str(error)) from None
        given = [_in_dtype(x, dtype) for x, dtype in zip(given, wanted, strict=False)]
    return function(*given)


def _kind(x: Array) -> np.dtype | type:
    """The dtype of an operand, or for a weak one Python's type."""
    if isinstance(x, Value) and x.weak:
        return float if dtypes.is_float(x.dtype) else int
    if isinstance(x, bool):
        return np.dtype(bool)
    return type(x) if type(x) in (int, float) else np.dtype(x.dtype)


def _in_dtype(x: Array, dtype: np.dtype) -> Array:
    if isinstance(x, Value):
        return x.astype(dtype)
    return dtype.type(x) if isinstance(x, int | float | np.generic) else cast(x, dtype)


def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    a, b = arrays(a, b)
    return call(ufunc, ops.expand_dims(a, a.ndim, b.ndim), b, dtype=dtype)


def reduce(
    ufunc: np.ufunc, x: ArrayLike, axis: Axes = 0, keepdims: bool = False, **options: object
) -> Array:
    x = array(x)
    if function := _REDUCTIONS.get(ufunc.__name__):
        return function(x, axis, keepdims=keepdims, **options)
    if options or not isinstance(axis, int):
        raise ArgumentError(f"{ufunc.__name__}.reduce takes only keepdims and one axis")
    last = ops.take(accumulate(ufunc, x, axis), -1, axis)
    return ops.expand_dims(last, normalize_axis(axis, x.ndim)) if keepdims else last


def accumulate(
    ufunc: np.ufunc, x: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None
) -> Array:
    x = array(x)
    if function := _ACCUMULATIONS.get(ufunc.__name__):
        return function(x, axis, dtype)
    if is_graph_value(x):
        raise DTypeError(
            f"{ufunc.__name__} cannot run along an axis of a graph value; do it in a function of "
            "tensors, and make that an operator with graph.register_op"
        )
    axis, given = normalize_axis(axis, x.ndim), np.dtype(dtype or x.dtype)
    data = cast(x, ufunc.resolve_dtypes((None, given, None), reduction=True)[-1])

    def element(running: Tensor, *index: Value) -> Value:
        before = running[replaced(index, axis, index[axis] - 1)]
        return te.if_then_else(index[axis] > 0, call(ufunc, before, data[index]), data[index])

    return te.recurrence(x.shape, data.dtype, element, name=ufunc.__name__)


def at(ufunc: np.ufunc, x: Array, key: object, value: ArrayLike) -> None:
    combine = _COMBINERS.get(ufunc.__name__) or _function(ufunc)
    subscripts.setitem(x, key, value, combine)  # type: ignore[arg-type]


METHODS: dict[str, Callable[..., object]] = {
    "__call__": call,
    "outer": outer,
    "reduce": reduce,
    "accumulate": accumulate,
    "at": at,
}
