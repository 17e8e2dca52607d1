"""RNN, GRU and LSTM. The input's share of the gates is one product, for all steps."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tedsl import graph
from tedsl.errors import ArgumentError, ShapeError
from tedsl.frontend.onnx.values import along, dtype_of, rank_of, sizes_of
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from topi.nn.recurrence import ACTIVATIONS, DEFAULT_ACTIVATIONS

_SPELLINGS = {name.lower(): name for name in ACTIVATIONS}
# The defaults of the operators of the same names. ScaledTanh has none.
_USUAL_PARAMETERS = {
    "Affine": (1.0, 0.0),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
}


def _with_parameters(names: Sequence[str], *lists: Sequence[float]) -> list[tuple[Any, ...]]:
    """Each activation takes the next alpha and beta, if it has a use for them."""
    rest, found = list(map(iter, lists)), []
    for given in names:
        if (name := _SPELLINGS.get(given.lower())) is None:
            raise UnsupportedError(f"the activation {given}")
        usual = _USUAL_PARAMETERS.get(name, [None] * ACTIVATIONS[name][1])
        parameters = list(map(next, rest, usual))
        if None in parameters:
            raise UnsupportedError(f"the activation {given} without its alpha or beta")
        found.append((name, *parameters))
    return found


def _direction(inputs: list[Any], lengths: Any, backwards: bool, *options: Any) -> list[Expr]:
    """The output at each step, and the last states."""
    x, w, r, bias, peepholes, *first = inputs

    def in_order(steps: Expr) -> Expr:
        if not backwards:
            return steps
        return (
            graph.flip(steps, 0)
            if lengths is None
            else graph.reverse_sequence(steps, lengths, 0, 1)
        )

    dtype, (steps, batch, _), (gates, hidden) = dtype_of(x), sizes_of(x), sizes_of(r)
    zeros = graph.zeros([gates], dtype)
    own_bias, state_bias = (zeros, zeros) if bias is None else graph.split(bias, 2)
    first = [graph.zeros([batch, hidden], dtype) if state is None else state for state in first]
    projected = graph.nn.dense(in_order(x), w) + own_bias
    states = list(graph.nn.recurrent(projected, r, state_bias, first, lengths, peepholes, *options))
    y = graph.strided_slice(states[0], [1], [None])
    if lengths is not None:
        y = graph.where(along(graph.arange(steps), 3, 0) < along(lengths, 3, 1), y, 0)
    return [in_order(y), *(graph.take(state, -1, 0) for state in states)]


def _layer(cell: str) -> Callable[..., list[Expr]]:
    def converter(
        *inputs: Any,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        hidden_size: int = 0,
        input_forget: Literal[0] = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> list[Expr]:
        x, w, r, bias, lengths, h, c, peepholes = inputs + (None,) * (8 - len(inputs))
        if any(rank_of(each) != 3 for each in (x, w, r, h, c) if each is not None):
            raise ShapeError("its input, weights and states must have rank 3")
        if layout:
            x, h, c = (t if t is None else graph.transpose(t, [1, 0, 2]) for t in (x, h, c))
        ways = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        count, names = len(DEFAULT_ACTIVATIONS[cell]), activations or DEFAULT_ACTIVATIONS[cell] * 2
        if len(names) < count * len(ways):
            raise ArgumentError(f"it needs {count * len(ways)} activations, but has {len(names)}")
        chosen, results = _with_parameters(names, activation_alpha, activation_beta), []
        for n, backwards in enumerate(ways):
            both = [w, r, bias, peepholes, h, c][: 5 + (cell == "LSTM")]
            ours = [x, *(t if t is None else graph.take(t, n, 0) for t in both)]
            options = cell, chosen[n * count : (n + 1) * count], clip, bool(linear_before_reset)
            results.append(_direction(ours, lengths, backwards, *options))
        every, *last = zip(*results, strict=True)
        y = (
            graph.transpose(graph.stack(every, 1), [2, 0, 1, 3])
            if layout
            else graph.stack(every, 1)
        )
        return [y, *(graph.stack(state, layout) for state in last)]

    return converter


TABLE: dict[str, Callable[..., Any]] = {cell: _layer(cell) for cell in DEFAULT_ACTIVATIONS}
