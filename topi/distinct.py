"""The distinct elements or slices of a tensor."""

from tedsl import te
from tedsl.lang import Tensor, Value
from topi.ordering import argsort, cumsum, true_positions
from topi.reshaping import along
from topi.searching import merge_sort
from topi.shapes import clamped, fixed, replaced
from topi.signature import operator
from topi.sorting import key_of


def _inverted(order: Tensor, values: Tensor, name: str) -> Tensor:
    """The vector that has `values[i]` at `order[i]`, which is a permutation."""
    (size,) = order.shape
    return te.scatter(values, (size,), lambda i: (clamped(order[i], size), values[i]), name=name)


@operator
def unique(
    data: Tensor, axis: int | None = None, sorted: bool = True
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct elements, or slices along `axis`: rising or, unless `sorted`, as first met.

    Three int64 vectors follow, as from `np.unique`: where each first occurs, which of them each
    one of the data is, and how often each occurs. All NaNs count as one value, the largest.

    >>> import numpy as np, tedsl, topi
    >>> [each.tolist() for each in tedsl.jit(topi.unique)(np.array([7, 5, 7]))]
    [[5, 7], [1, 0], [1, 0, 1], [1, 2]]
    """
    data, at = along(data, axis)
    size = data.shape[at]

    def compared(i: Value, j: Value) -> Value:
        """-1, 0 or 1, by the first elements in which two slices differ."""
        rest = [te.reduce_axis((0, n)) for n in replaced(data.shape, at)]
        a, b = (key_of(data[(*rest[:at], clamped(n, size), *rest[at:])], False) for n in (i, j))
        sign = (a > b).astype("int32") - (a < b).astype("int32")
        if not rest:
            return sign
        return te.fold(te.const(0, "int32"), lambda _: sign, axis=rest, until=lambda s: s != 0)

    if data.ndim == 1:
        order = argsort(data)
    else:
        order = merge_sort(size, lambda i, j: compared(i, j) < 0, "unique.sort")
    is_new = te.compute(
        (size,),
        lambda i: (i == 0) | (compared(order[te.maximum(i - 1, 0)], order[i]) != 0),
        name="unique.is_new",
    )
    total, starts = true_positions(is_new, "unique")
    count = fixed(total[()])

    def length(n: Value) -> Value:
        return te.if_then_else(n + 1 < count, starts[n + 1], size) - starts[n]

    firsts = te.compute((count,), lambda n: order[starts[n]], name="unique.firsts")
    counts = te.compute((count,), length, name="unique.counts")
    inverse = _inverted(order, cumsum(is_new, exclusive=True) + is_new - 1, "unique.inverse")
    if not sorted:
        met, rising = argsort(firsts), (firsts, counts, inverse)
        places = _inverted(met, te.compute((count,), lambda n: n), "unique.places")
        firsts = te.compute((count,), lambda n: rising[0][met[n]], name="unique.firsts")
        counts = te.compute((count,), lambda n: rising[1][met[n]], name="unique.counts")
        inverse = te.compute((size,), lambda i: places[rising[2][i]], name="unique.inverse")
    values = te.compute(
        replaced(data.shape, at, count),
        lambda *index: data[replaced(index, at, firsts[index[at]])],
        name="unique",
    )
    return values, firsts, inverse, counts
