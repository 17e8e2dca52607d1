"""Target options that change results."""

import pickle
import re

import numpy as np
import pytest

import tedsl
from tedsl import te
from tedsl.driver import target_of

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
ARM = "llvm -mtriple=aarch64-linux-gnu"


def build(formula, target):
    x = te.placeholder((64,), name="x")
    y = te.compute(x.shape, lambda i: formula(x[i]))
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[0], 8)[1])
    return tedsl.build(s, [x, y], target)


def fuses(kernel):
    return bool(re.search(r"\b(vfn?m(add|sub)|fml[as]|fn?m(add|sub))", kernel.get_source("asm")))


@pytest.mark.parametrize("target", [HASWELL, ARM])
def test_fma_off_fuses_nothing_even_in_maths_functions(target):
    assert fuses(build(lambda x: x * x + 1, target))
    assert not fuses(build(lambda x: te.exp(x * x + 1) + te.sin(x), f"{target} -fma=off"))


def test_fma_off_gives_numpys_bits():
    x = np.random.default_rng(0).normal(size=64).astype("float32")
    np.testing.assert_array_equal(build(lambda x: x * x + x, "llvm -fma=off")(x), x * x + x)


def test_fma_off_outlasts_saving_and_compiling_again(tmp_path):
    kernel = build(lambda x: x * x + 1, f"{ARM} -fma=off")
    kernel.save(tmp_path / "k")
    for again in tedsl.load(tmp_path / "k", HASWELL), pickle.loads(pickle.dumps(kernel)):
        assert not fuses(again) and not target_of(again).has_fma
    assert fuses(tedsl.load(tmp_path / "k", f"{HASWELL} -fma=on"))
