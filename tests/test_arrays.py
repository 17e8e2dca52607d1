"""bfloat16 from end to end, against ml_dtypes and PyTorch."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import tedsl
import topi
from tedsl import graph, te
from tedsl.cli.main import main


def sample(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(bfloat16)


@pytest.fixture(scope="module")
def scale():
    x, factor = te.placeholder((te.var("n"),), "bfloat16", "x"), te.scalar("factor", "bfloat16")
    y = te.compute(x.shape, lambda i: x[i] * factor + 0.1, name="y")
    return tedsl.build(te.create_schedule(y), [x, factor, y])


@pytest.mark.parametrize("factor", [1.7, bfloat16(1.7)])
@pytest.mark.parametrize("x", [sample(9), sample(9)[::2], pickle.loads(pickle.dumps(sample(3)))])
def test_a_kernel_takes_arrays_and_scalars(scale, x, factor):
    assert_array_equal(scale(x, factor), x * bfloat16(1.7) + bfloat16(0.1), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "uint16", "V2"])
def test_other_pairs_of_bytes_are_refused(scale, dtype):
    with pytest.raises(tedsl.DTypeError, match="must have dtype bfloat16"):
        scale(np.zeros(4, dtype), 1.0)


def test_pytorch_tensors_are_read_and_written_in_place(scale):
    torch = pytest.importorskip("torch")
    x, out = torch.randn(9).bfloat16(), torch.empty(9, dtype=torch.bfloat16)
    scale(x, 2.0, out)
    assert torch.equal(out, x * 2 + torch.tensor(0.1).bfloat16())
    assert_array_equal(graph.const(x).data.astype("float32"), x.float())
    with pytest.raises(tedsl.DTypeError, match="cannot be used as an array"):
        scale(x.to(torch.float8_e5m2), 1.0)


def test_sums_and_products_add_in_float32():
    assert tedsl.jit(topi.sum)(np.ones(4096, bfloat16)) == 4096
    a, b = sample(5, 700), sample(700, 9)
    product = tedsl.jit(topi.matmul)(a, b)
    assert product.dtype == bfloat16
    assert_allclose(product.astype(float), a.astype(float) @ b.astype(float), 2**-8, 1e-4)


@pytest.mark.parametrize("data", [np.array([-0.0, 1, 0.1, np.inf], bfloat16), sample(40, 9)])
def test_graph_text_keeps_every_bit(data):
    read = graph.parse(str(graph.Module.from_expr(graph.const(data))))["main"].body
    assert (read.data.dtype, read.data.tobytes()) == (data.dtype, data.tobytes())


def test_a_saved_graph_keeps_narrow_weights_and_opens_in_a_new_process(tmp_path):
    x, w = sample(3, 256), sample(64, 256)
    path, given, result = (str(tmp_path / name) for name in ("dense.tedsl", "x.npy", "y.npy"))
    run = graph.build(graph.nn.dense(graph.var("x", x.shape, "bfloat16"), w))
    assert sum(array.nbytes for array in run.run.constants) == w.nbytes
    run.save(path)
    code = f"import tedsl; print(tedsl.load({path!r}).run.constants[0].dtype)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "bfloat16\n"
    np.save(given, x)
    assert main(["run", path, "--input", given, "--output", result]) == 0
    assert_allclose(np.load(result), x.astype(float) @ w.astype(float).T, 2**-8, 1e-4)


@pytest.mark.slow
def test_other_dtypes_do_not_load_ml_dtypes():
    code = "import sys, numpy, tedsl, topi; tedsl.jit(topi.exp)(numpy.ones(2, 'float16'))"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'ml_dtypes' not in sys.modules"], check=True
    )
