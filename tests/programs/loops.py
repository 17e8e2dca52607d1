"""Graphs with loops: an LSTM, and one that fills a tensor array."""

import numpy as np

from tedsl import graph, te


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
