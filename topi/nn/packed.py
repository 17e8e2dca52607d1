"""A fully connected layer whose weight is laid out, ahead of time, in the order it is read."""

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.lang import Tensor, Value
from topi.contraction import sum_of_products
from topi.shapes import check_rank, same_size
from topi.signature import DType, Size, operator


@operator
def contrib_dense_weight_pack(weight: Tensor, block: int, depth: int = 1) -> Tensor:
    """Prepare the weight of `contrib_dense_pack`: (U, K) becomes panels (ceil(U/block), K, block).

    Element `[p, k, j]` is `weight[p * block + j, k]`, or 0 past the last row. With a `depth`, so
    many neighbours along K stay together, as instructions for dot products take them: the shape is
    (ceil(U/block), ceil(K/depth), block, depth).

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.contrib_dense_weight_pack)(np.array([[1], [2], [3]]), 2).tolist()
    [[[1, 2]], [[3, 0]]]
    """
    check_rank(weight, 2, "weight")
    for name, size in (("block", block), ("depth", depth)):
        if size < 1:
            raise ArgumentError(f"{name} must be at least 1, but got {size}")
    units, length = weight.shape

    def element(panel: Value, k: Value, j: Value, *inner: Value) -> Value:
        row, column = panel * block + j, k * depth + inner[0] if inner else k
        inside = (row < units) & (column < length) if inner else row < units
        return te.if_then_else(inside, weight[row, column], te.const(0, weight.dtype))

    shape = [(units + block - 1) // block, (length + depth - 1) // depth, block]
    return te.compute(shape + [depth] * (depth > 1), element, name="dense_panels")


@operator
def contrib_dense_pack(
    data: Tensor, weight: Tensor, units: Size | None = None, out_dtype: DType = ""
) -> Tensor:
    """`dense` with a weight from `contrib_dense_weight_pack`: (..., K) gives (..., units).

    `units` is the number of rows that the weight had, and by default fills the last panel. The
    operands are cast to `out_dtype` first; by default the result has the data's dtype. For a
    weight that was packed with a `depth`, K is a multiple of that.

    >>> import numpy as np, tedsl, topi
    >>> panels = np.array([[[1, 2]], [[3, 0]]])
    >>> tedsl.jit(topi.nn.contrib_dense_pack)(np.array([10]), panels, units=3)
    array([10, 20, 30])
    """
    check_rank(weight, 4 if weight.ndim == 4 else 3, "weight")
    panels, steps, block, *depth = weight.shape
    if data.ndim < 1 or not isinstance(block, int) or block < 1:
        raise ShapeError(
            f"data must have an axis, and weight a static last size of 1 or more, "
            f"but they have shapes {data.shape} and {weight.shape}"
        )
    units = panels * block if units is None else units
    te.require(
        (units + block - 1) // block == panels, f"units is {units}, but weight is {weight.shape}"
    )
    message = f"the last size of data {data.shape} must be the middle one of weight {weight.shape}"
    if depth:
        te.require(data.shape[-1] == steps * depth[0], f"{message}, times its last")
        k, inner = te.reduce_axis((0, steps), name="k"), [te.reduce_axis((0, depth[0]), name="ki")]
        column = k * depth[0] + inner[0]
    else:
        k = column = te.reduce_axis((0, same_size([data.shape[-1], steps], message)), name="k")
        inner = []

    def element(*index: Value) -> Value:
        *row, j = index
        factor = weight[(j // block, k, j % block, *inner)]
        return sum_of_products(data[(*row, column)], factor, [k, *inner], out_dtype)

    return te.compute((*data.shape[:-1], units), element, name="dense")
