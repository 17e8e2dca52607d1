"""Kernels and graphs to keep, each with arguments and the result that NumPy gives."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import tedsl
import topi
from tedsl import graph, te

ROOT = Path(__file__).parents[2]
X = np.arange(12, dtype="float32").reshape(3, 4) - 5
W = np.arange(8, dtype="float32").reshape(2, 4)


def row_sums(target="llvm", name="row_sums"):
    """Symbolic sizes, a scalar, a checked gather, scratch, and parallel and vector loops."""
    n, m, alpha = te.var("n"), te.var("m"), te.scalar("alpha", "float32")
    x, rows = te.placeholder((n, 4), name="x"), te.placeholder((m,), "int32", name="rows")
    scaled = te.compute((n, 4), lambda i, j: te.maximum(alpha * x[i, j], -0.0), name="scaled")
    k = te.reduce_axis((0, 4), name="k")
    y = te.compute((m,), lambda i: te.sum(scaled[rows[i], k], axis=k), name="y")
    s = te.create_schedule(y)
    s[scaled].parallel(scaled.op.axis[0])
    s[scaled].vectorize(scaled.op.axis[1])
    return tedsl.build(s, [x, rows, alpha, y], target, name)


def check_row_sums(kernel):
    rows = np.array([2, 0, 1], "int32")
    np.testing.assert_array_equal(kernel(X, rows, 2.0), np.maximum(2 * X, 0).sum(1)[rows])


def positives(target="llvm"):
    """An output whose shape depends on data."""
    x = te.placeholder((te.var("n"),), "int32", name="x")
    found = topi.argwhere(x > 0)
    return tedsl.build(te.create_schedule(found), [x, found], target, "positives")


def long_chain(target="llvm"):
    """Adds 45, in as many stages. All are small enough for the stack, and together they fill it."""
    x = te.placeholder((1000,), name="x")
    stages = [x]
    for _ in range(45):
        stages.append(te.compute(x.shape, lambda i: stages[-1][999 - i] + 1))
    return tedsl.build(te.create_schedule(stages[-1]), [x, stages[-1]], target, "chain")


def layer_module(weight=W, slope=0.5):
    x = graph.var("x", (graph.Any(), 4))
    y = graph.nn.leaky_relu(graph.nn.dense(x, graph.const(weight)), slope)
    return graph.Function([x], graph.Tuple([y, graph.Tuple([x + 1])]))


def layer(target="llvm"):
    return graph.build(layer_module(), target=target)


def check_layer(run, weight=W, slope=0.5):
    y, (shifted,) = run(x=X)
    product = X @ weight.T
    np.testing.assert_array_equal(y, np.where(product > 0, product, slope * product))
    np.testing.assert_array_equal(shifted, X + 1)


def doubling(target="llvm"):
    """Control flow."""
    text = """tedsl graph 1
    def @main(%x: Tensor[(2,), int32], %k: Tensor[(), int32]) -> Tensor[(2,), int32] {
      if equal(%k, 0) { %x } else { @main(multiply(%x, int32([2, 3])), subtract(%k, 1)) }
    }"""
    return graph.build(graph.parse(text), target=target)


def check_doubling(run):
    assert run(np.ones(2, "int32"), 5).tolist() == [2**5, 3**5]


EXAMPLES = {
    "kernel": (row_sums, check_row_sums),
    "graph": (layer, check_layer),
    "control_flow": (doubling, check_doubling),
}


def start_python(script, *args, cwd=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script), *map(str, args)],
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process, seconds=60):
    """The words that a process prints. It must end well, and soon."""
    try:
        out, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return out.split()


def run_python(script, *args, seconds=60, **options):
    return output_of(start_python(script, *args, **options), seconds)
