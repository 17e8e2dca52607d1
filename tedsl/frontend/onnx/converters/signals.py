"""Fourier transforms and the mel scale."""

from collections.abc import Callable
from typing import Any

from tedsl import graph
from tedsl.frontend.onnx.files import dtype_from
from tedsl.frontend.onnx.values import cast, rank_of, scalar, single
from tedsl.graph.ir.expr import Expr


def _dft(
    x: Expr,
    length: Expr | None = None,
    axis: Expr | int | None = -2,
    *,
    inverse: int,
    onesided: int,
) -> Expr:
    """`axis` is an input from opset 20, and an attribute before."""
    at = -2 if axis is None else axis if isinstance(axis, int) else single(axis)
    count = None if length is None else single(length)
    return graph.dft(x, count, at, bool(inverse), bool(onesided))


def _stft(
    x: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None, *, onesided: int
) -> Expr:
    x = graph.expand_dims(x, 2) if rank_of(x) == 2 else x  # ONNX Runtime takes this as real.
    count = None if length is None else single(length)
    return graph.stft(x, single(step), window, count, bool(onesided))


def _mel_weights(*inputs: Expr, output_datatype: int) -> Expr:
    """Triangles whose corners are whole frequency bins, spaced evenly on the mel scale."""
    count, length = map(single, inputs[:2])
    bands, samples, rate, *limits = (cast(scalar(x), "float64") for x in inputs)
    low, high = (graph.log1p(hertz / 700) for hertz in limits)
    steps = cast(graph.arange(count), "float64")
    left, centre, right = (
        graph.floor((samples + 1) * 700 * graph.expm1(mel) / rate)
        for mel in (low + (steps + n) * ((high - low) / (bands + 2)) for n in range(3))
    )
    at = graph.expand_dims(cast(graph.arange(length // 2 + 1), "float64"), 1)
    slope = graph.where(at < centre, (at - left) / (centre - left), (right - at) / (right - centre))
    weights = graph.where(graph.equal(at, centre), 1.0, graph.maximum(slope, 0.0))
    return cast(weights, dtype_from(output_datatype))


TABLE: dict[str, Callable[..., Any]] = {"DFT": _dft, "MelWeightMatrix": _mel_weights, "STFT": _stft}
