"""Tensors made from numbers and shapes."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, as_value, simplified
from topi.shapes import pick, product, ravel, shape_from
from topi.signature import DType, DynamicSizes, Operand, Size, operator

Limit: TypeAlias = int | float | Value | Tensor


def _scalar(operand: Any, role: str) -> Value:
    if isinstance(operand, Tensor) and operand.ndim:
        raise ShapeError(f"{role} must have rank 0, but has shape {operand.shape}")
    return as_value(operand)


def _filled(fill_value: Any, shape: Sequence[Size], dtype: DType | None, name: str) -> Tensor:
    value = _scalar(fill_value, "fill_value")
    dtype = dtype or value.dtype
    value = te.const(fill_value, dtype) if type(fill_value) is int else value.astype(dtype)
    return te.compute(shape, lambda *index: value, name=name)


@operator
def full(fill_value: Operand, shape: DynamicSizes = (), dtype: DType = "") -> Tensor:
    """A tensor of one value. Unlike in NumPy, the value comes first.

    Without `dtype` it has the value's, which is 32-bit for a Python number. The value may be a
    rank-0 tensor, and the shape an integer vector.

    >>> import tedsl, topi
    >>> tedsl.jit(topi.full)(1.5, (3,))
    array([1.5, 1.5, 1.5], dtype=float32)
    """
    return _filled(fill_value, shape_from(shape, "full"), dtype, "full")


@operator
def full_like(data: Tensor, fill_value: Operand) -> Tensor:
    """A tensor of one value, with the shape and dtype of `data`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.full_like)(np.arange(3), 7.9)
    array([7, 7, 7])
    """
    return _filled(fill_value, data.shape, data.dtype, "full_like")


@operator
def zeros(shape: DynamicSizes, dtype: DType) -> Tensor:
    """A tensor of zeros. The shape may be an integer vector that is known only at run time.

    >>> import tedsl, topi
    >>> tedsl.jit(topi.zeros)((3,), "int32")
    array([0, 0, 0], dtype=int32)
    """
    return _filled(0, shape_from(shape, "zeros"), dtypes.canonical(dtype), "zeros")


@operator
def ones(shape: DynamicSizes, dtype: DType) -> Tensor:
    """A tensor of ones. The shape may be an integer vector that is known only at run time.

    >>> import tedsl, topi
    >>> tedsl.jit(topi.ones)((3,), "float32")
    array([1., 1., 1.], dtype=float32)
    """
    return _filled(1, shape_from(shape, "ones"), dtypes.canonical(dtype), "ones")


@operator
def zeros_like(data: Tensor) -> Tensor:
    """Zeros with the shape and dtype of `data`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.zeros_like)(np.arange(3))
    array([0, 0, 0])
    """
    return _filled(0, data.shape, data.dtype, "zeros_like")


@operator
def ones_like(data: Tensor) -> Tensor:
    """Ones with the shape and dtype of `data`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.ones_like)(np.arange(3))
    array([1, 1, 1])
    """
    return _filled(1, data.shape, data.dtype, "ones_like")


@operator
def from_scalars(entries: Sequence[Operand], shape: Sequence[int], dtype: DType) -> Tensor:
    """A small tensor of these numbers, size expressions and rank-0 tensors, in row-major order.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(lambda x: topi.from_scalars([x.shape[0], -1], [2], "int64"))(np.zeros(5))
    array([ 5, -1])
    """
    if len(entries) != product(shape):
        raise ShapeError(f"got {len(entries)} entries for the shape {shape}")
    values = [_scalar(entry, "an entry") for entry in entries]
    return te.compute(shape, lambda *i: pick(ravel(i, shape), values, str(dtype)), "from_scalars")


@operator
def arange(
    start: Limit, stop: Limit | None = None, step: Limit = 1, dtype: DType | None = None
) -> Tensor:
    """The numbers from `start` up to `stop`, which is left out; from 0 if only one is given.

    Each limit may be a rank-0 tensor. Without `dtype` the result is int64, or float64 if any
    limit is a float.

    >>> import tedsl, topi
    >>> tedsl.jit(topi.arange)(10, 0, -3)
    array([10,  7,  4,  1])
    """
    start, stop = (0, start) if stop is None else (start, stop)
    limits = [_scalar(start, "start"), _scalar(stop, "stop"), _scalar(step, "step")]
    wide = "float64" if any(dtypes.is_float(limit.dtype) for limit in limits) else "int64"
    first, last, stride = (limit.astype(wide) for limit in limits)
    if isinstance(step, int | float) and step == 0:
        raise ArgumentError("step cannot be 0")
    te.require(stride != 0, "arange: step cannot be 0")
    if wide == "int64":
        if not any(limit.weak == "index" for limit in limits):
            span = te.abs(last.astype("float64") - first.astype("float64"))
            te.require(span < 2.0**63, "arange: the limits are too far apart for int64")
        count = (last - first - te.if_then_else(stride > 0, 1, -1)) // stride + 1
    else:
        steps = te.ceil((last - first) / stride)
        te.require(te.abs(steps) < 2.0**62, "arange: the limits must give a finite length")
        count = steps.astype("int64")
    return te.compute(
        (simplified(te.maximum(count, 0)),),
        lambda i: (first + i * stride).astype(dtype or wide),
        name="arange",
    )


def _check_fits(size: Size, dtype: str, name: str) -> None:
    if dtypes.is_float(dtype) or dtype in ("int64", "uint64"):
        return
    te.require(size <= dtypes.limits(dtype)[1], f"{name}: {size} is too large for {dtype}")


@operator
def shape_of(data: Tensor, dtype: DType = "int32") -> Tensor:
    """The shape of `data` at run time, as a vector. A size too large for `dtype` is an error.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.shape_of)(np.zeros((2, 5)))
    array([2, 5], dtype=int32)
    """
    result = dtypes.canonical(dtype)
    for size in data.shape:
        _check_fits(size, result, "shape_of")
    return te.compute((data.ndim,), lambda axis: pick(axis, data.shape, result), name="shape_of")


@operator
def ndarray_size(data: Tensor, dtype: DType = "int32") -> Tensor:
    """The number of elements of `data`, at rank 0. A count too large for `dtype` is an error.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.ndarray_size)(np.zeros((2, 5)))
    array(10, dtype=int32)
    """
    count = product(data.shape)
    _check_fits(count, dtypes.canonical(dtype), "ndarray_size")
    return _filled(count, (), dtype, "ndarray_size")


@operator
def meshgrid(data: Sequence[Tensor], indexing: Literal["ij", "xy"] = "ij") -> tuple[Tensor, ...]:
    """For each vector or rank-0 tensor, its value at every point of the grid that they all span.

    Axis n of the grid follows vector n, as in PyTorch. "xy", NumPy's default, swaps the first two.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(lambda a, b: topi.meshgrid([a, b]))(np.array([1, 2]), np.array([7]))[1].tolist()
    [[7], [7]]
    """
    if not data or any(vector.ndim > 1 for vector in data):
        raise ShapeError(f"it needs vectors, but got the shapes {[x.shape for x in data]}")
    axes = list(range(len(data)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [product(data[n].shape) for n in axes]

    def grid(vector: Tensor, axis: int) -> Tensor:
        return te.compute(shape, lambda *i: vector[i[axis : axis + vector.ndim]], name="meshgrid")

    return tuple(map(grid, data, axes))
