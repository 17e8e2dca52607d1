"""What a search finds from a poor template, and what profiling adds to a model's time.

python -m benchmarks.workbench [search] [overhead] [--seconds 60] [--threads 1]
"""

# ruff: noqa: E402
from benchmarks import without_cache
from tedsl.tools import let_blas_choose

let_blas_choose()

import argparse
from functools import partial
from typing import Any

import numpy as np

import tedsl
import topi
from tedsl import graph, te
from tedsl.tools import timing
from tedsl.tools.probes import probed
from tedsl.tools.reports import duration
from tests.programs import models


def template(product: te.Tensor, choose: Any) -> te.Schedule:
    """Tiles in registers. The first options make one short vector at a time, with no packing."""
    s = te.create_schedule(product)
    (i, j), (k,) = product.op.axis, product.op.reduce_axis
    rows = choose("rows", [1, 2, 3, 4, 5, 6, 8, 12])
    columns = choose("columns", [4, 8, 16, 24, 32, 48, 64])
    i_outer, j_outer, i_inner, j_inner = s[product].tile(i, j, rows, columns)
    block, j_outer = s[product].split(j_outer, choose("tiles in a block", [1, 2, 4, 8]))
    k_outer, k_inner = s[product].split(k, choose("unroll", [1, 2, 4]))
    s[product].reorder(block, i_outer, j_outer, k_outer, k_inner, i_inner, j_inner)
    s[product].unroll(k_inner)
    s[product].unroll(i_inner)
    s[product].vectorize(j_inner)
    s[product].parallel(block)
    if choose("pack", [False, True]):
        packed = s.cache_read(s.tensor("b"), "global", [product])
        s[packed].compute_at(s[product], block)
        s[packed].vectorize(s[packed].split(packed.op.axis[1], columns)[1])
    return s


def search(seconds: float) -> None:
    a, b, out = np.random.default_rng(0).standard_normal((3, 1000, 1000), "float32")
    kernel = tedsl.tune(topi.matmul, a, b, template=template, seconds=seconds, seed=0)
    print(f"\n{tedsl.bench(kernel, a, b, out, against=np.matmul, flops=2e9, rounds=9)}\n")


def overhead() -> None:
    cases = {
        "ResNet-18": (models.resnet18(), models.image_inputs()),
        "MiniLM": (models.minilm(), models.minilm_inputs()),
    }
    for name, (path, inputs) in cases.items():
        shapes = {key: array.shape for key, array in inputs.items()}
        plain = graph.build(graph.from_onnx(path, shapes))
        calls = {run: partial(run, inputs) for run in (plain, probed(plain)[0])}
        before, after = timing.time_calls(calls, timing.Method(15, 0.02, 0.1)).values()
        times = f"{duration(before)} plain, {duration(after)} with timers"
        print(f"{name}: {times}; profiling adds {after / before - 1:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["search", "overhead"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    with timing.equal_threads(args.threads):
        if "search" in args.parts:
            search(args.seconds)
        if "overhead" in args.parts:
            overhead()


if __name__ == "__main__":
    without_cache()
    main()
