"""Fully connected layers, batched products and attention."""

import math

from tedsl import te
from tedsl.autodiff import differentiated_as
from tedsl.errors import ArgumentError, DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value, broadcast_index, broadcast_shapes, exact_quotient
from topi.contraction import sum_of_products
from topi.nn.rows import Index, Rows
from topi.shapes import (
    accumulator,
    check_broadcasts,
    check_float,
    check_least_rank,
    check_rank,
    check_shape,
    normalize_axis,
    product,
    same_size,
    unravel,
)
from topi.signature import DType, Size, operator


@operator
def dense(data: Tensor, weight: Tensor, units: Size | None = None, out_dtype: DType = "") -> Tensor:
    """`data @ weight.T`: shapes (..., K) and (U, K) give (..., U). There is no bias.

    `units`, if given, must equal U. The operands are cast to `out_dtype` before they are
    multiplied; by default the result has the data's dtype.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.dense)(np.array([[1, 2]]), np.array([[1, 0], [10, 100]]))
    array([[  1, 210]])
    """
    check_least_rank(data, 1, "data")
    check_rank(weight, 2, "weight")
    if units is not None:
        te.require(
            units == weight.shape[0], f"units is {units}, but weight has shape {weight.shape}"
        )
    message = f"data {data.shape} and weight {weight.shape} must have the same last size"
    k = te.reduce_axis((0, same_size([data.shape[-1], weight.shape[1]], message)), name="k")
    return te.compute(
        (*data.shape[:-1], weight.shape[0]),
        lambda *i: sum_of_products(data[(*i[:-1], k)], weight[i[-1], k], [k], out_dtype),
        name="dense",
    )


@operator
def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    out_dtype: DType = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """A matrix product for each index of axis 0: shapes (B, M, K) and (B, N, K) give (B, M, N).

    The second operand is transposed unless `transpose_b=False`. A batch of 1 broadcasts. The
    operands are cast to `out_dtype` first; by default the result has the first one's dtype.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.batch_matmul)(np.array([[[1, 2]], [[3, 4]]]), np.array([[[10, 1]]]))[:, 0]
    array([[12],
           [34]])
    """
    check_rank(tensor_a, 3, "tensor_a")
    check_rank(tensor_b, 3, "tensor_b")
    step_a, step_b = (-1 if flag else 1 for flag in (transpose_a, transpose_b))
    rows, depth_a = tensor_a.shape[1:][::step_a]
    depth_b, columns = tensor_b.shape[1:][::step_b]
    shapes = f"{tensor_a.shape} and {tensor_b.shape}"
    batch = broadcast_shapes(tensor_a.shape[:1], tensor_b.shape[:1], name=f"batches of {shapes}")
    message = f"the summed sizes of {shapes} must be equal, but are {depth_a} and {depth_b}"
    k = te.reduce_axis((0, same_size([depth_a, depth_b], message)), name="k")

    def element(b: Value, i: Value, j: Value) -> Value:
        left = tensor_a[broadcast_index(tensor_a.shape[:1], batch, [b]) + (i, k)[::step_a]]
        right = tensor_b[broadcast_index(tensor_b.shape[:1], batch, [b]) + (k, j)[::step_b]]
        return sum_of_products(left, right, [k], out_dtype)

    return te.compute((*batch, rows, columns), element, name="batch_matmul")


@operator
def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    """Add the vector `bias` along `axis`. The result has the data's shape and dtype.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.bias_add)(np.zeros((1, 2, 2)), np.array([1.0, 2.0])).tolist()
    [[[1.0, 1.0], [2.0, 2.0]]]
    """
    axis = normalize_axis(axis, data.ndim)
    check_shape(bias, [data.shape[axis]], "bias")
    return te.compute(
        data.shape, lambda *i: (data[i] + bias[i[axis]]).astype(data.dtype), name="bias_add"
    )


@operator
def batch_flatten(data: Tensor) -> Tensor:
    """Keep axis 0 and merge all the others, in row-major order. A vector becomes a column.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.batch_flatten)(np.zeros((2, 3, 4))).shape
    (2, 12)
    """
    check_least_rank(data, 1, "data")
    batch, *rest = data.shape
    return te.compute(
        (batch, product(rest)), lambda i, j: data[(i, *unravel(j, rest))], name="batch_flatten"
    )


