"""Convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tedsl import graph, te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.frontend.onnx.values import dynamic, rank_of, shape_of, sizes_of
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr
from tedsl.graph.ir.types import ANY
from tedsl.graph.ops.op import Op
from tedsl.lang import simplified

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = Sequence[int] | None


class _Geometry(NamedTuple):
    """The attributes of a window, with their defaults filled in."""

    kernel: Sequence[Any]
    strides: Sequence[int]
    pads: Sequence[Any]
    dilations: Sequence[int]

    @property
    def spans(self) -> list[Any]:
        return [gap * (size - 1) + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]


def _for_rank(x: Expr, name: str) -> Op:
    if not 3 <= rank_of(x) <= 5:
        raise UnsupportedError(f"a window over {rank_of(x) - 2} axes")
    return graph.get_op(f"nn.{name.format(rank_of(x) - 2)}")


def _spatial(x: Expr) -> tuple[Any, ...]:
    if any(size is ANY for size in shape_of(x)[2:]):
        raise UnsupportedError("a window that needs sizes which depend on data")
    return shape_of(x)[2:]


def _sides(totals: Sequence[Any], auto_pad: str) -> list[Any]:
    """All starts and then all ends. The odd cell is at the end only for SAME_UPPER."""
    odd = (0, 1) if auto_pad == "SAME_UPPER" else (1, 0)
    return [simplified((total + extra) // 2) for extra in odd for total in totals]


def _geometry(
    x: Expr, kernel: Sequence[Any], strides: Ints, pads: Ints, dilations: Ints, auto_pad: str
) -> _Geometry:
    rank = rank_of(x) - 2
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    how = _Geometry(kernel, strides or [1] * rank, pads, dilations or [1] * rank)
    if list(map(len, how)) != [rank, rank, 2 * rank, rank] or min(how.strides, default=1) < 1:
        raise ArgumentError(f"{how!r:.200} does not suit an input of shape {shape_of(x)}"[1:])
    if not auto_pad.startswith("SAME"):
        return how
    sizes = _spatial(x) if max(how.strides) > 1 else [1] * rank
    axes = zip(sizes, how.strides, how.spans, strict=True)
    totals = [te.maximum(span - 1 - (size - 1) % stride, 0) for size, stride, span in axes]
    return how._replace(pads=_sides(totals, auto_pad))


def _kernel(w: Expr, stated: Ints) -> Sequence[Any]:
    sizes = shape_of(w)[2:]
    if stated and any(type(a) is int and a != b for a, b in zip(sizes, stated, strict=False)):
        raise ShapeError(f"kernel_shape is {stated}, but the weight has shape {shape_of(w)}")
    return stated or _spatial(w)


def conv(
    x: Expr,
    w: Expr,
    bias: Any = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    how = _geometry(x, _kernel(w, kernel_shape), strides, pads, dilations, auto_pad)
    y = _for_rank(x, "conv{}d")(x, w, how.strides, how.pads, how.dilations, group)
    return y if bias is None else graph.nn.bias_add(y, bias)


def _conv_transpose(
    x: Expr,
    w: Expr,
    bias: Any = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    mode = "NOTSET" if auto_pad == "NOTSET" else "VALID"
    how = _geometry(x, _kernel(w, kernel_shape), strides, pads, dilations, mode)
    rank, sides = len(how.kernel), list(how.pads)
    extra = list(output_padding or [0] * rank)
    if len(extra) != rank or len(output_shape or extra) < rank:
        raise ArgumentError(f"output_padding and output_shape must have {rank} entries")
    totals = [e + span - s for e, span, s in zip(extra, how.spans, how.strides, strict=True)]
    if output_shape:
        axes = zip(totals, _spatial(x), how.strides, output_shape[-rank:], strict=True)
        totals = [total + size * stride - wanted for total, size, stride, wanted in axes]
    if output_shape or auto_pad.startswith("SAME"):
        # An output that is larger than the full one grows at the end.
        cropped = _sides([te.maximum(total, 0) for total in totals], auto_pad)
        ends = [simplified(total - start) for total, start in zip(totals, cropped, strict=False)]
        sides = cropped[:rank] + ends
    op = _for_rank(x, "conv{}d_transpose")
    if all(type(n) is int and n >= 0 for n in sides) and all(map(int.__lt__, extra, how.strides)):
        y = op(x, w, how.strides, sides, how.dilations, group, output_padding=extra)
    else:
        ends = [e - side for e, side in zip(extra, sides[rank:], strict=True)]
        grown = [0, 0, *(-side for side in sides[:rank]), 0, 0, *ends]
        y = graph.nn.pad(op(x, w, how.strides, 0, how.dilations, group), grown, 0)
    return y if bias is None else graph.nn.bias_add(y, bias)


def _pool(function: Callable[..., Any]) -> Callable[..., Any]:
    """One converter serves all pools, since the checker refuses another pool's attributes."""

    def converter(
        x: Expr,
        *,
        auto_pad: AutoPad,
        kernel_shape: Sequence[int],
        outputs: int,
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Ints = None,
        p: int = 2,
        pads: Ints = None,
        storage_order: Literal[0, 1] = 0,
        strides: Ints = None,
    ) -> Any:
        how = _geometry(x, kernel_shape, strides, pads, dilations, auto_pad)
        # With automatic padding, the size of the result does not depend on ceil_mode.
        rounding = {
            "ceil_mode": bool(ceil_mode) and auto_pad == "NOTSET",
            "dilation": how.dilations,
        }
        options = {"outputs": outputs, "padded": count_include_pad, "p": p, "order": storage_order}
        return function(x, how, rounding, **options)

    return converter


