"""One direction of an RNN, GRU or LSTM, as a scan over time."""

from collections.abc import Callable, Sequence
from typing import Any

from tedsl import te
from tedsl.lang import Tensor, Value

ACTIVATIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "Relu": (lambda x: te.maximum(x, 0), 0),
    "Tanh": (te.tanh, 0),
    "Sigmoid": (te.sigmoid, 0),
    "Affine": (lambda x, a, b: a * x + b, 2),
    "LeakyRelu": (lambda x, a: te.if_then_else(x < 0, a * x, x), 1),
    "ThresholdedRelu": (lambda x, a: te.if_then_else(x >= a, x, 0), 1),
    "ScaledTanh": (lambda x, a, b: a * te.tanh(b * x), 2),
    "HardSigmoid": (lambda x, a, b: te.minimum(te.maximum(a * x + b, 0), 1), 2),
    "Elu": (lambda x, a: te.if_then_else(x < 0, a * te.expm1(x), x), 1),
    "Softsign": (lambda x: x / (1 + abs(x)), 0),
    "Softplus": (lambda x: te.maximum(x, 0) + te.log1p(te.exp(-abs(x))), 0),
}
"""Each function, and how many of the parameters alpha and beta it takes."""
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recur(
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    first: Sequence[Tensor],
    lengths: Tensor | None,
    peepholes: Tensor | None,
    cell: str,
    activations: Sequence[tuple[Any, ...]],
    clip: float | None,
    linear_before_reset: bool,
) -> tuple[Tensor, ...]:
    """The hidden state before the first step and after each, and for an LSTM its cell state too.

    `projected` is the input's share of the gates, `(steps, batch, gates * hidden)`. `weight` and
    `bias` give the hidden state's. An activation is a name and its parameters. Past its length,
    an entry of the batch keeps its state.
    """
    steps, batch, _ = projected.shape
    hidden = weight.shape[1]
    every, total = (steps + 1, batch, hidden), GATES[cell] * hidden
    fits = [size == total for size in (projected.shape[2], weight.shape[0], bias.shape[0])]
    fits += [(x.shape[0] == batch) & (x.shape[1] == hidden) for x in first]
    te.require(te.all(*fits), f"the weights or states do not suit {hidden} hidden units")
    states = [te.placeholder(every, projected.dtype, f"state{n}") for n in range(len(first))]

    def activate(n: int, x: Value, clipped: bool = True) -> Value:
        name, *parameters = activations[n]
        x = te.minimum(te.maximum(x, -clip), clip) if clip is not None and clipped else x
        return ACTIVATIONS[name][0](x, *parameters)

    def product(source: Callable[..., Value], start: Any, count: Any) -> Tensor:
        k = te.reduce_axis((0, hidden))
        return te.compute(
            (steps + 1, batch, count),
            lambda t, b, j: te.sum(source(t, b, k) * weight[start + j, k], axis=k),
            name="recurrent",
        )

    def old(t: Value, b: Value, j: Value, state: int = 0) -> Value:
        return states[state][t - 1, b, j]

    resets_first = cell == "GRU" and not linear_before_reset
    shares = product(old, 0, 2 * hidden if resets_first else total)

    def gate(n: int, t: Value, b: Value, j: Value) -> Value:
        return (
            projected[t - 1, b, n * hidden + j]
            + shares[t, b, n * hidden + j]
            + bias[n * hidden + j]
        )

    def lstm_gate(n: int, memory: Value, *at: Value) -> Value:
        peep = 0 if peepholes is None else peepholes[n * hidden + at[2]] * memory
        return activate(0, gate(n, *at) + peep)

    def memory(*at: Value) -> Value:
        before = old(at[0], at[1], at[2], state=1)
        return lstm_gate(2, before, *at) * before + lstm_gate(0, before, *at) * activate(
            1, gate(3, *at)
        )

    if resets_first:
        reset = te.compute(every, lambda t, b, j: activate(0, gate(1, t, b, j)) * old(t, b, j))
        after_reset = product(lambda *at: reset[at], 2 * hidden, hidden)

    def output(t: Value, b: Value, j: Value) -> Value:
        at, last = (t, b, j), 2 * hidden + j
        if cell == "RNN":
            return activate(0, gate(0, *at))
        if cell == "LSTM":
            return lstm_gate(1, memory(*at), *at) * activate(2, memory(*at), clipped=False)
        if resets_first:
            share = after_reset[at] + bias[last]
        else:
            share = activate(0, gate(1, *at)) * (shares[t, b, last] + bias[last])
        update = activate(0, gate(0, *at))
        return (1 - update) * activate(1, projected[t - 1, b, last] + share) + update * old(*at)

    def updated(n: int) -> Tensor:
        def element(t: Value, b: Value, j: Value) -> Value:
            new = (output, memory)[n](t, b, j)
            return (
                new if lengths is None else te.if_then_else(t <= lengths[b], new, old(t, b, j, n))
            )

        return te.compute(every, element, name="update")

    def initial(state: Tensor) -> Tensor:
        return te.compute((1, batch, hidden), lambda _, b, j: state[b, j], name="first")

    return te.scan(
        list(map(initial, first)), list(map(updated, range(len(first)))), states, name=cell
    )
