"""What ONNX needs and topi lacks, as functions of tensors. In a graph, each is `onnx.<name>`."""

from tedsl.graph.onnx.operators.shaping import (
    around,
    expand,
    extreme,
    pad,
    pair_axes,
    sizes,
    slice,
    split,
    squeeze,
    unsqueeze,
)

__all__ = [
    "around",
    "expand",
    "extreme",
    "pad",
    "pair_axes",
    "sizes",
    "slice",
    "split",
    "squeeze",
    "unsqueeze",
]