def _max_pool(x: Expr, how: _Geometry, rounding: Any, outputs: int, order: int, **_: Any) -> Any:
    y = _for_rank(x, "max_pool{}d")(x, *how[:3], **rounding)
    return y if outputs == 1 else [y, graph.nn.max_pool_indices(x, y, *how, bool(order))]


def _average_pool(x: Expr, how: _Geometry, rounding: Any, padded: int, **_: Any) -> Expr:
    if padded and rounding["ceil_mode"] and max(how.dilations) > 1 and max(how.strides) > 1:
        # The standard's own test divides by cells that ONNX Runtime does not count.
        raise UnsupportedError("AveragePool with dilations, ceil_mode and count_include_pad")
    return _for_rank(x, "avg_pool{}d")(x, *how[:3], count_include_pad=bool(padded), **rounding)


def _lp_pool(x: Expr, how: _Geometry, rounding: Any, p: int, **_: Any) -> Expr:
    # With room for any overhang inside the padding, every window has the same divisor.
    rank, like = len(how.kernel), _average_pool(x, how, rounding, 0)
    ends = [end + stride for end, stride in zip(how.pads[rank:], how.strides, strict=True)]
    roomy = how._replace(pads=[*how.pads[:rank], *ends])
    mean = _average_pool(abs(x) ** p, roomy, rounding | {"ceil_mode": False}, 1)
    return graph.slice_like(mean * math.prod(how.kernel), like) ** (1 / p)


def _global(pool: str, reduction: Op) -> Callable[[Expr], Expr]:
    def converter(x: Expr) -> Expr:
        if 3 <= rank_of(x) <= 5:
            return _for_rank(x, pool)(x)
        return reduction(x, list(range(2, rank_of(x))), keepdims=True)

    return converter


def _global_lp_pool(x: Expr, *, p: int) -> Expr:
    total = graph.sum(abs(x) ** p, list(range(2, rank_of(x))), keepdims=True)
    return total ** (1 / p)


def _max_unpool(
    x: Expr,
    indices: Expr,
    shape: Any = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    how, rank = _geometry(x, kernel_shape, strides, pads, None, "NOTSET"), len(kernel_shape)
    grown = [
        (size - 1) * how.strides[n] + how.kernel[n] - how.pads[n] - how.pads[rank + n]
        for n, size in enumerate(_spatial(x))
    ]
    whole = [*sizes_of(x)[:2], *grown] if shape is None else dynamic(shape)
    return graph.nn.max_unpool(x, indices, whole)


def _col2im(
    x: Expr,
    image: Expr,
    block: Expr,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    return graph.nn.col2im(
        x, dynamic(image), dynamic(block), strides or 1, pads or 0, dilations or 1
    )


TABLE: dict[str, Callable[..., Any]] = {
    "AveragePool": _pool(_average_pool),
    "Col2Im": _col2im,
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": _global("global_avg_pool{}d", graph.mean),
    "GlobalLpPool": _global_lp_pool,
    "GlobalMaxPool": _global("global_max_pool{}d", graph.max),
    "LpPool": _pool(_lp_pool),
    "MaxPool": _pool(_max_pool),
    "MaxUnpool": _max_unpool,
}
