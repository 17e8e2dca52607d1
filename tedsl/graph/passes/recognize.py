"""Finding convolutions and fully connected layers in operators that have other names."""

from collections.abc import Mapping

from tedsl import graph, ir
from tedsl.errors import TedslError
from tedsl.graph.backend.access import Kind
from tedsl.graph.backend.structure import Convolution, SumOfProducts, convolution, sum_of_products
from tedsl.graph.ir.expr import Call, Expr, const, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.ir.types import TensorType
from tedsl.graph.ops.registry import get_op
from tedsl.graph.passes.common import GraphPass, pattern, traced
from tedsl.graph.passes.constants import Constants
from tedsl.graph.passes.magnitudes import magnitudes
from tedsl.graph.passes.products import is_product
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.graph.typing.layouts import has_layouts
from tedsl.lang import Tensor, decided, producers_first
from tedsl.lang.value import size_value
from tedsl.poly import decide
from topi.nn.windows import Window, spatial_axes
from topi.signature import Size

# The operator for each scalar operation that may follow the sum.
_OPERATORS = {
    **{name: name for name in ("add", "abs", "sqrt", "exp", "log", "tanh", "sigmoid", "erf")},
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "round": "round"},
    **{"min": "minimum", "max": "maximum", "lt": "less", "le": "less_equal"},
}


@GraphPass
def recognize_products(function: Expr) -> Expr:
    """Write as `nn.conv2d` or `nn.dense` any call whose formula is one, with a constant weight.

        my_layer(x, w, b)       ->      maximum(nn.conv2d(x, w, padding=1) + b, 0)

    The later passes then choose layouts and algorithms for it. The axes may be in any order, with
    strides, dilation, groups and zero padding, and element-wise arithmetic may follow the sum.
    """
    constants = Constants()

    def rule(node: Expr) -> Expr | None:
        if not is_op_call(node) or len(node.args) < 2 or is_product(node) or has_layouts(node):
            return None
        if pattern(node).kind is not Kind.CONTRACTION or not any(x in constants for x in node.args):
            return None
        if not all(isinstance(type_of(x), TensorType) for x in (node, *node.args)):
            return None
        try:
            result = _rewritten(node, constants)
            return result if result is not None and type_of(result) == type_of(node) else None
        except TedslError:
            return None  # The built-in operator asks more of its operands than the call does.

    return rewrite(function, rule)


def _rewritten(call: Call, constants: Constants) -> Expr | None:
    trace = traced(call)
    pairs = zip(trace.operands, call.args, strict=True)
    args: dict[ir.Buffer, Expr] = {x.buffer: arg for x, arg in pairs if isinstance(x, Tensor)}
    found = sum_of_products(trace.result)
    if found is None or any(load.buffer not in args for load in ir.loads(found.value)):
        return None
    for data, weight in (found.factors, found.factors[::-1]):
        if args[weight.buffer] not in constants or not (conv := convolution(found, data, weight)):
            continue
        bounds = magnitudes(args[weight.buffer])
        if found.mask is not ir.TRUE and bounds and not bounds.is_far_from_overflow(weight.dtype):
            return None  # Padding would multiply a zero by an infinity that the mask skips.
        total = _dense(found, conv, args)
        total = _convolved(found, conv, args) if total is None else total
        return None if total is None else _with_tail(found, total, args)
    return None


def _is_plain(found: SumOfProducts, conv: Convolution, axis: int) -> bool:
    """Whether an axis of the data goes to the result as it is."""
    position, *window = conv.slides[axis]
    length = next(each.stop for each in found.axes if each.var is position)
    return window == [None, 1, 1, 0] and conv.data.buffer.shape[axis] is length


def _dense(found: SumOfProducts, conv: Convolution, args: Mapping[ir.Buffer, Expr]) -> Expr | None:
    order = [*(slide.position for slide in conv.slides.values()), conv.output]
    is_last = list(conv.slides) == list(range(len(conv.slides)))
    if not is_last or order != [axis.var for axis in found.axes] or conv.groups > 1:
        return None
    if set(conv.weight.indices) != {conv.output, conv.channel} or len(conv.weight.indices) != 2:
        return None
    if not all(_is_plain(found, conv, axis) for axis in conv.slides):
        return None
    weight = args[conv.weight.buffer]
    weight = weight if conv.weight.indices[0] is conv.output else graph.transpose(weight)
    return graph.nn.dense(args[conv.data.buffer], weight, out_dtype=found.total.dtype)


