"""How lines are sorted."""

from collections.abc import Callable, Sequence

from tedsl import te
from tedsl.lang import Tensor, Value
from tedsl.lang.distribute import distribute
from topi.signature import Size


def position_dtype(size: Size) -> str:
    """The narrowest usual dtype that counts to `size`. Narrow ones fill more vector lanes."""
    return "int32" if isinstance(size, int) and size < 2**31 else "int64"


def counting_sort(
    items: Sequence[Tensor], bucket: Callable[..., Value], buckets: Size, name: str
) -> tuple[list[Tensor], Tensor]:
    """The tensors sorted together, stably, by the bucket of each index; and where buckets start."""
    *lines, size = shape = items[0].shape
    dtype = position_dtype(size)
    zeros = te.compute((*lines, buckets), lambda *_: te.const(0, dtype), name=f"{name}.zeros")
    counts = te.scatter(
        zeros, shape, lambda *i: ((*i[:-1], bucket(*i)), 1), "add", f"{name}.counts"
    )

    def start(starts: Tensor, *index: Value) -> Value:
        before = (*index[:-1], index[-1] - 1)
        return te.if_then_else(index[-1] > 0, starts[before] + counts[before], 0)

    starts = te.recurrence(counts.shape, dtype, start, name=f"{name}.starts")
    return distribute(items, starts, bucket, name), starts
