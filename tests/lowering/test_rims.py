"""At the rims of a border, a vector is a few masked loads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tests.codegen.programs import AVX512, fenced
from tests.lowering.test_interiors import BORDERS, vectorised


def shifted(border, dtype):
    n, rule = te.var("n"), BORDERS[border][1]
    x = te.placeholder((n,), dtype, name="x")
    y = te.compute((n,), lambda i: x[rule(i - 1, n)] * 3 + x[rule(i + 1, n)], name="y")
    return vectorised(y, 16), [x, y]


@pytest.mark.parametrize("border", ["clamped", "clamped by selects", "mirrored"])
def test_no_gather_is_left(border):
    assert "gather" not in tedsl.build(*shifted(border, "float32"), AVX512).get_source("asm")


@pytest.mark.parametrize("border", BORDERS)
def test_bytes_are_read_only_inside_their_array(border):
    kernel = tedsl.build(*shifted(border, "uint8"))
    for length in [2, 9, 16, 17, 35]:
        padded = np.pad(data := np.arange(length, dtype="uint8") * 7, 1, BORDERS[border][0])
        for side in "start", "end":
            assert_array_equal(kernel(fenced(data, side)), padded[:-2] * 3 + padded[2:])
