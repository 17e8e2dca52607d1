"""Hand schedules for the drafts from physics and training."""

from tedsl import te
from tedsl.target import parse_target
from tedsl.te import Schedule, Tensor

LANES = parse_target().lanes("float32")


def n_body(force: Tensor) -> Schedule:
    """A body in each lane. Its three sums share one distance, and stay in registers."""
    s = te.create_schedule(force)
    (i, c), (j,) = force.op.axis, force.op.reduce_axis
    _, lane = s[force].vectorize(i, LANES)
    s[force].reorder(j, c, lane)
    s[force].unroll(c)
    return s


def by_vectors(out: Tensor) -> Schedule:
    s = te.create_schedule(out)
    s[out].vectorize(out.op.axis[-1], 2 * LANES)
    return s


def mandelbrot(escape: Tensor) -> Schedule:
    """Two vectors at a time, as each step waits for the one before."""
    s = te.create_schedule(escape)
    s[escape].vectorize(escape.op.axis[1], LANES)
    return s


def adam(outputs: list[Tensor]) -> Schedule:
    """One pass over memory."""
    s, (weights, *moments) = te.create_schedule(outputs), outputs
    strip, _ = s[weights].vectorize(weights.op.axis[0], LANES)
    for moment in moments:
        s[moment].vectorize(moment.op.axis[0], LANES)
        s[moment].compute_with(s[weights], strip)
    return s


def csr(product: Tensor) -> Schedule:
    s = te.create_schedule(product)
    s[product].vectorize(product.op.reduce_axis[0], LANES)
    return s


SCHEDULES = {
    "n-body": n_body,
    "periodic laplacian": by_vectors,
    "mandelbrot": mandelbrot,
    "adam in place": adam,
    "scattered row": by_vectors,
    "csr of 5": csr,
    "csr of 50": csr,
}
