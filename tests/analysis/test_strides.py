"""Strides are those that a load has away from borders, however its indices are spelled."""

import pytest

from tedsl import te
from tedsl.analysis import Access, footprint, typical
from tedsl.ir import loads

N = te.var("n")
GRID, FLAT = te.placeholder((50, 60)), te.placeholder((3000,))
SQUARE, ROWS = te.placeholder((N, N)), te.placeholder((50,), "int32")


def read(formula):
    op = te.compute((50, 60), formula).op
    return loads(*op.definition.values)[-1], [axis.span.var for axis in op.axis]


@pytest.mark.parametrize(
    ("formula", "strides"),
    [
        (lambda i, j: GRID[i, j], [60, 1]),
        (lambda i, j: FLAT[i * 60 + j], [60, 1]),
        (lambda i, j: GRID[49 - i, 0], [-60, 0]),
        (lambda i, j: GRID[(i - 1) % 50, te.minimum(te.maximum(j + 3, 0), 59)], [60, 1]),
        (lambda i, j: GRID[i, 59 - te.abs(59 - te.abs(j - 2))], [60, 1]),
        (lambda i, j: GRID[i, te.if_then_else(j < 2, 2 - j, j - 2)], [60, 1]),
        (lambda i, j: GRID[i // 2, j // 2], [0, 0]),
        (lambda i, j: GRID[ROWS[i], j], [None, 1]),
        (lambda i, j: GRID[i, (j * 0.7).astype("int32")], [60, None]),
        (lambda i, j: SQUARE[j, i], [1, typical(N.expr)]),
    ],
)
def test_a_stride_is_the_step_between_neighbours_in_the_interior(formula, strides):
    load, axes = read(formula)
    access = Access.of(load, dict.fromkeys(axes, 25))
    assert [access.stride(axis) for axis in axes] == strides


def test_a_footprint_is_whole_along_an_index_that_wraps():
    load, (i, j) = read(lambda i, j: GRID[(i - 1) % 50, j // 2])
    assert footprint(load, {i: (0, 3), j: (10, 19)}) == [(0, 49), (5, 9)]
