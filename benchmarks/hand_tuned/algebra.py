"""Hand schedules for attention and for triangular recurrences."""

from tedsl import te
from tedsl.target import parse_target
from tedsl.te import Schedule, Tensor

TARGET = parse_target()


def causal_attention(out: Tensor) -> Schedule:
    """Flash attention with a query in each lane, so that no sum or maximum crosses lanes."""
    s = te.create_schedule(out)
    (head, i, c), (j,) = out.op.axis, out.op.reduce_axis
    rows, row = s[out].vectorize(i, 2 * TARGET.lanes(out.dtype))
    keys, _ = s[out].split(j, 96)
    s[out].reorder(head, rows, keys, c, row)
    s[out].parallel(head)
    mixed = s.stream(out, keys)

    s["masked"].compute_inline()
    queries = s.cache_read(s["scores"].op.input_tensors[0], "local", s["scores"])
    s[queries].compute_at(s[out], rows)
    for name in (queries, "scores", "weights", mixed):
        *_, row, column = s[name].op.axis
        s[name].reorder_storage(column, row)
        if steps := s[name].op.reduce_axis:
            column, tile = s[name].unroll(column, 6)
            steps = (*steps, tile)
        s[name].reorder(column, *steps, row)
        s[name].vectorize(row)
    for name in ("peak", "total"):
        row = s[name].op.axis[-1]
        s[name].reorder(*s[name].op.reduce_axis, row)
        s[name].vectorize(row)
    return s


def cholesky(lower: Tensor) -> Schedule:
    """Eight rows share each load of the row above, with a vector of partial sums each."""
    s = te.create_schedule(lower)
    (i, j), (k,) = lower.op.axis, lower.op.reduce_axis
    band, row = s[lower].unroll(i, 8)
    steps, lanes = s[lower].vectorize(k, TARGET.lanes(lower.dtype))
    s[lower].reorder(band, j, steps, row, lanes)
    return s


def triangular_solve(x: Tensor) -> Schedule:
    """Six rows of a strip share the sum over all the rows above them, in registers."""
    s = te.create_schedule(x)
    (i, j), (k,) = x.op.axis, x.op.reduce_axis
    s[x].peel(k, 6)
    band, row = s[x].unroll(i, 6)
    strip, lanes = s[x].vectorize(j, 2 * TARGET.lanes(x.dtype))
    s[x].reorder(strip, band, k, row, lanes)
    return s


SCHEDULES = {
    "causal attention": causal_attention,
    "cholesky": cholesky,
    "triangular solve": triangular_solve,
}
