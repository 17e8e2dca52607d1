"""The default hooks of `alter_op_layout`. `schedules.cpu.layouts` decides what suits a CPU."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from schedules.cpu import layouts
from tedsl import graph
from tedsl.graph.ir.expr import Call, Expr, Var
from tedsl.graph.ir.types import TensorType
from tedsl.graph.ops.registry import get_op
from tedsl.graph.passes.constants import Constants
from tedsl.graph.passes.magnitudes import magnitudes
from tedsl.graph.passes.products import as_factor
from tedsl.graph.typing.infer import tensor_type
from tedsl.graph.typing.layouts import WINOGRAD
from tedsl.target import Target
from tedsl.target.cuda import Gpu
from topi.layout import Layout
from topi.nn.windows import per_axis, spatial_axes


def target_hooks(cpu: Target) -> dict[str, Callable[..., Expr | None]]:
    """Hooks that block the channels of convolutions, and pack constant matrices."""
    if isinstance(cpu, Gpu):  # Its products pack their operands as they load them.
        return {}
    constants = Constants()
    hooks = {
        f"nn.conv{n}d{kind}": partial(_convolution, n, bool(kind), cpu, constants)
        for n in (1, 2, 3)
        for kind in ("", "_transpose")
    }
    return hooks | {name: partial(_dense, name, cpu, constants) for name in ("nn.dense", "matmul")}


def _convolution(
    rank: int,
    transposed: bool,
    cpu: Target,
    constants: Constants,
    attrs: Mapping[str, Any],
    inputs: list[Expr],
    tinfos: list[TensorType],
    out_type: TensorType,
) -> Expr | None:
    (data, weight), axes, groups = inputs, spatial_axes(rank), attrs["groups"]
    source, kernel = Layout(attrs["data_layout"]), Layout(attrs["kernel_layout"])
    result = Layout(attrs["out_layout"] or source.name)
    if source.factors or kernel.factors or result.factors:
        return None  # Someone has chosen already.
    if not tinfos[1].is_static or not isinstance(groups, int) or (transposed and groups > 1):
        return None
    filters = dict(zip(kernel.axes, tinfos[1].shape, strict=True))
    sizes = {
        a: n if type(n) is int else None for a, n in zip(result.axes, out_type.shape, strict=True)
    }
    same_dtype = tinfos[0].dtype == tinfos[1].dtype == out_type.dtype
    # A transposed convolution is a plain one for each phase of its stride, and is blocked likewise.
    is_plain = not transposed and not constants.is_decoded(weight)
    conv = layouts.Convolution(
        dtype=out_type.dtype,
        batch=sizes["N"],
        channels=filters["I"] * groups,
        outputs=filters["O"],
        out_size=tuple(sizes[axis] for axis in axes),
        kernel_size=tuple(filters[axis] for axis in axes),
        strides=tuple(per_axis(attrs["strides"], axes, "strides").values()),
        dilation=tuple(per_axis(attrs["dilation"], axes, "dilation").values()),
        groups=groups,
        constant_weight=is_plain
        and same_dtype
        and weight in constants
        and not _may_overflow(weight),
        from_caller=not transposed
        and isinstance(data, Var)
        and attrs["data_layout"].endswith(axes),
        depth=_depth(data, weight, out_type, cpu) if is_plain else 1,
    )
    if (blocking := layouts.block_convolution(conv, cpu)) is None:
        return None

    inner, outer = blocking.data_block, blocking.out_block
    attrs = {**attrs, "out_layout": f"NC{axes}{outer}c", "kernel_layout": f"OI{axes}{outer}o"}
    if inner:
        attrs["data_layout"] = f"NC{axes}{inner}c"
    if inner and not constants.is_decoded(weight):  # Codes and scales can only go in panels.
        attrs["kernel_layout"] = f"OI{axes}{1 if blocking.depthwise else inner}i{outer}o"
    if blocking.depth > 1:
        attrs["kernel_layout"] = f"OI{axes}{outer}o{blocking.depth}i"
        data = _filled(data, source.axes.index("C"), conv.channels, blocking.depth)
        weight = _filled(weight, kernel.axes.index("I"), conv.channels, blocking.depth)
    if (tile := blocking.winograd_tile) is None:
        return Call(get_op(f"nn.conv{rank}d{'_transpose' * transposed}"), [data, weight], attrs)
    weight = (
        weight if kernel.name == "OIHW" else graph.layout_transform(weight, kernel.name, "OIHW")
    )
    weight = graph.nn.contrib_conv2d_winograd_weight_transform(weight, tile)
    attrs.update(tile_size=tile, channels=conv.outputs, kernel_size=conv.kernel_size)
    return Call(get_op(WINOGRAD), [data, weight], attrs | {"kernel_layout": f"HWOI{outer}o"})


def _depth(data: Expr, weight: Expr, result: TensorType, cpu: Target) -> int:
    found = layouts.dot_product(tensor_type(data).dtype, as_factor(weight), result.dtype, cpu)
    return found.depth if found else 1


def _filled(value: Expr, axis: int, length: int, depth: int) -> Expr:
    """The value with zeros after the `length` elements of an axis, up to a multiple of `depth`."""
    widths = [(0, -length % depth * (n == axis)) for n in range(tensor_type(value).ndim)]
    return graph.nn.pad(value, widths) if length % depth else value


def _may_overflow(weight: Expr) -> bool:
    """Whether the sums of weights that Winograd's method makes are known to be in danger."""
    found = magnitudes(weight)
    return found is not None and not found.is_far_from_overflow(tensor_type(weight).dtype)


def _dense(
    name: str,
    cpu: Target,
    constants: Constants,
    attrs: Mapping[str, Any],
    inputs: list[Expr],
    tinfos: list[TensorType],
    out_type: TensorType,
) -> Expr | None:
    data, weight = inputs
    if tinfos[1].ndim != 2 or not tinfos[1].is_static or weight not in constants:
        return None
    units = tinfos[1].shape[name == "matmul"]
    if data in constants or (block := layouts.panel_width(units, out_type.dtype, cpu)) is None:
        return None
    weight = graph.transpose(weight) if name == "matmul" else weight
    depth = 1 if constants.is_decoded(weight) else _depth(data, weight, out_type, cpu)
    panels = graph.nn.contrib_dense_weight_pack(weight, block, depth)
    data = _filled(data, tinfos[0].ndim - 1, tensor_type(weight).shape[1], depth)
    return graph.nn.contrib_dense_pack(data, panels, units, attrs.get("out_dtype", out_type.dtype))
