"""Hand-written schedules against NumPy, and against each other: `python -m benchmarks.by_hand`."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import schedules
import tedsl
import topi
from tedsl import te
from tedsl.target import parse_target
from tedsl.tools import timing

RNG = np.random.default_rng(0)
SIZES = (64, 256, 1000, 1024)


def ratio(label: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
    """Print how many times as fast the first call is, once the two agree."""
    np.testing.assert_allclose(np.array(ours()), theirs(), rtol=2e-4, atol=1e-4)
    seconds = timing.time_calls({"ours": ours, "theirs": theirs}, timing.Method(rounds=21))
    print(f"{label:62} {seconds['theirs'] / seconds['ours']:6.2f}", flush=True)


def tuned_matmul(m: Any, n: Any, p: Any) -> Any:
    """The matmul lesson's schedule, with this CPU's register tile."""
    a, b = te.placeholder((m, p), name="A"), te.placeholder((p, n), name="B")
    c = topi.matmul(a, b)
    s = te.create_schedule(c)
    acc = s.cache_write(c, "local")
    io, jo, ii, ji = s[c].tile(*c.op.axis, *parse_target("llvm").register_tile("float32"))
    s[c].reorder(jo, io, ii, ji)
    s[c].parallel(jo)
    s[c].vectorize(ji)
    s[acc].compute_at(s[c], io)
    i, j = s[acc].op.axis
    s[acc].reorder(*s[acc].op.reduce_axis, i, j)
    s[acc].unroll(i)
    s[acc].vectorize(j)
    packed = s.cache_read(b, "global", [acc])
    s[packed].compute_at(s[c], jo)
    s[packed].vectorize(packed.op.axis[1])
    return tedsl.build(s, [a, b, c])


def default_matmul(m: Any, n: Any, p: Any, dtype: str = "float32", target: str = "llvm") -> Any:
    a, b = te.placeholder((m, p), dtype, name="A"), te.placeholder((p, n), dtype, name="B")
    c = topi.matmul(a, b)
    return tedsl.build(schedules.auto(c, target), [a, b, c], target)


def matmuls() -> None:
    symbolic = [te.var(name) for name in "mnp"]
    any_size = {"the lesson's": tuned_matmul(*symbolic), "default": default_matmul(*symbolic)}
    for size in SIZES:
        a, b, c, d = RNG.random((4, size, size), "float32")
        for (name, kernel), make in zip(
            any_size.items(), (tuned_matmul, default_matmul), strict=True
        ):
            fixed = partial(make(size, size, size), a, b, d)
            ratio(f"{name} matmul {size}, against NumPy", fixed, partial(np.matmul, a, b, out=c))
            ratio("  with symbolic sizes, against static", partial(kernel, a, b, c), fixed)
    a, b, c, d = RNG.random((4, 1024, 1024))
    double = partial(default_matmul(1024, 1024, 1024, "float64"), a, b, d)
    ratio("default matmul 1024 in float64, against NumPy", double, partial(np.matmul, a, b, out=c))


def matmul_on_two_threads() -> None:
    with timing.equal_threads(2):
        for size in SIZES:
            a, b, c, d = RNG.random((4, size, size), "float32")
            ours = partial(tuned_matmul(size, size, size), a, b, d)
            label = f"the lesson's matmul {size} on two threads, against NumPy"
            ratio(label, ours, partial(np.matmul, a, b, out=c))


def matmul_with_avx2() -> None:
    with timing.equal_threads(1):
        a, b, c, d = RNG.random((4, 1024, 1024), "float32")
        v3 = partial(default_matmul(1024, 1024, 1024, target="llvm -mcpu=x86-64-v3"), a, b, d)
        label = "default matmul 1024 for x86-64-v3, against OpenBLAS's Haswell"
        ratio(label, v3, partial(np.matmul, a, b, out=c))


def like_for_like() -> None:
    """OpenBLAS picks its kernel as it loads, so this takes a process of its own."""
    code = "from benchmarks.by_hand import matmul_with_avx2; matmul_with_avx2()"
    pinned = os.environ | {"OPENBLAS_CORETYPE": "Haswell"}
    subprocess.run([sys.executable, "-c", code], env=pinned, check=True)


def sliding_blur(size: int = 2048) -> None:
    image = te.placeholder((size + 2, size + 2), name="image")
    rows = te.compute(
        (size + 2, size), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2]
    )
    blur = te.compute((size, size), lambda y, x: (rows[y, x] + rows[y + 1, x] + rows[y + 2, x]) / 9)
    s = te.create_schedule(blur)
    strip, y = s[blur].split(blur.op.axis[0], 64)
    s[blur].parallel(strip)
    s[rows].store_at(s[blur], strip)
    s[rows].compute_at(s[blur], y)
    for stage in (s[rows], s[blur]):
        stage.vectorize(stage.op.axis[1])
    pixels = RNG.random((size + 2, size + 2), "float32")
    across, (ours, theirs) = np.empty((size + 2, size), "float32"), np.empty((2, size, size), "f")

    def with_numpy() -> Any:
        np.add(np.add(pixels[:, :-2], pixels[:, 1:-1], out=across), pixels[:, 2:], out=across)
        np.add(np.add(across[:-2], across[1:-1], out=theirs), across[2:], out=theirs)
        return np.divide(theirs, 9, out=theirs)

    kernel = partial(tedsl.build(s, [image, blur]), pixels, ours)
    ratio(f"3x3 blur of {size}², 4 rows of scratch, against NumPy", kernel, with_numpy)


def exponential(size: int = 2**20) -> None:
    x = te.placeholder((size,))
    y = te.exp(x)
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 32)[1])
    data, ours, theirs = RNG.standard_normal((3, size), "float32")
    kernel = partial(tedsl.build(s, [x, y]), data, ours)
    ratio("exp of 2²⁰, against NumPy", kernel, partial(np.exp, data, out=theirs))


def gauss_seidel(n: int = 1000) -> None:
    old = te.placeholder((n, n), name="old")

    def cell(new: te.Tensor, y: te.Axis, x: te.Axis) -> te.Value:
        mean = (old[y + 1, x] + old[y, x + 1] + new[y - 1, x] + new[y, x - 1]) / 4
        return te.if_then_else(te.all(y > 0, y < n - 1, x > 0, x < n - 1), mean, old[y, x])

    new = te.recurrence((n, n), "float32", cell)
    s = te.create_schedule(new)
    grid, ours, theirs = RNG.random((3, n, n), "float32")
    plain = partial(tedsl.build(s, [old, new]), grid, theirs)
    band, row = s[new].split(new.op.axis[0], 8)
    row, diagonal = s[new].skew(row, new.op.axis[1])
    s[new].reorder(band, diagonal, row)
    s[new].vectorize(row)
    skewed = partial(tedsl.build(s, [old, new]), grid, ours)
    ratio(f"skewed Gauss-Seidel sweep of {n}², against unscheduled", skewed, plain)


def own_matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(b[k, j] * a[i, k], axis=k))


def own_conv(x: te.Tensor, w: te.Tensor) -> te.Tensor:
    (batch, channels, height, width), outputs = x.shape, w.shape[0]
    c, dy, dx = (te.reduce_axis((0, size)) for size in (channels, 3, 3))
    return te.compute(
        (batch, outputs, height - 2, width - 2),
        lambda n, o, y, z: te.sum(x[n, c, y + dy, z + dx] * w[o, c, dy, dx], axis=[c, dy, dx]),
    )


def own_norm(x: te.Tensor, gain: te.Tensor, bias: te.Tensor) -> te.Tensor:
    rows, n = x.shape
    k = te.reduce_axis((0, n))
    mean = te.compute((rows,), lambda i: te.sum(x[i, k], axis=k) / n)
    spread = te.compute((rows,), lambda i: te.sum((x[i, k] - mean[i]) ** 2, axis=k) / n)
    return te.compute(
        x.shape, lambda i, j: (x[i, j] - mean[i]) * te.rsqrt(spread[i] + 1e-5) * gain[j] + bias[j]
    )


def own_operators() -> None:
    for own, library, shapes in [
        (own_matmul, topi.matmul, [(512, 512), (512, 512)]),
        (own_conv, topi.nn.conv2d, [(1, 64, 58, 58), (64, 64, 3, 3)]),
        (own_norm, topi.nn.layer_norm, [(1024, 768), (768,), (768,)]),
    ]:
        arrays = [RNG.random(shape, "float32") for shape in shapes]
        calls = [partial(f, *arrays, out=f(*arrays)) for f in map(tedsl.jit, (own, library))]
        ratio(f"{library.__name__} written with te.compute, against topi's", *calls)


def main() -> None:
    timing.warn_of_slow_blas()
    with timing.equal_threads(1):
        print(f"Times as fast, on one thread unless stated. BLAS: {timing.blas_in_use()}")
        for part in (
            matmuls,
            matmul_on_two_threads,
            like_for_like,
            sliding_blur,
            exponential,
            gauss_seidel,
            own_operators,
        ):
            part()


if __name__ == "__main__":
    main()
