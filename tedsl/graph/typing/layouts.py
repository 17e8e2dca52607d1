"""The layouts that a call's attributes give to its operands and its result."""

from tedsl.graph.ir.expr import Call
from tedsl.graph.typing.infer import tensor_type
from topi.layout import Layout

WINOGRAD = "nn.contrib_conv2d_winograd_without_weight_transform"
WINOGRAD_WEIGHT = Layout("HWOI")


def has_layouts(call: Call) -> bool:
    """Whether a call is to a built-in operator whose attributes name its layouts."""
    built_in = call.op.name.startswith(("nn.", "image."))
    return built_in and not call.attrs.keys().isdisjoint(["data_layout", "layout"])


def declared_layouts(call: Call) -> tuple[list[Layout], Layout]:
    """The layouts that the attributes give to the first operands, and to the result."""
    attrs = call.attrs
    if "layout" in attrs:
        return [Layout(attrs["layout"])], Layout(attrs["layout"])
    data, kernel = Layout(attrs["data_layout"]), Layout(attrs["kernel_layout"])
    result = Layout(attrs["out_layout"] or data.name)
    if call.op.name == WINOGRAD and kernel.name == "OIHW":
        kernel = WINOGRAD_WEIGHT
    elif call.op.name.endswith("_nchwc"):
        if kernel.name == "OIHW":
            inner = 1 if "depthwise" in call.op.name else data.factors.get("C", 1)
            blocks = tensor_type(call.args[1]).shape[4:] or (inner, result.factors.get("C", 1))
            kernel = Layout("OIHW{}i{}o".format(*blocks))
        if not attrs["out_layout"] and "O" in kernel.factors:
            result = Layout(f"NCHW{kernel.factors['O']}c")
    return [data, kernel], result
