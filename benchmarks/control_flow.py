"""Loops in graphs: an LSTM against the same loop in NumPy, and how filling an array scales.

Run with `python -m benchmarks.control_flow`. Times are the least of several runs.
"""

import timeit
from functools import partial

import numpy as np

from tedsl import graph, te

HIDDEN, STEPS = 128, 200


def stacked_steps(p, shape, count, states, step):
    """Run `step(i, *states)` for each i below `count`, and stack the first state of each."""

    def family(name, shape=shape):
        return p.get_var_static(name, "float32", shape)

    loop, i, done = graph.var("loop"), graph.var("i", (), "int32"), graph.var("done")
    old = [graph.var("state", graph.type_of(state)) for state in states]
    new = step(i, *old)
    written = family("tensor_array_write")(done, i, family("tensor_constructor")(new[0]))
    body = graph.Function([i, done, *old], graph.If(i < count, loop(i + 1, written, *new), done))
    slots = graph.Let(loop, body, loop(0, family("tensor_array")(count), *states))
    return family("tensor_get_data", (graph.Any(), *shape))(family("tensor_array_stack")(slots))


def lstm(w_x, w_h, bias):
    """From a sequence of shape (steps, 1, features) to each step's output. Gates are PyTorch's."""
    p, x = graph.Prelude(), graph.var("x", (te.var("steps"), 1, w_x.shape[1]))

    def step(t, h, c):
        gates = graph.nn.dense(graph.take(x, t, axis=0), w_x) + graph.nn.dense(h, w_h) + bias
        i, f, g, o = graph.split(gates, 4, axis=1)
        c = graph.sigmoid(f) * c + graph.sigmoid(i) * graph.tanh(g)
        return graph.sigmoid(o) * graph.tanh(c), c

    zeros = np.zeros((1, w_h.shape[1]), "float32")
    count = graph.take(graph.shape_of(x), 0)
    p.mod["main"] = graph.Function([x], stacked_steps(p, zeros.shape, count, [zeros, zeros], step))
    return p.mod


def numpy_lstm(w_x, w_h, bias, x):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    size, outputs = w_h.shape[1], []
    h = c = np.zeros((1, size), "float32")
    for row in x:
        i, f, g, o = (row @ w_x.T + h @ w_h.T + bias).reshape(4, 1, size)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs)


def fill_and_stack():
    """From a count to that many rows of four, each filled with its number."""
    p, count = graph.Prelude(), graph.var("count", (), "int32")
    rows = stacked_steps(p, (4,), count, [np.full(4, -1, "float32")], lambda _, row: [row + 1])
    p.mod["main"] = graph.Function([count], rows)
    return p.mod


def seconds(function, repeat):
    return min(timeit.repeat(function, "import gc; gc.enable()", number=1, repeat=repeat))


def main():
    rng = np.random.default_rng(0)
    shapes = [(4 * HIDDEN, HIDDEN), (4 * HIDDEN, HIDDEN), (4 * HIDDEN,), (STEPS, 1, HIDDEN)]
    *weights, x = (rng.normal(0, 0.1, shape).astype("float32") for shape in shapes)
    ours, theirs = partial(graph.build(lstm(*weights)), x), partial(numpy_lstm, *weights, x)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
    fast, slow = seconds(ours, 50), seconds(theirs, 50)
    print(f"LSTM, hidden {HIDDEN}, {STEPS} steps, batch 1")
    print(f"  tedsl {fast * 1e3:.2f} ms, NumPy {slow * 1e3:.2f} ms: {slow / fast:.2f}x as fast")

    fill = graph.build(fill_and_stack())
    small, large = (seconds(partial(fill, count), 3) for count in (10_000, 100_000))
    print("Filling and stacking a tensor array")
    print(
        f"  10,000 slots {small * 1e3:.0f} ms, 100,000 {large * 1e3:.0f} ms: {large / small:.1f}x"
    )


if __name__ == "__main__":
    main()
