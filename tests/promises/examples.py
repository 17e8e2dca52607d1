"""What a release is asked to store, written with its public names alone, beside NumPy's answers."""

from pathlib import Path

import numpy as np

import tedsl
import topi
from tedsl import graph, te

RELEASE = Path(__file__).parent / "release_0_1"
X = np.linspace(-2, 3, 48, dtype="float32").reshape(6, 8)
W = np.linspace(1, -1, 40, dtype="float32").reshape(5, 8)
PICKS = np.array([5, 0, 3, 3], "int32")


def assert_close(got, expected):
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_close(*pair)
    else:
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def product(a, b):
    k = te.reduce_axis((0, a.shape[1]), name="k")
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum(a[i, k] * b[j, k], axis=k))


def stencil(x):
    n, m = x.shape
    wide = te.compute((n, m - 2), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2])
    return te.compute((n - 1, m - 2), lambda i, j: wide[i + 1, j] - wide[i, j])


def flattened(x):
    n, m = x.shape
    return te.compute((n * m,), lambda f: x[f // m, f % m])


def functions(x):
    def element(i, j):
        v, narrow = x[i, j], (x[i, j] * 4).astype("int8")
        smooth = te.exp(v) + te.tanh(v) * te.sqrt(te.abs(v)) + te.sin(v) / te.log(v * v + 2)
        exact = (narrow // 3 + (narrow >> 1) % 5).astype("float32") + te.floor(v)
        return te.if_then_else(v < 1, smooth, exact) + v.astype("float16").astype("float32")

    return te.compute(x.shape, element)


def _functions(x):
    narrow = (x * 4).astype("int8")
    smooth = np.exp(x) + np.tanh(x) * np.sqrt(abs(x)) + np.sin(x) / np.log(x * x + 2)
    return np.where(x < 1, smooth, narrow // 3 + (narrow >> 1) % 5 + np.floor(x)) + x.astype("e")


def gathered(x, picks):
    return te.compute((picks.shape[0], x.shape[1]), lambda i, j: x[picks[i], j])


def counted(picks):
    zeros = te.compute((6,), lambda i: te.const(0, "int32"))
    return te.scatter(zeros, picks.shape, lambda i: ((picks[i],), 1), "add")


def horner(x):
    k = te.reduce_axis((0, x.shape[1]), name="k")
    start = te.const(0, "float32")
    return te.compute(x.shape[:1], lambda i: te.fold(start, lambda y: y * 0.5 + x[i, k], axis=k))


def running(x):
    state = te.placeholder(x.shape, x.dtype)
    first = te.compute((1, x.shape[1]), lambda _, j: x[0, j])
    return te.scan(first, te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j]), state)


# A function of tensors, its arguments, and its result.
FORMULAS = {
    "product": (product, [X, W], X @ W.T),
    "stencil": (
        stencil,
        [X * X],
        np.diff((X * X)[:, :-2] + (X * X)[:, 1:-1] + (X * X)[:, 2:], 1, 0),
    ),
    "flattened": (flattened, [X], X.ravel()),
    "functions": (functions, [X], _functions(X)),
    "gathered": (gathered, [X, PICKS], X[PICKS]),
    "counted": (counted, [PICKS], np.bincount(PICKS)),
    "horner": (horner, [X], X @ 0.5 ** np.arange(8)[::-1]),
    "running": (running, [X], X.cumsum(0)),
    "matmul": (topi.matmul, [X, W.T.copy()], X @ W.T),
    "softmax": (topi.nn.softmax, [X], np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "argwhere": (topi.argwhere, [PICKS], np.argwhere(PICKS)),
}


def traced(name, symbolic):
    """The placeholders and the output of a formula."""
    function, arrays, _ = FORMULAS[name]
    sizes = {n: te.var("n") if symbolic else n for array in arrays for n in array.shape}
    inputs = [te.placeholder([sizes[n] for n in array.shape], array.dtype) for array in arrays]
    return inputs, function(*inputs)


def scheduled(target):
    """A scalar, a size as an argument, scratch, a prefetch, and loops of every kind."""
    n, alpha = te.var("n"), te.scalar("alpha", "float32")
    x = te.placeholder((n, 8), name="x")
    scaled = te.compute(x.shape, lambda i, j: alpha * x[i, j], name="scaled")
    y = te.compute(x.shape, lambda i, j: scaled[n - 1 - i, j] + 1, name="y")
    s = te.create_schedule(y)
    s[scaled].parallel(scaled.op.axis[0])
    s[scaled].vectorize(scaled.op.axis[1])
    s[y].unroll(y.op.axis[1])
    s[y].prefetch(scaled, y.op.axis[0], 2)
    return tedsl.build(s, [n, x, alpha, y], target)


def layer():
    x = graph.var("x", (graph.Any(), 8))
    y = graph.nn.relu(graph.nn.dense(x, graph.const(W)))
    return graph.Function([x], graph.Tuple([y, graph.Tuple([x + 1])]))


def two_kernels():
    """A shape that depends on data."""
    x = graph.var("x", (4,), "int32")
    return graph.Function([x], graph.argwhere(x) * 2)


def recursion():
    return graph.parse("""tedsl graph 1
    def @main(%x: Tensor[(2,), int32], %k: Tensor[(), int32]) -> Tensor[(2,), int32] {
      if equal(%k, 0) { %x } else { @main(multiply(%x, int32([2, 3])), subtract(%k, 1)) }
    }""")


def lists():
    """The prelude, and a closure."""
    prelude = graph.Prelude()
    scalar = graph.TensorType((), "int32")
    items, step, item = (
        graph.Var("items", prelude.List(scalar)),
        *map(graph.Var, "si", [scalar] * 2),
    )
    moved = prelude.map(graph.Function([item], item + step), items)
    prelude.mod["main"] = graph.Function([items, step], prelude.rev(moved))
    return prelude.mod


def chain():
    """Two groups, whose formulas no choice of layout changes."""
    x = graph.var("x", X.shape)
    return graph.Function([x], graph.exp(x - graph.max(x * 2, axis=1, keepdims=True)))


GRAPHS = {
    "layer": (layer, [X], (np.maximum(X @ W.T, 0), (X + 1,))),
    "two_kernels": (two_kernels, [PICKS], np.argwhere(PICKS) * 2),
    "recursion": (recursion, [np.ones(2, "int32"), 5], np.array([32, 243])),
    "lists": (lists, [[1, 2, 3], 10], [13, 12, 11]),
    "chain": (chain, [X], np.exp(X - 2 * X.max(1, keepdims=True))),
}


def values():
    """Things whose pickles must open as what `repr` shows."""
    a = graph.TypeVar("a")
    tensor = graph.TensorType((3, graph.Any()), "int8")
    return {
        "types": [tensor, graph.TupleType([tensor]), graph.FuncType([a], a, [a])],
        "symbolic type": graph.TensorType((te.var("n"),), "float32"),
        "data type": graph.Prelude().List(tensor),
        "nodes": [graph.var("x", (3,)), graph.const(PICKS), graph.GlobalVar("f")],
        "operators": [graph.add, graph.nn.conv2d],
        "data": graph.Data("Some", PICKS),
        "errors": [tedsl.ShapeError("a"), graph.ParseError("b", 1, 2), graph.GraphError("c")],
        "unsupported": graph.UnsupportedError("d", "e"),
        "compat array": tedsl.compat.nd.array(PICKS),
    }