class _Heads:
    """One operand of attention: a stack of matrices, each of which may serve several heads."""

    def __init__(self, tensor: Tensor, role: str, query: Tensor, grouped: bool) -> None:
        check_least_rank(tensor, 3 if grouped else 2, role)
        check_float(tensor, role)
        self.tensor, self.batch, self.sharers = tensor, tensor.shape[:-2], None
        if grouped and tensor is not query:
            own, heads = tensor.shape[-3], query.shape[-3]
            message = f"the {own} heads of {role} must divide the {heads} heads of query"
            te.require(te.all(own > 0, te.floormod(heads, own) == 0), message)
            self.batch, self.sharers = (*self.batch[:-1], heads), exact_quotient(heads, own)

    def read(self, batch: Index, at: Index, row: Value, column: Value) -> Value:
        at = broadcast_index(self.batch, batch, at)
        if self.sharers is not None:
            at = (*at[:-1], at[-1] // self.sharers)
        return self.tensor[(*at, row, column)]


@operator
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale + attn_mask) @ value`, as in PyTorch.

    Shapes (..., L, E), (..., S, E) and (..., S, V) give (..., L, V); leading axes broadcast.
    `scale` defaults to `1 / sqrt(E)`. The mask broadcasts to (..., L, S), and a bool mask is true
    where a query may attend. With `is_causal`, query i attends only to keys 0 to i. A query with
    no key to attend to gives zeros. With `enable_gqa`, each head (axis -3) of `key` and `value`
    serves a run of the query's heads. This is inference, so `dropout_p` must be 0.

    >>> import numpy as np, tedsl, topi
    >>> x, value = np.ones((2, 4)), np.array([[2.0], [4.0]])
    >>> tedsl.jit(topi.nn.scaled_dot_product_attention)(x, x, value, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    if dropout_p:
        raise ArgumentError(f"dropout_p must be 0 at inference, but got {dropout_p}")
    roles = {"query": query, "key": key, "value": value}
    q, k, v = (_Heads(tensor, role, query, enable_gqa) for role, tensor in roles.items())
    shapes = f"query {query.shape}, key {key.shape} and value {value.shape}"
    batch = broadcast_shapes(q.batch, k.batch, v.batch, name=shapes)
    width = same_size([query.shape[-1], key.shape[-1]], f"{shapes}: query and key differ in width")
    keys = same_size([key.shape[-2], value.shape[-2]], f"{shapes}: key and value differ in length")
    shape, dtype = (*batch, query.shape[-2], keys), accumulator(query.dtype)
    e, s = te.reduce_axis((0, width), name="e"), te.reduce_axis((0, keys), name="s")
    if attn_mask is not None:
        if dtypes.is_integer(attn_mask.dtype):
            raise DTypeError(f"attn_mask must hold bools or floats, but holds {attn_mask.dtype}")
        check_broadcasts(attn_mask.shape, shape, "attn_mask")
    factor = te.rsqrt(te.maximum(width, 1)) if scale is None else scale

    def attended(skips: bool) -> Tensor:
        """With `skips`, every stage leaves out the keys that a causal mask hides."""

        def seen(i: Value, j: Value) -> Value:
            return j <= i if skips else te.const(True)

        def score(*index: Value) -> Value:
            at, (i, j) = index[:-2], index[-2:]
            pair = q.read(batch, at, i, e), k.read(batch, at, j, e)
            return sum_of_products(*pair, [e], dtype, seen(i, j))

        def logit(*index: Value) -> Value:
            x = scores[index] * factor
            if attn_mask is not None:
                mask = attn_mask[broadcast_index(attn_mask.shape, shape, index)]
                allows = mask.dtype == dtypes.BOOL
                x = te.if_then_else(mask, x, -math.inf) if allows else x + mask.astype(dtype)
            return te.if_then_else(index[-1] <= index[-2], x, -math.inf) if is_causal else x

        def weight(*index: Value) -> Value:
            return te.if_then_else(seen(*index[-2:]), te.exp(logits[index] - shift(index)), 0)

        def mix(*index: Value) -> Value:
            pair = exps[(*index[:-1], s)], v.read(batch, index[:-2], s, index[-1])
            return sum_of_products(*pair, [s], dtype, seen(index[-2], s))

        scores = te.compute(shape, score, name="attention_scores")
        logits = te.compute(shape, logit, name="attention_logits")
        rows = Rows(shape, [len(shape) - 1])
        peak = rows.peak(logits.__getitem__, "attention_max")
        shift = rows.stage(
            lambda i: te.if_then_else(peak(i) == -math.inf, 0, peak(i)), "attention_shift"
        )
        exps = te.compute(shape, weight, name="attention_exp")
        total = rows.reduce(te.sum, exps.__getitem__, "attention_sum")
        # The peak alone adds 1, so only a row with nothing to attend to sums to less.
        # A lone key sums to just 1, where `maximum` would have a kink.
        share = rows.stage(
            lambda i: 1 / te.if_then_else(total(i) < 1, 1, total(i)), "attention_scale"
        )
        mixed = te.compute((*shape[:-1], value.shape[-1]), mix, name="attention_mix")
        return te.compute(
            mixed.shape, lambda *i: (mixed[i] * share(i)).astype(query.dtype), name="attention"
        )

    # A schedule that streams skips those keys by itself, and a gradient has to be told.
    result = attended(skips=False)
    return differentiated_as(result, lambda: attended(skips=True)) if is_causal else result
