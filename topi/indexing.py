"""Operators that read or write at positions that another tensor holds."""

from typing import Any, Literal

from tedsl import te
from tedsl.errors import DTypeError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, broadcast_index, broadcast_shapes
from topi.reshaping import along
from topi.shapes import accumulator, check_integer, check_rank, narrowed, normalize_axis, replaced
from topi.signature import Operand, operator


def from_either_end(position: Value, size: Any) -> Any:
    """Count a negative position from the end. One out of range is kept, for the error to show."""
    if position.dtype in dtypes.UNSIGNED:
        return position
    position = position.astype("int64")
    return te.if_then_else((position < 0) & (position >= -size), position + size, position)


def _clamped(position: Value, size: Any) -> Any:
    if position.dtype == "uint64":
        position = te.minimum(position, 2**63 - 1)
    return te.maximum(te.minimum(position.astype("int64"), size - 1), 0)


_MODES = {
    "raise": from_either_end,
    "clip": _clamped,
    "wrap": lambda position, size: position.astype("int64") % size,
    "fast": lambda position, size: position,
}


@operator
def take(
    data: Tensor,
    indices: Operand,
    axis: int | None = None,
    mode: Literal["raise", "clip", "wrap", "fast"] = "raise",
) -> Tensor:
    """The entries at `indices` of `axis`, or of the flattened data. Their shape replaces the axis.

    On an axis of size n, the mode says what an index means:

    - "raise": a negative one counts from the end, and one outside [-n, n) is a `BoundsError`.
    - "clip": it is clamped to [0, n - 1], so -1 reads element 0.
    - "wrap": it is taken modulo n.
    - "fast": it is used as it is, and one outside [0, n) is a `BoundsError`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.take)(np.array([10, 20, 30]), np.array([-1, 0]))
    array([30, 10])
    """
    data, axis = along(data, axis)
    at = indices if isinstance(indices, Tensor) else te.compute((), lambda: indices, name="indices")
    check_integer(at, "indices")
    end = axis + at.ndim

    def element(*index: Any) -> Any:
        position = _MODES[mode](at[index[axis:end]], data.shape[axis])
        return data[(*index[:axis], position, *index[end:])]

    return te.compute(replaced(data.shape, axis, *at.shape), element, name="take")


@operator
def take_along_axis(data: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    """For each line along `axis`, its entries at the positions on the same line of `indices`.

    Both have one rank, and broadcast on the other axes. Negative positions count from the end.
    With `axis=None` the data is flattened first.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.take_along_axis)(np.array([[1, 2], [3, 4]]), np.array([[1], [0]])).tolist()
    [[2], [3]]
    """
    data, axis = along(data, axis)
    check_integer(indices, "indices")
    check_rank(indices, data.ndim, "indices")
    lines = replaced(data.shape, axis, 1)
    shape = broadcast_shapes(lines, indices.shape, name="take_along_axis")

    def element(*index: Any) -> Any:
        position = indices[broadcast_index(indices.shape, shape, index)]
        line = broadcast_index(lines, shape, index)
        return data[replaced(line, axis, from_either_end(position, data.shape[axis]))]

    return te.compute(shape, element, name="take_along_axis")


@operator
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    """NumPy's `data[tuple(indices)]`: the first axis of `indices` holds coordinates in `data`.

    That axis has a static size M, and the result has shape `indices.shape[1:] + data.shape[M:]`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.gather_nd)(np.array([[1, 2], [3, 4]]), np.array([[1, 0], [0, 1]]))
    array([3, 2])
    """
    check_integer(indices, "indices")
    if not indices.ndim or not isinstance(depth := indices.shape[0], int) or depth > data.ndim:
        raise ShapeError(
            f"the first size of indices must be static and at most {data.ndim}, the rank of "
            f"data, but indices has shape {indices.shape}"
        )
    outer = indices.ndim - 1

    def element(*index: Any) -> Any:
        at = [from_either_end(indices[(n, *index[:outer])], data.shape[n]) for n in range(depth)]
        return data[(*at, *index[outer:])]

    return te.compute(indices.shape[1:] + data.shape[depth:], element, name="gather_nd")


@operator
def scatter_add(data: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy of `data` with `src` added to it, at the positions on `dim` that `index` holds.

    As in PyTorch: for `dim=0`, `out[index[i, j], j] += src[i, j]` at each point of `index`. All
    three have one rank, and a position outside [0, size) is a `BoundsError`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.scatter_add)(np.zeros(3), 0, np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])
    """
    dim = normalize_axis(dim, data.ndim, "dim")
    check_integer(index, "index")
    check_rank(index, data.ndim, "index")
    check_rank(src, data.ndim, "src")
    if src.dtype != data.dtype:
        raise DTypeError(f"src must hold {data.dtype}, as data does, but holds {src.dtype}")
    message = (
        f"scatter_add: index {index.shape} is larger than src {src.shape} or data {data.shape}"
    )
    for axis, size in enumerate(index.shape):
        te.require(size <= src.shape[axis], message)
        te.require(axis == dim or size <= data.shape[axis], message)
    wide = accumulator(data.dtype)
    total = te.scatter(
        data if wide == data.dtype else data.astype(wide),
        index.shape,
        lambda *at: (replaced(at, dim, index[at]), src[at]),
        combine="add",
        name="scatter_add",
    )
    return narrowed(total, data.dtype, "scatter_add")
