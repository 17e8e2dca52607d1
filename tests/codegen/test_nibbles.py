"""Four-bit codes become floats through a permute where there is one, and give NumPy's values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te

FORMULAS = [
    lambda w: (w & 15).astype("float32"),
    lambda w: ((w >> 4) & 15).astype("float32") - 8,
    lambda w: ((w >> 6) & 15).astype("float32") * np.float32(0.1),
    lambda w: ((w & 15).astype("int32") - 7).astype("float32") * np.float32(-0.3),
]


def decoder(formula, dtype, lanes, target="llvm"):
    w = te.placeholder((300,), dtype, "w")
    s = te.create_schedule(out := te.compute(w.shape, lambda i: formula(w[i])))
    s[out].vectorize(out.op.axis[0], lanes)
    return tedsl.build(s, [w, out], target)


@pytest.mark.parametrize(
    "dtype, lanes", [("uint8", 16), ("int8", 48), ("int64", 32), ("uint32", 8)]
)
def test_codes_decode_as_in_numpy(dtype, lanes):
    w = np.arange(-150, 150).astype(dtype)
    for formula in FORMULAS:
        assert_array_equal(decoder(formula, dtype, lanes)(w), formula(w), strict=True)


def test_avx512_converts_nothing():
    target = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=skylake-avx512"
    assert "permvar" in decoder(FORMULAS[1], "uint8", 16, target).get_source("ll")
