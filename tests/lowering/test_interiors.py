"""Borders, periods and triangles: the inside of a vectorised loop has no test and no gather."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tedsl.ir import For, LoopKind, find, show
from tests.codegen.programs import fenced

BORDERS = {
    "clamped": ("edge", lambda i, n: te.maximum(te.minimum(i, n - 1), 0)),
    "clamped by selects": (
        "edge",
        lambda i, n: te.if_then_else(i < 0, 0, te.if_then_else(i >= n, n - 1, i)),
    ),
    "periodic": ("wrap", lambda i, n: i % n),
    "periodic by equalities": (
        "wrap",
        lambda i, n: te.if_then_else(i == -1, n - 1, te.if_then_else(i == n, 0, i)),
    ),
    "mirrored": ("reflect", lambda i, n: n - 1 - te.abs(te.abs(i) - (n - 1))),
    "mirrored by periods": ("reflect", lambda i, n: te.minimum(i % (2 * n - 2), -i % (2 * n - 2))),
}


def plain_loops(program):
    """The text of each serial loop that holds no test, clamp, division or check."""
    loops = [x for x in find(For, program.body) if x.kind is LoopKind.SERIAL]
    texts = [show(loop.body) for loop in loops]
    return [text for text in texts if not re.search(r"\b(if|min|max|abs|checked)\b|%|//", text)]


def vectorised(y, lanes=8):
    s = te.create_schedule(y)
    s[y].vectorize(y.op.axis[-1], lanes)
    return s


@pytest.mark.parametrize("size", ["n", 61])
@pytest.mark.parametrize("border", BORDERS)
def test_a_border_leaves_a_plain_interior_loop(border, size):
    mode, rule = BORDERS[border]
    n = te.var(size) if size == "n" else size
    x = te.placeholder((n,), "int32", name="x")
    y = te.compute((n,), lambda i: x[rule(i - 1, n)] * 3 + x[rule(i + 1, n)], name="y")
    assert any("y[" in text for text in plain_loops(tedsl.lower(vectorised(y), [x, y])))
    kernel = tedsl.build(vectorised(y), [x, y])
    for length in [2, 7, 8, 9, 16, 17, 61] if size == "n" else [size]:
        data = np.arange(length, dtype="int32") ** 2
        padded = np.pad(data, 1, mode)
        for side in "start", "end":
            assert_array_equal(kernel(fenced(data, side)), padded[:-2] * 3 + padded[2:])


@pytest.mark.parametrize("inlined", [False, True])
def test_a_window_that_is_a_loop_has_an_interior_too(inlined):
    n, k = te.var("n"), te.reduce_axis((-3, 4), "k")
    x = te.placeholder((n,), "int32", name="x")
    y = total = te.compute((n,), lambda i: te.sum(x[(i + k) % n], axis=k), name="total")
    if inlined:
        y = te.compute((n,), lambda i: total[i], name="y")
    s = vectorised(y)
    if inlined:
        s[total].compute_inline()
    assert any(f"{y.name}[" in text for text in plain_loops(tedsl.lower(s, [x, y])))
    kernel = tedsl.build(s, [x, y])
    for length in 1, 3, 11, 12, 50:
        data = np.arange(length, dtype="int32") ** 2
        assert_array_equal(kernel(data), sum(np.roll(data, shift) for shift in range(-3, 4)))


def test_padding_may_test_for_the_outside():
    n = te.var("n")
    x = te.placeholder((n,), name="x")
    y = te.compute((n + 4,), lambda i: te.if_then_else((i < 2) | (i >= n + 2), 0, x[i - 2]), "y")
    assert any("x[" in text for text in plain_loops(tedsl.lower(vectorised(y), [x, y])))
    data = np.arange(37, dtype="float32")
    assert_array_equal(tedsl.build(vectorised(y), [x, y])(fenced(data)), np.pad(data, 2))


def test_a_clamp_of_pixels_has_an_interior_when_they_are_fused_with_their_channels():
    n = te.var("n")
    x = te.placeholder((n, 3), "uint8", name="x")
    y = te.compute((n, 3), lambda i, c: x[te.maximum(i - 1, 0), c], name="y")
    s = te.create_schedule(y)
    s[y].vectorize(s[y].fuse(*y.op.axis), 32)
    assert any(
        "y[" in text for text in plain_loops(tedsl.lowering.finalize(tedsl.lower(s, [x, y])))
    )
    data = np.arange(150, dtype="uint8").reshape(50, 3)
    assert_array_equal(tedsl.build(s, [x, y])(fenced(data)), data[np.maximum(np.arange(50) - 1, 0)])


def test_a_vector_within_one_period_is_one_load():
    n, m = te.var("n"), te.var("m")
    x = te.placeholder((n,), "int32", name="x")
    y = te.compute((n * 3,), lambda i: x[(i + m) % n], name="y")
    assert re.search(r"x\[i_inner \+ \([^\]]*\) % n\]", str(tedsl.lower(vectorised(y), [x, m, y])))
    kernel = tedsl.build(vectorised(y), [x, m, y])
    for length, shift in (0, 0), (1, 5), (7, 3), (8, 8), (29, 1000):
        data = np.arange(length, dtype="int32")
        assert_array_equal(kernel(fenced(data), shift), np.tile(np.roll(data, -shift), 3))


def test_a_causal_mask_has_a_loop_for_each_side_of_the_diagonal():
    x = te.placeholder((100, 100), name="x")
    y = te.compute(x.shape, lambda i, j: te.if_then_else(j <= i, x[i, j] * 2, 0), name="y")
    loops = plain_loops(tedsl.lower(vectorised(y), [x, y]))
    assert any("x[" in text for text in loops) and any(text.endswith("= 0.0") for text in loops)
    data = np.random.default_rng(0).random(x.shape, "float32")
    assert_array_equal(tedsl.build(vectorised(y), [x, y])(data), np.tril(data * 2))


@pytest.mark.parametrize("spelling", ["range", "where", "select"])
@pytest.mark.parametrize("below", [20, 100])
def test_a_band_has_whole_tiles_inside_and_none_outside(spelling, below):
    a = te.placeholder((64, 64), "int32", name="a")

    def element(i, j):
        k = te.reduce_axis((te.maximum(i - below, 0), i + 1) if spelling == "range" else (0, 64))
        term, inside = a[i, k] * a[k, j], (k <= i) & (k >= i - below)
        if spelling == "select":
            term = te.if_then_else(inside, term, 0)
        return te.sum(term, axis=k, where=inside if spelling == "where" else None)

    c = te.compute(a.shape, element, name="c")
    s = te.create_schedule(c)
    *outer, rows, columns = s[c].tile(*c.op.axis, 4, 16)
    s[c].reorder(*outer, *c.op.reduce_axis, rows, columns)
    s[c].unroll(rows)
    s[c].vectorize(columns)
    program = tedsl.lower(s, [a, c])
    assert any("+=" in text for text in plain_loops(program))
    steps = [x for x in find(For, program.body) if x.var.name == "k"]
    assert all(show(loop.stop) != "64" for loop in steps)
    data = np.random.default_rng(0).integers(-9, 9, a.shape, "int32")
    assert_array_equal(tedsl.build(s, [a, c])(data), np.triu(np.tril(data), -below) @ data)
