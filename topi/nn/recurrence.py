"""One direction of an RNN, GRU or LSTM, as a scan over time."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Tensor, Value
from topi.shapes import check_float, check_rank
from topi.signature import Size, operator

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


DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}

Activation: TypeAlias = str | Sequence[str | float]
"""A name, or a name and its parameters."""


def _functions(
    cell: str, activations: Sequence[Activation] | None
) -> list[Callable[[Value], Value]]:
    usual = DEFAULT_ACTIVATIONS[cell]
    if activations is not None and len(activations) != len(usual):
        raise ArgumentError(f"{cell} needs {len(usual)} activations, but got {activations}")
    return [_function(activation) for activation in activations or usual]


def _function(activation: Activation) -> Callable[[Value], Value]:
    name, *parameters = [activation] if isinstance(activation, str) else activation or [""]
    if name not in ACTIVATIONS:
        raise ArgumentError(f"an activation must be one of {list(ACTIVATIONS)}, but got {name!r}")
    function, count = ACTIVATIONS[str(name)]
    if len(parameters) != count or any(isinstance(number, str) for number in parameters):
        raise ArgumentError(f"{name} needs {count} numbers after it, but got {activation}")
    return lambda x: function(x, *parameters)


@operator
def recurrent(
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    first: Sequence[Tensor],
    lengths: Tensor | None = None,
    peepholes: Tensor | None = None,
    cell: Literal["RNN", "GRU", "LSTM"] = "LSTM",
    activations: Sequence[Activation] | None = None,
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> tuple[Tensor, ...]:
    """One direction of a recurrent layer: each of its states before the first step and after each.

    `projected` (steps, batch, gates * hidden) is the input's share of the gates, which one `dense`
    gives for all steps. `weight` (gates * hidden, hidden) and `bias` give the hidden state's.
    `first` lists the hidden state (batch, hidden), and for an LSTM the cell state. Past its entry
    of `lengths`, a row of the batch keeps its state.

    The rest is as in ONNX. The gates are update, reset and candidate (GRU), or input, output,
    forget and cell (LSTM). An activation is a name, or one with its parameters: `("LeakyRelu",
    0.1)`. `clip` bounds what goes into them. PyTorch's GRU has `linear_before_reset`.

    >>> import numpy as np, tedsl, topi
    >>> def layer(x, weight, bias, first):
    ...     return topi.nn.recurrent(x, weight, bias, [first], cell="RNN", activations=["Relu"])[0]
    >>> tedsl.jit(layer)(np.ones((3, 1, 1)), np.eye(1) * 2, np.zeros(1), np.zeros((1, 1))).ravel()
    array([0., 1., 3., 7.])
    """
    if len(first) != (count := 2 if cell == "LSTM" else 1):
        raise ArgumentError(f"first must list {count} states for {cell}, but has {len(first)}")
    check_float(projected, "projected")
    check_rank(projected, 3, "projected")
    check_rank(weight, 2, "weight")
    check_rank(bias, 1, "bias")
    for state in first:
        check_rank(state, 2, "a state")
    functions = _functions(cell, activations)
    steps, batch, _ = projected.shape
    hidden = weight.shape[1]
    every, total = (steps + 1, batch, hidden), GATES[cell] * hidden
    fits = [size == total for size in (projected.shape[2], weight.shape[0], bias.shape[0])]
    fits += [(x.shape[0] == batch) & (x.shape[1] == hidden) for x in first]
    te.require(te.all(*fits), f"the weights or states do not suit {hidden} hidden units")
    states = [te.placeholder(every, projected.dtype, f"state{n}") for n in range(len(first))]

    def activate(n: int, x: Value, clipped: bool = True) -> Value:
        x = te.minimum(te.maximum(x, -clip), clip) if clip is not None and clipped else x
        return functions[n](x)

    def product(source: Callable[..., Value], start: Size, count: Size) -> Tensor:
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