def _convolved(
    found: SumOfProducts, conv: Convolution, args: Mapping[ir.Buffer, Expr]
) -> Expr | None:
    batch = next((axis for axis in conv.slides if _is_plain(found, conv, axis)), None)
    batch = batch if len(conv.slides) > 1 else None
    slides = {axis: slide for axis, slide in conv.slides.items() if axis != batch}
    if not 1 <= len(slides) <= 3:
        return None
    letters = dict(zip(slides, spatial_axes(len(slides)), strict=True))
    letters |= {} if batch is None else {batch: "N"}
    names: dict[ir.Node | None, str] = {conv.slides[n].position: x for n, x in letters.items()}
    names |= {slide.tap: letters[axis] for axis, slide in slides.items()}
    names |= {conv.channel: "I", conv.output: "O"}

    data, weight = args[conv.data.buffer], args[conv.weight.buffer]
    given = zip(conv.weight.indices, tensor_type(weight).shape, strict=True)
    kernel = {names[index]: size for index, size in given if index is not ir.ZERO}
    kernel |= {x: 1 for x in "I" + spatial_axes(len(slides)) if x not in kernel}
    counts = {names[axis.var]: size_value(axis.stop) for axis in found.axes}
    windows = [
        _window(
            Window(kernel[x], s.stride, s.dilation, s.before, 0),
            tensor_type(data).shape[n],
            counts[x],
        )
        for (n, s), x in zip(slides.items(), spatial_axes(len(slides)), strict=True)
    ]
    lead = "N" if batch is None else ""
    call = get_op(f"nn.conv{len(slides)}d")(
        graph.expand_dims(data, 0) if lead else data,
        _reshaped(weight, tuple(kernel.values())),
        strides=[window.stride for window in windows],
        padding=[window.before for window in windows] + [window.after for window in windows],
        dilation=[window.dilation for window in windows],
        groups=conv.groups,
        data_layout=lead + "".join(letters.get(n, "C") for n in range(len(conv.data.indices))),
        kernel_layout="".join(kernel),
        out_layout=lead + "".join(counts).replace("O", "C"),
        out_dtype=found.total.dtype,
    )
    checks = (x for op in producers_first([traced(call).result.op]) for x in op.requirements)
    if not all(decide(check.condition) for check in checks):
        return None
    return graph.squeeze(call, 0) if lead else call


def _window(window: Window, length: Size, count: Size) -> Window:
    """The window with padding after the data that gives it `count` places, if any does."""
    for after in (window.before, *range(window.span + window.stride)):
        places = (length + window.before + after - window.span) // window.stride + 1
        if decided(places == count):
            return Window(window.size, window.stride, window.dilation, window.before, after)
    return window


def _reshaped(value: Expr, shape: tuple[Size, ...]) -> Expr:
    return (
        value
        if tensor_type(value) == TensorType(shape, tensor_type(value).dtype)
        else graph.reshape(value, shape)
    )


def _with_tail(found: SumOfProducts, total: Expr, args: Mapping[ir.Buffer, Expr]) -> Expr | None:
    """The rest of the formula as element-wise operators."""
    done: dict[ir.Node, Expr] = {found.total: total}
    ends = ir.Load | ir.Reduced
    pending = {
        child
        for node in ir.walk(found.value, enter=lambda x: not isinstance(x, ends))
        for child in node.children
    }
    for load in (x for x in pending if isinstance(x, ir.Load)):
        if (operand := _broadcast(load, args[load.buffer], found.axes)) is None:
            return None
        done[load] = operand
    for node in ir.walk(found.value, enter=lambda x: x not in done):
        operands = [done[child] for child in node.children]
        match node:
            case ir.Const(value, dtype):
                done[node] = const(value, dtype)
            case ir.Cast(_, dtype):
                done[node] = graph.cast(*operands, dtype)
            case ir.Select():
                done[node] = graph.where(*operands)
            case ir.Binary(op) | ir.Compare(op) | ir.Unary(op) if op in _OPERATORS:
                done[node] = get_op(_OPERATORS[op])(*operands)
            case _:
                return None
    return done[found.value]


def _broadcast(load: ir.Load, operand: Expr, axes: tuple[ir.Range, ...]) -> Expr | None:
    """An operand that is read along some of the axes, made to broadcast against all of them."""
    used = [axis for axis in axes if axis.var in load.indices]
    given = zip(load.indices, load.buffer.shape, strict=True)
    if [x for x in given if x != (ir.ZERO, ir.ONE)] != [(a.var, a.stop) for a in used]:
        return None
    trailing = axes[axes.index(used[0]) :] if used else ()
    return _reshaped(operand, tuple(size_value(a.stop) if a in used else 1 for a in trailing))
