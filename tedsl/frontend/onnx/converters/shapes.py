"""Operators that make tensors, ask for their shapes, or move their elements."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from tedsl import graph
from tedsl.errors import ArgumentError, ShapeError
from tedsl.frontend.onnx.files import dtype_from
from tedsl.frontend.onnx.values import (
    axis_of,
    boxed,
    dtype_of,
    dynamic,
    from_entries,
    listed,
    numbers,
    product,
    rank_of,
    shape_of,
    single,
    sizes_of,
)
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import ANY, same_size
from tedsl.graph.ops.op import Op
from tedsl.lang import decided
from topi.shapes import normalize_axes


def _constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Expr:
    plain = {"float32": (value_float, value_floats), "int64": (value_int, value_ints)}
    given = [graph.const(np.array(x, t)) for t, xs in plain.items() for x in xs if x is not None]
    given += [] if value is None else [value]
    if len(given) != 1:
        raise ArgumentError(f"it must have one value, but has {len(given)}")
    return given[0]


def _constant_of_shape(shape: Expr, *, value: Any = None) -> Expr:
    if value is None:
        return graph.zeros(dynamic(shape), "float32")
    return graph.full(single(value), dynamic(shape), dtype_of(value))


def _eye_like(x: Expr, *, k: int, dtype: int | None = None) -> Expr:
    ones = graph.ones(sizes_of(x), dtype_of(x) if dtype is None else dtype_from(dtype))
    return graph.tril(graph.triu(ones, k), k)


def _range(start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1) -> Expr:
    return graph.arange(single(start), single(limit), single(delta), dtype_of(start))


def _reshape(x: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    sizes = dynamic(shape)
    if isinstance(sizes, list) and any(isinstance(size, int) and size < -1 for size in sizes):
        raise ShapeError(f"a shape cannot have entries below -1, but got {sizes}")
    return graph.reshape(x, sizes, bool(allowzero))


def _flatten(x: Expr, *, axis: int) -> Expr:
    sizes, cut = sizes_of(x), axis if axis == rank_of(x) else axis_of(x, axis)
    return graph.reshape(x, [product(sizes[:cut]), product(sizes[cut:])], allowzero=True)


def _unsqueeze(x: Expr, axes: Any) -> Expr:
    if (chosen := numbers(dynamic(axes))) is None:
        return graph.expand_dims(x, axes)
    for axis in sorted(normalize_axes(chosen, rank_of(x) + len(chosen))):
        x = graph.expand_dims(x, axis)
    return x


def _squeeze(x: Expr, axes: Any = None) -> Expr:
    if axes is None or numbers(axes) == []:
        sizes = shape_of(x)
        if any(not isinstance(n, int) and (n is ANY or decided(n != 1) is None) for n in sizes):
            raise UnsupportedError("Squeeze with no axes and sizes that may be 1; use shapes=")
        return graph.squeeze(x, [axis for axis, size in enumerate(sizes) if same_size(size, 1)])
    chosen = numbers(dynamic(axes))
    return graph.squeeze(x, axes if chosen is None else chosen)


def _expand(x: Expr, shape: Expr) -> Expr:
    result = graph.expand(x, sizes := dynamic(shape))
    if not isinstance(sizes, list) or any(size is ANY for size in shape_of(result)):
        return result
    pairs = zip(shape_of(x)[::-1], sizes[::-1], strict=False)
    if not all(same_size(a, b) or same_size(a, 1) or same_size(b, 1) for a, b in pairs):
        return result  # It checks that the sizes fit, which the plainer forms would not.
    unchanged = rank_of(result) == rank_of(x) and all(map(same_size, shape_of(result), shape_of(x)))
    return x if unchanged else graph.broadcast_to(x, shape_of(result))


def _slice(x: Expr, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Expr:
    begin, end, strides, chosen = map(dynamic, (starts, ends, steps, axes))
    return graph.strided_slice(x, begin, end, strides, "clamp", chosen)


def _split(
    x: Expr, split: Any = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Expr]:
    if split is not None and listed(split) != []:
        return list(graph.split_with_sizes(x, dynamic(split), axis))
    count, size = num_outputs or outputs, sizes_of(x)[axis_of(x, axis)]
    if num_outputs is None or (not isinstance(size, Expr) and decided(size % count == 0)):
        return list(graph.split(x, count, axis))
    step = (size + count - 1) // count
    return list(graph.split(x, list(accumulate([step] * (count - 1))), axis))


def _pad(
    x: Expr,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Expr:
    fill = value if isinstance(value, float) else 0
    if isinstance(value, Expr) and listed(value) != []:
        fill = single(value)
    widths, rank = numbers(pads), rank_of(x)
    if axes is None and widths is not None and len(widths) == 2 * rank:
        return graph.nn.pad(x, list(zip(widths[:rank], widths[rank:], strict=True)), fill, mode)
    return graph.nn.pad(x, dynamic(pads), fill, mode, dynamic(axes))


def _tile(x: Expr, repeats: Expr) -> Expr:
    if not same_size(shape_of(repeats)[axis_of(repeats, 0)], rank_of(x)):
        raise ShapeError(f"repeats must have an entry for each axis of {shape_of(x)}")
    return graph.tile(x, dynamic(repeats))


def _trilu(x: Expr, k: Any = None, *, upper: int) -> Expr:
    return (graph.triu if upper else graph.tril)(x, 0 if k is None else single(k))


def _blocks(move: Op) -> Callable[..., Expr]:
    def converter(x: Expr, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Expr:
        return move(x, blocksize, mode=mode)

    return converter


TABLE: dict[str, Callable[..., Any]] = {
    "Concat": lambda *xs, axis: graph.concatenate(xs, axis),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _blocks(graph.depth_to_space),
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": _flatten,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: from_entries(boxed(sizes_of(x)[start:end])),
    "Size": lambda x: from_entries(boxed([product(sizes_of(x))], ())),
    "Slice": _slice,
    "SpaceToDepth": _blocks(graph.space_to_depth),
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda x, perm=None: graph.transpose(x, perm),
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
